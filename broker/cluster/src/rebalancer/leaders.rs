//! Chooses which member should lead a group.

use logmill_catalog::nodes::Role;
use logmill_types::{NodeId, ShardId};

use super::{Facts, wanted_nodes};
use crate::View;
use crate::status::{Condition, Member};

/// How suitable a member is as leader, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Fit,
    /// The member is in maintenance, or is about to be removed from the group.
    Excused,
    /// The member cannot reach a node that others can.
    PartlyCutOff,
    Damaged,
    Stopping,
}

impl Facts<'_> {
    fn fitness(&self, member: Member, wanted: &[NodeId]) -> Fitness {
        let (node, replica) = (member.node(), self.view.member(self.shard, member));
        let role = self.catalog.nodes.get(&node).map_or(Role::Serving, |node| node.role);
        match replica.map(|replica| &replica.condition) {
            _ if self.view.0.get(&node).is_none_or(|status| status.is_stopping) => Fitness::Stopping,
            Some(Condition::Sound) if !self.view.0[&node].misses.is_empty() => Fitness::PartlyCutOff,
            Some(Condition::Sound) if role == Role::Serving && (wanted.is_empty() || wanted.contains(&node)) => {
                Fitness::Fit
            }
            Some(Condition::Sound) => Fitness::Excused,
            _ => Fitness::Damaged,
        }
    }

    /// A node that lacks the latest catalog could not run the shard's tasks, and might hand it straight back.
    fn readiness(&self, member: Member) -> Fitness {
        let catalog = self.view.0.get(&member.node()).and_then(|status| status.replicas.get(&ShardId::CATALOG));
        if catalog.is_some_and(|known| known.catalog_version >= self.catalog.version) {
            Fitness::Fit
        } else {
            Fitness::Excused
        }
    }

    /// Returns a member that should take over as leader. Without `may_balance`, only a fitter member qualifies.
    pub(super) fn successor(&self, may_balance: bool) -> Option<Member> {
        let wanted = wanted_nodes(self.catalog, self.view, self.shard);
        let place = |member: Member| wanted.iter().position(|node| *node == member.node()).unwrap_or(usize::MAX);
        let ready = self.own.slots.iter().filter(|slot| slot.votes && self.view.is_in_sync(self.shard, slot));
        let others = ready.map(|slot| slot.member).filter(|member| *member != self.own.member);
        let (fitness, best_place, best) =
            others.map(|other| (self.fitness(other, &wanted).max(self.readiness(other)), place(other), other)).min()?;

        let own_fitness = self.fitness(self.own.member, &wanted);
        let is_preferred = best_place == 0 && self.shard != ShardId::CATALOG && fitness == Fitness::Fit;
        let must_make_way = fitness == own_fitness && place(self.own.member) == usize::MAX && best_place != usize::MAX;
        (fitness < own_fitness || may_balance && (is_preferred || must_make_way)).then_some(best)
    }
}

/// Whether another node leads the group, or no other node can lead it.
pub(super) fn is_relieved(view: &View, shard: ShardId, node: NodeId) -> bool {
    let Some(own) = view.0.get(&node).and_then(|status| status.replicas.get(&shard)) else { return true };
    let voters: Vec<_> = own.slots.iter().filter(|slot| slot.votes).map(|slot| slot.member).collect();
    let running: Vec<_> =
        voters.iter().filter(|member| view.member(shard, **member).is_some_and(|it| it.runs())).collect();
    let could_lead = |member: &&Member| member.node() != node && !view.0[&member.node()].is_stopping;
    view.leader(shard).is_some_and(|leader| leader != node)
        || 2 * running.len() <= voters.len()
        || !running.iter().any(could_lead)
}

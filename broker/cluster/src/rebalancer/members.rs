//! Plans the next change to a group's members. A healthy voter is removed only once every wanted node is a voter.

use std::fmt;

use logmill_types::NodeId;

use super::{Facts, wanted_nodes};
use crate::status::{Condition, Member, MemberSlot};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// Gives the node a learner: a replica that receives the log but does not vote.
    Add(NodeId),
    Promote(Member),
    Drop(MemberSlot),
    /// Deletes a replica that is no longer a member from its node's disk.
    Retire {
        member: Member,
        keep_segments: bool,
    },
}

impl Step {
    pub fn node(self) -> NodeId {
        match self {
            Self::Add(node) => node,
            Self::Promote(member) | Self::Drop(MemberSlot { member, .. }) | Self::Retire { member, .. } => {
                member.node()
            }
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Add(_) => "gets a replica",
            Self::Promote(_) => "has caught up, and now votes",
            Self::Drop(_) => "is no longer a member",
            Self::Retire { .. } => "removes its old replica",
        };
        write!(f, "node {} {what}", self.node())
    }
}

impl Facts<'_> {
    pub(super) fn next_step(&self, may_add: bool) -> Option<Step> {
        let (shard, view, slots) = (self.shard, self.view, &self.own.slots);
        let wanted = Some(wanted_nodes(self.catalog, view, shard)).filter(|wanted| !wanted.is_empty())?;
        let condition = |slot: &MemberSlot| view.member(shard, slot.member).map(|replica| &replica.condition);
        let is_wanted = |slot: &MemberSlot| wanted.contains(&slot.member.node());
        let voters = || slots.iter().filter(|slot| slot.votes);
        let all_wanted_vote = voters().filter(|slot| is_wanted(slot)).count() >= wanted.len();

        let should_go = |slot: &&MemberSlot| {
            let staying: Vec<_> = voters().filter(|other| other.member != slot.member).collect();
            let in_sync = staying.iter().filter(|other| view.is_in_sync(shard, other)).count();
            match condition(slot) {
                // The node is up but has lost this replica, which will never answer again, so removing it is safe.
                None if view.is_up(slot.member.node()) => true,
                Some(Condition::Broken(_)) => true,
                _ if !is_wanted(slot) => !slot.votes || all_wanted_vote && 2 * in_sync > staying.len(),
                Some(Condition::Damaged(_)) if self.own.condition == Condition::Sound => {
                    !slot.votes || may_add && all_wanted_vote && in_sync == staying.len()
                }
                _ => false,
            }
        };
        let drop =
            slots.iter().filter(|slot| slot.member != self.own.member).find(should_go).map(|slot| Step::Drop(*slot));
        let promote = || {
            slots.iter().find(|slot| !slot.votes && view.is_in_sync(shard, slot)).map(|slot| Step::Promote(slot.member))
        };
        let retire = || {
            let mut strays =
                view.replicas(shard).filter(|replica| slots.iter().all(|slot| slot.member != replica.member));
            strays.find_map(|replica| {
                let keep_segments = wanted.contains(&replica.member.node());
                // While the group is short of voters, a copy that nobody wants may still be the best spare.
                let is_useless = if keep_segments { replica.condition != Condition::Sound } else { all_wanted_vote };
                is_useless.then_some(Step::Retire { member: replica.member, keep_segments })
            })
        };
        let add = || {
            let has_room =
                |node: &&NodeId| view.0.get(node).is_some_and(|status| !status.disk_is_full() && !status.is_stopping);
            let mut missing = wanted.iter().filter(|node| slots.iter().all(|slot| slot.member.node() != **node));
            missing.find(has_room).filter(|_| may_add).map(|node| Step::Add(*node))
        };
        drop.or_else(promote).or_else(retire).or_else(add)
    }
}

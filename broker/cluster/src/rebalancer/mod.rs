//! The rebalancer. Each group's leader moves replicas and leadership to match the catalog, one safe step at a time.

mod elections;
mod leaders;
mod members;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use logmill_catalog::nodes::{NodeChange, Role};
use logmill_catalog::{Catalog, Change};
use logmill_types::{CatalogVersion, Error, NodeId, RequestId, Result, ShardId};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::EmptyNode;
use tokio::time::{Instant, timeout};

use self::members::Step;
use crate::cluster::LEADER_TIMEOUT;
use crate::protocol::Call;
use crate::status::{Member, ReplicaStatus};
use crate::{Cluster, Leadership, View};

const RECHECK_AFTER: Duration = Duration::from_millis(250);
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// A leader hands over for balance only after this long, so two nodes that disagree cannot swap leadership rapidly.
const SHORTEST_LEAD: Duration = Duration::from_secs(1);

/// A link counts as broken after this time, which is longer than all nodes take to notice a node leave or return.
const BROKEN_LINK_AFTER: Duration = Duration::from_millis(2500);

/// What a group's leader knows.
struct Facts<'a> {
    shard: ShardId,
    own: &'a ReplicaStatus,
    view: &'a View,
    catalog: &'a Catalog,
}

/// Returns the nodes that should hold a group. The list is empty until the catalog has nodes.
pub(crate) fn wanted_nodes(catalog: &Catalog, view: &View, shard: ShardId) -> Vec<NodeId> {
    if shard != ShardId::CATALOG {
        return catalog.replicas.get(shard.0 as usize).cloned().unwrap_or_default();
    }
    // A node that leaves needs the catalog for as long as it might lead a shard.
    let is_needed = |id| (0..catalog.replicas.len() as u32).any(|shard| may_have_seat(view, ShardId(shard), id));
    let nodes = catalog.nodes.values();
    let wanted = nodes.filter(|node| node.role.holds_replicas() || node.role == Role::Leaving && is_needed(node.id));
    wanted.map(|node| node.id).collect()
}

fn may_have_seat(view: &View, shard: ShardId, node: NodeId) -> bool {
    let leader = view.best_informed(shard).filter(|replica| replica.leads);
    leader.is_none_or(|leader| leader.slots.iter().any(|slot| slot.member.node() == node))
}

impl Cluster {
    fn leads(&self) -> Vec<Leadership> {
        self.groups_and_catalog().filter_map(|group| group.leadership()).collect()
    }

    async fn watch_facts<F: Future<Output = ()>>(&self, act: impl Fn() -> F) {
        let (mut view, mut catalog) = (self.watch_view(), self.watch_catalog());
        loop {
            act().await;
            let is_alone = self.catalog().nodes.len() <= 1;
            tokio::select! {
                _ = view.changed() => {}
                _ = catalog.changed() => {}
                () = tokio::time::sleep(RECHECK_AFTER), if !is_alone => {}
            }
        }
    }

    pub(crate) async fn find_broken_links(self: Arc<Self>) {
        let mut missed_since = BTreeMap::new();
        loop {
            let view = self.view().clone();
            let heard_by_others =
                view.0.iter().filter(|(node, _)| **node != self.node()).flat_map(|(_, status)| &status.hears);
            let missed = heard_by_others.filter(|node| !view.is_up(**node));
            missed_since =
                missed.map(|node| (*node, missed_since.get(node).copied().unwrap_or_else(Instant::now))).collect();
            let lasting =
                missed_since.iter().filter(|(_, since)| since.elapsed() >= BROKEN_LINK_AFTER).map(|(node, _)| *node);
            let (hears, misses) = (view.0.keys().copied().collect(), lasting.collect());
            self.local.peers.update_own_status(|status| (status.hears, status.misses) = (hears, misses));
            tokio::time::sleep(RECHECK_AFTER).await;
        }
    }

    pub(crate) async fn rebalance_leaders(self: Arc<Self>) {
        self.watch_facts(|| self.move_leaders()).await;
    }

    pub(crate) async fn rebalance_replicas(self: Arc<Self>) {
        self.watch_facts(|| self.move_members()).await;
    }

    async fn move_leaders(&self) {
        for leadership in self.leads() {
            let (own, view, catalog) = (leadership.replica.status(), self.view().clone(), self.catalog_state());
            let facts = Facts { shard: leadership.shard().id(), own: &own, view: &view, catalog: &catalog.catalog };
            if let Some(successor) = facts.successor(leadership.since.elapsed() >= SHORTEST_LEAD) {
                // An error means that the group has stopped, so there is no leadership to hand over.
                let _ = leadership.replica.hand_over(leadership.term, successor).await;
            }
        }
    }

    async fn move_members(&self) {
        for leadership in self.leads() {
            if let Ok(Err(error)) = timeout(STEP_TIMEOUT, leadership.during(self.take_step(&leadership))).await {
                tracing::debug!("the members of {} stay as they are for now: {error}", leadership.replica.name());
            }
        }
        let catalog = self.catalog();
        for node in catalog.nodes.values().filter(|node| node.role == Role::Leaving) {
            let view = self.view().clone();
            let holds_data = view.0.get(&node.id).is_some_and(|status| !status.replicas.is_empty());
            let has_seat = self.groups_and_catalog().any(|group| may_have_seat(&view, group.id(), node.id));
            if !holds_data && !has_seat && self.catalog_group.leadership().is_some() {
                // The next round tries again.
                let _ = self.set_role(node.id, Role::Removed).await;
            }
        }
    }

    fn plan_step(&self, leadership: &Leadership, view: &View) -> Option<Step> {
        let (own, catalog) = (leadership.replica.status(), self.catalog_state());
        let facts = Facts { shard: leadership.shard().id(), own: &own, view, catalog: &catalog.catalog };
        // Each node sends one copy at a time, which bounds the rate and finishes the first copy sooner.
        let mut slots =
            view.0[&self.node()].replicas.values().filter(|replica| replica.leads).flat_map(|replica| &replica.slots);
        let is_copying = slots
            .any(|slot| !slot.votes && view.0.get(&slot.member.node()).is_some_and(|status| !status.disk_is_full()));
        facts.next_step(!is_copying)
    }

    async fn take_step(&self, leadership: &Leadership) -> Result<()> {
        let (raft, shard) = (&leadership.replica.raft, leadership.shard().id());
        let metrics = raft.server_metrics().borrow_watched().clone();
        let Some(as_of) = *metrics.membership_config.log_id() else { return Ok(()) };
        if metrics.membership_config != metrics.committed_membership_config {
            return Ok(());
        }
        let change = async |change: ChangeMembers<u64, EmptyNode>| {
            let changed = raft.change_membership(change, false).await;
            leadership.replica.status_changed.notify_one();
            changed.map(drop).map_err(|cause| Error::unavailable(cause.to_string()))
        };
        if metrics.membership_config.membership().get_joint_config().len() > 1 {
            // An earlier leader left the group in joint consensus. An empty change completes the transition.
            return change(ChangeMembers::AddVoterIds(BTreeSet::new())).await;
        }

        let mut view = self.view().clone();
        let Some(step) = self.plan_step(leadership, &view) else { return Ok(()) };
        // An old catalog could shrink the group, and an old status could show a new replica as lost.
        self.fresh_catalog_state().await?;
        let (peers, node) = (&self.local.peers, step.node());
        if view.is_up(node) {
            view.0.insert(node, peers.call(node, Call::Status).await?);
        }
        if self.plan_step(leadership, &view) != Some(step) {
            return Ok(());
        }
        tracing::info!("{}: {step}", leadership.replica.name());
        match step {
            Step::Add(_) => {
                let members: Vec<Member> = peers.call(node, Call::Prepare(vec![shard])).await?;
                change(ChangeMembers::AddNodes(members.iter().map(|member| (member.0, EmptyNode {})).collect())).await
            }
            Step::Promote(member) => change(ChangeMembers::AddVoterIds([member.0].into())).await,
            Step::Drop(slot) if slot.votes => change(ChangeMembers::RemoveVoters([slot.member.0].into())).await,
            Step::Drop(slot) => change(ChangeMembers::RemoveNodes([slot.member.0].into())).await,
            Step::Retire { member, keep_segments } => {
                peers.call(node, Call::Retire { shard, member, as_of: as_of.index, keep_segments }).await
            }
        }
    }

    pub async fn set_role(&self, node: NodeId, role: Role) -> Result<()> {
        self.change_catalog(RequestId::default(), Change::Nodes(NodeChange::SetRole(node, role))).await.map(drop)
    }

    /// Waits until `node` leads no group that another node could lead. It fails after `LEADER_TIMEOUT`.
    ///
    /// It also waits until `node` and each leader have catalog version `known`. A node that has not seen the change of
    /// role could still hand leadership to `node`.
    pub async fn relieved(&self, node: NodeId, known: CatalogVersion) -> Result<()> {
        let mut view = self.watch_view();
        let is_relieved = |view: &View| {
            let mut leaders = self.groups_and_catalog().filter_map(|group| view.leader(group.id())).chain([node]);
            let catalog_of = |node| view.0.get(&node)?.replicas.get(&ShardId::CATALOG).filter(|it| it.runs());
            leaders.all(|leader| catalog_of(leader).is_none_or(|catalog| catalog.catalog_version >= known))
                && self.groups_and_catalog().all(|group| leaders::is_relieved(view, group.id(), node))
        };
        let waited = timeout(LEADER_TIMEOUT, async { drop(view.wait_for(is_relieved).await) }).await;
        waited.map_err(|_| Error::unavailable(format!("node {node} still leads shards, whose followers are behind")))
    }

    /// Hands every group that this node leads to another node before a stop, so that nobody waits for an election.
    pub async fn hand_over_all(&self) {
        self.local.peers.update_own_status(|status| status.is_stopping = true);
        if let Err(error) = self.relieved(self.node(), CatalogVersion(0)).await {
            tracing::warn!("{}", error.message());
        }
    }
}

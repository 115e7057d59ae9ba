//! `cluster status` and `cluster health`: the cluster as this node sees it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use logmill_catalog::Catalog;
use logmill_catalog::nodes::{REPLICAS, Role};
use logmill_types::admin::{ClusterInfo, NodeInfo, ShardInfo};
use logmill_types::{Error, ErrorCode, NodeId, ShardId};
use tokio::time::timeout;

use crate::peers::Peers;
use crate::protocol::Call;
use crate::rebalancer::wanted_nodes;
use crate::secrets::lacks_key;
use crate::status::{Condition, MemberSlot, group_name};
use crate::{Cluster, DiskSpace, View};

/// A node that has not answered in this time counts as down.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

const WAIT: &str = "copies, repairs and restarts end by themselves, which --wait waits for";
const FREE_SPACE: &str = "delete a topic or a job, trim a topic, or add space";

pub(crate) fn list_nodes(nodes: impl IntoIterator<Item = NodeId>) -> String {
    let mut ids: Vec<_> = nodes.into_iter().map(|node| node.to_string()).collect();
    match (ids.pop().unwrap_or_default(), ids.is_empty()) {
        (only, true) => format!("node {only}"),
        (last, false) => format!("nodes {} and {last}", ids.join(", ")),
    }
}

fn voters(view: &View, shard: ShardId) -> Vec<MemberSlot> {
    view.best_informed(shard).iter().flat_map(|replica| &replica.slots).filter(|slot| slot.votes).copied().collect()
}

impl Cluster {
    /// The nodes whose replicas do not answer, if the others are too few to elect a leader.
    pub(crate) fn missing_quorum(&self, shard: ShardId) -> Option<Vec<NodeId>> {
        let (nodes, view) = (self.addresses(), self.view());
        let voters = voters(&view, shard);
        let group_size = if voters.is_empty() { nodes.len().min(REPLICAS) } else { voters.len() };
        let is_out = |slot: &&MemberSlot| view.member(shard, slot.member).is_none_or(|replica| !replica.runs());
        let out: Vec<_> = match voters.is_empty() {
            true => nodes.into_keys().filter(|node| !view.is_up(*node)).collect(),
            false => voters.iter().filter(is_out).map(|slot| slot.member.node()).collect(),
        };
        (!out.is_empty() && 2 * out.len() >= group_size).then_some(out)
    }

    pub(crate) fn why_leaderless(&self, shard: ShardId) -> Error {
        let (name, node) = (group_name(shard), self.node());
        let Some(out) = self.missing_quorum(shard).map(list_nodes) else {
            return Error::unavailable(format!("{name} has no leader, and a quorum has yet to elect one"));
        };
        Error::unavailable(format!("{name} has no quorum: node {node} hears nothing from its replicas on {out}"))
            .with_code(ErrorCode::NoQuorum)
    }

    /// Describes the cluster by asking each node now. A cached status may predate a crash that emptied a disk.
    pub async fn fresh_info(&self) -> ClusterInfo {
        let ask = |node| async move {
            let asking = self.local.peers.call(node, Call::Status);
            Some((node, timeout(ANSWER_TIMEOUT, asking).await.ok()?.ok()?))
        };
        let others: Vec<_> = self.addresses().into_keys().filter(|node| *node != self.node()).map(ask).collect();
        let answers = join_all(others).await.into_iter().flatten();
        self.describe(View(answers.chain([(self.node(), self.local.peers.own_status())]).collect()))
    }

    /// Describes the cluster from each node's last reported status.
    pub fn info(&self) -> ClusterInfo {
        let view = self.view().clone();
        self.describe(view)
    }

    fn describe(&self, view: View) -> ClusterInfo {
        let catalog = self.catalog();
        let mut addresses = self.addresses();
        addresses.retain(|id, _| catalog.nodes.get(id).is_none_or(|row| row.role != Role::Removed || view.is_up(*id)));
        let node = |(id, address): (NodeId, String)| {
            let row = catalog.nodes.get(&id);
            let (rack, role) = (row.and_then(|row| row.rack.clone()), row.map_or(Role::Serving, |row| row.role));
            let (role, kafka_address, pg_address) =
                (role.name().to_owned(), self.kafka_address(id), self.pg_address(id));
            NodeInfo { id: id.0, address, up: view.is_up(id), rack, role, kafka_address, pg_address }
        };
        let nodes: Vec<_> = addresses.into_iter().map(node).collect();
        let shard = |shard: ShardId| ShardInfo {
            id: shard.0,
            leader: view.leader(shard).map(|node| node.0),
            replicas: voters(&view, shard).iter().map(|slot| slot.member.node().0).collect(),
            term: view.term(shard),
        };

        let (mut problems, advice): (Vec<_>, BTreeSet<_>) =
            nodes.iter().filter_map(|node| node_problem(&view, &catalog, &self.local.peers, node)).unzip();
        if catalog.nodes.is_empty() {
            problems.push(format!("node {} has yet to read the catalog", self.node()));
        }
        problems.extend(self.groups_and_catalog().flat_map(|group| self.group_problems(&view, &catalog, group.id())));
        let leaders =
            self.groups_and_catalog().filter_map(|group| view.best_informed(group.id())).filter(|it| it.leads);
        let copies =
            leaders.flat_map(|leader| &leader.slots).filter(|slot| !slot.votes && view.is_up(slot.member.node()));
        let shards = self.groups().iter().map(|group| shard(group.id())).collect();
        let advice = if advice.is_empty() && !problems.is_empty() { [WAIT].into() } else { advice };
        let low = view.0.iter().filter(|(_, status)| status.disk == DiskSpace::Low);
        let warn =
            |(node, _)| format!("node {node} is low on disk space, so the jobs on its shards wait: {FREE_SPACE}");
        ClusterInfo {
            id: format!("{:016x}", self.id()),
            copies_under_way: copies.count() as u32,
            warnings: low.map(warn).collect(),
            advice: advice.into_iter().map(str::to_owned).collect(),
            nodes,
            shards,
            problems,
        }
    }

    fn group_problems(&self, view: &View, catalog: &Catalog, shard: ShardId) -> Vec<String> {
        let (name, mut problems) = (group_name(shard), Vec::new());
        for replica in view.replicas(shard) {
            if let Condition::Damaged(why) | Condition::Broken(why) = &replica.condition {
                problems.push(format!("{name} is damaged on node {}: {why}", replica.member.node()));
            }
        }
        let Some(leader) = view.best_informed(shard).filter(|replica| replica.leads) else {
            problems.push(self.why_leaderless(shard).to_string());
            return problems;
        };
        problems.extend(leader.is_changing.then(|| format!("{name} is changing its members")));
        let wanted = wanted_nodes(catalog, view, shard);
        for node in wanted.iter().filter(|node| view.is_up(**node)) {
            match leader.slots.iter().find(|slot| slot.member.node() == *node) {
                Some(slot) if slot.votes && view.is_in_sync(shard, slot) => {}
                Some(slot) if slot.votes => problems.push(format!("{name} is behind on node {node}")),
                _ => problems.push(format!("{name} is being copied to node {node}")),
            }
        }
        let holders =
            view.replicas(shard).map(|replica| replica.member).chain(leader.slots.iter().map(|slot| slot.member));
        let unwanted: BTreeSet<_> = holders.map(|member| member.node()).filter(|node| !wanted.contains(node)).collect();
        if !unwanted.is_empty() && !wanted.is_empty() {
            problems.push(format!("{name} is moving off {}", list_nodes(unwanted)));
        }
        problems
    }
}

/// Returns the node's problem, if it has one, and advice on what to do about it.
fn node_problem(view: &View, catalog: &Catalog, peers: &Peers, node: &NodeInfo) -> Option<(String, &'static str)> {
    let (problem, advice) = match view.0.get(&NodeId(node.id)) {
        None if peers.runs_another_release(NodeId(node.id)) => (
            "runs another release, and takes no part until both run the same",
            "stop all nodes, and start each with the same release",
        ),
        None => (
            "is down",
            "start the nodes that are down, or replace or remove them. If most have lost their data, see `cluster recover`",
        ),
        Some(status) if !status.misses.is_empty() => {
            (&*format!("cannot reach {}, which others can", list_nodes(status.misses.clone())), "repair the network")
        }
        Some(status) if status.is_stopping => ("is stopping", WAIT),
        Some(status) if status.disk_is_full() => ("has a nearly full disk, so its shards refuse writes", FREE_SPACE),
        Some(status) if lacks_key(catalog, &status.keys) => (
            "lacks the key of a secret",
            "a node takes a missing key from the others. If none has it, create each secret again",
        ),
        Some(_) if ![Role::Serving, Role::Maintenance].iter().any(|role| role.name() == node.role) => {
            ("is being removed", WAIT)
        }
        Some(_) => return None,
    };
    Some((format!("node {} {problem}", node.id), advice))
}

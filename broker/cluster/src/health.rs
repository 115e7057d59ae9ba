//! `cluster status` and `cluster health`: the cluster as this node sees it.

use std::collections::BTreeSet;

use logmill_proto::admin::{ClusterInfo, NodeInfo, ShardInfo};
use logmill_proto::catalog::Catalog;
use logmill_proto::nodes::{REPLICAS, Role};
use logmill_proto::{NO_QUORUM, NodeId, ShardId};

use crate::peers::Peers;
use crate::status::{Condition, Seat, group_name};
use crate::steward::wanted_nodes;
use crate::{Cluster, View};

pub(crate) fn list_nodes(nodes: impl IntoIterator<Item = NodeId>) -> String {
    let mut ids: Vec<_> = nodes.into_iter().map(|node| node.to_string()).collect();
    match (ids.pop().unwrap_or_default(), ids.is_empty()) {
        (only, true) => format!("node {only}"),
        (last, false) => format!("nodes {} and {last}", ids.join(", ")),
    }
}

fn voters(view: &View, shard: ShardId) -> Vec<Seat> {
    view.best_informed(shard).iter().flat_map(|replica| &replica.seats).filter(|seat| seat.votes).copied().collect()
}

impl Cluster {
    /// The nodes whose replicas do not answer, if the others are too few to elect a leader.
    pub(crate) fn missing_quorum(&self, shard: ShardId) -> Option<Vec<NodeId>> {
        let (nodes, view) = (self.addresses(), self.view());
        let voters = voters(&view, shard);
        let group_size = if voters.is_empty() { nodes.len().min(REPLICAS) } else { voters.len() };
        let is_out = |seat: &&Seat| view.member(shard, seat.member).is_none_or(|replica| !replica.runs());
        let out: Vec<_> = match voters.is_empty() {
            true => nodes.into_keys().filter(|node| !view.is_up(*node)).collect(),
            false => voters.iter().filter(is_out).map(|seat| seat.member.node()).collect(),
        };
        (!out.is_empty() && 2 * out.len() >= group_size).then_some(out)
    }

    pub(crate) fn why_leaderless(&self, shard: ShardId) -> String {
        let (name, node) = (group_name(shard), self.node());
        match self.missing_quorum(shard) {
            Some(out) => {
                format!("{name} {NO_QUORUM}: node {node} hears nothing from its replicas on {}", list_nodes(out))
            }
            None => format!("{name} has no leader, and a quorum has yet to elect one"),
        }
    }

    pub fn info(&self) -> ClusterInfo {
        let (catalog, view) = (self.catalog().catalog.clone(), self.view().clone());
        let mut addresses = self.addresses();
        addresses.retain(|id, _| catalog.nodes.get(id).is_none_or(|row| row.role != Role::Removed || view.is_up(*id)));
        let node = |(id, address): (NodeId, String)| {
            let row = catalog.nodes.get(&id);
            let (rack, role) = (row.and_then(|row| row.rack.clone()), row.map_or(Role::Serving, |row| row.role));
            let kafka_address = self.kafka_address(id);
            NodeInfo { id: id.0, address, up: view.is_up(id), rack, role: role.name().to_owned(), kafka_address }
        };
        let nodes: Vec<_> = addresses.into_iter().map(node).collect();
        let shard = |shard: ShardId| ShardInfo {
            id: shard.0,
            leader: view.leader(shard).map(|node| node.0),
            replicas: voters(&view, shard).iter().map(|seat| seat.member.node().0).collect(),
            term: view.term(shard),
        };

        let mut problems: Vec<_> =
            nodes.iter().filter_map(|node| node_problem(&view, &self.local.peers, node)).collect();
        if catalog.nodes.is_empty() {
            problems.push(format!("node {} has yet to read the catalog", self.node()));
        }
        problems.extend(self.groups_and_catalog().flat_map(|group| self.group_problems(&view, &catalog, group.id())));
        let leaders =
            self.groups_and_catalog().filter_map(|group| view.best_informed(group.id())).filter(|it| it.leads);
        let copies =
            leaders.flat_map(|leader| &leader.seats).filter(|seat| !seat.votes && view.is_up(seat.member.node()));
        let shards = self.groups().iter().map(|group| shard(group.id())).collect();
        ClusterInfo { nodes, shards, problems, copies_under_way: copies.count() as u32, warnings: Vec::new() }
    }

    fn group_problems(&self, view: &View, catalog: &Catalog, shard: ShardId) -> Vec<String> {
        let (name, mut problems) = (group_name(shard), Vec::new());
        for replica in view.replicas(shard) {
            if let Condition::Damaged(why) | Condition::Broken(why) = &replica.condition {
                problems.push(format!("{name} is damaged on node {}: {why}", replica.member.node()));
            }
        }
        let Some(leader) = view.best_informed(shard).filter(|replica| replica.leads) else {
            problems.push(self.why_leaderless(shard));
            return problems;
        };
        problems.extend(leader.is_changing.then(|| format!("{name} is changing its members")));
        let wanted = wanted_nodes(catalog, view, shard);
        for node in wanted.iter().filter(|node| view.is_up(**node)) {
            match leader.seats.iter().find(|seat| seat.member.node() == *node) {
                Some(seat) if seat.votes && view.is_in_sync(shard, seat) => {}
                Some(seat) if seat.votes => problems.push(format!("{name} is behind on node {node}")),
                _ => problems.push(format!("{name} is being copied to node {node}")),
            }
        }
        let holders =
            view.replicas(shard).map(|replica| replica.member).chain(leader.seats.iter().map(|seat| seat.member));
        let unwanted: BTreeSet<_> = holders.map(|member| member.node()).filter(|node| !wanted.contains(node)).collect();
        if !unwanted.is_empty() && !wanted.is_empty() {
            problems.push(format!("{name} is moving off {}", list_nodes(unwanted)));
        }
        problems
    }
}

fn node_problem(view: &View, peers: &Peers, node: &NodeInfo) -> Option<String> {
    let problem = match view.0.get(&NodeId(node.id)) {
        None if peers.runs_another_release(NodeId(node.id)) => {
            "runs another release, and takes no part until both run the same"
        }
        None => "is down",
        Some(status) if !status.misses.is_empty() => {
            &format!("cannot reach {}, which others can", list_nodes(status.misses.clone()))
        }
        Some(status) if status.is_stopping => "is stopping",
        Some(status) if status.disk_is_full => "has a nearly full disk, so its shards refuse writes",
        Some(_) if ![Role::Serving, Role::Maintenance].iter().any(|role| role.name() == node.role) => {
            "is being removed"
        }
        Some(_) => return None,
    };
    Some(format!("node {} {problem}", node.id))
}

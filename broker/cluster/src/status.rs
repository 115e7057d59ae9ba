//! The status that each node reports, and `View`, this node's copy of all those statuses. They guide routing and
//! repairs. Safety never depends on them, since they may be out of date.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_types::{CatalogVersion, NodeId, ShardId};
use serde::{Deserialize, Serialize};

/// A replica's id in its Raft group: its node, and random bits. A replica that has lost its log is replaced by one with
/// a new id, so no member ever forgets a vote or an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Member(pub u64);

impl Member {
    const RANDOM_BITS: u32 = 48;

    pub fn new(node: NodeId, random: u64) -> Self {
        Self(node.0 << Self::RANDOM_BITS | random >> (u64::BITS - Self::RANDOM_BITS))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 >> Self::RANDOM_BITS)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum DiskSpace {
    #[default]
    Ample,
    /// Jobs wait, so that producers can go on.
    Low,
    /// Writes are refused.
    Full,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub is_stopping: bool,
    pub disk: DiskSpace,
    /// The ids of the secret keys that the node has.
    pub keys: Vec<u64>,
    pub hears: Vec<NodeId>,
    /// The nodes that this node has not heard for a while, although others have. Its tasks cannot reach theirs.
    pub misses: Vec<NodeId>,
    pub replicas: BTreeMap<ShardId, ReplicaStatus>,
}

impl NodeStatus {
    pub fn disk_is_full(&self) -> bool {
        self.disk == DiskSpace::Full
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplicaStatus {
    pub member: Member,
    pub condition: Condition,
    pub catalog_version: CatalogVersion,
    pub term: u64,
    /// Whether the replica has applied the entries that were committed a few ticks ago.
    pub is_caught_up: bool,
    pub slots: Vec<MemberSlot>,
    /// A change of members is under way, so the group may still need the old ones.
    pub is_changing: bool,
    /// Whether the replica is elected, has applied all that earlier leaders committed, and hears from a quorum.
    pub leads: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Condition {
    Sound,
    /// Some of the replica's old data cannot be read. Its log is intact, so it votes until it is replaced.
    Damaged(String),
    /// The replica is not running, so it neither votes nor leads.
    Broken(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemberSlot {
    pub member: Member,
    pub votes: bool,
    /// Whether the member has the entries that were committed a few ticks ago. Only a leader knows this.
    pub has_log: bool,
}

impl ReplicaStatus {
    pub fn broken(member: Member, why: String) -> Self {
        Self {
            member,
            condition: Condition::Broken(why),
            catalog_version: CatalogVersion(0),
            term: 0,
            is_caught_up: false,
            slots: Vec::new(),
            is_changing: false,
            leads: false,
        }
    }

    pub fn runs(&self) -> bool {
        !matches!(self.condition, Condition::Broken(_))
    }
}

/// The latest status of each node that is up, including this one.
#[derive(Clone, Debug, Default)]
pub struct View(pub(crate) BTreeMap<NodeId, Arc<NodeStatus>>);

impl View {
    pub fn is_up(&self, node: NodeId) -> bool {
        self.0.contains_key(&node)
    }

    pub(crate) fn replicas(&self, shard: ShardId) -> impl Iterator<Item = &ReplicaStatus> {
        self.0.values().filter_map(move |node| node.replicas.get(&shard))
    }

    /// Returns a member's status, or `None` if its node is down or no longer has that replica.
    pub(crate) fn member(&self, shard: ShardId, member: Member) -> Option<&ReplicaStatus> {
        self.0.get(&member.node())?.replicas.get(&shard).filter(|replica| replica.member == member)
    }

    pub(crate) fn is_in_sync(&self, shard: ShardId, slot: &MemberSlot) -> bool {
        slot.has_log && self.member(shard, slot.member).is_some_and(|replica| replica.is_caught_up)
    }

    /// The shard's leader, or else the replica that is likeliest to know its members.
    pub(crate) fn best_informed(&self, shard: ShardId) -> Option<&ReplicaStatus> {
        self.replicas(shard).max_by_key(|replica| (replica.leads, replica.term))
    }

    pub fn leader(&self, shard: ShardId) -> Option<NodeId> {
        self.best_informed(shard).filter(|replica| replica.leads).map(|replica| replica.member.node())
    }

    /// Returns the leader's term. Without a leader, it returns the highest term that a replica reports.
    pub fn term(&self, shard: ShardId) -> u64 {
        self.best_informed(shard).map_or(0, |replica| replica.term)
    }

    /// Returns the shard's voting nodes, each with whether it is up and in sync.
    pub fn voters(&self, shard: ShardId) -> Vec<(NodeId, bool)> {
        let slots = self.best_informed(shard).into_iter().flat_map(|replica| &replica.slots).filter(|slot| slot.votes);
        slots.map(|slot| (slot.member.node(), self.is_in_sync(shard, slot))).collect()
    }

    /// Returns the highest catalog version that a replica of the shard has reported as committed.
    pub fn catalog_version(&self, shard: ShardId) -> CatalogVersion {
        self.replicas(shard).map(|replica| replica.catalog_version).max().unwrap_or_default()
    }

    /// Returns a node's disk level. A node that is down counts as `Ample`.
    pub fn disk_space(&self, node: NodeId) -> DiskSpace {
        self.0.get(&node).map(|status| status.disk).unwrap_or_default()
    }

    /// A node that holds the shard, and whose disk has filled to `level`.
    pub fn node_short_of_disk(&self, shard: ShardId, level: DiskSpace, other_than: NodeId) -> Option<NodeId> {
        let is_full = |status: &NodeStatus| status.disk >= level && status.replicas.contains_key(&shard);
        self.0.iter().find(|(node, status)| **node != other_than && is_full(status)).map(|(node, _)| *node)
    }
}

/// How a group is named to a user.
pub(crate) fn group_name(shard: ShardId) -> String {
    if shard == ShardId::CATALOG { "the catalog".to_owned() } else { format!("shard {shard}") }
}

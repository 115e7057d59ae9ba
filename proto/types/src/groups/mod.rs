//! What consumers and their group's coordinator say to each other. It is Kafka's classic protocol: members join, one
//! of them shares out the partitions, and the coordinator passes that on without reading it.

pub mod consumer;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::PartitionId;
use crate::batch::Batch;
use crate::time::Millis;
use crate::transactions::Writer;

/// The generation of one who commits offsets without being a member.
pub const NO_GENERATION: i32 = -1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub group: String,
    pub member: String,
    /// A static member's own name, which outlives its process.
    pub instance: Option<String>,
    pub generation: i32,
}

impl Membership {
    pub fn outsider(group: &str) -> Self {
        Self { group: group.to_owned(), member: String::new(), instance: None, generation: NO_GENERATION }
    }

    pub fn is_outsider(&self) -> bool {
        self.generation < 0 && self.member.is_empty()
    }
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberMetadata {
    /// Empty until the coordinator has given it one.
    pub id: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    pub session_timeout: Millis,
    pub rebalance_timeout: Millis,
    /// The ways of assigning that it knows, best first, each with its subscription.
    pub protocols: Vec<(String, Bytes)>,
}

impl MemberMetadata {
    pub fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, subscription)| subscription)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub group: String,
    pub protocol_type: String,
    pub profile: MemberMetadata,
    /// A new member is first only given its id, so that a request which it repeats adds no second one.
    pub takes_id_first: bool,
    /// A static leader that comes back can be told not to assign.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JoinResult {
    /// Join again with this id.
    Named(String),
    Joined(Joined),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Joined {
    pub member: String,
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    pub skips_assignment: bool,
    /// Only for the leader.
    pub subscribers: Vec<Subscriber>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscriber {
    pub member: String,
    pub instance: Option<String>,
    pub subscription: Bytes,
}

/// Asks for the member's assignment. The leader's brings everyone's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sync {
    pub by: Membership,
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assigned {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

/// A group as one generation left it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupMetadata {
    pub group: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    /// Each with its assignment. The first is the leader.
    pub members: Vec<(MemberMetadata, Bytes)>,
}

/// Where a group goes on reading a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupOffset {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
}

impl GroupOffset {
    pub fn at(offset: u64) -> Self {
        Self { offset: offset as i64, leader_epoch: -1, metadata: String::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupOffsets {
    pub committed: Vec<(PartitionId, GroupOffset)>,
    /// Those that an open transaction may yet change.
    pub unsettled: Vec<PartitionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub by: Membership,
    pub offsets: Vec<(PartitionId, GroupOffset)>,
    pub scope: CommitScope,
}

/// What a commit of offsets is part of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CommitScope {
    Nothing,
    /// With `enlists`, the group is added to the transaction if it is not in it yet.
    Transaction {
        writer: Writer,
        enlists: bool,
    },
    /// Written in the same entry, if each offset is still the one in `previous`.
    Records {
        previous: Vec<Option<i64>>,
        batches: Vec<(PartitionId, Batch)>,
    },
}

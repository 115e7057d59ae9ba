//! The messages between consumers and their group coordinator, in Kafka's classic protocol: members join, the group
//! leader assigns the partitions, and the coordinator passes the assignments on without reading them.

pub mod consumer;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::PartitionId;
use crate::batch::Batch;
use crate::time::Millis;
use crate::transactions::Writer;

/// The generation sent by a client that commits offsets without being a member of the group.
pub const NO_GENERATION: i32 = -1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub group: String,
    pub member: String,
    /// The `group.instance.id` of a static member, which stays the same across restarts.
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

/// The metadata that a member sends when it joins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberMetadata {
    /// The member id. It is empty until the coordinator has assigned one.
    pub id: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    pub session_timeout: Millis,
    pub rebalance_timeout: Millis,
    /// The assignment protocols that the member supports, in order of preference, each with its subscription.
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
    /// Whether a new member first gets only its id and must join again, so that a retry adds no second member.
    pub takes_id_first: bool,
    /// Whether the client can be told to skip the assignment when it rejoins as a static group leader.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JoinResult {
    /// The member must join again with this id, as after Kafka's `MEMBER_ID_REQUIRED`.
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
    /// The subscriptions of all members. The list is empty unless this member is the group leader.
    pub subscribers: Vec<Subscriber>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscriber {
    pub member: String,
    pub instance: Option<String>,
    pub subscription: Bytes,
}

/// A `SyncGroup` request for the member's assignment. The group leader's request carries all the assignments.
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

/// The saved state of a group in one generation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupMetadata {
    pub group: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    /// The members, each with its assignment. The first is the group leader.
    pub members: Vec<(MemberMetadata, Bytes)>,
}

/// A group's committed offset in a partition, which is where it resumes reading.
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
    /// The partitions whose offsets an open transaction may still change.
    pub unsettled: Vec<PartitionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub by: Membership,
    pub offsets: Vec<(PartitionId, GroupOffset)>,
    pub scope: CommitScope,
}

/// What an offset commit is atomic with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CommitScope {
    Nothing,
    /// The commit is part of a transaction. If `adds_group` is set, the group is first added to it if necessary.
    Transaction {
        writer: Writer,
        adds_group: bool,
    },
    /// The batches are written in the same log entry, provided that each committed offset still equals `previous`.
    Records {
        previous: Vec<Option<i64>>,
        batches: Vec<(PartitionId, Batch)>,
    },
}

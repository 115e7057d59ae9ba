//! What nodes say to each other. A pipe starts with the cluster version and an [`Opening`]. Each reply on it is a
//! `Result`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_proto::catalog::Change;
use logmill_proto::nodes::Node;
use logmill_proto::{CatalogVersion, NodeId, RequestId, ShardId};
use serde::{Deserialize, Serialize};

use crate::directory::Admission;
use crate::raft::RaftCall;
use crate::status::{Member, NodeStatus};

#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    /// Asks only whether the node has the caller's cluster version.
    CheckVersion,
    Call {
        caller: Caller,
        to: NodeId,
        call: Call,
    },
    /// From a data directory that is in no cluster. The reply is a [`Verdict`].
    Apply(Applicant),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Caller {
    pub cluster: u64,
    pub node: NodeId,
    pub admitted: CatalogVersion,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// Replies with [`News`] for as long as the pipe lasts. `address` is the caller's.
    Watch {
        address: String,
    },
    Status,
    Raft {
        shard: ShardId,
        member: Member,
        call: RaftCall,
    },
    /// Makes an empty replica of each shard that the node lacks, and replies with the member of each.
    Prepare(Vec<ShardId>),
    /// The membership that was committed at log index `as_of` does not have `member`, so the replica can go.
    Retire {
        shard: ShardId,
        member: Member,
        as_of: u64,
        keep_segments: bool,
    },
    /// Replies with the position of the replica's last log entry.
    LastEntry(ShardId),
    /// Makes the replica its group's only member, from `term` on.
    Usurp {
        shard: ShardId,
        term: u64,
    },
    /// Replies with the catalog's version and rows, if they are later than `known`.
    Catalog {
        known: CatalogVersion,
    },
    ChangeCatalog(RequestId, Box<Change>),
    /// Has the node store these keys of secrets, and reply with all of its own.
    Keys(crate::keyring::Keys),
    /// For the service, at the shard's leader.
    Question(ShardId, Bytes),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum News {
    /// The sender's clocks, and its status if that has changed.
    Alive(crate::clock::Reading, Option<Arc<NodeStatus>>),
    /// Why the caller is no longer in the cluster.
    Expelled(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Applicant {
    pub node: Node,
    pub shards: Option<u32>,
    /// Its list of founders, if it has one.
    pub founders: Option<BTreeMap<NodeId, String>>,
    /// The only cluster that it may join, if it was given one.
    pub cluster: Option<u64>,
    /// It knows that a cluster exists, so no other may be founded with it.
    pub knows_of_cluster: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Verdict {
    /// The node that was asked is in no cluster either.
    AlsoNew(Applicant),
    /// The node that was asked is in a cluster which is older than the applicant, and cannot admit it yet for this reason.
    Later(String),
    Welcome(Admission, BTreeMap<NodeId, String>),
}

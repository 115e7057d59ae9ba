//! What nodes say to each other. A pipe starts with the cluster version and an [`Opening`]. Each reply on it is a
//! `Result`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_catalog::Change;
use logmill_catalog::nodes::Node;
use logmill_types::codec::{self, decode_message};
use logmill_types::{CatalogVersion, Error, NodeId, RequestId, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::CLUSTER_VERSION;
use crate::directory::ClusterIdentity;
use crate::network::Pipe;
use crate::raft::RaftCall;
use crate::status::{Member, NodeStatus};
use crate::version::UPGRADE_HELP;

#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    /// Asks only whether the node has the caller's cluster version.
    CheckVersion,
    Call {
        caller: Caller,
        to: NodeId,
        call: Call,
    },
    /// A request to join, from a data directory that is in no cluster. The reply is a [`JoinResponse`].
    Apply(JoinRequest),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Caller {
    pub cluster: u64,
    pub node: NodeId,
    pub admitted: CatalogVersion,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// Replies with [`Heartbeat`] for as long as the pipe lasts. `address` is the caller's.
    Watch {
        address: String,
    },
    Status,
    Raft {
        shard: ShardId,
        member: Member,
        call: RaftCall,
    },
    /// Creates an empty replica of each listed shard that the node lacks. The reply has each shard's member id.
    Prepare(Vec<ShardId>),
    /// Removes a replica, because the membership committed at log index `as_of` does not include `member`.
    Retire {
        shard: ShardId,
        member: Member,
        as_of: u64,
        keep_segments: bool,
    },
    /// Replies with the position of the replica's last log entry.
    LastEntry(ShardId),
    /// Makes the replica its group's only member, from `term` on.
    ForceSoleMember {
        shard: ShardId,
        term: u64,
    },
    /// Replies with the catalog's version and rows, if they are later than `known`.
    Catalog {
        known: CatalogVersion,
    },
    ChangeCatalog(RequestId, Box<Change>),
    /// Sends the keys that encrypt secrets. The node stores them, and replies with all the keys that it has.
    Keys(crate::secret_key::Keys),
    /// A [`crate::LeaderRpc`] for the shard's leader.
    Rpc {
        shard: ShardId,
        name: String,
        body: Bytes,
    },
    Purge(crate::purge::Purge),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Heartbeat {
    /// The sender's clocks, and its status if that has changed.
    Alive(crate::clock::Reading, Option<Arc<NodeStatus>>),
    /// Why the caller is no longer in the cluster.
    Expelled(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinRequest {
    pub node: Node,
    pub shards: Option<u32>,
    /// The applicant's list of founders, if it has one.
    pub founders: Option<BTreeMap<NodeId, String>>,
    /// The only cluster that the applicant may join, if it was given one.
    pub cluster: Option<u64>,
    /// Whether the applicant knows that a cluster exists. If so, no new cluster may be founded with it.
    pub knows_of_cluster: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum JoinResponse {
    /// The node that was asked is in no cluster either.
    AlsoNew(JoinRequest),
    /// The node that was asked is in an older cluster, which cannot admit the applicant yet for this reason.
    Later(String),
    Welcome(ClusterIdentity, BTreeMap<NodeId, String>),
}

impl Opening {
    pub(crate) async fn send(self, pipe: &mut Pipe) -> Result<()> {
        pipe.sender.send(&(CLUSTER_VERSION, self)).await
    }

    /// Fails if the caller has another version.
    pub(crate) async fn receive(pipe: &mut Pipe) -> Result<Self> {
        let frame = pipe.receiver.receive_frame().await?;
        if !frame.starts_with(&codec::encode(&CLUSTER_VERSION)) {
            let problem = format!("it runs another release, with cluster version {CLUSTER_VERSION}");
            return Err(Error::invalid(problem).with_help(UPGRADE_HELP));
        }
        decode_message::<(u32, Self)>(&frame).map(|(_, opening)| opening)
    }
}

/// A request from another node, with the pipe that its answer goes to.
pub struct IncomingRpc {
    pub(crate) shard: ShardId,
    pub(crate) name: String,
    pub(crate) body: Bytes,
    pub(crate) pipe: Pipe,
}

//! What the catalog knows of a cluster's nodes, and the changes that can be asked of that.

use logmill_types::{CatalogVersion, NodeId};
use serde::{Deserialize, Serialize};

/// A shard is on this many nodes, or on all if there are fewer.
pub const REPLICAS: usize = 3;

/// The rest of a Raft member's 64 bits tell a node's replicas apart.
pub const MAX_NODE_ID: u64 = u16::MAX as u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub address: String,
    pub rack: Option<String>,
    /// Random for each data directory.
    pub directory: u64,
    /// The version that let this directory in, or 0 for a founder's. A later one under the same id replaces it.
    pub admitted: CatalogVersion,
    pub role: Role,
}

/// What a running node offers. It announces this at each start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEndpoints {
    pub node: NodeId,
    /// Where Kafka's clients reach it.
    pub kafka_address: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Serving,
    /// It keeps its replicas, and leads only a shard that no other node can.
    Maintenance,
    /// Its replicas are moving to other nodes.
    Leaving,
    /// Remembered, so that it is turned away if it comes back with its old data.
    Removed,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["serving", "maintenance", "leaving", "removed"][self as usize]
    }

    pub fn holds_replicas(self) -> bool {
        matches!(self, Self::Serving | Self::Maintenance)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeChange {
    /// Does nothing unless the catalog has no nodes.
    Found(Vec<Node>),
    /// Lets a new data directory in, in place of any other under its id.
    Admit(Node),
    /// Takes the address and rack that a node has now.
    Describe(Node),
    SetRole(NodeId, Role),
    /// Removes nodes that are gone for good, along with changes that only they may have known of. Pauses all jobs.
    Abandon(Vec<NodeId>),
    Announce(NodeEndpoints),
}

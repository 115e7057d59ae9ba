//! The catalog's entries for the cluster's nodes, and the changes to them.

use logmill_types::{CatalogVersion, NodeId};
use serde::{Deserialize, Serialize};

/// The replication factor of a shard. In a smaller cluster, every node holds a replica.
pub const REPLICAS: usize = 3;

/// A node id takes 16 bits of a Raft member id. The other 48 bits distinguish the node's replicas.
pub const MAX_NODE_ID: u64 = u16::MAX as u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub address: String,
    pub rack: Option<String>,
    /// A random id that identifies the node's data directory.
    pub directory: u64,
    /// The catalog version that admitted this directory (0 for a founder). A later one under the same id replaces it.
    pub admitted: CatalogVersion,
    pub role: Role,
}

/// The endpoints of a running node, which it announces at each start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEndpoints {
    pub node: NodeId,
    /// The address at which Kafka clients reach the node.
    pub kafka_address: Option<String>,
    /// The address at which PostgreSQL clients reach the node.
    #[serde(default)]
    pub pg_address: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Serving,
    /// The node keeps its replicas, but leads a shard only if no other node can.
    Maintenance,
    /// The node's replicas are moving to other nodes.
    Leaving,
    /// The entry is kept so that the node is rejected if it returns with its old data.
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
    /// Registers the founding nodes of a new cluster. It is ignored if the catalog already has nodes.
    Found(Vec<Node>),
    /// Admits a node with a new data directory, replacing any other directory under the same node id.
    Admit(Node),
    /// Updates a node's address and rack.
    Describe(Node),
    SetRole(NodeId, Role),
    /// Removes permanently lost nodes and pauses all jobs. Changes that only those nodes knew of are lost.
    Abandon(Vec<NodeId>),
    Announce(NodeEndpoints),
}

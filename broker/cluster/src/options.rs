//! A node's options: its identity, how it finds its cluster, and its storage limits.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use logmill_catalog::nodes::MAX_NODE_ID;
use logmill_types::limits::MAX_NODES;
use logmill_types::{Error, NodeId, Result, ShardId};

use crate::SecretKey;

/// An idle Raft group is not free, so shards are few and each holds many partitions.
pub const DEFAULT_SHARDS: u32 = 8;
pub const MAX_SHARDS: u32 = 256;

const MAX_RACK_BYTES: usize = 100;

/// How a new data directory enters a cluster. A directory that is already in a cluster stays in it.
#[derive(Clone, Debug)]
pub enum Bootstrap {
    Alone,
    /// Founds a cluster with these nodes, this one among them, unless they have one already.
    Found(BTreeMap<NodeId, String>),
    /// Joins the cluster of the node at this address.
    Join(String),
}

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    pub dir: PathBuf,
    /// The node's id. `None` means the id stored in the directory, or 1 for a new directory.
    pub node: Option<NodeId>,
    /// Where other nodes and clients reach this one.
    pub address: String,
    /// Where Kafka clients reach this node.
    pub kafka_address: Option<String>,
    /// Where PostgreSQL clients reach this node.
    pub pg_address: Option<String>,
    pub rack: Option<String>,
    pub bootstrap: Bootstrap,
    /// If set, the node may only be in this cluster, and never founds one.
    pub cluster_id: Option<u64>,
    /// Keys for the keyring file in the data directory. The first encrypts it, and any of them may decrypt it.
    pub secrets_keys: Vec<SecretKey>,
    /// The number of shards. `None` means the cluster's existing number, or the default for a new cluster.
    pub shards: Option<u32>,
    pub max_partitions: usize,
    pub log_file_bytes: u64,
    /// Shards are checkpointed once they hold the write-ahead log at more than this many files.
    pub log_files: u64,
    pub recent_batch_bytes: usize,
    /// The memory for batches that are applied but not yet in their segments' files. Each shard has an equal part.
    pub unwritten_batch_bytes: usize,
    /// The rate limit shared by all snapshots that this node sends.
    pub transfer_bytes_per_second: u64,
    /// The pause between two checks of all stored data.
    pub scrub_interval: Duration,
}

impl ClusterOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if self.shards.is_some_and(|shards| !(1..=MAX_SHARDS).contains(&shards)) {
            return Err(Error::invalid(format!("a cluster has from 1 to {MAX_SHARDS} shards")));
        }
        if self.rack.as_ref().is_some_and(|rack| !(1..=MAX_RACK_BYTES).contains(&rack.len())) {
            return Err(Error::invalid(format!("a rack's name has from 1 to {MAX_RACK_BYTES} bytes")));
        }
        let founders: Vec<_> = self.founders().into_iter().flat_map(BTreeMap::keys).collect();
        if let Some(id) = founders.iter().copied().chain(&self.node).find(|id| !(1..=MAX_NODE_ID).contains(&id.0)) {
            return Err(Error::invalid(format!("{id} cannot be a node's id")).with_help("use 1 to 65535"));
        }
        match (&self.bootstrap, self.node) {
            (Bootstrap::Found(_) | Bootstrap::Join(_), None) => {
                Err(Error::invalid("a node of a cluster needs its own id").with_help("add --node-id"))
            }
            (Bootstrap::Found(peers), Some(id)) if !peers.contains_key(&id) => {
                Err(Error::invalid(format!("--peers does not list this node, {id}"))
                    .with_help("give every founder the same list, with all of them in it"))
            }
            _ if founders.len() > MAX_NODES => Err(Error::invalid(format!("a cluster has at most {MAX_NODES} nodes"))),
            _ => Ok(()),
        }
    }

    pub(crate) fn founders(&self) -> Option<&BTreeMap<NodeId, String>> {
        if let Bootstrap::Found(peers) = &self.bootstrap { Some(peers) } else { None }
    }

    pub fn shard_dir(&self, shard: ShardId) -> PathBuf {
        self.dir.join(if shard == ShardId::CATALOG { "catalog".to_owned() } else { format!("shard-{shard}") })
    }
}

/// The folder for temporary spill files in a data directory. It is emptied at each start.
pub const SPILL_FOLDER: &str = "spill";

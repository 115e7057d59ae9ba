//! The environment that a node injects into its shards.

use std::sync::Arc;

use logmill_log::disk::Disk;
use logmill_log::segments::RecentBatches;

use crate::store::StateStores;

/// The disk, the state store factory and the batch cache that all of a node's shards share.
#[derive(Clone)]
pub struct ShardEnv {
    pub disk: Arc<dyn Disk>,
    pub stores: Arc<dyn StateStores>,
    pub recent: Arc<RecentBatches>,
    /// Apply waits while one shard holds this many bytes of batches that are not in their segments' files.
    pub max_unwritten_bytes: usize,
}

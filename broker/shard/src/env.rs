//! What a shard is given by its node.

use std::sync::Arc;

use logmill_log::disk::Disk;
use logmill_log::segments::RecentBatches;

use crate::store::StateStores;

/// What a node's shards share.
#[derive(Clone)]
pub struct ShardEnv {
    pub disk: Arc<dyn Disk>,
    pub stores: Arc<dyn StateStores>,
    pub recent: Arc<RecentBatches>,
}

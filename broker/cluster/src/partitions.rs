//! Finds the shard of a partition or of a coordinator, and this node's leadership of it.

use std::sync::Arc;

use logmill_catalog::Topic;
use logmill_types::partitioner::partition_for;
use logmill_types::{Error, ErrorKind, PartitionId, Result, ShardId};

use crate::{Cluster, Leadership};

pub fn topic_deleted() -> Error {
    Error::new(ErrorKind::NotFound, "the topic has been deleted").with_help("`logmill topic list` shows the topics")
}

impl Cluster {
    pub fn all_shards(&self) -> Vec<ShardId> {
        self.groups().iter().map(|group| group.id()).collect()
    }

    /// Returns the shards that this node leads.
    pub fn led_shards(&self) -> Vec<ShardId> {
        self.groups().iter().filter(|group| group.leadership().is_some()).map(|group| group.id()).collect()
    }

    /// The shard that coordinates a group or a transactional id.
    pub fn coordinator(&self, name: &str) -> ShardId {
        ShardId(partition_for(name.as_bytes(), self.groups().len() as u32))
    }

    /// The topic and the shard of a partition, as this node knows them.
    pub fn route(&self, partition: PartitionId) -> Result<(Arc<Topic>, ShardId)> {
        let known = self.catalog_state();
        let unheard = || Error::unavailable(format!("node {} has not heard of the partition", self.node()));
        let absent = || if partition.topic.0 > known.catalog.last_id { unheard() } else { topic_deleted() };
        let topic = known.topics_by_id.get(&partition.topic).ok_or_else(absent)?;
        let shard = topic.placement.get(partition.index as usize).ok_or_else(|| {
            let view = self.view();
            if topic.placement.iter().any(|shard| view.catalog_version(*shard) > known.catalog.version) {
                return unheard();
            }
            Error::new(ErrorKind::NotFound, format!("topic `{}` has no partition {}", topic.name, partition.index))
        })?;
        Ok((topic.clone(), *shard))
    }

    /// Returns this node's leadership of the partition's shard, or an error if it is not the leader.
    pub fn leadership_of(&self, id: PartitionId) -> Result<Leadership> {
        self.leadership(self.route(id)?.1)
    }

    /// Returns the partition's leader epoch, or an error if this node is not its leader.
    pub fn leader_epoch(&self, id: PartitionId) -> Result<u32> {
        Ok(self.leadership_of(id)?.term() as u32)
    }
}

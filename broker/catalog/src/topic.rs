//! The catalog's entries for topics and for the tables over them.

use std::collections::{BTreeMap, BTreeSet};

use logmill_types::limits::MAX_BATCH_BYTES;
use logmill_types::topic_config::{BATCH_BYTES, POLICY, SEGMENT_BYTES};
use logmill_types::{PartitionId, ShardId, TopicId};
use serde::{Deserialize, Serialize};

pub const AUDIT_TOPIC: &str = "_logmill.audit";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// The shard of each partition.
    pub placement: Vec<ShardId>,
    pub config: BTreeMap<String, String>,
    /// The job that is the topic's only writer. Dropping that job deletes the topic.
    pub owner: Option<String>,
    /// Whether partitions were added, in which case a key's records may be in several partitions.
    pub has_grown: bool,
    /// Whether a deleted topic had this name, in which case a producer may arrive in the middle of its sequence.
    #[serde(default)]
    pub is_recreated: bool,
}

impl Topic {
    pub fn partition_count(&self) -> u32 {
        self.placement.len() as u32
    }

    /// Whether the nodes themselves write the topic.
    pub fn is_internal(&self) -> bool {
        self.name == AUDIT_TOPIC
    }

    pub fn max_batch_bytes(&self) -> u64 {
        BATCH_BYTES.limit(&self.config).unwrap_or(u64::MAX).min(MAX_BATCH_BYTES as u64)
    }

    pub fn segment_bytes(&self) -> u64 {
        SEGMENT_BYTES.limit(&self.config).unwrap_or(u64::MAX)
    }

    pub fn is_compacted(&self) -> bool {
        POLICY.lists(&self.config, "compact")
    }

    /// Whether the topic's oldest records may be deleted, by retention or by a trim.
    pub fn may_be_trimmed(&self) -> bool {
        POLICY.lists(&self.config, "delete")
    }

    pub fn partition(&self, index: u32) -> PartitionId {
        PartitionId { topic: self.id, index }
    }

    pub fn shards(&self) -> BTreeSet<ShardId> {
        self.placement.iter().copied().collect()
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, ShardId)> + '_ {
        (0..).zip(&self.placement).map(|(index, shard)| (self.partition(index), *shard))
    }
}

/// A schema over a topic's records. A view is a table whose topic a job writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub topic: String,
    pub is_view: bool,
    /// The table's columns and options, which only the SQL engine reads.
    pub definition: String,
    #[serde(default)]
    pub indexes: Vec<Index>,
}

/// A secondary index, from CREATE INDEX.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
}

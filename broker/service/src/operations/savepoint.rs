//! What a savepoint's manifest holds.

use std::sync::Arc;

use logmill_proto::batch::Batch;
use logmill_proto::catalog::{Job, Table, digest as checksum};
use logmill_proto::operation::Cut;
use logmill_proto::registry::SchemaId;
use logmill_proto::time::Millis;
use logmill_proto::topic_config::Config;
use logmill_proto::{Offset, PartitionId, RequestId, Result, codec};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, Contents};
use super::records::TopicReader;
use crate::Service;

/// A part ends once it has this much, so saving and restoring hold little.
pub(super) const PART_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub operation: RequestId,
    pub saved_at: Millis,
    pub job: Job,
    pub tables: Vec<Arc<Table>>,
    /// The definition and the topic's settings, if it is a view.
    pub view: Option<(String, Config)>,
    /// Of its output if it is a view, and else of its late records.
    pub partitions: u32,
    /// Each with its fingerprint.
    pub schemas: Vec<(SchemaId, String)>,
    pub cut: Cut,
    /// For each input, by partition.
    pub marks: Vec<Vec<Option<Mark>>>,
    /// Each part has pieces of state, in order.
    pub state: Vec<String>,
    /// For each of the topics that the job writes. Each part is a [`RowPart`].
    pub rows: [Vec<String>; 3],
}

/// Batches, each with its partition.
pub(super) type RowPart = Vec<(u32, Batch)>;

/// The offset and the checksum of the last record that was read, by which another cluster's topic is recognised.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Mark(Offset, String);

impl Service {
    /// `None` if there is no record just before `position`, or no longer one.
    pub(super) async fn mark(&self, partition: PartitionId, start: Offset, position: Offset) -> Result<Option<Mark>> {
        let last = position.saturating_sub(1).max(start);
        let Some(stretch) = TopicReader::of_range(self, partition, last..position).next().await? else {
            return Ok(None);
        };
        Ok(stretch
            .records()?
            .last()
            .map(|record| Mark(record.offset, checksum(&codec::encode(&(record.key, record.value))))))
    }
}

pub(super) type Savepoint = Archive<Manifest>;

impl Contents for Manifest {
    const NOUN: &str = "savepoint";

    fn early_parts(&self) -> &[String] {
        &self.state
    }
}

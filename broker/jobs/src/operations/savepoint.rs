//! What a savepoint's manifest holds.

use std::sync::Arc;

use logmill_catalog::operation::Cut;
use logmill_catalog::{Job, Table, digest as checksum};
use logmill_types::batch::Batch;
use logmill_types::registry::SchemaId;
use logmill_types::time::Millis;
use logmill_types::topic_config::Config;
use logmill_types::{Offset, PartitionId, RequestId, Result, codec};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, Contents};
use super::records::TopicReader;
use crate::Operations;

/// A part ends once it has this much, so saving and restoring hold little.
pub(crate) const PART_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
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
    pub marks: Vec<Vec<Option<LastRecord>>>,
    /// Each part has pieces of state, in order.
    pub state: Vec<String>,
    /// For each of the topics that the job writes. Each part is a [`RowPart`].
    pub rows: [Vec<String>; 3],
}

/// Batches, each with its partition.
pub(crate) type RowPart = Vec<(u32, Batch)>;

/// The offset and the checksum of the last record that was read, by which another cluster's topic is recognised.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct LastRecord(Offset, String);

impl Operations {
    /// `None` if there is no record just before `position`, or no longer one.
    pub(crate) async fn mark(
        &self,
        partition: PartitionId,
        start: Offset,
        position: Offset,
    ) -> Result<Option<LastRecord>> {
        let last = position.saturating_sub(1).max(start);
        let Some(chunk) = TopicReader::of_range(&*self.reader, partition, last..position).next().await? else {
            return Ok(None);
        };
        Ok(chunk
            .records()?
            .last()
            .map(|record| LastRecord(record.offset, checksum(&codec::encode(&(record.key, record.value))))))
    }
}

pub(crate) type Savepoint = Archive<Manifest>;

impl Contents for Manifest {
    const NOUN: &str = "savepoint";

    fn early_parts(&self) -> &[String] {
        &self.state
    }
}

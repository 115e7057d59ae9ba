//! What a savepoint's manifest holds.

use std::sync::Arc;

use logmill_catalog::operation::Cut;
use logmill_catalog::{Job, Table, digest as checksum};
use logmill_types::batch::{Batch, RecordRef};
use logmill_types::registry::SchemaId;
use logmill_types::time::Millis;
use logmill_types::topic_config::Config;
use logmill_types::{Offset, PartitionId, RequestId, Result, codec};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, Contents};
use super::records::TopicReader;
use crate::Operations;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub operation: RequestId,
    pub saved_at: Millis,
    pub job: Job,
    pub tables: Vec<Arc<Table>>,
    /// The view's definition and its topic's settings, if the job is a view.
    pub view: Option<(String, Config)>,
    /// The partition count of the output topic if the job is a view, and otherwise of its late topic.
    pub partitions: u32,
    /// The schemas that the job uses, each with its fingerprint.
    pub schemas: Vec<(SchemaId, String)>,
    pub cut: Cut,
    /// The last record that the job read in each partition of each input.
    pub marks: Vec<Vec<Option<LastRecord>>>,
    /// The parts that hold the pieces of the job's state, in order.
    pub state: Vec<String>,
    /// The parts that hold the rows of the output, late and rejected topics. Each part is a `RowPart`.
    pub rows: [Vec<String>; 3],
}

/// Batches, each with its partition.
pub(crate) type RowPart = Vec<(u32, Batch)>;

/// The offset and checksum of the last record read. A restore uses them to check that its input is the same.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct LastRecord(Offset, String);

impl Operations {
    /// Identifies the record just before `position`. Returns `None` if there is none, or if it has been deleted.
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
        let mark =
            |record: &RecordRef<'_>| LastRecord(record.offset, checksum(&codec::encode(&(record.key, record.value))));
        Ok(chunk.records()?.last().map(mark))
    }
}

pub(crate) type Savepoint = Archive<Manifest>;

impl Contents for Manifest {
    const NOUN: &str = "savepoint";

    fn early_parts(&self) -> &[String] {
        &self.state
    }
}

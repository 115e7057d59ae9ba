//! Reads of committed records.

use std::sync::Arc;

use logmill_log::StorageResult;
use logmill_proto::batch::StoredBatch;
use logmill_proto::time::Millis;
use logmill_proto::{Error, ErrorKind, Offset, PartitionId, Result};
use logmill_shard::Partition;

use crate::{Service, not_ready, topic_deleted};

/// Runs a read that may wait for the disk off the async threads.
async fn from_disk<T: Send + 'static>(read: impl FnOnce() -> StorageResult<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(read).await.map_err(|_| Error::unavailable("a read was cut short"))?;
    Ok(outcome.inspect_err(|error| tracing::error!("{error}"))?)
}

pub(crate) async fn read(partition: Arc<Partition>, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
    match partition.log.read_recent(from, max_bytes) {
        Some(batches) => Ok(batches),
        None => from_disk(move || partition.log.read(from, max_bytes)).await,
    }
}

impl Service {
    pub(crate) fn partition(&self, id: PartitionId) -> Result<Arc<Partition>> {
        let (topic, group) = self.route(id)?;
        group.term()?;
        group.shard().partition(id).ok_or_else(|| not_ready(&topic))
    }

    /// Whole batches from the one that holds `from`. Waits until there is one.
    pub async fn fetch(&self, id: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
        let partition = self.partition(id)?;
        let end = partition.log.end_offset();
        if from > end {
            let problem = format!("offset {from} is past the end of partition {}, which is {end}", id.index);
            return Err(Error::new(ErrorKind::OutOfRange, problem).with_help("`logmill topic show` gives the offsets"));
        }
        if !partition.appended(from).await {
            return Err(topic_deleted());
        }
        read(partition, from, max_bytes).await
    }

    pub(crate) async fn find_offset(&self, id: PartitionId, time: Millis) -> Result<Offset> {
        let partition = self.partition(id)?;
        from_disk(move || partition.log.offset_at(time)).await
    }
}

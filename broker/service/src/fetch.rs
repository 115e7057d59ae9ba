//! Reads of committed records, at their shard's leader.

use std::sync::Arc;

use logmill_cluster::Lead;
use logmill_cluster::network::Lane;
use logmill_log::StorageResult;
use logmill_log::segments::PartitionLog;
use logmill_proto::batch::StoredBatch;
use logmill_proto::time::Millis;
use logmill_proto::{Error, ErrorKind, Offset, PartitionId, Result};
use logmill_shard::Partition;
use serde::{Deserialize, Serialize};

use crate::questions::Question;
use crate::{Service, not_ready, topic_deleted};

pub(crate) fn partition(lead: &Lead, id: PartitionId) -> Result<Arc<Partition>> {
    lead.shard().partition(id).ok_or_else(not_ready)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Read {
    pub partition: PartitionId,
    pub from: Offset,
    pub max_bytes: usize,
}

impl Question for Read {
    type Answer = Vec<StoredBatch>;
    const LANE: Lane = Lane::Bulk;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Self::Answer> {
        let Self { partition: id, from, max_bytes } = self;
        let log = &partition(lead, id)?.log;
        if from >= log.end_offset() {
            // Another node may lead by now, and have more.
            lead.confirm().await?;
        }
        match log.read_recent(from, max_bytes) {
            Some(batches) => Ok(batches),
            None => service.read_cold(lead, id, move |log| log.read(from, max_bytes)).await,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindOffset(pub PartitionId, pub Millis);

impl Question for FindOffset {
    type Answer = Offset;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Offset> {
        lead.confirm().await?;
        service.read_cold(lead, self.0, move |log| log.offset_at(self.1)).await
    }
}

impl Service {
    /// Runs a read that may wait for the disk off the async threads.
    async fn read_cold<T: Send + 'static>(
        &self,
        lead: &Lead,
        id: PartitionId,
        read: impl FnOnce(&PartitionLog) -> StorageResult<T> + Send + 'static,
    ) -> Result<T> {
        let found = partition(lead, id)?;
        let outcome = self.cluster.env().blocking(move || read(&found.log)).await;
        // A partition that was deleted meanwhile has lost its files, and that is no damage.
        outcome.or_else(|error| partition(lead, id).and_then(|_| Err(lead.unreadable(error))))
    }

    /// Waits until a record at `offset` is committed. It fails unless this node leads the partition.
    pub async fn wait_for_record(&self, id: PartitionId, offset: Offset) -> Result<()> {
        let lead = self.cluster.lead(self.route(id)?.1)?;
        let partition = partition(&lead, id)?;
        if offset > partition.log.end_offset() {
            lead.confirm().await?;
        }
        let end = partition.log.end_offset();
        if offset > end {
            let problem = format!("offset {offset} is past the end of partition {}, which is {end}", id.index);
            return Err(Error::new(ErrorKind::OutOfRange, problem).with_help("`logmill topic show` gives the offsets"));
        }
        lead.during(async { if partition.appended(offset).await { Ok(()) } else { Err(topic_deleted()) } }).await
    }
}

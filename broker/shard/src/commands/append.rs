//! Appends a batch to a partition, once however often its producer sends it.

use logmill_log::StorageResult;
use logmill_proto::PartitionId;
use logmill_proto::batch::Batch;

use super::{Apply, Outcome, Refusal, put};
use crate::keys;

impl Apply<'_> {
    pub(super) fn append(&mut self, id: PartitionId, batch: &Batch) -> StorageResult<Outcome> {
        let Some(state) = self.model.partitions.get_mut(&id) else {
            return Ok(Outcome::Refused(Refusal::UnknownPartition));
        };
        let (now, offset) = (self.model.applied.time, state.partition.log.end_offset());
        if let Some(sequence) = batch.sequence()
            && let Some(answer) = state.admit(sequence, batch.offset_count(), offset, now, &mut self.writes)
        {
            return Ok(answer);
        }
        let extent = state.partition.log.append(batch, self.position.term as u32, now, state.head.segment_bytes)?;
        self.writes.push(put(keys::extent(id, extent.base_offset), &(id, extent)));
        state.partition.announce(Some(extent.end_offset));
        Ok(Outcome::Appended(offset))
    }

    /// Appends what a job wrote. It cannot be refused, so records for a deleted partition are counted.
    pub(super) fn append_output(&mut self, id: PartitionId, batch: &Batch) -> StorageResult<()> {
        if let Outcome::Refused(_) = self.append(id, batch)? {
            self.model.applied.undeliverable += u64::from(batch.offset_count());
        }
        Ok(())
    }
}

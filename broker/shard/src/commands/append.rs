//! Appends a batch to a partition, and deduplicates an idempotent producer's retries.

use logmill_log::StorageResult;
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::time::Millis;
use logmill_types::transactions::Participant;
use logmill_types::{ErrorCode, Offset, PartitionId};

use super::{Apply, Outcome, Refusal};
use crate::keys;
use crate::store::put;

impl Apply<'_> {
    pub(super) fn append(&mut self, id: PartitionId, batch: &Batch) -> StorageResult<Outcome> {
        let Some(state) = self.model.partitions.get(&id) else {
            return Ok(Outcome::Refused(Refusal::UnknownPartition));
        };
        let offset = state.partition.log.end_offset();
        if let Some(sequence) = batch.sequence() {
            let verdict = self.model.check_sequence(self.store, id, sequence, batch.offset_count())?;
            let open = self.model.ongoing_transactions.get_mut(&(Participant::Partition(id), sequence.producer));
            // A transactional batch appended after its marker would block the partition's readers forever.
            let fits = match &open {
                Some(open) => batch.is_transactional() && open.writer.epoch == sequence.sender(),
                None => !batch.is_transactional(),
            };
            match verdict {
                Some(answer @ (Outcome::Appended(_) | Outcome::Refused(Refusal::StaleProducerEpoch))) => {
                    return Ok(answer);
                }
                _ if !fits => return Ok(ErrorCode::NoTransaction.into()),
                Some(refusal) => return Ok(refusal),
                None => {}
            }
            if open.as_ref().is_some_and(|open| open.is_of_sql())
                && let Some(state) = self.model.partitions.get_mut(&id)
            {
                state.sql_transactions_end = offset + u64::from(batch.offset_count());
            }
            if let Some(open) = open.filter(|open| open.first_offset.is_none()) {
                open.first_offset = Some(offset);
                self.writes.push(open.write());
            }
            self.note_batch(id, sequence, batch.offset_count(), offset)?;
        }
        self.write_batch(id, batch, self.model.applied.time);
        Ok(Outcome::Appended(offset))
    }

    /// Appends batches from another cluster. The outcome holds the partition's end offset.
    pub(super) fn import(&mut self, id: PartitionId, batches: &[StoredBatch]) -> Outcome {
        let Some(partition) = self.model.partitions.get(&id).map(|state| state.partition.clone()) else {
            return Outcome::Refused(Refusal::UnknownPartition);
        };
        for StoredBatch { batch, stored_at } in batches {
            if batch.base_offset() == partition.log.end_offset() {
                // Searches by time require that a partition's storage times never decrease.
                self.write_batch(id, batch, self.model.applied.time.min(*stored_at));
            }
        }
        Outcome::Appended(partition.log.end_offset())
    }

    pub(super) fn append_at(&mut self, id: PartitionId, batch: &Batch, end: Offset) -> StorageResult<Outcome> {
        if self.model.partitions.get(&id).is_none_or(|state| state.partition.log.end_offset() == end) {
            return self.append(id, batch);
        }
        // An earlier attempt of the same batch may be what has moved the end.
        let verdict = batch.sequence().map(|it| self.model.check_sequence(self.store, id, it, batch.offset_count()));
        Ok(verdict.transpose()?.flatten().unwrap_or(Outcome::Refused(Refusal::EndMoved)))
    }

    pub(super) fn write_batch(&mut self, id: PartitionId, batch: &Batch, now: Millis) {
        let state = self.model.partitions.get_mut(&id).expect("the caller has found the partition");
        let segment = state.partition.log.append(batch, self.position.term as u32, now, state.head.segment_bytes);
        self.model.unwritten.note(state);
        self.writes.push(put(keys::segment(&segment), &(id, segment.extent)));
        self.model.announce(id);
    }

    /// Appends a job's output. A job cannot be refused, so records for a deleted partition are dropped and counted.
    pub(super) fn append_output(&mut self, id: PartitionId, batch: &Batch) -> StorageResult<()> {
        if let Outcome::Refused(_) = self.append(id, batch)? {
            self.model.applied.undeliverable += u64::from(batch.offset_count());
        }
        Ok(())
    }
}

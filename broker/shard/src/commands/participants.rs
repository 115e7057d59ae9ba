//! A transaction as a partition or a group sees it: a Begin, then writes, then a marker.

use logmill_log::StorageResult;
use logmill_types::batch::Batch;
use logmill_types::stamps::time_of;
use logmill_types::time::Millis;
use logmill_types::transactions::{Epoch, Participant, Writer};
use logmill_types::{Offset, PartitionId, ProducerId};
use serde::{Deserialize, Serialize};

use super::Apply;
use crate::store::{Write, put};
use crate::{OngoingTransaction, keys};

/// An aborted transaction: the producer's batches from `first_offset` to `marker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first_offset: Offset,
    pub marker: Offset,
    /// The last stable offset after the marker. No transaction that ends later begins before it.
    pub(crate) stable: Offset,
}

impl Aborted {
    /// Returns a range that covers all of the producer's transactions from `first_offset` on.
    pub fn since(producer: ProducerId, first_offset: Offset) -> Self {
        Self { producer, first_offset, marker: Offset::MAX, stable: first_offset }
    }

    pub fn holds(&self, batch: &Batch) -> bool {
        batch.is_transactional()
            && batch.sequence().is_some_and(|sequence| sequence.producer == self.producer)
            && (self.first_offset..self.marker).contains(&batch.base_offset())
    }
}

impl Apply<'_> {
    pub(super) fn begin(&mut self, participant: Participant, writer: Writer, deadline: Millis) -> StorageResult<()> {
        if matches!(&participant, Participant::Partition(id) if !self.model.partitions.contains_key(id)) {
            return Ok(());
        }
        // Abort any earlier transaction. One can still be open only if its marker was lost in a recovery.
        self.mark(participant.clone(), writer.epoch, false)?;
        let ongoing = OngoingTransaction { participant, writer, deadline, first_offset: None, offsets: Vec::new() };
        self.writes.push(ongoing.write());
        self.model.ongoing_transactions.insert(ongoing.key(), ongoing);
        Ok(())
    }

    pub(super) fn mark(&mut self, participant: Participant, epoch: Epoch, commit: bool) -> StorageResult<()> {
        let Some(ended) = self.model.ongoing_transactions.remove(&(participant, epoch.producer)) else { return Ok(()) };
        self.writes.push(Write::Delete(keys::ongoing(&ended.participant, epoch.producer)));
        match ended.participant {
            Participant::Partition(id) => self.mark_partition(id, epoch, commit, ended.first_offset),
            Participant::Group(group) if commit => self.settle_offsets(&group, ended.offsets),
            Participant::Group(_) => Ok(()),
        }
    }

    fn mark_partition(
        &mut self,
        id: PartitionId,
        epoch: Epoch,
        commit: bool,
        first: Option<Offset>,
    ) -> StorageResult<()> {
        let Some(state) = self.model.partitions.get(&id) else { return Ok(()) };
        let (marker, partition) = (state.partition.log.end_offset(), state.partition.clone());
        self.fence_producer(id, epoch)?;
        let now = self.model.applied.time;
        self.write_batch(id, &Batch::marker(epoch, commit, time_of(now)), now);
        if let Some((first_offset, bounds)) = first.filter(|_| !commit).zip(partition.bounds()) {
            let aborted = Aborted { producer: epoch.producer, first_offset, marker, stable: bounds.stable };
            self.writes.push(put(keys::numbered(&keys::partition(keys::ABORTED, id), marker), &aborted));
        }
        Ok(())
    }
}

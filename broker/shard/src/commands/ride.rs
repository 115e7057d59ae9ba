//! Applies a batch together with the speculative steps that tasks computed from it before it was committed.

use logmill_log::StorageResult;
use logmill_types::batch::Batch;
use logmill_types::step::Step;
use logmill_types::time::Millis;
use logmill_types::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::{Apply, Outcome};
use crate::model::Model;
use crate::store::StateStore;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ride {
    pub partition: PartitionId,
    pub batch: Batch,
    /// The offset and storage time that the tasks assumed for the batch.
    pub offset: Offset,
    pub stored_at: Millis,
    /// The speculative steps. `Outcome::Rode` has one bit for each.
    pub steps: Vec<Step>,
}

impl Ride {
    pub const MAX_STEPS: usize = u64::BITS as usize;
}

impl Model {
    /// Returns the offset that the batch would get now, if it is not a duplicate and would be readable at once.
    pub(crate) fn offset_for(
        &self,
        store: &dyn StateStore,
        id: PartitionId,
        batch: &Batch,
    ) -> StorageResult<Option<Offset>> {
        let verdict = batch.sequence().map(|sequence| self.check_sequence(store, id, sequence, batch.offset_count()));
        let is_new = verdict.transpose()?.flatten().is_none() && !batch.is_transactional();
        let bounds = self.partitions.get(&id).and_then(|state| state.partition.bounds());
        Ok(bounds.filter(|bounds| is_new && bounds.stable == bounds.end).map(|bounds| bounds.end))
    }
}

impl Apply<'_> {
    pub(super) fn ride(&mut self, Ride { partition, batch, offset, stored_at, steps }: Ride) -> StorageResult<Outcome> {
        if self.model.offset_for(self.store, partition, &batch)? != Some(offset) {
            return self.append(partition, &batch);
        }
        // The steps may depend on the batch's time. The partition has had no batch since, so its times stay in order.
        let entry_time = std::mem::replace(&mut self.model.applied.time, stored_at);
        let appended = self.append(partition, &batch)?;
        self.model.applied.time = entry_time.max(stored_at);
        if appended != Outcome::Appended(offset) {
            return Ok(appended);
        }
        let mut applied = 0;
        for (place, step) in steps.into_iter().enumerate().take(Ride::MAX_STEPS) {
            applied |= u64::from(self.step(step)? == Outcome::Done) << place;
        }
        Ok(Outcome::Rode { offset, applied })
    }
}

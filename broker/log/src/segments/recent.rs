//! A cache of the newest batches of all of a node's partitions, so that a reader who keeps up never reads a file.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use logmill_types::batch::StoredBatch;
use logmill_types::{Offset, PartitionId};
use parking_lot::Mutex;

/// Returns the memory that a batch is charged while it is held.
pub(super) fn memory(stored: &StoredBatch) -> usize {
    const OVERHEAD_BYTES: usize = 128;
    stored.batch.size() + OVERHEAD_BYTES
}

pub struct RecentBatches {
    max_bytes: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Each partition's cached batches, which are consecutive and reach the partition's end.
    runs: HashMap<PartitionId, VecDeque<StoredBatch>>,
    /// The partition and cost of each batch, oldest first.
    arrivals: VecDeque<(PartitionId, usize)>,
    bytes: usize,
}

impl RecentBatches {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, held: Mutex::default() }
    }

    pub(super) fn push(&self, partition: PartitionId, stored: StoredBatch) {
        let cost = memory(&stored);
        let mut held = self.held.lock();
        held.runs.entry(partition).or_default().push_back(stored);
        held.arrivals.push_back((partition, cost));
        held.bytes += cost;
        while held.bytes > self.max_bytes
            && let Some((oldest, cost)) = held.arrivals.pop_front()
        {
            held.bytes -= cost;
            if held.runs.get_mut(&oldest).is_some_and(|run| run.pop_front().is_some() && run.is_empty()) {
                held.runs.remove(&oldest);
            }
        }
    }

    pub(super) fn forget_before(&self, partition: PartitionId, offset: Offset) {
        let runs = &mut self.held.lock().runs;
        let Some(run) = runs.get_mut(&partition) else { return };
        run.drain(..run.partition_point(|stored| stored.batch.base_offset() < offset));
        if run.is_empty() {
            runs.remove(&partition);
        }
    }

    pub(super) fn read(
        &self,
        partition: PartitionId,
        wanted: Range<Offset>,
        max_bytes: usize,
    ) -> Option<Vec<StoredBatch>> {
        let held = self.held.lock();
        let run = held.runs.get(&partition)?;
        let first = run.partition_point(|stored| stored.batch.base_offset() <= wanted.start).checked_sub(1)?;
        let mut bytes = 0;
        let fits = |stored: &&StoredBatch| {
            let is_first = bytes == 0;
            bytes += stored.batch.size();
            stored.batch.base_offset() < wanted.end && (is_first || bytes <= max_bytes)
        };
        Some(run.range(first..).take_while(fits).cloned().collect())
    }
}

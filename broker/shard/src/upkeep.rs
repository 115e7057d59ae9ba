//! The slow work that apply leaves behind: writing segments, large merges of state, and waiting for memory.
//!
//! Apply itself only changes memory, so it holds the shard's lock briefly. Its caller runs this work on another thread.

use logmill_log::{StorageError, StorageResult};

use crate::Shard;
use crate::model::{Model, PartitionState};

/// A partition's tail is written once it has this many bytes, which is enough for direct I/O to run at full speed.
const RUN_BYTES: usize = 1 << 20;

/// How soon [`Shard::do_upkeep`] must run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upkeep {
    None,
    /// It is due, and apply may go on meanwhile.
    Background,
    /// It must end before the next entry is applied.
    Urgent,
}

/// What apply knows of the batches that are not in their files. A checkpoint or a reader may have written some since.
#[derive(Default)]
pub(crate) struct Unwritten {
    bytes: usize,
    has_long_run: bool,
}

impl Unwritten {
    /// Takes in a change of the partition's tail.
    pub fn note(&mut self, state: &mut PartitionState) {
        let bytes = state.partition.log.unwritten_bytes();
        self.bytes = self.bytes + bytes - std::mem::replace(&mut state.unwritten_bytes, bytes);
        self.has_long_run |= bytes >= RUN_BYTES;
    }
}

impl Model {
    fn count_unwritten(&mut self) {
        let bytes = self.deleted.iter().map(|(_, partition)| partition.log.unwritten_bytes()).sum();
        self.unwritten = Unwritten { bytes, has_long_run: false };
        for state in self.partitions.values_mut() {
            state.unwritten_bytes = 0;
            self.unwritten.note(state);
        }
    }
}

impl Shard {
    pub fn upkeep(&self) -> Upkeep {
        let (model, limit) = (self.model.lock(), self.folder.env.max_unwritten_bytes);
        if model.is_store_behind || model.unwritten.bytes > limit {
            Upkeep::Urgent
        } else if model.unwritten.has_long_run || model.unwritten.bytes > limit / 2 {
            Upkeep::Background
        } else {
            Upkeep::None
        }
    }

    /// Writes the tails that are long, or all of them if the shard holds half of its limit. It blocks.
    pub fn write_segments(&self) -> StorageResult<()> {
        let model = self.model.lock();
        let is_short = model.unwritten.bytes > self.folder.env.max_unwritten_bytes / 2;
        let (least, partitions) = (if is_short { 1 } else { RUN_BYTES }, model.all_partitions());
        drop(model);
        for partition in partitions.iter().filter(|partition| partition.log.unwritten_bytes() >= least) {
            // The replica has been closed or replaced, or the partition's files have been removed.
            partition.log.write_tail().or_else(|error| if error.is_closed() { Ok(()) } else { Err(error) })?;
        }
        self.model.lock().count_unwritten();
        Ok(())
    }

    /// Returns the error of a write or a sync of segments that has failed, whoever asked for it.
    pub fn write_failure(&self) -> Option<StorageError> {
        self.partitions.read().values().find_map(|partition| partition.log.write_failure())
    }

    /// Does all the work that apply has left. It blocks, and must not run during an apply.
    pub fn do_upkeep(&self) -> StorageResult<()> {
        if std::mem::take(&mut self.model.lock().is_store_behind) {
            self.store()?.catch_up()?;
        }
        self.write_segments()
    }
}

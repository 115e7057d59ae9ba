//! Writes a partition's batches to their segments' files, some time after they were appended.
//!
//! The write-ahead log has the batches meanwhile, so their files need them only at a checkpoint, or for a reader that
//! the cache of recent batches cannot serve. Until then they collect in the partition's tail, and go out in long runs.

use std::collections::VecDeque;
use std::sync::OnceLock;

use logmill_types::Offset;
use logmill_types::batch::StoredBatch;
use parking_lot::Mutex;

use super::recent::memory;
use super::segment::Files;
use super::{Extent, PartitionLog, Segment};
use crate::{StorageError, StorageResult};

/// The batches that are not in their files yet, in the order in which they came.
#[derive(Default)]
pub(super) struct Tail {
    runs: VecDeque<Run>,
    bytes: usize,
}

#[derive(Clone)]
struct Run {
    /// The segment as far as its files have it. If it has no batch, the files may not exist.
    written: Segment,
    batches: Vec<StoredBatch>,
}

impl Tail {
    /// Queues batches that follow those of `segment`, and returns the segment with them.
    pub fn push(&mut self, mut segment: Segment, batches: &[StoredBatch]) -> Segment {
        match self.runs.back_mut().filter(|run| run.written.is(&segment)) {
            Some(run) => run.batches.extend_from_slice(batches),
            None => self.runs.push_back(Run { written: segment, batches: batches.to_vec() }),
        }
        for stored in batches {
            segment.extent.add(stored);
            self.bytes += memory(stored);
        }
        segment
    }

    /// Returns how much of the segment is in its files, unless all of it is.
    pub fn written_part(&self, segment: &Segment) -> Option<Extent> {
        self.runs.iter().find(|run| run.written.is(segment)).map(|run| run.written.extent)
    }

    /// Notes that the files of the first run now reach `extent`.
    fn advance(&mut self, extent: Extent) {
        let Some(run) = self.runs.front_mut() else { return };
        let count = extent.batches - std::mem::replace(&mut run.written.extent, extent).batches;
        self.bytes -= run.batches.drain(..count as usize).map(|stored| memory(&stored)).sum::<usize>();
        self.runs.pop_front_if(|run| run.batches.is_empty());
    }
}

/// The state of whoever writes or syncs the files. Its locks are taken in the order of the fields.
#[derive(Default)]
pub(super) struct Writer {
    /// The lock is held during each write.
    unsynced: Mutex<Unsynced>,
    /// Held during each sync until its failure is noted, since the OS reports lost pages to only one caller.
    syncing: Mutex<()>,
    /// The first failure, after which nothing is written or synced.
    failure: OnceLock<StorageError>,
}

/// The segments written since the last sync.
type Unsynced = Vec<(Segment, Files)>;

impl Writer {
    fn unless_failed(&self, work: impl FnOnce() -> StorageResult<()>) -> StorageResult<()> {
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => work().inspect_err(|error| _ = self.failure.set(error.clone())),
        }
    }

    fn sync(&self, segments: impl IntoIterator<Item = (Segment, Files)>) -> StorageResult<()> {
        segments.into_iter().try_for_each(|(_, files)| {
            let _syncing = self.syncing.lock();
            self.unless_failed(|| files.sync())
        })
    }
}

impl PartitionLog {
    /// Returns the memory of the batches that are not in their files yet.
    pub fn unwritten_bytes(&self) -> usize {
        self.series.lock().tail.bytes
    }

    /// Writes all batches so far to their files. It blocks.
    pub fn write_tail(&self) -> StorageResult<()> {
        let mut unsynced = self.writer.unsynced.lock();
        self.writer.unless_failed(|| self.write_runs(&mut unsynced))
    }

    /// Makes the contents of all batches so far durable, while later ones can be written. The caller syncs the folder.
    pub fn sync(&self) -> StorageResult<()> {
        self.write_tail()?;
        let unsynced = std::mem::take(&mut *self.writer.unsynced.lock());
        self.writer.sync(unsynced)?;
        // Another write may have taken a segment off the list, and failed to sync it.
        self.writer.unless_failed(|| Ok(()))
    }

    /// Returns the error of the write or the sync that has failed, if one has.
    pub fn write_failure(&self) -> Option<StorageError> {
        self.writer.failure.get().filter(|failure| !failure.is_closed()).cloned()
    }

    /// Waits for any write in progress, and allows no more. Call this before the files are replaced or removed.
    pub fn close(&self) {
        let _no_write = self.writer.unsynced.lock();
        self.writer.failure.get_or_init(|| StorageError::Closed(self.dir.clone()));
        self.recent.forget_before(self.id, Offset::MAX);
    }

    fn write_runs(&self, unsynced: &mut Unsynced) -> StorageResult<()> {
        let count = self.series.lock().tail.runs.len();
        for _ in 0..count {
            let Some(Run { written, batches }) = self.series.lock().tail.runs.front().cloned() else { break };
            let files = self.files_to_extend(unsynced, written)?;
            let extent = files.extend(written.extent, &batches)?;
            let mut series = self.series.lock();
            series.tail.advance(extent);
            if series.segments.last().is_some_and(|last| last.is(&written)) {
                series.open = Some((written, files));
            }
        }
        Ok(())
    }

    fn files_to_extend(&self, unsynced: &mut Unsynced, segment: Segment) -> StorageResult<Files> {
        if let Some((_, files)) = unsynced.iter().find(|(other, _)| other.is(&segment)) {
            return Ok(files.clone());
        }
        // Each segment that waits for a checkpoint keeps two files open, so at most one earlier segment may wait.
        let waiting = unsynced.len().saturating_sub(usize::from(self.disk.can_spare_files()));
        self.writer.sync(unsynced.drain(..waiting))?;
        let open = self.series.lock().open_files(&segment);
        let files = match open {
            Some(files) => files,
            None if segment.extent.batches == 0 => segment.create(&*self.disk, &self.dir)?,
            None => segment.open(&*self.disk, &self.dir)?,
        };
        unsynced.push((segment, files.clone()));
        Ok(files)
    }
}

//! A partition's records on disk: a series of segments in Kafka's batch format, each with an index beside it.
//!
//! Appending a batch touches no file. Segments are written behind apply, and synced at a checkpoint. The caller stores
//! their lengths in the same write as the log position. Recovery truncates them to those lengths, and the write-ahead
//! log supplies the rest.
//!
//! A file only ever grows. Segments are ordered by end offset, and a segment is visible only from the end of the
//! previous one, or from the partition's start. So a trim or a compaction hides the first part of a segment without
//! touching it, and retires the segment once all of it is hidden.

mod extent;
mod index;
mod reader;
mod recent;
mod search;
mod segment;
mod write_behind;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use extent::Extent;
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::time::Millis;
use logmill_types::{Offset, PartitionId};
use parking_lot::Mutex;
pub use recent::RecentBatches;
pub use segment::Segment;

use self::segment::Files;
use self::write_behind::{Tail, Writer};
use crate::StorageResult;
use crate::disk::Disk;

#[derive(Default)]
struct Series {
    start: Offset,
    segments: Vec<Segment>,
    /// The newest segment that has files, which are kept open.
    open: Option<(Segment, Files)>,
    tail: Tail,
    /// The end of the furthest batch that has been read from the files.
    read_until: Offset,
}

impl Series {
    fn end(&self) -> Offset {
        self.segments.last().map_or(self.start, |last| last.extent.end_offset)
    }

    /// The position of the first segment that ends after `offset`.
    fn position(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.extent.end_offset <= offset)
    }

    /// Returns the visible offsets of the segment at position `at`.
    fn span(&self, at: usize) -> Range<Offset> {
        let start = at.checked_sub(1).map_or(self.start, |before| self.segments[before].extent.end_offset);
        start..self.segments[at].extent.end_offset
    }

    fn open_files(&self, segment: &Segment) -> Option<Files> {
        self.open.as_ref().filter(|(open, _)| open.is(segment)).map(|(_, files)| files.clone())
    }
}

/// The segments of one partition. It allows one writer and any number of readers.
pub struct PartitionLog {
    id: PartitionId,
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    recent: Arc<RecentBatches>,
    writer: Writer,
    /// The lock is taken after the writer's, and is never held during I/O.
    series: Mutex<Series>,
}

impl PartitionLog {
    /// Opens the segments, and truncates whatever was written beyond their extents.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        id: PartitionId,
        start: Offset,
        mut segments: Vec<Segment>,
        recent: Arc<RecentBatches>,
    ) -> StorageResult<Self> {
        segments.sort_by_key(|segment| segment.extent.end_offset);
        let recover = |_, segment: &Segment| segment.recover(&*disk, dir).map(|files| Some((*segment, files)));
        let open = segments.iter().try_fold(None, recover)?;
        let series = Mutex::new(Series { start, segments, open, ..Series::default() });
        Ok(Self { id, disk, dir: dir.to_owned(), recent, series, writer: Writer::default() })
    }

    pub fn start_offset(&self) -> Offset {
        self.series.lock().start
    }

    pub fn end_offset(&self) -> Offset {
        self.series.lock().end()
    }

    /// Returns the size of the segments, including their hidden and unwritten parts.
    pub fn size(&self) -> u64 {
        self.series.lock().segments.iter().map(Segment::size).sum()
    }

    /// Each segment's offsets, with an estimate of the bytes that they take.
    pub fn spans(&self) -> Vec<(Range<Offset>, u64)> {
        let series = self.series.lock();
        let measure = |(at, segment): (usize, &Segment)| {
            let (span, Extent { base_offset, end_offset, .. }) = (series.span(at), segment.extent);
            let share = (span.end - span.start.max(base_offset)) as f64 / (end_offset - base_offset) as f64;
            (span, (segment.size() as f64 * share) as u64)
        };
        series.segments.iter().enumerate().map(measure).collect()
    }

    /// Whether the segment is still part of the log, and so has not been retired.
    pub fn has(&self, segment: &Segment) -> bool {
        self.series.lock().segments.iter().any(|own| own.is(segment))
    }

    /// Appends `batch` at the next offsets, and rolls at `segment_bytes`. Returns the segment for the caller to store.
    pub fn append(&self, batch: &Batch, leader_epoch: u32, now: Millis, segment_bytes: u64) -> Segment {
        let stored = StoredBatch { batch: batch.placed(self.end_offset(), leader_epoch), stored_at: now };
        self.recent.push(self.id, stored.clone());

        let mut series = self.series.lock();
        let (end, last) = (series.end(), series.segments.last().copied());
        // A partly hidden segment takes no more batches, so that it can be retired soon.
        let takes_more = |last: &Segment| {
            let is_whole = series.span(series.segments.len() - 1).start <= last.extent.base_offset;
            is_whole && last.rewrite.is_none() && last.extent.data_bytes < segment_bytes
        };
        let before = last.filter(takes_more).unwrap_or_else(|| Segment::at(self.id, end, last.as_ref(), None));
        let segment = series.tail.push(before, &[stored]);
        series.segments.pop_if(|last| last.is(&segment));
        series.segments.push(segment);
        segment
    }

    /// Hides the records before `start`, which lies within the partition. Returns the segments that this retires.
    pub fn trim(&self, start: Offset) -> Vec<Segment> {
        let mut series = self.series.lock();
        let hidden = series.position(start);
        let retired = series.segments.drain(..hidden).collect();
        series.start = start;
        if series.segments.is_empty() {
            series.open = None;
        }
        retired
    }

    /// Replaces the records from `from` to the end of `batches` with `batches`. `from` must be the partition's start or
    /// the end of a segment. If this starts a new segment, `number` makes its file names unique. Returns the segment to
    /// store, and the segments that are retired.
    pub fn rewrite(
        &self,
        from: Offset,
        batches: &[StoredBatch],
        number: u64,
        segment_bytes: u64,
    ) -> (Segment, Vec<Segment>) {
        let mut series = self.series.lock();
        let previous = series.segments[..series.position(from)].last().copied();
        let growing =
            previous.filter(|previous| previous.rewrite.is_some() && previous.extent.data_bytes < segment_bytes);
        let before = growing.unwrap_or_else(|| Segment::at(self.id, from, previous.as_ref(), Some(number)));
        let segment = series.tail.push(before, batches);
        let replaced =
            series.position(from) - usize::from(growing.is_some())..series.position(segment.extent.end_offset);
        let retired = series.segments.splice(replaced, [segment]).filter(|old| !old.is(&segment)).collect();
        drop(series);
        self.recent.forget_before(self.id, segment.extent.end_offset);
        (segment, retired)
    }

    pub fn remove_files(&self) -> StorageResult<()> {
        self.close();
        let segments = self.series.lock().segments.clone();
        segments.iter().try_for_each(|segment| segment.remove(&*self.disk, &self.dir))
    }
}

//! Reads of a partition: by offset, by time, and by what the indexes say of each batch.

use std::ops::Range;

use logmill_types::Offset;
use logmill_types::batch::StoredBatch;
use logmill_types::time::Millis;

use super::PartitionLog;
use super::index::IndexEntry;
use super::reader::{SegmentReader, Source};
use crate::StorageResult;

impl PartitionLog {
    /// Like [`PartitionLog::read`], but returns `None` unless the batches are in memory.
    pub fn read_recent(&self, from: Offset, max_bytes: usize) -> Option<Vec<StoredBatch>> {
        let (from, end) = (from.max(self.start_offset()), self.end_offset());
        if from >= end { Some(Vec::new()) } else { self.recent.read(self.id, from..end, max_bytes) }
    }

    /// Reads whole batches up to `max_bytes`, from the first that ends after `from`. That one may exceed the limit.
    pub fn read(&self, from: Offset, max_bytes: usize) -> StorageResult<Vec<StoredBatch>> {
        let read = self.in_segment(from, |reader, span| {
            let from = from.max(span.start);
            let first = reader.count_before(|entry| entry.base_offset <= from)?.saturating_sub(1);
            let mut batches = reader.read(first, max_bytes)?;
            // `from` may lie in a gap that compaction has left.
            batches.retain(|stored| stored.batch.end_offset() > from);
            if batches.is_empty() { reader.read(first + 1, max_bytes) } else { Ok(batches) }
        });
        Ok(read?.unwrap_or_default())
    }

    /// The size of the last batch that begins at or before `from`. It reads only the index.
    pub fn batch_size(&self, from: Offset) -> StorageResult<usize> {
        let size = self.in_segment(from, |reader, span| {
            let after = reader.count_before(|entry| entry.base_offset <= from.max(span.start))?;
            Ok(reader.entry(after.saturating_sub(1))?.map(|entry| entry.size as usize))
        });
        Ok(size?.flatten().unwrap_or(0))
    }

    /// Returns an offset before which all timestamps are below `time`. Its batch usually has the first that is not.
    pub fn skip_earlier_than(&self, time: Millis) -> StorageResult<Offset> {
        let from = {
            let series = self.series.lock();
            let found = series.segments.iter().position(|segment| segment.extent.greatest_timestamp >= time);
            found.map_or(series.end(), |at| series.span(at).start)
        };
        Ok(self.find_within(from..from + 1, &|entry| entry.greatest_timestamp < time)?.unwrap_or(from))
    }

    /// Returns an upper bound on the timestamps of the partition's records.
    pub fn greatest_timestamp(&self) -> Option<Millis> {
        self.series.lock().segments.iter().map(|segment| segment.extent.greatest_timestamp).max()
    }

    /// Returns the offset of the first batch stored at or after `time`, or the end offset.
    pub fn stored_since(&self, time: Millis) -> StorageResult<Offset> {
        self.find(&|entry| entry.stored_at < time)
    }

    /// Returns the offset of the first batch with a later leader epoch, or the end offset.
    pub fn end_of_epoch(&self, leader_epoch: u32) -> StorageResult<Offset> {
        self.find(&|entry| entry.leader_epoch <= leader_epoch)
    }

    /// Returns the offset of the first batch for which `before` is false, or the end offset.
    fn find(&self, before: &dyn Fn(&IndexEntry) -> bool) -> StorageResult<Offset> {
        let spans = self.spans();
        let mut found = spans.last().map_or_else(|| self.start_offset(), |(last, _)| last.end);
        let mut candidates = &spans[..];
        while let (earlier, [(span, _), later @ ..]) = candidates.split_at(candidates.len() / 2) {
            match self.find_within(span.clone(), before)?.filter(|offset| *offset < span.end) {
                Some(offset) => (found, candidates) = (offset, earlier),
                None => candidates = later,
            }
        }
        Ok(found)
    }

    /// Like `find`, within the segments that cover `offsets`. A compaction may have split one segment into several.
    fn find_within(
        &self,
        mut offsets: Range<Offset>,
        before: &dyn Fn(&IndexEntry) -> bool,
    ) -> StorageResult<Option<Offset>> {
        let look = |reader: &SegmentReader, span| Ok((reader.entry(reader.count_before(before)?)?, span));
        while !offsets.is_empty() {
            match self.in_segment(offsets.start, look)? {
                Some((Some(entry), span)) => return Ok(Some(entry.base_offset.max(span.start))),
                Some((None, span)) => offsets.start = span.end,
                None => break,
            }
        }
        Ok(None)
    }

    /// Calls `look` with the first segment that ends after `offset`, and its span. Returns `None` if there is none.
    fn in_segment<T>(
        &self,
        offset: Offset,
        look: impl Fn(&SegmentReader, Range<Offset>) -> StorageResult<T>,
    ) -> StorageResult<Option<T>> {
        loop {
            let series = self.series.lock();
            let at = series.position(offset);
            let Some(segment) = series.segments.get(at).copied() else { return Ok(None) };
            let (span, open) = (series.span(at), series.last.clone().filter(|_| at + 1 == series.segments.len()));
            drop(series);

            // A map lasts only as long as the batches read from it, so a scan does not pile up resident pages.
            let map = |name: &String| {
                let path = self.dir.join(name);
                self.disk.map(&path).map(|bytes| Source::Mapped(path, bytes))
            };
            let reader = || match open {
                Some(files) => Ok(files.reader(segment.extent)),
                // A segment that compaction wrote may still grow, so it cannot be mapped.
                None if segment.rewrite.is_some() => Ok(segment.open(&*self.disk, &self.dir)?.reader(segment.extent)),
                None => {
                    let [data, index] = &segment.file_names();
                    Ok(SegmentReader { extent: segment.extent, data: map(data)?, index: map(index)? })
                }
            };
            match reader().and_then(|reader| look(&reader, span)) {
                // The segment was retired during the read and its files are gone, so look again.
                Err(_) if !self.has(&segment) => {}
                outcome => return outcome.map(Some),
            }
        }
    }
}

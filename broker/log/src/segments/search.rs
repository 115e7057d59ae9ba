//! Reads of a partition: by offset, by time, and by what the indexes say of each batch.

use std::ops::Range;

use logmill_types::Offset;
use logmill_types::batch::StoredBatch;
use logmill_types::time::Millis;

use super::index::IndexEntry;
use super::reader::{SegmentReader, Source};
use super::{Extent, PartitionLog};
use crate::StorageResult;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// The batches from an offset on. Only the first of them must be in the files.
    From,
    /// The same, for batches that nobody has read from the files yet. Most are read only once, by a consumer that has
    /// fallen behind, so they bypass the page cache. A second reader fills it for those after.
    FirstPass,
    /// A search of the whole segment, all of which must be in the files.
    Search,
}

impl PartitionLog {
    /// Like [`PartitionLog::read`], but returns `None` unless the batches are in memory.
    pub fn read_recent(&self, from: Offset, max_bytes: usize) -> Option<Vec<StoredBatch>> {
        let (from, end) = (from.max(self.start_offset()), self.end_offset());
        if from >= end { Some(Vec::new()) } else { self.recent.read(self.id, from..end, max_bytes) }
    }

    /// Reads whole batches up to `max_bytes`, from the first that ends after `from`. That one may exceed the limit.
    pub fn read(&self, from: Offset, max_bytes: usize) -> StorageResult<Vec<StoredBatch>> {
        let access = if from < self.series.lock().read_until { Access::From } else { Access::FirstPass };
        let read = self.in_segment(from, access, |reader, span| {
            let from = from.max(span.start);
            let first = reader.count_before(|entry| entry.base_offset <= from)?.saturating_sub(1);
            let mut batches = reader.read(first, max_bytes)?;
            // `from` may lie in a gap that compaction has left.
            batches.retain(|stored| stored.batch.end_offset() > from);
            if batches.is_empty() { reader.read(first + 1, max_bytes) } else { Ok(batches) }
        });
        let (batches, mut series) = (read?.unwrap_or_default(), self.series.lock());
        series.read_until = series.read_until.max(batches.last().map_or(0, |last| last.batch.end_offset()));
        Ok(batches)
    }

    /// The size of the last batch that begins at or before `from`. It reads only the index.
    pub fn batch_size(&self, from: Offset) -> StorageResult<usize> {
        let size = self.in_segment(from, Access::From, |reader, span| {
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
            match self.in_segment(offsets.start, Access::Search, look)? {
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
        access: Access,
        look: impl Fn(&SegmentReader, Range<Offset>) -> StorageResult<T>,
    ) -> StorageResult<Option<T>> {
        loop {
            let series = self.series.lock();
            let at = series.position(offset);
            let Some(segment) = series.segments.get(at).copied() else { return Ok(None) };
            let (span, open, written) =
                (series.span(at), series.open_files(&segment), series.tail.written_part(&segment));
            // Compaction may add to a segment that it wrote.
            let may_grow = at + 1 == series.segments.len() || segment.rewrite.is_some() || written.is_some();
            drop(series);
            let suffices = |written: &Extent| {
                access != Access::Search && written.batches > 0 && offset.max(span.start) < written.end_offset
            };
            let extent = match written {
                Some(written) if suffices(&written) => written,
                Some(_) => self.write_tail().map(|()| segment.extent)?,
                None => segment.extent,
            };

            // A map lasts only as long as the batches read from it, so a scan does not pile up resident pages.
            let map = |name: &String| {
                let path = self.dir.join(name);
                self.disk.map(&path).map(|bytes| Source::Mapped(path, bytes))
            };
            let files = || open.clone().map_or_else(|| segment.open(&*self.disk, &self.dir), Ok);
            let reader = || match access {
                Access::FirstPass => Ok(files()?.uncached_reader(extent)),
                _ if may_grow => Ok(files()?.reader(extent)),
                _ => {
                    let [data, index] = &segment.file_names();
                    Ok(SegmentReader { extent, data: map(data)?, index: map(index)? })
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

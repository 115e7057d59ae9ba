//! A partition's records on disk: a series of segments in Kafka's batch format, each with an index beside it.
//!
//! Segments are written at apply and synced at a checkpoint. Their lengths are kept by the caller, in the same write
//! as the log position. Recovery cuts them back to those lengths, and the write-ahead log supplies the rest.

mod index;
mod reader;
mod recent;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use logmill_proto::batch::{Batch, StoredBatch};
use logmill_proto::time::Millis;
use logmill_proto::{Offset, PartitionId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use recent::RecentBatches;

use self::index::IndexEntry;
use self::reader::{SegmentReader, Source};
use crate::disk::{Disk, File};
use crate::framing::Format;
use crate::{StorageError, StorageResult};

const DATA_FORMAT: Format = Format { magic: *b"LGMLSEG\n", version: 1 };
const INDEX_FORMAT: Format = Format { magic: *b"LGMLIDX\n", version: 1 };
const FILE_HEADER_BYTES: u64 = Format::OVERHEAD as u64;

/// How much of a segment is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub data_bytes: u64,
    pub batches: u64,
    /// The greatest record timestamp here or in any earlier segment.
    pub greatest_timestamp: Millis,
}

impl Extent {
    pub fn index_bytes(&self) -> u64 {
        FILE_HEADER_BYTES + self.batches * IndexEntry::BYTES as u64
    }
}

/// The names of a segment's data file and index file.
pub fn file_names(partition: PartitionId, base_offset: Offset) -> [String; 2] {
    ["log", "index"].map(|kind| format!("{}-{}-{base_offset:020}.{kind}", partition.topic, partition.index))
}

/// Reads a whole segment from its files, and checks every byte.
pub fn verify(disk: &dyn Disk, dir: &Path, partition: PartitionId, extent: Extent) -> StorageResult<()> {
    const READ_BYTES: usize = 1 << 20;
    let [data, index] = file_names(partition, extent.base_offset).map(|name| dir.join(name));
    let (data, index) = (open_checked(disk, &data, DATA_FORMAT)?, open_checked(disk, &index, INDEX_FORMAT)?);
    let (reader, mut batch) = (SegmentReader { extent, data: Source::Open(data), index: Source::Open(index) }, 0);
    while batch < extent.batches {
        batch += reader.read(batch, READ_BYTES)?.len() as u64;
    }
    Ok(())
}

fn open_checked(disk: &dyn Disk, path: &Path, format: Format) -> StorageResult<Arc<dyn File>> {
    let file = disk.open(path)?;
    format.unseal(path, &file.read_range(0..FILE_HEADER_BYTES)?)?;
    Ok(file)
}

#[derive(Clone)]
struct OpenSegment {
    data: Arc<dyn File>,
    index: Arc<dyn File>,
}

impl OpenSegment {
    fn sync(&self) -> StorageResult<()> {
        self.data.sync().and_then(|()| self.index.sync())
    }
}

#[derive(Default)]
struct Series {
    extents: Vec<Extent>,
    /// The files of the last extent.
    active: Option<OpenSegment>,
    /// Segments written since the last sync, by base offset.
    unsynced: Vec<(Offset, OpenSegment)>,
}

/// One writer, and any number of readers.
pub struct PartitionLog {
    id: PartitionId,
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    recent: Arc<RecentBatches>,
    series: Mutex<Series>,
}

impl PartitionLog {
    /// Opens the segments that `extents` describe, and cuts off what was written after them.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        id: PartitionId,
        extents: Vec<Extent>,
        recent: Arc<RecentBatches>,
    ) -> StorageResult<Self> {
        let log = Self { id, disk, dir: dir.to_owned(), recent, series: Mutex::default() };
        let mut active = None;
        for extent in &extents {
            let [data, index] = log.paths(extent.base_offset);
            active = Some(OpenSegment {
                data: log.reopen(&data, DATA_FORMAT, extent.data_bytes)?,
                index: log.reopen(&index, INDEX_FORMAT, extent.index_bytes())?,
            });
        }
        *log.series.lock() = Series { extents, active, unsynced: Vec::new() };
        Ok(log)
    }

    fn paths(&self, base_offset: Offset) -> [PathBuf; 2] {
        file_names(self.id, base_offset).map(|name| self.dir.join(name))
    }

    fn reopen(&self, path: &Path, format: Format, length: u64) -> StorageResult<Arc<dyn File>> {
        let file = open_checked(&*self.disk, path, format)?;
        match file.size()? {
            size if size < length => Err(StorageError::damaged(path, size, format!("it should have {length} bytes"))),
            size if size > length => file.truncate(length).map(|()| file),
            _ => Ok(file),
        }
    }

    fn create(&self, path: &Path, format: Format) -> StorageResult<Arc<dyn File>> {
        let file = self.disk.create(path)?;
        file.write_at(&format.seal(&[]), 0)?;
        Ok(file)
    }

    pub fn end_offset(&self) -> Offset {
        self.series.lock().extents.last().map_or(0, |extent| extent.end_offset)
    }

    pub fn size(&self) -> u64 {
        self.series.lock().extents.iter().map(|extent| extent.data_bytes + extent.index_bytes()).sum()
    }

    /// Gives `batch` the next offsets, in a new segment if the last has `segment_bytes`. Returns the extent to store.
    pub fn append(&self, batch: &Batch, leader_epoch: u32, now: Millis, segment_bytes: u64) -> StorageResult<Extent> {
        let (last, active) = {
            let series = self.series.lock();
            (series.extents.last().copied(), series.active.clone())
        };
        let (before, files) = match last.zip(active).filter(|(last, _)| last.data_bytes < segment_bytes) {
            Some(open) => open,
            None => self.start_segment(last)?,
        };

        let batch = batch.placed(before.end_offset, leader_epoch);
        let after = Extent {
            base_offset: before.base_offset,
            end_offset: batch.end_offset(),
            data_bytes: before.data_bytes + batch.size() as u64,
            batches: before.batches + 1,
            greatest_timestamp: before.greatest_timestamp.max(batch.max_timestamp()),
        };
        let entry = IndexEntry {
            base_offset: batch.base_offset(),
            position: before.data_bytes,
            stored_at: now,
            greatest_timestamp: after.greatest_timestamp,
            size: batch.size() as u32,
            leader_epoch,
        };
        files.data.write_at(batch.bytes(), before.data_bytes)?;
        files.index.write_at(&entry.encode(), before.index_bytes())?;
        self.recent.push(self.id, StoredBatch { batch, stored_at: now });

        let mut series = self.series.lock();
        series.extents.pop_if(|last| last.base_offset == after.base_offset);
        series.extents.push(after);
        if series.unsynced.last().is_none_or(|(base, _)| *base != after.base_offset) {
            series.unsynced.push((after.base_offset, files.clone()));
        }
        series.active = Some(files);
        Ok(after)
    }

    fn start_segment(&self, previous: Option<Extent>) -> StorageResult<(Extent, OpenSegment)> {
        // Each segment that waits for a checkpoint keeps two files open, so at most one sealed one may wait.
        let waiting = self.series.lock().unsynced.iter().rev().nth(1).cloned();
        if let Some((base, files)) = waiting {
            files.sync()?;
            self.series.lock().unsynced.retain(|(other, _)| *other != base);
        }

        let base_offset = previous.map_or(0, |extent| extent.end_offset);
        let [data, index] = self.paths(base_offset);
        let files = OpenSegment { data: self.create(&data, DATA_FORMAT)?, index: self.create(&index, INDEX_FORMAT)? };
        let greatest_timestamp = previous.map_or(Millis::MIN, |extent| extent.greatest_timestamp);
        let data_bytes = FILE_HEADER_BYTES;
        Ok((Extent { base_offset, end_offset: base_offset, data_bytes, batches: 0, greatest_timestamp }, files))
    }

    /// Makes the contents of all appends so far durable. The caller syncs the folder.
    pub fn sync(&self) -> StorageResult<()> {
        let unsynced = std::mem::take(&mut self.series.lock().unsynced);
        unsynced.iter().try_for_each(|(_, files)| files.sync())
    }

    /// Call it before the partition's files are replaced.
    pub fn forget_recent(&self) {
        self.recent.forget(self.id);
    }

    pub fn remove_files(&self) -> StorageResult<()> {
        self.forget_recent();
        let extents = self.series.lock().extents.clone();
        extents.iter().flat_map(|extent| self.paths(extent.base_offset)).try_for_each(|path| self.disk.remove(&path))
    }

    /// As [`PartitionLog::read`], if it can be done from memory.
    pub fn read_recent(&self, from: Offset, max_bytes: usize) -> Option<Vec<StoredBatch>> {
        let end = self.end_offset();
        if from >= end { Some(Vec::new()) } else { self.recent.read(self.id, from..end, max_bytes) }
    }

    /// Whole batches, from the one that holds `from`: at least one if there is any, and then up to `max_bytes`.
    pub fn read(&self, from: Offset, max_bytes: usize) -> StorageResult<Vec<StoredBatch>> {
        match self.reader(|extent| extent.end_offset <= from)? {
            Some(reader) => reader.read(reader.count_before(|entry| entry.base_offset <= from)? - 1, max_bytes),
            None => Ok(Vec::new()),
        }
    }

    /// The first record whose timestamp is at or after `time`, or else the end.
    pub fn offset_at(&self, time: Millis) -> StorageResult<Offset> {
        let end = self.end_offset();
        let Some(reader) = self.reader(|extent| extent.greatest_timestamp < time)? else { return Ok(end) };
        let batches = reader.read(reader.count_before(|entry| entry.greatest_timestamp < time)?, 0)?;
        let mut records = batches.iter().flat_map(|stored| stored.batch.records().flatten());
        Ok(records.find(|record| record.timestamp >= time).map_or(end, |record| record.offset))
    }

    /// Opens the first segment that is not `before` the one wanted.
    fn reader(&self, before: impl FnMut(&Extent) -> bool) -> StorageResult<Option<SegmentReader>> {
        let series = self.series.lock();
        let at = series.extents.partition_point(before);
        let Some(extent) = series.extents.get(at).copied() else { return Ok(None) };
        let active = series.active.clone().filter(|_| at + 1 == series.extents.len());
        drop(series);

        // A map lasts only as long as the batches read from it, so a scan does not pile up resident pages.
        let map = |path: PathBuf| self.disk.map(&path).map(|bytes| Source::Mapped(path, bytes));
        let [data, index] = self.paths(extent.base_offset);
        let (data, index) = match active {
            Some(files) => (Source::Open(files.data), Source::Open(files.index)),
            None => (map(data)?, map(index)?),
        };
        Ok(Some(SegmentReader { extent, data, index }))
    }
}

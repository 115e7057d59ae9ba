//! One segment: its metadata in the state store, and its data and index files.

use std::path::Path;
use std::sync::Arc;

use logmill_types::batch::StoredBatch;
use logmill_types::time::Millis;
use logmill_types::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::extent::{Extent, FILE_HEADER_BYTES};
use super::index::IndexEntry;
use super::reader::{SegmentReader, Source};
use crate::disk::{Disk, File};
use crate::framing::Format;
use crate::{StorageError, StorageResult};

const FORMATS: [Format; 2] = [Format::new(b"LGMLSEG\n", 1), Format::new(b"LGMLIDX\n", 1)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub partition: PartitionId,
    pub extent: Extent,
    /// Set if compaction wrote the segment. The number makes its file names differ from those that it replaces.
    pub rewrite: Option<u64>,
}

impl Segment {
    /// Returns an empty segment that starts at `offset` and follows `previous`.
    pub(super) fn at(partition: PartitionId, offset: Offset, previous: Option<&Self>, rewrite: Option<u64>) -> Self {
        let greatest_timestamp = previous.map_or(Millis::MIN, |previous| previous.extent.greatest_timestamp);
        let (base_offset, end_offset, data_bytes) = (offset, offset, FILE_HEADER_BYTES);
        let extent = Extent { base_offset, end_offset, data_bytes, batches: 0, greatest_timestamp };
        Self { partition, extent, rewrite }
    }

    /// Whether both describe the same files, at whatever length.
    pub fn is(&self, other: &Self) -> bool {
        (self.extent.base_offset, self.rewrite) == (other.extent.base_offset, other.rewrite)
    }

    pub fn size(&self) -> u64 {
        self.extent.data_bytes + self.extent.index_bytes()
    }

    /// Returns the names of the data file and the index file.
    pub fn file_names(&self) -> [String; 2] {
        let (PartitionId { topic, index }, base) = (self.partition, self.extent.base_offset);
        let rewrite = self.rewrite.map(|number| format!("-{number}")).unwrap_or_default();
        ["log", "index"].map(|kind| format!("{topic}-{index}-{base:020}{rewrite}.{kind}"))
    }

    pub fn remove(&self, disk: &dyn Disk, dir: &Path) -> StorageResult<()> {
        self.file_names().iter().try_for_each(|name| disk.remove(&dir.join(name)))
    }

    /// Reads the whole segment from its files, and checks every byte.
    pub fn verify(&self, disk: &dyn Disk, dir: &Path) -> StorageResult<()> {
        const READ_BYTES: usize = 1 << 20;
        let (reader, mut batch) = (self.open(disk, dir)?.reader(self.extent), 0);
        while batch < self.extent.batches {
            batch += reader.read(batch, READ_BYTES)?.len() as u64;
        }
        Ok(())
    }

    fn files(&self, dir: &Path, open: impl Fn(&Path, Format) -> StorageResult<Arc<dyn File>>) -> StorageResult<Files> {
        let [data, index] = self.file_names().map(|name| dir.join(name));
        Ok(Files { data: open(&data, FORMATS[0])?, index: open(&index, FORMATS[1])? })
    }

    pub(super) fn open(&self, disk: &dyn Disk, dir: &Path) -> StorageResult<Files> {
        self.files(dir, |path, format| {
            let file = disk.open(path)?;
            format.unseal(path, &file.read_range(0..FILE_HEADER_BYTES)?)?;
            Ok(file)
        })
    }

    pub(super) fn create(&self, disk: &dyn Disk, dir: &Path) -> StorageResult<Files> {
        self.files(dir, |path, format| {
            let file = disk.create(path)?;
            file.write_at(&format.seal(&[]), 0).map(|()| file)
        })
    }

    /// Opens the segment, and truncates whatever was written beyond its extent.
    pub(super) fn recover(&self, disk: &dyn Disk, dir: &Path) -> StorageResult<Files> {
        let files = self.open(disk, dir)?;
        for (file, length) in [(&files.data, self.extent.data_bytes), (&files.index, self.extent.index_bytes())] {
            match file.size()? {
                size if size < length => {
                    return Err(StorageError::damaged(file.path(), size, format!("it should have {length} bytes")));
                }
                size if size > length => file.truncate(length)?,
                _ => {}
            }
        }
        Ok(files)
    }
}

#[derive(Clone)]
pub(super) struct Files {
    data: Arc<dyn File>,
    index: Arc<dyn File>,
}

impl Files {
    pub fn sync(&self) -> StorageResult<()> {
        self.data.sync().and_then(|()| self.index.sync())
    }

    pub fn reader(self, extent: Extent) -> SegmentReader {
        SegmentReader { extent, data: Source::Open(self.data), index: Source::Open(self.index) }
    }

    pub fn uncached_reader(self, extent: Extent) -> SegmentReader {
        SegmentReader { extent, data: Source::Uncached(self.data), index: Source::Open(self.index) }
    }

    /// Appends batches, which already have their offsets, after the extent `before`. Returns the new extent.
    pub fn extend(&self, before: Extent, batches: &[StoredBatch]) -> StorageResult<Extent> {
        let (mut after, mut entries) = (before, Vec::with_capacity(batches.len() * IndexEntry::BYTES));
        batches.iter().for_each(|stored| entries.extend(after.add(stored).encode()));
        let pieces: Vec<_> = batches.iter().map(|stored| &stored.batch.bytes()[..]).collect();
        self.data.write_uncached(&pieces, before.data_bytes)?;
        self.index.write_at(&entries, before.index_bytes()).map(|()| after)
    }
}

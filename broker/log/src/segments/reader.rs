//! Reads one segment, and checks each batch against its checksum and its index entry.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use logmill_types::batch::{Batch, BatchError, HEADER_BYTES, StoredBatch};

use super::extent::{Extent, FILE_HEADER_BYTES};
use super::index::IndexEntry;
use crate::disk::File;
use crate::{StorageError, StorageResult};

/// Bounds the index entries that one read looks at.
const MAX_BATCHES_PER_READ: u64 = 1024;

pub(super) enum Source {
    Open(Arc<dyn File>),
    /// A file whose long reads bypass the page cache.
    Uncached(Arc<dyn File>),
    Mapped(PathBuf, Bytes),
}

impl Source {
    fn path(&self) -> &Path {
        match self {
            Self::Open(file) | Self::Uncached(file) => file.path(),
            Self::Mapped(path, _) => path,
        }
    }

    fn read(&self, range: Range<u64>) -> StorageResult<Bytes> {
        match self {
            Self::Open(file) => file.read_range(range).map(Bytes::from),
            Self::Uncached(file) => file.read_uncached(range),
            Self::Mapped(path, bytes) if range.end > bytes.len() as u64 => {
                Err(StorageError::damaged(path, bytes.len() as u64, "the file has been cut short"))
            }
            Self::Mapped(_, bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
        }
    }
}

pub(super) struct SegmentReader {
    pub extent: Extent,
    pub data: Source,
    pub index: Source,
}

impl SegmentReader {
    fn entries(&self, batches: Range<u64>) -> StorageResult<impl Iterator<Item = StorageResult<IndexEntry>>> {
        let position = |batch: u64| FILE_HEADER_BYTES + batch * IndexEntry::BYTES as u64;
        let bytes = self.index.read(position(batches.start)..position(batches.end))?;
        Ok(batches.enumerate().map(move |(at, batch)| {
            IndexEntry::decode(&bytes.as_chunks().0[at]).ok_or_else(|| {
                StorageError::damaged(self.index.path(), position(batch), "an index entry's checksum does not match")
            })
        }))
    }

    pub fn entry(&self, batch: u64) -> StorageResult<Option<IndexEntry>> {
        if batch < self.extent.batches { self.entries(batch..batch + 1)?.next().transpose() } else { Ok(None) }
    }

    /// Counts the leading batches for which `before` is true, by binary search.
    pub fn count_before(&self, before: impl Fn(&IndexEntry) -> bool) -> StorageResult<u64> {
        let (mut low, mut high) = (0, self.extent.batches);
        while low < high {
            let middle = low.midpoint(high);
            if self.entry(middle)?.is_some_and(|entry| before(&entry)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// Reads from batch number `first`. It stops before a damaged batch, so that the earlier data stays readable.
    pub fn read(&self, first: u64, max_bytes: usize) -> StorageResult<Vec<StoredBatch>> {
        let most = ((max_bytes / HEADER_BYTES) as u64).clamp(1, MAX_BATCHES_PER_READ);
        let mut entries = self.entries(first..self.extent.batches.min(first + most))?;
        let Some(head) = entries.next().transpose()? else { return Ok(Vec::new()) };
        let fits = |entry: &IndexEntry| entry.end_position() <= head.position + max_bytes as u64;
        let rest: Vec<_> = entries.map_while(Result::ok).take_while(fits).collect();

        let bytes = self.data.read(head.position..rest.last().unwrap_or(&head).end_position())?;
        let checked = |entry: &IndexEntry| {
            let start = (entry.position - head.position) as usize;
            check(entry, bytes.slice(start..start + entry.size as usize)).map_err(|cause| {
                let what = format!("the batch at offset {}: {cause}", entry.base_offset);
                StorageError::damaged(self.data.path(), entry.position, what)
            })
        };
        Ok(std::iter::once(checked(&head)?).chain(rest.iter().map_while(|entry| checked(entry).ok())).collect())
    }
}

fn check(entry: &IndexEntry, bytes: Bytes) -> Result<StoredBatch, BatchError> {
    let batch = Batch::try_from(bytes)?;
    if batch.base_offset() != entry.base_offset || batch.leader_epoch() != entry.leader_epoch {
        return Err(BatchError::Header);
    }
    batch.verify_checksum()?;
    Ok(StoredBatch { batch, stored_at: entry.stored_at })
}

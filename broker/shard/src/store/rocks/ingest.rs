//! Writes a flush to RocksDB as one sorted table, which it ingests.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use logmill_log::{StorageError, StorageResult};
use logmill_types::changes::KeyRanges;
use rocksdb::{ErrorKind, IngestExternalFileOptions, SstFileWriter, WaitForCompactOptions, WriteBatch};

use super::RocksStore;
use super::options::{BLOB_BYTES, MAX_LEVEL_0_FILES};
use crate::store::Flush;

/// The name of the table while it is being written. RocksDB ignores it.
const DRAFT_NAME: &str = "flush.draft";

/// A smaller layer goes through the memtable, since an ingestion syncs more often and rereads its file.
const MIN_INGESTED_BYTES: usize = 128 << 10;

/// Writes through the memtable, which is the only way into a blob file.
struct MemtableWriter<'a> {
    store: &'a RocksStore,
    batch: WriteBatch,
    /// The ranges that are still to be deleted. A later delete would cover the values that are written here.
    deleted: Option<&'a KeyRanges>,
}

impl MemtableWriter<'_> {
    fn delete_ranges(&mut self) {
        let ranges = self.deleted.take().into_iter().flat_map(KeyRanges::iter);
        ranges.for_each(|(from, to)| self.batch.delete_range(from, to));
    }

    fn add(&mut self, key: &[u8], value: Option<&[u8]>) -> StorageResult<()> {
        self.delete_ranges();
        match value {
            Some(value) => self.batch.put(key, value),
            None => self.batch.delete(key),
        }
        if self.batch.size_in_bytes() >= self.store.memtable_bytes { self.flush() } else { Ok(()) }
    }

    /// Leaves the memtable empty, so that it takes none of the layers' memory.
    fn flush(&mut self) -> StorageResult<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.store.write(std::mem::take(&mut self.batch))?;
        self.store.checked(self.store.db()?.flush())
    }
}

/// RocksDB's writer drops its file from the page cache, though look-ups and the next checkpoint will soon read it.
fn read_into_page_cache(path: &Path) -> StorageResult<()> {
    let read =
        File::open(path).and_then(|file| io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut io::sink()));
    read.map(drop).map_err(|cause| StorageError::io("read", path, cause))
}

impl RocksStore {
    pub(super) fn write_flush(&self, flush: Flush<'_>) -> StorageResult<()> {
        self.wait_for_level_0()?;
        let mut memtable = MemtableWriter { store: self, batch: WriteBatch::default(), deleted: Some(flush.deleted) };
        if flush.bytes < MIN_INGESTED_BYTES {
            memtable.delete_ranges();
            (flush.entries)(&mut |key, value| memtable.add(key, value))?;
            return memtable.flush();
        }
        let draft = self.dir.join(DRAFT_NAME);
        let ingested = self.write_table(&draft, &flush, memtable).and_then(|has_table| match has_table {
            true => self.ingest_table(&draft),
            false => Ok(()),
        });
        // An ingestion removes the draft itself. A later table must never be written into a file that it has linked.
        match std::fs::remove_file(&draft) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                ingested.and(Err(StorageError::io("remove", &draft, cause)))
            }
            _ => ingested,
        }
    }

    /// Returns whether the table has anything in it. Large values go to `memtable` instead.
    fn write_table(&self, path: &Path, flush: &Flush<'_>, mut memtable: MemtableWriter<'_>) -> StorageResult<bool> {
        let (mut table, mut has_table) = (SstFileWriter::create(&self.table_options), false);
        self.checked(table.open(path))?;
        (flush.entries)(&mut |key, value| {
            let added = match value {
                Some(value) if value.len() >= BLOB_BYTES => return memtable.add(key, Some(value)),
                Some(value) => table.put(key, value),
                None => table.delete(key),
            };
            has_table = true;
            self.checked(added)
        })?;
        memtable.flush()?;
        // A range tombstone does not cover the keys of its own table.
        for (from, to) in memtable.deleted.into_iter().flat_map(KeyRanges::iter) {
            self.checked(table.delete_range(from, to))?;
            has_table = true;
        }
        if has_table {
            self.checked(table.finish())?;
        }
        Ok(has_table)
    }

    fn ingest_table(&self, path: &Path) -> StorageResult<()> {
        read_into_page_cache(path)?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        self.checked(self.db()?.ingest_external_file_opts(&options, vec![path]))
    }

    /// Waits while compaction is far behind. RocksDB stalls writes for that, but not ingestions.
    fn wait_for_level_0(&self) -> StorageResult<()> {
        while self.checked(self.db()?.property_int_value("rocksdb.num-files-at-level0"))? >= Some(MAX_LEVEL_0_FILES) {
            // RocksDB can wait only for all compactions, and the first may already be enough.
            let mut options = WaitForCompactOptions::default();
            options.set_timeout(20_000);
            match self.db()?.wait_for_compact(&options) {
                Err(cause) if cause.kind() == ErrorKind::TimedOut => {}
                ended => return self.checked(ended),
            }
        }
        Ok(())
    }
}

//! RocksDB as a state store's backend. Its own write-ahead log is off, since the shard's log is replayed after a crash.

mod ingest;
mod options;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BottommostLevelCompaction, Cache, CompactOptions, DB, Options, ReadOptions, WriteBatch, WriteBufferManager,
    WriteOptions,
};

use super::{Backend, Direction, Flush, Flusher, StateStore, StateStores, Visitor, WriteBack};

/// A node's databases, which share one block cache and one budget for their write-back layers.
pub struct RocksStores {
    options: Options,
    table_options: Options,
    cache: Cache,
    write_back: Arc<WriteBack>,
    /// Counts the memtables, which hold something only during a flush.
    memtables: WriteBufferManager,
    memtable_bytes: usize,
}

impl RocksStores {
    pub fn new(cache_bytes: usize, write_buffer_bytes: usize, databases: usize) -> Self {
        let cache = Cache::new_lru_cache(cache_bytes);
        let memtable_bytes = (write_buffer_bytes / databases).clamp(1 << 20, 8 << 20);
        let memtables = WriteBufferManager::new_write_buffer_manager(write_buffer_bytes.max(4 * memtable_bytes), false);
        let mut options = options::for_databases(&cache, write_buffer_bytes, memtable_bytes);
        options.set_write_buffer_manager(&memtables);
        let write_back = WriteBack::new(write_buffer_bytes, Flusher::Background);
        Self { options, table_options: options::for_tables(&cache), cache, write_back, memtables, memtable_bytes }
    }

    /// Limits each database to this many open files.
    pub fn with_open_files(mut self, files: usize) -> Self {
        self.options.set_max_open_files(files.try_into().unwrap_or(i32::MAX));
        self
    }

    /// Sets the block cache's capacity, and evicts any excess at once. Returns the bytes that it still holds.
    pub fn resize_cache(&self, bytes: usize) -> usize {
        self.cache.clone().set_capacity(bytes);
        self.cache.get_usage()
    }

    /// The memory of the write-back layers and the memtables.
    pub fn write_buffer_bytes(&self) -> usize {
        self.write_back.bytes() + self.memtables.get_usage()
    }

    fn opened(&self, dir: &Path, db: Result<DB, rocksdb::Error>) -> StorageResult<Arc<dyn StateStore>> {
        let (db, table_options) = (db.map_err(|cause| fault(dir, cause))?, self.table_options.clone());
        let (db, dir, options) = (RwLock::new(Some(db)), dir.to_owned(), self.options.clone());
        let store = RocksStore { db, dir, options, table_options, memtable_bytes: self.memtable_bytes };
        Ok(self.write_back.wrap(Arc::new(store)))
    }
}

/// Converts a RocksDB error. An I/O error stops the node, while damaged state can be rebuilt from another replica.
fn fault(dir: &Path, cause: rocksdb::Error) -> StorageError {
    match cause.kind() {
        rocksdb::ErrorKind::IOError => StorageError::io("use the state in", dir, std::io::Error::other(cause)),
        _ => StorageError::state(dir, cause),
    }
}

impl StateStores for RocksStores {
    fn open(&self, dir: &Path) -> StorageResult<Arc<dyn StateStore>> {
        self.opened(dir, DB::open(&self.options, dir))
    }

    fn open_read_only(&self, dir: &Path) -> StorageResult<Arc<dyn StateStore>> {
        self.opened(dir, DB::open_for_read_only(&self.options, dir, false))
    }
}

struct RocksStore {
    /// It is `None` only if it could not be opened again after a purge.
    db: RwLock<Option<DB>>,
    dir: PathBuf,
    options: Options,
    table_options: Options,
    /// A flush writes this much to the memtable at a time.
    memtable_bytes: usize,
}

impl RocksStore {
    fn db(&self) -> StorageResult<MappedRwLockReadGuard<'_, DB>> {
        // A flush reads the database while it writes it.
        let db = RwLockReadGuard::try_map(self.db.read_recursive(), Option::as_ref);
        db.map_err(|_| StorageError::io("use the state in", &self.dir, std::io::Error::other("it is not open")))
    }

    fn checked<T>(&self, result: Result<T, rocksdb::Error>) -> StorageResult<T> {
        result.map_err(|cause| fault(self.path(), cause))
    }

    fn write(&self, batch: WriteBatch) -> StorageResult<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.checked(self.db()?.write_opt(batch, &options))
    }
}

impl Backend for RocksStore {
    fn path(&self) -> &Path {
        &self.dir
    }

    fn get(&self, key: &[u8]) -> StorageResult<Option<Bytes>> {
        Ok(self.checked(self.db()?.get(key))?.map(Bytes::from))
    }

    fn visit(&self, from: &[u8], to: &[u8], direction: Direction, visit: Visitor<'_>) -> StorageResult<()> {
        let (mut options, is_ascending) = (ReadOptions::default(), direction == Direction::Ascending);
        options.set_iterate_upper_bound(to);
        if !is_ascending {
            options.set_iterate_lower_bound(from);
        }
        let db = self.db()?;
        let mut cursor = db.raw_iterator_opt(options);
        if is_ascending {
            cursor.seek(from)
        } else {
            cursor.seek_to_last()
        }
        // It does not advance past the last wanted entry, since that could mean skipping many deleted ones.
        while cursor.item().is_some_and(|(key, value)| visit(key, value)) {
            if is_ascending { cursor.next() } else { cursor.prev() }
        }
        self.checked(cursor.status())
    }

    fn ingest(&self, flush: Flush<'_>) -> StorageResult<()> {
        self.write_flush(flush)
    }

    fn reclaim(&self, from: &[u8], to: &[u8]) -> StorageResult<()> {
        // Delete whole files first, which needs no free space. Skip that if there are blobs, which it would orphan.
        if self.checked(self.db()?.property_int_value("rocksdb.num-blob-files"))? == Some(0) {
            // No key equals `to`, since it is only a prefix.
            self.checked(self.db()?.delete_file_in_range(from, to))?;
        }
        // A deleted file may have held the range tombstone that covers the remaining keys, so write it again.
        let mut batch = WriteBatch::default();
        batch.delete_range(from, to);
        self.write(batch)?;
        self.db()?.compact_range(Some(from), Some(to));
        Ok(())
    }

    fn purge(&self) -> StorageResult<()> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        self.db()?.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
        // The manifest has the first and last key of every table that there ever was. Only an open starts a new one.
        let mut db = self.db.write();
        db.take().map_or(Ok(()), |db| self.checked(db.flush()))?;
        *db = Some(self.checked(DB::open(&self.options, &self.dir))?);
        Ok(())
    }

    fn checkpoint(&self, dir: &Path) -> StorageResult<()> {
        let db = self.db()?;
        self.checked(Checkpoint::new(&*db).and_then(|checkpoint| checkpoint.create_checkpoint(dir)))
    }
}

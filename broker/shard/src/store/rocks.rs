//! RocksDB as a state store. Its own write-ahead log is off, since the shard's log is replayed after a crash.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, FlushOptions, LogLevel, Options, ReadOptions,
    WriteBatch, WriteBufferManager, WriteOptions,
};

use super::{Direction, StateStore, StateStores, Visitor, Write};

const FLUSHES_PER_COMPACTION: usize = 8;

/// A value of this size is stored in a blob file, outside the sorted tables.
const BLOB_BYTES: u64 = 1 << 20;

/// A node's databases, which share one block cache and one write-buffer budget.
pub struct RocksStores {
    options: Options,
    cache: Cache,
    write_buffers: WriteBufferManager,
    /// A database's write buffer is full at this size.
    flush_bytes: usize,
}

impl RocksStores {
    pub fn new(cache_bytes: usize, write_buffer_bytes: usize, databases: usize) -> Self {
        let mut table = BlockBasedOptions::default();
        let cache = Cache::new_lru_cache(cache_bytes);
        table.set_block_cache(&cache);
        table.set_block_size(8 << 10);
        table.set_bloom_filter(10.0, false);
        table.set_cache_index_and_filter_blocks(true);
        // Partition the filters. A large table's whole filter would be evicted, and then read again for each key.
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_pin_top_level_index_and_filter(true);
        table.set_pin_l0_filter_and_index_blocks_in_cache(true);

        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_atomic_flush(true);
        options.set_block_based_table_factory(&table);
        // Much of what is flushed is soon replaced or deleted, so it is compressed only once it is compacted.
        options.set_compression_per_level(&[DBCompressionType::None, DBCompressionType::Lz4]);
        let write_buffers = WriteBufferManager::new_write_buffer_manager(write_buffer_bytes, false);
        options.set_write_buffer_manager(&write_buffers);
        let flush_bytes = (write_buffer_bytes / databases).max(1 << 20);
        options.set_write_buffer_size(flush_bytes);
        // With the default levels, small flushes are each merged with 256 MiB, and every byte is rewritten many times.
        options.set_level_zero_file_num_compaction_trigger(FLUSHES_PER_COMPACTION as i32);
        options.set_level_zero_slowdown_writes_trigger(4 * FLUSHES_PER_COMPACTION as i32);
        options.set_level_zero_stop_writes_trigger(6 * FLUSHES_PER_COMPACTION as i32);
        options.set_max_bytes_for_level_base((2 * FLUSHES_PER_COMPACTION * flush_bytes) as u64);
        options.set_max_bytes_for_level_multiplier(5.0);
        // A scan or a compaction holds one block of each table in memory, so blocks must not hold large values.
        options.set_enable_blob_files(true);
        options.set_min_blob_size(BLOB_BYTES);
        options.set_blob_compression_type(DBCompressionType::Lz4);
        options.set_enable_blob_gc(true);
        options.set_blob_gc_age_cutoff(1.0);
        // This buffer is allocated for each file that a compaction reads.
        options.set_compaction_readahead_size(256 << 10);
        // Apply runs on the async threads, so it should not stall behind one slow flush.
        options.set_max_write_buffer_number(4);
        // Most reads are for a key that is not there yet.
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_max_file_opening_threads(1);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(1);
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        // A node must be able to start with little free space.
        options.set_manifest_preallocation_size(64 << 10);
        Self { options, cache, write_buffers, flush_bytes }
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

    pub fn write_buffer_bytes(&self) -> usize {
        self.write_buffers.get_usage()
    }

    fn opened(&self, dir: &Path, db: Result<DB, rocksdb::Error>) -> StorageResult<Arc<dyn StateStore>> {
        let (db, write_buffers) = (db.map_err(|cause| fault(dir, cause))?, self.write_buffers.clone());
        Ok(Arc::new(RocksStore { db, write_buffers, flush_bytes: self.flush_bytes }))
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
    db: DB,
    write_buffers: WriteBufferManager,
    flush_bytes: usize,
}

impl RocksStore {
    fn checked<T>(&self, result: Result<T, rocksdb::Error>) -> StorageResult<T> {
        result.map_err(|cause| fault(self.path(), cause))
    }

    /// RocksDB flushes a full buffer only at the next write, so each database could keep one very large write in
    /// memory. This starts the flush at once, and waits for it if the node's buffers are over their budget.
    fn flush(&self) -> StorageResult<()> {
        let mut options = FlushOptions::default();
        options.set_wait(self.write_buffers.get_usage() > self.write_buffers.get_buffer_size());
        self.checked(self.db.flush_opt(&options))
    }
}

impl StateStore for RocksStore {
    fn path(&self) -> &Path {
        self.db.path()
    }

    fn get(&self, key: &[u8]) -> StorageResult<Option<Bytes>> {
        Ok(self.checked(self.db.get(key))?.map(Bytes::from))
    }

    fn visit(&self, from: &[u8], to: &[u8], direction: Direction, visit: Visitor<'_>) -> StorageResult<()> {
        let (mut options, is_ascending) = (ReadOptions::default(), direction == Direction::Ascending);
        options.set_iterate_upper_bound(to);
        if !is_ascending {
            options.set_iterate_lower_bound(from);
        }
        let mut cursor = self.db.raw_iterator_opt(options);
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

    fn write(&self, writes: Vec<Write>) -> StorageResult<()> {
        let size = |write: &Write| if let Write::Put(key, value) = write { key.len() + value.len() + 8 } else { 32 };
        let mut batch = WriteBatch::with_capacity_bytes(writes.iter().map(size).sum());
        for write in writes {
            match write {
                Write::Put(key, value) => batch.put(key, value),
                Write::Delete(key) => batch.delete(key),
                Write::DeleteRange(from, to) => batch.delete_range(from, to),
            }
        }
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        let fills_buffer = batch.size_in_bytes() >= self.flush_bytes;
        self.checked(self.db.write_opt(batch, &options))?;
        if fills_buffer { self.flush() } else { Ok(()) }
    }

    fn reclaim(&self, from: &[u8], to: &[u8]) -> StorageResult<()> {
        // Delete whole files first, which needs no free space. Skip that if there are blobs, which it would orphan.
        if self.checked(self.db.property_int_value("rocksdb.num-blob-files"))? == Some(0) {
            // No key equals `to`, since it is only a prefix.
            self.checked(self.db.delete_file_in_range(from, to))?;
        }
        // A deleted file may have held the range tombstone that covers the remaining keys, so write it again.
        self.write(vec![Write::DeleteRange(from.to_vec(), to.to_vec())])?;
        self.db.compact_range(Some(from), Some(to));
        Ok(())
    }

    fn checkpoint(&self, dir: &Path) -> StorageResult<()> {
        self.checked(Checkpoint::new(&self.db).and_then(|checkpoint| checkpoint.create_checkpoint(dir)))
    }
}

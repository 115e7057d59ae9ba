//! RocksDB's settings, for state that comes in large sorted tables, is keyed by hash, and is seldom read.

use rocksdb::{BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, LogLevel, Options};

/// Each flush spans all keys, so a compaction of level 0 rewrites the whole next level. More flushes for each
/// compaction mean fewer rewrites, but a read of a missing key tests the filter of each.
const FLUSHES_PER_COMPACTION: i32 = 12;

/// A flush waits while level 0 has this many files.
pub(super) const MAX_LEVEL_0_FILES: u64 = 3 * FLUSHES_PER_COMPACTION as u64;

/// A value of this size is stored in a blob file, outside the sorted tables.
pub(super) const BLOB_BYTES: usize = 1 << 20;

/// The settings of a table that a flush writes. Much of it is soon replaced or deleted, so it is not compressed.
pub(super) fn for_tables(cache: &Cache) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    table.set_block_size(8 << 10);
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(true);
    // Partition the filters. A large table's whole filter would be evicted, and then read again for each key.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_pin_top_level_index_and_filter(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);

    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    options
}

/// The settings of a database, on a node whose write-back layers have `write_buffer_bytes` in all.
pub(super) fn for_databases(cache: &Cache, write_buffer_bytes: usize, memtable_bytes: usize) -> Options {
    let mut options = for_tables(cache);
    options.create_if_missing(true);
    options.set_atomic_flush(true);
    // A flush empties the memtable itself once it has written `memtable_bytes`.
    options.set_write_buffer_size(2 * memtable_bytes);
    options.set_arena_block_size(64 << 10);

    // Compaction is by level. Universal compaction would write less, but it needs room for a second copy of the whole
    // database, and it could free a deleted job's space only by rewriting every other job's state.
    options.set_level_zero_file_num_compaction_trigger(FLUSHES_PER_COMPACTION);
    options.set_level_zero_slowdown_writes_trigger(4 * FLUSHES_PER_COMPACTION);
    options.set_level_zero_stop_writes_trigger(6 * FLUSHES_PER_COMPACTION);
    // Level 0 is also compacted when it reaches this size, which holds several flushes of the whole budget.
    options.set_max_bytes_for_level_base((write_buffer_bytes as u64).saturating_mul(4).clamp(32 << 20, 1 << 30));
    options.set_max_bytes_for_level_multiplier(5.0);
    // The last level holds most of a large state, so compressing the others would save little.
    options.set_bottommost_compression_type(DBCompressionType::Lz4);
    // This buffer is allocated for each file that a compaction reads.
    options.set_compaction_readahead_size(256 << 10);

    // A scan or a compaction holds one block of each table in memory, so blocks must not hold large values.
    options.set_enable_blob_files(true);
    options.set_min_blob_size(BLOB_BYTES as u64);
    options.set_blob_compression_type(DBCompressionType::Lz4);
    options.set_enable_blob_gc(true);
    options.set_blob_gc_age_cutoff(1.0);

    options.set_max_file_opening_threads(1);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(1);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    // A node must be able to start with little free space.
    options.set_manifest_preallocation_size(64 << 10);
    options
}

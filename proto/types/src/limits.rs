//! Limits that both ends of the wire know.

/// The largest record batch, compressed or not, and so the largest record. It bounds the size of a log entry, and how
/// long one entry can occupy a shard.
pub const MAX_BATCH_BYTES: usize = 8 << 20;

/// The largest key or value that a job writes. One of each still fits in a reply to a consumer, with the batch header.
pub const MAX_PART_BYTES: usize = MAX_BATCH_BYTES - 4096;

/// The largest frame. It fits the largest batch that a job writes, which is a rejected record with added headers.
pub const MAX_FRAME_BYTES: usize = 2 * MAX_BATCH_BYTES;

/// The largest log entry. Steps end at about 2 MiB, so only output far larger than its input comes near this.
pub const MAX_ENTRY_BYTES: usize = 512 << 20;

/// A shard remembers this many batches for each producer and partition, so no more may be unacknowledged.
pub const MAX_BATCHES_IN_FLIGHT: usize = 5;

/// Partitions are limited because a client opens a stream for each, and each open partition holds two files open.
pub const MAX_PARTITIONS_PER_TOPIC: u32 = 10_000;

/// The longest name. This is Kafka's limit, so that Kafka's tools can show any name.
pub const MAX_NAME_BYTES: usize = 249;

/// The longest SQL statement. It fits an INSERT of some thousands of rows, and files should use `produce` instead.
pub const MAX_STATEMENT_BYTES: usize = 1 << 20;

/// The longest group id, instance id or transactional id. Each becomes part of a key in the state store.
pub const MAX_ID_BYTES: usize = 1000;

/// The longest metadata that a consumer may commit with an offset. This is Kafka's limit.
pub const MAX_OFFSET_METADATA_BYTES: usize = 4096;

/// The highest parallelism. A job has at most one task per shard, so more than the shard count gains nothing.
pub const MAX_PARALLELISM: u32 = 1024;

/// The largest module. Every node holds all modules in memory, in the catalog. A Rust processor is about 200 KiB.
pub const MAX_MODULE_BYTES: usize = 8 << 20;
pub const MAX_BYTES_OF_ALL_MODULES: usize = 64 << 20;

/// With TLS, a connection that has not logged in after this long is closed.
pub const LOGIN_TIME: std::time::Duration = std::time::Duration::from_secs(10);

/// The most connections to each of a node's ports.
pub const MAX_CONNECTIONS: usize = 20_000;

/// Nodes are limited because each one votes in the catalog's Raft group, and hears from every other node.
pub const MAX_NODES: usize = 64;

/// The stack of a thread that runs a node's tasks. Plans and expressions recurse as deeply as a statement may nest.
/// Only touched pages cost memory.
pub const THREAD_STACK_BYTES: usize = 64 << 20;

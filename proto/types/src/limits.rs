//! Limits that both ends of the wire know.

/// The largest record batch, compressed or not, and so the largest record. It bounds a log entry, and the time
/// that one holds a shard.
pub const MAX_BATCH_BYTES: usize = 8 << 20;

/// Of a key or a value that a job writes. Two still fit in one reply to a consumer, with room for their batch's header.
pub const MAX_PART_BYTES: usize = MAX_BATCH_BYTES - 4096;

/// Leaves room for the largest batch that a job writes: a rejected record with its added headers.
pub const MAX_FRAME_BYTES: usize = 2 * MAX_BATCH_BYTES;

/// Steps end at about 2 MiB. Only results that are far larger than their input can come near this.
pub const MAX_ENTRY_BYTES: usize = 512 << 20;

/// A shard remembers this many batches for each producer and partition, so no more may be unacknowledged.
pub const MAX_BATCHES_IN_FLIGHT: usize = 5;

/// A client opens one stream for each partition, and an open partition keeps two files open.
pub const MAX_PARTITIONS_PER_TOPIC: u32 = 10_000;

/// Kafka's limit, so that its tools can show any name.
pub const MAX_NAME_BYTES: usize = 249;

/// Room for an INSERT of some thousands of rows. Files are for `produce`.
pub const MAX_STATEMENT_BYTES: usize = 1 << 20;

/// Of a group, a member's instance or a transactional id. Each is part of a key in the state store.
pub const MAX_ID_BYTES: usize = 1000;

/// Of the text that a consumer may keep with an offset. It is Kafka's limit.
pub const MAX_OFFSET_METADATA_BYTES: usize = 4096;

/// A job has one task on a shard, so more than a cluster has shards gains nothing.
pub const MAX_PARALLELISM: u32 = 1024;

/// Modules are part of the catalog, which every node holds in memory. A processor in Rust has about 200 KiB.
pub const MAX_MODULE_BYTES: usize = 8 << 20;
pub const MAX_BYTES_OF_ALL_MODULES: usize = 64 << 20;

/// With TLS, a connection that has not logged in after this long is closed.
pub const LOGIN_TIME: std::time::Duration = std::time::Duration::from_secs(10);

/// To each of a node's ports.
pub const MAX_CONNECTIONS: usize = 20_000;

/// Each node votes in the catalog's group, and hears from every other.
pub const MAX_NODES: usize = 64;

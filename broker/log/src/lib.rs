//! A node's files: the write-ahead log, partitions' segments, and the real and simulated disks that they run on.
//!
//! Every stored byte is under a checksum, and every file starts with its kind and format version.

pub mod compression;
pub mod disk;
mod error;
pub mod framing;
pub mod latency;
pub mod segments;
pub mod wal;

pub use error::{StorageError, StorageResult};

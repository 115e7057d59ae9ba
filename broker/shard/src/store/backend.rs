//! The store beneath the write-back layers, which is read by key and written only in bulk.

use std::path::Path;

use bytes::Bytes;
use logmill_log::StorageResult;
use logmill_types::changes::KeyRanges;

use super::{Direction, Visitor};

/// Takes a key and its new value, which is `None` for a delete.
pub type EntrySink<'a> = &'a mut dyn FnMut(&[u8], Option<&[u8]>) -> StorageResult<()>;

/// The contents of one frozen layer.
pub struct Flush<'a> {
    /// The ranges to delete. They do not affect the flush's own entries.
    pub deleted: &'a KeyRanges,
    /// The layer's size in memory.
    pub bytes: usize,
    /// Gives the entries to a sink in key order. Meanwhile it may read a key that it has not given yet.
    pub entries: &'a dyn Fn(EntrySink<'_>) -> StorageResult<()>,
}

/// Its methods are those of [`StateStore`](super::StateStore), apart from `ingest`.
pub trait Backend: Send + Sync {
    fn path(&self) -> &Path;
    fn get(&self, key: &[u8]) -> StorageResult<Option<Bytes>>;
    fn visit(&self, from: &[u8], to: &[u8], direction: Direction, visit: Visitor<'_>) -> StorageResult<()>;
    /// Takes one flush at a time. A reader may see only a part of it, since the layer hides those keys until the end.
    fn ingest(&self, flush: Flush<'_>) -> StorageResult<()>;
    fn reclaim(&self, from: &[u8], to: &[u8]) -> StorageResult<()>;
    /// A backend that keeps nothing deleted has nothing to do.
    fn purge(&self) -> StorageResult<()> {
        Ok(())
    }
    fn checkpoint(&self, dir: &Path) -> StorageResult<()>;
}

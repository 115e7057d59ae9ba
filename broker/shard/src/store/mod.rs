//! The state store interface: an ordered key-value store, which is durable only through a checkpoint.

mod backend;
mod memory;
mod rocks;
mod write_back;

use std::path::Path;
use std::sync::Arc;

pub use backend::{Backend, EntrySink, Flush};
use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use logmill_types::changes::ChangeSet;
use logmill_types::codec;
pub use memory::MemoryStores;
pub use rocks::RocksStores;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use write_back::{Flusher, WriteBack};

#[derive(Debug)]
pub enum Write {
    Put(Vec<u8>, Bytes),
    /// Puts a key that the store does not have. If it is deleted before the next flush, it leaves no tombstone.
    Create(Vec<u8>, Bytes),
    Delete(Vec<u8>),
    /// Deletes `from <= key < to`.
    DeleteRange(Vec<u8>, Vec<u8>),
    /// Applies change sets in order, with a prefix before each of their keys. No such prefix may begin with another,
    /// and no key of a put, a create or a delete may begin with one.
    Changes(Vec<u8>, Vec<ChangeSet>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

/// Takes a key and its value, and returns whether it wants the next entry.
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> bool;

pub trait StateStore: Send + Sync {
    fn path(&self) -> &Path;
    fn get(&self, key: &[u8]) -> StorageResult<Option<Bytes>>;
    /// The first `limit` entries with `from <= key < to`.
    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> StorageResult<Vec<(Bytes, Bytes)>>;
    /// Shows `visit` the entries with `from <= key < to`. It must not use the store.
    fn visit(&self, from: &[u8], to: &[u8], direction: Direction, visit: Visitor<'_>) -> StorageResult<()>;
    /// Applies the writes in order. No reader or checkpoint sees only some of them. It waits while the node's write
    /// buffers are full, and fails if an earlier flush has.
    fn write(&self, writes: Vec<Write>) -> StorageResult<()>;
    /// Like `write`, but it neither waits nor does a large merge. If it returns true, [`StateStore::catch_up`] is due.
    fn write_promptly(&self, writes: Vec<Write>) -> StorageResult<bool>;
    /// Does the merges and the waiting that prompt writes have left. It blocks.
    fn catch_up(&self) -> StorageResult<()>;
    /// Frees the space of `from <= key < to`, which has been deleted for good. It blocks.
    fn reclaim(&self, from: &[u8], to: &[u8]) -> StorageResult<()>;
    /// Rewrites the store's files without the keys that have been deleted and the values that have been replaced.
    fn purge(&self) -> StorageResult<()>;
    /// Makes the folder `dir`, holding a synced copy that [`StateStores::open`] can read.
    fn checkpoint(&self, dir: &Path) -> StorageResult<()>;
}

pub trait StateStores: Send + Sync {
    /// Opens the store in `dir`, which exists. An empty folder is an empty store.
    fn open(&self, dir: &Path) -> StorageResult<Arc<dyn StateStore>>;
    /// Opens a checkpoint without changing it.
    fn open_read_only(&self, dir: &Path) -> StorageResult<Arc<dyn StateStore>>;
}

impl dyn StateStore + '_ {
    pub(crate) fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> StorageResult<T> {
        codec::decode(bytes)
            .map_err(|cause| StorageError::state(self.path(), format!("an entry is unreadable: {cause}")))
    }

    pub(crate) fn load<T: DeserializeOwned>(&self, key: &[u8]) -> StorageResult<Option<T>> {
        self.get(key)?.map(|bytes| self.decode(&bytes)).transpose()
    }

    pub(crate) fn scan_prefix(&self, prefix: &[u8]) -> StorageResult<Vec<(Bytes, Bytes)>> {
        self.scan(prefix, &crate::keys::after_prefix(prefix), usize::MAX)
    }

    pub(crate) fn load_all<T: DeserializeOwned>(&self, prefix: &[u8]) -> StorageResult<Vec<T>> {
        self.scan_prefix(prefix)?.iter().map(|(_, bytes)| self.decode(bytes)).collect()
    }
}

pub(crate) fn put<T: Serialize>(key: Vec<u8>, value: &T) -> Write {
    Write::Put(key, codec::encode(value).into())
}

//! Stores the indexes of a shard's partitions, beside the shard's replicated state.
//!
//! An index is derived from one partition's committed records, and each replica derives its own. Apply never reads it.
//! It is in the shard's checkpoints and snapshots, so a replica that restarts or is rebuilt does not begin again.

use std::sync::Arc;

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use logmill_types::PartitionId;
use logmill_types::changes::{Change, ChangeSet};

use crate::store::{Direction, Write, put};
use crate::{IndexList, Partition, Shard, keys};

/// One partition of a replica, through which its indexes are read and written. Hold the lock of `Partition::indexes`.
#[derive(Clone)]
pub struct IndexStore {
    pub shard: Arc<Shard>,
    pub id: PartitionId,
    pub partition: Arc<Partition>,
}

impl IndexStore {
    fn prefix(&self, number: u32) -> Vec<u8> {
        [&keys::partition(keys::INDEX_ENTRIES, self.id)[..], &number.to_be_bytes()].concat()
    }

    pub fn get(&self, number: u32, key: &[u8]) -> StorageResult<Option<Bytes>> {
        self.shard.store()?.get(&[&self.prefix(number), key].concat())
    }

    /// Calls `visit` for the entries with `from <= key < to`, until it returns false. It must not use the shard.
    pub fn visit(
        &self,
        number: u32,
        (from, to): (&[u8], &[u8]),
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> StorageResult<()> {
        let prefix = self.prefix(number);
        let [from, to] = [from, to].map(|key| [&prefix, key].concat());
        self.shard.store()?.visit(&from, &to, direction, &mut |key, value| visit(&key[prefix.len()..], value))
    }

    /// Changes entries. A crash can keep the changes without the position that is saved after them, so making them
    /// again must be harmless.
    pub fn change(&self, number: u32, changes: Vec<(Vec<u8>, Option<Bytes>)>) -> StorageResult<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let changes =
            changes.iter().map(|(key, value)| (&key[..], value.as_deref().map_or(Change::Delete, Change::Put)));
        self.write(vec![Write::Changes(self.prefix(number), vec![ChangeSet::of(changes)])], &[])
    }

    /// Stores the list, and deletes the entries of the indexes with the numbers in `dropped`.
    pub fn save(&self, list: &IndexList, dropped: &[u32]) -> StorageResult<()> {
        let prefixes: Vec<_> = dropped.iter().map(|number| self.prefix(*number)).collect();
        let deletes = prefixes.iter().map(|prefix| Write::DeleteRange(prefix.clone(), keys::after_prefix(prefix)));
        let head = put(keys::partition(keys::INDEX_LISTS, self.id), &(self.id, list));
        self.write(deletes.chain([head]).collect(), &prefixes)
    }

    /// Whether the replica still has this partition. It does not after a delete, or after it has installed a snapshot.
    pub fn is_current(&self) -> bool {
        self.shard.partition(self.id).is_some_and(|current| Arc::ptr_eq(&current, &self.partition))
    }

    /// Writes between two entries of the log. A checkpoint then has every record that its indexes reflect.
    fn write(&self, writes: Vec<Write>, deleted: &[Vec<u8>]) -> StorageResult<()> {
        let mut model = self.shard.model.lock();
        if !model.partitions.get(&self.id).is_some_and(|state| Arc::ptr_eq(&state.partition, &self.partition)) {
            return Err(StorageError::Closed(self.shard.folder.live.clone()));
        }
        model.deleted_prefixes.extend_from_slice(deleted);
        self.shard.store()?.write(writes)
    }
}

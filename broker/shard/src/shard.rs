//! A shard replica: one caller applies entries, takes checkpoints and installs snapshots, while many read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use logmill_types::{CatalogVersion, PartitionId, ShardId};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use crate::checkpoint::Folder;
use crate::commands::Apply;
use crate::model::{Applied, Model};
use crate::store::{StateStore, Write, put};
use crate::{Checkpoint, LogPosition, Outcome, Partition, Prefix, Proposal, RaftState, ShardEnv, Snapshot, keys};

/// A committed log entry.
pub enum Entry {
    Blank,
    /// The group's members, in a form that only the caller reads.
    Membership(Bytes),
    Proposal(Proposal),
}

/// One replica of a shard. Its locks must be taken in the order of the fields.
pub struct Shard {
    id: ShardId,
    pub(crate) folder: Arc<Folder>,
    /// Earlier checkpoints, whose files stay while a transfer reads them. The lock is held during each checkpoint.
    superseded: Mutex<Vec<Weak<Checkpoint>>>,
    /// The lock is held during each apply, so whoever holds it sees the store and the model agree.
    pub(crate) model: Mutex<Model>,
    /// A snapshot of the model's partitions. With it, reading records needs no lock that apply holds.
    pub(crate) partitions: RwLock<BTreeMap<PartitionId, Arc<Partition>>>,
    /// `None` once the replica is closed.
    store: RwLock<Option<Arc<dyn StateStore>>>,
    last_checkpoint: Mutex<Arc<Checkpoint>>,
    /// The last prefix hash of each segment file. A prefix never changes, so a repeated transfer need not reread it.
    pub(crate) hashes: Mutex<BTreeMap<PathBuf, Prefix>>,
    applied: watch::Sender<Option<LogPosition>>,
    catalog_version: watch::Sender<CatalogVersion>,
    outbox_grew: watch::Sender<()>,
    /// The first checkpoint failure. A sync after a failed one could miss lost pages, so no later checkpoint is taken.
    failure: OnceLock<StorageError>,
}

/// Removes a replica's files from `dir`. With `keep_segments`, a later transfer can reuse the intact segments.
pub fn discard(env: ShardEnv, dir: &Path, keep_segments: bool) -> StorageResult<()> {
    Folder::new(env, dir).discard(keep_segments)
}

fn recover(folder: &Arc<Folder>, purged: Option<u64>) -> StorageResult<(Checkpoint, Arc<dyn StateStore>, Model)> {
    let checkpoint = folder.restore(purged)?;
    let blame = |fault| checkpoint.find_damage().unwrap_or(fault);
    let store = folder.env.stores.open(&folder.live).map_err(blame)?;
    let model = Model::load(&folder.env, &*store, &folder.segments).map_err(blame)?;
    folder.remove_unnamed_segments(&*store)?;
    Ok((checkpoint, store, model))
}

impl Shard {
    /// Opens the shard at its last checkpoint. `purged` is the last index that the log has dropped.
    pub fn open(id: ShardId, env: ShardEnv, dir: &Path, purged: Option<u64>) -> StorageResult<Self> {
        let folder = Arc::new(Folder::new(env, dir));
        let (checkpoint, store, model) = recover(&folder, purged)?;
        Ok(Self {
            applied: watch::Sender::new(model.applied.position),
            catalog_version: watch::Sender::new(model.applied.catalog_version),
            outbox_grew: watch::Sender::new(()),
            superseded: Mutex::default(),
            partitions: RwLock::new(model.partition_snapshot()),
            model: Mutex::new(model),
            store: RwLock::new(Some(store)),
            last_checkpoint: Mutex::new(Arc::new(checkpoint)),
            hashes: Mutex::default(),
            failure: OnceLock::new(),
            id,
            folder,
        })
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    pub(crate) fn store(&self) -> StorageResult<MappedRwLockReadGuard<'_, dyn StateStore>> {
        RwLockReadGuard::try_map(self.store.read(), Option::as_deref)
            .map_err(|_| StorageError::Closed(self.folder.live.clone()))
    }

    /// Applies an entry in memory. The caller then sees to [`Shard::upkeep`].
    pub fn apply(&self, position: LogPosition, entry: Entry) -> StorageResult<Outcome> {
        let mut model = self.model.lock();
        let store = self.store()?;
        let mut apply = Apply {
            shard: self.id,
            env: &self.folder.env,
            segments: &self.folder.segments,
            model: &mut model,
            store: &*store,
            position,
            writes: Vec::new(),
            outbox_grew: false,
            partitions_changed: false,
        };
        let outcome = match entry {
            Entry::Blank => Outcome::Done,
            Entry::Membership(members) => {
                apply.writes.push(Write::Put(keys::MEMBERSHIP.to_vec(), members));
                Outcome::Done
            }
            Entry::Proposal(proposal) => apply.command(proposal)?,
        };
        let Apply { mut writes, outbox_grew, partitions_changed, .. } = apply;
        if partitions_changed {
            *self.partitions.write() = model.partition_snapshot();
        }
        model.producers.trim_cache();
        model.applied.position = Some(position);
        writes.push(put(keys::APPLIED.to_vec(), &model.applied));
        model.is_store_behind = store.write_promptly(writes)?;
        let applied = model.applied;
        drop((store, model));

        self.announce(applied);
        self.outbox_grew.send_if_modified(|()| outbox_grew);
        Ok(outcome)
    }

    fn announce(&self, Applied { position, catalog_version, .. }: Applied) {
        self.applied.send_replace(position);
        self.catalog_version.send_if_modified(|known| std::mem::replace(known, catalog_version) != catalog_version);
    }

    /// Makes everything applied so far durable without the log. It blocks the caller, but applies continue.
    pub fn checkpoint(&self) -> StorageResult<Arc<Checkpoint>> {
        let mut superseded = self.superseded.lock();
        self.checkpoint_failure()?;
        drop(self.store()?);
        self.take_checkpoint(&mut superseded).inspect_err(|error| _ = self.failure.set(error.clone()))
    }

    /// Rewrites the state, so that the next checkpoint's files have no deleted key or replaced value. It blocks.
    pub fn purge_state(&self) -> StorageResult<()> {
        self.store()?.purge()
    }

    /// Whether the last checkpoint has removed all earlier ones, which it does unless one is being read.
    pub fn has_one_checkpoint(&self) -> bool {
        self.superseded.lock().is_empty()
    }

    /// Fails if any checkpoint has, even one that nobody waited for.
    pub fn checkpoint_failure(&self) -> StorageResult<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn take_checkpoint(&self, superseded: &mut Vec<Weak<Checkpoint>>) -> StorageResult<Arc<Checkpoint>> {
        let prefixes = self.model.lock().deleted_prefixes.clone();
        prefixes.iter().try_for_each(|from| self.store()?.reclaim(from, &keys::after_prefix(from)))?;
        let copied = self.folder.copy_state(&*self.store()?, &self.last_checkpoint())?;
        let partitions = self.model.lock().all_partitions();
        partitions.iter().try_for_each(|partition| partition.log.sync())?;
        let taken = Arc::new(copied.publish()?);
        superseded.push(Arc::downgrade(&std::mem::replace(&mut *self.last_checkpoint.lock(), taken.clone())));

        superseded.retain(|earlier| earlier.strong_count() > 0);
        let in_use: Vec<_> = superseded.iter().filter_map(Weak::upgrade).chain([taken.clone()]).collect();
        self.folder.remove_checkpoints_but(&in_use.iter().map(Arc::as_ref).collect::<Vec<_>>())?;
        self.model.lock().deleted_prefixes.retain(|prefix| !prefixes.contains(prefix));
        let covered = in_use[0].raft().applied.map(|position| position.index);
        let unnamed: Vec<_> = self.model.lock().deleted.extract_if(.., |(index, _)| Some(*index) <= covered).collect();
        unnamed.iter().try_for_each(|(_, partition)| partition.log.remove_files())?;
        let unnamed: Vec<_> = self.model.lock().retired.extract_if(.., |(index, _)| Some(*index) <= covered).collect();
        unnamed.iter().try_for_each(|(_, segment)| segment.remove(&*self.folder.env.disk, &self.folder.segments))?;
        let names: Vec<_> = unnamed.iter().flat_map(|(_, segment)| segment.file_names()).collect();
        names.iter().for_each(|name| _ = self.hashes.lock().remove(&self.folder.segments.join(name)));
        Ok(taken)
    }

    /// Returns the latest checkpoint. Its files stay for as long as the result is held.
    pub fn last_checkpoint(&self) -> Arc<Checkpoint> {
        self.last_checkpoint.lock().clone()
    }

    /// Whether a checkpoint would free the files of a deleted partition, a retired segment, or a deleted job or index.
    pub fn has_deleted_files(&self) -> bool {
        let is_read = |earlier: &Weak<Checkpoint>| earlier.strong_count() > 0;
        let has_any = |model: &Model| {
            !model.retired.is_empty()
                || !model.deleted_prefixes.is_empty()
                || model.deleted.iter().any(|(_, partition)| partition.log.size() > 0)
        };
        self.superseded.try_lock().is_some_and(|superseded| !superseded.iter().any(is_read))
            && has_any(&self.model.lock())
    }

    /// Replaces the state with a snapshot from a replica that is ahead. A crash leaves the old state or the new one.
    pub fn install(&self, snapshot: &Snapshot) -> StorageResult<()> {
        let mut superseded = self.superseded.lock();
        drop(self.store()?);
        // No write may still be due to a file that the snapshot replaces.
        let partitions = self.model.lock().all_partitions();
        partitions.iter().try_for_each(|partition| partition.log.write_tail())?;
        self.folder.adopt(snapshot, &self.last_checkpoint())?;
        superseded.clear();
        self.hashes.lock().retain(|path, _| snapshot.paths.contains(path));

        self.close_store();
        let (checkpoint, store, model) = recover(&self.folder, None)?;
        let applied = model.applied;
        let mut current = self.model.lock();
        *self.partitions.write() = model.partition_snapshot();
        (*current, *self.store.write(), *self.last_checkpoint.lock()) = (model, Some(store), Arc::new(checkpoint));
        drop(current);
        self.announce(applied);
        self.folder.env.disk.remove(&self.folder.incoming)
    }

    /// Closes the replica. Afterwards it touches no file, even if others still hold a reference to it.
    pub fn close(&self) {
        let _no_checkpoint = self.superseded.lock();
        self.close_store();
    }

    fn close_store(&self) {
        let mut model = self.model.lock();
        self.partitions.write().clear();
        let (closed, store) = (std::mem::take(&mut *model), self.store.write().take());
        drop((model, store));
        closed.all_partitions().iter().for_each(|partition| partition.log.close());
    }

    pub fn raft_state(&self) -> StorageResult<RaftState> {
        let _applying = self.model.lock();
        RaftState::load(&*self.store()?)
    }

    pub fn applied(&self) -> Option<LogPosition> {
        *self.applied.borrow()
    }

    pub fn watch_applied(&self) -> watch::Receiver<Option<LogPosition>> {
        self.applied.subscribe()
    }

    pub fn watch_catalog_version(&self) -> watch::Receiver<CatalogVersion> {
        self.catalog_version.subscribe()
    }

    pub fn watch_outbox(&self) -> watch::Receiver<()> {
        self.outbox_grew.subscribe()
    }
}

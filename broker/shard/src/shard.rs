//! A shard replica as the rest of the node uses it: one caller applies entries, and many read what is committed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::StorageResult;
use logmill_log::disk::Disk;
use logmill_log::segments::RecentBatches;
use logmill_proto::host::EdgeFetch;
use logmill_proto::step::{Signal, TaskProgress};
use logmill_proto::{CatalogVersion, EdgeId, JobId, PartitionId, ShardId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::checkpoint::{Folder, Manifest};
use crate::commands::{Apply, Delivery, put};
use crate::keys::{self, JobPart};
use crate::model::{Applied, Model};
use crate::queue::Queue;
use crate::store::{StateStore, StateStores, Write};
use crate::{LogPosition, Outcome, Partition, Proposal, QueueSpan, TaskSetting};

/// What a node's shards share.
#[derive(Clone)]
pub struct ShardEnv {
    pub disk: Arc<dyn Disk>,
    pub stores: Arc<dyn StateStores>,
    pub recent: Arc<RecentBatches>,
}

/// A committed log entry.
pub enum Entry {
    Blank,
    /// The group's members, in a form that only the caller reads.
    Membership(Bytes),
    Proposal(Proposal),
}

/// How far a shard, or a checkpoint of it, has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RaftState {
    pub applied: Option<LogPosition>,
    pub membership: Option<Bytes>,
}

impl RaftState {
    pub(crate) fn load(store: &dyn StateStore) -> StorageResult<Self> {
        let applied = store.load::<Applied>(keys::APPLIED)?.and_then(|applied| applied.position);
        Ok(Self { applied, membership: store.get(keys::MEMBERSHIP)? })
    }
}

/// What a shard holds, to compare with what the catalog wants.
pub struct Holdings {
    pub version: CatalogVersion,
    pub partitions: Vec<PartitionId>,
    pub tasks: BTreeMap<JobId, TaskSetting>,
}

/// A task's committed progress, with what it has sent and others have yet to release.
#[derive(Clone, Debug, Default)]
pub struct TaskView {
    pub progress: TaskProgress,
    pub edges: BTreeMap<EdgeId, QueueSpan>,
}

pub struct Shard {
    id: ShardId,
    env: ShardEnv,
    folder: Folder,
    store: Arc<dyn StateStore>,
    /// Held through each apply, so that whoever holds it sees the store and the model agree.
    model: Mutex<Model>,
    /// Held through each checkpoint.
    manifest: Mutex<Manifest>,
    applied: watch::Sender<Option<LogPosition>>,
    catalog_version: watch::Sender<CatalogVersion>,
    outbox_grew: watch::Sender<()>,
}

impl Shard {
    /// Returns to the last checkpoint. `purged` is the last index that the log has dropped.
    pub fn open(id: ShardId, env: ShardEnv, dir: &Path, purged: Option<u64>) -> StorageResult<Self> {
        let folder = Folder::new(dir);
        let manifest = folder.restore(&*env.disk, purged)?;
        let blame = |fault| folder.find_damage(&*env.disk, &manifest).unwrap_or(fault);
        let store = env.stores.open(&folder.live).map_err(blame)?;
        let model = Model::load(&env, &*store, &folder.segments).map_err(blame)?;
        folder.remove_unnamed_segments(&*env.disk, &*store)?;
        Ok(Self {
            applied: watch::Sender::new(model.applied.position),
            catalog_version: watch::Sender::new(model.applied.catalog_version),
            outbox_grew: watch::Sender::new(()),
            model: Mutex::new(model),
            manifest: Mutex::new(manifest),
            id,
            env,
            folder,
            store,
        })
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    pub fn apply(&self, position: LogPosition, entry: Entry) -> StorageResult<Outcome> {
        let mut model = self.model.lock();
        let mut apply = Apply {
            shard: self.id,
            env: &self.env,
            segments: &self.folder.segments,
            model: &mut model,
            position,
            writes: Vec::new(),
            outbox_grew: false,
        };
        let outcome = match entry {
            Entry::Blank => Outcome::Done,
            Entry::Membership(members) => {
                apply.writes.push(Write::Put(keys::MEMBERSHIP.to_vec(), members));
                Outcome::Done
            }
            Entry::Proposal(proposal) => apply.command(proposal)?,
        };
        let Apply { mut writes, outbox_grew, .. } = apply;
        model.applied.position = Some(position);
        writes.push(put(keys::APPLIED.to_vec(), &model.applied));
        self.store.write(writes)?;
        let version = model.applied.catalog_version;
        drop(model);

        self.applied.send_replace(Some(position));
        self.catalog_version.send_if_modified(|known| std::mem::replace(known, version) != version);
        self.outbox_grew.send_if_modified(|()| outbox_grew);
        Ok(outcome)
    }

    /// Makes all that is applied durable without the log. Blocks, while applies go on.
    pub fn checkpoint(&self) -> StorageResult<RaftState> {
        let mut manifest = self.manifest.lock();
        *manifest = self.folder.take(&self.env, &*self.store, &manifest, || {
            let model = self.model.lock();
            let live = model.partitions.values().map(|state| &state.partition);
            let partitions: Vec<_> = live.chain(model.deleted.iter().map(|(_, deleted)| deleted)).cloned().collect();
            drop(model);
            partitions.iter().try_for_each(|partition| partition.log.sync())
        })?;

        let covered = manifest.raft.applied.map(|position| position.index);
        let unnamed: Vec<_> = self.model.lock().deleted.extract_if(.., |(index, _)| Some(*index) <= covered).collect();
        unnamed.iter().try_for_each(|(_, partition)| partition.log.remove_files())?;
        Ok(manifest.raft.clone())
    }

    pub fn last_checkpoint(&self) -> RaftState {
        self.manifest.lock().raft.clone()
    }

    /// Whether a checkpoint would free the files of a deleted partition.
    pub fn has_deleted_files(&self) -> bool {
        self.model.lock().deleted.iter().any(|(_, partition)| partition.log.size() > 0)
    }

    pub fn raft_state(&self) -> StorageResult<RaftState> {
        let _applying = self.model.lock();
        RaftState::load(&*self.store)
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

    /// The catalog's rows, in the catalog's group.
    pub fn catalog_rows(&self) -> StorageResult<(CatalogVersion, BTreeMap<String, Bytes>)> {
        let model = self.model.lock();
        let name = |key: &[u8]| String::from_utf8_lossy(&key[keys::CATALOG_ROWS.len()..]).into_owned();
        let rows = self.store.scan_prefix(keys::CATALOG_ROWS)?.into_iter().map(|(key, row)| (name(&key), row));
        Ok((model.applied.catalog_version, rows.collect()))
    }

    pub fn holdings(&self) -> Holdings {
        let model = self.model.lock();
        Holdings {
            version: model.applied.catalog_version,
            partitions: model.partitions.keys().copied().collect(),
            tasks: model.tasks.iter().map(|(job, task)| (*job, task.head.setting)).collect(),
        }
    }

    pub fn partition(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.model.lock().partitions.get(&id).map(|state| state.partition.clone())
    }

    /// How many records jobs wrote for partitions that had been deleted.
    pub fn undeliverable(&self) -> u64 {
        self.model.lock().applied.undeliverable
    }

    pub fn task(&self, job: JobId) -> Option<TaskView> {
        self.model.lock().tasks.get(&job).map(|task| TaskView {
            progress: task.progress.clone(),
            edges: task.edges.iter().map(|(edge, queue)| (*edge, queue.span())).collect(),
        })
    }

    pub fn task_state(&self, job: JobId, key: &[u8]) -> StorageResult<Option<Bytes>> {
        self.store.get(&keys::job_part(job, JobPart::State, key))
    }

    pub fn scan_task_state(
        &self,
        job: JobId,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> StorageResult<Vec<(Bytes, Bytes)>> {
        let [prefix, from, to] = [&[], from, to].map(|key| keys::job_part(job, JobPart::State, key));
        let entries = self.store.scan(&from, &to, limit)?;
        Ok(entries.into_iter().map(|(key, value)| (key.slice(prefix.len()..), value)).collect())
    }

    /// Waits until the edge has a message at `from`, or the task's signal is not `seen`. `None` if the task is gone.
    pub async fn fetch_edge(
        &self,
        job: JobId,
        edge: EdgeId,
        from: u64,
        seen: Signal,
        max_bytes: usize,
    ) -> StorageResult<Option<EdgeFetch>> {
        loop {
            let mut listener = {
                let mut model = self.model.lock();
                let Some(task) = model.tasks.get_mut(&job) else { return Ok(None) };
                let (queue, signal) = (task.edges.get(&edge), task.progress.summary.signal);
                let messages = queue.map_or(Ok(Vec::new()), |queue| queue.read(&*self.store, from, max_bytes))?;
                if !messages.is_empty() || signal != seen {
                    let reaches_end = queue.is_none_or(|queue| from + messages.len() as u64 >= queue.span().end);
                    return Ok(Some(EdgeFetch { messages, signal: reaches_end.then_some(signal) }));
                }
                task.listeners.entry(edge.receiver).or_default().subscribe()
            };
            // An error means that the task was deleted, which the next round finds.
            let _ = listener.changed().await;
        }
    }

    /// What releasing the edge up to `position` would free.
    pub fn edge_bytes_before(&self, job: JobId, edge: EdgeId, position: u64) -> u64 {
        let model = self.model.lock();
        model.tasks.get(&job).and_then(|task| task.edges.get(&edge)).map_or(0, |queue| queue.bytes_before(position))
    }

    /// The size of the job's fullest edge here.
    pub fn edge_backlog(&self, job: JobId) -> u64 {
        let model = self.model.lock();
        let edges = model.tasks.get(&job).into_iter().flat_map(|task| task.edges.values());
        edges.map(|queue| queue.span().bytes).max().unwrap_or(0)
    }

    /// The size of the fullest outbox among those for `receivers`.
    pub fn outbox_backlog(&self, receivers: &[ShardId]) -> u64 {
        let model = self.model.lock();
        receivers
            .iter()
            .filter_map(|shard| model.outboxes.get(shard))
            .map(|queue| queue.span().bytes)
            .max()
            .unwrap_or(0)
    }

    pub fn outbox(&self, receiver: ShardId) -> QueueSpan {
        self.model.lock().outboxes.get(&receiver).map(Queue::span).unwrap_or_default()
    }

    /// The oldest messages for `receiver`, if there are any.
    pub fn next_delivery(&self, receiver: ShardId, max_bytes: usize) -> StorageResult<Option<Delivery>> {
        let model = self.model.lock();
        let Some(queue) = model.outboxes.get(&receiver).filter(|queue| queue.span().bytes > 0) else { return Ok(None) };
        let first = queue.span().first;
        let messages = queue.read(&*self.store, first, max_bytes)?;
        let messages = messages.iter().map(|message| self.store.decode(message)).collect::<StorageResult<_>>()?;
        Ok(Some(Delivery { sender: self.id, first, messages }))
    }
}

//! The part of a shard's state that is also held in memory, and how it is read back from the store.
//!
//! Each stored value repeats the ids in its key, so that keys are never parsed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::StorageResult;
use logmill_log::segments::{PartitionLog, Segment};
use logmill_types::groups::GroupOffset;
use logmill_types::step::{TaskProgress, TaskSummary};
use logmill_types::time::Millis;
use logmill_types::transactions::{Epoch, Participant, SQL_TRANSACTION_PREFIX, Writer};
use logmill_types::{CatalogVersion, EdgeId, JobId, Offset, PartitionId, ProducerId, ShardId, TaskEpoch};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::keys::{self, JobPart};
use crate::producers::Producers;
use crate::queue::Queue;
use crate::store::{StateStore, Write, put};
use crate::upkeep::Unwritten;
use crate::{IndexList, Partition, ShardEnv};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub term: u64,
    pub index: u64,
}

/// The shard's apply progress, which every entry writes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub position: Option<LogPosition>,
    /// The greatest [stamp](logmill_types::stamps) of any entry.
    pub time: Millis,
    pub catalog_version: CatalogVersion,
    /// The number of records that jobs wrote to partitions that had been deleted.
    pub undeliverable: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PartitionHead {
    pub id: PartitionId,
    pub segment_bytes: u64,
    /// If set, an unknown producer may be one that the partition has forgotten.
    pub has_forgotten_producers: bool,
}

pub(crate) struct PartitionState {
    pub head: PartitionHead,
    pub partition: Arc<Partition>,
    pub cleaner_state: CleanerState,
    /// The end of the last batch of any SQL transaction. It is not stored, and begins at the last stable offset.
    pub sql_transactions_end: Offset,
    /// The partition's part of [`Model::unwritten`].
    pub unwritten_bytes: usize,
}

impl PartitionState {
    pub fn open(
        env: &ShardEnv,
        dir: &Path,
        head: PartitionHead,
        cleaner_state: CleanerState,
        (segments, indexes): (Vec<Segment>, IndexList),
    ) -> StorageResult<Self> {
        let log =
            PartitionLog::open(env.disk.clone(), dir, head.id, cleaner_state.start, segments, env.recent.clone())?;
        let partition = Arc::new(Partition::new(log, indexes, cleaner_state.revision));
        Ok(Self { head, partition, cleaner_state, sql_transactions_end: 0, unwritten_bytes: 0 })
    }
}

/// Loads the segments of every partition.
pub(crate) fn load_segments(store: &dyn StateStore) -> StorageResult<Vec<Segment>> {
    let appended = store.load_all(keys::EXTENTS)?.into_iter();
    let appended = appended.map(|(partition, extent)| Segment { partition, extent, rewrite: None });
    Ok(appended.chain(store.load_all(keys::REWRITTEN)?).collect())
}

/// What the catalog wants of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSetting {
    pub revision: CatalogVersion,
    pub running: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TaskHead {
    pub job: JobId,
    pub setting: TaskSetting,
    /// The epoch and number of the only step that can be applied next.
    pub next_step: Option<(TaskEpoch, u64)>,
}

pub(crate) struct TaskState {
    pub head: TaskHead,
    pub progress: TaskProgress,
    pub edges: BTreeMap<EdgeId, Queue>,
    /// For each receiving shard, a channel that wakes its task when this one has new rows or a new watermark status.
    pub listeners: BTreeMap<ShardId, watch::Sender<()>>,
}

impl TaskState {
    pub fn new(head: TaskHead) -> Self {
        Self { head, progress: TaskProgress::default(), edges: BTreeMap::new(), listeners: BTreeMap::new() }
    }

    fn load(store: &dyn StateStore, head: TaskHead, summary: TaskSummary) -> StorageResult<Self> {
        let part = |part| keys::job_part(head.job, part, &[]);
        let mut task = Self::new(head);
        let inputs = store.load_all(&part(JobPart::Inputs))?.into_iter().collect();
        let received = store.load_all(&part(JobPart::Received))?.into_iter().collect();
        task.progress = TaskProgress { inputs, received, summary };
        for (edge, first) in store.load_all(&part(JobPart::Edges))? {
            task.edges.insert(edge, Queue::load(store, keys::edge(head.job, JobPart::EdgeMessages, edge), first)?);
        }
        Ok(task)
    }
}

#[derive(Default)]
pub(crate) struct Model {
    pub applied: Applied,
    pub partitions: BTreeMap<PartitionId, PartitionState>,
    /// Deleted partitions, by the index of the delete. Their files stay until a checkpoint no longer names them.
    pub deleted: Vec<(u64, Arc<Partition>)>,
    /// Segments that retention or compaction retired, by log index. Their files stay until a checkpoint too.
    pub retired: Vec<(u64, Segment)>,
    /// The key prefixes of the deleted jobs and indexes that still take space in the store.
    pub deleted_prefixes: Vec<Vec<u8>>,
    pub unwritten: Unwritten,
    /// Whether the store has left work for [`StateStore::catch_up`].
    pub is_store_behind: bool,
    pub producers: Producers,
    /// The open transactions that this shard's partitions and groups take part in.
    pub ongoing_transactions: BTreeMap<(Participant, ProducerId), OngoingTransaction>,
    /// When each open transaction that this shard coordinates times out.
    pub deadlines: BTreeMap<String, (Epoch, Millis)>,
    pub tasks: BTreeMap<JobId, TaskState>,
    pub outboxes: BTreeMap<ShardId, Queue>,
    /// The number of the next outbox message from each other shard.
    pub delivered: BTreeMap<ShardId, u64>,
}

impl Model {
    /// Returns all partitions, including deleted ones whose files still exist.
    pub fn all_partitions(&self) -> Vec<Arc<Partition>> {
        let live = self.partitions.values().map(|state| &state.partition);
        live.chain(self.deleted.iter().map(|(_, deleted)| deleted)).cloned().collect()
    }

    /// Returns the live partitions, for readers that must not wait for apply.
    pub fn partition_snapshot(&self) -> BTreeMap<PartitionId, Arc<Partition>> {
        self.partitions.iter().map(|(id, state)| (*id, state.partition.clone())).collect()
    }

    pub fn ongoing_transactions(&self, participant: Participant) -> impl Iterator<Item = &OngoingTransaction> {
        let (least, most) = ((participant.clone(), ProducerId(i64::MIN)), (participant, ProducerId(i64::MAX)));
        self.ongoing_transactions.range(least..=most).map(|(_, ongoing)| ongoing)
    }

    /// Publishes a partition's current bounds to its readers.
    pub fn announce(&self, id: PartitionId) {
        let open_since =
            self.ongoing_transactions(Participant::Partition(id)).filter_map(|open| open.first_offset).min();
        self.partitions.get(&id).inspect(|state| state.partition.announce(open_since));
    }

    pub fn load(env: &ShardEnv, store: &dyn StateStore, dir: &Path) -> StorageResult<Self> {
        let mut model = Self { applied: store.load(keys::APPLIED)?.unwrap_or_default(), ..Self::default() };

        let mut segments = BTreeMap::<PartitionId, Vec<Segment>>::new();
        load_segments(store)?
            .into_iter()
            .for_each(|segment| segments.entry(segment.partition).or_default().push(segment));
        let mut cleaner_state: BTreeMap<PartitionId, CleanerState> =
            store.load_all(keys::CLEANER_STATE)?.into_iter().collect();
        for ongoing in store.load_all::<OngoingTransaction>(keys::ONGOING_TRANSACTIONS)? {
            model.ongoing_transactions.insert(ongoing.key(), ongoing);
        }
        model.deadlines = store.load_all(keys::DEADLINES)?.into_iter().collect();
        let mut indexes: BTreeMap<PartitionId, IndexList> = store.load_all(keys::INDEX_LISTS)?.into_iter().collect();
        for head in store.load_all::<PartitionHead>(keys::PARTITIONS)? {
            let contents =
                (segments.remove(&head.id).unwrap_or_default(), indexes.remove(&head.id).unwrap_or_default());
            let cleaner_state = cleaner_state.remove(&head.id).unwrap_or_default();
            let state = PartitionState::open(env, dir, head, cleaner_state, contents)?;
            model.partitions.insert(head.id, state);
            model.announce(head.id);
            if let Some(state) = model.partitions.get_mut(&head.id) {
                state.sql_transactions_end = state.partition.bounds().unwrap_or_default().stable;
            }
        }
        model.producers = Producers::load(store)?;
        for (head, summary) in store.load_all::<(TaskHead, TaskSummary)>(keys::TASKS)? {
            model.tasks.insert(head.job, TaskState::load(store, head, summary)?);
        }
        for (receiver, first) in store.load_all(keys::OUTBOXES)? {
            model.outboxes.insert(receiver, Queue::load(store, keys::outbox_messages(receiver), first)?);
        }
        model.delivered = store.load_all(keys::DELIVERED)?.into_iter().collect();
        Ok(model)
    }
}

/// One participant's part in an open transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OngoingTransaction {
    pub participant: Participant,
    pub writer: Writer,
    pub deadline: Millis,
    /// If the participant is a partition, the offset of the transaction's first record there.
    pub first_offset: Option<Offset>,
    /// If the participant is a group, the offsets that the transaction will commit.
    pub offsets: Vec<StoredOffset>,
}

impl OngoingTransaction {
    pub(crate) fn is_of_sql(&self) -> bool {
        self.writer.id.starts_with(SQL_TRANSACTION_PREFIX)
    }

    pub(crate) fn key(&self) -> (Participant, ProducerId) {
        (self.participant.clone(), self.writer.epoch.producer)
    }

    pub(crate) fn write(&self) -> Write {
        put(keys::ongoing(&self.participant, self.writer.epoch.producer), self)
    }
}

/// What retention and compaction have done to a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CleanerState {
    /// The number of trims and compaction pieces applied so far.
    pub revision: u64,
    pub start: Offset,
    pub compacted: Compacted,
    /// The aborted transactions that ended before this have been forgotten.
    pub(crate) aborted_from: Offset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compacted {
    /// No key has more than one record before this offset.
    pub until: Offset,
    /// Set if tombstones remain. Those before this offset have been their keys' only records since this time.
    pub tombstones: Option<(Offset, Millis)>,
}

/// The last applied log position and the Raft membership of a shard or of a checkpoint.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredOffset {
    pub partition: PartitionId,
    pub at: GroupOffset,
    /// The log index of the offset commit. The later commit wins, whichever transaction ends last.
    pub(crate) index: u64,
}

//! What the rest of the node reads from a shard. All of it is committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::StorageResult;
use logmill_types::batch::Batch;
use logmill_types::step::{EdgeFetch, TaskProgress, WatermarkStatus};
use logmill_types::time::Millis;
use logmill_types::transactions::Participant;
use logmill_types::{CatalogVersion, EdgeId, JobId, Offset, PartitionId, ShardId};
use serde::{Deserialize, Serialize};

use crate::commands::Delivery;
use crate::keys::{self, JobPart};
use crate::model::CleanerState;
use crate::queue::Queue;
use crate::{Partition, QueueSpan, Shard, TaskSetting};

/// What a shard holds, to compare with what the catalog wants.
pub struct Holdings {
    pub version: CatalogVersion,
    pub partitions: Vec<PartitionId>,
    pub tasks: BTreeMap<JobId, TaskSetting>,
}

/// A task's committed progress, and the messages that it has sent and that are not yet released.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskView {
    pub progress: TaskProgress,
    pub edges: BTreeMap<EdgeId, QueueSpan>,
}

/// A partition, with the state that retention and compaction need.
pub struct PartitionView {
    pub partition: Arc<Partition>,
    pub segment_bytes: u64,
    pub cleaner_state: CleanerState,
}

/// What a read of an edge between two tasks found.
#[derive(Debug, Serialize, Deserialize)]
pub enum EdgeRead {
    Fetched(EdgeFetch),
    /// The next message needs this many bytes, which is more than the reader allowed.
    TooLarge(usize),
    /// The message that was asked for has been dropped.
    Released,
    NoTask,
}

impl Shard {
    /// Every stored entry but the log position, the members and the indexes, so that replicas can be compared.
    pub fn all_state(&self) -> StorageResult<Vec<(Bytes, Bytes)>> {
        let mut entries = self.store()?.scan(&[], &[u8::MAX], usize::MAX)?;
        let own = [keys::APPLIED, keys::MEMBERSHIP, keys::INDEX_ENTRIES, keys::INDEX_LISTS];
        entries.retain(|(key, _)| !own.iter().any(|space| key.starts_with(space)));
        Ok(entries)
    }

    /// The catalog's rows, in the catalog's group.
    pub fn catalog_rows(&self) -> StorageResult<(CatalogVersion, BTreeMap<String, Bytes>)> {
        let model = self.model.lock();
        let name = |key: &[u8]| String::from_utf8_lossy(&key[keys::CATALOG_ROWS.len()..]).into_owned();
        let rows = self.store()?.scan_prefix(keys::CATALOG_ROWS)?.into_iter().map(|(key, row)| (name(&key), row));
        Ok((model.applied.catalog_version, rows.collect()))
    }

    pub fn holdings(&self) -> Holdings {
        let model = self.model.lock();
        let partitions = model.partitions.keys().copied().collect();
        let tasks = model.tasks.iter().map(|(job, task)| (*job, task.head.setting)).collect();
        Holdings { version: model.applied.catalog_version, partitions, tasks }
    }

    pub fn partition(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.partitions.read().get(&id).cloned()
    }

    pub fn partition_view(&self, id: PartitionId) -> Option<PartitionView> {
        self.model.lock().partitions.get(&id).map(|state| PartitionView {
            partition: state.partition.clone(),
            segment_bytes: state.head.segment_bytes,
            cleaner_state: state.cleaner_state,
        })
    }

    /// Predicts the offset and the earliest storage time of a batch that is appended now. Returns `None` unless the
    /// batch is new and the partition has no open transaction.
    pub fn foresee_append(&self, id: PartitionId, batch: &Batch) -> Option<(Offset, Millis)> {
        let model = self.model.lock();
        let is_calm = model.ongoing_transactions(Participant::Partition(id)).next().is_none();
        let offset = model.offset_for(&*self.store().ok()?, id, batch).ok()??;
        is_calm.then_some((offset, model.applied.time))
    }

    /// The greatest [stamp](logmill_types::stamps) of any entry.
    pub fn last_stamp(&self) -> Millis {
        self.model.lock().applied.time
    }

    /// Returns the next offset that a job reads, or `start` if it has read none. Returns `None` if it has finished.
    pub fn job_position(&self, job: JobId, id: PartitionId, start: Offset) -> Option<Offset> {
        let model = self.model.lock();
        let Some(progress) = model.tasks.get(&job).map(|task| &task.progress) else { return Some(start) };
        (!progress.summary.finished).then(|| progress.inputs.get(&id).map_or(start, |input| input.position))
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
        self.store()?.get(&keys::job_part(job, JobPart::State, key))
    }

    pub fn scan_task_state(
        &self,
        job: JobId,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> StorageResult<Vec<(Bytes, Bytes)>> {
        let [prefix, from, to] = [&[], from, to].map(|key| keys::job_part(job, JobPart::State, key));
        let entries = self.store()?.scan(&from, &to, limit)?;
        Ok(entries.into_iter().map(|(key, value)| (key.slice(prefix.len()..), value)).collect())
    }

    /// Waits for a message at `from`, or a watermark status other than `seen`. It reads at most `max_bytes`.
    pub async fn fetch_edge(
        &self,
        job: JobId,
        edge: EdgeId,
        from: u64,
        seen: WatermarkStatus,
        max_bytes: usize,
    ) -> StorageResult<EdgeRead> {
        loop {
            let mut listener = {
                let mut model = self.model.lock();
                let Some(task) = model.tasks.get_mut(&job) else { return Ok(EdgeRead::NoTask) };
                let (queue, status) = (task.edges.get(&edge), task.progress.summary.status);
                if queue.is_some_and(|queue| from < queue.span().first) {
                    return Ok(EdgeRead::Released);
                }
                if let Some(cost) = queue.and_then(|queue| queue.cost(from)).filter(|cost| *cost > max_bytes as u64) {
                    return Ok(EdgeRead::TooLarge(cost as usize));
                }
                let messages = queue.map_or(Ok(Vec::new()), |queue| queue.read(&*self.store()?, from, max_bytes))?;
                if !messages.is_empty() || status != seen {
                    let reaches_end = queue.is_none_or(|queue| from + messages.len() as u64 >= queue.span().end);
                    return Ok(EdgeRead::Fetched(EdgeFetch { messages, status: reaches_end.then_some(status) }));
                }
                task.listeners.entry(edge.receiver).or_default().subscribe()
            };
            // An error means that the task was deleted, which the next round finds.
            let _ = listener.changed().await;
        }
    }

    /// The number of the edge's oldest message that has not been released.
    pub fn edge_start(&self, job: JobId, edge: EdgeId) -> Option<u64> {
        Some(self.model.lock().tasks.get(&job)?.edges.get(&edge)?.span().first)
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
        let outboxes = receivers.iter().filter_map(|shard| model.outboxes.get(shard));
        outboxes.map(|queue| queue.span().bytes).max().unwrap_or(0)
    }

    pub fn outbox(&self, receiver: ShardId) -> QueueSpan {
        self.model.lock().outboxes.get(&receiver).map(Queue::span).unwrap_or_default()
    }

    /// The oldest messages for `receiver`, if there are any.
    pub fn next_delivery(&self, receiver: ShardId, max_bytes: usize) -> StorageResult<Option<Delivery>> {
        let model = self.model.lock();
        let Some(queue) = model.outboxes.get(&receiver).filter(|queue| queue.span().bytes > 0) else { return Ok(None) };
        let first = queue.span().first;
        let messages = queue.read(&*self.store()?, first, max_bytes)?;
        let messages = messages.iter().map(|message| self.store()?.decode(message)).collect::<StorageResult<_>>()?;
        Ok(Some(Delivery { sender: self.id(), first, messages }))
    }
}

//! The broker's interface to a running task. It is the processor's only access to its shard and to the broker.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use logmill_types::batch::StoredBatch;
use logmill_types::memory::{Account, CacheShare, Reservation};
use logmill_types::registry::Registry;
use logmill_types::step::{EdgeFetch, Step, TaskProgress, ViewWatermark, WatermarkStatus};
use logmill_types::time::Millis;
use logmill_types::{Bounds, EdgeId, Offset, PartitionId, Result, TaskEpoch};
use serde::{Deserialize, Serialize};

pub type Pending<T> = BoxFuture<'static, Result<T>>;

/// Reads a task's committed state, which is an ordered key-value store.
pub trait StateReader: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// Returns the first `limit` entries with `from <= key < to`.
    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<(Bytes, Bytes)>>;
}

pub enum BoundedRead {
    Batches(Vec<StoredBatch>),
    /// The next batch has this many bytes, which is more than the reader has memory for.
    TooLarge(usize),
}

/// The kind of backpressure that stops a task from taking more input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pressure {
    None,
    /// Another task is behind. This task stops reading its topics, but still accepts rows from other tasks.
    Edge,
    /// Output for another shard has piled up. All input waits.
    Outbox,
    /// A disk is low on space, and the remainder is reserved for producers. All input waits.
    Disk,
}

/// A batch that is about to be proposed. A task can process it speculatively and commit the step in the same entry.
pub struct Offer {
    pub partition: PartitionId,
    /// The plain batch, with the offsets and time that it will get unless another append comes first.
    pub stored: StoredBatch,
    /// Submits the speculative step. Dropping it declines the offer.
    pub seat: Seat,
}

/// Proposes a step like `TaskHost::propose`. The step is applied only if the batch is appended as it was offered.
pub type Seat = Box<dyn FnOnce(Step) -> Pending<Pending<()>> + Send>;

/// What one operator has done since its task started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OperatorWork {
    pub rows: u64,
    pub nanos: u64,
}

/// A permit to process backlog. Dropping it frees the slot.
pub type BackfillPermit = Box<dyn Send + Sync>;

pub trait TaskHost: StateReader {
    fn now(&self) -> Millis;

    /// Commits a start entry, which fences every earlier epoch, and returns once it is applied here.
    fn start(&self) -> Pending<(TaskEpoch, TaskProgress)>;

    /// Proposes a step. The outer future resolves once it is queued behind earlier steps, the inner once it is applied.
    fn propose(&self, step: Step) -> Pending<Pending<()>>;

    /// Reports, after a step, how many records the task has ever read and what each operator has done.
    fn note_work(&self, read: u64, operators: &[OperatorWork]);

    /// Waits for a batch to process speculatively. Batches are offered only while the task awaits this future.
    fn next_offer(&self) -> BoxFuture<'static, Offer>;

    /// Waits until the node can spare a thread for backlog. Returns `None` if there is no live traffic to protect.
    fn backfill_permit(&self) -> BoxFuture<'static, Option<BackfillPermit>>;

    /// Resolves once a client is waiting for the job. The task should then flush any output that it has buffered.
    fn hurried(&self) -> BoxFuture<'static, ()>;

    fn bounds(&self, partition: PartitionId) -> Result<Bounds>;

    /// Resolves once the partition's bounds meet the condition.
    fn wait_for(&self, partition: PartitionId, condition: Box<dyn Fn(Bounds) -> bool + Send>) -> Pending<()>;

    /// Waits for the watermark of the partition's view to pass `seen`. Returns it and the offset from which it holds.
    fn watch_view(&self, partition: PartitionId, seen: Millis) -> Pending<(ViewWatermark, Offset)>;

    /// Resolves to a time later than `after`, once the task has been given the rows of all records stored before that.
    fn processed_before(&self, after: Millis) -> Pending<Millis>;

    /// Reads as [`crate::Broker::read`] does, unless the first batch has more than `batch_bytes`.
    fn read_bounded(
        &self,
        partition: PartitionId,
        from: Offset,
        max_bytes: usize,
        batch_bytes: usize,
    ) -> Pending<BoundedRead>;

    /// Resolves once the edge has a message at `from`, or the sender's watermark status differs from `seen`.
    ///
    /// An unusually large message comes with the memory that was reserved for it.
    fn fetch_edge(&self, edge: EdgeId, from: u64, seen: WatermarkStatus) -> Pending<(EdgeFetch, Option<Reservation>)>;

    /// Tells the sender that the messages before `position` are committed here, so it can delete them.
    fn release_edge(&self, edge: EdgeId, position: u64);

    /// Returns this node's copy of the schema registry, which may be stale.
    fn registry(&self) -> Arc<Registry>;

    /// Returns a registry that has every schema registered before the call.
    fn fresh_registry(&self) -> Pending<Arc<Registry>>;

    fn pressure(&self) -> Pressure;

    /// Resolves once the pressure is no longer `seen`.
    fn pressure_changed(&self, seen: Pressure) -> Pending<()>;

    /// Returns the memory account that all of the node's tasks share for their steps.
    fn step_memory(&self) -> Account;

    /// Returns a new share of the node's cache for decoded state.
    fn cache_share(&self) -> CacheShare;
}

//! What a task is given. Through it the processor reaches its shard, and it knows nothing else of the broker.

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

/// A task's committed state: bytes under ordered keys.
pub trait StateReader: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// The first `limit` entries with `from <= key < to`.
    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<(Bytes, Bytes)>>;
}

pub enum BoundedRead {
    Batches(Vec<StoredBatch>),
    /// The next batch has this many bytes, which is more than the reader has memory for.
    TooLarge(usize),
}

/// What keeps a task from taking more input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pressure {
    None,
    /// Another task is behind. Records wait in their topic, while rows from other tasks are still taken.
    Edge,
    /// Output for another shard has piled up. All input waits.
    Outbox,
    /// A disk is running low, and what is left is for producers. All input waits.
    Disk,
}

/// A batch that is about to be proposed. A step that is made from it can be committed in the same entry.
pub struct Offer {
    pub partition: PartitionId,
    /// Plain, and with the offsets and the time that it will have unless something comes between.
    pub stored: StoredBatch,
    /// To drop it declines the offer.
    pub seat: Seat,
}

/// As [`TaskHost::propose`]. The step is applied only if the batch is appended as it was offered.
pub type Seat = Box<dyn FnOnce(Step) -> Pending<Pending<()>> + Send>;

/// Leave to work on a backlog, until it is dropped.
pub type BackfillPermit = Box<dyn Send + Sync>;

pub trait TaskHost: StateReader {
    fn now(&self) -> Millis;

    /// Commits a start entry, which fences every earlier epoch, and returns once it is applied here.
    fn start(&self) -> Pending<(TaskEpoch, TaskProgress)>;

    /// Resolves once the step is queued behind the earlier ones, to a future that resolves once it is applied.
    fn propose(&self, step: Step) -> Pending<Pending<()>>;

    /// Batches are offered to a task only while it waits for this.
    fn next_offer(&self) -> BoxFuture<'static, Offer>;

    /// Waits until the node can spare a thread for a backlog. `None` if no live records need sparing.
    fn backfill_permit(&self) -> BoxFuture<'static, Option<BackfillPermit>>;

    /// Resolves once somebody is waiting for the job, so that it should hold nothing back.
    fn hurried(&self) -> BoxFuture<'static, ()>;

    fn bounds(&self, partition: PartitionId) -> Result<Bounds>;

    /// Resolves once the partition's bounds meet the condition.
    fn wait_for(&self, partition: PartitionId, condition: Box<dyn Fn(Bounds) -> bool + Send>) -> Pending<()>;

    /// Resolves once the view that the partition belongs to has a watermark past `seen`. It holds from the offset on.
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

    /// Resolves once the edge has a message at `from`, or the sender's signal is no longer `seen`.
    ///
    /// An unusually large message comes with the memory that was reserved for it.
    fn fetch_edge(&self, edge: EdgeId, from: u64, seen: WatermarkStatus) -> Pending<(EdgeFetch, Option<Reservation>)>;

    /// Tells the sender that the messages before `position` are committed here, and can go.
    fn release_edge(&self, edge: EdgeId, position: u64);

    /// As this node last heard it.
    fn registry(&self) -> Arc<Registry>;

    /// With every schema that was registered before the call.
    fn fresh_registry(&self) -> Pending<Arc<Registry>>;

    fn pressure(&self) -> Pressure;

    /// Resolves once the pressure is no longer `seen`.
    fn pressure_changed(&self, seen: Pressure) -> Pending<()>;

    /// The memory for the steps of all of the node's tasks.
    fn step_memory(&self) -> Account;

    /// A new share of the node's memory for decoded state.
    fn cache_share(&self) -> CacheShare;
}

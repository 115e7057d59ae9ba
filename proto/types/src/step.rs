//! A step: what a task read, how its state changed and what it wrote, as one log entry.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::time::{BEGINNING, END, LOADED, Millis, UNTIMED};
use crate::{EdgeId, Error, JobId, Offset, PartitionId, Result, ShardId, TaskEpoch, codec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobId,
    pub epoch: TaskEpoch,
    /// Counts from 0 in each epoch. Apply refuses any but the next.
    pub number: u64,
    /// Only those that changed.
    pub inputs: Vec<(PartitionId, InputProgress)>,
    /// How many messages of each edge have been taken in. Only those that changed.
    pub received: Vec<(EdgeId, u64)>,
    pub summary: TaskSummary,
    pub state: Vec<StateChange>,
    /// Rows for other tasks.
    pub sent: Vec<(EdgeId, Bytes)>,
    pub outputs: Vec<Output>,
}

impl Step {
    /// About as much as it takes in the log.
    pub fn size(&self) -> usize {
        self.state.iter().map(StateChange::size).sum::<usize>()
            + self.sent.iter().map(|(_, rows)| rows.len()).sum::<usize>()
            + self.outputs.iter().map(|output| output.batch.size()).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StateChange {
    Put(Bytes, Bytes),
    Delete(Bytes),
}

impl StateChange {
    fn size(&self) -> usize {
        match self {
            Self::Put(key, value) => key.len() + value.len(),
            Self::Delete(key) => key.len(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub partition: PartitionId,
    /// Named here because apply reads no catalog. Output for another shard goes in the outbox.
    pub shard: ShardId,
    pub batch: Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputProgress {
    /// The next offset to read.
    pub position: Offset,
    /// The watermark that the partition's own records give.
    pub from_records: Millis,
    /// The watermark that it was raised to while it was quiet, or at its stop offset.
    pub floor: Millis,
    pub quiet: bool,
}

impl InputProgress {
    pub fn starting_at(position: Offset) -> Self {
        Self { position, from_records: BEGINNING, floor: BEGINNING, quiet: false }
    }

    pub fn watermark(&self) -> Millis {
        self.from_records.max(self.floor)
    }
}

/// What a task tells the others about time in its input partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkStatus {
    /// The least watermark.
    pub watermark: Millis,
    /// The least watermark among the partitions that are not quiet.
    pub least_active: Millis,
    /// The greatest watermark that records gave.
    pub greatest: Millis,
}

impl Default for WatermarkStatus {
    fn default() -> Self {
        Self { watermark: BEGINNING, least_active: BEGINNING, greatest: BEGINNING }
    }
}

impl WatermarkStatus {
    pub fn merge(self, other: Self) -> Self {
        Self {
            watermark: self.watermark.min(other.watermark),
            least_active: self.least_active.min(other.least_active),
            greatest: self.greatest.max(other.greatest),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub processed: u64,
    pub late: u64,
    pub rejected: u64,
    pub written: u64,
    pub errors: u64,
}

/// The small part of a task's progress, which each step writes whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSummary {
    pub signal: WatermarkStatus,
    pub counts: Counts,
    pub state_bytes: u64,
    /// The least watermark that releases output which the task holds.
    pub next_output_at: Option<Millis>,
    /// When and why.
    pub last_rejected: Option<(Millis, String)>,
    /// All input up to the stop offsets is processed, and every timer has fired.
    pub finished: bool,
}

impl TaskSummary {
    pub fn merge(self, other: Self) -> Self {
        let (own, theirs) = (self.counts, other.counts);
        Self {
            signal: self.signal.merge(other.signal),
            counts: Counts {
                read: own.read + theirs.read,
                processed: own.processed + theirs.processed,
                late: own.late + theirs.late,
                rejected: own.rejected + theirs.rejected,
                written: own.written + theirs.written,
                errors: own.errors + theirs.errors,
            },
            state_bytes: self.state_bytes + other.state_bytes,
            next_output_at: self.next_output_at.into_iter().chain(other.next_output_at).min(),
            last_rejected: self.last_rejected.max(other.last_rejected),
            finished: self.finished && other.finished,
        }
    }
}

/// A task as its committed steps have left it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskProgress {
    pub inputs: BTreeMap<PartitionId, InputProgress>,
    pub received: BTreeMap<EdgeId, u64>,
    pub summary: TaskSummary,
}

/// The key in a sink's state of why its destination takes nothing, while that is so.
pub const TROUBLE_KEY: &[u8] = &[0xff; 6];

/// How far the windows of a view have come in one task. A step stores it beside the rows that it vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewWatermark {
    /// No row that the task has yet to write has an earlier event time.
    pub watermark: Millis,
    /// How far event time itself had come. The end of an open window lies ahead of that.
    pub reached: Millis,
    /// The watermark of the view's own job at which that next changes.
    pub next_at: Millis,
}

impl ViewWatermark {
    /// No operator has this id.
    pub const STATE_KEY: &[u8] = &[0xff; 5];
    pub const FIRST: Self = Self { watermark: BEGINNING, reached: BEGINNING, next_at: LOADED + 1 };
    /// No more rows will come.
    pub const LAST: Self = Self { watermark: UNTIMED, reached: BEGINNING, next_at: END };

    pub fn decode(stored: Option<Bytes>) -> Result<Self> {
        let decoded = stored.map_or(Ok(Self::FIRST), |stored| codec::decode(&stored));
        decoded.map_err(|cause| Error::internal(format!("a view's watermark cannot be read: {cause}")))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EdgeFetch {
    pub messages: Vec<Bytes>,
    /// Present only if `messages` reach the edge's end, so that a watermark never overtakes rows.
    pub signal: Option<WatermarkStatus>,
}

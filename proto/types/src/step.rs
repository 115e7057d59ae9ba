//! A step is a task's unit of commit: its input progress, state changes and output, stored as one log entry.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::changes::ChangeSet;
use crate::time::{BEGINNING, END, LOADED, Millis, UNTIMED};
use crate::{EdgeId, Error, JobId, Offset, PartitionId, Result, ShardId, TaskEpoch, codec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobId,
    pub epoch: TaskEpoch,
    /// The step's number, counted from 0 in each epoch. The shard refuses any step but the next.
    pub number: u64,
    /// The progress of each input partition that changed in this step.
    pub inputs: Vec<(PartitionId, InputProgress)>,
    /// The number of messages consumed from each edge, for the edges that changed in this step.
    pub received: Vec<(EdgeId, u64)>,
    pub summary: TaskSummary,
    /// The changes to the task's state, in the order in which they apply.
    pub state: Vec<ChangeSet>,
    /// Rows for other tasks.
    pub sent: Vec<(EdgeId, Bytes)>,
    pub outputs: Vec<Output>,
}

impl Step {
    /// Estimates the step's size in the log.
    pub fn size(&self) -> usize {
        self.buffers().map(Bytes::len).sum()
    }

    /// The buffers that hold nearly all of the step's bytes, in the order in which they are encoded.
    pub fn buffers(&self) -> impl Iterator<Item = &Bytes> {
        let (state, sent) = (self.state.iter().map(ChangeSet::bytes), self.sent.iter().map(|(_, rows)| rows));
        state.chain(sent).chain(self.outputs.iter().map(|output| output.batch.bytes()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub partition: PartitionId,
    /// The partition's shard, given here because apply cannot read the catalog. Remote output goes to the outbox.
    pub shard: ShardId,
    pub batch: Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputProgress {
    /// The next offset to read.
    pub position: Offset,
    /// The watermark derived from the partition's own records.
    pub from_records: Millis,
    /// The value that the watermark was raised to while the partition was idle, or at its stop offset.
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

/// The watermarks of a task's input partitions, which it reports to the job's other tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkStatus {
    /// The minimum watermark of all partitions.
    pub watermark: Millis,
    /// The minimum watermark of the partitions that are not idle.
    pub least_active: Millis,
    /// The maximum watermark that was derived from records.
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

/// The small part of a task's progress, which every step stores in full.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSummary {
    #[serde(rename = "signal")]
    pub status: WatermarkStatus,
    pub counts: Counts,
    pub state_bytes: u64,
    /// The lowest watermark at which the task will emit output that it is holding back.
    pub next_output_at: Option<Millis>,
    /// The time and the reason of the most recent rejection of a record.
    pub last_rejected: Option<(Millis, String)>,
    /// All input up to the stop offsets is processed, and every timer has fired.
    pub finished: bool,
}

impl TaskSummary {
    pub fn merge(self, other: Self) -> Self {
        let (own, theirs) = (self.counts, other.counts);
        Self {
            status: self.status.merge(other.status),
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

/// A task's progress as of its last committed step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskProgress {
    pub inputs: BTreeMap<PartitionId, InputProgress>,
    pub received: BTreeMap<EdgeId, u64>,
    pub summary: TaskSummary,
}

/// The key under which a sink's state holds the reason why its destination is refusing rows, while that lasts.
pub const TROUBLE_KEY: &[u8] = &[0xff; 6];

/// The output watermark of a view in one task. A step stores it together with the rows that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewWatermark {
    /// No row that the task has yet to write has an earlier event time.
    pub watermark: Millis,
    /// The event time that had actually been reached. The end of an open window is later than this.
    pub reached: Millis,
    /// The watermark of the view's own job at which this value next changes.
    pub next_at: Millis,
}

impl ViewWatermark {
    /// The state key under which the watermark is stored. It cannot collide with an operator's id.
    pub const STATE_KEY: &[u8] = &[0xff; 5];
    pub const FIRST: Self = Self { watermark: BEGINNING, reached: BEGINNING, next_at: LOADED + 1 };
    /// The final watermark, after which no more rows will come.
    pub const LAST: Self = Self { watermark: UNTIMED, reached: BEGINNING, next_at: END };

    pub fn decode(stored: Option<Bytes>) -> Result<Self> {
        let decoded = stored.map_or(Ok(Self::FIRST), |stored| codec::decode(&stored));
        decoded.map_err(|cause| Error::internal(format!("a view's watermark cannot be read: {cause}")))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EdgeFetch {
    pub messages: Vec<Bytes>,
    /// The sender's watermarks. They are set only if `messages` reach the edge's end, so they never overtake rows.
    pub status: Option<WatermarkStatus>,
}

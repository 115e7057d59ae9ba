//! The catalog's entry for a job, with its inputs and run state.

use std::sync::Arc;

use logmill_types::jobs::EngineKind;
use logmill_types::time::{Millis, format_time};
use logmill_types::units::parse_time;
use logmill_types::{CatalogVersion, JobId, Offset, PartitionId, Result, ShardId, TopicId};
use serde::{Deserialize, Serialize};

use crate::history::Event;
use crate::{Program, Table, Topic};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    /// The catalog version that last changed the job. Its tasks start once every shard knows that version.
    pub revision: CatalogVersion,
    pub program: Program,
    pub inputs: Vec<JobInput>,
    pub output_topic: String,
    /// The tables that the job reads or writes. They cannot be dropped while the job exists.
    pub tables: Vec<String>,
    /// A key belongs to the task on `owners[hash % owners.len()]`.
    pub owners: Vec<ShardId>,
    pub state: JobState,
    /// The `JobFailure::culprit` of each failure that `job resume --skip` has skipped.
    pub skipped: Vec<String>,
    /// The shards that hold input partitions but own no keys. Their tasks only read.
    pub readers: Vec<ShardId>,
    /// The original number of owners, if it has changed since. It keeps each key's output in the same partition.
    #[serde(rename = "lanes")]
    pub key_groups: Option<u32>,
    /// The configuration of the engine's `Router`, if the job took over a view that partitioned its keys differently.
    pub routing: Option<String>,
    pub hold: Option<Hold>,
    /// The job's events, oldest first.
    pub history: Vec<Event>,
    /// If several definitions produced the output, the highest watermark that records gave before the latest one began.
    pub mixed_until: Option<Millis>,
    /// The user whose rights the job runs with. `None` means an administrator's rights.
    pub runs_as: Option<String>,
}

impl Job {
    pub fn key_groups(&self) -> u32 {
        self.key_groups.unwrap_or(self.owners.len() as u32)
    }

    /// Whether each key's output partition is on the shard that owns the key.
    pub fn writes_at_home(&self, output: &Topic) -> bool {
        self.key_groups() as usize == self.owners.len()
            && self.routing.is_none()
            && output.placement.starts_with(&self.owners)
    }

    pub fn has_running_tasks(&self) -> bool {
        self.hold.as_ref().map_or(self.state == JobState::Running, |hold| *hold != Hold::Frozen)
    }

    /// Whether the job writes outside the cluster. A sink's `output_topic` is the topic of its rejected records.
    pub fn is_sink(&self) -> bool {
        self.program.engine == EngineKind::Sink
    }

    /// Whether the job is a SQL job that calls no function of a user's.
    pub fn runs_only_sql(&self) -> bool {
        self.program.engine == EngineKind::Sql && self.program.requirements.modules.is_empty()
    }

    pub fn late_topic(&self) -> String {
        format!("{}.late", self.name)
    }

    pub fn rejected_topic(&self) -> String {
        format!("{}.rejected", self.name)
    }

    /// Returns the job's output, late and rejected topics in that order, followed by any side outputs.
    pub fn topics_written(&self) -> Vec<String> {
        let own = [self.output_topic.clone(), self.late_topic(), self.rejected_topic()];
        own.into_iter().chain(self.program.requirements.side_outputs.iter().cloned()).collect()
    }

    /// Returns the shards that run the job's tasks, sorted.
    pub fn task_shards(&self) -> Vec<ShardId> {
        let mut shards = [&self.owners[..], &self.readers].concat();
        shards.sort_unstable();
        shards.dedup();
        shards
    }

    pub fn is_finishing(&self) -> bool {
        self.inputs.iter().all(|input| input.stop.is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobInput {
    pub topic: String,
    /// The first offset to read in each partition.
    pub start: Vec<Offset>,
    /// The offset at which to stop in each partition. `job finish` sets it.
    pub stop: Option<Vec<Offset>>,
}

impl JobInput {
    /// Extends the offsets to added partitions. The job reads those from the start, or not at all if it is finishing.
    pub fn cover(&mut self, partitions: u32) {
        std::iter::once(&mut self.start)
            .chain(&mut self.stop)
            .for_each(|offsets| offsets.resize(partitions as usize, 0));
    }
}

/// A job's `start` option, which says where it begins to read its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    #[default]
    Earliest,
    /// Starts at the end of the input. The time records when the option was resolved.
    Latest(Millis),
    At(Millis),
}

impl Start {
    pub fn parse(text: &str, now: Millis) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest(now)),
            _ => parse_time(text, now).map(Self::At),
        }
    }
}

impl std::fmt::Display for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest(time) => write!(f, "latest ({})", format_time(time)),
            Self::At(time) => f.write_str(&format_time(time)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Paused,
    Failed(JobFailure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobFailure {
    pub reason: String,
    /// The record or result row that caused the failure, if skipping it can help.
    pub culprit: Option<String>,
    /// Whether the job's user lost a right that the job needs. In that case `reason` quotes no record.
    #[serde(default)]
    pub is_lost_right: bool,
}

impl JobFailure {
    /// The prefix of a culprit that is a result row. A row's skip covers one failure, but a record's skip is permanent.
    pub const RESULT_ROW: &str = "the row with key ";

    pub fn new(reason: impl Into<String>, culprit: Option<String>) -> Self {
        Self { reason: reason.into(), culprit, is_lost_right: false }
    }
}

/// The position up to which a draining task reads a partition, and the minimum watermark (`floor`) it has there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadTarget {
    pub partition: PartitionId,
    pub position: Offset,
    pub floor: Millis,
}

/// A restriction that an operation puts on a job's tasks. It overrides the job's own state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    /// The tasks finish their in-flight work and read no further than these targets.
    Draining(Vec<ReadTarget>),
    /// The tasks do not run. The operation may commit steps on their behalf.
    Frozen,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewJob {
    pub name: String,
    pub program: Program,
    /// There must be at least one input, and no two may share a topic.
    pub inputs: Vec<JobInput>,
    /// The tables as they were when the job was planned. If one has changed since, the job is refused.
    pub tables: Vec<Arc<Table>>,
    /// Each topic that the job reads or takes over, with its id at planning time (`None` if absent). It must match too.
    pub topics: Vec<(String, Option<TopicId>)>,
    pub output: JobOutput,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobOutput {
    /// The job writes a new table and topic, both named after it.
    View {
        definition: String,
        keyed: bool,
    },
    Topic(String),
    /// The job is a sink and writes outside the cluster.
    Outside,
}

//! A job, with its inputs and its state.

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
    /// The version that last changed it. Its tasks start once every shard knows that version.
    pub revision: CatalogVersion,
    pub program: Program,
    pub inputs: Vec<JobInput>,
    pub output_topic: String,
    /// The tables that it reads or writes, which cannot be dropped before it.
    pub tables: Vec<String>,
    /// A key belongs to the task on `owners[hash % owners.len()]`.
    pub owners: Vec<ShardId>,
    pub state: JobState,
    /// The failures that `job resume --skip` has passed, by [`JobFailure::culprit`].
    pub skipped: Vec<String>,
    /// The shards that hold some of its input and own no key. Their tasks only read.
    pub readers: Vec<ShardId>,
    /// How many owners it began with, if it has had another number since. A key's output keeps its partition.
    #[serde(rename = "lanes")]
    pub key_groups: Option<u32>,
    /// For its engine's [`logmill_engine::migration::Router`], if it took over a view that spread its keys in another way.
    pub routing: Option<String>,
    pub hold: Option<Hold>,
    /// Oldest first.
    pub history: Vec<Event>,
    /// Set if its output came from several definitions: the greatest watermark that a record gave before the last.
    pub mixed_until: Option<Millis>,
    /// The user whose rights it has. `None` is an administrator.
    pub runs_as: Option<String>,
}

impl Job {
    pub fn key_groups(&self) -> u32 {
        self.key_groups.unwrap_or(self.owners.len() as u32)
    }

    /// Whether each key's output is on its owner's shard.
    pub fn writes_at_home(&self, output: &Topic) -> bool {
        self.key_groups() as usize == self.owners.len()
            && self.routing.is_none()
            && output.placement.starts_with(&self.owners)
    }

    pub fn has_running_tasks(&self) -> bool {
        self.hold.as_ref().map_or(self.state == JobState::Running, |hold| *hold != Hold::Frozen)
    }

    /// It writes outside the cluster, and its `output_topic` is that of its rejected records.
    pub fn is_sink(&self) -> bool {
        self.program.engine == EngineKind::Sink
    }

    pub fn late_topic(&self) -> String {
        format!("{}.late", self.name)
    }

    pub fn rejected_topic(&self) -> String {
        format!("{}.rejected", self.name)
    }

    /// Its output, its late and its rejected records, and then any side outputs.
    pub fn topics_written(&self) -> Vec<String> {
        let own = [self.output_topic.clone(), self.late_topic(), self.rejected_topic()];
        own.into_iter().chain(self.program.requirements.side_outputs.iter().cloned()).collect()
    }

    /// The shards that run one of its tasks, in order.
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
    /// Set by `job finish`.
    pub stop: Option<Vec<Offset>>,
}

impl JobInput {
    /// A partition that was added later is read from its start, and not at all once the job is finishing.
    pub fn cover(&mut self, partitions: u32) {
        std::iter::once(&mut self.start)
            .chain(&mut self.stop)
            .for_each(|offsets| offsets.resize(partitions as usize, 0));
    }
}

/// The option `start` of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    #[default]
    Earliest,
    /// With when that was.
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
    /// The record or result row at fault, if skipping one can help.
    pub culprit: Option<String>,
    /// The job's user lost a right that the job needs. Such a reason quotes no record.
    #[serde(default)]
    pub is_lost_right: bool,
}

impl JobFailure {
    /// The culprit of a result row begins with this. To skip it passes one failure, where a record is passed for good.
    pub const RESULT_ROW: &str = "the row with key ";

    pub fn new(reason: impl Into<String>, culprit: Option<String>) -> Self {
        Self { reason: reason.into(), culprit, is_lost_right: false }
    }
}

/// How far to read a partition, and the least watermark that it then has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadTarget {
    pub partition: PartitionId,
    pub position: Offset,
    pub floor: Millis,
}

/// What an operation asks of a job's tasks, whatever the job's own state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    /// They finish the work that they have begun, and read no further than this.
    Draining(Vec<ReadTarget>),
    /// They do not run. The operation may take steps in their place.
    Frozen,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewJob {
    pub name: String,
    pub program: Program,
    /// At least one, and each of another topic.
    pub inputs: Vec<JobInput>,
    /// The tables as they were when the job was planned. If one has changed since, the job is refused.
    pub tables: Vec<Arc<Table>>,
    /// Likewise each topic that it reads or takes over, or `None` if there was no topic of that name.
    pub topics: Vec<(String, Option<TopicId>)>,
    pub output: JobOutput,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobOutput {
    /// A new table and topic, with the job's name.
    View {
        definition: String,
        keyed: bool,
    },
    Topic(String),
    /// A sink's.
    Outside,
}

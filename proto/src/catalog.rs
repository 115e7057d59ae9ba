//! The catalog's entries, and the changes that can be asked of it.
//!
//! Entries are stored as JSON, so a later version can add a field that has a default.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::access::{User, UserChange};
use crate::limits::MAX_BATCH_BYTES;
use crate::nodes::{Abilities, Node, NodeChange};
use crate::operation::{Event, Hold, Operation, OperationChange, Signature};
use crate::registry::{Edit, Registry};
use crate::time::{Millis, format_time, parse_time};
use crate::topic_config::{BATCH_BYTES, POLICY, SEGMENT_BYTES};
use crate::transfer::{Transfer, TransferChange};
use crate::{
    CatalogVersion, Error, ErrorKind, JobId, NodeId, Offset, PartitionId, RequestId, Result, ShardId, TopicId, units,
};

pub const AUDIT_TOPIC: &str = "_logmill.audit";

/// The catalog at one version.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub version: CatalogVersion,
    /// The greatest id given to a topic or a job. A lower one that is absent here has been deleted.
    pub last_id: u64,
    pub topics: BTreeMap<String, Arc<Topic>>,
    /// By [`fold_case`] of the name.
    pub tables: BTreeMap<String, Arc<Table>>,
    /// By [`fold_case`] of the name.
    pub jobs: BTreeMap<String, Arc<Job>>,
    /// One that has ended stays for a while, with its outcome.
    pub operations: BTreeMap<RequestId, Arc<Operation>>,
    pub nodes: BTreeMap<NodeId, Arc<Node>>,
    /// For each shard, the nodes that should hold it. The first should lead it.
    pub replicas: Vec<Vec<NodeId>>,
    /// Of the nodes that have announced theirs.
    pub abilities: BTreeMap<NodeId, Arc<Abilities>>,
    pub registry: Arc<Registry>,
    /// The Wasm that jobs and functions name, by [`digest`].
    pub modules: BTreeMap<String, Bytes>,
    /// By [`fold_case`] of the name.
    pub functions: BTreeMap<String, Arc<Function>>,
    /// By [`fold_case`] of the name.
    pub secrets: BTreeMap<String, Arc<Secret>>,
    pub transfer: Option<Transfer>,
    pub users: BTreeMap<String, Arc<User>>,
    /// The [`Program::sink_route`] of the sinks that were dropped last, oldest first.
    pub dropped_sinks: Vec<String>,
    /// A hash of the name of each topic that was deleted lately, oldest first.
    pub deleted_topics: Vec<u32>,
    /// When the clock was found to have been set back. Each correction ends an era of [`crate::stamps`].
    pub clock_corrections: Vec<Millis>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    /// Empty while it is encrypted.
    pub value: String,
    /// In the catalog, it is `None` only until a secret of the first release has been encrypted.
    #[serde(default)]
    pub encrypted: Option<Encrypted>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Encrypted {
    /// The id of its key.
    pub key: u64,
    pub bytes: Vec<u8>,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SECRET {}", self.name)
    }
}

/// BLAKE3, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

/// A user's scalar function for SQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub module: String,
    /// Its signature, which only the SQL engine reads.
    pub definition: String,
}

/// The form in which the names of tables, columns and jobs are compared.
pub fn fold_case(name: &str) -> String {
    name.to_lowercase()
}

fn not_found(what: &str, name: &str, help: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("{what} `{}` does not exist", units::excerpt(name))).with_help(help)
}

impl Catalog {
    pub fn topic(&self, name: &str) -> Result<&Arc<Topic>> {
        self.topics.get(name).ok_or_else(|| not_found("topic", name, "`logmill topic list` shows the topics"))
    }

    pub fn table(&self, name: &str) -> Result<&Arc<Table>> {
        let help = "`SHOW TABLES` lists the tables and views";
        self.tables.get(&fold_case(name)).ok_or_else(|| not_found("table or view", name, help))
    }

    pub fn job(&self, name: &str) -> Result<&Arc<Job>> {
        self.jobs.get(&fold_case(name)).ok_or_else(|| not_found("job", name, "`logmill job list` shows the jobs"))
    }

    pub fn function(&self, name: &str) -> Result<&Arc<Function>> {
        self.functions.get(&fold_case(name)).ok_or_else(|| not_found("function", name, "`SHOW FUNCTIONS` lists them"))
    }

    pub fn secret(&self, name: &str) -> Result<&Arc<Secret>> {
        self.secrets.get(&fold_case(name)).ok_or_else(|| not_found("secret", name, "make it with CREATE SECRET"))
    }

    pub fn module(&self, digest: &str) -> Result<&Bytes> {
        self.modules.get(digest).ok_or_else(|| not_found("module", digest, "create the job or the function again"))
    }

    pub fn operations_under_way(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.operations.values().filter(|operation| !operation.has_ended())
    }

    /// The one under way that involves the job.
    pub fn operation_on(&self, job: &str) -> Option<&Arc<Operation>> {
        self.operations_under_way().find(|operation| operation.involves(job))
    }

    /// One under way that involves a job which reads or writes the topic.
    pub fn operation_over(&self, topic: &str) -> Option<&Arc<Operation>> {
        self.operations_under_way().next()?;
        self.jobs_reading(topic).chain(self.jobs_writing(topic)).find_map(|job| self.operation_on(&job.name))
    }

    /// The topic of exactly this name, or else the only one that has it in another letter case.
    pub fn topic_in_any_case(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name).or_else(|| {
            let mut alike = self.topics.values().filter(|topic| topic.name.eq_ignore_ascii_case(name));
            alike.next().filter(|_| alike.next().is_none())
        })
    }

    pub fn jobs_reading<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<Job>> {
        self.jobs.values().filter(move |job| job.inputs.iter().any(|input| input.topic == topic))
    }

    pub fn jobs_writing<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<Job>> {
        self.jobs.values().filter(move |job| job.topics_written().iter().any(|written| written == topic))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// The shard of each partition.
    pub placement: Vec<ShardId>,
    pub config: BTreeMap<String, String>,
    /// The job that alone writes the topic, and takes it along when it is dropped.
    pub owner: Option<String>,
    /// Partitions were added, so a key's records may be in several.
    pub has_grown: bool,
    /// It has the name of a deleted topic, so a producer may come to it in the middle of its sequence.
    #[serde(default)]
    pub is_recreated: bool,
}

impl Topic {
    pub fn partition_count(&self) -> u32 {
        self.placement.len() as u32
    }

    /// The nodes themselves write it.
    pub fn is_internal(&self) -> bool {
        self.name == AUDIT_TOPIC
    }

    pub fn max_batch_bytes(&self) -> u64 {
        BATCH_BYTES.limit(&self.config).unwrap_or(u64::MAX).min(MAX_BATCH_BYTES as u64)
    }

    pub fn segment_bytes(&self) -> u64 {
        SEGMENT_BYTES.limit(&self.config).unwrap_or(u64::MAX)
    }

    pub fn is_compacted(&self) -> bool {
        POLICY.lists(&self.config, "compact")
    }

    /// Whether its oldest records may be deleted, by retention or by a trim.
    pub fn may_be_trimmed(&self) -> bool {
        POLICY.lists(&self.config, "delete")
    }

    pub fn partition(&self, index: u32) -> PartitionId {
        PartitionId { topic: self.id, index }
    }

    /// The shards that hold its partitions, in order.
    pub fn shards(&self) -> BTreeSet<ShardId> {
        self.placement.iter().copied().collect()
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, ShardId)> + '_ {
        (0..).zip(&self.placement).map(|(index, shard)| (self.partition(index), *shard))
    }
}

/// A typed reading of a topic. A view is a table whose topic a job writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub topic: String,
    pub is_view: bool,
    /// Its columns and options, which only the SQL engine reads.
    pub definition: String,
}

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
    pub lanes: Option<u32>,
    /// For its engine's [`crate::migration::Router`], if it took over a view that spread its keys in another way.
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
    pub fn lanes(&self) -> u32 {
        self.lanes.unwrap_or(self.owners.len() as u32)
    }

    /// Whether each key's output is on its owner's shard.
    pub fn writes_at_home(&self, output: &Topic) -> bool {
        self.lanes() as usize == self.owners.len()
            && self.routing.is_none()
            && output.placement.starts_with(&self.owners)
    }

    pub fn has_running_tasks(&self) -> bool {
        self.hold.as_ref().map_or(self.state == JobState::Running, |hold| *hold != Hold::Frozen)
    }

    /// It writes outside the cluster, and its `output_topic` is that of its rejected records.
    pub fn is_sink(&self) -> bool {
        self.program.engine == Program::SINK_ENGINE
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
        own.into_iter().chain(self.program.side_topics().map(str::to_owned)).collect()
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

/// What a job computes. The broker only stores and shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The engine that runs `plan`.
    pub engine: String,
    pub plan: String,
    /// What the user typed.
    pub source: String,
    /// Every option, defaults included, for `job show`.
    pub settings: Vec<(String, String)>,
    /// Whether its output waits for the watermark.
    pub follows_watermark: bool,
}

impl Program {
    /// The setting that says through how many shuffles, one after another, a record's effects can go.
    pub const SHUFFLES: &str = "shuffles";

    /// A setting for each view whose own watermark the job follows.
    pub const WATERMARK_FROM: &str = "watermark_from";

    /// A setting for the digest of each Wasm module that it runs.
    pub const MODULE: &str = "module";

    /// A setting for each of a user's functions that its SQL calls.
    pub const FUNCTION: &str = "function";

    /// A setting for each secret that it uses.
    pub const SECRET: &str = "secret";

    pub const SINK_ENGINE: &str = "sink";

    /// A setting for the topic of each side output, in their order.
    pub const SIDE_OUTPUT: &str = "side_output";

    pub fn values_of(&self, setting: &'static str) -> impl Iterator<Item = &str> {
        self.settings.iter().filter(move |(name, _)| name == setting).map(|(_, value)| value.as_str())
    }

    pub fn followed_views(&self) -> impl Iterator<Item = &str> {
        self.values_of(Self::WATERMARK_FROM)
    }

    pub fn modules(&self) -> impl Iterator<Item = &str> {
        self.values_of(Self::MODULE)
    }

    pub fn side_topics(&self) -> impl Iterator<Item = &str> {
        self.values_of(Self::SIDE_OUTPUT)
    }

    /// The same for two sinks that carry one topic to one table, folder or address.
    pub fn sink_route(&self, topic: &str) -> String {
        let place = self.values_of("table").chain(self.values_of("url")).next().unwrap_or_default();
        digest(format!("{topic} {}", place.trim_end_matches('/')).as_bytes())
    }

    pub fn shuffles(&self) -> usize {
        self.values_of(Self::SHUFFLES).next().and_then(|count| count.parse().ok()).unwrap_or(1)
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

impl JobInput {
    /// A partition that was added later is read from its start, and not at all once the job is finishing.
    pub fn cover(&mut self, partitions: u32) {
        std::iter::once(&mut self.start)
            .chain(&mut self.stop)
            .for_each(|offsets| offsets.resize(partitions as usize, 0));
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
}

impl JobFailure {
    /// The culprit of a result row begins with this. To skip it passes one failure, where a record is passed for good.
    pub const RESULT_ROW: &str = "the row with key ";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    CreateTopic {
        name: String,
        partitions: u32,
        config: BTreeMap<String, String>,
    },
    DeleteTopic {
        name: String,
    },
    /// Creates the table's topic if it is missing. If it is there, `partitions` must agree with it.
    CreateTable {
        table: Table,
        partitions: Option<u32>,
    },
    DropTable {
        name: String,
        cascade: bool,
    },
    /// The signature is for the first line of its history.
    CreateJob(Box<NewJob>, Signature),
    /// Drops a job or a view, with the topics that it owns.
    DropJob {
        name: String,
        cascade: bool,
    },
    PauseJob {
        name: String,
    },
    ResumeJob {
        name: String,
        skip: bool,
    },
    /// Does nothing if the job has changed since `revision`.
    FailJob {
        name: String,
        revision: CatalogVersion,
        failure: JobFailure,
    },
    /// Sets the stop offsets of each input, unless they are set.
    FinishJob {
        name: String,
        id: JobId,
        stop: Vec<Vec<Offset>>,
    },
    Nodes(NodeChange),
    AlterTopic {
        name: String,
        /// The new number, which cannot be lower.
        partitions: Option<u32>,
        /// `None` takes a setting back to its default.
        config: BTreeMap<String, Option<String>>,
    },
    /// Fails as a conflict if the registry has changed since the edit was made.
    Registry(Box<Edit>),
    Operation(Box<OperationChange>),
    /// Gives a table another definition, unless it is no longer `before`.
    AlterTable {
        before: Arc<Table>,
        definition: String,
    },
    /// Each in turn, or none of them.
    All(Vec<Change>),
    /// It is kept only while a job or a function names it.
    AddModule(Bytes),
    /// Creates it if it is missing.
    EnsureTopic {
        name: String,
        partitions: u32,
    },
    CreateFunction(Function),
    DropFunction {
        name: String,
    },
    SetSecret {
        secret: Secret,
        replaces: bool,
    },
    DropSecret {
        name: String,
    },
    Transfer(Box<TransferChange>),
    User(String, Box<UserChange>),
    RunAs {
        job: String,
        user: Option<String>,
    },
    SetTableOptions(Box<TableOptions>),
    /// Does nothing unless the secret is there, and is not encrypted.
    EncryptSecret(Secret),
    /// Ends this era of the clock, unless it has ended.
    CorrectClock {
        era: usize,
        now: Millis,
    },
}

/// New options of a table, with all that has a copy of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableOptions {
    pub table: String,
    /// The change is refused unless the catalog still has this version.
    pub planned_at: CatalogVersion,
    /// By the name of the table, and of each view that takes the options from it.
    pub definitions: Vec<(String, String)>,
    /// By the name of each job that reads one of those.
    pub programs: Vec<(String, Program)>,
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

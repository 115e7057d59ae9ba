//! Descriptions of nodes, topics and jobs. `logmill --output json` prints these types as JSON.

use std::collections::BTreeMap;

use logmill_types::admin as wire;
use logmill_types::jobs::{JobStatus, WaitReason};
use logmill_types::time::format_time;
use serde::{Serialize, Serializer};

/// A cluster's nodes and shards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// The nodes, in order of id.
    pub nodes: Vec<NodeInfo>,
    /// The shards, in order of id.
    pub shards: Vec<ShardInfo>,
    /// The current problems, one sentence each. The cluster is healthy if there are none.
    pub problems: Vec<String>,
    /// How many new replicas are being filled.
    pub copies_under_way: u32,
    /// What to do about the problems.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
    /// The cluster's random id, which a node accepts as `--cluster-id`.
    pub id: String,
    /// Warnings, such as jobs that need a rebuild. They do not make the cluster unhealthy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// The node's id, from 1.
    pub id: u64,
    /// The node's address, as `HOST:PORT`.
    pub address: String,
    /// Whether the node is responding.
    pub up: bool,
    /// The rack that the node was started with.
    pub rack: Option<String>,
    /// `serving`, `maintenance` or `leaving`.
    pub role: String,
    /// The address at which Kafka clients reach the node.
    pub kafka_address: Option<String>,
    /// The address at which PostgreSQL clients reach the node.
    pub pg_address: Option<String>,
}

/// One Raft group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ShardInfo {
    /// The shard's id, from 0.
    pub id: u32,
    /// The node that leads it, if one does.
    pub leader: Option<u64>,
    /// The nodes that hold a replica of the shard.
    pub replicas: Vec<u64>,
    /// The Raft term, which rises with each election.
    pub term: u64,
}

/// One topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TopicInfo {
    /// The topic's name, which is case-sensitive.
    pub name: String,
    /// The partitions, in order of id.
    pub partitions: Vec<PartitionInfo>,
    /// The size of its records on one replica's disk.
    pub bytes: u64,
    /// The settings that it was given, under Kafka's names.
    pub config: BTreeMap<String, String>,
    /// The jobs that read it.
    pub read_by: Vec<String>,
    /// The job with the most unread records in this topic. Retention and compaction wait for that job.
    pub held_by: Option<String>,
}

/// One partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// The partition's number, from 0.
    pub id: u32,
    /// The node that leads it, if one does.
    pub leader: Option<u64>,
    /// The offset of its first record.
    pub start_offset: u64,
    /// The offset after its last record.
    pub end_offset: u64,
    /// Where its oldest open transaction begins. Consumers and jobs read no further.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_transaction_offset: Option<u64>,
}

/// One job or view.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobInfo {
    /// The job's name, as it was declared.
    pub name: String,
    /// `running`, `paused`, `finished` or `failed`.
    pub status: String,
    /// How many input records it has yet to read.
    pub lag: u64,
    /// The job's watermark, in milliseconds since 1970.
    #[serde(serialize_with = "as_rfc_3339")]
    pub watermark: Option<i64>,
    /// What a running job waits for: `input`, `watermark`, `sink`, `backpressure`, `disk`, `quorum` or `operation`.
    pub waiting_on: Option<String>,
    /// The `topic/partition` that holds the watermark back.
    pub held_back_by: Option<String>,
    /// The size of its state's keys and values.
    pub state_bytes: u64,
    /// The record counts since the job was created.
    pub records: RecordCounts,
    /// Which record was last rejected, and why.
    pub last_rejected: Option<String>,
    /// Why it has failed.
    pub error: Option<String>,
    /// What it is doing and what its next output waits for, for a person to read.
    pub explanation: String,
    /// The topic that receives the job's results.
    pub output_topic: String,
    /// The topics that it reads.
    pub input_topics: Vec<String>,
    /// The options of the job and of its table, including defaults.
    pub settings: BTreeMap<String, String>,
    /// The statement that created it.
    pub definition: String,
    /// The job's tasks, one for each shard that it runs on.
    pub tasks: Vec<TaskInfo>,
    /// The busiest task's load as a percentage of an even share, so 100 means no skew. This is the highest of the
    /// figures for records read, records written and state size.
    pub skew_percent: u32,
    /// The number of owners among which the job's keys are spread.
    pub parallelism: u32,
    /// The progress of a running replacement, swap, rescale, savepoint, restore or verification.
    pub operation: Option<String>,
    /// The metrics that the job's processor has counted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, i64>,
    /// Warnings: a needed rebuild, a silent partition, or a column that no record has. `Client::jobs` omits the last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The records a second that it has read in the last ten seconds. `Client::jobs` omits this and the later fields.
    pub read_rate: u64,
    /// The records a second that have arrived in its input in that time.
    pub arrival_rate: u64,
    /// How long it needs to read its lag at those rates, or `None` if it is not gaining.
    pub catch_up_seconds: Option<u64>,
    /// The operators of a SQL job, from its inputs to its output.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<OperatorInfo>,
}

/// One operator of a SQL job, summed over the job's tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// What the operator does, in the words of EXPLAIN.
    pub name: String,
    /// The rows that it has passed on since the job's tasks last started. A retraction counts as a row.
    pub rows: u64,
    /// The time that it has run since then, in microseconds.
    pub cpu_micros: u64,
    /// The size of its state, which is an estimate if it is large.
    pub state_bytes: u64,
}

impl JobInfo {
    /// Its `status` as an enum. It is `None` for a status that only a later Logmill has.
    pub fn job_status(&self) -> Option<JobStatus> {
        JobStatus::from_name(&self.status)
    }

    /// Its `waiting_on` as an enum.
    pub fn wait_reason(&self) -> Option<WaitReason> {
        WaitReason::from_name(self.waiting_on.as_deref()?)
    }
}

/// One task's share of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskInfo {
    /// The shard that the task runs on.
    pub shard: u32,
    /// The number of input records read.
    pub read: u64,
    /// The number of output records written.
    pub written: u64,
    /// The size of its state's keys and values.
    pub state_bytes: u64,
}

/// What became of a job's records. `read` is always `processed + late + rejected`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecordCounts {
    /// The number of input records read.
    pub read: u64,
    /// The input records that were used, or that a filter dropped.
    pub processed: u64,
    /// The input records that went to the topic `JOB.late`.
    pub late: u64,
    /// The input records that went to the topic `JOB.rejected`.
    pub rejected: u64,
    /// The number of output records written.
    pub written: u64,
    /// Result rows that could not be computed.
    pub errors: u64,
}

pub(crate) fn as_rfc_3339<S: Serializer>(time: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(format_time).serialize(serializer)
}

fn node(wire::NodeInfo { id, address, up, rack, role, kafka_address, pg_address }: wire::NodeInfo) -> NodeInfo {
    NodeInfo { id, address, up, rack, role, kafka_address, pg_address }
}

pub(crate) fn cluster(info: wire::ClusterInfo) -> ClusterInfo {
    let shard = |wire::ShardInfo { id, leader, replicas, term }| ShardInfo { id, leader, replicas, term };
    let wire::ClusterInfo { nodes, shards, problems, copies_under_way, advice, id, warnings } = info;
    let (nodes, shards) = (nodes.into_iter().map(node).collect(), shards.into_iter().map(shard).collect());
    ClusterInfo { nodes, shards, problems, copies_under_way, advice, id, warnings }
}

pub(crate) fn topic(
    wire::TopicInfo { name, partitions, bytes, config, read_by, held_by, .. }: wire::TopicInfo,
) -> TopicInfo {
    let partition = |wire::PartitionInfo { id, leader, start_offset, end_offset, open_transaction_offset, .. }| {
        PartitionInfo { open_transaction_offset, id, leader, start_offset, end_offset }
    };
    TopicInfo { name, partitions: partitions.into_iter().map(partition).collect(), bytes, config, read_by, held_by }
}

pub(crate) fn counts(counts: Option<wire::RecordCounts>) -> RecordCounts {
    let wire::RecordCounts { read, processed, late, rejected, written, errors } = counts.unwrap_or_default();
    RecordCounts { read, processed, late, rejected, written, errors }
}

pub(crate) fn job(info: wire::JobInfo) -> JobInfo {
    let task = |wire::TaskInfo { shard, read, written, state_bytes }| TaskInfo { shard, read, written, state_bytes };
    let mut settings = BTreeMap::<_, String>::new();
    for wire::Setting { name, value } in info.settings {
        settings.entry(name).and_modify(|all| *all += &format!(", {value}")).or_insert(value);
    }
    let operator = |wire::OperatorInfo { name, rows, cpu_micros, state_bytes }| OperatorInfo {
        name,
        rows,
        cpu_micros,
        state_bytes,
    };
    JobInfo {
        read_rate: info.read_rate,
        arrival_rate: info.arrival_rate,
        catch_up_seconds: info.catch_up_seconds,
        operators: info.operators.into_iter().map(operator).collect(),
        tasks: info.tasks.into_iter().map(task).collect(),
        skew_percent: info.skew_percent,
        parallelism: info.parallelism,
        operation: info.operation,
        metrics: info.metrics,
        warnings: info.warnings,
        name: info.name,
        status: info.status,
        lag: info.lag,
        watermark: info.watermark,
        waiting_on: info.waiting_on,
        held_back_by: info.held_back_by,
        state_bytes: info.state_bytes,
        records: counts(info.records),
        last_rejected: info.last_rejected,
        error: info.error,
        explanation: info.explanation,
        output_topic: info.output_topic,
        input_topics: info.input_topics,
        settings,
        definition: info.definition,
    }
}

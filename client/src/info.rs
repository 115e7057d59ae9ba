//! What the cluster says of its nodes, topics and jobs. As JSON, these are what `logmill --output json` prints.

use std::collections::BTreeMap;

use logmill_types::admin as wire;
use logmill_types::jobs::{JobStatus, WaitReason};
use logmill_types::time::format_time;
use serde::{Serialize, Serializer};

/// A cluster's nodes and shards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// In order of id.
    pub nodes: Vec<NodeInfo>,
    /// In order of id.
    pub shards: Vec<ShardInfo>,
    /// One sentence each. The cluster is healthy if there is none.
    pub problems: Vec<String>,
    /// How many new replicas are being filled.
    pub copies_under_way: u32,
    /// What to do about the problems.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
    /// Random for each cluster. A node's `--cluster-id` takes it.
    pub id: String,
    /// Such as the jobs that need a rebuild. They do not make the cluster unhealthy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// From 1.
    pub id: u64,
    /// `HOST:PORT`.
    pub address: String,
    /// Whether it answers.
    pub up: bool,
    /// What it was started with.
    pub rack: Option<String>,
    /// `serving`, `maintenance` or `leaving`.
    pub role: String,
    /// Where Kafka's clients reach it.
    pub kafka_address: Option<String>,
}

/// One Raft group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ShardInfo {
    /// From 0.
    pub id: u32,
    /// The node that leads it, if one does.
    pub leader: Option<u64>,
    /// The nodes that hold it.
    pub replicas: Vec<u64>,
    /// Rises with each election.
    pub term: u64,
}

/// One topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Letter case matters.
    pub name: String,
    /// In order of id.
    pub partitions: Vec<PartitionInfo>,
    /// The size of its records on one replica's disk.
    pub bytes: u64,
    /// The settings that it was given, under Kafka's names.
    pub config: BTreeMap<String, String>,
    /// The jobs that read it.
    pub read_by: Vec<String>,
    /// The job that has most of its records yet to read. Retention and compaction wait for it.
    pub held_by: Option<String>,
}

/// One partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// From 0.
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
    /// As it was declared.
    pub name: String,
    /// `running`, `paused`, `finished` or `failed`.
    pub status: String,
    /// How many input records it has yet to read.
    pub lag: u64,
    /// In milliseconds since 1970.
    #[serde(serialize_with = "as_rfc_3339")]
    pub watermark: Option<i64>,
    /// While it runs: `input`, `watermark`, `sink`, `backpressure`, `disk`, `quorum` or `operation`.
    pub waiting_on: Option<String>,
    /// The `topic/partition` that holds the watermark.
    pub held_back_by: Option<String>,
    /// The size of its state's keys and values.
    pub state_bytes: u64,
    /// Since it was created.
    pub records: RecordCounts,
    /// Which record was last rejected, and why.
    pub last_rejected: Option<String>,
    /// Why it has failed.
    pub error: Option<String>,
    /// What it is doing and what its next output waits for, for a person to read.
    pub explanation: String,
    /// Where its results go.
    pub output_topic: String,
    /// The topics that it reads.
    pub input_topics: Vec<String>,
    /// Its options and its table's, defaults included.
    pub settings: BTreeMap<String, String>,
    /// The statement that created it.
    pub definition: String,
    /// One for each shard that it runs on.
    pub tasks: Vec<TaskInfo>,
    /// The busiest task's share over an even one, so 100 if all are alike. It is the greatest for records read, records
    /// written and state.
    pub skew_percent: u32,
    /// Among how many owners its keys are spread.
    pub parallelism: u32,
    /// What the replacement, swap, rescale, savepoint, restore or verification that is under way is doing.
    pub operation: Option<String>,
    /// What its processor has counted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, i64>,
    /// That it needs a rebuild, waits for a silent partition, or reads a column that no record has. A list lacks the last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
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
    /// Where it runs.
    pub shard: u32,
    /// Input records.
    pub read: u64,
    /// Output records.
    pub written: u64,
    /// The size of its state's keys and values.
    pub state_bytes: u64,
}

/// What became of a job's records. `read` is always `processed + late + rejected`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecordCounts {
    /// Input records.
    pub read: u64,
    /// Those that were used, or that a filter dropped.
    pub processed: u64,
    /// Those that went to the topic `JOB.late`.
    pub late: u64,
    /// Those that went to the topic `JOB.rejected`.
    pub rejected: u64,
    /// Output records.
    pub written: u64,
    /// Result rows that could not be computed.
    pub errors: u64,
}

pub(crate) fn as_rfc_3339<S: Serializer>(time: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(format_time).serialize(serializer)
}

pub(crate) fn cluster(info: wire::ClusterInfo) -> ClusterInfo {
    let node = |wire::NodeInfo { id, address, up, rack, role, kafka_address }| NodeInfo {
        id,
        address,
        up,
        rack,
        role,
        kafka_address,
    };
    let shard = |wire::ShardInfo { id, leader, replicas, term }| ShardInfo { id, leader, replicas, term };
    ClusterInfo {
        nodes: info.nodes.into_iter().map(node).collect(),
        shards: info.shards.into_iter().map(shard).collect(),
        problems: info.problems,
        advice: info.advice,
        id: info.id,
        copies_under_way: info.copies_under_way,
        warnings: info.warnings,
    }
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
    JobInfo {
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

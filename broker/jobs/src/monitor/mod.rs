//! Reports a job's progress, using only the steps that its tasks have committed.

mod processed;
mod report;
mod sinks;
mod state;
#[cfg(test)]
mod tests;
mod wait;
mod warnings;
mod watermark;

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_catalog::{Catalog, Job};
use logmill_cluster::{Cluster, LeaderRpc, Leadership};
use logmill_engine::host::Pressure;
use logmill_shard::{LogPosition, QueueSpan, Shard, TaskView};
use logmill_topics::{Admission, PartitionReader};
use logmill_types::step::{InputProgress, TaskProgress, TaskSummary};
use logmill_types::time::Millis;
use logmill_types::{EdgeId, JobId, Offset, PartitionId, Result, ShardId};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use self::sinks::VisitSink;
use self::state::ReadState;
pub use self::wait::with_upstream;
pub(crate) use self::watermark::view_watermark;
use self::watermark::{AwaitViewWatermark, ReadViewWatermark};
use crate::JobEngines;
use crate::backpressure::destinations;
use crate::tasks::input_partitions;

pub(crate) type Tasks = BTreeMap<ShardId, Task>;

/// A snapshot of one task's progress and of the queues that its shard holds for it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    /// The shard's last applied entry. The other fields are at least this recent.
    applied: Option<LogPosition>,
    pub progress: TaskProgress,
    edges: BTreeMap<EdgeId, QueueSpan>,
    outboxes: Vec<QueueSpan>,
    input_ends: BTreeMap<PartitionId, Offset>,
    pressure: Pressure,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribeTask {
    job: JobId,
    inputs: Vec<PartitionId>,
    destinations: Vec<ShardId>,
}

impl DescribeTask {
    fn new(catalog: &Catalog, job: &Job, shard: ShardId) -> Self {
        Self {
            job: job.id,
            inputs: input_partitions(catalog, job, shard),
            destinations: destinations(catalog, job, shard),
        }
    }

    /// Describes the task as one replica sees it. Without a replica, the description is empty.
    fn look_at(&self, service: &JobMonitor, shard: Option<&Shard>) -> Task {
        let applied = shard.and_then(Shard::applied);
        let TaskView { progress, edges } = shard.and_then(|shard| shard.task(self.job)).unwrap_or_default();
        let end = |id: &PartitionId| Some((*id, shard?.partition(*id)?.log.end_offset()));
        Task {
            applied,
            progress,
            edges,
            outboxes: self.destinations.iter().filter_map(|receiver| Some(shard?.outbox(*receiver))).collect(),
            input_ends: self.inputs.iter().filter_map(end).collect(),
            pressure: shard.map_or(Pressure::None, |shard| service.pressure(shard, self.job, &self.destinations)),
        }
    }
}

impl LeaderRpc for DescribeTask {
    type Answer = Task;

    async fn answer(self, service: &JobMonitor, leadership: &Leadership) -> Result<Task> {
        leadership.confirm().await?;
        Ok(self.look_at(service, Some(leadership.shard())))
    }
}

/// A request that returns once the shard has applied an entry past this position.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitEntry(Option<LogPosition>);

impl LeaderRpc for AwaitEntry {
    type Answer = ();

    async fn answer(self, _: &JobMonitor, leadership: &Leadership) -> Result<()> {
        let _ = leadership.shard().watch_applied().wait_for(|applied| *applied > self.0).await;
        Ok(())
    }
}

/// One input partition of a job.
struct Input {
    /// The name in the form `topic/partition`.
    name: String,
    partition: PartitionId,
    progress: InputProgress,
    /// The partition's end, or the job's stop offset if it has one.
    end: Offset,
}

fn inputs(catalog: &Catalog, job: &Job, tasks: &Tasks) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for input in &job.inputs {
        for ((id, shard), start) in catalog.topic(&input.topic)?.partitions().zip(&input.start) {
            let task = tasks.get(&shard);
            let progress = task.and_then(|task| task.progress.inputs.get(&id).copied());
            let stop = input.stop.as_ref().and_then(|stop| stop.get(id.index as usize));
            let progress = progress.unwrap_or(InputProgress::starting_at(*start));
            let end = *stop.or_else(|| task?.input_ends.get(&id)).unwrap_or(start);
            inputs.push(Input { name: format!("{}/{}", input.topic, id.index), partition: id, progress, end });
        }
    }
    Ok(inputs)
}

pub(crate) fn has_finished(tasks: &Tasks) -> bool {
    tasks.values().all(|task| task.progress.summary.finished)
}

pub(crate) fn least_watermark(tasks: &Tasks) -> Option<Millis> {
    tasks.values().map(|task| task.progress.summary.status.watermark).min()
}

/// Whether all rows that `senders` had sent have been received, and no backlog or timer is due at `watermark`.
pub(crate) fn has_caught_up(tasks: &Tasks, senders: &Tasks, watermark: Option<Millis>) -> bool {
    let received = |edge: &EdgeId| tasks.get(&edge.receiver)?.progress.received.get(edge).copied();
    let mut dues = tasks.values().filter_map(|task| task.progress.summary.next_output_at);
    let mut sent = senders.values().flat_map(|task| &task.edges);
    has_finished(tasks)
        || sent.all(|(edge, span)| received(edge) >= Some(span.end)) && dues.all(|due| Some(due) > watermark)
}

/// Whether all output that `senders` had queued for other shards has been delivered.
pub(crate) fn has_delivered(tasks: &Tasks, senders: &Tasks) -> bool {
    let mut outboxes =
        tasks.values().zip(senders.values()).flat_map(|(now, then)| now.outboxes.iter().zip(&then.outboxes));
    outboxes.all(|(now, then)| now.first >= then.end)
}

/// Merges the summaries of all tasks.
pub(crate) fn total(tasks: &Tasks) -> TaskSummary {
    tasks.values().map(|task| task.progress.summary.clone()).reduce(TaskSummary::merge).unwrap_or_default()
}

/// Reports on jobs, and waits for them.
pub struct JobMonitor {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) engines: JobEngines,
    pub(crate) reader: Arc<dyn PartitionReader>,
    pub(crate) admission: Arc<Admission>,
    /// An edge or an outbox that holds this many bytes applies backpressure.
    pub(crate) queue_bytes: u64,
    /// Broadcasts the jobs that a client is waiting for, so that a sink flushes its buffered output.
    pub(crate) hurried: broadcast::Sender<JobId>,
}

logmill_cluster::rpc_service!(JobMonitor: DescribeTask, AwaitEntry, ReadViewWatermark, AwaitViewWatermark, ReadState, VisitSink);

//! What a task has done lately: how fast it reads, and the rows, time and state of each of its operators.
//!
//! These figures are kept only in the memory of the node that runs the task, and begin again when the task does.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use logmill_catalog::{Catalog, Job};
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_engine::host::OperatorWork;
use logmill_log::StorageResult;
use logmill_shard::Shard;
use logmill_types::admin::{JobInfo, OperatorInfo};
use logmill_types::{JobId, PartitionId, Result, ShardId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::TaskRunner;

/// Rates are averages over about this long.
const RATE_PERIOD: Duration = Duration::from_secs(10);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// A range of state is measured up to this size, and estimated beyond it.
const MEASURED_BYTES: usize = 256 << 10;
const ENTRIES_PER_SEEK: usize = 64;

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    /// How many records the task had read, and the sum of its partitions' end offsets.
    counts: [u64; 2],
}

#[derive(Default)]
pub(super) struct Activity {
    samples: VecDeque<Sample>,
    last_step: Option<Instant>,
    read: u64,
    operators: Vec<OperatorWork>,
}

impl Activity {
    pub fn note_step(&mut self, read: u64, operators: &[OperatorWork], input_ends: impl FnOnce() -> u64) {
        let at = Instant::now();
        if self.last_step.replace(at).is_some_and(|last| at - last > RATE_PERIOD) {
            self.samples.clear();
        }
        if self.samples.back().is_none_or(|last| at - last.at >= SAMPLE_INTERVAL) {
            self.samples.retain(|sample| at - sample.at <= RATE_PERIOD);
            self.samples.push_back(Sample { at, counts: [read, input_ends()] });
        }
        self.read = read;
        operators.clone_into(&mut self.operators);
    }

    /// Returns how many records a second the task has read, and how many have arrived for it.
    fn rates(&self, input_ends: u64) -> [f64; 2] {
        let Some(first) = self.samples.iter().find(|sample| sample.at.elapsed() <= RATE_PERIOD) else {
            return [0.0; 2];
        };
        let seconds = first.at.elapsed().max(SAMPLE_INTERVAL / 10).as_secs_f64();
        [0, 1].map(|at| [self.read, input_ends][at].saturating_sub(first.counts[at]) as f64 / seconds)
    }
}

pub(crate) fn input_partitions(catalog: &Catalog, job: &Job, shard: ShardId) -> Vec<PartitionId> {
    let topics = job.inputs.iter().filter_map(|input| catalog.topics.get(&input.topic));
    topics.flat_map(|topic| topic.partitions()).filter(|(_, home)| *home == shard).map(|(id, _)| id).collect()
}

pub(super) fn input_ends(shard: &Shard, inputs: &[PartitionId]) -> u64 {
    inputs.iter().filter_map(|id| Some(shard.partition(*id)?.log.end_offset())).sum()
}

/// Returns the bytes in a range of state, and whether that is exact. An estimate assumes that keys go on with a hash.
fn measure(shard: &Shard, job: JobId, range: &Range<Bytes>) -> StorageResult<(f64, bool)> {
    let (mut from, mut bytes) = (range.start.to_vec(), 0);
    while bytes < MEASURED_BYTES {
        let found = shard.scan_task_state(job, &from, &range.end, ENTRIES_PER_SEEK)?;
        let Some((last, _)) = found.last() else { return Ok((bytes as f64, true)) };
        from = [last, &[0][..]].concat();
        bytes += found.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
    }
    let hash =
        from.get(range.start.len()..).and_then(<[u8]>::first_chunk).map_or(u32::MAX, |it| u32::from_be_bytes(*it));
    Ok((bytes as f64 * f64::from(u32::MAX) / f64::from(hash.max(1)), false))
}

/// Returns the size of each operator's state. The estimates are scaled so that all add up to the task's total.
fn state_sizes(shard: &Shard, job: JobId, operators: &[Vec<Range<Bytes>>]) -> StorageResult<Vec<u64>> {
    let mut sizes = Vec::new();
    for ranges in operators {
        let [exact, estimated] = sizes.push_mut([0.0; 2]);
        for range in ranges {
            let (bytes, is_exact) = measure(shard, job, range)?;
            *if is_exact { &mut *exact } else { &mut *estimated } += bytes;
        }
    }
    let [exact, estimated] = [0, 1].map(|at| sizes.iter().map(|size| size[at]).sum::<f64>());
    let total = shard.task(job).map_or(0, |task| task.progress.summary.state_bytes) as f64;
    let scale = (total - exact).max(0.0) / estimated.max(1.0);
    Ok(sizes.iter().map(|[exact, estimated]| (exact + estimated * scale) as u64).collect())
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribeActivity {
    job: JobId,
    inputs: Vec<PartitionId>,
    /// The ranges of each operator's state.
    operators: Vec<Vec<Range<Bytes>>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TaskActivity {
    rates: [f64; 2],
    work: Vec<OperatorWork>,
    state_bytes: Vec<u64>,
}

impl LeaderRpc for DescribeActivity {
    type Answer = TaskActivity;

    async fn answer(self, service: &TaskRunner, leadership: &Leadership) -> Result<TaskActivity> {
        let shard = leadership.shard().clone();
        let ends = input_ends(&shard, &self.inputs);
        let known = |activity: &Activity| (activity.rates(ends), activity.operators.clone());
        let (rates, work) = service.usage(self.job).tasks.lock().get(&shard.id()).map(known).unwrap_or_default();
        let sizes = service.cluster.env().blocking(move || state_sizes(&shard, self.job, &self.operators)).await;
        Ok(TaskActivity { rates, work, state_bytes: sizes.map_err(|error| leadership.unreadable(error))? })
    }
}

impl TaskRunner {
    /// Adds the job's rates, its time to catch up, and its operators to its report.
    pub async fn add_activity(&self, catalog: &Catalog, job: &Job, info: &mut JobInfo) -> Result<()> {
        let (names, operators): (Vec<_>, Vec<_>) =
            self.engines.get(&job.program)?.operators(&job.program)?.into_iter().map(|it| (it.name, it.state)).unzip();
        let ask = |shard| {
            let inputs = input_partitions(catalog, job, shard);
            self.ask(shard, DescribeActivity { job: job.id, inputs, operators: operators.clone() })
        };
        let tasks = try_join_all(job.task_shards().into_iter().map(ask).collect::<Vec<_>>()).await?;
        let [read, arriving] = [0, 1].map(|at| tasks.iter().map(|task| task.rates[at]).sum::<f64>());
        (info.read_rate, info.arrival_rate) = (read.round() as u64, arriving.round() as u64);
        let is_gaining = job.has_running_tasks() && read > arriving;
        let seconds = is_gaining.then(|| (info.lag as f64 / (read - arriving)).ceil() as u64);
        info.catch_up_seconds = if info.lag == 0 { Some(0) } else { seconds };
        let operator = |(at, name): (usize, String)| {
            let work = || tasks.iter().filter_map(|task| task.work.get(at));
            OperatorInfo {
                name,
                rows: work().map(|work| work.rows).sum(),
                cpu_micros: work().map(|work| work.nanos).sum::<u64>() / 1000,
                state_bytes: tasks.iter().map(|task| task.state_bytes[at]).sum(),
            }
        };
        info.operators = names.into_iter().enumerate().filter(|(_, name)| !name.is_empty()).map(operator).collect();
        Ok(())
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn rates_cover_the_last_ten_seconds_and_fall_to_zero_at_rest() {
    let mut activity = Activity::default();
    for second in 0..=30u64 {
        tokio::time::advance(Duration::from_secs(1)).await;
        // The task reads 1,000 records a second at first, and 100 a second from the tenth second on.
        activity.note_step(1000 * second.min(10) + 100 * second.saturating_sub(10), &[], || 50_000 + 40 * second);
    }
    assert_eq!(activity.rates(50_000 + 40 * 30), [100.0, 40.0]);
    tokio::time::advance(Duration::from_secs(11)).await;
    assert_eq!(activity.rates(50_000 + 40 * 30), [0.0; 2]);
}

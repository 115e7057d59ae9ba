//! `job wait` and `job finish`. Zero lag does not mean done, so they wait stage by stage: for the input positions,
//! then for shuffled rows and due timers, and last for the outbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::{select_all, try_join_all};
use logmill_proto::admin::WaitProgress;
use logmill_proto::catalog::{Catalog, Change, Job, JobState};
use logmill_proto::engine::Broker;
use logmill_proto::step::ViewWatermark;
use logmill_proto::time::{Millis, UNTIMED};
use logmill_proto::{EdgeId, Error, ErrorKind, RequestId, Result, ShardId};
use tokio::sync::mpsc;

use super::report::describe;
use super::{AwaitEntry, DescribeTask, Input, ReadViewWatermark, Task, Tasks, has_finished, inputs};
use crate::Service;
use crate::questions::{RETRY_PAUSE, persevere};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// `job` and those that feed it, each after all of its own feeders.
fn with_upstream(catalog: &Catalog, job: &Arc<Job>, order: &mut Vec<Arc<Job>>) {
    if order.iter().all(|known| known.id != job.id) {
        let feeders = job.inputs.iter().flat_map(|input| catalog.jobs_writing(&input.topic));
        feeders.for_each(|feeder| with_upstream(catalog, feeder, order));
        order.push(job.clone());
    }
}

/// Whether no task has a backlog, or a timer that is due at `watermark`.
fn has_fired(tasks: &Tasks, watermark: Option<Millis>) -> bool {
    tasks.values().filter_map(|task| task.progress.summary.next_output_at).all(|due| Some(due) > watermark)
}

impl Service {
    /// Returns once all input that is there now has been processed by the job and those upstream, and their output is
    /// readable. With `finish`, it also ends them. It gives up if nobody listens to `progress` any more.
    pub async fn wait_for_job(
        &self,
        name: &str,
        finish: bool,
        progress: &mpsc::Sender<Result<WaitProgress>>,
    ) -> Result<()> {
        let (catalog, mut jobs) = (self.fresh_catalog().await?, Vec::new());
        with_upstream(&catalog, catalog.job(name)?, &mut jobs);
        for (at, job) in jobs.iter().enumerate() {
            let report = async |info, job_done| {
                let report = WaitProgress { job: Some(info), job_done, done: job_done && at + 1 == jobs.len() };
                progress.send(Ok(report)).await.map_err(|_| Error::unavailable("the client has gone"))
            };
            let reporting = async {
                loop {
                    tokio::time::sleep(PROGRESS_INTERVAL).await;
                    let (catalog, job) = self.current(job)?;
                    report(self.job_info(&catalog, &job).await?, false).await?;
                }
            };
            let tasks = tokio::select! {
                biased;
                settled = self.settle(&catalog, job, finish) => settled,
                failed = reporting => failed,
            }?;
            let (catalog, job) = self.current(job)?;
            report(describe(&catalog, &job, &tasks, None)?, true).await?;
        }
        Ok(())
    }

    fn current(&self, job: &Job) -> Result<(Arc<Catalog>, Arc<Job>)> {
        let catalog = self.catalog();
        let current = catalog.job(&job.name).ok().filter(|current| current.id == job.id).cloned();
        let deleted = || Error::new(ErrorKind::NotFound, format!("job `{}` was deleted during the wait", job.name));
        Ok((catalog, current.ok_or_else(deleted)?))
    }

    /// Fails if the job will not move by itself.
    fn require_running(&self, job: &Job) -> Result<()> {
        let name = &job.name;
        let stopped = |why: String, help: String| Err(Error::new(ErrorKind::Conflict, why).with_help(help));
        match &self.current(job)?.1.state {
            JobState::Running => Ok(()),
            JobState::Paused => stopped(format!("job `{name}` is paused"), format!("run `logmill job resume {name}`")),
            JobState::Failed(failure) => stopped(
                format!("job `{name}` has failed: {}", failure.reason),
                format!("see `logmill job show {name}`"),
            ),
        }
    }

    /// Returns the tasks as they were at the end.
    async fn settle(&self, catalog: &Catalog, job: &Job, finish: bool) -> Result<Tasks> {
        persevere(|| self.shards_know(job.task_shards(), job.revision)).await?;
        if finish && !job.is_finishing() {
            self.require_running(job)?;
            let mut stop = Vec::new();
            for input in &job.inputs {
                let topic = catalog.topic(&input.topic)?;
                stop.push(persevere(|| self.bounds(topic)).await?.iter().map(|bounds| bounds.end).collect());
            }
            let change = Change::FinishJob { name: job.name.clone(), id: job.id, stop };
            persevere(|| self.cluster.change_catalog(RequestId::default(), change.clone())).await?;
            persevere(|| self.fresh_catalog()).await?;
        }
        let senders = match finish || job.is_finishing() {
            true => self.until(catalog, job, |tasks| self.or_running(job, has_finished(tasks))).await?,
            false => self.drain(catalog, job).await?,
        };
        let is_delivered = |tasks: &Tasks| {
            let mut outboxes =
                tasks.values().zip(senders.values()).flat_map(|(now, then)| now.outboxes.iter().zip(&then.outboxes));
            self.current(job).map(|_| outboxes.all(|(now, then)| now.first >= then.end))
        };
        if is_delivered(&senders)? { Ok(senders) } else { self.until(catalog, job, is_delivered).await }
    }

    /// Fails if a condition is not met, and never will be.
    fn or_running(&self, job: &Job, is_met: bool) -> Result<bool> {
        if is_met { Ok(true) } else { self.require_running(job).map(|()| false) }
    }

    /// The least watermark that a view's tasks pass on, once they have caught up with their own.
    async fn passed_watermark(&self, catalog: &Catalog, view: &Job) -> Result<Millis> {
        let tasks = self.tasks(catalog, view).await?;
        let (reached, mut least) = (tasks.values().map(|task| task.progress.summary.signal.watermark).min(), UNTIMED);
        for shard in tasks.into_keys() {
            loop {
                let passed = self.insist(shard, ReadViewWatermark(view.id)).await?;
                if self.or_running(view, passed == ViewWatermark::LAST || Some(passed.next_at) > reached)? {
                    break least = least.min(passed.watermark);
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        Ok(least)
    }

    async fn drain(&self, catalog: &Catalog, job: &Job) -> Result<Tasks> {
        let mut passed = BTreeMap::new();
        for view in job.program.followed_views() {
            passed.insert(catalog.topic(view)?.id, self.passed_watermark(catalog, catalog.job(view)?).await?);
        }
        let has_reached = |(now, then): (Input, &Input)| {
            now.progress.position >= then.end && Some(&now.progress.watermark()) >= passed.get(&now.topic)
        };
        let at_start = inputs(catalog, job, &self.tasks(catalog, job).await?)?;
        let has_read = |tasks: &Tasks| {
            let mut ends = inputs(catalog, job, tasks)?.into_iter().zip(&at_start);
            // A task that has never committed may have a first row to write, even with no input.
            let has_begun = tasks.values().all(|task| !task.progress.inputs.is_empty());
            self.or_running(job, has_finished(tasks) || has_begun && ends.all(has_reached))
        };
        let mut senders = self.until(catalog, job, has_read).await?;

        let watermark = senders.values().map(|task| task.progress.summary.signal.watermark).min();
        // The first round also waits for the work that comes before any shuffle, which the second then sees sent.
        for _ in 0..=job.program.shuffles() {
            let has_caught_up = |tasks: &Tasks| {
                let received = |edge: &EdgeId| tasks.get(&edge.receiver)?.progress.received.get(edge).copied();
                let mut sent = senders.values().flat_map(|task| &task.edges);
                let has_all_rows = sent.all(|(edge, span)| received(edge) >= Some(span.end));
                self.or_running(job, has_finished(tasks) || has_all_rows && has_fired(tasks, watermark))
            };
            senders = self.until(catalog, job, has_caught_up).await?;
        }
        Ok(senders)
    }

    async fn tasks(&self, catalog: &Catalog, job: &Job) -> Result<Tasks> {
        let ask = |shard| self.insist(shard, DescribeTask::new(catalog, job, shard)).map_ok(move |task| (shard, task));
        Ok(try_join_all(job.task_shards().into_iter().map(ask).collect::<Vec<_>>()).await?.into_iter().collect())
    }

    /// Waits for the job's tasks to meet a condition, and returns them as they were then.
    async fn until(&self, catalog: &Catalog, job: &Job, condition: impl Fn(&Tasks) -> Result<bool>) -> Result<Tasks> {
        let mut changes = self.cluster.watch_catalog();
        loop {
            let tasks = self.tasks(catalog, job).await?;
            if condition(&tasks)? {
                return Ok(tasks);
            }
            let moved = |(shard, task): (&ShardId, &Task)| Box::pin(self.insist(*shard, AwaitEntry(task.applied)));
            let moves: Vec<_> = tasks.iter().map(moved).collect();
            tokio::select! {
                (moved, ..) = select_all(moves) => moved?,
                _ = changes.changed() => {}
            }
        }
    }
}

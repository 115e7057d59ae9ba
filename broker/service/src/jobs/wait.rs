//! `job wait` and `job finish`. Zero lag does not mean done, so they wait stage by stage: for the input positions,
//! then for shuffled rows and due timers, and last for the outbox.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use logmill_proto::admin::WaitProgress;
use logmill_proto::catalog::{Catalog, Change, Job, JobState};
use logmill_proto::engine::Broker;
use logmill_proto::{EdgeId, Error, ErrorKind, RequestId, Result};
use tokio::sync::mpsc;

use super::{Tasks, has_finished};
use crate::Service;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// `job` and those that feed it, each after all of its own feeders.
fn with_upstream(catalog: &Catalog, job: &Arc<Job>, order: &mut Vec<Arc<Job>>) {
    if order.iter().all(|known| known.id != job.id) {
        let feeders = job.inputs.iter().flat_map(|input| catalog.jobs_writing(&input.topic));
        feeders.for_each(|feeder| with_upstream(catalog, feeder, order));
        order.push(job.clone());
    }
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
        let catalog = self.catalog();
        let mut jobs = Vec::new();
        with_upstream(&catalog, catalog.job(name)?, &mut jobs);
        self.shards_know(catalog.version).await;

        for (at, job) in jobs.iter().enumerate() {
            let mut settled = pin!(self.settle(&catalog, job, finish));
            let mut job_done = false;
            while !job_done {
                job_done = tokio::time::timeout(PROGRESS_INTERVAL, &mut settled).await.ok().transpose()?.is_some();
                let (catalog, job) = self.current(job)?;
                let done = job_done && at + 1 == jobs.len();
                let report = WaitProgress { job: Some(self.job_info(&catalog, &job)?), job_done, done };
                progress.send(Ok(report)).await.map_err(|_| Error::unavailable("the client has gone"))?;
            }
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

    async fn settle(&self, catalog: &Catalog, job: &Job, finish: bool) -> Result<()> {
        if finish && !job.is_finishing() {
            self.require_running(job)?;
            let ends = |topic| catalog.topic(topic)?.partitions().map(|(id, _)| self.end_offset(id)).collect();
            let stop = job.inputs.iter().map(|input| ends(&input.topic)).collect::<Result<_>>()?;
            self.change(RequestId::default(), Change::FinishJob { name: job.name.clone(), id: job.id, stop }).await?;
        }
        if finish || job.is_finishing() {
            self.until(job, |tasks| Ok(has_finished(tasks))).await?;
        } else {
            self.drain(catalog, job).await?;
        }

        for shard in job.task_shards() {
            let sender = self.cluster.group(shard)?.shard();
            for receiver in Self::destinations(catalog, job, shard) {
                let end = sender.outbox(receiver).end;
                let mut applied = sender.watch_applied();
                while sender.outbox(receiver).first < end && applied.changed().await.is_ok() {}
            }
        }
        Ok(())
    }

    async fn drain(&self, catalog: &Catalog, job: &Job) -> Result<()> {
        let ends: Vec<_> = self.inputs(catalog, job, &Tasks::new())?.iter().map(|input| input.end).collect();
        let has_read = |tasks: &Tasks| {
            let inputs = self.inputs(catalog, job, tasks)?;
            // A task that has never committed may have a first row to write, even with no input.
            let has_begun = tasks.values().all(|task| !task.progress.inputs.is_empty());
            Ok(has_finished(tasks)
                || has_begun && inputs.iter().zip(&ends).all(|(input, end)| input.progress.position >= *end))
        };
        let senders = self.until(job, has_read).await?;

        let watermark = senders.values().map(|task| task.progress.summary.signal.watermark).min();
        let has_caught_up = |tasks: &Tasks| {
            let received = |edge: &EdgeId| tasks.get(&edge.receiver)?.progress.received.get(edge).copied();
            let mut sent = senders.values().flat_map(|task| &task.edges);
            let mut timers = tasks.values().filter_map(|task| task.progress.summary.next_output_at);
            Ok(sent.all(|(edge, span)| received(edge) >= Some(span.end)) && timers.all(|due| Some(due) > watermark))
        };
        self.until(job, has_caught_up).await.map(drop)
    }

    /// Waits for the job's tasks to meet a condition, and returns them as they were then.
    async fn until(&self, job: &Job, condition: impl Fn(&Tasks) -> Result<bool>) -> Result<Tasks> {
        let groups = job.task_shards().into_iter().map(|shard| self.cluster.group(shard));
        let mut shards = groups.map(|group| Ok(group?.shard().watch_applied())).collect::<Result<Vec<_>>>()?;
        loop {
            let tasks = self.tasks(job)?;
            if condition(&tasks)? {
                return Ok(tasks);
            }
            // A pause, a failure or a deletion also reaches each shard as an entry.
            self.require_running(job)?;
            let _ = select_all(shards.iter_mut().map(|applied| Box::pin(applied.changed()))).await;
        }
    }
}

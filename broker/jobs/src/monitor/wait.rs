//! `job wait` and `job finish`. Zero lag does not mean done, so they wait stage by stage: for the input positions,
//! then for shuffled rows and due timers, and last for the outbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::{select_all, try_join_all};
use logmill_catalog::operation::Goal;
use logmill_catalog::{Catalog, Change, Job, JobFailure, JobState};
use logmill_cluster::{RETRY_PAUSE, RpcService, retry_until_done};
use logmill_types::admin::{JobInfo, WaitProgress};
use logmill_types::jobs::Upstream;
use logmill_types::step::{TaskProgress, ViewWatermark};
use logmill_types::time::{Millis, UNTIMED};
use logmill_types::{Error, ErrorKind, RequestId, Result, ShardId};
use tokio::sync::mpsc;

use super::{
    AwaitEntry, DescribeTask, Input, ReadViewWatermark, Task, Tasks, has_caught_up, has_delivered, has_finished,
    inputs, least_watermark,
};
use crate::{JobMonitor, await_outcome};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Appends `job` and all jobs upstream of it to `order`, each after the jobs that feed it.
pub fn with_upstream(catalog: &Catalog, job: &Arc<Job>, order: &mut Vec<Arc<Job>>) {
    if order.iter().all(|known| known.id != job.id) {
        let feeders = job.inputs.iter().flat_map(|input| catalog.jobs_writing(&input.topic));
        feeders.for_each(|feeder| with_upstream(catalog, feeder, order));
        order.push(job.clone());
    }
}

impl JobMonitor {
    /// Returns once `jobs` have processed all current input and their output is readable. The last job is the one that
    /// the user named, and `finish` also ends it. The wait stops if the receiver of `progress` is dropped.
    pub async fn wait_for_jobs(
        &self,
        mut jobs: Vec<Arc<Job>>,
        finish: Option<Upstream>,
        progress: &mpsc::Sender<Result<WaitProgress>>,
        as_shown: &(dyn Fn(&Job, JobInfo) -> JobInfo + Sync),
    ) -> Result<()> {
        let Some(named) = jobs.last().cloned() else { return Ok(()) };
        match (finish, jobs.iter().rfind(|job| job.id != named.id && !job.is_finishing())) {
            (Some(Upstream::Refuse), Some(feeder)) if !named.is_finishing() => {
                let problem = format!("`{}` is fed by job `{}`, which has not finished", named.name, feeder.name);
                let help = "add --cascade to end the jobs that feed it too, or --alone to leave them running";
                return Err(Error::new(ErrorKind::Conflict, problem).with_help(help));
            }
            (Some(Upstream::Leave), _) => jobs.retain(|job| job.id == named.id || job.state == JobState::Running),
            _ => {}
        }
        for (at, job) in jobs.iter().enumerate() {
            let ends_it = finish.is_some_and(|upstream| upstream == Upstream::Finish || job.id == named.id);
            let settling = async {
                self.await_new_version(job).await?;
                self.settle_latest(job, ends_it).await
            };
            let report = async |info, job_done| {
                let report =
                    WaitProgress { job: Some(as_shown(job, info)), job_done, done: job_done && at + 1 == jobs.len() };
                progress.send(Ok(report)).await.map_err(|_| Error::unavailable("the client has gone"))
            };
            let reporting = async {
                loop {
                    self.visit_sink(job, true).await;
                    tokio::time::sleep(PROGRESS_INTERVAL).await;
                    let (catalog, job) = self.current(job)?;
                    report(self.job_info(&catalog, &job).await?, false).await?;
                }
            };
            let tasks = tokio::select! {
                biased;
                settled = settling => settled,
                failed = reporting => failed,
            }?;
            let (catalog, job) = self.current(job)?;
            let metrics = match self.job_metrics(&job).await {
                Err(error) if error.is_retriable() => return Err(error),
                metrics => metrics.unwrap_or_default(),
            };
            let warnings = self.rebuild_warning(&job).into_iter().chain(self.silence_warning(&catalog, &job, &tasks));
            let warnings = warnings.chain(self.field_warnings(&catalog, &job).await).collect();
            let info = self.describe_job(&catalog, &job, &tasks, None, None)?;
            report(JobInfo { metrics, warnings, ..info }, true).await?;
        }
        Ok(())
    }

    /// Waits for a rebuild of the job, or for a swap that has begun to write its rows.
    async fn await_new_version(&self, job: &Job) -> Result<()> {
        let under_way = self.cluster.catalog().operation_on(&job.name).filter(|it| it.job == job.name).cloned();
        match under_way.filter(|it| matches!(it.goal, Goal::Rebuild { .. }) || it.stage.is_irreversible()) {
            Some(operation) => retry_until_done(|| await_outcome(&self.cluster, operation.id, drop)).await.map(drop),
            None => Ok(()),
        }
    }

    fn current(&self, job: &Job) -> Result<(Arc<Catalog>, Arc<Job>)> {
        let catalog = self.cluster.catalog();
        let current = catalog.job(&job.name).ok().cloned();
        let deleted = || Error::new(ErrorKind::NotFound, format!("job `{}` was deleted during the wait", job.name));
        Ok((catalog, current.ok_or_else(deleted)?))
    }

    /// Fails if the job is paused or has failed, since it then makes no progress by itself.
    fn require_running(&self, job: &Job) -> Result<()> {
        let name = &job.name;
        let stopped = |why: String, help: String| Err(Error::new(ErrorKind::Conflict, why).with_help(help));
        match &self.current(job)?.1.state {
            JobState::Running => Ok(()),
            JobState::Paused => stopped(format!("job `{name}` is paused"), format!("run `logmill job resume {name}`")),
            JobState::Failed(JobFailure { reason, .. }) => {
                stopped(format!("job `{name}` has failed: {reason}"), format!("see `logmill job show {name}`"))
            }
        }
    }

    /// Like `settle`, but starts over whenever a rescale, a swap or a restore replaces the job's tasks.
    pub(crate) async fn settle_latest(&self, job: &Job, finish: bool) -> Result<Tasks> {
        loop {
            let ((catalog, job), mut changes) = (self.current(job)?, self.cluster.watch_catalog());
            let is_replaced = |known: &Catalog| known.job(&job.name).is_ok_and(|current| current.id != job.id);
            let replaced = async { drop(changes.wait_for(|known| is_replaced(&known.catalog)).await) };
            let tasks = tokio::select! {
                biased;
                () = replaced => continue,
                tasks = self.settle(&catalog, &job, finish) => tasks?,
            };
            // A shard may drop a task before this node sees the catalog change that replaced it.
            let is_gone = tasks.values().any(|task| task.progress == TaskProgress::default());
            if !is_gone || !is_replaced(&*retry_until_done(|| self.cluster.fresh_catalog()).await?) {
                return Ok(tasks);
            }
        }
    }

    /// Waits until the job has caught up or finished and its output is delivered, and returns its tasks.
    async fn settle(&self, catalog: &Catalog, job: &Job, finish: bool) -> Result<Tasks> {
        retry_until_done(|| self.cluster.shards_know(job.task_shards(), job.revision)).await?;
        if finish && !job.is_finishing() {
            self.require_running(job)?;
            let mut stop = Vec::new();
            for input in &job.inputs {
                let topic = catalog.topic(&input.topic)?;
                let bounds = retry_until_done(|| self.reader.bounds(topic)).await?;
                stop.push(bounds.iter().map(|bounds| bounds.end).collect());
            }
            let change = Change::FinishJob { name: job.name.clone(), id: job.id, stop };
            retry_until_done(|| self.cluster.change_catalog(RequestId::default(), change.clone())).await?;
            retry_until_done(|| self.cluster.fresh_catalog()).await?;
        }
        let senders = match finish || job.is_finishing() {
            true => self.until(catalog, job, |tasks| self.or_running(job, has_finished(tasks))).await?,
            false => self.drain(catalog, job).await?,
        };
        // A failed job is not up to date, even if it has nothing left to read.
        if matches!(self.current(job)?.1.state, JobState::Failed(_)) && !has_finished(&senders) {
            self.require_running(job)?;
        }
        let is_delivered = |tasks: &Tasks| self.current(job).map(|_| has_delivered(tasks, &senders));
        if is_delivered(&senders)? { Ok(senders) } else { self.until(catalog, job, is_delivered).await }
    }

    /// Returns `is_met`, or fails if the condition is unmet and the job has stopped running.
    fn or_running(&self, job: &Job, is_met: bool) -> Result<bool> {
        if is_met { Ok(true) } else { self.require_running(job).map(|()| false) }
    }

    /// Returns the lowest watermark that a view's tasks emit, once that has caught up with their input watermark.
    async fn passed_watermark(&self, view: &Job) -> Result<Millis> {
        loop {
            let (catalog, view) = self.current(view)?;
            let tasks = self.tasks(&catalog, &view).await?;
            let asking: Vec<_> =
                tasks.keys().map(|shard| self.ask_until_answered(*shard, ReadViewWatermark(view.id))).collect();
            let (reached, first_look) = (least_watermark(&tasks), try_join_all(asking).await?);
            let mut least = UNTIMED;
            for (shard, mut passed) in tasks.into_keys().zip(first_look) {
                while self.current(&view)?.1.id == view.id
                    && !self.or_running(&view, passed == ViewWatermark::LAST || Some(passed.next_at) > reached)?
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    passed = self.ask_until_answered(shard, ReadViewWatermark(view.id)).await?;
                }
                least = least.min(passed.watermark);
            }
            if self.current(&view)?.1.id == view.id {
                return Ok(least);
            }
        }
    }

    async fn drain(&self, catalog: &Catalog, job: &Job) -> Result<Tasks> {
        let mut passed = BTreeMap::new();
        for view in &job.program.requirements.followed_views {
            passed.insert(catalog.topic(view)?.id, self.passed_watermark(catalog.job(view)?).await?);
        }
        let has_reached = |(now, then): (Input, &Input)| {
            now.progress.position >= then.end && Some(&now.progress.watermark()) >= passed.get(&now.partition.topic)
        };
        let at_start = inputs(catalog, job, &self.tasks(catalog, job).await?)?;
        let has_read = |tasks: &Tasks| {
            let mut ends = inputs(catalog, job, tasks)?.into_iter().zip(&at_start);
            // A task that has never committed may have a first row to write, even with no input.
            let has_begun = tasks.values().all(|task| task.progress != TaskProgress::default());
            self.or_running(job, has_finished(tasks) || has_begun && ends.all(has_reached))
        };
        let mut senders = self.until(catalog, job, has_read).await?;

        let watermark = least_watermark(&senders);
        // The first round waits for the work before any shuffle. Each later round waits for one shuffle's rows.
        for _ in 0..=job.program.requirements.shuffles.unwrap_or(1) {
            let is_done = |tasks: &Tasks| self.or_running(job, has_caught_up(tasks, &senders, watermark));
            senders = self.until(catalog, job, is_done).await?;
        }
        Ok(senders)
    }

    pub(crate) async fn tasks(&self, catalog: &Catalog, job: &Job) -> Result<Tasks> {
        let ask = |shard| {
            self.ask_until_answered(shard, DescribeTask::new(catalog, job, shard)).map_ok(move |task| (shard, task))
        };
        Ok(try_join_all(job.task_shards().into_iter().map(ask).collect::<Vec<_>>()).await?.into_iter().collect())
    }

    /// Waits for the job's tasks to meet a condition, and returns them as they were then.
    pub(crate) async fn until(
        &self,
        catalog: &Catalog,
        job: &Job,
        condition: impl Fn(&Tasks) -> Result<bool>,
    ) -> Result<Tasks> {
        let mut changes = self.cluster.watch_catalog();
        loop {
            let tasks = self.tasks(catalog, job).await?;
            if condition(&tasks)? {
                return Ok(tasks);
            }
            let moved =
                |(shard, task): (&ShardId, &Task)| Box::pin(self.ask_until_answered(*shard, AwaitEntry(task.applied)));
            let moves: Vec<_> = tasks.iter().map(moved).collect();
            tokio::select! {
                (moved, ..) = select_all(moves) => moved?,
                _ = changes.changed() => {}
            }
        }
    }
}

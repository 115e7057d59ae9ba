//! Keeps one task running for each running job on each of its shards that this node leads.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use logmill_catalog::{Catalog, Change, Job, JobFailure};
use logmill_cluster::SlowWork;
use logmill_cluster::inline::Priority;
use logmill_engine::{Stop, TaskSpec};
use logmill_types::backoff::Backoff;
use logmill_types::{Error, ErrorKind, RequestId, Result, ShardId};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::usage::timed;
use crate::{ShardHost, TaskRunner};

/// The pause before a task restarts. It doubles for as long as the task keeps being interrupted.
const RESTART_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(2);

pub(crate) async fn run(service: Arc<TaskRunner>) -> Result<()> {
    let mut changes = service.cluster.watch_catalog();
    let mut running = BTreeMap::new();
    loop {
        let catalog = changes.borrow_and_update().catalog.clone();
        let mut before = std::mem::take(&mut running);
        for job in catalog.jobs.values().filter(|job| job.has_running_tasks()) {
            let refusal = catalog.check_rights_of(job).err();
            let start = || {
                let stop = CancellationToken::new();
                for shard in job.task_shards() {
                    let task = Task { service: service.clone(), job: job.clone(), shard };
                    // Each async wrapper holds two copies of the future in it, which a box keeps small.
                    let work = timed(service.usage(job.id), Box::pin(task.keep_running(refusal.clone())));
                    let work = stop.clone().run_until_cancelled_owned(SlowWork::watch(work));
                    match job.runs_only_sql() {
                        true => service.cluster.lifecycle().spawn_inline(Priority::Low, work.map(drop)),
                        // A user's code may take any time, and so must not run in a producer's or a consumer's task.
                        false => service.cluster.lifecycle().spawn(work.map(drop)),
                    }
                }
                stop.drop_guard()
            };
            let revision = (job.id, job.revision, refusal.is_some());
            running.insert(revision, before.remove(&revision).unwrap_or_else(start));
        }
        drop((before, catalog));
        let Ok(()) = changes.changed().await else { return Ok(()) };
    }
}

struct Task {
    service: Arc<TaskRunner>,
    job: Arc<Job>,
    shard: ShardId,
}

impl Task {
    /// Runs the task, and restarts it when interrupted. `refusal` is set if the job's user has lost a needed right.
    async fn keep_running(self, refusal: Option<Error>) {
        // Compile the modules before this node leads the shard, so that a failover does not wait for the compiler.
        let loaded = self.load_modules().await.and_then(|loaded| refusal.map_or(Ok(loaded), Err));
        let mut backoff = Backoff::new(RESTART_PAUSE, LONGEST_RESTART_PAUSE, (self.service.cluster.env().random)());
        let mut pause = Duration::ZERO;
        let failure = loop {
            let began = Instant::now();
            match AssertUnwindSafe(Box::pin(self.run_epoch(loaded.as_ref().err()))).catch_unwind().await {
                Ok(Ok(())) => return,
                Ok(Err(Stop::Interrupted(cause))) if pause >= LONGEST_RESTART_PAUSE / 2 => {
                    tracing::warn!("a task of `{}` keeps restarting: {}", self.job.name, cause.message());
                }
                Ok(Err(Stop::Interrupted(cause))) => tracing::debug!("a task of `{}` restarts: {cause}", self.job.name),
                Ok(Err(Stop::Failed(failure))) => break failure,
                Err(_) => break JobFailure::new("it panicked: see the node's log", None),
            }
            // A task that ran for a while was probably interrupted by a leader change, so it restarts promptly.
            if began.elapsed() > 10 * RESTART_PAUSE {
                backoff.reset();
            }
            pause = backoff.next_pause();
            tokio::time::sleep(pause).await;
        };
        tracing::warn!("job `{}` has failed: {}", self.job.name, failure.reason);
        let change = Change::FailJob { name: self.job.name.clone(), revision: self.job.revision, failure };
        let cluster = &self.service.cluster;
        let fail = || Box::pin(cluster.change_catalog(RequestId::default(), change.clone()));
        while fail().await.is_err_and(|error| error.is_retriable()) {
            tokio::time::sleep(RESTART_PAUSE).await;
        }
    }

    /// Returns the current catalog. A task does not hold on to one, or each job would pin its own version in memory.
    async fn catalog(&self) -> Arc<Catalog> {
        let (catalog, own) = (self.service.cluster.catalog(), &self.job);
        if !catalog.job(&own.name).is_ok_and(|job| (job.id, job.revision) == (own.id, own.revision)) {
            // The task is about to be stopped.
            drop(catalog);
            return std::future::pending().await;
        }
        catalog
    }

    async fn load_modules(&self) -> Result<Vec<Box<dyn Send + Sync>>> {
        let mut loaded = Vec::new();
        for digest in self.job.program.requirements.modules.clone() {
            let (engine, module) =
                (self.service.engines.get(&self.job.program)?.clone(), self.catalog().await.module(&digest)?.clone());
            loaded.push(self.service.cluster.env().blocking(move || engine.load(&digest, &module)).await?);
        }
        Ok(loaded)
    }

    /// Waits to lead the shard, and then runs one epoch of the task. If `obstacle` is set, the job fails with it.
    async fn run_epoch(&self, obstacle: Option<&Error>) -> Result<(), Stop> {
        let leadership = self.service.cluster.group(self.shard)?.leading().await;
        let host = ShardHost::new(self.service.clone(), leadership.clone(), &*self.catalog().await, self.job.clone());
        let host = host.await?;
        let running = async {
            let ended = match obstacle {
                Some(error) if error.kind() == ErrorKind::Forbidden => {
                    Err(Stop::Failed(JobFailure { is_lost_right: true, ..JobFailure::new(error.message(), None) }))
                }
                Some(error) => Err(error.clone().into()),
                None => self.run_on(host).await,
            };
            if matches!(ended, Err(Stop::Failed(_))) {
                // A task that was replaced without knowing it sees its successor's state, and must not fail the job.
                leadership.confirm().await?;
            }
            Ok(ended)
        };
        leadership.during(Box::pin(running)).await?
    }

    async fn run_on(&self, host: ShardHost) -> Result<(), Stop> {
        let (engine, host) = (self.service.engines.get(&self.job.program)?, Arc::new(host));
        let running = async {
            let catalog = self.service.cluster.with_secrets(self.catalog().await, &self.job.program).await?;
            let spec = TaskSpec::new(&catalog, self.job.clone(), self.shard, &**engine)?;
            let running = engine.run(host.clone(), spec, &catalog);
            drop(catalog);
            running.await
        };
        match &self.service.crashes {
            Some(crashes) => crashes.watch((&self.job, self.shard), || host.has_advanced(), Box::pin(running)).await?,
            None => running.await,
        }
    }
}

//! Replacing, swapping, rescaling, saving, restoring and pinning jobs.
//!
//! The catalog's leader does the work of each operation's stage, and then commits the next stage. That work is safe to
//! do again from its start, so a new leader simply does.

mod archive;
mod deputy;
mod differences;
mod export;
mod mending;
mod moving;
mod quiescence;
mod records;
mod restoring;
mod savepoint;
mod saving;
mod stages;
mod takeover;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use logmill_proto::catalog::{Change, Job, Program};
use logmill_proto::engine::{Broker, Caller};
use logmill_proto::migration::Migrator;
use logmill_proto::operation::{Cut, Goal, Operation, OperationChange, Restored, Signature, Stage};
use logmill_proto::storage::Storage;
use logmill_proto::{CatalogVersion, Error, ErrorKind, RequestId, Result, ShardId};
use tokio_util::sync::CancellationToken;

pub(crate) use self::deputy::ProposeStep;
pub(crate) use self::export::{HoldCommits, ImportBatches, ReadExtent, TakeExtents};
pub(crate) use self::moving::ScanState;
use crate::Service;
use crate::questions::persevere;

/// Whoever waits for an operation hears this often that the cluster still has a quorum.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// What operations need that the broker does not have.
#[derive(Clone)]
pub struct Helpers {
    pub migrators: Vec<Arc<dyn Migrator>>,
    pub storage: Arc<dyn Storage>,
}

/// What an operation begins with.
#[derive(Default)]
pub(crate) struct Beginning {
    /// The job's revision, if the goal was planned against that.
    pub planned_at: Option<CatalogVersion>,
    pub restored: Option<Box<Restored>>,
    /// These two are made in the same change, before it and after it.
    pub first: Vec<Change>,
    pub then: Vec<Change>,
}

/// A job at one moment. Nothing is deleted from its topics until this is dropped, or another operation begins.
pub struct Pin {
    service: Arc<Service>,
    id: RequestId,
    name: String,
    is_released: bool,
}

impl Pin {
    pub async fn cut(&self) -> Result<(Arc<Job>, Cut)> {
        let is_ready = |stage: &Stage| matches!(stage, Stage::Pinned(_) | Stage::Ended(_));
        self.service.await_stage(self.id, is_ready, |_| {}).await?;
        self.require_held().await
    }

    /// Fails if the job's topics may have lost records since the cut.
    pub async fn release(mut self) -> Result<()> {
        self.require_held().await?;
        self.is_released = self.service.commit(self.ending()).await.is_ok();
        Ok(())
    }

    fn ending(&self) -> OperationChange {
        let reason = Error::new(ErrorKind::Conflict, "it has ended");
        OperationChange::Abandon { job: self.name.clone(), id: Some(self.id), reason }
    }

    async fn require_held(&self) -> Result<(Arc<Job>, Cut)> {
        let catalog = self.service.fresh_catalog().await?;
        match catalog.operations.get(&self.id).map(|operation| &operation.stage) {
            Some(Stage::Pinned(cut)) => Ok((catalog.job(&self.name)?.clone(), Cut::clone(cut))),
            Some(Stage::Ended(Err(reason))) => Err(reason.clone()),
            _ => Err(forgotten()),
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.is_released {
            return;
        }
        let (service, release) = (self.service.clone(), self.ending());
        self.service
            .cluster
            .lifecycle()
            .spawn(async move { drop(persevere(|| service.commit(release.clone())).await) });
    }
}

fn forgotten() -> Error {
    Error::new(ErrorKind::NotFound, "the operation ended long ago").with_help("see `logmill job history`")
}

impl Service {
    pub(crate) fn migrator(&self, program: &Program) -> Result<&dyn Migrator> {
        let found = self.helpers.migrators.iter().find(|migrator| migrator.name() == program.engine);
        found
            .map(|found| &**found)
            .ok_or_else(|| Error::invalid(format!("this node has no `{}` engine", program.engine)))
    }

    async fn commit(&self, change: OperationChange) -> Result<()> {
        self.cluster.change_catalog(RequestId::default(), Change::Operation(Box::new(change))).await.map(drop)
    }

    fn id_for(&self, caller: &Caller) -> RequestId {
        Some(caller.request).filter(|id| id.0 != 0).unwrap_or_else(|| RequestId((self.cluster.env().random)()))
    }

    pub(crate) async fn begin_operation(
        &self,
        caller: &Caller,
        job: &str,
        goal: Goal,
        Beginning { planned_at, restored, mut first, then }: Beginning,
    ) -> Result<RequestId> {
        let (id, signature) = (self.id_for(caller), Signature::new(&caller.author, self.now()));
        let begin = OperationChange::Begin { id, job: job.to_owned(), signature, goal, planned_at, restored };
        first.push(Change::Operation(Box::new(begin)));
        first.extend(then);
        let change = if first.len() == 1 { first.remove(0) } else { Change::All(first) };
        self.cluster.change_catalog(id, change).await.map(|_| id)
    }

    /// The operation that this caller has begun before, if it has.
    async fn begun(&self, caller: &Caller) -> Result<Option<RequestId>> {
        Ok(self.fresh_catalog().await?.operations.contains_key(&caller.request).then_some(caller.request))
    }

    pub async fn begin_rescale(&self, caller: &Caller, name: &str, parallelism: u32) -> Result<RequestId> {
        if let Some(id) = self.begun(caller).await? {
            return Ok(id);
        }
        let job = self.catalog().job(name)?.clone();
        self.migrator(&job.program)?.mover(&job.program)?;
        self.begin_operation(caller, name, Goal::Rescale { parallelism }, Beginning::default()).await
    }

    pub async fn pin(self: &Arc<Self>, name: &str) -> Result<Pin> {
        let caller = Caller { request: self.id_for(&Caller::default()), ..Caller::default() };
        // It exists first, so that a caller who goes away meanwhile leaves nothing pinned.
        let pin = Pin { service: self.clone(), id: caller.request, name: name.to_owned(), is_released: false };
        self.begin_operation(&caller, name, Goal::Verify, Beginning::default()).await.map(|_| pin)
    }

    pub async fn cancel_operation(&self, request: RequestId, name: &str) -> Result<()> {
        let reason = Error::new(ErrorKind::Conflict, "it was cancelled");
        let change = OperationChange::Abandon { job: name.to_owned(), id: None, reason };
        self.change(request, Change::Operation(Box::new(change))).await
    }

    /// Returns its report. `progress` is told now and then what it is doing.
    pub async fn await_outcome(&self, id: RequestId, progress: impl Fn(String)) -> Result<String> {
        let operation = self.await_stage(id, |stage| matches!(stage, Stage::Ended(_)), progress).await?;
        self.await_effect(operation.revision).await?;
        if let Stage::Ended(outcome) = &operation.stage { outcome.clone() } else { Err(forgotten()) }
    }

    async fn await_stage(
        &self,
        id: RequestId,
        is_wanted: fn(&Stage) -> bool,
        progress: impl Fn(String),
    ) -> Result<Arc<Operation>> {
        let mut changes = self.cluster.watch_catalog();
        loop {
            changes.mark_unchanged();
            let help = "the operation goes on by itself, and `logmill job show` says how it stands";
            let catalog = self.fresh_catalog().await.map_err(|error| error.with_help(help))?;
            let operation = catalog.operations.get(&id).ok_or_else(forgotten)?;
            if is_wanted(&operation.stage) {
                return Ok(operation.clone());
            }
            progress(operation.describe());
            let _ = tokio::time::timeout(REPORT_INTERVAL, changes.changed()).await;
        }
    }

    pub(crate) async fn drive_operations(self: Arc<Self>) -> Result<()> {
        let (group, mut changes) = (self.cluster.group(ShardId::CATALOG)?.clone(), self.cluster.watch_catalog());
        loop {
            let (lead, mut running) = (group.leading().await, BTreeMap::new());
            loop {
                let (catalog, mut before) = (changes.borrow_and_update().catalog.clone(), std::mem::take(&mut running));
                for operation in catalog.operations_under_way() {
                    let start = || {
                        let stop = CancellationToken::new();
                        let work = stop.clone().run_until_cancelled_owned(self.clone().carry_out(operation.clone()));
                        self.cluster.lifecycle().spawn(async move { _ = work.await });
                        stop.drop_guard()
                    };
                    let stage = (operation.id, operation.revision);
                    running.insert(stage, before.remove(&stage).unwrap_or_else(start));
                }
                drop(before);
                if lead.during(async { Ok(changes.changed().await) }).await.is_err() {
                    break;
                }
            }
            drop(running);
            tokio::task::yield_now().await;
        }
    }
}

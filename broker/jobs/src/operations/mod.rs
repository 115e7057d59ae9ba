//! Replaces, swaps, rescales, saves, restores and pins jobs.
//!
//! The catalog's leader does the work of an operation's current stage, and then commits the next stage. That work is
//! idempotent, so a new leader restarts the stage from its beginning.

pub(crate) mod archive;
mod correction;
mod differences;
mod drain;
mod records;
mod restore;
mod save;
mod savepoint;
mod stages;
pub(crate) mod state_transfer;
mod step_writer;
mod takeover;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_catalog::history::Signature;
use logmill_catalog::operation::{Cut, Goal, Operation, OperationChange, Restored, Stage};
use logmill_catalog::{Catalog, Change, Job};
use logmill_cluster::{Cluster, retry_until_done};
use logmill_engine::Caller;
use logmill_topics::{Admission, PartitionReader};
use logmill_types::storage::Storage;
use logmill_types::{CatalogVersion, Error, ErrorCode, ErrorKind, RequestId, Result, ShardId};
use tokio_util::sync::CancellationToken;

use self::state_transfer::ScanState;
use self::step_writer::ProposeStep;
use crate::outcomes::{await_stage, forgotten};
use crate::{JobEngines, JobMonitor};

/// One attempt at a stage, with the jobs as they were when the attempt began.
struct Attempt<'a> {
    service: &'a Operations,
    catalog: Arc<Catalog>,
    operation: &'a Operation,
    job: Arc<Job>,
    incoming: Option<Arc<Job>>,
}

/// Optional arguments for `Operations::begin_operation`.
#[derive(Default)]
pub struct OperationStart {
    /// The revision of the job that the goal was planned against, if any.
    pub planned_at: Option<CatalogVersion>,
    pub restored: Option<Box<Restored>>,
    /// Changes that are applied atomically with the operation's start: `first` before it, and `then` after it.
    pub first: Vec<Change>,
    pub then: Vec<Change>,
}

/// Pins a job at a cut. Nothing is deleted from its topics until the pin is dropped or another operation begins.
pub struct Pin {
    service: Arc<Operations>,
    id: RequestId,
    name: String,
    is_released: bool,
}

impl Pin {
    pub async fn cut(&self) -> Result<(Arc<Job>, Cut)> {
        let is_ready = |stage: &Stage| matches!(stage, Stage::Pinned(_) | Stage::Ended(_));
        await_stage(&self.service.cluster, self.id, is_ready, |_| {}).await?;
        self.require_held().await
    }

    /// Releases the pin. It fails if the job's topics may have lost records since the cut.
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
        let catalog = self.service.cluster.fresh_catalog().await?;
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
        let releasing = async move { drop(retry_until_done(|| service.commit(release.clone())).await) };
        self.service.cluster.lifecycle().spawn(releasing);
    }
}

/// Begins operations on jobs, and carries them out while this node leads the catalog.
pub struct Operations {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) engines: JobEngines,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) reader: Arc<dyn PartitionReader>,
    pub(crate) monitor: Arc<JobMonitor>,
    /// The memory for comparing the rows of two versions of a job.
    pub(crate) sort_bytes: usize,
}

logmill_cluster::rpc_service!(Operations: ProposeStep, ScanState);

impl Operations {
    pub(crate) async fn commit(&self, change: OperationChange) -> Result<()> {
        self.cluster.change_catalog(RequestId::default(), Change::Operation(Box::new(change))).await.map(drop)
    }

    pub(crate) fn id_for(&self, caller: &Caller) -> RequestId {
        Some(caller.request).filter(|id| id.0 != 0).unwrap_or_else(|| RequestId((self.cluster.env().random)()))
    }

    pub async fn begin_operation(
        &self,
        caller: &Caller,
        job: &str,
        goal: Goal,
        OperationStart { planned_at, restored, mut first, then }: OperationStart,
    ) -> Result<RequestId> {
        let (id, signature) = (self.id_for(caller), Signature::new(&caller.author, self.cluster.now()));
        let begin = OperationChange::Begin { id, job: job.to_owned(), signature, goal, planned_at, restored };
        first.push(Change::Operation(Box::new(begin)));
        first.extend(then);
        let change = if first.len() == 1 { first.remove(0) } else { Change::All(first) };
        self.cluster.change_catalog(id, change).await.map(|_| id)
    }

    /// Returns the operation's id if this request is a retry of one that has already begun it.
    async fn begun(&self, caller: &Caller) -> Result<Option<RequestId>> {
        Ok(self.cluster.fresh_catalog().await?.operations.contains_key(&caller.request).then_some(caller.request))
    }

    pub async fn begin_rescale(&self, caller: &Caller, name: &str, parallelism: u32) -> Result<RequestId> {
        if let Some(id) = self.begun(caller).await? {
            return Ok(id);
        }
        let job = self.cluster.catalog().job(name)?.clone();
        self.engines.get(&job.program)?.mover(&job.program)?;
        self.begin_operation(caller, name, Goal::Rescale { parallelism }, OperationStart::default()).await
    }

    pub async fn pin(self: &Arc<Self>, name: &str) -> Result<Pin> {
        let caller = Caller { request: self.id_for(&Caller::default()), ..Caller::default() };
        // Create the guard first, so that a caller who is cancelled during the next call leaves nothing pinned.
        let pin = Pin { service: self.clone(), id: caller.request, name: name.to_owned(), is_released: false };
        self.begin_operation(&caller, name, Goal::Verify, OperationStart::default()).await.map(|_| pin)
    }

    pub async fn cancel_operation(&self, request: RequestId, name: &str) -> Result<()> {
        let reason = Error::new(ErrorKind::Conflict, "it was cancelled").with_code(ErrorCode::OperationCancelled);
        let change = OperationChange::Abandon { job: name.to_owned(), id: None, reason };
        self.cluster.apply_change(request, Change::Operation(Box::new(change))).await
    }

    pub(crate) async fn drive_operations(self: Arc<Self>) -> Result<()> {
        let (group, mut changes) = (self.cluster.group(ShardId::CATALOG)?.clone(), self.cluster.watch_catalog());
        loop {
            let (leadership, mut running) = (group.leading().await, BTreeMap::new());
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
                if leadership.during(async { Ok(changes.changed().await) }).await.is_err() {
                    break;
                }
            }
            drop(running);
            tokio::task::yield_now().await;
        }
    }
}

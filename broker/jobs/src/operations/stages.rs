//! Does the work of an operation's current stage, and chooses the next stage.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use logmill_catalog::operation::{
    Checksum, Correction, Cut, Goal, Operation, OperationChange, Rows, Stage, describe_offsets,
};
use logmill_catalog::{Catalog, Job, JobState, Program};
use logmill_cluster::{RETRY_PAUSE, retry_until_done};
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, Result};

use super::Attempt;
use super::drain::{FrozenJob, read_targets};
use crate::Operations;
use crate::backpressure::destinations;

/// A pin expires after this long, so that a verification whose node has died does not block deletion forever.
const PIN_LEASE: Duration = Duration::from_hours(6);

const HOLD_RECHECK: Duration = Duration::from_millis(100);

/// The pause between attempts of a swap that cannot write its rows, for example because a disk is full.
const CORRECTION_PAUSE: Duration = Duration::from_secs(1);

impl Operations {
    /// Returns once the operation has left its stage.
    pub(super) async fn carry_out(self: Arc<Self>, operation: Arc<Operation>) {
        loop {
            let attempt = AssertUnwindSafe(Box::pin(self.attempt(&operation))).catch_unwind().await;
            let reason = match attempt.unwrap_or_else(|_| Err(Error::internal("it panicked: see the node's log"))) {
                Ok(()) => return,
                Err(reason) => reason,
            };
            if reason.is_retriable() {
                tracing::debug!("{} begins its stage again: {reason}", operation.title());
                tokio::time::sleep(RETRY_PAUSE).await;
            } else if operation.stage.is_irreversible() {
                tracing::warn!("{} has to wait: {reason}", operation.title());
                tokio::time::sleep(CORRECTION_PAUSE).await;
            } else {
                let abandon = OperationChange::Abandon { job: operation.job.clone(), id: Some(operation.id), reason };
                // A deposed leader may have failed on the next stage's effects, so check the stage first.
                let is_current = |catalog: Arc<Catalog>| is_in_stage(&catalog, &operation);
                if retry_until_done(|| self.cluster.fresh_catalog()).await.is_ok_and(is_current) {
                    let _ = retry_until_done(|| self.commit(abandon.clone())).await;
                }
                return;
            }
        }
    }

    async fn attempt(&self, operation: &Operation) -> Result<()> {
        let catalog = self.cluster.fresh_catalog().await?;
        if !is_in_stage(&catalog, operation) {
            return Ok(());
        }
        let job = catalog.job(&operation.job)?.clone();
        let incoming = operation.incoming().map(|name| catalog.job(name).cloned()).transpose()?;
        for job in [&*job].into_iter().chain(incoming.as_deref()).chain(&operation.successor) {
            let mut shards = job.task_shards();
            shards.extend(destinations(&catalog, job, shards[0]));
            self.cluster.shards_know(shards, job.revision).await?;
        }
        self.commit(Attempt { service: self, catalog, operation, job, incoming }.work().await?).await
    }
}

fn is_in_stage(catalog: &Catalog, operation: &Operation) -> bool {
    catalog.operations.get(&operation.id).is_some_and(|current| current.revision == operation.revision)
}

fn misplaced() -> Error {
    Error::internal("the operation is in a stage that its kind does not have")
}

impl Attempt<'_> {
    fn advance(&self, stage: Stage) -> OperationChange {
        self.advance_with(stage, None)
    }

    fn advance_with(&self, stage: Stage, checksums: Option<[Checksum; 2]>) -> OperationChange {
        let Operation { job, revision, .. } = self.operation;
        OperationChange::Advance { job: job.clone(), revision: *revision, stage, checksums }
    }

    fn complete(&self, cut: Cut, program: Option<Program>, report: String) -> OperationChange {
        let Operation { job, revision, .. } = self.operation;
        let (cut, program) = (Box::new(cut), program.map(Box::new));
        OperationChange::Complete { job: job.clone(), revision: *revision, cut, program, report }
    }

    /// Returns the job that keeps running if the operation completes.
    pub fn survivor(&self) -> &Job {
        self.incoming.as_ref().unwrap_or(&self.job)
    }

    /// Whether this is a failed outgoing job. Such a job is not drained before the takeover.
    pub fn is_stuck(&self, job: &Job) -> bool {
        job.id != self.survivor().id && matches!(job.state, JobState::Failed(_))
    }

    async fn work(&self) -> Result<OperationChange> {
        let name = &self.job.name;
        match (&self.operation.stage, &self.operation.goal) {
            (Stage::Loading, Goal::Restore { url, checksum, beside }) => {
                let cut = self.load(url, checksum).await?;
                if beside.is_some() {
                    let is_running = self.job.state == JobState::Running;
                    let draining = Stage::Draining { round: 0, until: Vec::new() };
                    return Ok(self.advance(if is_running { Stage::CatchingUp } else { draining }));
                }
                let offsets = describe_offsets(&cut.offsets(&self.job));
                Ok(self.complete(cut, None, format!("restored `{name}` from {url}. It goes on from {offsets}")))
            }
            (Stage::CatchingUp, _) => {
                // Each round handles what arrived during the last, so little is left for when both jobs are frozen.
                self.service.monitor.settle_latest(self.survivor(), false).await?;
                let checksums = self.checksums(self.survivor(), self.operation.checksums.clone()).await?;
                let checksums = self.checksums(self.survivor(), checksums).await?;
                self.service.monitor.settle_latest(self.survivor(), false).await?;
                Ok(self.advance_with(Stage::Draining { round: 0, until: Vec::new() }, checksums))
            }
            (Stage::Draining { round, until }, _) => {
                self.await_drained(*round, until).await.map(|()| self.advance(Stage::Frozen { round: *round }))
            }
            (Stage::Frozen { round }, _) => self.while_frozen(*round).await,
            (Stage::Saving(begun), Goal::Save { url }) => {
                let cut = self.save_rows(url, begun).await?;
                let offsets = describe_offsets(&cut.offsets(&self.job));
                Ok(self.complete(cut, None, format!("saved `{name}` to {url}, at {offsets}")))
            }
            (Stage::Correcting(correction), _) => self
                .correct_rows(self.survivor(), correction)
                .await
                .map(|()| self.advance(Stage::Switching(correction.clone()))),
            (Stage::Switching(correction), _) => self.switch(correction).await,
            (Stage::Held(_), _) => {
                let is_exporting = |catalog: Arc<Catalog>| {
                    catalog.transfer.as_ref().is_some_and(|transfer| transfer.is_under_way(self.service.cluster.now()))
                };
                while is_exporting(self.service.cluster.catalog()) {
                    tokio::time::sleep(HOLD_RECHECK).await;
                }
                Err(Error::new(ErrorKind::Conflict, "the export has stopped"))
            }
            (Stage::Pinned(_), _) => {
                tokio::time::sleep(PIN_LEASE).await;
                Err(Error::new(ErrorKind::Conflict, "it took too long").with_help("verify a shorter period"))
            }
            _ => Err(misplaced()),
        }
    }

    async fn while_frozen(&self, round: u32) -> Result<OperationChange> {
        let (own, name) = (self.look(&self.job).await?, &self.job.name);
        let again = |until| Ok(self.advance(Stage::Draining { round: round + 1, until }));
        if let Some(incoming) = &self.incoming {
            let theirs = self.look(incoming).await?;
            let until = read_targets(&self.catalog, [(&self.job, &own.cut), (incoming, &theirs.cut)])?;
            let is_level =
                |job: &Job, quiet: &FrozenJob| quiet.is_drained && self.has_reached(job, &quiet.cut.inputs, &until);
            let is_exact = is_level(&self.job, &own);
            if !is_level(incoming, &theirs) || !is_exact && !self.is_stuck(&self.job) {
                return again(until);
            }
            return Ok(self.advance(self.decide_takeover(incoming, [&own.cut, &theirs.cut], is_exact).await?));
        }
        let FrozenJob { cut, is_drained: true } = own else { return again(Vec::new()) };
        let offsets = describe_offsets(&cut.offsets(&self.job));
        match (&self.operation.goal, &self.operation.successor) {
            (Goal::Replace(replacement), _) => {
                let migrator = self.service.engines.get(&replacement.program)?;
                let program = migrator.replace(&self.catalog, &self.job, replacement, &cut)?;
                let kept = if self.job.is_sink() { "position" } else { "state" };
                let done = format!("replaced `{name}`, with its {kept} kept. The change holds from {offsets}");
                Ok(self.complete(cut, Some(program), [&[done], &replacement.notes[..]].concat().join(". ")))
            }
            (Goal::Rescale { parallelism }, Some(successor)) => {
                // A deposed leader may have inspected tasks that were already running again.
                if !is_in_stage(&*self.service.cluster.fresh_catalog().await?, self.operation) {
                    return Err(Error::unavailable("another node has taken the work over"));
                }
                self.move_state(successor, &cut).await?;
                let tasks = counted(successor.task_shards().len() as u64, "task");
                let report = format!("rescaled `{name}` to a parallelism of {parallelism}, in {tasks}, at {offsets}");
                Ok(self.complete(cut, None, report))
            }
            (Goal::Save { url }, _) => Ok(self.advance(Stage::Saving(self.save_state(url, cut).await?))),
            (Goal::Export, _) => Ok(self.advance(Stage::Held(Box::new(cut)))),
            (Goal::Verify, _) => Ok(self.advance(Stage::Pinned(Box::new(cut)))),
            _ => Err(misplaced()),
        }
    }

    async fn switch(&self, correction: &Correction) -> Result<OperationChange> {
        let Correction { takeover, written_before, .. } = correction;
        let (name, incoming) = (&self.job.name, self.incoming.as_ref().ok_or_else(misplaced)?);
        self.forward_rest(incoming, correction).await?;
        let written = self.look(&self.job).await?.cut.summary.counts.written - written_before;
        let cut = self.look(incoming).await?.cut;
        let offsets = describe_offsets(&cut.offsets(incoming));
        let (done, stay) = match &self.operation.goal {
            Goal::Restore { url, .. } => (
                format!("restored `{name}` from {url}, and read its input again without output up to {offsets}"),
                "The rows written since the savepoint stay, and are not written again",
            ),
            Goal::Rebuild { .. } => (format!("rebuilt `{name}` from its input, up to {offsets}"), ""),
            _ => (format!("`{}` has taken over `{name}` at {offsets}", incoming.name), "The rows written before stay"),
        };
        let rows = match takeover.rows {
            Rows::Stay => stay.to_owned(),
            Rows::AreReplaced => {
                "Its topic is a new one with the new rows, which consumers must read from the start".to_owned()
            }
            _ => format!("{} differed, and the others were not written again", counted(written, "row")),
        };
        Ok(self.complete(cut, None, format!("{done}. {rows}")))
    }
}

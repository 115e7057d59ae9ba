//! Interrupts one operation on a job in one of its stages, while the clients keep running.
//!
//! The operation must complete, unless it is cancelled or fails on a full disk. Either way, the job in the catalog must
//! match the reported outcome.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::select_all;
use logmill_catalog::operation::{Goal, Replacement, Stage};
use logmill_catalog::{Catalog, Program};
use logmill_engine::{Broker, Caller};
use logmill_service::RequestContext;
use logmill_types::{Error, ErrorCode, ErrorKind, RequestId, Result, ShardId};
use tokio::time::{sleep, timeout};

use crate::clients::excuse;
use crate::engine::{total, weight};
use crate::faults::FAULTY_TIME;
use crate::history::{Logs, Verdict, ensure};
use crate::job::{self, INPUT};
use crate::world::World;

const VIEW: &str = "totals";
/// The view that is swapped in, or restored under a new name.
const OTHER: &str = "other";
const SAVEPOINT: &str = "before";
const DEADLINE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Replace,
    Swap,
    Rescale,
    Save,
    RestoreAnew,
    RestoreOver,
    Verify,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Loading,
    CatchingUp,
    Draining,
    Frozen,
    Saving,
    Correction,
    Switching,
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    KillLeader,
    IsolateLeader,
    CutAllPower,
    Cancel,
}

fn step(stage: &Stage) -> Option<Step> {
    match stage {
        Stage::Loading => Some(Step::Loading),
        Stage::CatchingUp => Some(Step::CatchingUp),
        Stage::Draining { .. } => Some(Step::Draining),
        Stage::Frozen { .. } | Stage::Held(_) => Some(Step::Frozen),
        Stage::Saving(_) => Some(Step::Saving),
        Stage::Correcting(_) => Some(Step::Correction),
        Stage::Switching(_) => Some(Step::Switching),
        Stage::Pinned(_) => Some(Step::Pinned),
        Stage::Ended(_) => None,
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Interruption {
    kind: Kind,
    step: Step,
    blow: Blow,
    /// The number of times that earlier seeds have cycled through all cases.
    round: u64,
}

impl Interruption {
    /// Picks a seed's case. Seeds cycle through all cases: at a stage's start, then inside it, then among other faults.
    pub fn of(seed: u64) -> Self {
        use Step::*;
        let kinds: [(Kind, &[Step]); 7] = [
            (Kind::Replace, &[Draining, Frozen]),
            (Kind::Swap, &[CatchingUp, Draining, Frozen, Correction, Switching]),
            (Kind::Rescale, &[Draining, Frozen]),
            (Kind::Save, &[Draining, Frozen, Saving]),
            (Kind::RestoreAnew, &[Loading]),
            (Kind::RestoreOver, &[Loading, CatchingUp, Draining, Frozen, Correction, Switching]),
            (Kind::Verify, &[Draining, Frozen, Pinned]),
        ];
        let blows = [Blow::KillLeader, Blow::IsolateLeader, Blow::CutAllPower, Blow::Cancel];
        let steps = kinds.into_iter().flat_map(|(kind, steps)| steps.iter().map(move |step| (kind, *step)));
        let cases: Vec<_> = steps.flat_map(|case| blows.map(|blow| (case, blow))).collect();
        let ((kind, step), blow) = cases[(seed % cases.len() as u64) as usize];
        Self { kind, step, blow, round: seed / cases.len() as u64 }
    }

    fn has_other_faults(self) -> bool {
        self.round % 3 == 2
    }
}

/// What an operator does about an error.
pub(crate) enum Next {
    AskAgain,
    GiveUp,
}

/// One operation, which is requested repeatedly until its outcome is known.
struct Order {
    kind: Kind,
    job: &'static str,
    url: &'static str,
    parallelism: u32,
    caller: Caller,
}

impl Order {
    async fn carry_out(&self, context: &RequestContext) -> Result<()> {
        let Self { job, url, parallelism, caller, .. } = self;
        let catalog = context.cluster().fresh_catalog().await?;
        let id = match self.kind {
            _ if catalog.operations.contains_key(&caller.request) => caller.request,
            Kind::Replace => {
                let program = Program { source: caller.author.clone(), ..catalog.job(job)?.program.clone() };
                let (inputs, (tables, view, notes)) = (vec![INPUT.to_owned()], Default::default());
                let replacement = Replacement { program, inputs, tables, view, changes_results: false, notes };
                context.begin(caller, job, Goal::Replace(Box::new(replacement)), None, Vec::new()).await?
            }
            Kind::Swap => {
                let goal = Goal::Swap { with: OTHER.to_owned(), is_forced: false };
                context.begin(caller, job, goal, None, Vec::new()).await?
            }
            Kind::Rescale => context.begin_rescale(caller, job, *parallelism).await?,
            Kind::Save => context.begin_savepoint(caller, job, url).await?,
            Kind::RestoreAnew | Kind::RestoreOver => {
                context.begin_restore(caller, job, url, Some(*parallelism)).await?
            }
            Kind::Verify => {
                let pin = context.pin(job).await?;
                pin.cut().await?;
                sleep(Duration::from_millis(100)).await;
                return pin.release().await;
            }
        };
        context.outcome(id).await.map(drop)
    }

    fn check(&self, catalog: &Catalog, is_done: bool) -> Verdict {
        let (job, other) = (catalog.job(self.job).ok(), catalog.job(OTHER).is_ok());
        let has_parallelism = job.is_some_and(|job| job.owners.len() as u32 == self.parallelism);
        let is_new = match self.kind {
            Kind::Replace => job.is_some_and(|job| job.program.source == self.caller.author),
            Kind::Swap => job.is_some_and(|job| weight(&job.program) == Some(2)),
            Kind::Rescale | Kind::RestoreAnew | Kind::RestoreOver => has_parallelism,
            Kind::Save | Kind::Verify => is_done,
        };
        let has_other = self.kind == if is_done { Kind::RestoreAnew } else { Kind::Swap };
        let mut events = job.into_iter().flat_map(|job| &job.history).filter_map(|event| event.signature.as_ref());
        let is_noted =
            events.any(|signature| signature.author == self.caller.author) || self.kind == Kind::Verify && is_done;
        let is_right = is_new == is_done
            && is_noted == is_done
            && other == has_other
            && catalog.jobs.len() == 3 + usize::from(other);
        ensure(is_right, || format!("the operation was done: {is_done}, and the jobs are {:?}", catalog.jobs))
    }
}

impl World {
    pub async fn interrupt(&self, case: Interruption) -> Verdict {
        tracing::info!("{case:?}");
        let faults = async { if case.has_other_faults() { self.run_faults(FAULTY_TIME).await } else { Ok(()) } };
        self.amid(faults, self.operate(case)).await.map_err(|why| format!("{case:?}: {why}"))
    }

    /// Runs an operator's `work` during `faults`, and then keeps repairing the cluster until the work is done.
    pub async fn amid<T>(
        &self,
        faults: impl Future<Output = Verdict>,
        work: impl Future<Output = Verdict<T>>,
    ) -> Verdict<T> {
        let is_over = Cell::new(false);
        let weather = async {
            faults.await?;
            while !is_over.get() {
                self.reap()?;
                self.repair_faults();
                self.see_leavers_off().await?;
                sleep(self.random.millis(100..4000)).await;
            }
            Ok(())
        };
        let operator = async {
            let verdict = timeout(DEADLINE, Box::pin(work)).await.unwrap_or_else(|_| Err(self.why_stuck()));
            is_over.set(true);
            verdict
        };
        tokio::try_join!(biased; weather, operator).map(|((), outcome)| outcome)
    }

    fn why_stuck(&self) -> String {
        let catalog = self.any_serving().map(|(_, context)| context.cluster().catalog()).unwrap_or_default();
        let stages: Vec<_> = catalog.operations.values().map(|it| (it.title(), &it.stage)).collect();
        format!("it never ended. The operations are {stages:?}")
    }

    async fn operate(&self, case: Interruption) -> Verdict {
        while self.define().await?.is_none() {}
        for (name, weight) in [(VIEW, 1), (OTHER, 2)].into_iter().take(1 + usize::from(case.kind == Kind::Swap)) {
            let (request, create) = (RequestId(self.random.any()), job::create_job(name, INPUT, name, Some(weight)));
            while self.at_any_node(100, async |context| context.change(request, create.clone()).await).await?.is_none()
            {
            }
        }
        // Use the view for catch-up, since the other job is sometimes paused, and for correction, which needs rows.
        let needs_view = matches!(case.kind, Kind::Swap | Kind::RestoreAnew)
            || matches!(case.step, Step::CatchingUp | Step::Correction);
        let job = if needs_view || self.random.one_in(2) { VIEW } else { job::NAME };
        let order = |kind, job, url| {
            let request = RequestId(self.random.any());
            let parallelism = self.random.pick([1, 2, 4, 7]).unwrap_or(1);
            let caller = Caller { request, author: request.0.to_string(), ..Caller::default() };
            Order { kind, job, url, parallelism, caller }
        };
        sleep(self.random.millis(300..1500)).await;
        if matches!(case.kind, Kind::RestoreAnew | Kind::RestoreOver) {
            while !self.see_through(&order(Kind::Save, job, SAVEPOINT), false).await? {}
            sleep(self.random.millis(300..1500)).await;
        }
        let order = order(case.kind, if case.kind == Kind::RestoreAnew { OTHER } else { job }, SAVEPOINT);
        let (has_struck, may_fail) = (Cell::new(false), case.blow == Blow::Cancel);
        let striking = async {
            self.await_step(order.job, case).await;
            has_struck.set(true);
            self.strike(order.job, case).await?;
            std::future::pending().await
        };
        let is_done = tokio::select! {
            biased;
            failed = striking => return failed,
            is_done = self.see_through(&order, may_fail) => is_done?,
        };
        ensure(has_struck.get() || case.has_other_faults(), || "it never came to that stage".to_owned())?;
        loop {
            if let Some(catalog) =
                self.at_any_node(100, async |context| context.cluster().fresh_catalog().await).await?
            {
                order.check(&catalog, is_done)?;
                break;
            }
        }
        sleep(self.random.millis(300..1500)).await;
        Ok(())
    }

    /// Requests an operation until its outcome is known, and returns whether it completed.
    async fn see_through(&self, order: &Order, may_be_cancelled: bool) -> Verdict<bool> {
        let expected = |error: &Error| match error.code() {
            Some(ErrorCode::OperationCancelled) if may_be_cancelled => Some(Next::GiveUp),
            // An earlier attempt's verification can begin late, and then supersedes this one.
            Some(ErrorCode::OperationSuperseded) if order.kind == Kind::Verify => Some(Next::AskAgain),
            _ => None,
        };
        self.until_answered(async |context: &RequestContext| order.carry_out(context).await, expected).await
    }

    /// Retries `work`, and returns whether it completed. `expected` handles the errors that need no fault to occur.
    pub async fn until_answered(
        &self,
        work: impl AsyncFn(&RequestContext) -> Result<()>,
        expected: impl Fn(&Error) -> Option<Next>,
    ) -> Verdict<bool> {
        loop {
            let ask = async |context: &RequestContext| Ok(Box::pin(work(context)).await);
            let Some(answer) = self.at_any_node(100, ask).await? else { continue };
            let Err(error) = answer else { return Ok(true) };
            match expected(&error) {
                Some(Next::GiveUp) => return Ok(false),
                Some(Next::AskAgain) => {}
                // Asking again for an operation that has ended gives the same outcome.
                None if error.kind() == ErrorKind::DiskFull && error.code() == Some(ErrorCode::OperationAbandoned) => {
                    return Ok(false);
                }
                None => excuse(&error)?,
            }
        }
    }

    async fn await_step(&self, job: &str, case: Interruption) {
        let is_there =
            |catalog: &Catalog| catalog.operation_on(job).is_some_and(|it| step(&it.stage) == Some(case.step));
        loop {
            let services = self.nodes().into_iter().filter_map(|node| self.serving(node));
            let mut watches: Vec<_> = services.map(|(_, context)| context.cluster().watch_catalog()).collect();
            if watches.iter_mut().any(|watch| is_there(&watch.borrow_and_update().catalog)) {
                return;
            } else if watches.is_empty() {
                sleep(Duration::from_millis(10)).await;
            } else {
                let changes = select_all(watches.iter_mut().map(|watch| Box::pin(watch.changed())));
                let _ = timeout(Duration::from_millis(100), changes).await;
            }
        }
    }

    async fn strike(&self, job: &str, case: Interruption) -> Verdict {
        if !case.round.is_multiple_of(3) {
            sleep(self.random.millis(0..1 << self.random.within(1..7))).await;
        }
        let leads = |node: &_| {
            self.serving(*node).is_some_and(|(_, context)| context.cluster().leadership(ShardId::CATALOG).is_ok())
        };
        let Some(leader) = self.nodes().into_iter().find(leads) else { return Ok(()) };
        tracing::info!("{:?} at node {leader}", case.blow);
        match (case.blow, self.serving(leader)) {
            (Blow::KillLeader, _) => self.machine(leader).kill(),
            (Blow::IsolateLeader, _) => self.block(|from, to| from == leader || to == leader),
            (Blow::CutAllPower, _) => self.cut_all_power(),
            (Blow::Cancel, Some((process, context))) => {
                let answer = process.request(Box::pin(context.cancel_operation(RequestId::default(), job))).await;
                // A conflict means that it was too late to cancel.
                answer.err().filter(|error| error.kind() != ErrorKind::Conflict).as_ref().map_or(Ok(()), excuse)?;
            }
            (Blow::Cancel, None) => {}
        }
        Ok(())
    }
}

/// Checks that each view ends with each key's total, and has each key in only one partition.
pub(crate) fn check_views(catalog: &Catalog, logs: &Logs) -> Verdict {
    let (mut counts, topic) = (BTreeMap::<_, u64>::new(), |name| catalog.topics[name].id);
    logs.records(topic(INPUT)).for_each(|record| *counts.entry(&record.key).or_default() += 1);
    for (job, weight) in catalog.jobs.values().filter_map(|job| Some((job, weight(&job.program)?))) {
        let stored = logs.stored(topic(&job.output_topic));
        let rows: BTreeMap<_, _> = stored.map(|(id, _, record)| ((&record.key, id), record.value.clone())).collect();
        let rows: Vec<_> = rows.into_iter().map(|((key, _), value)| (key, value)).collect();
        let expected: Vec<_> = counts.iter().map(|(key, count)| (*key, total(key, *count, weight))).collect();
        ensure(rows == expected, || format!("view `{}` has {rows:?}, and should have {expected:?}", job.name))?;
    }
    Ok(())
}

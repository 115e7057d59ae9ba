//! The catalog's rules for beginning, advancing and abandoning an operation.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_types::limits::MAX_PARALLELISM;
use logmill_types::names::fold_case;
use logmill_types::{CatalogVersion, Error, ErrorCode, ErrorKind, JobId, RequestId, Result};

use super::jobs::Width;
use super::topics::check_count;
use super::{Draft, changed_meanwhile, conflict, placement};
use crate::operation::{Goal, Operation, OperationChange, Restored, Rows, Stage};
use crate::transfer::Transfer;
use crate::{Hold, Job, JobOutput, JobState, NewJob};

/// How many ended operations are kept. Few are needed, because a caller reads the outcome within seconds.
const REMEMBERED_OUTCOMES: usize = 64;

fn check_parallelism(parallelism: u32) -> Result<()> {
    if (1..=MAX_PARALLELISM).contains(&parallelism) {
        return Ok(());
    }
    Err(Error::invalid(format!("a job cannot have a parallelism of {parallelism}"))
        .with_help(format!("give it from 1 to {MAX_PARALLELISM}")))
}

impl Draft {
    pub(super) fn change_operation(&mut self, change: OperationChange) -> Result<()> {
        match change {
            OperationChange::Begin { id, job, signature, goal, planned_at, restored } => {
                if self.catalog.operations.contains_key(&id) {
                    return Ok(());
                }
                let known = self.catalog.job(&job).ok();
                if planned_at.is_some_and(|revision| known.map(|job| job.revision) != Some(revision)) {
                    return Err(changed_meanwhile());
                }
                let (job, revision) = (known.map_or(job, |job| job.name.clone()), self.catalog.version);
                let (stage, successor, checksums) = (Stage::Loading, None, None);
                self.begin(Operation { id, job, signature, goal, stage, revision, successor, checksums }, restored)
            }
            OperationChange::Advance { job, revision, stage, checksums } => {
                let Some(operation) = self.operation_at(&job, revision) else { return Ok(()) };
                // Check the takeover again, because jobs may have been created since the operation began.
                if let (Stage::Correcting(correction) | Stage::Switching(correction), Some(incoming)) =
                    (&stage, operation.incoming())
                {
                    let outgoing = self.catalog.job(&job)?;
                    self.check_takeover(outgoing, self.catalog.job(incoming)?)?;
                    let mut readers = self.catalog.jobs_reading(&outgoing.output_topic);
                    if correction.takeover.rows == Rows::AreReplaced && readers.next().is_some() {
                        return Err(changed_meanwhile());
                    }
                }
                let checksums = checksums.or_else(|| operation.checksums.clone());
                self.enter(&Operation { checksums, ..Operation::clone(&operation) }, stage)
            }
            OperationChange::Complete { job, revision, cut, program, report } => {
                let Some(operation) = self.operation_at(&job, revision) else { return Ok(()) };
                self.enter(&operation, Stage::Ended(Ok(report)))?;
                self.complete(&operation, &cut, program.map(|program| *program))
            }
            OperationChange::Abandon { job, id, reason } => self.cancel(&job, id, reason),
        }
    }

    fn operation_at(&self, job: &str, revision: CatalogVersion) -> Option<Arc<Operation>> {
        self.catalog.operation_on(job).filter(|operation| operation.revision == revision).cloned()
    }

    fn begin(&mut self, mut operation: Operation, restored: Option<Box<Restored>>) -> Result<()> {
        let names: Vec<_> =
            [operation.job.as_str()].into_iter().chain(operation.incoming()).map(str::to_owned).collect();
        if matches!(self.catalog.transfer, Some(Transfer::Import { .. })) {
            return Err(conflict("an import is under way".to_owned(), "run `logmill import` again to complete it"));
        }
        let sink = names.iter().filter_map(|name| self.catalog.job(name).ok()).find(|job| job.is_sink());
        if let Some(sink) = sink.filter(|_| !matches!(operation.goal, Goal::Verify | Goal::Export | Goal::Replace(_))) {
            let problem = format!("`{}` is a sink, whose position belongs with its destination", sink.name);
            return Err(conflict(problem, "use CREATE OR REPLACE SINK, or `logmill export`"));
        }
        names.iter().try_for_each(|name| self.make_way(name))?;
        if let Some(restored) = restored {
            let beside = operation.incoming();
            self.add_restored(beside.unwrap_or(&operation.job), *restored, beside.is_some())?;
        }
        if let Goal::Rebuild { version, .. } = &operation.goal {
            self.add_version(&operation.job, NewJob::clone(version))?;
        }
        let jobs = names.iter().map(|name| self.catalog.job(name).cloned()).collect::<Result<Vec<_>>>()?;
        let changes_it = !matches!(
            operation.goal,
            Goal::Save { .. } | Goal::Verify | Goal::Export | Goal::Restore { beside: None, .. }
        );
        if let Some(job) = jobs.iter().find(|job| changes_it && job.is_finishing()) {
            let help = format!("a finished job cannot be changed. Drop `{}`, and create or restore it", operation.job);
            return Err(conflict(format!("job `{}` has been finished", job.name), help));
        }
        if let [outgoing, incoming] = &jobs[..] {
            self.check_takeover(outgoing, incoming)?;
        }
        let draining = Stage::Draining { round: 0, until: Vec::new() };
        let stage = match &operation.goal {
            Goal::Replace(replacement) => self.require_current(&replacement.tables).map(|()| draining)?,
            Goal::Rescale { parallelism } => {
                operation.successor = Some(self.successor(&jobs[0], *parallelism)?);
                draining
            }
            Goal::Swap { .. } | Goal::Rebuild { .. } => Stage::CatchingUp,
            Goal::Restore { .. } => Stage::Loading,
            Goal::Save { .. } | Goal::Verify | Goal::Export => draining,
        };
        self.enter(&operation, stage)
    }

    /// Fails if the job already has an operation. A verification changes nothing, so it is cancelled instead.
    pub(super) fn make_way(&mut self, job: &str) -> Result<()> {
        let Some(other) = self.catalog.operation_on(job).cloned() else { return Ok(()) };
        if other.goal != Goal::Verify {
            return Err(conflict(other.describe(), format!("let it end, or run `logmill job cancel {}`", other.job)));
        }
        let reason = Error::from(ErrorCode::OperationSuperseded);
        self.abandon(&other, reason.with_message(format!("another operation on `{job}` began")))
    }

    pub(super) fn check_takeover(&self, outgoing: &Job, incoming: &Job) -> Result<()> {
        if outgoing.id == incoming.id {
            return Err(Error::invalid(format!("`{}` cannot be swapped with itself", outgoing.name)));
        }
        for topic in incoming.topics_written().into_iter().take(3) {
            if let Some(reader) = self.catalog.jobs_reading(&topic).next() {
                let problem = format!("job `{}` reads `{topic}`, which would be gone after the swap", reader.name);
                return Err(conflict(problem, format!("have it read `{}`", outgoing.name)));
            }
        }
        if let Some(reader) = self.catalog.views_over(vec![incoming.name.clone()]).first() {
            let problem = format!("view `{reader}` reads `{}`, which would be gone after the swap", incoming.name);
            return Err(conflict(problem, format!("have it read `{}`", outgoing.name)));
        }
        let mut trial = Self::after(&self.catalog, self.shards, self.max_partitions);
        trial.catalog.jobs.remove(&fold_case(&incoming.name));
        let (name, output_topic) = (outgoing.name.clone(), outgoing.output_topic.clone());
        let job = Arc::new(Job { name, output_topic, ..incoming.clone() });
        trial.catalog.jobs.insert(fold_case(&job.name), job.clone());
        trial.refuse_cycle(&job)?;
        trial.require_writers_with_schemas(self.catalog.topic(&job.output_topic)?)
    }

    fn successor(&mut self, job: &Job, parallelism: u32) -> Result<Job> {
        check_parallelism(parallelism)?;
        let topics = job.inputs.iter().map(|input| self.catalog.topic(&input.topic)).collect::<Result<Vec<_>>>()?;
        let (owners, readers) = placement::tasks(&topics, self.shards, Some(parallelism));
        let (id, revision, hold) = (JobId(self.next_id()), self.catalog.version, Some(Hold::Frozen));
        Ok(Job { id, revision, owners, readers, hold, history: Vec::new(), ..job.clone() })
    }

    /// Creates the new version of a view. It inherits the skipped failures and any parallelism that the user chose.
    fn add_version(&mut self, view: &str, version: NewJob) -> Result<()> {
        let (old, name) = (self.catalog.job(view)?.clone(), version.name.clone());
        let (parallelism, is_keyed) =
            (old.owners.len() as u32, matches!(version.output, JobOutput::View { keyed: true, .. }));
        let width =
            (is_keyed && old.key_groups() != parallelism).then_some(Width { parallelism, partitions: parallelism });
        self.add_job(version, width)?;
        self.revise(&name, |job| job.skipped.clone_from(&old.skipped))
    }

    /// Adds a restored job. With `is_beside`, it writes nothing that others read until it is swapped in.
    fn add_restored(&mut self, name: &str, restored: Restored, is_beside: bool) -> Result<()> {
        let Restored { job: saved, tables, view, partitions, parallelism } = restored;
        check_parallelism(parallelism)?;
        [partitions, saved.key_groups()].into_iter().try_for_each(check_count)?;
        for table in tables.iter().filter(|table| !table.is_view) {
            if self.catalog.table(&table.name).is_err() {
                self.create_table(table.as_ref().clone(), None)?;
            }
        }
        let shared =
            saved.program.requirements.side_outputs.iter().chain(view.is_none().then_some(&saved.output_topic));
        for topic in shared.filter(|topic| !self.catalog.topics.contains_key(*topic)).collect::<BTreeSet<_>>() {
            self.create_topic(topic, partitions, Default::default())?;
        }
        let output = match &view {
            Some((definition, _)) => JobOutput::View { definition: definition.clone(), keyed: false },
            None if is_beside => JobOutput::View { definition: String::new(), keyed: false },
            None => JobOutput::Topic(saved.output_topic.clone()),
        };
        let own = [format!("{name}.late"), format!("{name}.rejected")].into_iter();
        let mut own = own.chain(matches!(output, JobOutput::View { .. }).then(|| name.to_owned()));
        if let Some(topic) = own.find(|topic| self.catalog.topics.contains_key(topic)) {
            let help = format!("restore it under another name, or run `logmill topic delete {topic}`");
            return Err(conflict(format!("topic `{topic}` exists"), help));
        }
        let new = NewJob {
            name: name.to_owned(),
            program: saved.program.clone(),
            inputs: saved.inputs.clone(),
            tables: tables.iter().filter_map(|table| self.catalog.table(&table.name).ok().cloned()).collect(),
            topics: Vec::new(),
            output,
        };
        self.add_job(new, Some(Width { parallelism, partitions }))?;
        match (view, self.catalog.topics.get_mut(name)) {
            (Some((_, config)), Some(topic)) => Arc::make_mut(topic).config = config,
            _ if is_beside => drop(self.catalog.tables.remove(&fold_case(name))),
            _ => {}
        }
        self.revise(name, |job| {
            (job.key_groups, job.history) = (Some(saved.key_groups()), saved.history);
            (job.routing, job.skipped, job.mixed_until) = (saved.routing, saved.skipped, saved.mixed_until);
        })
    }

    /// Moves an operation to `stage`, and puts its jobs under the hold that the stage requires.
    fn enter(&mut self, operation: &Operation, stage: Stage) -> Result<()> {
        let (incoming, is_paused) = (operation.incoming(), self.catalog.job(&operation.job)?.state == JobState::Paused);
        for name in [operation.job.as_str()].into_iter().chain(incoming) {
            let is_outgoing = incoming.is_some_and(|incoming| incoming != name);
            self.revise(name, |job| {
                let has_side_outputs = !job.program.requirements.side_outputs.is_empty();
                job.hold = match &stage {
                    // A failed outgoing job is not drained: its state is not needed, and it may fail again.
                    Stage::Draining { .. } if is_outgoing && matches!(job.state, JobState::Failed(_)) => {
                        Some(Hold::Frozen)
                    }
                    Stage::Draining { until, .. } => Some(Hold::Draining(until.clone())),
                    Stage::Loading if is_outgoing => None,
                    // The incoming job keeps running and its output is forwarded. Side outputs cannot be forwarded.
                    Stage::Correcting(_) if !is_outgoing && !is_paused && !has_side_outputs => None,
                    Stage::Loading
                    | Stage::Frozen { .. }
                    | Stage::Correcting(_)
                    | Stage::Switching(_)
                    | Stage::Held(_) => Some(Hold::Frozen),
                    Stage::CatchingUp | Stage::Saving(_) | Stage::Pinned(_) | Stage::Ended(_) => None,
                };
            })?;
        }
        let mut operation = Operation { stage, revision: self.catalog.version, ..operation.clone() };
        operation.successor.take_if(|_| matches!(operation.stage, Stage::Ended(_)));
        let operations = &mut self.catalog.operations;
        operations.insert(operation.id, Arc::new(operation));
        let mut ended: Vec<_> = operations.values().filter(|it| it.has_ended()).map(|it| it.revision).collect();
        ended.sort_unstable();
        let oldest = ended.len().checked_sub(REMEMBERED_OUTCOMES).map(|at| ended[at]);
        operations.retain(|_, operation| !operation.has_ended() || Some(operation.revision) >= oldest);
        Ok(())
    }

    fn cancel(&mut self, job: &str, id: Option<RequestId>, reason: Error) -> Result<()> {
        match self.catalog.operation_on(job).filter(|operation| id.is_none_or(|id| id == operation.id)).cloned() {
            None if id.is_some() => Ok(()),
            None => {
                let problem = format!("no operation on job `{}` is under way", self.catalog.job(job)?.name);
                Err(Error::new(ErrorKind::Conflict, problem).with_help(format!("see `logmill job history {job}`")))
            }
            Some(operation) if operation.stage.is_irreversible() => {
                let problem = format!("{}, which readers may have seen", operation.describe());
                Err(conflict(problem, "it can no longer be cancelled, and ends by itself"))
            }
            Some(operation) => self.abandon(&operation, reason),
        }
    }

    /// Ends the operation with `reason` and releases its jobs. A job that was being restored or rebuilt is dropped.
    pub(super) fn abandon(&mut self, operation: &Operation, reason: Error) -> Result<()> {
        let code = reason.code().unwrap_or(ErrorCode::OperationAbandoned);
        let reason = reason.with_code(code).context(format!("{} was given up", operation.title()));
        self.enter(operation, Stage::Ended(Err(reason)))?;
        match &operation.goal {
            Goal::Restore { beside, .. } => self.drop_job(beside.as_ref().unwrap_or(&operation.job), true),
            Goal::Rebuild { version, .. } => self.drop_job(&version.name, true),
            _ => Ok(()),
        }
    }
}

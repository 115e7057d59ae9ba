//! The catalog's rules for jobs and views.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_types::names::fold_case;
use logmill_types::topic_config::{self, Config};
use logmill_types::{CatalogVersion, Error, JobId, Offset, Result, ShardId};

use super::{Draft, already_exists, changed_meanwhile, check_name_within, conflict, placement};
use crate::history::{Event, JobAction, Signature};
use crate::operation::{Goal, Stage};
use crate::{Hold, Job, JobFailure, JobOutput, JobState, NewJob, Table};

/// How many dropped sinks are remembered, so that a re-created sink can be told what it would deliver twice.
const REMEMBERED_SINKS: usize = 128;

/// A job's number of key owners, and the partition count of the topics that it owns.
#[derive(Clone, Copy)]
pub(super) struct Width {
    pub parallelism: u32,
    pub partitions: u32,
}

impl Draft {
    pub(super) fn create_job(&mut self, new: NewJob, signature: Signature) -> Result<()> {
        let name = new.name.clone();
        self.add_job(new, None)?;
        self.revise(&name, |job| {
            let offsets = job.inputs.iter().map(|input| (input.topic.clone(), input.start.clone())).collect();
            let definition = Some(job.program.source.clone());
            job.history = vec![Event { signature: Some(signature), action: JobAction::Created, definition, offsets }];
        })
    }

    /// Adds a job. Without a `width`, its parallelism and partition count follow its inputs.
    pub(super) fn add_job(&mut self, new: NewJob, width: Option<Width>) -> Result<()> {
        check_name_within("job", &new.name, logmill_types::limits::MAX_NAME_BYTES - ".rejected".len())?;
        if let Ok(existing) = self.catalog.job(&new.name) {
            return Err(already_exists("job or view", &existing.name));
        }
        let mut inputs = new.inputs;
        if inputs.is_empty() {
            return Err(Error::invalid("the job has no input"));
        }
        let topics = inputs.iter().map(|input| self.catalog.topic(&input.topic)).collect::<Result<Vec<_>>>()?;
        inputs.iter_mut().zip(&topics).for_each(|(input, topic)| input.cover(topic.partition_count()));
        let (owners, readers) = placement::tasks(&topics, self.shards, width.map(|width| width.parallelism));
        let partitions = width.map_or(owners.len(), |width| width.partitions as usize);
        let homes: Vec<_> = owners.iter().copied().cycle().take(partitions).collect();
        self.require_current(&new.tables)?;
        let has_views = new.program.requirements.views.iter().all(|name| self.catalog.view(name).is_some());
        if let (false, None) = (has_views, width) {
            return Err(changed_meanwhile());
        }
        if !new.topics.iter().all(|(name, id)| self.catalog.topics.get(name).map(|topic| topic.id) == *id) {
            return Err(changed_meanwhile());
        }
        // A view's change was approved against the readers it had then, so no new reader may join while it is applied.
        for writer in inputs.iter().flat_map(|input| self.catalog.jobs_writing(&input.topic)) {
            let change = self.catalog.operation_on(&writer.name);
            let change = change.filter(|it| writer.hold == Some(Hold::Frozen) || it.stage.is_irreversible());
            if let Some(change) = change.filter(|it| it.incoming().is_some() || matches!(it.goal, Goal::Replace(_))) {
                return Err(Error::unavailable(change.describe()));
            }
        }

        let output_topic = match new.output {
            JobOutput::View { definition, keyed } => {
                let (name, topic) = (new.name.clone(), new.name.clone());
                self.add_table(Table { name, topic, is_view: true, definition, indexes: Vec::new() })?;
                let config = if keyed { topic_config::compacted() } else { Config::new() };
                self.take_topic(&new.name, &new.name, &homes, config)?;
                new.name.clone()
            }
            JobOutput::Topic(name) => self.require_unowned(&name).map(|()| name)?,
            JobOutput::Outside => format!("{}.rejected", new.name),
        };
        let job = Job {
            id: JobId(self.next_id()),
            revision: self.catalog.version,
            name: new.name,
            program: new.program,
            inputs,
            output_topic,
            tables: new.tables.iter().map(|table| table.name.clone()).collect(),
            owners,
            state: JobState::Running,
            skipped: Vec::new(),
            readers,
            key_groups: None,
            routing: None,
            hold: None,
            history: Vec::new(),
            mixed_until: None,
            runs_as: None,
        };
        for topic in [job.late_topic(), job.rejected_topic()] {
            if topic == job.output_topic && !job.is_sink() {
                return Err(conflict(format!("topic `{topic}` is where it sets records aside"), "write to another"));
            }
            self.take_topic(&topic, &job.name, &homes, Config::new())?;
        }
        self.put_job(job)
    }

    /// Adds or replaces a job, if it may write its topics.
    pub(super) fn put_job(&mut self, job: Job) -> Result<()> {
        job.program.requirements.side_outputs.iter().try_for_each(|topic| self.require_unowned(topic))?;
        self.refuse_cycle(&job)?;
        let written = job.topics_written();
        self.catalog.jobs.insert(fold_case(&job.name), Arc::new(job));
        written.iter().try_for_each(|topic| self.require_writers_with_schemas(self.catalog.topic(topic)?))
    }

    fn require_unowned(&self, name: &str) -> Result<()> {
        let refusal = |owner| conflict(format!("only job `{owner}` writes `{name}`"), "write to a table");
        self.catalog.topic(name)?.owner.as_ref().map(refusal).map_or(Ok(()), Err)
    }

    /// Creates a topic for the job with its partitions on `shards`, or takes over one that the caller has found empty.
    fn take_topic(&mut self, name: &str, job: &str, shards: &[ShardId], config: Config) -> Result<()> {
        if let Some(writer) = self.catalog.jobs_writing(name).next() {
            let problem = format!("job `{}` already writes topic `{name}`", writer.name);
            return Err(conflict(problem, "choose another name"));
        }
        let Some(topic) = self.catalog.topics.get_mut(name) else {
            return self.add_topic(name, shards.to_vec(), config, Some(job.to_owned()));
        };
        let topic = Arc::make_mut(topic);
        topic.owner = Some(job.to_owned());
        topic.config.extend(config);
        Ok(())
    }

    /// Rejects a job whose output reaches its own input. It would fill the disk, and a wait for it would never end.
    pub(super) fn refuse_cycle(&self, job: &Job) -> Result<()> {
        let (mut reached, mut seen) = (job.topics_written(), BTreeSet::new());
        while let Some(topic) = reached.pop() {
            if job.inputs.iter().any(|input| input.topic == topic) {
                let problem = format!("what it writes would come back to its input, `{topic}`");
                return Err(conflict(problem, "write to another table"));
            }
            let readers = self.catalog.jobs_reading(&topic).filter(|reader| seen.insert(reader.id));
            let further: Vec<_> = readers.flat_map(|reader| reader.topics_written()).collect();
            reached.extend(further);
        }
        Ok(())
    }

    pub(super) fn drop_dependents(&mut self, name: &str, jobs: Vec<String>, cascade: bool) -> Result<()> {
        for job in jobs {
            if !cascade {
                let problem = format!("`{name}` cannot be dropped: job `{job}` uses it");
                return Err(conflict(problem, "drop that first, or use a DROP statement with CASCADE"));
            }
            // Dropping an earlier job may have cascaded to this one.
            if self.catalog.job(&job).is_ok() {
                self.drop_job(&job, cascade)?;
            }
        }
        Ok(())
    }

    pub(super) fn drop_job(&mut self, name: &str, cascade: bool) -> Result<()> {
        let job = self.catalog.job(name)?.clone();
        if let Some(operation) = self.catalog.operation_on(name).cloned() {
            if operation.stage.is_irreversible() && operation.job != job.name {
                return Err(conflict(operation.describe(), "let it end"));
            }
            self.abandon(&operation, conflict(format!("job `{}` was deleted", job.name), "see `logmill job list`"))?;
        }
        // Abandoning the operation has already dropped a job that was being restored or rebuilt.
        if self.catalog.jobs.remove(&fold_case(name)).is_none() {
            return Ok(());
        }
        if let Some(input) = job.inputs.first().filter(|_| job.is_sink()) {
            let dropped = &mut self.catalog.dropped_sinks;
            dropped.push(job.program.sink_route(&input.topic));
            dropped.drain(..dropped.len().saturating_sub(REMEMBERED_SINKS));
        }
        for topic in job.topics_written() {
            if self.catalog.topics.get(&topic).is_some_and(|topic| topic.owner.is_some()) {
                let readers = self.catalog.jobs_reading(&topic).map(|reader| reader.name.clone()).collect();
                self.drop_dependents(&job.name, readers, cascade)?;
                self.catalog.topics.remove(&topic);
                self.catalog.tables.retain(|_, table| !(table.is_view && table.topic == topic));
            }
        }
        let was_view = job.output_topic == job.name && self.catalog.relation_name(&job.name).is_none();
        if was_view { self.drop_views_over(&job.name, cascade) } else { Ok(()) }
    }

    /// Changes a job. If anything differs it gets a new revision, which restarts its tasks.
    pub(super) fn revise(&mut self, name: &str, change: impl FnOnce(&mut Job)) -> Result<()> {
        let before = self.catalog.job(name)?;
        let mut job = Job::clone(before);
        change(&mut job);
        if job != **before {
            job.revision = self.catalog.version;
            self.catalog.jobs.insert(fold_case(name), Arc::new(job));
        }
        Ok(())
    }

    pub(super) fn pause_job(&mut self, name: &str) -> Result<()> {
        self.revise(name, |job| {
            if job.state == JobState::Running {
                job.state = JobState::Paused;
            }
        })
    }

    pub(super) fn resume_job(&mut self, name: &str, skip: bool) -> Result<()> {
        let culprit = match &self.catalog.job(name)?.state {
            _ if !skip => None,
            JobState::Failed(JobFailure { culprit: Some(culprit), .. }) => Some(culprit.clone()),
            _ => {
                let problem = format!("job `{name}` has not failed at a record, so there is none to skip");
                return Err(conflict(problem, "resume it without --skip"));
            }
        };
        self.revise(name, |job| {
            job.state = JobState::Running;
            job.skipped.extend(culprit);
        })
    }

    pub(super) fn fail_job(&mut self, name: &str, revision: CatalogVersion, failure: JobFailure) -> Result<()> {
        let job = self.catalog.job(name)?;
        if job.revision != revision {
            return Ok(());
        }
        let help = format!("`logmill job resume {name} --skip` passes what it failed at");
        let reason = conflict(format!("job `{name}` has failed: {}", failure.reason), help);
        let waiting = self.catalog.operation_on(name).filter(|_| job.hold.is_some()).cloned();
        self.revise(name, |job| job.state = JobState::Failed(failure))?;
        waiting.map_or(Ok(()), |operation| self.abandon(&operation, reason))
    }

    pub(super) fn finish_job(&mut self, name: &str, id: JobId, stop: Vec<Vec<Offset>>) -> Result<()> {
        let is_in_the_way = |stage: &Stage| !matches!(stage, Stage::Saving(_) | Stage::Pinned(_));
        if let Some(operation) = self.catalog.operation_on(name).filter(|operation| is_in_the_way(&operation.stage)) {
            return Err(Error::unavailable(operation.describe()));
        }
        if self.catalog.job(name)?.id != id {
            return Err(Error::unavailable(format!("job `{name}` was replaced while it was being finished")));
        }
        self.revise(name, |job| {
            for (input, stop) in job.inputs.iter_mut().zip(stop) {
                input.stop.get_or_insert(stop);
                input.cover(input.start.len() as u32);
            }
        })
    }
}

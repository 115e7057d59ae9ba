//! Applies a completed operation to the catalog. This is one atomic change, so readers see the old job or the new one.

use std::sync::Arc;

use logmill_types::names::fold_case;
use logmill_types::topic_config::POLICY;
use logmill_types::{Error, Result};

use super::Draft;
use crate::history::{Event, JobAction};
use crate::operation::{Cut, Goal, Operation, Replacement, Rows, Stage, Takeover};
use crate::{Job, JobFailure, JobState, Program, Topic};

/// Every node holds each job's history in memory, so the oldest events are dropped past either of these limits.
const MAX_EVENTS: usize = 256;
const MAX_HISTORY_BYTES: usize = 1 << 20;

fn record(job: &mut Job, mut history: Vec<Event>, event: Event) {
    history.push(event);
    let size = |event: &Event| {
        event.definition.as_ref().map_or(0, String::len)
            + event.offsets.iter().map(|(_, each)| 8 * each.len()).sum::<usize>()
    };
    while history.len() > MAX_EVENTS || history.len() > 1 && history.iter().map(size).sum::<usize>() > MAX_HISTORY_BYTES
    {
        history.remove(0);
    }
    job.history = history;
}

impl Draft {
    /// Applies the operation's result. `operation` must still have the last stage that it had before it ended.
    pub(super) fn complete(&mut self, operation: &Operation, cut: &Cut, program: Option<Program>) -> Result<()> {
        let before = self.catalog.job(&operation.job)?.clone();
        let incoming = operation.incoming().map(|name| self.catalog.job(name).cloned()).transpose()?;
        let (mut job, offsets) = (Job::clone(&before), cut.offsets(incoming.as_ref().unwrap_or(&before)));
        if let (Some(incoming), Stage::Switching(correction)) = (&incoming, &operation.stage) {
            let is_same =
                matches!(operation.goal, Goal::Restore { .. }) && before.program.plan == incoming.program.plan;
            job = self.take_over([&before, incoming], is_same, &correction.takeover, cut)?;
        }
        let (action, sets_definition) = match &operation.goal {
            Goal::Replace(replacement) => {
                let program = program.ok_or_else(|| Error::internal("a replacement has no program"))?;
                self.replace(&mut job, replacement, program, cut)?;
                (JobAction::Changed("replaced".to_owned()), true)
            }
            Goal::Rescale { parallelism } => {
                let next = operation.successor.clone().ok_or_else(|| Error::internal("a rescale has no tasks"))?;
                let key_groups = Some(job.key_groups());
                job = Job { id: next.id, key_groups, owners: next.owners, readers: next.readers, ..job };
                // Only the old tasks knew which skips of result rows they had already used.
                job.skipped.retain(|culprit| !culprit.starts_with(JobFailure::RESULT_ROW));
                (JobAction::Changed(format!("rescaled from {} to {parallelism}", before.owners.len())), false)
            }
            Goal::Swap { with, .. } => (JobAction::Changed(format!("swapped with {with}")), true),
            Goal::Rebuild { .. } => (JobAction::Changed("rebuilt".to_owned()), true),
            Goal::Save { url } => (JobAction::Changed(format!("saved to {url}")), false),
            Goal::Restore { url, .. } => (JobAction::Restored(url.clone()), true),
            Goal::Verify | Goal::Export => return Ok(()),
        };
        let definition = sets_definition.then(|| job.program.source.clone());
        let event = Event { signature: Some(operation.signature.clone()), action, definition, offsets };
        record(&mut job, before.history.clone(), event);

        // Jobs that follow this view ask its tasks for the watermark, so they restart when the tasks are replaced.
        let is_reader = |other: &&mut Arc<Job>| other.program.requirements.followed_views.contains(&job.output_topic);
        for reader in self.catalog.jobs.values_mut().filter(is_reader).filter(|_| job.id != before.id) {
            Arc::make_mut(reader).revision = self.catalog.version;
        }
        // A savepoint only adds a history event, which is no reason to restart the tasks.
        if !matches!(operation.goal, Goal::Save { .. }) {
            job.revision = self.catalog.version;
        }
        if matches!(operation.goal, Goal::Replace(_)) {
            return self.put_job(job);
        }
        self.catalog.jobs.insert(fold_case(&job.name), Arc::new(job));
        Ok(())
    }

    fn replace(&mut self, job: &mut Job, replacement: &Replacement, program: Program, cut: &Cut) -> Result<()> {
        let names = replacement.tables.iter().map(|table| Ok(self.catalog.table(&table.name)?.name.clone()));
        job.tables = names.collect::<Result<_>>()?;
        job.inputs.sort_by_key(|input| replacement.inputs.iter().position(|topic| *topic == input.topic));
        job.program = program;
        if replacement.changes_results && cut.summary.counts.read > 0 {
            job.mixed_until = Some(cut.latest());
        }
        if job.state != JobState::Paused {
            job.state = JobState::Running;
        }
        replacement.view.iter().for_each(|view| self.redefine(&job.name, view.clone()));
        Ok(())
    }

    /// Returns the incoming job under the outgoing job's name. `is_same` means it is an earlier state of that same job.
    fn take_over(
        &mut self,
        [outgoing, incoming]: [&Job; 2],
        is_same: bool,
        takeover: &Takeover,
        cut: &Cut,
    ) -> Result<Job> {
        self.catalog.jobs.remove(&fold_case(&incoming.name));
        self.catalog.tables.remove(&fold_case(&incoming.name));
        let theirs = self.catalog.topics.remove(&incoming.output_topic);
        if let Some(theirs) = theirs.filter(|_| takeover.rows == Rows::AreReplaced) {
            let own = self.catalog.topic(&outgoing.output_topic)?;
            let (name, owner, mut config) = (own.name.clone(), own.owner.clone(), own.config.clone());
            if own.is_compacted() != theirs.is_compacted() {
                config.remove(POLICY.name);
                config.extend(theirs.config.clone());
            }
            self.catalog.topics.insert(name.clone(), Arc::new(Topic { name, owner, config, ..Topic::clone(&theirs) }));
        }
        takeover.view.iter().for_each(|view| self.redefine(&outgoing.name, view.clone()));

        // A new version's late and rejected topics replace the old ones, except for a topic that some job reads.
        let pairs =
            [(outgoing.late_topic(), incoming.late_topic()), (outgoing.rejected_topic(), incoming.rejected_topic())];
        for (name, theirs) in pairs {
            let (config, is_read) =
                (self.catalog.topic(&name)?.config.clone(), self.catalog.jobs_reading(&name).next().is_some());
            if let Some(theirs) = self.catalog.topics.remove(&theirs).filter(|_| !is_same && !is_read) {
                let topic =
                    Topic { name: name.clone(), owner: Some(outgoing.name.clone()), config, ..Topic::clone(&theirs) };
                self.catalog.topics.insert(name, Arc::new(topic));
            }
        }
        let (routing, mixed_until) = match &takeover.rows {
            Rows::Follow { routing, is_own_routing, .. } => {
                ((!is_own_routing).then(|| routing.clone()), incoming.mixed_until)
            }
            Rows::AreEqual => (None, incoming.mixed_until),
            Rows::AreReplaced => (incoming.routing.clone(), incoming.mixed_until),
            _ if is_same => (None, outgoing.mixed_until),
            _ => (None, Some(cut.latest())),
        };
        Ok(Job {
            name: outgoing.name.clone(),
            output_topic: outgoing.output_topic.clone(),
            key_groups: Some(if takeover.rows == Rows::AreReplaced { incoming } else { outgoing }.key_groups()),
            state: if outgoing.state == JobState::Paused { JobState::Paused } else { JobState::Running },
            routing,
            mixed_until,
            ..incoming.clone()
        })
    }
}

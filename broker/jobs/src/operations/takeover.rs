//! Decides whether one version of a job may take another's place, and what becomes of the rows.

use logmill_catalog::Job;
use logmill_catalog::operation::{Checksum, Correction, Cut, Goal, Rows, Stage, Takeover};
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, Result};

use super::Attempt;

impl Attempt<'_> {
    fn planned_takeover(&self, incoming: &Job) -> Result<Takeover> {
        let view = self.catalog.table(&incoming.name).ok().filter(|table| table.topic == incoming.output_topic);
        let (view, migrator) =
            (view.map(|table| table.definition.as_str()), self.service.engines.get(&incoming.program)?);
        let takeover = migrator.take_over(&self.catalog, &self.job, incoming, view)?;
        let is_same_job =
            matches!(self.operation.goal, Goal::Restore { .. }) && self.job.program.plan == incoming.program.plan;
        // Consumers have already seen the rows since the savepoint, and random values would now come out differently.
        if is_same_job && takeover.rows == Rows::AreReplaced {
            return Ok(Takeover { rows: Rows::Stay, if_rewritten: None, ..takeover });
        }
        Ok(takeover)
    }

    /// Returns current checksums of both jobs' topics, if the takeover depends on whether their records are equal.
    pub async fn checksums(&self, incoming: &Job, earlier: Option<[Checksum; 2]>) -> Result<Option<[Checksum; 2]>> {
        if self.planned_takeover(incoming)?.if_rewritten.is_none() {
            return Ok(None);
        }
        let [own, theirs] = earlier.unwrap_or_default();
        let own = self.service.extend_checksum(self.catalog.topic(&self.job.output_topic)?, own).await?;
        let theirs = self.service.extend_checksum(self.catalog.topic(&incoming.output_topic)?, theirs).await?;
        Ok(Some([own, theirs]))
    }

    /// Runs the last checks that can refuse the takeover, and returns the next stage. `is_exact` means that both jobs
    /// have read equally far in their input.
    pub async fn decide_takeover(&self, incoming: &Job, [own, theirs]: [&Cut; 2], is_exact: bool) -> Result<Stage> {
        let (mut takeover, name) = (self.planned_takeover(incoming)?, &self.job.name);
        if takeover.rows == Rows::Stay && !is_exact {
            let problem = format!(
                "`{name}` has failed before it reached the new version's offsets, and its rows have no key to correct them by"
            );
            let help = format!("run `logmill job resume {name} --skip`, or use CREATE OR REPLACE");
            return Err(Error::new(ErrorKind::Conflict, problem).with_help(help));
        }
        let missed = own.summary.counts.read.saturating_sub(theirs.summary.counts.read);
        if missed > 0 && takeover.needs_each_record && self.operation.needs_all_input() {
            let problem =
                format!("the new version has not read {} that `{name}` has counted", counted(missed, "record"));
            return Err(Error::new(ErrorKind::Conflict, problem).with_help(Takeover::LOST_INPUT_HELP));
        }

        let checksums = self.checksums(incoming, self.operation.checksums.clone()).await?;
        let are_equal = checksums.is_some_and(|[own, theirs]| own.sum == theirs.sum);
        match takeover.if_rewritten.take() {
            Some(rewritten) if !are_equal => takeover.view = Some(rewritten?),
            Some(_) if takeover.rows == Rows::AreReplaced => takeover.rows = Rows::AreEqual,
            _ => {}
        }
        let needs_correction = !are_equal && matches!(takeover.rows, Rows::Follow { .. } | Rows::AreShared);
        let (written_before, ends) = (own.summary.counts.written, theirs.ends.clone());
        let correction = Box::new(Correction { takeover, written_before, ends });
        Ok(if needs_correction { Stage::Correcting(correction) } else { Stage::Switching(correction) })
    }
}

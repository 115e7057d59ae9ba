//! Warnings about a job that runs without errors but may not be doing what the user expects.

use std::collections::BTreeSet;
use std::time::Duration;

use logmill_catalog::{Catalog, Job, JobState, Topic};
use logmill_engine::migration::FieldCheck;
use logmill_types::Result;
use logmill_types::time::is_time;

use super::{Tasks, inputs, total, with_upstream};
use crate::JobMonitor;

/// How many bytes of a topic's oldest records are searched for a field. In a larger topic, the newest are too.
const SAMPLE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 32 << 10;
const NEWEST_RECORDS: u64 = 100;

/// The longest that a report waits for an unresponsive partition.
const TIMEOUT: Duration = Duration::from_secs(3);

/// A warning names this many idle partitions, and counts the rest.
const NAMED_PARTITIONS: usize = 8;

impl JobMonitor {
    pub fn rebuild_warning(&self, job: &Job) -> Option<String> {
        let cause = self.engines.get(&job.program).ok()?.changed_meaning(&job.program)?;
        let is_view = self.cluster.catalog().table(&job.name).is_ok_and(|table| table.topic == job.output_topic);
        let remedy =
            if is_view { "Run its statement again with CREATE OR REPLACE" } else { "Drop it and create it again" };
        Some(format!("`{}` needs a rebuild: {cause}. {remedy}", job.name))
    }

    /// Warns of idle partitions: those that are fully read and hold back output that the others would release.
    pub(super) fn silence_warning(&self, catalog: &Catalog, job: &Job, tasks: &Tasks) -> Option<String> {
        let due = total(tasks).next_output_at.filter(|due| is_time(*due) && job.state == JobState::Running)?;
        let inputs = inputs(catalog, job, tasks).ok().filter(|_| !job.is_finishing())?;
        inputs.iter().map(|input| input.progress.watermark()).find(|reached| is_time(*reached) && *reached >= due)?;
        let (mut names, mut statements) = (Vec::new(), BTreeSet::new());
        for (topic, statement) in self.engines.get(&job.program).ok()?.inputs_without_idle_timeout(catalog, job).ok()? {
            let topic = catalog.topic(&topic).ok()?.id;
            for input in inputs.iter().filter(|input| input.partition.topic == topic) {
                if input.progress.position >= input.end && input.progress.watermark() < due {
                    names.push(input.name.clone());
                    statements.insert(statement.clone());
                }
            }
        }
        let more = names.len().checked_sub(NAMED_PARTITIONS).filter(|more| *more > 0);
        names.truncate(NAMED_PARTITIONS);
        names.extend(more.map(|more| format!("and {more} more")));
        (!names.is_empty()).then(|| {
            let (job, names, statements) = (&job.name, names.join(", "), Vec::from_iter(statements).join("; "));
            format!(
                "`{job}` holds output back until later records come in {names}. To go on without a silent partition, \
                 whose records may then be late, run: {statements}"
            )
        })
    }

    /// Returns the `silence_warning` of each job that writes the topic or is upstream, if `shown` accepts the job.
    pub async fn silence_upstream(&self, topic: &str, shown: impl Fn(&Job) -> bool) -> Vec<String> {
        let (catalog, mut jobs, mut warnings) = (self.cluster.catalog(), Vec::new(), Vec::new());
        catalog.jobs_writing(topic).for_each(|writer| with_upstream(&catalog, writer, &mut jobs));
        jobs.retain(|job| job.program.follows_watermark && !job.is_finishing() && shown(job));
        for job in &jobs {
            let Ok(Ok(tasks)) = tokio::time::timeout(TIMEOUT, self.tasks(&catalog, job)).await else { break };
            warnings.extend(self.silence_warning(&catalog, job, &tasks));
        }
        warnings
    }

    /// Warns of columns that the job reads but that no sampled record has a field for.
    pub async fn field_warnings(&self, catalog: &Catalog, job: &Job) -> Vec<String> {
        let checks = self.engines.get(&job.program).and_then(|migrator| migrator.field_checks(&job.program));
        let mut warnings = Vec::new();
        for (input, mut check) in checks.unwrap_or_default() {
            let topic = job.inputs.get(input).and_then(|input| catalog.topic(&input.topic).ok());
            let Some(topic) = topic.filter(|topic| topic.owner.is_none()) else { continue };
            if let Ok(Ok(Some(warning))) = tokio::time::timeout(TIMEOUT, self.search(catalog, topic, &mut *check)).await
                && !warnings.contains(&warning)
            {
                warnings.push(warning);
            }
        }
        warnings
    }

    async fn search(&self, catalog: &Catalog, topic: &Topic, check: &mut dyn FieldCheck) -> Result<Option<String>> {
        let (mut bytes, mut has_read_all) = (0, true);
        for ((partition, _), bounds) in topic.partitions().zip(self.reader.bounds(topic).await?) {
            let (mut next, newest) = (bounds.start, bounds.stable.saturating_sub(NEWEST_RECORDS));
            while next < bounds.stable {
                if bytes >= 4 * SAMPLE_BYTES {
                    return Ok(check.warning(false));
                }
                if bytes >= SAMPLE_BYTES && next < newest {
                    (next, has_read_all) = (newest, false);
                }
                let batches = self.reader.read(partition, next, READ_BYTES).await?;
                for stored in &batches {
                    if check.take(partition.index, stored, &catalog.registry)? {
                        return Ok(None);
                    }
                    bytes += stored.batch.size();
                }
                next = batches.last().map_or(bounds.stable, |last| last.batch.end_offset());
            }
        }
        Ok(check.warning(has_read_all))
    }
}

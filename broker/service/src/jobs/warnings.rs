//! What may be wrong with a job that runs without errors.

use std::time::Duration;

use logmill_proto::Result;
use logmill_proto::catalog::{Catalog, Job, Topic};
use logmill_proto::engine::Broker;
use logmill_proto::migration::FieldCheck;

use crate::Service;

/// So much of a topic's oldest records is searched for a field. Of a larger topic, the newest are searched too.
const SAMPLE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 32 << 10;
const NEWEST_RECORDS: u64 = 100;

/// A report is not held up for longer by a partition that does not answer.
const PATIENCE: Duration = Duration::from_secs(3);

impl Service {
    pub(crate) fn rebuild_warning(&self, job: &Job) -> Option<String> {
        let cause = self.migrator(&job.program).ok()?.changed_meaning(&job.program)?;
        Some(format!("`{}` needs a rebuild: {cause}. Create it again under another name, and swap the two", job.name))
    }

    /// Names the columns that the job reads, and for which no record has a field.
    pub(crate) async fn field_warnings(&self, catalog: &Catalog, job: &Job) -> Vec<String> {
        let checks = self.migrator(&job.program).and_then(|migrator| migrator.field_checks(&job.program));
        let mut warnings = Vec::new();
        for (input, mut check) in checks.unwrap_or_default() {
            let topic = job.inputs.get(input).and_then(|input| catalog.topic(&input.topic).ok());
            let Some(topic) = topic.filter(|topic| topic.owner.is_none()) else { continue };
            if let Ok(Ok(Some(warning))) =
                tokio::time::timeout(PATIENCE, self.search(catalog, topic, &mut *check)).await
                && !warnings.contains(&warning)
            {
                warnings.push(warning);
            }
        }
        warnings
    }

    async fn search(&self, catalog: &Catalog, topic: &Topic, check: &mut dyn FieldCheck) -> Result<Option<String>> {
        let (mut bytes, mut has_read_all) = (0, true);
        for ((partition, _), bounds) in topic.partitions().zip(self.bounds(topic).await?) {
            let (mut next, newest) = (bounds.start, bounds.stable.saturating_sub(NEWEST_RECORDS));
            while next < bounds.stable {
                if bytes >= 4 * SAMPLE_BYTES {
                    return Ok(check.warning(false));
                }
                if bytes >= SAMPLE_BYTES && next < newest {
                    (next, has_read_all) = (newest, false);
                }
                let batches = self.read(partition, next, READ_BYTES).await?;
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

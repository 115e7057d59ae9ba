//! Drains a job until no row is in flight between its tasks, no timer is due, and all output is delivered.
//!
//! Running tasks cannot all be observed at one instant, so they are frozen once they look drained and checked again.

use std::collections::BTreeMap;
use std::time::Duration;

use logmill_catalog::operation::Cut;
use logmill_catalog::{Catalog, Job, ReadTarget};
use logmill_types::Result;
use logmill_types::step::InputProgress;
use logmill_types::time::{BEGINNING, is_time};

use super::Attempt;
use crate::monitor::{Tasks, has_caught_up, has_delivered, has_finished, least_watermark, total};

/// A restarted task may first have to send the others a message. Each round allows this much more time for that.
const WAIT_PER_ROUND: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(super) struct FrozenJob {
    pub cut: Cut,
    pub is_drained: bool,
}

/// Returns a target for each partition that both jobs read: the further of their two positions.
pub(super) fn read_targets(catalog: &Catalog, jobs: [(&Job, &Cut); 2]) -> Result<Vec<ReadTarget>> {
    let [(one, own), (other, theirs)] = jobs;
    let mut read_targets = Vec::new();
    for (input, own) in one.inputs.iter().zip(&own.inputs) {
        let Some(at) = other.inputs.iter().position(|theirs| theirs.topic == input.topic) else { continue };
        for ((partition, _), both) in catalog.topic(&input.topic)?.partitions().zip(own.iter().zip(&theirs.inputs[at]))
        {
            // An idle partition's watermark may have been raised in one job but not yet in the other.
            let floor = [both.0.floor, both.1.floor].into_iter().filter(|floor| is_time(*floor)).max();
            let position = both.0.position.max(both.1.position);
            read_targets.push(ReadTarget { partition, position, floor: floor.unwrap_or(BEGINNING) });
        }
    }
    Ok(read_targets)
}

impl Attempt<'_> {
    /// Returns the progress in each partition of each input, and whether the tasks have logged all of it.
    fn positions(&self, job: &Job, tasks: &Tasks) -> Result<(Vec<Vec<InputProgress>>, bool)> {
        let (mut inputs, mut is_logged) = (Vec::new(), true);
        for input in &job.inputs {
            let each = self.catalog.topic(&input.topic)?.partitions().zip(&input.start).map(|((id, shard), start)| {
                let logged = tasks.get(&shard).and_then(|task| task.progress.inputs.get(&id));
                is_logged &= logged.is_some();
                logged.copied().unwrap_or(InputProgress::starting_at(*start))
            });
            inputs.push(each.collect());
        }
        Ok((inputs, is_logged || has_finished(tasks)))
    }

    pub fn has_reached(&self, job: &Job, inputs: &[Vec<InputProgress>], until: &[ReadTarget]) -> bool {
        let topics = job.inputs.iter().filter_map(|input| self.catalog.topics.get(&input.topic));
        let by_topic: BTreeMap<_, _> = topics.map(|topic| topic.id).zip(inputs).collect();
        until.iter().all(|ReadTarget { partition, position, floor }| {
            let progress = by_topic.get(&partition.topic).and_then(|each| each.get(partition.index as usize));
            progress.is_none_or(|progress| progress.position >= *position && progress.watermark() >= *floor)
        })
    }

    pub async fn await_drained(&self, round: u32, until: &[ReadTarget]) -> Result<()> {
        tokio::time::sleep((WAIT_PER_ROUND * round).min(MAX_WAIT)).await;
        for job in [&self.job].into_iter().chain(&self.incoming).filter(|job| !self.is_stuck(job)) {
            let is_drained = |tasks: &Tasks| {
                let (inputs, is_logged) = self.positions(job, tasks)?;
                Ok(is_logged
                    && self.has_reached(job, &inputs, until)
                    && has_caught_up(tasks, tasks, least_watermark(tasks)))
            };
            self.service.monitor.until(&self.catalog, job, is_drained).await?;
        }
        Ok(())
    }

    /// Waits until all that the job has written can be read, and returns its tasks.
    pub async fn await_output(&self, job: &Job) -> Result<Tasks> {
        let senders = self.service.monitor.tasks(&self.catalog, job).await?;
        if has_delivered(&senders, &senders) {
            return Ok(senders);
        }
        self.service.monitor.until(&self.catalog, job, |tasks| Ok(has_delivered(tasks, &senders))).await
    }

    pub async fn look(&self, job: &Job) -> Result<FrozenJob> {
        let tasks = self.await_output(job).await?;
        let ((inputs, is_logged), mut ends) = (self.positions(job, &tasks)?, <[Vec<_>; 3]>::default());
        for (topic, ends) in job.topics_written().iter().zip(&mut ends) {
            let bounds = self.service.reader.bounds(self.catalog.topic(topic)?).await?;
            *ends = bounds.iter().map(|bounds| bounds.stable).collect();
        }
        let is_drained = is_logged && has_caught_up(&tasks, &tasks, least_watermark(&tasks));
        Ok(FrozenJob { cut: Cut { inputs, ends, summary: total(&tasks) }, is_drained })
    }
}

//! What a shard's leader does as time passes: retention, compaction, and the end of what has timed out.

mod clock;
mod compaction;
mod pass;
mod retention;
mod timeouts;

use std::sync::Arc;
use std::time::Duration;

use logmill_cluster::Lead;
use logmill_log::StorageResult;
use logmill_proto::catalog::{Catalog, Job, Topic};
use logmill_proto::engine::Broker;
use logmill_proto::{Bounds, Offset, PartitionId, Result};
use logmill_shard::{PartitionView, Shard};
use tokio::time::{Instant, sleep};

pub(crate) use self::clock::ClockWatch;
pub(crate) use self::retention::Trim;
use crate::Service;

/// Looking for work takes about this share of the time, within the two limits.
const PAUSE_FACTOR: u32 = 600;
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

pub(crate) struct Readers {
    /// The jobs that read a topic, each with the position of that input among its own.
    jobs: Vec<(Arc<Job>, usize)>,
    /// An operation reads it as it was at some moment.
    is_pinned: bool,
}

impl Readers {
    pub fn of(catalog: &Catalog, topic: &Topic) -> Self {
        let inputs = catalog.jobs.values().flat_map(|job| (0..job.inputs.len()).map(move |input| (job, input)));
        let jobs = inputs.filter(|(job, at)| job.inputs[*at].topic == topic.name).map(|(job, at)| (job.clone(), at));
        Self { jobs: jobs.collect(), is_pinned: catalog.operation_over(&topic.name).is_some() }
    }

    /// The least position in the partition, and the job that is there. Nothing may be deleted from there on.
    pub fn slowest(&self, shard: &Shard, id: PartitionId) -> Option<(Offset, &str)> {
        let positions = self.jobs.iter().filter_map(|(job, input)| {
            let start = job.inputs[*input].start.get(id.index as usize).copied().unwrap_or(0);
            Some((shard.job_position(job.id, id, start)?, job.name.as_str()))
        });
        positions.min()
    }

    /// How far the partition may be cut: not into an open transaction, not past a job, and not under an operation.
    fn limit(&self, shard: &Shard, id: PartitionId, bounds: Bounds) -> Offset {
        if self.is_pinned {
            return 0;
        }
        self.slowest(shard, id).map_or(bounds.stable, |(position, _)| position.min(bounds.stable))
    }
}

/// A partition that may have work to be done.
struct Candidate<'a> {
    topic: &'a Topic,
    id: PartitionId,
    view: PartitionView,
    limit: Offset,
}

impl Service {
    /// Has `work` done for each shard that this node leads, again and again. It returns how long it spent looking.
    async fn make_rounds<F: Future<Output = Result<Duration>>>(&self, what: &str, work: impl Fn(Lead) -> F) {
        let mut looking = Duration::ZERO;
        loop {
            sleep((std::mem::take(&mut looking) * PAUSE_FACTOR).clamp(PAUSES.0, PAUSES.1)).await;
            for lead in self.cluster.groups().iter().filter_map(|group| group.lead()) {
                match lead.during(work(lead.clone())).await {
                    Ok(spent) => looking += spent,
                    Err(error) => tracing::debug!("{what} on shard {} has to wait: {error}", lead.shard().id()),
                }
            }
        }
    }

    /// Shows `look` the shard's partitions of the topics that are `chosen`, off the async threads.
    async fn look_for_work<T: Send + 'static>(
        &self,
        lead: &Lead,
        catalog: &Arc<Catalog>,
        chosen: fn(&Topic) -> bool,
        look: impl Fn(Candidate<'_>) -> StorageResult<Option<T>> + Send + 'static,
    ) -> Result<(Vec<T>, Duration)> {
        let (catalog, shard) = (catalog.clone(), lead.shard().clone());
        let is_held = catalog.transfer.as_ref().is_some_and(|transfer| transfer.is_under_way(self.now()));
        if is_held || !catalog.topics.values().any(|topic| chosen(topic) && topic.placement.contains(&shard.id())) {
            return Ok(Default::default());
        }
        let search = move || {
            let (began, mut found) = (Instant::now(), Vec::new());
            for topic in catalog.topics.values().filter(|topic| chosen(topic)) {
                let readers = Readers::of(&catalog, topic);
                for (id, _) in topic.partitions().filter(|(_, home)| *home == shard.id()) {
                    let Some(view) = shard.partition_view(id) else { continue };
                    let limit = readers.limit(&shard, id, view.partition.bounds().unwrap_or_default());
                    match look(Candidate { topic, id, view, limit }) {
                        // It was deleted meanwhile, and has lost its files.
                        Err(_) if shard.partition(id).is_none() => {}
                        work => found.extend(work?),
                    }
                }
            }
            Ok((found, began.elapsed()))
        };
        self.cluster.env().blocking(search).await.map_err(|error| lead.unreadable(error))
    }
}

//! Finds the jobs that read a topic, because records that they have yet to read must not be deleted.

use std::sync::Arc;

use logmill_catalog::{Catalog, Job, Topic};
use logmill_shard::Shard;
use logmill_types::{Bounds, Offset, PartitionId};

pub(crate) struct Readers {
    /// The jobs that read the topic, each with the index of the topic in the job's inputs.
    jobs: Vec<(Arc<Job>, usize)>,
    /// Whether an operation is reading a snapshot of the topic, in which case nothing may be deleted.
    is_pinned: bool,
}

impl Readers {
    pub fn of(catalog: &Catalog, topic: &Topic) -> Self {
        let inputs = catalog.jobs.values().flat_map(|job| (0..job.inputs.len()).map(move |input| (job, input)));
        let jobs = inputs.filter(|(job, at)| job.inputs[*at].topic == topic.name).map(|(job, at)| (job.clone(), at));
        Self { jobs: jobs.collect(), is_pinned: catalog.operation_over(&topic.name).is_some() }
    }

    /// Returns the position and name of the job that is furthest behind. No record from there on may be deleted.
    pub fn slowest(&self, shard: &Shard, id: PartitionId) -> Option<(Offset, &str)> {
        let positions = self.jobs.iter().filter_map(|(job, input)| {
            let start = job.inputs[*input].start.get(id.index as usize).copied().unwrap_or(0);
            Some((shard.job_position(job.id, id, start)?, job.name.as_str()))
        });
        positions.min()
    }

    /// Returns the offset where cleaning must stop: an open transaction, the slowest job, or 0 if the topic is pinned.
    pub fn limit(&self, shard: &Shard, id: PartitionId, bounds: Bounds) -> Offset {
        if self.is_pinned {
            return 0;
        }
        self.slowest(shard, id).map_or(bounds.stable, |(position, _)| position.min(bounds.stable))
    }
}

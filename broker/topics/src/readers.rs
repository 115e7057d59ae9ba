//! The jobs that read a topic, and so keep its records from being deleted.

use std::sync::Arc;

use logmill_catalog::{Catalog, Job, Topic};
use logmill_shard::Shard;
use logmill_types::{Bounds, Offset, PartitionId};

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
    pub fn limit(&self, shard: &Shard, id: PartitionId, bounds: Bounds) -> Offset {
        if self.is_pinned {
            return 0;
        }
        self.slowest(shard, id).map_or(bounds.stable, |(position, _)| position.min(bounds.stable))
    }
}

//! Decides when a task must stop taking input, because its output or the disk has no room.

use logmill_catalog::{Catalog, Job};
use logmill_cluster::DiskSpace;
use logmill_engine::host::Pressure;
use logmill_shard::Shard;
use logmill_types::{JobId, ShardId};

use crate::JobMonitor;

impl JobMonitor {
    /// Measures the pressure on a task.
    pub(crate) fn pressure(&self, shard: &Shard, job: JobId, destinations: &[ShardId]) -> Pressure {
        let limit = self.queue_bytes;
        // A sink may run on a low disk: it writes almost nothing locally, and retention waits for it.
        let is_sink = || self.cluster.catalog().jobs.values().any(|other| other.id == job && other.is_sink());
        let is_low = self.admission.check_disks_against(shard.id(), DiskSpace::Low).is_err();
        if is_low && (!is_sink() || self.admission.check_disks(shard.id()).is_err()) {
            Pressure::Disk
        } else if shard.outbox_backlog(destinations) >= limit {
            Pressure::Outbox
        } else if shard.edge_backlog(job) >= limit {
            Pressure::Edge
        } else {
            Pressure::None
        }
    }
}

/// Returns the shards other than `home` that the job's output can go to.
pub(crate) fn destinations(catalog: &Catalog, job: &Job, home: ShardId) -> Vec<ShardId> {
    let topics = job.topics_written().into_iter().filter_map(|name| catalog.topics.get(&name));
    let mut shards: Vec<_> = topics.flat_map(|topic| &topic.placement).copied().filter(|s| *s != home).collect();
    shards.sort_unstable();
    shards.dedup();
    shards
}

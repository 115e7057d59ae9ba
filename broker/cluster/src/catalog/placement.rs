//! Which shard holds each partition of a new topic, and each that is added later.

use logmill_proto::ShardId;
use logmill_proto::catalog::{Catalog, Topic};

/// Topics with the same number of partitions share a placement, so that a job from one to another writes at home.
/// A topic of one partition goes to the shard that has fewest.
pub(super) fn place(catalog: &Catalog, shards: u32, partitions: u32) -> Vec<ShardId> {
    if partitions > 1 {
        return (0..partitions).map(|index| ShardId((partitions + index) % shards)).collect();
    }
    let mut load = vec![0usize; shards as usize];
    catalog.topics.values().flat_map(|topic| &topic.placement).for_each(|shard| load[shard.0 as usize] += 1);
    (0..shards).min_by_key(|shard| load[*shard as usize]).map(ShardId).into_iter().collect()
}

/// A job has a fixed set of tasks, so a new partition goes to a shard where each job that reads the topic has one.
pub(super) fn extend(catalog: &Catalog, shards: u32, topic: &mut Topic, partitions: u32) {
    let is_served = |shard: &ShardId| catalog.jobs_reading(&topic.name).all(|job| job.owners.contains(shard));
    let held = |shard| (topic.placement.iter().filter(|home| **home == shard).count(), shard);
    let mut loads: Vec<_> = (0..shards).map(ShardId).filter(is_served).map(held).collect();
    while topic.partition_count() < partitions
        && let Some((load, shard)) = loads.iter_mut().min()
    {
        *load += 1;
        topic.placement.push(*shard);
    }
}

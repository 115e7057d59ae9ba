//! Which shard holds each partition of a new topic, and each that is added later.

use std::sync::Arc;

use logmill_proto::ShardId;
use logmill_proto::catalog::{Catalog, Job, Topic};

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

/// The owners of a job's keys. They follow its first widest input, whose rows then need no shuffle if they are keyed
/// alike. Each further shard that holds an input needs a task too.
pub(super) fn owners(inputs: &[&Arc<Topic>]) -> Vec<ShardId> {
    let widest = inputs.iter().rev().max_by_key(|topic| topic.partition_count());
    let mut owners = widest.map(|topic| topic.placement.clone()).unwrap_or_default();
    for shard in inputs.iter().flat_map(|topic| &topic.placement) {
        if !owners.contains(shard) {
            owners.push(*shard);
        }
    }
    owners
}

/// A job has a fixed set of tasks, so a new partition goes to a shard where each job that reads the topic has one.
/// It starts at that task's watermark, so the task must already read this topic if the job has others.
pub(super) fn extend(catalog: &Catalog, shards: u32, topic: &mut Topic, partitions: u32) {
    let serves = |job: &Job, shard| if job.inputs.len() > 1 { &topic.placement } else { &job.owners }.contains(&shard);
    let is_served = |shard: &ShardId| catalog.jobs_reading(&topic.name).all(|job| serves(job, *shard));
    let held = |shard| (topic.placement.iter().filter(|home| **home == shard).count(), shard);
    let mut loads: Vec<_> = (0..shards).map(ShardId).filter(is_served).map(held).collect();
    while topic.partition_count() < partitions
        && let Some((load, shard)) = loads.iter_mut().min()
    {
        *load += 1;
        topic.placement.push(*shard);
    }
}

//! Assigns partitions and job tasks to shards.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_types::ShardId;

use crate::{Catalog, Topic};

/// Places a new topic. Topics with equal partition counts share a placement, so a job from one to another writes to its
/// own shard. A topic with one partition goes to the shard with the fewest partitions.
pub(super) fn place(catalog: &Catalog, shards: u32, partitions: u32) -> Vec<ShardId> {
    if partitions > 1 {
        return (0..partitions).map(|index| ShardId((partitions + index) % shards)).collect();
    }
    let mut load = vec![0usize; shards as usize];
    catalog.topics.values().flat_map(|topic| &topic.placement).for_each(|shard| load[shard.0 as usize] += 1);
    (0..shards).min_by_key(|shard| load[*shard as usize]).map(ShardId).into_iter().collect()
}

/// Returns the shards that own a job's keys, and the other shards that need a task because they hold input.
///
/// The owners follow the first input with the most partitions, whose rows need no shuffle if they are keyed alike.
pub(super) fn tasks(inputs: &[&Arc<Topic>], shards: u32, parallelism: Option<u32>) -> (Vec<ShardId>, Vec<ShardId>) {
    let widest = inputs.iter().rev().max_by_key(|topic| topic.partition_count());
    let mut owners = widest.map(|topic| topic.placement.clone()).unwrap_or_default();
    let holders = || inputs.iter().flat_map(|topic| &topic.placement).copied();
    for shard in holders() {
        if !owners.contains(&shard) {
            owners.push(shard);
        }
    }
    let wanted = parallelism.map_or(owners.len(), |wanted| wanted as usize);
    owners.truncate(wanted);
    while owners.len() < wanted {
        let least_used = (0..shards).map(ShardId).min_by_key(|shard| owners.iter().filter(|it| *it == shard).count());
        owners.push(least_used.unwrap_or_default());
    }
    let readers = holders().filter(|shard| !owners.contains(shard)).collect::<BTreeSet<_>>();
    (owners, readers.into_iter().collect())
}

/// Places added partitions. A job has a fixed set of tasks, and a new partition starts at its task's watermark. So if a
/// job reads the topic, each new partition goes to a shard that already holds a partition of that topic.
pub(super) fn extend(catalog: &Catalog, shards: u32, topic: &mut Topic, partitions: u32) {
    let is_read = catalog.jobs_reading(&topic.name).next().is_some();
    let is_served = |shard: &ShardId| !is_read || topic.placement.contains(shard);
    let held = |shard| (topic.placement.iter().filter(|home| **home == shard).count(), shard);
    let mut loads: Vec<_> = (0..shards).map(ShardId).filter(is_served).map(held).collect();
    while topic.partition_count() < partitions
        && let Some((load, shard)) = loads.iter_mut().min()
    {
        *load += 1;
        topic.placement.push(*shard);
    }
}

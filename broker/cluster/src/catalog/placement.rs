//! Which shard holds each partition of a new topic.

use logmill_proto::ShardId;
use logmill_proto::catalog::Catalog;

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

//! Collects the partition statistics that `logmill topic show` reports.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use logmill_catalog::{Catalog, Topic};
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_types::admin::{PartitionInfo, TopicInfo};
use logmill_types::{Bounds, Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use super::await_commits;
use crate::readers::Readers;
use crate::{Fetcher, fetch};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetPartitionStats {
    partitions: Vec<PartitionId>,
    awaits_commits: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PartitionStats {
    id: PartitionId,
    pub bounds: Bounds,
    bytes: u64,
    /// The position and name of the job that is furthest behind in this partition.
    holder: Option<(Offset, String)>,
}

impl LeaderRpc for GetPartitionStats {
    type Answer = Vec<PartitionStats>;

    async fn answer(self, service: &Fetcher, leadership: &Leadership) -> Result<Vec<PartitionStats>> {
        leadership.confirm().await?;
        let Some(first) = self.partitions.first() else { return Ok(Vec::new()) };
        let readers = Readers::of(&service.cluster.catalog(), &service.cluster.route(*first)?.0);
        for id in self.partitions.iter().filter(|_| self.awaits_commits) {
            await_commits(leadership, *id).await.or_else(|error| service.cluster.route(*id).and(Err(error)))?;
        }
        let stats_of = |id| {
            let found = fetch::partition(leadership, id).or_else(|error| service.cluster.route(id).and(Err(error)))?;
            let holder = readers.slowest(leadership.shard(), id).map(|(position, job)| (position, job.to_owned()));
            Ok(PartitionStats { id, bounds: fetch::bounds(leadership, id)?, bytes: found.log.size(), holder })
        };
        self.partitions.iter().copied().map(stats_of).collect()
    }
}

impl Fetcher {
    /// Fetches the statistics of each partition from its leader, and returns them in partition order.
    pub(crate) async fn measure(&self, topic: &Topic, awaits_commits: bool) -> Result<Vec<PartitionStats>> {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        topic.partitions().for_each(|(id, shard)| shards.entry(shard).or_default().push(id));
        let asking: Vec<_> = shards
            .into_iter()
            .map(|(shard, partitions)| self.ask(shard, GetPartitionStats { partitions, awaits_commits }))
            .collect();
        let mut measured: Vec<_> = try_join_all(asking).await?.into_iter().flatten().collect();
        measured.sort_by_key(|partition| partition.id);
        Ok(measured)
    }

    pub async fn topic_info(&self, catalog: &Catalog, topic: &Topic) -> Result<TopicInfo> {
        let measured = self.measure(topic, false).await?;
        let view = self.cluster.view();
        let partitions =
            measured.iter().zip(&topic.placement).map(|(PartitionStats { id, bounds, .. }, shard)| PartitionInfo {
                id: id.index,
                leader: view.leader(*shard).map(|node| node.0),
                start_offset: bounds.start,
                end_offset: bounds.end,
                shard: shard.0,
                open_transaction_offset: Some(bounds.stable).filter(|stable| *stable < bounds.end),
            });
        let lags = measured.iter().filter_map(|partition| {
            let (position, job) = partition.holder.as_ref()?;
            Some((partition.bounds.end.checked_sub(*position).filter(|lag| *lag > 0)?, job))
        });
        Ok(TopicInfo {
            name: topic.name.clone(),
            id: topic.id.0,
            partitions: partitions.collect(),
            bytes: measured.iter().map(|measured| measured.bytes).sum(),
            config: topic.config.clone(),
            read_by: catalog.jobs_reading(&topic.name).map(|job| job.name.clone()).collect(),
            max_batch_bytes: topic.max_batch_bytes(),
            table_definitions: Vec::new(),
            held_by: lags.max().map(|(_, job)| job.clone()),
        })
    }
}

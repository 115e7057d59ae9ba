//! What `topic show` reports.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use logmill_cluster::Lead;
use logmill_proto::admin::{PartitionInfo, TopicInfo};
use logmill_proto::catalog::{Catalog, Topic};
use logmill_proto::{Bounds, Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use crate::questions::Question;
use crate::upkeep::Readers;
use crate::{Service, fetch};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Survey(Vec<PartitionId>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Surveyed {
    id: PartitionId,
    pub bounds: Bounds,
    bytes: u64,
    /// The job that is furthest behind, with its position.
    holder: Option<(Offset, String)>,
}

impl Question for Survey {
    type Answer = Vec<Surveyed>;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Vec<Surveyed>> {
        lead.confirm().await?;
        let Some(first) = self.0.first() else { return Ok(Vec::new()) };
        let readers = Readers::of(&service.catalog(), &service.route(*first)?.0);
        let survey = |id| {
            let found = fetch::partition(lead, id).or_else(|error| service.route(id).and(Err(error)))?;
            let holder = readers.slowest(lead.shard(), id).map(|(position, job)| (position, job.to_owned()));
            Ok(Surveyed { id, bounds: fetch::bounds(lead, id)?, bytes: found.log.size(), holder })
        };
        self.0.into_iter().map(survey).collect()
    }
}

impl Service {
    /// In order of partition.
    pub(crate) async fn measure(&self, topic: &Topic) -> Result<Vec<Surveyed>> {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        topic.partitions().for_each(|(id, shard)| shards.entry(shard).or_default().push(id));
        let asking: Vec<_> =
            shards.into_iter().map(|(shard, partitions)| self.ask(shard, Survey(partitions))).collect();
        let mut measured: Vec<_> = try_join_all(asking).await?.into_iter().flatten().collect();
        measured.sort_by_key(|partition| partition.id);
        Ok(measured)
    }

    pub async fn topic_info(&self, catalog: &Catalog, topic: &Topic) -> Result<TopicInfo> {
        let measured = self.measure(topic).await?;
        let view = self.cluster.view();
        let partitions =
            measured.iter().zip(&topic.placement).map(|(Surveyed { id, bounds, .. }, shard)| PartitionInfo {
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

//! What `topic show` reports.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use logmill_cluster::Lead;
use logmill_proto::admin::{PartitionInfo, TopicInfo};
use logmill_proto::catalog::{Catalog, Topic};
use logmill_proto::{Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use crate::questions::Question;
use crate::{Service, fetch};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Measure(Vec<PartitionId>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Measured {
    id: PartitionId,
    pub end: Offset,
    bytes: u64,
}

impl Question for Measure {
    type Answer = Vec<Measured>;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Vec<Measured>> {
        lead.confirm().await?;
        let measure = |id| {
            let found = fetch::partition(lead, id).or_else(|error| service.route(id).and(Err(error)))?;
            Ok(Measured { id, end: found.log.end_offset(), bytes: found.log.size() })
        };
        self.0.into_iter().map(measure).collect()
    }
}

impl Service {
    /// In order of partition.
    pub(crate) async fn measure(&self, topic: &Topic) -> Result<Vec<Measured>> {
        let mut questions = BTreeMap::<_, Measure>::new();
        topic.partitions().for_each(|(id, shard)| questions.entry(shard).or_default().0.push(id));
        let asking: Vec<_> = questions.into_iter().map(|(shard, question)| self.ask(shard, question)).collect();
        let mut measured: Vec<_> = try_join_all(asking).await?.into_iter().flatten().collect();
        measured.sort_by_key(|partition| partition.id);
        Ok(measured)
    }

    pub async fn topic_info(&self, catalog: &Catalog, topic: &Topic) -> Result<TopicInfo> {
        let measured = self.measure(topic).await?;
        let view = self.cluster.view();
        let partitions = measured.iter().zip(&topic.placement).map(|(measured, shard)| PartitionInfo {
            id: measured.id.index,
            leader: view.leader(*shard).map(|node| node.0),
            start_offset: 0,
            end_offset: measured.end,
            shard: shard.0,
        });
        Ok(TopicInfo {
            name: topic.name.clone(),
            id: topic.id.0,
            partitions: partitions.collect(),
            bytes: measured.iter().map(|measured| measured.bytes).sum(),
            config: topic.config.clone(),
            read_by: catalog.jobs_reading(&topic.name).map(|job| job.name.clone()).collect(),
            max_batch_bytes: topic.max_batch_bytes(),
        })
    }
}

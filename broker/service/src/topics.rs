//! What `topic show` and `cluster status` report.

use logmill_proto::Result;
use logmill_proto::admin::{ClusterInfo, NodeInfo, PartitionInfo, ShardInfo, TopicInfo};
use logmill_proto::catalog::{Catalog, Topic};

use crate::Service;

impl Service {
    pub fn topic_info(&self, catalog: &Catalog, topic: &Topic) -> Result<TopicInfo> {
        let mut info = TopicInfo {
            name: topic.name.clone(),
            id: topic.id.0,
            config: topic.config.clone(),
            read_by: catalog.jobs_reading(&topic.name).map(|job| job.name.clone()).collect(),
            max_batch_bytes: topic.max_batch_bytes(),
            ..Default::default()
        };
        for (id, shard) in topic.partitions() {
            let log = &self.partition(id)?.log;
            let leader = self.cluster.group(shard)?.leader().map(|node| node.0);
            info.bytes += log.size();
            info.partitions.push(PartitionInfo { id: id.index, leader, start_offset: 0, end_offset: log.end_offset() });
        }
        Ok(info)
    }

    /// `address` is where clients reach this node.
    pub fn cluster_info(&self, address: &str) -> ClusterInfo {
        let shards = self.cluster.groups().iter().map(|group| ShardInfo {
            id: group.shard().id().0,
            leader: group.leader().map(|node| node.0),
            replicas: group.replicas().into_iter().map(|node| node.0).collect(),
        });
        let node = NodeInfo { id: self.cluster.node().0, address: address.to_owned(), up: true };
        ClusterInfo { nodes: vec![node], shards: shards.collect() }
    }
}

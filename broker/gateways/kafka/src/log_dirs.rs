//! Handles `DescribeLogDirs`, which Kafka consoles use to show topic sizes.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use logmill_catalog::Topic;
use logmill_types::access::{Action, CLUSTER, Resource};

use crate::call::Call;
use crate::codes::{code, text};
use crate::handler::Handle;

/// The name reported for the node's only log directory. Clients do not need its real path.
const DIRECTORY: &str = "data";

impl Handle for DescribeLogDirsRequest {
    async fn handle(self, call: &mut Call) -> DescribeLogDirsResponse {
        let allowed = call.require(Action::Describe, Resource::Cluster, CLUSTER);
        if allowed.is_err() {
            return message!(DescribeLogDirsResponse { error_code: code(&allowed) });
        }
        let asked = self.topics.as_ref().map(|topics| {
            let named = topics.iter().flat_map(|it| it.partitions.iter().map(|index| (it.topic.as_str(), *index)));
            named.collect::<BTreeSet<_>>()
        });
        let describe = |topic: &Topic| {
            let partitions = topic.partitions().filter_map(|(id, shard)| {
                let partition_index = id.index as i32;
                let is_asked =
                    asked.as_ref().is_none_or(|asked| asked.contains(&(topic.name.as_str(), partition_index)));
                let partition_size =
                    is_asked.then(|| call.service().topics.fetcher.stored_bytes(shard, id)).flatten()? as i64;
                Some(message!(DescribeLogDirsPartition { partition_index, partition_size }))
            });
            message!(DescribeLogDirsTopic { name: text(&topic.name).into(), partitions: partitions.collect() })
        };
        let catalog = call.service().cluster.catalog();
        let shown =
            catalog.topics.values().filter(|topic| call.context.may(Action::Describe, Resource::Topic, &topic.name));
        let topics = shown.map(|topic| describe(topic)).filter(|topic| !topic.partitions.is_empty()).collect();
        let usable_bytes = call.service().cluster.available_disk_bytes().map_or(-1, |bytes| bytes as i64);
        let result = message!(DescribeLogDirsResult { log_dir: DIRECTORY.into(), topics, usable_bytes });
        message!(DescribeLogDirsResponse { results: vec![result] })
    }
}

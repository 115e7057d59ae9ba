//! Handles `DescribeLogDirs`, which Kafka consoles use to show topic sizes.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use crate::call::Call;
use crate::codes::{self, text};
use crate::handler::Handle;

/// The name reported for the node's only log directory. Clients do not need its real path.
const DIRECTORY: &str = "data";

impl Handle for DescribeLogDirsRequest {
    async fn handle(self, call: &mut Call) -> DescribeLogDirsResponse {
        let asked = self.topics.as_ref().map(|topics| {
            let named = topics.iter().flat_map(|it| it.partitions.iter().map(|index| (it.topic.as_str(), *index)));
            named.collect::<BTreeSet<_>>()
        });
        let is_asked = |topic: &str, index: u32| asked.as_ref().is_none_or(|it| it.contains(&(topic, index as i32)));
        let sizes = match call.context.replica_sizes(is_asked).map_err(codes::of_admin) {
            Ok(sizes) => sizes,
            Err(refusal) => return message!(DescribeLogDirsResponse { error_code: refusal.error.code() }),
        };
        let topics = sizes.into_iter().map(|(name, sizes)| {
            let partitions = sizes.into_iter().map(|(index, bytes)| {
                message!(DescribeLogDirsPartition { partition_index: index as i32, partition_size: bytes as i64 })
            });
            message!(DescribeLogDirsTopic { name: text(name).into(), partitions: partitions.collect() })
        });
        let topics = topics.filter(|topic| !topic.partitions.is_empty()).collect();
        let usable_bytes = call.service().cluster.available_disk_bytes().map_or(-1, |bytes| bytes as i64);
        let result = message!(DescribeLogDirsResult { log_dir: DIRECTORY.into(), topics, usable_bytes });
        message!(DescribeLogDirsResponse { results: vec![result] })
    }
}

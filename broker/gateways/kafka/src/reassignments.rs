//! Handles `ListPartitionReassignments`. Replicas move by shard, so no partition has a reassignment of its own.

use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
use logmill_types::access::{Action, CLUSTER, Resource};

use crate::call::Call;
use crate::codes::{code, reason};
use crate::handler::Handle;

impl Handle for ListPartitionReassignmentsRequest {
    async fn handle(self, call: &mut Call) -> ListPartitionReassignmentsResponse {
        let allowed = call.require(Action::Describe, Resource::Cluster, CLUSTER);
        message!(ListPartitionReassignmentsResponse { error_code: code(&allowed), error_message: reason(&allowed) })
    }
}

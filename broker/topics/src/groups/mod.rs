//! The consumer group coordinator, which runs at the leader of each group's shard.
//!
//! Membership is kept in the leader's memory, and each stable generation is saved to the shard. A new leader resumes
//! from the saved generation, so a failover causes no rebalance.

mod consumer;
mod group;
mod membership;
mod offsets;
mod rebalance;
mod report;
mod tasks;

use std::sync::Arc;

use logmill_cluster::Cluster;

use self::consumer::SetPattern;
pub use self::consumer::{ConsumerAssignment, ConsumerHeartbeat};
use self::membership::{DeleteGroup, Heartbeat, JoinGroup, LeaveGroup, SyncGroup};
use self::offsets::{CommitOffsets, DeleteOffsets, FetchOffsets};
use self::report::{DescribeGroup, ListGroups};
pub use self::report::{GroupState, GroupSummary, GroupView};
use self::tasks::GroupTasks;
use crate::{Admission, BatchValidator, Limits, PartitionReader, Transactions};

/// Coordinates the consumer groups of the shards that this node leads, and forwards requests for the others.
pub struct GroupCoordinator {
    cluster: Arc<Cluster>,
    admission: Arc<Admission>,
    validator: Arc<BatchValidator>,
    transactions: Arc<dyn Transactions>,
    reader: Arc<dyn PartitionReader>,
    tasks: Arc<GroupTasks>,
    /// The memory limit for the members of all groups together.
    member_bytes: usize,
    queue_bytes: u64,
}

logmill_cluster::rpc_service!(GroupCoordinator: JoinGroup, SyncGroup, Heartbeat, LeaveGroup, DescribeGroup, ListGroups, DeleteGroup, FetchOffsets, CommitOffsets, DeleteOffsets, ConsumerHeartbeat, SetPattern);

impl GroupCoordinator {
    pub fn new(
        cluster: Arc<Cluster>,
        admission: Arc<Admission>,
        validator: Arc<BatchValidator>,
        transactions: Arc<dyn Transactions>,
        reader: Arc<dyn PartitionReader>,
        limits: &Limits,
    ) -> Self {
        Self {
            tasks: Arc::default(),
            member_bytes: limits.group_bytes,
            queue_bytes: limits.queue_bytes,
            cluster,
            admission,
            validator,
            transactions,
            reader,
        }
    }
}

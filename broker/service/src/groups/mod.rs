//! Consumer groups, at the leader of each group's shard.
//!
//! Membership lives in the leader's memory, and each settled generation is saved to the shard. A new leader goes on
//! from that, so a failover costs no rebalance.

mod coordinator;
mod group;
mod membership;
mod offsets;
mod rebalance;
mod report;

pub(crate) use coordinator::Coordinators;
pub(crate) use membership::{DeleteGroup, Heartbeat, JoinGroup, LeaveGroup, SyncGroup};
pub(crate) use offsets::{CommitOffsets, DeleteOffsets, FetchOffsets};
pub(crate) use report::{DescribeGroup, ListGroups};
pub use report::{GroupSummary, GroupView, Stage};

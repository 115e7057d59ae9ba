//! Runs the tasks of jobs, each on the node that leads its shard.

mod activity;
mod crashes;
mod edges;
mod host;
mod riding;
mod runner;
#[cfg(test)]
mod tests;
mod throttle;
mod usage;

use std::sync::Arc;

use logmill_cluster::Cluster;
use logmill_topics::{Admission, Fetcher};
use logmill_types::memory::Account;

use self::activity::DescribeActivity;
pub(crate) use self::activity::input_partitions;
pub use self::crashes::{CRASH_FILE, CrashRecord};
use self::edges::{FetchEdge, ReleaseEdge};
pub use self::host::ShardHost;
pub use self::riding::Rides;
pub(crate) use self::runner::run;
pub use self::usage::Usage;
use self::usage::Usages;
use crate::{JobEngines, JobMonitor};

/// The services and limits that all of a node's tasks share.
pub struct TaskRunner {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) engines: JobEngines,
    pub(crate) admission: Arc<Admission>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) monitor: Arc<JobMonitor>,
    pub(crate) rides: Arc<Rides>,
    /// If set, this record is used to fail a job that keeps crashing the process.
    pub(crate) crashes: Option<CrashRecord>,
    pub(crate) step_memory: Account,
    /// The memory for large rows that tasks have fetched from each other.
    pub(crate) shuffle_memory: Account,
    pub(crate) state_cache_bytes: usize,
    pub(crate) usages: Usages,
}

logmill_cluster::rpc_service!(TaskRunner: DescribeActivity, FetchEdge, ReleaseEdge);

//! The broker's side of jobs: it runs their tasks, reports on them, and carries out operations and exports.
//!
//! The jobs' own code is in the engines, which this crate knows only through `logmill-engine`.

mod backpressure;
mod engines;
mod export;
mod monitor;
mod operations;
mod outcomes;
mod tasks;

use std::sync::Arc;

use logmill_cluster::{Cluster, RpcServer, RpcService};
use logmill_topics::{Limits, Topics};
use logmill_types::storage::Storage;
use tokio::sync::broadcast;

pub use self::engines::JobEngines;
pub use self::export::Exporter;
pub use self::monitor::{JobMonitor, with_upstream};
pub use self::operations::{OperationStart, Operations, Pin};
pub use self::outcomes::await_outcome;
pub use self::tasks::{CRASH_FILE, CrashRecord, Rides, ShardHost, TaskRunner, Usage};

pub struct Jobs {
    pub runner: Arc<TaskRunner>,
    pub monitor: Arc<JobMonitor>,
    pub operations: Arc<Operations>,
    pub exporter: Arc<Exporter>,
}

pub struct JobsOptions {
    pub engines: JobEngines,
    /// Where savepoints and exports go.
    pub storage: Arc<dyn Storage>,
    /// Offers batches to tasks for speculative steps. It must be the instance that the topics' appends go through.
    pub rides: Arc<Rides>,
    pub crashes: Option<CrashRecord>,
    pub limits: Limits,
}

impl Jobs {
    pub fn new(cluster: &Arc<Cluster>, topics: &Topics, options: JobsOptions, server: &mut RpcServer) -> Self {
        let JobsOptions { engines, storage, rides, crashes, limits } = options;
        let (Topics { admission, fetcher, groups, .. }, pool) = (topics, &cluster.env().memory);
        let monitor = Arc::new(JobMonitor {
            cluster: cluster.clone(),
            engines: engines.clone(),
            reader: fetcher.clone(),
            admission: admission.clone(),
            queue_bytes: limits.queue_bytes,
            hurried: broadcast::Sender::new(64),
        });
        let operations = Arc::new(Operations {
            cluster: cluster.clone(),
            engines: engines.clone(),
            storage,
            admission: admission.clone(),
            reader: fetcher.clone(),
            monitor: monitor.clone(),
            sort_bytes: limits.compaction_bytes,
        });
        let exporter = Arc::new(Exporter {
            cluster: cluster.clone(),
            fetcher: fetcher.clone(),
            groups: groups.clone(),
            operations: operations.clone(),
        });
        let runner = Arc::new(TaskRunner {
            cluster: cluster.clone(),
            admission: admission.clone(),
            fetcher: fetcher.clone(),
            monitor: monitor.clone(),
            step_memory: pool.account("steps", pool.capacity() / 2),
            shuffle_memory: pool.account("shuffles", pool.capacity() / 8),
            state_cache_bytes: limits.state_cache_bytes,
            usages: Default::default(),
            engines,
            rides,
            crashes,
        });
        runner.register(server);
        monitor.register(server);
        operations.register(server);
        exporter.register(server);
        Self { runner, monitor, operations, exporter }
    }

    /// Runs the tasks and the operations until the cluster closes.
    pub fn start(&self) {
        let lifecycle = self.runner.cluster.lifecycle();
        lifecycle.spawn_vital("carrying out operations", self.operations.clone().drive_operations());
        lifecycle.spawn_vital("running jobs", tasks::run(self.runner.clone()));
    }
}

//! A node without its network listeners. It assembles the topics, the jobs and authorization for the gateways.
//!
//! A gateway makes a [`RequestContext`] for each connection. Its methods check the user's rights, and then call the
//! part that does the work. All I/O goes through the cluster's `Env`, so tests can run a node on a simulated disk.

mod auth_backend;
mod clients;
mod consumer_groups;
mod context;
mod operations;
mod posted_records;
mod queries;
mod reports;
mod schemas;
mod tables;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use futures::future::BoxFuture;
use logmill_auth::Authorizer;
use logmill_cluster::{Cluster, ClusterOptions, Directory, Env, RpcServer};
use logmill_engine::{Deployer, JobEngine, QueryEngine};
use logmill_jobs::{CrashRecord, JobEngines, Jobs, JobsOptions, Rides};
use logmill_topics::{Limits, Topics};
use logmill_types::Result;
use logmill_types::storage::Storage;

use self::auth_backend::NodeBackend;
pub use self::context::RequestContext;
pub use self::posted_records::PostedRecords;

/// The implementations that the binary injects into a node, so that the broker crates need not depend on them.
#[derive(Clone)]
pub struct Engines {
    pub queries: Arc<dyn QueryEngine>,
    pub jobs: Vec<Arc<dyn JobEngine>>,
    /// `None` if the node runs no processors.
    pub deployer: Option<Arc<dyn Deployer>>,
    pub storage: Arc<dyn Storage>,
}

pub struct Service {
    pub cluster: Arc<Cluster>,
    pub topics: Topics,
    pub jobs: Jobs,
    pub authorizer: Arc<Authorizer>,
    queries: Arc<dyn QueryEngine>,
    deployer: Option<Arc<dyn Deployer>>,
}

impl Service {
    /// Recovers the data directory and starts its jobs. With `crashes`, a job that keeps crashing the node is failed.
    pub fn open(
        env: Env,
        directory: Directory,
        options: ClusterOptions,
        limits: Limits,
        engines: Engines,
        crashes: Option<CrashRecord>,
    ) -> BoxFuture<'static, Result<Arc<Self>>> {
        Box::pin(async move {
            let Engines { queries, jobs, deployer, storage } = engines;
            let (cluster, incoming) = Cluster::open(env, directory, options).await?;
            let mut server = RpcServer::new(incoming);
            let rides = Arc::new(Rides::new(cluster.clone(), &limits));
            let topics = Topics::start(&cluster, &limits, rides.clone(), queries.clone(), &mut server);
            let options = JobsOptions { engines: JobEngines(jobs), storage, rides, crashes, limits };
            let jobs = Jobs::new(&cluster, &topics, options, &mut server);
            server.start(&cluster);
            if cluster.is_alone() {
                topics.clock.correct_clock().await;
            }
            jobs.start();
            let backend = NodeBackend { cluster: cluster.clone(), appender: topics.appender.clone() };
            let authorizer = Authorizer::new(Arc::new(backend));
            Ok(Arc::new(Self { cluster, topics, jobs, authorizer, queries, deployer }))
        })
    }

    /// Returns the context of a new connection, which has yet to log in.
    pub fn connect(self: &Arc<Self>, gateway: &'static str, address: IpAddr) -> RequestContext {
        RequestContext { service: self.clone(), principal: self.authorizer.anonymous(gateway, address) }
    }

    /// Returns the context of a caller in this process. It has rights only on a node that has no logins.
    pub fn embedded(self: &Arc<Self>) -> RequestContext {
        self.connect("embedded", Ipv4Addr::LOCALHOST.into())
    }
}

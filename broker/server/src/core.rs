//! A node without its sockets. It does no I/O but through its `Env`, so tests run it on a simulated disk.

use std::sync::Arc;

use logmill_cluster::{Cluster, ClusterOptions, Directory, Env, Lifecycle};
use logmill_proto::engine::{QueryEngine, SqlReplies};
use logmill_proto::{Error, RequestId, Result};
use logmill_runtime::JobEngine;
use logmill_service::{Limits, Service};

use crate::tasks;

/// What the binary gives a node, so that the broker's crates build without them.
#[derive(Clone)]
pub struct Engines {
    pub queries: Arc<dyn QueryEngine>,
    pub jobs: Vec<Arc<dyn JobEngine>>,
}

#[derive(Clone)]
pub struct Core {
    service: Arc<Service>,
    queries: Arc<dyn QueryEngine>,
}

impl Core {
    /// Recovers the data directory, and starts its jobs.
    pub async fn open(
        env: Env,
        directory: Directory,
        options: ClusterOptions,
        limits: Limits,
        engines: Engines,
    ) -> Result<Self> {
        let (cluster, asked) = Box::pin(Cluster::open(env, directory, options)).await?;
        let core = Self { service: Service::start(cluster, asked, limits), queries: engines.queries };
        core.lifecycle().spawn_vital("running jobs", tasks::run(core.service.clone(), engines.jobs.into()));
        Ok(core)
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        self.service.cluster().lifecycle()
    }

    pub async fn sql(&self, statement: &str, request: RequestId) -> Result<SqlReplies> {
        self.service.fresh_catalog().await.map_err(Error::without_effect)?;
        self.queries.execute(self.service.clone(), statement, request).await
    }

    /// Fails with the fault that stopped the node, if one did.
    pub async fn close(&self) -> Result<()> {
        self.service.cluster().close().await
    }
}

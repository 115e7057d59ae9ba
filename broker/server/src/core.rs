//! A node without its sockets. It does no I/O but through its `Env`, so tests run it on a simulated disk.

use std::net::Ipv4Addr;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use logmill_cluster::{Cluster, ClusterOptions, Directory, Env, Lifecycle};
use logmill_proto::access::{Action, Resource};
use logmill_proto::admin::{DeployJobRequest, VerifyReply};
use logmill_proto::engine::{Caller, Deployed, Deployer, Period, QueryEngine, SqlReplies};
use logmill_proto::storage::Storage;
use logmill_proto::{Error, Result};
use logmill_runtime::JobEngine;
use logmill_service::{Actor, Helpers, Limits, Service};

use crate::crashes::CrashRecord;
use crate::tasks;

/// What the binary gives a node, so that the broker's crates build without them.
#[derive(Clone)]
pub struct Engines {
    pub queries: Arc<dyn QueryEngine>,
    pub jobs: Vec<Arc<dyn JobEngine>>,
    /// `None` if the node runs no processors.
    pub deployer: Option<Arc<dyn Deployer>>,
    pub storage: Arc<dyn Storage>,
}

#[derive(Clone)]
pub struct Core {
    service: Arc<Service>,
    queries: Arc<dyn QueryEngine>,
    deployer: Option<Arc<dyn Deployer>>,
}

impl Core {
    /// Recovers the data directory, and starts its jobs.
    pub fn open(
        env: Env,
        directory: Directory,
        options: ClusterOptions,
        limits: Limits,
        engines: Engines,
    ) -> BoxFuture<'static, Result<Self>> {
        Self::open_recording(env, directory, options, limits, engines, None)
    }

    /// Likewise. With `crashes`, a job that keeps ending the process is failed.
    pub(crate) fn open_recording(
        env: Env,
        directory: Directory,
        options: ClusterOptions,
        limits: Limits,
        engines: Engines,
        crashes: Option<CrashRecord>,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let (cluster, asked) = Cluster::open(env, directory, options).await?;
            let migrators = engines.jobs.iter().map(|engine| engine.clone() as _).collect();
            let helpers = Helpers { migrators, storage: engines.storage };
            let service = Service::start(cluster, asked, limits, helpers);
            if service.cluster().is_alone() {
                service.correct_clock().await;
            }
            let core = Self { service, queries: engines.queries, deployer: engines.deployer };
            core.lifecycle().spawn_vital("running jobs", tasks::run(core.service.clone(), engines.jobs, crashes));
            Ok(core)
        })
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        self.service.cluster().lifecycle()
    }

    /// For a node that has no logins.
    pub fn visitor(&self) -> Actor {
        self.service.visitor("embedded", Ipv4Addr::LOCALHOST.into())
    }

    pub async fn sql(&self, actor: &Actor, statement: &str, caller: Caller) -> Result<SqlReplies> {
        actor.require_login()?;
        self.service.fresh_catalog().await.map_err(Error::without_effect)?;
        let (actor, text) = (Arc::new(actor.clone()), statement.to_owned());
        let replies = self.queries.execute(actor.clone(), statement, caller).await;
        let conceal = move |error| actor.conceal(error, &text);
        match replies {
            Ok(replies) => Ok(replies.map_err(conceal).boxed()),
            Err(error) => Err(conceal(error)),
        }
    }

    pub async fn deploy(&self, actor: &Actor, request: DeployJobRequest, caller: Caller) -> Result<Deployed> {
        // Before its module costs anything.
        actor.require(if request.replace { Action::Alter } else { Action::Create }, Resource::Job, &request.name)?;
        let deployer = self.deployer.as_ref().ok_or_else(|| Error::invalid("this node runs no processors"))?;
        self.service.fresh_catalog().await.map_err(Error::without_effect)?;
        deployer.deploy(Arc::new(actor.clone()), request, caller).await
    }

    /// The last reply has the verdict.
    pub async fn verify(&self, actor: &Actor, name: &str, period: Period) -> Result<Vec<VerifyReply>> {
        let pin = actor.pin(name).await?;
        let (job, cut) = pin.cut().await?;
        let replies = self.queries.verify(Arc::new(actor.clone()), &job, &cut, period).await;
        pin.release().await.and(replies).map_err(|error| actor.conceal(error, name))
    }

    /// Fails with the fault that stopped the node, if one did.
    pub async fn close(&self) -> Result<()> {
        self.service.cluster().close().await
    }
}

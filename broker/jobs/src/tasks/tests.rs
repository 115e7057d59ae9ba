//! The task runner with a scripted engine, on a node that is alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use logmill_catalog::history::Signature;
use logmill_catalog::operation::{Cut, Replacement, Takeover};
use logmill_catalog::{Catalog, Change, Job, JobFailure, JobInput, JobOutput, JobState, NewJob, Program};
use logmill_cluster::{Cluster, Directory, RpcServer, testing};
use logmill_engine::host::TaskHost;
use logmill_engine::migration::{Migrator, Router, StateMover};
use logmill_engine::{JobEngine, Stop, TaskSpec};
use logmill_log::disk::SimulatedDisk;
use logmill_topics::{Limits, Topics};
use logmill_types::jobs::EngineKind;
use logmill_types::registry::SchemaId;
use logmill_types::storage::MemoryStorage;
use logmill_types::time::SystemClock;
use logmill_types::{Error, RequestId, Result};

use crate::{JobEngines, Jobs, JobsOptions, Rides};

/// An engine whose first run is interrupted, and whose later runs fail.
#[derive(Default)]
struct Scripted {
    runs: AtomicUsize,
}

impl JobEngine for Scripted {
    fn run(&self, _: Arc<dyn TaskHost>, _: TaskSpec, _: &Catalog) -> BoxFuture<'static, Result<(), Stop>> {
        let stop = match self.runs.fetch_add(1, Ordering::Relaxed) {
            0 => Stop::Interrupted(Error::unavailable("the leader has changed")),
            _ => Stop::Failed(JobFailure::new("a bad record", None)),
        };
        Box::pin(std::future::ready(Err(stop)))
    }
}

impl Migrator for Scripted {
    fn kind(&self) -> EngineKind {
        EngineKind::Function
    }

    fn mover(&self, _: &Program) -> Result<Box<dyn StateMover>> {
        unreachable!("the job has no state")
    }

    fn router(&self, _: &str) -> Result<Arc<dyn Router>> {
        unreachable!("the job has no routing")
    }

    fn replace(&self, _: &Catalog, _: &Job, _: &Replacement, _: &Cut) -> Result<Program> {
        unreachable!("the job is never replaced")
    }

    fn take_over(&self, _: &Catalog, _: &Job, _: &Job, _: Option<&str>) -> Result<Takeover> {
        unreachable!("the job is never swapped")
    }

    fn schemas(&self, _: &Program) -> Result<Vec<SchemaId>> {
        Ok(Vec::new())
    }
}

/// Starts a node that runs job `j` in `engine`.
async fn start(engine: Arc<dyn JobEngine>) -> (Arc<Cluster>, Jobs) {
    let (env, options) = (testing::env(&SimulatedDisk::default(), Arc::new(SystemClock)), testing::options());
    let directory = Directory::claim(env.disk.clone(), &*env.random, &options).unwrap();
    let (cluster, incoming) = Cluster::open(env, directory, options).await.unwrap();
    let (mut server, limits) = (RpcServer::new(incoming), Limits::small());
    let rides = Arc::new(Rides::new(cluster.clone(), &limits));
    let topics =
        Topics::start(&cluster, &limits, rides.clone(), Arc::new(logmill_engine::tables::NoIndexes), &mut server);
    let (engines, storage) = (JobEngines(vec![engine]), Arc::new(MemoryStorage::default()));
    let jobs =
        Jobs::new(&cluster, &topics, JobsOptions { engines, storage, rides, crashes: None, limits }, &mut server);
    jobs.start();

    for name in ["in", "out"] {
        let create = Change::CreateTopic { name: name.to_owned(), partitions: 1, config: Default::default() };
        cluster.apply_change(RequestId::default(), create).await.unwrap();
    }
    let (plan, source, settings, requirements) = Default::default();
    let job = NewJob {
        name: "j".to_owned(),
        program: Program {
            engine: EngineKind::Function,
            plan,
            source,
            settings,
            follows_watermark: false,
            requirements,
        },
        inputs: vec![JobInput { topic: "in".to_owned(), start: Vec::new(), stop: None }],
        tables: Vec::new(),
        topics: Vec::new(),
        output: JobOutput::Topic("out".to_owned()),
    };
    cluster.apply_change(RequestId::default(), Change::CreateJob(Box::new(job), Signature::new("", 0))).await.unwrap();
    (cluster, jobs)
}

#[tokio::test]
async fn an_interrupted_task_restarts_and_a_failed_one_fails_its_job() {
    let engine = Arc::new(Scripted::default());
    let (cluster, jobs) = start(engine.clone()).await;
    let stopped = async {
        while cluster.catalog().job("j").unwrap().state == JobState::Running {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), stopped).await.unwrap();
    assert_eq!(engine.runs.load(Ordering::Relaxed), 2);

    let catalog = cluster.catalog();
    let info = jobs.monitor.job_info(&catalog, catalog.job("j").unwrap()).await.unwrap();
    assert_eq!(info.error.as_deref(), Some("a bad record"));
}

//! The interface through which the broker runs a job's tasks in an engine.

use std::sync::Arc;

use futures::future::BoxFuture;
use logmill_catalog::{Catalog, Job, JobFailure, Topic};
use logmill_types::{Error, Result, ShardId};

use crate::host::TaskHost;
use crate::migration::{Migrator, Router};

/// Runs the tasks of one kind of job. The binary gives a node one engine for each kind.
pub trait JobEngine: Migrator {
    /// Runs one epoch of a task, until the task has finished or must stop.
    fn run(&self, host: Arc<dyn TaskHost>, spec: TaskSpec, catalog: &Catalog) -> BoxFuture<'static, Result<(), Stop>>;

    /// Compiles one of a program's Wasm modules, blocking the thread. Tasks can use it while the result is held.
    fn load(&self, _digest: &str, _module: &[u8]) -> Result<Box<dyn Send + Sync>> {
        Err(Error::invalid(format!("the `{}` engine runs no Wasm", self.kind())))
    }
}

/// Why a task ended before it had finished.
#[derive(Debug)]
pub enum Stop {
    /// The task lost its epoch, or does not know whether a step was committed. It may be restarted.
    Interrupted(Error),
    /// The job cannot continue until a user intervenes.
    Failed(JobFailure),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.is_retriable() {
            Self::Interrupted(error)
        } else {
            Self::Failed(JobFailure::new(error.message(), None))
        }
    }
}

/// The job, shard and topics that one task runs with.
#[derive(Clone, Debug)]
pub struct TaskSpec {
    pub job: Arc<Job>,
    pub shard: ShardId,
    /// The input topics, in the order of the job's inputs.
    pub inputs: Vec<Arc<Topic>>,
    pub output: Arc<Topic>,
    pub late: Arc<Topic>,
    pub rejected: Arc<Topic>,
    /// This is empty while a restored job catches up, since the job it will replace has already written those records.
    pub side_outputs: Vec<Arc<Topic>>,
    /// The router for the job's output, if the job has a `routing`.
    pub router: Option<Arc<dyn Router>>,
}

impl TaskSpec {
    pub fn new(catalog: &Catalog, job: Arc<Job>, shard: ShardId, engine: &dyn JobEngine) -> Result<Self> {
        let topic = |name: &str| catalog.topic(name).cloned();
        let is_beside = catalog.operation_on(&job.name).is_some_and(|operation| operation.job != job.name);
        let side_outputs = job.program.requirements.side_outputs.iter().filter(|_| !is_beside);
        Ok(Self {
            side_outputs: side_outputs.map(|name| topic(name)).collect::<Result<_>>()?,
            inputs: job.inputs.iter().map(|input| topic(&input.topic)).collect::<Result<_>>()?,
            output: topic(&job.output_topic)?,
            late: topic(&job.late_topic())?,
            rejected: topic(&job.rejected_topic())?,
            router: job.routing.as_ref().map(|routing| engine.router(routing)).transpose()?,
            job,
            shard,
        })
    }

    pub fn other_tasks(&self) -> Vec<ShardId> {
        self.job.task_shards().into_iter().filter(|shard| *shard != self.shard).collect()
    }
}

//! What the runtime asks of a job's own code.

use std::sync::Arc;

use futures::future::BoxFuture;
use logmill_proto::batch::RecordRef;
use logmill_proto::catalog::{Catalog, Job, JobFailure, Program, Topic};
use logmill_proto::host::TaskHost;
use logmill_proto::migration::{Migrator, Router};
use logmill_proto::registry::Registry;
use logmill_proto::step::ViewWatermark;
use logmill_proto::time::Millis;
use logmill_proto::{Error, Result, ShardId};

use crate::{Effects, Gate};

/// Makes pipelines from stored programs. The binary gives a node one for each kind of job.
pub trait JobEngine: Migrator {
    fn pipeline(&self, program: &Program) -> Result<Box<dyn Pipeline>>;

    /// Runs one epoch of a task.
    fn run(&self, host: Arc<dyn TaskHost>, spec: TaskSpec, _: &Catalog) -> BoxFuture<'static, Result<(), Stop>> {
        let pipeline = self.pipeline(&spec.job.program);
        Box::pin(async move { crate::task::run(host, spec, pipeline?).await })
    }

    /// Compiles one of a program's modules, which blocks. Pipelines can use it for as long as the result is held.
    fn load(&self, _digest: &str, _module: &[u8]) -> Result<Box<dyn Send + Sync>> {
        Err(Error::invalid(format!("the `{}` engine runs no Wasm", self.name())))
    }
}

/// As [`Pipeline::held_bytes`], it ends the step.
pub const NO_ROOM: usize = usize::MAX / 4;

/// Every stage of a job, for one task. It is dropped after any error, and a new one starts from committed state.
pub trait Pipeline: Send {
    fn rules(&self) -> Rules;

    /// For the job's input at this position.
    fn input_rules(&self, _input: usize) -> InputRules {
        InputRules { event_time: None, role: InputRole::Untimed, names_schemas: false }
    }

    /// `None` if its results are stored as it writes them.
    fn encoder(&self, _: &Registry) -> Result<Option<Box<dyn Encoder>>> {
        Ok(None)
    }

    /// Called once, before any input.
    fn open(&mut self, effects: &mut Effects) -> Result<(), Stop>;

    /// Whether it is ready for records of the input at this position. That changes only in its other calls.
    fn takes(&self, _input: usize) -> bool {
        true
    }

    /// Takes consecutive records of one partition. It shows at least the first to `gate`, in order, and uses only those
    /// admitted. The rest are offered again.
    fn process(&mut self, records: &[InputRecord<'_>], gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop>;

    /// Takes a message that another task sent with [`Effects::send`].
    fn receive(&mut self, message: &[u8], effects: &mut Effects) -> Result<(), Stop>;

    /// About how much [`Pipeline::close_step`] would add to the step.
    fn held_bytes(&self) -> usize;

    /// About how much decoded state it keeps from step to step.
    fn cached_bytes(&self) -> usize {
        0
    }

    /// Drops that. It is called only between two steps.
    fn clear_cache(&mut self) {}

    /// Puts all that it holds into `effects`, and fires the timers up to `watermark` while the step has room.
    fn close_step(&mut self, watermark: Millis, effects: &mut Effects) -> Result<Timers, Stop>;
}

/// Gives a result the form that its topic has. An error is the reason why it has none.
pub trait Encoder: Send {
    fn key(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<Option<Vec<u8>>, String>;
    fn value(&self, value: &[u8]) -> Result<Vec<u8>, String>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Timers {
    /// The least watermark that releases output.
    pub next_output_at: Option<Millis>,
    /// Some were due, and did not fit in the step.
    pub more_due: bool,
    /// Rows may still come from a later stage of another task, even if all input has ended.
    pub awaits_rows: bool,
    /// When, by the clock, there is work to do without any input.
    pub wake_at: Option<Millis>,
    /// For the jobs that read its output.
    pub passed_on: Option<ViewWatermark>,
    /// When the oldest deletion that it remembers was stored. [`Effects::processed_before`] says when that can go.
    pub oldest_deletion: Option<Millis>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Present if output waits for the job's watermark.
    pub watermark: Option<IdleRules>,
    /// The id of the operator that takes rows from other tasks, if one does.
    pub shuffle: Option<u32>,
    /// A bad record stops the job instead of being rejected.
    pub fail_on_error: bool,
    /// The most records to give [`Pipeline::process`] at once, so that a step cannot far outgrow its limit.
    pub records_per_call: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct InputRules {
    pub event_time: Option<EventTimeRules>,
    pub role: InputRole,
    /// Its records may need schemas from the registry, which [`Effects::registry`] then has if they exist.
    pub names_schemas: bool,
}

/// What an input means for the job's watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputRole {
    Timed,
    Untimed,
    /// It keeps the watermark from first moving until it has been read as far as it went when the task began.
    Preloaded,
}

#[derive(Clone, Copy, Debug)]
pub struct EventTimeRules {
    pub delay: Millis,
    pub max_future: Millis,
    /// `None` if a partition is never left out of the watermark.
    pub idle_timeout: Option<Millis>,
    /// If present, a record is late when its time plus this is before its partition's watermark.
    pub late_after: Option<Millis>,
    /// The input is a view that passes its watermark on, so its records move none.
    pub from_view: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct IdleRules {
    /// The longest of the inputs', if any has one.
    pub timeout: Option<Millis>,
    /// The clock moves the watermark while all input is silent.
    pub advance: bool,
}

impl IdleRules {
    /// It is suggested to a user whose output waits, and `idle_advance` takes it for an input that has none.
    pub const USUAL_TIMEOUT: Millis = 10_000;
}

#[derive(Clone, Copy, Debug)]
pub struct InputRecord<'a> {
    pub record: RecordRef<'a>,
    /// A [stamp](logmill_proto::stamps), which orders records. [`InputRecord::stored_time`] is the time in it.
    pub stored_at: Millis,
}

/// Why a task ended before it had finished.
#[derive(Debug)]
pub enum Stop {
    /// It lost its epoch, or does not know what became of a step. It may start again.
    Interrupted(Error),
    /// The job cannot go on until someone acts.
    Failed(JobFailure),
}

impl InputRecord<'_> {
    pub fn stored_time(&self) -> Millis {
        logmill_proto::stamps::time_of(self.stored_at)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.is_retriable() {
            Self::Interrupted(error)
        } else {
            Self::Failed(JobFailure { reason: error.message().to_owned(), culprit: None })
        }
    }
}

/// One task's place in its job.
#[derive(Clone, Debug)]
pub struct TaskSpec {
    pub job: Arc<Job>,
    pub shard: ShardId,
    /// In the order of the job's inputs.
    pub inputs: Vec<Arc<Topic>>,
    pub output: Arc<Topic>,
    pub late: Arc<Topic>,
    pub rejected: Arc<Topic>,
    /// Empty while a restored job catches up beside the one that it will replace, which has written them.
    pub side_outputs: Vec<Arc<Topic>>,
    /// If the job has a `routing`.
    pub router: Option<Arc<dyn Router>>,
}

impl TaskSpec {
    pub fn new(catalog: &Catalog, job: Arc<Job>, shard: ShardId, engine: &dyn JobEngine) -> Result<Self> {
        let topic = |name: &str| catalog.topic(name).cloned();
        let is_beside = catalog.operation_on(&job.name).is_some_and(|operation| operation.job != job.name);
        Ok(Self {
            side_outputs: job.program.side_topics().filter(|_| !is_beside).map(topic).collect::<Result<_>>()?,
            inputs: job.inputs.iter().map(|input| topic(&input.topic)).collect::<Result<_>>()?,
            output: topic(&job.output_topic)?,
            late: topic(&job.late_topic())?,
            rejected: topic(&job.rejected_topic())?,
            router: job.routing.as_ref().map(|routing| engine.router(routing)).transpose()?,
            job,
            shard,
        })
    }

    pub(crate) fn other_tasks(&self) -> Vec<ShardId> {
        self.job.task_shards().into_iter().filter(|shard| *shard != self.shard).collect()
    }
}

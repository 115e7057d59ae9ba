//! The two sides of a SQL statement: the engine that the binary gives a node, and the broker that the engine is given.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use logmill_catalog::operation::{Cut, Goal};
use logmill_catalog::{Catalog, Change, Job, JobInput, Program, Start, Topic};
use logmill_types::access::{Action, Resource};
use logmill_types::admin::{DeployJobRequest, SqlReply, VerifyReply};
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::registry::{Registry, SchemaId, SchemaKind};
use logmill_types::spill::SpillFiles;
use logmill_types::time::Millis;
use logmill_types::{Bounds, CatalogVersion, Offset, PartitionId, RequestId, Result};

#[async_trait]
pub trait Broker: Send + Sync {
    fn now(&self) -> Millis;

    fn catalog(&self) -> Arc<Catalog>;

    /// Whether the caller may. The calls below check for themselves, so this is for what is shown of the catalog.
    fn may(&self, _: Action, _: Resource, _name: &str) -> bool {
        true
    }

    /// Likewise, with a refusal.
    fn require(&self, _: Action, _: Resource, _name: &str) -> Result<()> {
        Ok(())
    }

    /// The catalog, with the values of the secrets that the program names.
    async fn with_secrets(&self, catalog: Arc<Catalog>, program: &Program) -> Result<Arc<Catalog>>;

    /// Whether a change with this id was made lately.
    fn was_done(&self, request: RequestId) -> bool;

    /// Returns once the change has taken effect on every shard that has a quorum.
    async fn change(&self, request: RequestId, change: Change) -> Result<()>;

    /// Fails if the change would be refused now.
    async fn try_change(&self, change: Change) -> Result<()>;

    /// Begins an operation together with the changes `first`, unless the job's revision is no longer `planned_at`.
    /// Returns its id.
    async fn begin(
        &self,
        caller: &Caller,
        job: &str,
        goal: Goal,
        planned_at: Option<CatalogVersion>,
        first: Vec<Change>,
    ) -> Result<RequestId>;

    /// Waits for an operation to end, and returns its report.
    async fn outcome(&self, operation: RequestId) -> Result<String>;

    /// With every schema that was registered before the call.
    async fn fresh_registry(&self) -> Result<Arc<Registry>>;

    /// Does nothing if the subject has it.
    async fn register_schema(&self, subject: &str, kind: SchemaKind, text: String) -> Result<SchemaId>;

    /// Of each partition.
    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>>;

    /// A job owns its topics and deletes them when it is dropped, so it must not take over someone's records.
    async fn require_empty(&self, name: &str) -> Result<()>;

    /// Names the silent partitions that hold back output of the jobs which write the topic, or of those upstream.
    async fn silence_warnings(&self, topic: &str) -> Vec<String>;

    fn spill_files(&self) -> SpillFiles;

    /// Where a new job begins to read a topic.
    async fn input(&self, topic: &Topic, start: Start) -> Result<JobInput> {
        let start = match start {
            Start::Earliest => self.bounds(topic).await?.iter().map(|bounds| bounds.start).collect(),
            Start::Latest(_) => self.bounds(topic).await?.iter().map(|bounds| bounds.stable).collect(),
            Start::At(time) => {
                let finding: Vec<_> = topic.partitions().map(|(id, _)| self.offset_at(id, time)).collect();
                futures::future::try_join_all(finding).await?
            }
        };
        Ok(JobInput { topic: topic.name.clone(), start, stop: None })
    }

    /// The first record whose timestamp is at or after `time`, or else the end.
    async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset>;

    /// Plain batches of committed records, from the one that holds `from`, up to about `max_bytes`. The last ends past
    /// `from` unless that is the stable offset. It may be empty, and stand for offsets that have no such record.
    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>>;

    /// Returns the batch's first offset once it is committed. It is stored once, even if its shard changes leader.
    async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset>;
}

pub type SqlReplies = BoxStream<'static, Result<SqlReply>>;

/// Who asks for something, by their own account, and the id that makes a repetition harmless.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub request: RequestId,
    pub author: String,
    /// The file that a CREATE FUNCTION names.
    pub attachment: Option<Bytes>,
}

/// The rows to verify, by their time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub from: Option<Millis>,
    pub until: Option<Millis>,
}

#[async_trait]
pub trait QueryEngine: Send + Sync {
    async fn execute(&self, broker: Arc<dyn Broker>, statement: &str, caller: Caller) -> Result<SqlReplies>;

    /// Compares what a job had written at `cut` with what it should have. It fails if it cannot judge.
    async fn verify(&self, broker: Arc<dyn Broker>, job: &Job, cut: &Cut, period: Period) -> Result<Vec<VerifyReply>>;
}

pub enum Deployed {
    /// With a report.
    Done(String),
    /// The operation that replaces the job.
    Begun(RequestId),
}

/// Makes jobs of users' processors.
#[async_trait]
pub trait Deployer: Send + Sync {
    async fn deploy(&self, broker: Arc<dyn Broker>, request: DeployJobRequest, caller: Caller) -> Result<Deployed>;
}

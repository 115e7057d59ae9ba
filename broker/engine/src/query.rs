//! The traits for running a SQL statement: the broker calls `QueryEngine`, and the engine calls back through `Broker`.

use std::sync::Arc;

use async_trait::async_trait;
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

use crate::Caller;
use crate::connection::{SqlConnection, TextValue};
use crate::tables::{Indexer, PrimaryKeyTexts, TableAccess};

#[async_trait]
pub trait Broker: TableAccess {
    fn now(&self) -> Millis;

    fn catalog(&self) -> Arc<Catalog>;

    /// Returns a catalog that has every change which was acknowledged before the call.
    async fn fresh_catalog(&self) -> Result<Arc<Catalog>>;

    /// Whether the caller is authorized. The other methods check for themselves, so this only filters what is shown.
    fn may(&self, _: Action, _: Resource, _name: &str) -> bool {
        true
    }

    /// Like `may`, but returns an error if the caller is not authorized.
    fn require(&self, _: Action, _: Resource, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Returns the catalog with the values of the secrets that the program uses.
    async fn with_secrets(&self, catalog: Arc<Catalog>, program: &Program) -> Result<Arc<Catalog>>;

    /// Whether a change with this id was applied recently.
    fn was_done(&self, request: RequestId) -> bool;

    /// Returns once the change has taken effect on every shard that has a quorum.
    async fn change(&self, request: RequestId, change: Change) -> Result<()>;

    /// Fails if the change would be refused now.
    async fn try_change(&self, change: Change) -> Result<()>;

    /// Applies the changes `first` and begins an operation in one atomic change, and returns the operation's id. It
    /// fails if the job's revision is no longer `planned_at`.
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

    /// Returns a registry that has every schema registered before the call.
    async fn fresh_registry(&self) -> Result<Arc<Registry>>;

    /// Registers a schema and returns its id. Nothing changes if the subject already has the schema.
    async fn register_schema(&self, subject: &str, kind: SchemaKind, text: String) -> Result<SchemaId>;

    /// Returns the bounds of each of the topic's partitions.
    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>>;

    /// Fails if the topic has records. Dropping a job deletes its topics, so it must not take over someone's records.
    async fn require_empty(&self, name: &str) -> Result<()>;

    /// Returns warnings about idle partitions that hold back the jobs that write the topic, or jobs upstream of them.
    async fn silence_warnings(&self, topic: &str) -> Vec<String>;

    fn spill_files(&self) -> SpillFiles;

    /// Resolves `start` to the offsets at which a new job begins to read the topic.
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

    /// Returns the offset of the first record with a timestamp at or after `time`, or else the end offset.
    async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset>;

    /// Reads about `max_bytes` of plain, committed batches, starting with the one that holds `from`. The last batch
    /// ends past `from` unless that is the stable offset. It may be empty, to cover offsets with no committed record.
    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>>;

    /// Returns the batch's first offset once it is committed. It is stored once, even if its shard changes leader.
    async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset>;
}

pub type SqlReplies = BoxStream<'static, Result<SqlReply>>;

/// The time range of the rows to verify.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub from: Option<Millis>,
    pub until: Option<Millis>,
}

#[async_trait]
pub trait QueryEngine: Indexer {
    /// Runs one statement by itself, and gives its rows as JSON. `parameters` are the values of `$1`, `$2` and so on.
    async fn execute(
        &self,
        broker: Arc<dyn Broker>,
        statement: &str,
        parameters: Vec<TextValue>,
        caller: Caller,
    ) -> Result<SqlReplies>;

    fn connect(&self, broker: Arc<dyn Broker>) -> Box<dyn SqlConnection>;

    /// Finds the primary keys in values for the table with this definition. Returns `None` if it has no primary key.
    fn primary_keys(&self, definition: &str, values: &[Vec<u8>]) -> Result<Option<PrimaryKeyTexts>>;

    /// Compares what a job had written at `cut` with what it should have written. It fails if it cannot tell.
    async fn verify(&self, broker: Arc<dyn Broker>, job: &Job, cut: &Cut, period: Period) -> Result<Vec<VerifyReply>>;
}

pub enum Deployed {
    /// The deployment is complete, and this is its report.
    Done(String),
    /// The operation with this id has begun to replace the existing job.
    Begun(RequestId),
}

/// Deploys users' processors as jobs.
#[async_trait]
pub trait Deployer: Send + Sync {
    async fn deploy(&self, broker: Arc<dyn Broker>, request: DeployJobRequest, caller: Caller) -> Result<Deployed>;
}

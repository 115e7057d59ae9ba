//! The two sides of a SQL statement: the engine that the binary gives a node, and the broker that the engine is given.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::admin::SqlReply;
use crate::batch::{Batch, StoredBatch};
use crate::catalog::{Catalog, Change, Topic};
use crate::nodes::Level;
use crate::registry::{Registry, SchemaId, SchemaKind};
use crate::time::Millis;
use crate::{Bounds, Offset, PartitionId, RequestId, Result};

#[async_trait]
pub trait Broker: Send + Sync {
    fn now(&self) -> Millis;

    fn catalog(&self) -> Arc<Catalog>;

    /// Whether a change with this id was made lately.
    fn was_done(&self, request: RequestId) -> bool;

    /// Returns once the change has taken effect on every shard that has a quorum.
    async fn change(&self, request: RequestId, change: Change) -> Result<()>;

    /// Fails unless every node runs a release that has this level.
    async fn require_level(&self, level: Level) -> Result<()>;

    /// With every schema that was registered before the call.
    async fn fresh_registry(&self) -> Result<Arc<Registry>>;

    /// Does nothing if the subject has it.
    async fn register_schema(&self, subject: &str, kind: SchemaKind, text: String) -> Result<SchemaId>;

    /// Of each partition.
    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>>;

    /// The first record whose timestamp is at or after `time`, or else the end.
    async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset>;

    /// Plain batches of committed records, from the one that holds `from`, up to about `max_bytes`. The last ends past
    /// `from` unless that is the stable offset. It may be empty, and stand for offsets that have no such record.
    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>>;

    /// Returns the batch's first offset once it is committed. It is stored once, even if its shard changes leader.
    async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset>;
}

pub type SqlReplies = BoxStream<'static, Result<SqlReply>>;

#[async_trait]
pub trait QueryEngine: Send + Sync {
    async fn execute(&self, broker: Arc<dyn Broker>, statement: &str, request: RequestId) -> Result<SqlReplies>;
}

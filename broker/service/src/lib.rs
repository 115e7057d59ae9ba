//! What a node does for its clients. Every gateway calls this service, and holds no broker logic of its own.

mod admission;
mod broker;
mod edges;
mod fetch;
mod jobs;
mod outbox;
mod produce;
mod questions;
mod reconcile;
mod task_host;
mod topics;

use std::sync::Arc;

use logmill_cluster::Cluster;
use logmill_proto::catalog::{Catalog, Topic};
use logmill_proto::{Error, ErrorKind, PartitionId, Result, ShardId};
use parking_lot::Mutex;
use tokio::sync::mpsc;

pub use admission::Permit;
pub use task_host::ShardHost;

use self::admission::Admission;
use self::produce::OwnProducer;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Writers wait while this much is proposed and not yet applied.
    pub proposal_bytes: usize,
    /// Writes are refused below this much free space, so that checkpoints, deletes and a restart still work.
    pub disk_reserve_bytes: u64,
    /// An edge or an outbox that holds this much stops the inputs that feed it.
    pub queue_bytes: u64,
    /// Shared by all running tasks.
    pub state_cache_bytes: usize,
}

pub struct Service {
    cluster: Arc<Cluster>,
    limits: Limits,
    admission: Admission,
    idle_producers: Mutex<Vec<OwnProducer>>,
}

impl Service {
    /// Starts the background work, which runs until the cluster closes.
    pub fn start(cluster: Arc<Cluster>, asked: mpsc::Receiver<logmill_cluster::Question>, limits: Limits) -> Arc<Self> {
        let admission = Admission::new(limits.proposal_bytes);
        let service = Arc::new(Self { admission, cluster, limits, idle_producers: Mutex::default() });
        let lifecycle = service.cluster.lifecycle();
        lifecycle.spawn_endless("answering for shards", service.clone().answer_questions(asked));
        lifecycle.spawn_vital("watching the disk", service.clone().watch_disk());
        for group in service.cluster.groups() {
            lifecycle.spawn_vital("configuring a shard", reconcile::run(service.cluster.clone(), group.clone()));
            lifecycle.spawn_vital("delivering an outbox", service.clone().deliver_outbox(group.clone()));
        }
        service
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    /// As this node last heard it.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.cluster.catalog().catalog.clone()
    }

    /// With every change that was acknowledged before the call.
    pub async fn fresh_catalog(&self) -> Result<Arc<Catalog>> {
        Ok(self.cluster.fresh_catalog().await?.catalog.clone())
    }

    fn route(&self, partition: PartitionId) -> Result<(Arc<Topic>, ShardId)> {
        let known = self.cluster.catalog();
        let absent = || match partition.topic.0 > known.catalog.last_id {
            true => Error::unavailable(format!("node {} has not heard of the topic", self.cluster.node())),
            false => topic_deleted(),
        };
        let topic = known.topics_by_id.get(&partition.topic).ok_or_else(absent)?;
        let shard = topic.placement.get(partition.index as usize).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("topic `{}` has no partition {}", topic.name, partition.index))
        })?;
        Ok((topic.clone(), *shard))
    }
}

fn topic_deleted() -> Error {
    Error::new(ErrorKind::NotFound, "the topic has been deleted").with_help("`logmill topic list` shows the topics")
}

/// The catalog here and the partition's shard disagree, until one of them catches up.
fn not_ready() -> Error {
    Error::unavailable("the topic is being created or deleted")
}

fn unexpected(outcome: logmill_shard::Outcome) -> Error {
    Error::internal(format!("a shard gave an answer that does not fit the command: {outcome:?}"))
}

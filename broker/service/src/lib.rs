//! What a node does for its clients. Every gateway calls this service, and holds no broker logic of its own.

mod admission;
mod broker;
mod fetch;
mod jobs;
mod outbox;
mod produce;
mod reconcile;
mod task_host;
mod topics;

use std::sync::Arc;

use logmill_cluster::{Cluster, Group};
use logmill_proto::catalog::{Catalog, Topic};
use logmill_proto::{Error, ErrorKind, PartitionId, Result};

pub use admission::Permit;
pub use task_host::ShardHost;

use self::admission::Admission;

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
}

impl Service {
    /// Starts the background work, which runs until the cluster closes.
    pub fn start(cluster: Arc<Cluster>, limits: Limits) -> Arc<Self> {
        let service = Arc::new(Self { admission: Admission::new(limits.proposal_bytes), cluster, limits });
        let lifecycle = service.cluster.lifecycle();
        for group in service.cluster.groups() {
            lifecycle.spawn_vital("configuring a shard", reconcile::run(service.cluster.clone(), group.clone()));
            lifecycle.spawn_vital("delivering an outbox", outbox::run(service.cluster.clone(), group.clone()));
        }
        service
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.cluster.catalog().catalog.clone()
    }

    fn route(&self, partition: PartitionId) -> Result<(Arc<Topic>, &Arc<Group>)> {
        let topic = self.cluster.catalog().topics_by_id.get(&partition.topic).cloned().ok_or_else(topic_deleted)?;
        let shard = topic.placement.get(partition.index as usize).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("topic `{}` has no partition {}", topic.name, partition.index))
        })?;
        let group = self.cluster.group(*shard)?;
        Ok((topic, group))
    }
}

fn topic_deleted() -> Error {
    Error::new(ErrorKind::NotFound, "the topic has been deleted").with_help("`logmill topic list` shows the topics")
}

/// The catalog has a partition that its shard has yet to hear of.
fn not_ready(topic: &Topic) -> Error {
    Error::unavailable(format!("topic `{}` is being created or deleted", topic.name))
}

fn unexpected(outcome: logmill_shard::Outcome) -> Error {
    Error::internal(format!("a shard gave an answer that does not fit the command: {outcome:?}"))
}

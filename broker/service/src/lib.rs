//! What a node does for its clients. Every gateway calls this service, and holds no broker logic of its own.

mod access;
mod admission;
mod broker;
mod edges;
mod enforcement;
mod fetch;
mod groups;
mod jobs;
mod lookup;
mod operations;
mod outbox;
mod produce;
mod questions;
mod reconcile;
mod registry;
mod replies;
mod riding;
mod task_host;
mod topics;
mod transactions;
mod turns;
mod upkeep;
mod usage;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use logmill_cluster::Cluster;
use logmill_proto::catalog::{Catalog, Topic};
use logmill_proto::limits::MAX_ID_BYTES;
use logmill_proto::memory::Account;
use logmill_proto::partitioner::partition_for;
use logmill_proto::{Denial, Error, ErrorKind, JobId, PartitionId, Result, ShardId};
use logmill_schemas::Schemas;
use logmill_shard::{Outcome, Refusal};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast, mpsc};

pub use access::{Actor, Hash, Scram, hash_password};
pub use admission::Permit;
pub use fetch::{Excerpt, Isolation, ReadLimit};
pub use groups::{GroupSummary, GroupView, Stage};
pub use logmill_shard::commands::{Phase, ProducerView, Transaction};
pub use lookup::{Located, Place};
pub use operations::{Helpers, Pin};
pub use replies::ReplyRoom;
pub use task_host::ShardHost;
pub use usage::Usage;

use self::admission::Admission;
use self::groups::Coordinators;
use self::produce::OwnProducer;
use self::replies::Replies;
use self::riding::Rides;
use self::turns::Turns;

/// Each holds a thread, and a few open files.
const READS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Writers wait while this much is proposed and not yet applied.
    pub proposal_bytes: usize,
    /// Writes are refused below this much free space, so that checkpoints, deletes and a restart still work.
    /// Jobs wait below twice as much.
    pub disk_reserve_bytes: u64,
    /// An edge or an outbox that holds this much stops the inputs that feed it.
    pub queue_bytes: u64,
    /// The most that all tasks' caches hold, however much room the pool has.
    pub state_cache_bytes: usize,
    /// For the keys of one compaction, and likewise of one swap.
    pub compaction_bytes: usize,
    /// For the members of all groups that this node coordinates.
    pub group_bytes: usize,
    /// No larger batch is offered to tasks before it is committed, and no larger step goes along with one.
    pub ride_bytes: usize,
    /// Of the async runtime.
    pub threads: usize,
    /// For so long after the clock has jumped far forward, nothing is deleted for its age.
    pub clock_doubt: Duration,
}

pub struct Service {
    cluster: Arc<Cluster>,
    limits: Limits,
    helpers: Helpers,
    admission: Admission,
    replies: Replies,
    step_memory: Account,
    shuffle_memory: Account,
    compaction_memory: Account,
    cold_reads: Semaphore,
    clock_watch: upkeep::ClockWatch,
    idle_producers: Mutex<Vec<OwnProducer>>,
    coordinators: Arc<Coordinators>,
    rides: Rides,
    turns: Turns,
    /// The jobs that somebody is waiting for.
    hurried: broadcast::Sender<JobId>,
    /// Those that topics enforce.
    schemas: Mutex<Schemas>,
    /// Edits of the registry take turns, or all but one of them would be made again.
    editing: tokio::sync::Mutex<()>,
    security: OnceLock<access::Security>,
    refusals: access::Refusals,
    usages: usage::Usages,
}

impl Service {
    /// Starts the background work, which runs until the cluster closes.
    pub fn start(
        cluster: Arc<Cluster>,
        asked: mpsc::Receiver<logmill_cluster::Question>,
        limits: Limits,
        helpers: Helpers,
    ) -> Arc<Self> {
        let pool = &cluster.env().memory;
        let (admission, turns) = (Admission::new(pool, limits.proposal_bytes), Turns::new(limits.threads));
        let (idle_producers, coordinators, rides, schemas, editing, security, refusals, usages) = Default::default();
        let service = Arc::new(Self {
            admission,
            replies: Replies::new(pool),
            step_memory: pool.account("steps", pool.capacity() / 2),
            shuffle_memory: pool.account("shuffles", pool.capacity() / 8),
            compaction_memory: pool.account("compaction", limits.compaction_bytes),
            cold_reads: Semaphore::new(READS_AT_ONCE),
            clock_watch: Default::default(),
            hurried: broadcast::Sender::new(64),
            cluster,
            limits,
            helpers,
            idle_producers,
            coordinators,
            rides,
            turns,
            schemas,
            editing,
            security,
            refusals,
            usages,
        });
        // It compares the clock with the last entry, so it comes before anything is proposed.
        service.doubts_clock();
        let lifecycle = service.cluster.lifecycle();
        lifecycle.spawn_endless("watching the clock", service.clone().watch_clock());
        lifecycle.spawn_endless("answering for shards", service.clone().answer_questions(asked));
        lifecycle.spawn_vital("watching the disk", service.clone().watch_disk());
        lifecycle.spawn_endless("deleting old records", service.clone().enforce_retention());
        lifecycle.spawn_endless("compacting", service.clone().compact_topics());
        lifecycle.spawn_vital("carrying out operations", service.clone().drive_operations());
        for group in service.cluster.groups() {
            lifecycle.spawn_endless("ending what has timed out", service.clone().watch_timeouts(group.clone()));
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

    /// The shard that coordinates a group or a transactional id.
    pub fn coordinator(&self, name: &str) -> ShardId {
        ShardId(partition_for(name.as_bytes(), self.cluster.groups().len() as u32))
    }

    fn route(&self, partition: PartitionId) -> Result<(Arc<Topic>, ShardId)> {
        let known = self.cluster.catalog();
        let unheard = || Error::unavailable(format!("node {} has not heard of the partition", self.cluster.node()));
        let absent = || if partition.topic.0 > known.catalog.last_id { unheard() } else { topic_deleted() };
        let topic = known.topics_by_id.get(&partition.topic).ok_or_else(absent)?;
        let shard = topic.placement.get(partition.index as usize).ok_or_else(|| {
            let view = self.cluster.view();
            if topic.placement.iter().any(|shard| view.catalog_version(*shard) > known.catalog.version) {
                return unheard();
            }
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

fn check_id(id: &str) -> Result<()> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) { Ok(()) } else { Err(Denial::BadId.into()) }
}

/// The error for any answer but the one that was wanted.
fn unexpected(outcome: Outcome) -> Error {
    match outcome {
        Outcome::Refused(Refusal::Denied(denial)) => denial.into(),
        Outcome::Refused(Refusal::StaleVersion | Refusal::StalePiece) => {
            Error::unavailable("the topic is being changed")
        }
        Outcome::Refused(Refusal::CommitsHeld) => Error::unavailable("an export holds back commits for a moment"),
        _ => Error::internal(format!("a shard gave an answer that does not fit the command: {outcome:?}")),
    }
}

fn done(outcome: Outcome) -> Result<()> {
    if outcome == Outcome::Done { Ok(()) } else { Err(unexpected(outcome)) }
}

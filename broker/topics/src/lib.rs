//! The broker's topic services: produce, fetch, transactions, consumer groups, indexes, retention and compaction.
//!
//! Each service is a separate struct that holds only its own dependencies. [`Topics`] wires them together.

mod admission;
mod atomic_writes;
mod cleaner;
mod clock;
pub mod errors;
mod expiry;
pub mod fetch;
mod groups;
mod idempotent_writes;
mod indexes;
mod limits;
pub mod outbox;
mod produce;
mod readers;
mod reconcile;
mod registry;
mod reply_memory;
mod snapshots;
mod transactions;
mod validation;

use std::sync::Arc;
use std::time::Duration;

use logmill_cluster::{Cluster, Leadership, RpcServer, RpcService};
use logmill_engine::tables::Indexer;
use logmill_types::Result;

pub use self::admission::{Admission, DISK_RECHECK, Permit};
pub use self::atomic_writes::AtomicWriter;
pub use self::cleaner::LogCleaner;
pub use self::clock::ClockMonitor;
use self::expiry::Expiry;
pub use self::fetch::{FetchResult, Fetcher, FoundOffset, Isolation, OffsetSpec, PartitionReader, ReadLimit};
pub use self::groups::{ConsumerAssignment, ConsumerHeartbeat, GroupCoordinator, GroupState, GroupSummary, GroupView};
pub use self::idempotent_writes::IdempotentWriter;
pub use self::indexes::Indexes;
pub use self::limits::Limits;
pub use self::outbox::Outbox;
pub use self::produce::{AppendSubmitter, Appender};
pub use self::registry::SchemaRegistry;
pub use self::reply_memory::{ReplyMemory, ReplyRoom};
pub use self::snapshots::Snapshots;
pub use self::transactions::{TransactionCoordinator, Transactions};
pub use self::validation::BatchValidator;

/// The pause before a shard's timers start again, after an error or a change of leader.
const RESTART_PAUSE: Duration = Duration::from_millis(500);

pub struct Topics {
    pub admission: Arc<Admission>,
    pub appender: Arc<Appender>,
    pub atomic_writer: Arc<AtomicWriter>,
    pub fetcher: Arc<Fetcher>,
    pub idempotent_writer: Arc<IdempotentWriter>,
    pub indexes: Arc<Indexes>,
    pub reply_memory: ReplyMemory,
    pub snapshots: Arc<Snapshots>,
    pub transactions: Arc<TransactionCoordinator>,
    pub groups: Arc<GroupCoordinator>,
    pub registry: Arc<SchemaRegistry>,
    pub cleaner: Arc<LogCleaner>,
    pub clock: Arc<ClockMonitor>,
    pub outbox: Arc<Outbox>,
}

impl Topics {
    /// Creates the services and starts their background work, which runs until the cluster closes.
    pub fn start(
        cluster: &Arc<Cluster>,
        limits: &Limits,
        submitter: Arc<dyn AppendSubmitter>,
        indexer: Arc<dyn Indexer>,
        server: &mut RpcServer,
    ) -> Self {
        // The monitor compares the clock with the last log entry, so it must run before anything is proposed.
        let clock = Arc::new(ClockMonitor::new(cluster.clone(), limits.clock_doubt));
        clock.doubts_clock();
        let admission = Arc::new(Admission::new(cluster.clone(), limits));
        let registry = Arc::new(SchemaRegistry::new(cluster.clone()));
        let validator = Arc::new(BatchValidator::new(cluster.clone(), registry.clone()));
        let appender = Arc::new(Appender {
            cluster: cluster.clone(),
            admission: admission.clone(),
            validator: validator.clone(),
            submitter,
            idle_producers: Default::default(),
            paused_until: Default::default(),
            resumed: Default::default(),
        });
        let fetcher = Arc::new(Fetcher::new(cluster.clone()));
        let transactions = Arc::new(TransactionCoordinator { cluster: cluster.clone(), admission: admission.clone() });
        let idempotent_writer = Arc::new(IdempotentWriter {
            cluster: cluster.clone(),
            admission: admission.clone(),
            validator: validator.clone(),
            queue_bytes: limits.queue_bytes,
        });
        let groups = Arc::new(GroupCoordinator::new(
            cluster.clone(),
            admission.clone(),
            validator,
            transactions.clone(),
            fetcher.clone(),
            limits,
        ));
        let cleaner = Arc::new(LogCleaner {
            cluster: cluster.clone(),
            admission: admission.clone(),
            fetcher: fetcher.clone(),
            clock: clock.clone(),
            memory: cluster.env().memory.account("compaction", limits.compaction_bytes),
            proposal_bytes: limits.proposal_bytes,
            pass: Default::default(),
        });
        let outbox = Arc::new(Outbox { cluster: cluster.clone(), admission: admission.clone() });
        let indexes = Arc::new(Indexes::new(cluster.clone(), admission.clone(), indexer));
        let snapshots = Arc::new(Snapshots::new(cluster.clone()));
        let atomic_writer = AtomicWriter::new(
            cluster.clone(),
            appender.clone(),
            fetcher.clone(),
            transactions.clone(),
            snapshots.clone(),
        );
        let atomic_writer = Arc::new(atomic_writer);

        indexes.register(server);
        atomic_writer.register(server);
        idempotent_writer.register(server);
        snapshots.register(server);
        appender.register(server);
        fetcher.register(server);
        transactions.register(server);
        groups.register(server);
        cleaner.register(server);
        outbox.register(server);

        let lifecycle = cluster.lifecycle();
        lifecycle.spawn_endless("watching the clock", clock.clone().watch_clock());
        lifecycle.spawn_vital("watching the disk", admission.clone().watch_disk());
        lifecycle.spawn_endless("deleting old records", cleaner.clone().enforce_retention());
        lifecycle.spawn_endless("compacting", cleaner.clone().compact_topics());
        lifecycle.spawn_endless("indexing", indexes.clone().follow_partitions());
        for group in cluster.groups() {
            lifecycle.spawn_vital("configuring a shard", reconcile::run(cluster.clone(), group.clone()));
            lifecycle.spawn_vital("delivering an outbox", outbox.clone().deliver_outbox(group.clone()));
        }
        let expiry = Arc::new(Expiry { cluster: cluster.clone(), clock: clock.clone() });
        while_leading(cluster, "taking over groups", &groups, GroupCoordinator::take_over_groups);
        while_leading(cluster, "timing transactions out", &transactions, TransactionCoordinator::enforce_timeouts);
        while_leading(cluster, "forgetting what is idle", &expiry, Expiry::keep_sweeping);

        let reply_memory = ReplyMemory::new(&cluster.env().memory);
        Self {
            admission,
            appender,
            atomic_writer,
            snapshots,
            fetcher,
            idempotent_writer,
            indexes,
            reply_memory,
            transactions,
            groups,
            registry,
            cleaner,
            clock,
            outbox,
        }
    }
}

/// Runs `work` for each shard, whenever this node leads that shard.
fn while_leading<T: Send + Sync + 'static, F: Future<Output = Result<()>> + Send + 'static>(
    cluster: &Cluster,
    what: &'static str,
    part: &Arc<T>,
    work: fn(Arc<T>, Leadership) -> F,
) {
    for group in cluster.groups() {
        let (group, part) = (group.clone(), part.clone());
        cluster.lifecycle().spawn_endless(what, async move {
            loop {
                let leadership = group.leading().await;
                if let Err(error) = leadership.during(work(part.clone(), leadership.clone())).await {
                    tracing::debug!("{what} on shard {} has stopped: {error}", group.id());
                }
                tokio::time::sleep(RESTART_PAUSE).await;
            }
        });
    }
}

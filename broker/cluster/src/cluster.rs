//! `Cluster` opens a node's data directory, runs its Raft groups, and closes them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use logmill_catalog::CatalogState;
use logmill_log::segments::RecentBatches;
use logmill_shard::{Shard, ShardEnv};
use logmill_types::{Error, NodeId, Result, ShardId};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::Instant;

use crate::directory::ClusterIdentity;
use crate::keyring::Keyring;
use crate::local::Local;
use crate::log_writer::LogLength;
use crate::network::Pipe;
use crate::peers::Peers;
use crate::protocol::Caller;
use crate::{
    ClusterOptions, Directory, DiskSpace, Env, Group, IncomingRpc, Lifecycle, LogWriter, View, bootstrap, log, upgrade,
};

pub struct Cluster {
    pub(crate) local: Arc<Local>,
    pub(crate) admission: ClusterIdentity,
    pub(crate) keyring: Keyring,
    pub(crate) catalog_group: Arc<Group>,
    pub(crate) catalog: watch::Sender<Arc<CatalogState>>,
    /// Held during each catalog change, so that concurrent changes do not fail each other's version check.
    pub(crate) changing_catalog: Mutex<()>,
    pub(crate) recovering: Mutex<()>,
    pub(crate) log_length: watch::Sender<LogLength>,
    pub(crate) rpcs: mpsc::Sender<IncomingRpc>,
    groups: Vec<Arc<Group>>,
    log_fault: watch::Receiver<Option<Error>>,
    /// When recovery ended, however long it took.
    started_at: OnceLock<Instant>,
    /// Whether the data directory was empty at this start.
    is_new: bool,
}

impl Cluster {
    /// Recovers the directory, or first brings a new one into a cluster. It does not wait for a quorum, but a single
    /// node is up to date on return. The caller passes the returned receiver of requests to an `RpcServer`.
    pub fn open(
        env: Env,
        directory: Directory,
        options: ClusterOptions,
    ) -> BoxFuture<'static, Result<(Arc<Self>, mpsc::Receiver<IncomingRpc>)>> {
        Box::pin(async move {
            let is_new = directory.read(|identity| identity.admission.is_none());
            let keyring = Keyring::open(&env, &options)?;
            let admission = bootstrap::obtain(&env, &directory, &options).await?;
            upgrade::upgrade_directory(&env, &directory).await?;
            env.disk.remove(&options.dir.join(crate::SPILL_FOLDER))?;
            let (wal, flusher) = log::open(&env, &directory, &options)?;
            let (lifecycle, checkpoint_wanted) = (Lifecycle::default(), Arc::new(Notify::new()));
            let log_length = watch::Sender::new(LogLength { files: wal.file_count() as u64, is_shortening: false });
            let (fault, log_fault) = watch::channel(None);
            let writer = LogWriter {
                flusher,
                wal: wal.clone(),
                lifecycle: lifecycle.clone(),
                length: log_length.clone(),
                checkpoint_wanted: checkpoint_wanted.clone(),
                fault,
            };
            env.threads
                .run_log(writer)
                .map_err(|cause| Error::internal(format!("cannot start the log's thread: {cause}")))?;

            let (node, directory) = (directory.read(|identity| identity.node), Arc::new(directory));
            let caller = Caller { cluster: admission.cluster, node, admitted: admission.admitted };
            let (peers, own_pipes) =
                Peers::new(caller, options.address.clone(), &env, directory.clone(), lifecycle.clone());
            let recent = Arc::new(RecentBatches::new(options.recent_batch_bytes));
            let max_unwritten_bytes = options.unwritten_batch_bytes / admission.shards as usize;
            let local = Arc::new(Local {
                shard_env: ShardEnv { disk: env.disk.clone(), stores: env.stores.clone(), recent, max_unwritten_bytes },
                changing_replicas: Mutex::new(()),
                transfers_paid_at: Instant::now().into(),
                env,
                options,
                directory,
                wal,
                peers,
                lifecycle,
                checkpoint_wanted,
                last_unwanted_log_file: Default::default(),
            });
            let (rpcs, incoming) = mpsc::channel(64);
            let cluster = Arc::new(Self {
                groups: (0..admission.shards).map(|shard| Group::new(ShardId(shard), local.clone())).collect(),
                catalog_group: Group::new(ShardId::CATALOG, local.clone()),
                catalog: watch::Sender::default(),
                changing_catalog: Mutex::new(()),
                recovering: Mutex::new(()),
                started_at: OnceLock::new(),
                is_new,
                keyring,
                local,
                admission,
                log_length,
                log_fault,
                rpcs,
            });
            match cluster.or_stop(cluster.start(own_pipes).await) {
                Ok(()) => Ok((cluster, incoming)),
                Err(error) => cluster.close().await.and(Err(error)),
            }
        })
    }

    async fn start(self: &Arc<Self>, own_pipes: mpsc::Receiver<Pipe>) -> Result<()> {
        self.local.peers.update_own_status(|status| status.keys = self.keyring.ids());
        self.open_replicas().await?;
        self.refresh_catalog()?;
        self.started_at.get_or_init(Instant::now);
        let (addresses, is_founding) = self.local.directory.read(|own| (own.addresses.clone(), own.is_founding));
        addresses.iter().try_for_each(|(node, address)| self.local.peers.learn(*node, address))?;

        let lifecycle = self.lifecycle();
        lifecycle.spawn_vital("answering other nodes", self.clone().accept_pipes(own_pipes));
        lifecycle.spawn_vital("following the catalog", self.clone().follow_catalog());
        lifecycle.spawn_endless("describing this node", self.clone().keep_registered());
        lifecycle.spawn_endless("taking a checkpoint", self.clone().take_checkpoints());
        lifecycle.spawn_endless("remembering the catalog", self.clone().remember_catalog());
        lifecycle.spawn_endless("encrypting secrets", self.clone().keep_secrets_encrypted());
        lifecycle.spawn_endless("checking stored data", self.clone().scrub());
        lifecycle.spawn_endless("moving replicas", self.clone().rebalance_replicas());
        lifecycle.spawn_endless("moving leaders", self.clone().rebalance_leaders());
        lifecycle.spawn_endless("keeping out of elections", self.clone().avoid_elections());
        lifecycle.spawn_endless("looking for broken links", self.clone().find_broken_links());
        if is_founding {
            lifecycle.spawn_vital("founding the cluster", self.clone().found_groups());
        }
        if !addresses.is_empty() {
            return Ok(());
        }
        let up_to_date = async {
            join_all(self.groups_and_catalog().map(|group| group.leading()).collect::<Vec<_>>()).await;
            let shows_all = |view: &View| self.groups_and_catalog().all(|group| view.leader(group.id()).is_some());
            let _ = self.watch_view().wait_for(shows_all).await;
            self.refresh_catalog()
        };
        tokio::select! {
            biased;
            () = lifecycle.stopping() => Err(Error::unavailable("the node stopped while it was starting")),
            outcome = up_to_date => outcome,
        }
    }

    /// Whether the node started so recently that a missing leader does not yet mean an outage.
    pub fn has_just_started(&self) -> bool {
        self.started_at.get().is_none_or(|at| at.elapsed() < LEADER_TIMEOUT)
    }

    /// Whether this node founded a one-node cluster so recently that an older cluster may still call its address.
    pub(crate) fn was_just_founded_alone(&self) -> bool {
        const CALLS_COME_WITHIN: Duration = Duration::from_secs(15);
        self.is_new && self.is_alone() && self.started_at.get().is_none_or(|at| at.elapsed() < CALLS_COME_WITHIN)
    }

    /// Whether the cluster has no other node.
    pub fn is_alone(&self) -> bool {
        self.addresses().len() == 1
    }

    /// Stops all work. Unless there was a fault, it checkpoints every shard, so that the next start replays nothing.
    pub fn close(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.lifecycle().stop().await;
            let shards = join_all(self.groups_and_catalog().map(|group| group.stop()).collect::<Vec<_>>()).await;
            // Queued writes fail when the log closes, which is not a fault. The log's last flush can still report one.
            let (fault, mut log_fault) = (self.lifecycle().fault(), self.log_fault.clone());
            self.local.wal.close();
            while log_fault.changed().await.is_ok() {}
            let fault = fault.or_else(|| log_fault.borrow().clone());
            let close = |shard: Arc<Shard>, is_whole: bool| {
                self.local.env.blocking(move || {
                    let checkpointed = if is_whole { shard.checkpoint().map(drop) } else { Ok(()) };
                    shard.close();
                    checkpointed.and(shard.checkpoint_failure())
                })
            };
            let closing: Vec<_> = shards.into_iter().flatten().map(|shard| close(shard, fault.is_none())).collect();
            let closed = join_all(closing).await.into_iter().try_for_each(|closed| Ok(closed?));
            fault.map_or(closed, Err)
        })
    }

    pub fn node(&self) -> NodeId {
        self.local.peers.caller.node
    }

    /// Returns the address at which Kafka clients reach `node`.
    pub fn kafka_address(&self, node: NodeId) -> Option<String> {
        let announced = || self.catalog().abilities.get(&node)?.kafka_address.clone();
        if node == self.node() { self.local.options.kafka_address.clone() } else { announced() }
    }

    /// Returns the address at which PostgreSQL clients reach `node`.
    pub fn pg_address(&self, node: NodeId) -> Option<String> {
        let announced = || self.catalog().abilities.get(&node)?.pg_address.clone();
        if node == self.node() { self.local.options.pg_address.clone() } else { announced() }
    }

    /// The cluster's id, chosen at random when it was founded.
    pub fn id(&self) -> u64 {
        self.admission.cluster
    }

    /// The cluster's time, on which the nodes agree even if their clocks differ.
    pub fn now(&self) -> logmill_types::time::Millis {
        self.local.peers.clock.now()
    }

    /// The [stamp](logmill_types::stamps) of an entry that is proposed now.
    pub fn stamp(&self) -> logmill_types::time::Millis {
        self.local.peers.clock.stamp()
    }

    pub fn directory(&self) -> &Directory {
        &self.local.directory
    }

    pub fn env(&self) -> &Env {
        &self.local.env
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        &self.local.lifecycle
    }

    /// Borrows the latest status of every node that is up. Do not hold the result across an `await`.
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.local.peers.view()
    }

    pub fn watch_view(&self) -> watch::Receiver<View> {
        self.local.peers.watch()
    }

    /// Returns the address of every node, including this one.
    pub fn addresses(&self) -> BTreeMap<NodeId, String> {
        self.local.peers.addresses()
    }

    /// The shards' groups, in order of id.
    pub fn groups(&self) -> &[Arc<Group>] {
        &self.groups
    }

    pub fn group(&self, shard: ShardId) -> Result<&Arc<Group>> {
        let group =
            if shard == ShardId::CATALOG { Some(&self.catalog_group) } else { self.groups.get(shard.0 as usize) };
        group.ok_or_else(|| Error::invalid(format!("there is no shard {shard}")))
    }

    pub fn groups_and_catalog(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().chain([&self.catalog_group])
    }

    pub fn available_disk_bytes(&self) -> Result<u64> {
        Ok(self.local.env.disk.available_bytes(&self.local.options.dir)?)
    }

    /// The bytes of all entries that this node has given its write-ahead log since it started.
    pub fn logged_bytes(&self) -> u64 {
        self.local.wal.submitted_bytes()
    }

    /// Publishes this node's disk level, so that the leaders of its shards stop or resume taking writes.
    pub fn announce_disk_space(&self, space: DiskSpace) {
        if self.local.peers.own_status().disk != space {
            self.local.peers.update_own_status(|status| status.disk = space);
        }
    }
}

/// Long enough for an election, and for a second one after a split vote.
pub(crate) const LEADER_TIMEOUT: Duration = Duration::from_secs(3);

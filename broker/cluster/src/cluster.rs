//! Opens a data directory, runs its groups, and closes it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use logmill_log::StorageError;
use logmill_log::disk::Disk;
use logmill_log::segments::RecentBatches;
use logmill_log::wal::{Flusher, Wal, WalOptions};
use logmill_proto::time::{Clock, Millis};
use logmill_proto::{Error, NodeId, Result, ShardId};
use logmill_shard::store::StateStores;
use logmill_shard::{Shard, ShardEnv};
use tokio::sync::{Mutex, Notify, watch};

use crate::identity::Identity;
use crate::{CatalogState, Group, Lifecycle, checkpoints};

/// Writers wait once the log is this many times its intended length, which bounds its disk use and replay time.
const LOG_LIMIT_FACTOR: u64 = 3;

/// All that the core uses of the outside world.
#[derive(Clone)]
pub struct Env {
    pub disk: Arc<dyn Disk>,
    pub stores: Arc<dyn StateStores>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Fn() -> u64 + Send + Sync>,
}

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    pub dir: PathBuf,
    /// `None` takes the directory's own number, or the default for a new one.
    pub shards: Option<u32>,
    pub log_file_bytes: u64,
    /// Shards are checkpointed once they keep the log longer than this.
    pub log_files: u64,
    pub recent_batch_bytes: usize,
}

pub struct Cluster {
    pub(crate) options: ClusterOptions,
    pub(crate) wal: Arc<Wal>,
    pub(crate) checkpoint_wanted: Arc<Notify>,
    pub(crate) catalog_group: Arc<Group>,
    pub(crate) catalog: watch::Sender<Arc<CatalogState>>,
    /// Held through each change, so that this node's changes do not refuse each other.
    pub(crate) changing_catalog: Mutex<()>,
    env: Env,
    identity: Identity,
    groups: Vec<Arc<Group>>,
    lifecycle: Lifecycle,
    log_files: watch::Receiver<usize>,
    _lock: Box<dyn Send + Sync>,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::internal(cause.to_string()))?
}

impl Cluster {
    /// Recovers the directory, or founds a cluster of one in it. Returns once every group is up to date.
    pub async fn open(env: Env, options: ClusterOptions) -> Result<Arc<Self>> {
        let (mut identity, lock) = Identity::claim(&env, &options.dir, options.shards)?;
        let wal_options =
            WalOptions { file_bytes: options.log_file_bytes, spare_files: options.log_files as usize + 1 };
        let random = env.random.clone();
        let (wal, flusher) =
            Wal::open(env.disk.clone(), &options.dir.join("wal"), wal_options, Box::new(move || random()))?;
        identity.note_log_started(&env, &options.dir)?;

        let (lifecycle, checkpoint_wanted) = (Lifecycle::default(), Arc::new(Notify::new()));
        let log_files = spawn_flusher(flusher, wal.clone(), lifecycle.clone(), checkpoint_wanted.clone())?;
        let mut groups = match start_groups(&env, &options, &identity, &wal, &lifecycle).await {
            Ok(groups) => groups,
            Err(error) => {
                lifecycle.fail(error.clone());
                wal.close();
                return Err(lifecycle.fault().unwrap_or(error));
            }
        };
        let cluster = Arc::new(Self {
            catalog_group: groups.remove(0),
            catalog: watch::Sender::default(),
            changing_catalog: Mutex::new(()),
            _lock: lock,
            options,
            wal,
            checkpoint_wanted,
            env,
            identity,
            groups,
            lifecycle,
            log_files,
        });
        if let Err(error) = cluster.refresh_catalog() {
            cluster.lifecycle.fail(error.clone());
            return cluster.close().await.and(Err(error));
        }
        cluster.lifecycle.spawn_vital("following the catalog", cluster.clone().follow_catalog());
        cluster.lifecycle.spawn_vital("taking a checkpoint", checkpoints::run(cluster.clone()));
        Ok(cluster)
    }

    /// Stops all work. Unless there was a fault, it checkpoints every shard, so that the next start replays nothing.
    pub async fn close(&self) -> Result<()> {
        self.lifecycle.stop().await;
        join_all(self.all_groups().map(|group| group.shutdown())).await;
        let fault = self.lifecycle.fault();
        self.wal.close();
        if let Some(fault) = fault {
            return Err(fault);
        }
        let checkpoint = |shard: Arc<Shard>| blocking(move || Ok(shard.checkpoint()?));
        try_join_all(self.all_groups().map(|group| checkpoint(group.shard().clone()))).await.map(drop)
    }

    pub fn node(&self) -> NodeId {
        self.identity.node
    }

    /// Random, and the same at every start.
    pub fn secret(&self) -> [u64; 4] {
        self.identity.secret
    }

    pub fn now(&self) -> Millis {
        self.env.clock.now()
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// The shards' groups, in order of id.
    pub fn groups(&self) -> &[Arc<Group>] {
        &self.groups
    }

    pub fn group(&self, shard: ShardId) -> Result<&Arc<Group>> {
        self.groups.get(shard.0 as usize).ok_or_else(|| Error::internal(format!("there is no shard {shard}")))
    }

    pub(crate) fn all_groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().chain([&self.catalog_group])
    }

    pub fn available_disk_bytes(&self) -> Result<u64> {
        Ok(self.env.disk.available_bytes(&self.options.dir)?)
    }

    /// Waits while checkpoints are too far behind the log.
    pub async fn log_has_room(&self) {
        let limit = (LOG_LIMIT_FACTOR * self.options.log_files) as usize;
        if *self.log_files.borrow() > limit {
            // An error means that the log has stopped, which the write will then report.
            let _ = self.log_files.clone().wait_for(|files| *files <= limit).await;
        }
    }

    /// Has the files of deleted topics removed soon.
    pub fn free_deleted_files(&self) {
        self.checkpoint_wanted.notify_one();
    }
}

/// Runs group commit on a thread of its own, and returns the log's length in files.
fn spawn_flusher(
    mut flusher: Flusher,
    wal: Arc<Wal>,
    lifecycle: Lifecycle,
    checkpoint_wanted: Arc<Notify>,
) -> Result<watch::Receiver<usize>> {
    let (files, receiver) = watch::channel(wal.file_count());
    let run = move || {
        while flusher.wait() {
            if let Err(error) = flusher.flush() {
                return lifecycle.fail(error.into());
            }
            let count = wal.file_count();
            if files.send_if_modified(|files| std::mem::replace(files, count) != count) {
                checkpoint_wanted.notify_one();
            }
        }
    };
    let thread = std::thread::Builder::new().name("wal".to_owned()).spawn(run);
    thread.map(|_| receiver).map_err(|cause| Error::internal(format!("cannot start the log's thread: {cause}")))
}

/// The catalog's group, and then the shards'.
async fn start_groups(
    env: &Env,
    options: &ClusterOptions,
    identity: &Identity,
    wal: &Arc<Wal>,
    lifecycle: &Lifecycle,
) -> Result<Vec<Arc<Group>>> {
    let recent = Arc::new(RecentBatches::new(options.recent_batch_bytes));
    let shard_env = ShardEnv { disk: env.disk.clone(), stores: env.stores.clone(), recent };
    let open = |id: ShardId| {
        let name = if id == ShardId::CATALOG { "catalog".to_owned() } else { format!("shard-{id}") };
        let (env, dir, log) = (shard_env.clone(), options.dir.join(name), wal.state(id));
        let (purged, wal_dir) = (log.purged.map(|(index, _)| index), options.dir.join("wal"));
        blocking(move || {
            if log.entries.start > purged.map_or(0, |index| index + 1) {
                return Err(StorageError::damaged(&wal_dir, 0, "its oldest file is missing").into());
            }
            Ok(Arc::new(Shard::open(id, env, &dir, purged)?))
        })
    };
    let ids = std::iter::once(ShardId::CATALOG).chain((0..identity.shards).map(ShardId));
    let shards = join_all(ids.map(open)).await.into_iter().collect::<Result<Vec<_>>>()?;

    let start = |shard| Group::start(identity.node, shard, wal.clone(), env.clock.clone(), lifecycle);
    let groups = try_join_all(shards.into_iter().map(start)).await?;
    tokio::select! {
        _ = join_all(groups.iter().map(|group| group.leading())) => Ok(groups),
        () = lifecycle.stopping() => Err(Error::unavailable("the node stopped while it was starting")),
    }
}

//! openraft's own suite, on the real log, shard and RocksDB.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use logmill_log::disk::OsDisk;
use logmill_shard::Shard;
use logmill_shard::store::RocksStores;
use logmill_types::ShardId;
use logmill_types::time::SystemClock;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{LogStore, StateMachine, Store};
use crate::network::NoNetwork;
use crate::raft::{Types, seeded};
use crate::{Cluster, ClusterOptions, Directory, Env, SystemThreads, testing};

/// Gives each test a shard of its own, in the log that a running node's groups write to as well.
struct Shards {
    cluster: Arc<Cluster>,
    taken: AtomicU64,
}

impl StoreBuilder<Types, LogStore, StateMachine> for Shards {
    async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<Types>> {
        let (local, id) = (&self.cluster.local, ShardId(self.taken.fetch_add(1, Ordering::Relaxed) as u32));
        let shard = Shard::open(id, local.shard_env.clone(), &local.options.shard_dir(id), None).unwrap();
        let log = LogStore::new(id, local.wal.clone(), local.lifecycle.clone());
        Ok((
            (),
            log.clone(),
            StateMachine { store: Store::new(local.clone(), Arc::new(shard)), log, applying: Default::default() },
        ))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    let (folder, draws) = (TempDir::new().unwrap(), AtomicU64::new(1));
    let env = Env {
        disk: Arc::new(OsDisk),
        stores: Arc::new(RocksStores::new(1 << 20, 4 << 20, 1)),
        memory: logmill_types::memory::MemoryPool::new(1 << 20),
        network: Arc::new(NoNetwork),
        threads: Arc::new(SystemThreads),
        clock: Arc::new(SystemClock),
        random: Arc::new(move || draws.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
    };
    let options =
        ClusterOptions { dir: folder.path().to_owned(), shards: Some(1), log_file_bytes: 4096, ..testing::options() };
    let directory = Directory::claim(env.disk.clone(), &*env.random, &options).unwrap();
    let (cluster, _questions) = Cluster::open(env, directory, options).await.unwrap();
    seeded(1, Box::pin(Suite::test_all(Shards { cluster: cluster.clone(), taken: AtomicU64::new(1) }))).await.unwrap();
    cluster.close().await.unwrap();
}

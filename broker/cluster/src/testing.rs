//! A single-node cluster on a simulated disk, for testing the crates that build on this one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use logmill_log::disk::SimulatedDisk;
use logmill_shard::store::MemoryStores;
use logmill_types::memory::MemoryPool;
use logmill_types::time::Clock;

use crate::network::NoNetwork;
use crate::{Bootstrap, ClusterOptions, Env, SystemThreads};

/// The sizes are small, so that a short test rolls and purges the log, takes checkpoints, and reads from segments.
pub fn options() -> ClusterOptions {
    ClusterOptions {
        dir: "/data".into(),
        node: None,
        address: "nowhere:1".to_owned(),
        kafka_address: None,
        pg_address: None,
        rack: None,
        bootstrap: Bootstrap::Alone,
        cluster_id: None,
        secrets_keys: Vec::new(),
        shards: Some(3),
        max_partitions: 100_000,
        log_file_bytes: 16 << 10,
        log_files: 2,
        recent_batch_bytes: 2048,
        unwritten_batch_bytes: 8192,
        transfer_bytes_per_second: 1 << 20,
        scrub_interval: Duration::from_hours(1),
    }
}

pub fn env(disk: &SimulatedDisk, clock: Arc<dyn Clock>) -> Env {
    static DRAWS: AtomicU64 = AtomicU64::new(1);
    Env {
        disk: Arc::new(disk.clone()),
        stores: Arc::new(MemoryStores::new(Arc::new(disk.clone()), 16 << 10)),
        memory: MemoryPool::new(1 << 30),
        network: Arc::new(NoNetwork),
        threads: Arc::new(SystemThreads),
        clock,
        random: Arc::new(|| DRAWS.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
    }
}

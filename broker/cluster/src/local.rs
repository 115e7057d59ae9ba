//! What all of a node's replicas share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use logmill_log::wal::{Frame, Wal};
use logmill_log::{StorageError, StorageResult};
use logmill_shard::{Shard, ShardEnv};
use logmill_types::ShardId;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::peers::Peers;
use crate::raft::stored;
use crate::{ClusterOptions, Directory, Env, Lifecycle};

pub(crate) struct Local {
    pub env: Env,
    pub shard_env: ShardEnv,
    pub options: ClusterOptions,
    pub directory: Arc<Directory>,
    pub wal: Arc<Wal>,
    pub peers: Arc<Peers>,
    pub lifecycle: Lifecycle,
    pub checkpoint_wanted: Arc<Notify>,
    /// The log files up to this number hold erased records, so they are removed as soon as possible.
    pub last_unwanted_log_file: AtomicU64,
    /// Held while a replica is created, stopped or removed.
    pub changing_replicas: tokio::sync::Mutex<()>,
    /// The rate limiter for snapshots: the earliest time at which the next chunk may be sent.
    pub transfers_paid_at: Mutex<Instant>,
}

impl Local {
    /// Whether `error` is data damage that could be repaired from another node.
    pub fn can_repair(&self, error: &StorageError) -> bool {
        error.is_damage() && self.directory.read(|identity| !identity.addresses.is_empty())
    }

    /// Advances the log to the shard's checkpoint if that is ahead of it. A checkpoint can hold entries that other
    /// nodes committed before this node had logged them.
    pub async fn purge_behind(&self, shard: &Shard) -> StorageResult<()> {
        let checkpointed = shard.last_checkpoint().raft().applied;
        let ahead = checkpointed.filter(|applied| applied.index >= self.wal.state(shard.id()).entries.end);
        let Some(applied) = ahead else { return Ok(()) };
        let purge = Frame::Purge { through: applied.index, id: stored::encode_log_id(&stored::log_id(applied)) };
        write_frames(&self.wal, shard.id(), vec![purge]).await
    }

    pub async fn pay_for_transfer(&self, bytes: u64) {
        let cost = Duration::from_secs_f64(bytes as f64 / self.options.transfer_bytes_per_second as f64);
        let due = {
            let mut paid_at = self.transfers_paid_at.lock();
            let due = Instant::now().max(*paid_at);
            *paid_at = due + cost;
            due
        };
        tokio::time::sleep_until(due).await;
    }
}

/// Returns once the frames are durable.
pub(crate) async fn write_frames(wal: &Wal, shard: ShardId, frames: Vec<Frame>) -> StorageResult<()> {
    let (sender, durable) = oneshot::channel();
    wal.submit(shard, frames, move |outcome| drop(sender.send(outcome)));
    durable.await.expect("the log answers each submission")
}

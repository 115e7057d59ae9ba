//! Decides when shards are checkpointed. Checkpoints keep the shared write-ahead log short, free the files of deleted
//! records, and persist the catalog.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use crate::replica::Replica;
use crate::{Cluster, DiskSpace};

/// Writers wait once the log is this many times its intended length, which bounds its disk use and replay time.
const LOG_LIMIT_FACTOR: u64 = 3;

/// Up to this many times its intended length, the log is kept for a follower that is being sent a snapshot.
const HELD_LOG_FACTOR: u64 = 64;

/// Writers wait above this backlog. Followers can commit without the leader's disk, so admission does not bound it.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

/// The poll interval while the log shrinks. A purge takes effect later, and signals that only if it frees a file.
const RECHECK_AFTER: Duration = Duration::from_millis(50);

/// The idle poll interval. Nothing signals when a stuck shard, or a transfer that held its files, releases them.
const RECHECK_AT_REST: Duration = Duration::from_secs(2);

/// How often the catalog is checkpointed. A crash loses at most this much of it locally, unless the disk is full.
const CATALOG_INTERVAL: Duration = Duration::from_secs(2);

/// A node is idle, and shrinks its log, if it writes less than `1 / REST_DIVISOR` of a log file in this time.
const REST_AFTER: Duration = Duration::from_secs(10);
const REST_DIVISOR: u64 = 32;

impl Cluster {
    /// Waits while the disk, or checkpoints, are too far behind the log. A shard that has no quorum, and
    /// so cannot shorten its part, does not hold up the others.
    pub async fn log_has_room(&self) {
        while self.local.wal.unwritten_bytes() > MAX_UNWRITTEN_BYTES {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let limit = LOG_LIMIT_FACTOR * self.local.options.log_files;
        if self.log_length.borrow().files > limit {
            let _ = self.log_length.subscribe().wait_for(|log| log.files <= limit || !log.is_shortening).await;
        }
    }

    /// Requests a checkpoint, so that the files of deleted topics and retired segments are removed soon.
    pub fn free_deleted_files(&self) {
        self.local.checkpoint_wanted.notify_one();
    }

    pub(crate) async fn take_checkpoints(self: Arc<Self>) {
        let (wal, mut busy_at) = (&self.local.wal, (Instant::now(), 0));
        loop {
            if wal.submitted_bytes() - busy_at.1 > self.local.options.log_file_bytes / REST_DIVISOR {
                busy_at = (Instant::now(), wal.submitted_bytes());
            }
            let is_purging = wal.oldest_file() <= self.local.last_unwanted_log_file.load(Ordering::Relaxed);
            let shrinks =
                is_purging || busy_at.0.elapsed() > REST_AFTER || self.local.peers.own_status().disk >= DiskSpace::Low;
            wal.free_spare_files(shrinks);
            let files = if shrinks { 1 } else { self.local.options.log_files };
            let replicas = self.groups_and_catalog().filter_map(|group| group.replica());
            let due: Vec<_> = replicas.filter_map(|replica| Some((self.due(&replica, files)?, replica))).collect();
            let is_shortening = !due.is_empty();
            self.log_length
                .send_if_modified(|log| std::mem::replace(&mut log.is_shortening, is_shortening) != is_shortening);
            for ((checkpoint, purge), replica) in due {
                // A replica that fails reports that itself.
                let _ = replica.stopped.run_until_cancelled(replica.shorten_log(checkpoint, purge)).await;
            }
            let pause = if is_shortening { RECHECK_AFTER } else { RECHECK_AT_REST };
            let _ = tokio::time::timeout(pause, self.local.checkpoint_wanted.notified()).await;
        }
    }

    /// Checkpoints the catalog periodically. After a crash, a node uses the checkpoint's topics and jobs until it hears
    /// from a leader. A single node needs no such checkpoint, since it replays its log before it serves.
    pub(crate) async fn remember_catalog(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CATALOG_INTERVAL).await;
            if let Some(replica) = self.catalog_group.replica().filter(|replica| !replica.is_alone())
                && let Some(applied) = replica.shard.applied()
                && !self.local.peers.own_status().disk_is_full()
            {
                let _ = replica.stopped.run_until_cancelled(replica.shorten_log(applied.index, None)).await;
            }
        }
    }

    /// Returns the indexes through which to checkpoint and to purge, so that the log shrinks to `files` files.
    fn due(&self, replica: &Replica, files: u64) -> Option<(u64, Option<u64>)> {
        let (shard, wal) = (&replica.shard, &self.local.wal);
        let (applied, first) = (shard.applied()?.index, wal.state(shard.id()).entries.start);
        let old = wal.last_entry_beyond(shard.id(), files).map(|last| last.min(applied));
        let may_hold = (wal.file_count() as u64) < HELD_LOG_FACTOR * self.local.options.log_files
            && !self.local.peers.own_status().disk_is_full();
        let old = old.map(|old| replica.wanted_after().filter(|_| may_hold).map_or(old, |held| held.min(old)));
        // The newer entries stay for any follower that is a little behind.
        let purge = old.filter(|old| *old >= first).map(|old| match replica.elected_term() {
            _ if replica.is_alone() => applied,
            Some(_) => old,
            // A leader defers a purge of entries that it is sending. After it loses leadership, openraft resumes that
            // purge only when it is asked for a later one.
            None => applied.min(old + 1),
        });
        let checkpoint = if shard.has_deleted_files() { applied } else { purge? };
        Some((checkpoint, purge))
    }
}

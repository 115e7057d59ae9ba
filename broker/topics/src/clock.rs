//! What a node does about a clock that has jumped.
//!
//! After a jump back it begins a new era of [stamps](logmill_types::stamps), so that time passes again. After a jump
//! forward it deletes nothing by age for a while, since that could not be undone if the clock proves wrong.

use std::sync::Arc;
use std::time::Duration;

use logmill_catalog::Change;
use logmill_cluster::Cluster;
use logmill_log::StorageResult;
use logmill_log::segments::PartitionLog;
use logmill_types::stamps::{CLOCK_TOLERANCE, stamp, time_of};
use logmill_types::time::{Millis, format_time};
use logmill_types::{Offset, RequestId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// 2025-01-01T00:00:00Z. A clock that shows an earlier time has lost its setting, and corrects nothing.
const EARLIEST_PLAUSIBLE: Millis = 1_735_689_600_000;

/// A node may well be down over a weekend.
const SUSPICIOUS_JUMP: Millis = 3 * 86_400_000;

/// Where the batches begin that were stored at or after `time`, given when the clock was corrected.
pub(crate) fn stored_since(
    log: &PartitionLog,
    corrections: &[Millis],
    time: Millis,
    now: Millis,
) -> StorageResult<Offset> {
    for (era, ended_at) in corrections.iter().enumerate() {
        let first = log.stored_since(stamp(era, time))?;
        // A stamp in the future is surely wrong. Its batch is at least as old as the end of its era.
        let is_wrong = *ended_at < time && first == log.stored_since(stamp(era, now + CLOCK_TOLERANCE))?;
        if !is_wrong && first < log.stored_since(stamp(era + 1, 0))? {
            return Ok(first);
        }
    }
    log.stored_since(stamp(corrections.len(), time))
}

/// Watches the clock for jumps.
pub struct ClockMonitor {
    cluster: Arc<Cluster>,
    /// For so long after a jump forward, nothing is deleted for its age.
    doubt: Duration,
    /// What the clock showed at the last look, and when it last jumped forward.
    seen: Mutex<(Option<Millis>, Option<Instant>)>,
}

impl ClockMonitor {
    pub fn new(cluster: Arc<Cluster>, doubt: Duration) -> Self {
        Self { seen: Mutex::default(), cluster, doubt }
    }

    fn last_stamp(&self) -> Option<Millis> {
        let shards = self.cluster.groups().iter().filter_map(|group| group.shard());
        shards.map(|shard| shard.last_stamp()).max().filter(|stamp| *stamp > 0)
    }

    /// Whether the clock has lately jumped forward, so that nothing may be deleted for its age.
    pub fn doubts_clock(&self) -> bool {
        let (now, mut watch) = (self.cluster.now(), self.seen.lock());
        let (seen, jumped_at) = &mut *watch;
        let before = seen.replace(now).or_else(|| self.last_stamp().map(time_of)).unwrap_or(now);
        if now - before > SUSPICIOUS_JUMP && !self.doubt.is_zero() {
            let (before, now) = (format_time(before), format_time(now));
            tracing::warn!(
                "the clock has gone from {before} to {now}. In case it is wrong, retention waits for an hour"
            );
            *jumped_at = Some(Instant::now());
        }
        jumped_at.take_if(|_| before - now > SUSPICIOUS_JUMP);
        jumped_at.is_some_and(|at| at.elapsed() < self.doubt)
    }

    /// Begins a new era if the clock is far behind what has been stored.
    pub async fn correct_clock(&self) {
        let (era, now) = (self.cluster.catalog().clock_corrections.len(), self.cluster.now());
        let Some(last) = self.last_stamp().filter(|last| *last > stamp(era, now) + CLOCK_TOLERANCE) else { return };
        // After a failure the next look tries again.
        if now >= EARLIEST_PLAUSIBLE
            && self.cluster.change_catalog(RequestId::default(), Change::CorrectClock { era, now }).await.is_ok()
        {
            tracing::warn!("the clock has been set back from {} to {}", format_time(time_of(last)), format_time(now));
        }
    }

    pub(crate) async fn watch_clock(self: Arc<Self>) {
        loop {
            sleep(CHECK_INTERVAL).await;
            self.doubts_clock();
            self.correct_clock().await;
        }
    }
}

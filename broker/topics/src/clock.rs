//! Handles jumps of the node's wall clock.
//!
//! After a backward jump, the node begins a new era of [stamps](logmill_types::stamps), so that they advance again.
//! After a forward jump, it suspends deletion by age, because that could not be undone if the clock proves wrong.

use std::sync::Arc;
use std::time::Duration;

use logmill_catalog::Change;
use logmill_cluster::Cluster;
use logmill_log::StorageResult;
use logmill_log::segments::PartitionLog;
use logmill_types::stamps::{CLOCK_TOLERANCE, stamp, time_of};
use logmill_types::time::{Millis, format_time};
use logmill_types::units::format_duration;
use logmill_types::{Offset, RequestId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// 2025-01-01T00:00:00Z. A clock that shows an earlier time has been reset, and must not start a new era.
const EARLIEST_PLAUSIBLE: Millis = 1_735_689_600_000;

/// Only a forward jump of more than three days is suspicious, because a node may be down over a weekend.
const SUSPICIOUS_JUMP: Millis = 3 * 86_400_000;

/// Returns the offset of the first batch stored at or after `time`. `corrections` holds the end time of each era.
pub(crate) fn stored_since(
    log: &PartitionLog,
    corrections: &[Millis],
    time: Millis,
    now: Millis,
) -> StorageResult<Offset> {
    for (era, ended_at) in corrections.iter().enumerate() {
        let first = log.stored_since(stamp(era, time))?;
        // A stamp in the future must be wrong. Its batch is at least as old as the end of its era.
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
    /// How long deletion by age stays suspended after a forward jump.
    doubt: Duration,
    /// The clock's reading at the last check, and when it last jumped forward.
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

    /// How long deletion by age stays suspended, in words for a warning.
    pub fn describe_doubt(&self) -> String {
        match self.doubt.as_millis() as Millis {
            3_600_000 => "an hour".to_owned(),
            millis => format_duration(millis),
        }
    }

    /// Whether the clock has recently jumped forward, in which case nothing may be deleted by age.
    pub fn doubts_clock(&self) -> bool {
        let (now, mut watch) = (self.cluster.now(), self.seen.lock());
        let (seen, jumped_at) = &mut *watch;
        let before = seen.replace(now).or_else(|| self.last_stamp().map(time_of)).unwrap_or(now);
        if now - before > SUSPICIOUS_JUMP && !self.doubt.is_zero() {
            let (before, now, wait) = (format_time(before), format_time(now), self.describe_doubt());
            tracing::warn!(
                "the clock has gone from {before} to {now}. In case it is wrong, retention waits for {wait}"
            );
            *jumped_at = Some(Instant::now());
        }
        jumped_at.take_if(|_| before - now > SUSPICIOUS_JUMP);
        jumped_at.is_some_and(|at| at.elapsed() < self.doubt)
    }

    /// Begins a new era if the clock is more than `CLOCK_TOLERANCE` behind the latest stored stamp.
    pub async fn correct_clock(&self) {
        let (era, now) = (self.cluster.catalog().clock_corrections.len(), self.cluster.now());
        let Some(last) = self.last_stamp().filter(|last| *last > stamp(era, now) + CLOCK_TOLERANCE) else { return };
        // If the change fails, the next check tries again.
        let correction = Change::CorrectClock { era, now };
        if now >= EARLIEST_PLAUSIBLE && self.cluster.change_catalog(RequestId::default(), correction).await.is_ok() {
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

//! Expires the producers, transactional ids and groups that are no longer in use.

use std::sync::Arc;
use std::time::Duration;

use logmill_cluster::{Cluster, Leadership};
use logmill_shard::Command;
use logmill_shard::commands::TransactionCommand;
use logmill_types::Result;
use logmill_types::time::Millis;
use tokio::time::sleep;

use crate::ClockMonitor;

const TICK: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);

/// How long an idle producer or transactional id is kept. This is Kafka's default for transactional ids.
const IDLE_LIFETIME: Millis = 7 * 86_400_000;

const PRODUCERS_PER_ENTRY: usize = 10_000;

/// Deletes what has been idle for a week.
pub struct Expiry {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) clock: Arc<ClockMonitor>,
}

impl Expiry {
    /// Sweeps a shard at intervals, for as long as this node leads it.
    pub(crate) async fn keep_sweeping(self: Arc<Self>, leadership: Leadership) -> Result<()> {
        loop {
            // Use the time from before the sleep. If the clock had jumped, active producers will have written since.
            let (stamp, corrected_at) =
                (self.cluster.stamp(), self.cluster.catalog().clock_corrections.last().copied());
            // Stamps from an earlier era all look old, so expiry waits until the current era is old enough.
            let is_era_old = corrected_at.is_none_or(|at| at + IDLE_LIFETIME < self.cluster.now());
            sleep(SWEEP_INTERVAL).await;
            let idle_since = if is_era_old && !self.clock.doubts_clock() { stamp - IDLE_LIFETIME } else { 0 };
            self.sweep(&leadership, idle_since).await?;
            self.expire_producers(&leadership, idle_since).await?;
        }
    }

    async fn expire_producers(&self, leadership: &Leadership, idle_since: Millis) -> Result<()> {
        loop {
            let shard = leadership.shard().clone();
            let found =
                self.cluster.env().blocking(move || shard.idle_producers(idle_since, PRODUCERS_PER_ENTRY)).await;
            let producers = found.map_err(|error| leadership.unreadable(error))?;
            let count = producers.len();
            if count > 0 {
                leadership.propose(Command::ExpireProducers { idle_since, producers }).await?;
            }
            if count < PRODUCERS_PER_ENTRY {
                return Ok(());
            }
            sleep(TICK).await;
        }
    }

    async fn sweep(&self, leadership: &Leadership, idle_since: Millis) -> Result<()> {
        let (shard, known) = (leadership.shard().clone(), self.cluster.catalog_state());
        let find = move || {
            let forget = |id| Command::Transaction(id, TransactionCommand::Forget { idle_since });
            let mut commands = shard.pick_transactions(|it| (it.last_active < idle_since).then(|| forget(it.id)))?;
            for (group, is_empty) in shard.pick_groups(|saved| Some((saved.group, saved.members.is_empty())))? {
                let offsets = shard.group_offsets(&group)?.committed.into_iter().map(|(id, _)| id);
                let (live, partitions): (Vec<_>, Vec<_>) = offsets
                    .partition(|id| id.topic.0 > known.catalog.last_id || known.topics_by_id.contains_key(&id.topic));
                commands.extend(
                    (!partitions.is_empty()).then(|| Command::DeleteOffsets { group: group.clone(), partitions }),
                );
                commands.extend(
                    (is_empty && live.is_empty()).then_some(Command::DeleteGroup { group, keeps_offsets: true }),
                );
            }
            Ok(commands)
        };
        for command in self.cluster.env().blocking(find).await.map_err(|error| leadership.unreadable(error))? {
            leadership.propose(command).await?;
        }
        Ok(())
    }
}

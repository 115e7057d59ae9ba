//! Ends the transactions that have timed out, and forgets the producers, ids and groups that nobody uses any more.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join3};
use logmill_cluster::{Group, Lead};
use logmill_proto::Result;
use logmill_proto::engine::Broker;
use logmill_proto::time::Millis;
use logmill_shard::Command;
use logmill_shard::commands::{Enlistment, TransactionCommand};
use tokio::time::sleep;

use crate::Service;
use crate::questions::Propose;

const TICK: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);

/// By then a marker has come, unless the coordinator is down or has lost the transaction.
const ORPHANED_AFTER: Millis = 5000;

/// Of a producer, and of a transactional id. It is Kafka's default for the second.
const IDLE_LIFETIME: Millis = 7 * 86_400_000;

const PRODUCERS_PER_ENTRY: usize = 10_000;

async fn repeat<F: Future<Output = Result<()>>>(pause: Duration, work: impl Fn() -> F) -> Result<()> {
    loop {
        sleep(pause).await;
        work().await?;
    }
}

impl Service {
    pub(crate) async fn watch_timeouts(self: Arc<Self>, group: Arc<Group>) {
        loop {
            let lead = group.leading().await;
            let watching = async {
                self.take_over_groups(&lead).await?;
                let expiring = repeat(TICK, || self.expire_transactions(&lead));
                let adopting = repeat(TICK, || self.report_orphans(&lead));
                try_join3(expiring, adopting, self.keep_sweeping(&lead)).await
            };
            if let Err(error) = lead.during(watching).await {
                tracing::debug!("the timers of shard {} have stopped: {error}", group.id());
            }
            sleep(TICK).await;
        }
    }

    async fn expire_transactions(&self, lead: &Lead) -> Result<()> {
        for id in lead.shard().overdue_transactions(self.cluster.stamp()) {
            tracing::info!("the transaction of {id:?} has timed out, and is aborted");
            lead.propose(Command::Transaction(id, TransactionCommand::Expire)).await?;
        }
        Ok(())
    }

    /// A coordinator that has lost entries in a recovery would otherwise never send their markers.
    async fn report_orphans(&self, lead: &Lead) -> Result<()> {
        let report = |Enlistment { participant, writer, .. }| {
            let disown = TransactionCommand::Disown { epoch: writer.epoch, participant, shard: lead.shard().id() };
            self.ask(self.coordinator(&writer.id), Propose(Command::Transaction(writer.id, disown)))
        };
        let orphans = lead.shard().overdue_enlistments(self.cluster.stamp() - ORPHANED_AFTER);
        // Those that fail are still here at the next tick.
        join_all(orphans.into_iter().map(report).collect::<Vec<_>>()).await;
        Ok(())
    }

    async fn keep_sweeping(&self, lead: &Lead) -> Result<()> {
        loop {
            // A sweep goes by the time before its pause. If the clock jumps, active producers have written since.
            let (stamp, corrected_at) = (self.cluster.stamp(), self.catalog().clock_corrections.last().copied());
            // Every stamp of an earlier era would count as old.
            let is_era_old = corrected_at.is_none_or(|at| at + IDLE_LIFETIME < self.now());
            sleep(SWEEP_INTERVAL).await;
            let idle_since = if is_era_old && !self.doubts_clock() { stamp - IDLE_LIFETIME } else { 0 };
            self.sweep(lead, idle_since).await?;
            self.expire_producers(lead, idle_since).await?;
        }
    }

    async fn expire_producers(&self, lead: &Lead, idle_since: Millis) -> Result<()> {
        loop {
            let shard = lead.shard().clone();
            let found =
                self.cluster.env().blocking(move || shard.idle_producers(idle_since, PRODUCERS_PER_ENTRY)).await;
            let producers = found.map_err(|error| lead.unreadable(error))?;
            let count = producers.len();
            if count > 0 {
                lead.propose(Command::ExpireProducers { idle_since, producers }).await?;
            }
            if count < PRODUCERS_PER_ENTRY {
                return Ok(());
            }
            sleep(TICK).await;
        }
    }

    async fn sweep(&self, lead: &Lead, idle_since: Millis) -> Result<()> {
        let (shard, known) = (lead.shard().clone(), self.cluster.catalog());
        let find = move || {
            let forget = |id| Command::Transaction(id, TransactionCommand::Forget { idle_since });
            let mut commands = shard.pick_transactions(|it| (it.last_active < idle_since).then(|| forget(it.id)))?;
            for (group, is_empty) in shard.pick_rosters(|roster| Some((roster.group, roster.members.is_empty())))? {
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
        for command in self.cluster.env().blocking(find).await.map_err(|error| lead.unreadable(error))? {
            lead.propose(command).await?;
        }
        Ok(())
    }
}

//! Aborts the transactions that have timed out, and those that their coordinator has lost.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join};
use logmill_cluster::{Leadership, Propose, RpcService};
use logmill_shard::commands::TransactionCommand;
use logmill_shard::{Command, OngoingTransaction};
use logmill_types::Result;
use logmill_types::time::Millis;
use tokio::time::sleep;

use crate::TransactionCoordinator;

const TICK: Duration = Duration::from_millis(500);

/// A transaction this far overdue should have its marker, unless the coordinator is down or has lost it.
const ORPHANED_AFTER: Millis = 5000;

async fn repeat<F: Future<Output = Result<()>>>(pause: Duration, work: impl Fn() -> F) -> Result<()> {
    loop {
        sleep(pause).await;
        work().await?;
    }
}

impl TransactionCoordinator {
    /// Aborts the shard's transactions as they time out, for as long as this node leads it.
    pub(crate) async fn enforce_timeouts(self: Arc<Self>, leadership: Leadership) -> Result<()> {
        let expiring = repeat(TICK, || self.expire_transactions(&leadership));
        try_join(expiring, repeat(TICK, || self.report_orphans(&leadership))).await.map(drop)
    }

    async fn expire_transactions(&self, leadership: &Leadership) -> Result<()> {
        for id in leadership.shard().overdue_transactions(self.cluster.stamp()) {
            tracing::info!("the transaction of {id:?} has timed out, and is aborted");
            leadership.propose(Command::Transaction(id, TransactionCommand::Expire)).await?;
        }
        Ok(())
    }

    /// Reports overdue transactions to their coordinators. One that lost them in a recovery would never send markers.
    async fn report_orphans(&self, leadership: &Leadership) -> Result<()> {
        let report = |OngoingTransaction { participant, writer, .. }| {
            let disown =
                TransactionCommand::Disown { epoch: writer.epoch, participant, shard: leadership.shard().id() };
            self.cluster.ask(self.cluster.coordinator(&writer.id), Propose(Command::Transaction(writer.id, disown)))
        };
        let orphans = leadership.shard().overdue_ongoing_transactions(self.cluster.stamp() - ORPHANED_AFTER);
        // Errors are ignored, because a failed report is repeated at the next tick.
        join_all(orphans.into_iter().map(report).collect::<Vec<_>>()).await;
        Ok(())
    }
}

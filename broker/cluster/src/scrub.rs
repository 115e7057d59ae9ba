//! The scrubber periodically rereads all stored data, to find damage while other replicas are still intact.

use std::sync::Arc;
use std::time::Duration;

use logmill_log::StorageResult;

use crate::Cluster;
use crate::replica::Replica;

/// The scrub rate. At this rate a terabyte takes most of a day, and the load on the disk is negligible.
const BYTES_PER_SECOND: f64 = (16 << 20) as f64;

/// The first pass starts within this time, so that a node which restarts often is scrubbed too.
const LATEST_FIRST_PASS: Duration = Duration::from_secs(600);

impl Cluster {
    pub(crate) async fn scrub(self: Arc<Self>) {
        let interval = self.local.options.scrub_interval;
        tokio::time::sleep(interval.min(LATEST_FIRST_PASS)).await;
        loop {
            for replica in self.groups_and_catalog().filter_map(|group| group.replica()) {
                if let Some(Err(error)) = replica.stopped.run_until_cancelled(self.scrub_replica(&replica)).await {
                    replica.note_unreadable(&error);
                }
            }
            tokio::time::sleep(interval).await;
        }
    }

    /// Verifies the last checkpoint. Later data is still in the write-ahead log, which is checked at each start.
    async fn scrub_replica(&self, replica: &Replica) -> StorageResult<()> {
        let (env, checkpoint) = (&self.local.env, replica.shard.last_checkpoint());
        let parts = env.blocking(move || checkpoint.snapshot().map(|snapshot| snapshot.contents.parts)).await?;
        for part in parts.into_iter().filter(|part| !part.is_index()) {
            let (shard, pause) = (replica.shard.clone(), part.size() as f64 / BYTES_PER_SECOND);
            env.blocking(move || shard.verify_if_present(&part)).await?;
            tokio::time::sleep(Duration::from_secs_f64(pause)).await;
        }
        Ok(())
    }
}

//! When shards are checkpointed: to keep the shared log short, and to free a deleted topic's files.

use std::sync::Arc;
use std::time::Duration;

use logmill_proto::Result;

use crate::Cluster;

/// A purge takes effect a moment after it is asked for, and nothing announces it unless it frees a file.
const RECHECK_AFTER: Duration = Duration::from_millis(50);

pub(crate) async fn run(cluster: Arc<Cluster>) -> Result<()> {
    loop {
        let holding = cluster.wal.shards_holding_more_than(cluster.options.log_files);
        let due = cluster.all_groups().filter(|g| holding.contains(&g.shard().id()) || g.shard().has_deleted_files());
        let due: Vec<_> = due.collect();
        for group in &due {
            group.checkpoint().await?;
        }
        tokio::select! {
            () = cluster.checkpoint_wanted.notified() => {}
            () = tokio::time::sleep(RECHECK_AFTER), if !due.is_empty() => {}
        }
    }
}

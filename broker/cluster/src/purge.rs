//! Makes every node remove what has been deleted from its files: indexes, state tables, checkpoints and the log.
//!
//! Normally such bytes stay until their space is needed. An erasure cannot wait for that.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use logmill_catalog::nodes::Role;
use logmill_shard::{IndexStore, Shard};
use logmill_types::{Error, NodeId, Result, ShardId, TopicId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::local::write_frames;
use crate::log::log_dir;
use crate::protocol::Call;
use crate::replica::Replica;
use crate::status::group_name;
use crate::{Cluster, LeaderRpc, Leadership, RpcName, RpcService};

/// How long a node waits for a replica to catch up, and for its old files to be released.
const PATIENCE: Duration = Duration::from_secs(60);
const RECHECK_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Purge {
    /// The entry that each replica must have applied first.
    applied: Vec<(ShardId, u64)>,
    /// The topics whose indexes are built again.
    topics: Vec<TopicId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LastApplied;

impl RpcName for LastApplied {
    const NAME: &str = "LastApplied";
    type Service = Cluster;
}

impl LeaderRpc for LastApplied {
    type Answer = u64;

    async fn answer(self, _: &Cluster, leadership: &Leadership) -> Result<u64> {
        leadership.confirm().await?;
        Ok(leadership.shard().applied().map_or(0, |applied| applied.index))
    }
}

async fn wait_until(problem: impl Fn() -> String, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done()? {
        if began.elapsed() > PATIENCE {
            return Err(Error::unavailable(problem()));
        }
        sleep(RECHECK_AFTER).await;
    }
    Ok(())
}

async fn drop_indexes(shard: &Arc<Shard>, topics: &[TopicId]) -> Result<()> {
    for id in shard.holdings().partitions.into_iter().filter(|id| topics.contains(&id.topic)) {
        let Some(partition) = shard.partition(id) else { continue };
        let mut list = partition.indexes.write().await;
        let dropped: Vec<_> = list.heads.drain(..).map(|head| head.number).collect();
        IndexStore { shard: shard.clone(), id, partition: partition.clone() }.save(&list, &dropped)?;
    }
    Ok(())
}

impl Cluster {
    /// Purges every node's files. Returns each node that could not do so, with the reason.
    pub async fn purge(&self, topics: Vec<TopicId>) -> Result<Vec<(NodeId, Error)>> {
        let catalog = self.fresh_catalog().await?;
        self.shards_know(self.all_shards(), catalog.version).await?;
        let shards: Vec<_> = self.groups_and_catalog().map(|group| group.id()).collect();
        let applied =
            try_join_all(shards.iter().map(|shard| self.ask(*shard, LastApplied)).collect::<Vec<_>>()).await?;
        let purge = Purge { applied: shards.into_iter().zip(applied).collect(), topics };
        let members = catalog.nodes.values().filter(|node| node.role != Role::Removed).map(|node| node.id);
        let nodes = std::collections::BTreeSet::from_iter(members.chain([self.node()]));
        let calls: Vec<_> =
            nodes.iter().map(|node| self.local.peers.call::<()>(*node, Call::Purge(purge.clone()))).collect();
        let outcomes = join_all(calls).await;
        Ok(nodes.into_iter().zip(outcomes).filter_map(|(node, outcome)| Some((node, outcome.err()?))).collect())
    }

    pub(crate) async fn purge_own_files(&self, Purge { applied, topics }: Purge) -> Result<()> {
        for (shard, index) in applied {
            let status = self.local.peers.own_status();
            match self.group(shard)?.replica() {
                Some(replica) => self.purge_replica(&replica, index, &topics).await?,
                None if status.replicas.contains_key(&shard) => {
                    return Err(Error::unavailable(format!("its replica of {} has stopped", group_name(shard))));
                }
                None => {}
            }
        }
        self.purge_log().await
    }

    async fn purge_replica(&self, replica: &Replica, index: u64, topics: &[TopicId]) -> Result<()> {
        let behind = || format!("its replica of {} is behind", replica.name());
        wait_until(behind, || Ok(replica.shard.applied().is_some_and(|applied| applied.index >= index))).await?;
        drop_indexes(&replica.shard, topics).await?;
        let shard = replica.shard.clone();
        self.local.env.blocking(move || shard.purge_state()).await?;
        let began = Instant::now();
        loop {
            let shard = replica.shard.clone();
            let checkpoint = move || shard.checkpoint().map(|_| shard.has_one_checkpoint());
            if self.local.env.blocking(checkpoint).await.inspect_err(|error| drop(replica.fail(error.clone())))? {
                return Ok(());
            } else if began.elapsed() > PATIENCE {
                return Err(Error::unavailable(format!("an old checkpoint of {} is being sent", replica.name())));
            }
            sleep(PATIENCE / 60).await;
        }
    }

    /// Starts a new log file, and waits until the older ones are gone.
    async fn purge_log(&self) -> Result<()> {
        let (local, wal) = (&self.local, &self.local.wal);
        // Once this is durable, so is every entry that has been applied.
        write_frames(wal, ShardId::CATALOG, Vec::new()).await?;
        let last_old = wal.start_blank_file();
        local.last_unwanted_log_file.fetch_max(last_old, Ordering::Relaxed);
        self.free_deleted_files();
        let dir = log_dir(&local.options, local.directory.read(|identity| identity.log));
        let is_done = || Ok(wal.oldest_file() > last_old && local.env.disk.list(&dir)?.len() == wal.file_count());
        wait_until(|| "its log is still needed by a replica that is behind".to_owned(), is_done).await
    }
}

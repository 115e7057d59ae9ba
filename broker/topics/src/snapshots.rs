//! Makes sure that a query sees each SQL transaction wholly or not at all.
//!
//! A query fixes an end offset in each partition, one partition after another. It then checks that no SQL transaction
//! has a record past any of those ends. If one has, the query holds new transactions back for a moment, and begins again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use logmill_cluster::{Cluster, LeaderRpc, Leadership, RpcService};
use logmill_types::{Offset, PartitionId, Result, TopicId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// No transaction waits longer than this for queries.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// Asks whether these partitions of one shard have no record of a SQL transaction past these offsets.
#[derive(Clone, Serialize, Deserialize)]
struct CheckEnds(Vec<(PartitionId, Offset)>);

impl LeaderRpc for CheckEnds {
    type Answer = bool;

    async fn answer(self, service: &Snapshots, leadership: &Leadership) -> Result<bool> {
        if !service.cluster.is_alone() {
            leadership.confirm().await?;
        }
        Ok(!self.0.iter().any(|(id, end)| leadership.shard().has_sql_transaction_after(*id, *end)))
    }
}

/// Holds back the topic's new SQL transactions. The leader of its first partition keeps the hold, in memory only.
#[derive(Clone, Serialize, Deserialize)]
struct HoldTransactions(TopicId, Duration);

impl LeaderRpc for HoldTransactions {
    type Answer = ();

    async fn answer(self, service: &Snapshots, _: &Leadership) -> Result<()> {
        let (Self(topic, duration), now, mut holds) = (self, Instant::now(), service.held_until.lock());
        holds.retain(|_, until| *until > now);
        let until = holds.entry(topic).or_insert(now);
        *until = (now + duration.min(LONGEST_HOLD)).max(*until);
        Ok(())
    }
}

/// Waits until no query holds back the topic's SQL transactions.
#[derive(Clone, Serialize, Deserialize)]
struct AwaitQueries(TopicId);

impl LeaderRpc for AwaitQueries {
    type Answer = ();

    async fn answer(self, service: &Snapshots, _: &Leadership) -> Result<()> {
        let deadline = Instant::now() + LONGEST_HOLD;
        let hold = || service.held_until.lock().get(&self.0).map(|until| deadline.min(*until));
        while let Some(until) = hold().filter(|until| *until > Instant::now()) {
            tokio::time::sleep_until(until).await;
        }
        Ok(())
    }
}

pub struct Snapshots {
    cluster: Arc<Cluster>,
    held_until: Mutex<BTreeMap<TopicId, Instant>>,
}

logmill_cluster::rpc_service!(Snapshots: CheckEnds, HoldTransactions, AwaitQueries);

impl Snapshots {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, held_until: Mutex::default() }
    }

    /// Whether the records before these ends have all of each SQL transaction that they have some of.
    pub async fn is_consistent(&self, ends: &[(PartitionId, Offset)]) -> Result<bool> {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        for (id, end) in ends {
            shards.entry(self.cluster.route(*id)?.1).or_default().push((*id, *end));
        }
        let asking: Vec<_> = shards.into_iter().map(|(shard, ends)| self.ask(shard, CheckEnds(ends))).collect();
        Ok(try_join_all(asking).await?.into_iter().all(|is_consistent| is_consistent))
    }

    pub async fn hold_transactions(&self, topics: &[TopicId], duration: Duration) -> Result<()> {
        let hold = |topic: &TopicId| self.ask_partition_leader(first_of(*topic), HoldTransactions(*topic, duration));
        try_join_all(topics.iter().map(hold).collect::<Vec<_>>()).await.map(drop)
    }

    pub(crate) async fn await_queries(&self, topic: TopicId) -> Result<()> {
        self.ask_partition_leader(first_of(topic), AwaitQueries(topic)).await
    }
}

fn first_of(topic: TopicId) -> PartitionId {
    PartitionId { topic, index: 0 }
}

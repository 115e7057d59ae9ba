//! Takes a consistent snapshot for an export: each transaction or one-entry commit is included whole or not at all.
//!
//! Every shard briefly holds back new commits. Once the earlier commits have reached their partitions, the snapshot
//! records each partition's end offset and open transactions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use logmill_catalog::Topic;
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, Propose, RpcService};
use logmill_shard::commands::Aborted;
use logmill_shard::{Command, Outcome};
use logmill_topics::fetch::{self, Isolation};
use logmill_topics::outbox;
use logmill_types::batch::StoredBatch;
use logmill_types::time::{END, Millis};
use logmill_types::transactions::Participant;
use logmill_types::{Bounds, Error, Offset, PartitionId, ProducerId, Result, ShardId};
use serde::{Deserialize, Serialize};

use super::Committed;
use crate::Exporter;

/// If the exporting node dies, commits resume after this long.
const HOLD_TIME: Millis = 10_000;
const READ_BYTES: usize = 512 << 10;

/// The range of one partition that the export includes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    /// The open transactions, each with its first offset. The export omits their records.
    open: Vec<(ProducerId, Offset)>,
}

/// Makes a shard hold back commits. The reply comes once its earlier decisions have reached the other shards.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HoldCommits;

impl LeaderRpc for HoldCommits {
    type Answer = ();

    async fn answer(self, service: &Exporter, leadership: &Leadership) -> Result<()> {
        leadership.propose(Command::HoldCommits(Some(HOLD_TIME))).await?;
        outbox::delivered(leadership, service.cluster.all_shards().into_iter().collect()).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TakeExtents(Vec<PartitionId>);

impl LeaderRpc for TakeExtents {
    type Answer = Vec<Extent>;

    async fn answer(self, _: &Exporter, leadership: &Leadership) -> Result<Vec<Extent>> {
        leadership.confirm().await?;
        let bounds = self.0.iter().map(|id| fetch::bounds(leadership, *id)).collect::<Result<Vec<_>>>()?;
        // Read these after the end offsets, so that no transaction with a record before an end is missed.
        let ongoing_transactions = leadership.shard().overdue_ongoing_transactions(END);
        let extent = |(partition, bounds): (PartitionId, Bounds)| {
            let here = ongoing_transactions.iter().filter(|it| it.participant == Participant::Partition(partition));
            let open = here.filter_map(|it| Some((it.writer.epoch.producer, it.first_offset?))).collect();
            Extent { partition, offsets: bounds.start..bounds.end, open }
        };
        Ok(self.0.into_iter().zip(bounds).map(extent).collect())
    }
}

/// Reads the extent's next batches, in the form that `Broker::read` returns.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadExtent(pub Extent);

impl LeaderRpc for ReadExtent {
    type Answer = Vec<StoredBatch>;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Exporter, leadership: &Leadership) -> Result<Vec<StoredBatch>> {
        let Extent { partition, offsets, open } = self.0;
        let mut fetched =
            service.fetcher.fetch(leadership, partition, offsets.start, READ_BYTES, Isolation::Unaborted).await?;
        if fetched.batches.is_empty() {
            return Err(Error::unavailable("a partition has lost records during the export"));
        }
        fetched.aborted.extend(open.into_iter().map(|(producer, first)| Aborted::since(producer, first)));
        fetched.into_committed(offsets.start, READ_BYTES)
    }
}

pub(super) struct Snapshot {
    pub extents: BTreeMap<PartitionId, Extent>,
    /// The committed offsets, by group name.
    pub group_offsets: BTreeMap<String, Vec<Committed>>,
}

impl Exporter {
    pub(super) async fn snapshot(&self, topics: &[Arc<Topic>]) -> Result<Snapshot> {
        let taken = self.snapshot_under_hold(topics).await;
        let release = |shard| self.cluster.ask(shard, Propose(Command::HoldCommits(None)));
        let released = join_all(self.cluster.all_shards().into_iter().map(release).collect::<Vec<_>>()).await;
        let snapshot = taken?;
        match released.into_iter().all(|outcome| outcome.is_ok_and(|outcome| outcome == Outcome::Done)) {
            true => Ok(snapshot),
            false => Err(Error::unavailable("the export could not hold back commits for long enough")),
        }
    }

    async fn snapshot_under_hold(&self, topics: &[Arc<Topic>]) -> Result<Snapshot> {
        let holding: Vec<_> = self.cluster.all_shards().into_iter().map(|shard| self.ask(shard, HoldCommits)).collect();
        join_all(holding).await.into_iter().collect::<Result<()>>()?;
        // Read the group offsets before the end offsets, so that no committed offset is past an end.
        let group_offsets = self.all_group_offsets().await?;
        let mut by_shard = BTreeMap::<ShardId, Vec<_>>::new();
        for (id, shard) in topics.iter().flat_map(|topic| topic.partitions()) {
            by_shard.entry(shard).or_default().push(id);
        }
        let asking: Vec<_> = by_shard.into_iter().map(|(shard, ids)| self.ask(shard, TakeExtents(ids))).collect();
        let extents = try_join_all(asking).await?.into_iter().flatten();
        Ok(Snapshot { extents: extents.map(|extent| (extent.partition, extent)).collect(), group_offsets })
    }

    async fn all_group_offsets(&self) -> Result<BTreeMap<String, Vec<Committed>>> {
        let (mut all, known) = (BTreeMap::new(), self.cluster.fresh_catalog_state().await?);
        for group in self.groups.groups(self.cluster.all_shards()).await? {
            let offsets = self.groups.group_offsets(&group.name).await?.committed.into_iter().filter_map(|(id, at)| {
                let topic = known.topics_by_id.get(&id.topic).filter(|topic| !topic.is_internal())?;
                Some(Committed { topic: topic.name.clone(), partition: id.index, at })
            });
            all.insert(group.name, offsets.collect::<Vec<_>>());
        }
        all.retain(|_, offsets| !offsets.is_empty());
        Ok(all)
    }
}

//! Carries the catalog to each shard, as entries in that shard's own log.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use logmill_cluster::{CatalogState, Cluster, Group};
use logmill_proto::catalog::JobState;
use logmill_proto::{CatalogVersion, Error, ErrorKind, PartitionId, Result, ShardId};
use logmill_shard::commands::Configure;
use logmill_shard::{Command, Holdings, Shard, TaskSetting};

use crate::Service;
use crate::questions::RETRY_PAUSE;

pub(crate) async fn run(cluster: Arc<Cluster>, group: Arc<Group>) -> Result<()> {
    let mut catalog = cluster.watch_catalog();
    loop {
        let lead = group.leading().await;
        let (wanted, holdings) = (catalog.borrow_and_update().clone(), lead.shard().holdings());
        // Whatever becomes of either, the next round compares again.
        let resized = resized_segments(lead.shard(), &wanted);
        if !lead.shard().expires_producers() {
            let first = Command::ExpireProducers { idle_since: 0, producers: Vec::new() };
            if lead.propose(first).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        } else if holdings.version == wanted.catalog.version && !resized.is_empty() {
            if lead.propose(Command::ResizeSegments(resized)).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        } else if holdings.version >= wanted.catalog.version {
            let _ = lead.during(async { Ok(catalog.changed().await) }).await;
        } else {
            if lead.propose(configure(difference(group.id(), &holdings, &wanted), &wanted)).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            cluster.free_deleted_files();
        }
        tokio::task::yield_now().await;
    }
}

fn configure(change: Configure, wanted: &CatalogState) -> Command {
    let mut topics: Vec<_> = change.new_partitions.iter().map(|(id, _)| id.topic).collect();
    topics.dedup();
    topics.retain(|id| wanted.topics_by_id.get(id).is_some_and(|topic| topic.is_recreated));
    if topics.is_empty() { Command::Configure(change) } else { Command::ConfigureRecreated(change, topics) }
}

fn resized_segments(shard: &Shard, wanted: &CatalogState) -> Vec<(PartitionId, u64)> {
    let sizes = wanted.catalog.topics.values().flat_map(|topic| {
        let bytes = topic.segment_bytes();
        topic.partitions().filter(|(_, home)| *home == shard.id()).map(move |(id, _)| (id, bytes))
    });
    sizes.filter(|(id, bytes)| shard.partition_view(*id).is_some_and(|view| view.segment_bytes != *bytes)).collect()
}

/// `wanted` is a later version than the shard has, so what it lacks has been deleted by a committed change.
fn difference(shard: ShardId, holdings: &Holdings, wanted: &CatalogState) -> Configure {
    let catalog = &wanted.catalog;
    let mut change = Configure { from: holdings.version, to: catalog.version, ..Default::default() };
    for topic in catalog.topics.values() {
        let is_new = |(id, home): &(_, ShardId)| *home == shard && holdings.partitions.binary_search(id).is_err();
        change.new_partitions.extend(topic.partitions().filter(is_new).map(|(id, _)| (id, topic.segment_bytes())));
    }
    let held: BTreeSet<_> = holdings.partitions.iter().map(|partition| partition.topic).collect();
    change.deleted_topics = held.into_iter().filter(|topic| !wanted.topics_by_id.contains_key(topic)).collect();

    let mut gone: BTreeSet<_> = holdings.tasks.keys().copied().collect();
    let successors = catalog.operations.values().filter_map(|operation| operation.successor.as_ref());
    let jobs = catalog.jobs.values().map(|job| &**job).chain(successors);
    for job in jobs.filter(|job| job.owners.contains(&shard) || job.readers.contains(&shard)) {
        gone.remove(&job.id);
        let running = job.state == JobState::Running || job.hold.is_some();
        let setting = TaskSetting { revision: job.revision, running };
        if holdings.tasks.get(&job.id) != Some(&setting) {
            change.tasks.push((job.id, setting));
        }
    }
    change.deleted_jobs = gone.into_iter().collect();
    change
}

impl Service {
    pub fn all_shards(&self) -> Vec<ShardId> {
        self.cluster.groups().iter().map(|group| group.id()).collect()
    }

    /// Those that this node leads.
    pub fn led_shards(&self) -> Vec<ShardId> {
        self.cluster.groups().iter().filter(|group| group.lead().is_some()).map(|group| group.id()).collect()
    }

    /// A message for a partition that its shard has yet to make would be dropped, as one for a deleted partition is.
    pub(crate) async fn await_destinations(&self, shards: impl IntoIterator<Item = ShardId>) -> Result<()> {
        let shards = Vec::from_iter(BTreeSet::from_iter(shards));
        self.shards_know(shards, self.catalog().version).await.map_err(Error::without_effect)
    }

    /// Waits until `version` has taken effect on every shard that has a quorum.
    pub(crate) async fn await_effect(&self, version: CatalogVersion) -> Result<()> {
        // A shard that has no quorum commits nothing either, and takes the change as soon as it can.
        let knows = |shard| async move {
            self.shards_know(vec![shard], version)
                .await
                .or_else(|error| if error.says_no_quorum() { Ok(()) } else { Err(error) })
        };
        let known = try_join_all(self.all_shards().into_iter().map(knows).collect::<Vec<_>>()).await;
        known.map(drop).map_err(|error| {
            error.context("the change has yet to reach every shard").with_kind(ErrorKind::UnknownOutcome)
        })
    }

    /// Waits until each of `shards` has committed `version` of the catalog. It fails if one has no leader.
    pub async fn shards_know(&self, shards: Vec<ShardId>, version: CatalogVersion) -> Result<()> {
        let knows = |shard| async move {
            let mut view = self.cluster.watch_view();
            let _ = view.wait_for(|view| view.catalog_version(shard) >= version).await;
            Ok(())
        };
        let behind = shards.into_iter().filter(|shard| self.cluster.view().catalog_version(*shard) < version);
        let waits: Vec<_> = behind.map(|shard| self.cluster.with_leader(shard, move |_| knows(shard))).collect();
        try_join_all(waits).await.map(drop)
    }
}

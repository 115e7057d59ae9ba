//! Carries the catalog to each shard, as entries in that shard's own log.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_cluster::{CatalogState, Cluster, Group};
use logmill_proto::catalog::JobState;
use logmill_proto::{CatalogVersion, Result, ShardId};
use logmill_shard::commands::Configure;
use logmill_shard::{Command, Holdings, TaskSetting};

use crate::Service;

pub(crate) async fn run(cluster: Arc<Cluster>, group: Arc<Group>) -> Result<()> {
    let mut catalog = cluster.watch_catalog();
    loop {
        group.leading().await;
        let (wanted, holdings) = (catalog.borrow_and_update().clone(), group.shard().holdings());
        if holdings.version >= wanted.catalog.version {
            let Ok(()) = catalog.changed().await else { return Ok(()) };
            continue;
        }
        // Whatever became of it, the next round compares again.
        let _ = group.propose(Command::Configure(difference(group.shard().id(), &holdings, &wanted))).await;
        cluster.free_deleted_files();
        tokio::task::yield_now().await;
    }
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
    for job in catalog.jobs.values().filter(|job| job.owners.contains(&shard)) {
        gone.remove(&job.id);
        let setting = TaskSetting { revision: job.revision, running: job.state == JobState::Running };
        if holdings.tasks.get(&job.id) != Some(&setting) {
            change.tasks.push((job.id, setting));
        }
    }
    change.deleted_jobs = gone.into_iter().collect();
    change
}

impl Service {
    /// Waits until every shard has applied `version` of the catalog.
    pub async fn shards_know(&self, version: CatalogVersion) {
        for group in self.cluster.groups() {
            // The shard outlives this call, so its sender does too.
            let _ = group.shard().watch_catalog_version().wait_for(|known| *known >= version).await;
        }
    }
}

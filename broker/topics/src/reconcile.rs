//! Keeps each shard in line with the catalog, by proposing the differences as entries in that shard's own log.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_catalog::{CatalogState, JobState};
use logmill_cluster::{Cluster, Group, Leadership, RETRY_PAUSE};
use logmill_shard::commands::Configure;
use logmill_shard::{Command, Holdings, Shard, TaskSetting};
use logmill_types::{PartitionId, Result, ShardId};

pub(crate) async fn run(cluster: Arc<Cluster>, group: Arc<Group>) -> Result<()> {
    let mut catalog = cluster.watch_catalog();
    loop {
        let leadership = group.leading().await;
        let (wanted, holdings) = (catalog.borrow_and_update().clone(), leadership.shard().holdings());
        let resized = resized_segments(leadership.shard(), &wanted);
        if !leadership.shard().expires_producers() {
            propose(&leadership, Command::ExpireProducers { idle_since: 0, producers: Vec::new() }).await;
        } else if holdings.version == wanted.catalog.version && !resized.is_empty() {
            propose(&leadership, Command::ResizeSegments(resized)).await;
        } else if holdings.version >= wanted.catalog.version {
            let _ = leadership.during(async { Ok(catalog.changed().await) }).await;
        } else {
            propose(&leadership, configure(difference(group.id(), &holdings, &wanted), &wanted)).await;
            cluster.free_deleted_files();
        }
        tokio::task::yield_now().await;
    }
}

/// A failed proposal needs only a pause, because the next iteration compares the shard and the catalog again.
async fn propose(leadership: &Leadership, command: Command) {
    if leadership.propose(command).await.is_err() {
        tokio::time::sleep(RETRY_PAUSE).await;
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

/// Computes the changes for a shard. `wanted` is newer, so whatever it lacks was deleted by a committed change.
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

//! A task's way to its shard, for one term of that shard's leader.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logmill_cluster::{Group, Term};
use logmill_proto::batch::StoredBatch;
use logmill_proto::catalog::{Catalog, Job};
use logmill_proto::host::{EdgeFetch, Pending, Pressure, StateReader, TaskHost};
use logmill_proto::step::{Signal, Step, TaskProgress};
use logmill_proto::time::Millis;
use logmill_proto::{EdgeId, Error, JobId, Offset, PartitionId, Result, ShardId, TaskEpoch};
use logmill_shard::{Command, Outcome, Partition};

use crate::{Service, fetch};

const EDGE_FETCH_BYTES: usize = 256 << 10;

/// A release is a log entry of its own, so it waits until it frees this share of a full edge.
const RELEASES_PER_EDGE: u64 = 64;

/// Nothing announces that disk space has come back.
const DISK_RECHECK: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct ShardHost {
    service: Arc<Service>,
    group: Arc<Group>,
    term: Term,
    job: Arc<Job>,
    /// The other shards that the job's output can go to.
    destinations: Arc<[ShardId]>,
    cache_bytes: usize,
}

fn fenced() -> Error {
    Error::unavailable("the task has been replaced, paused or deleted")
}

impl Service {
    pub(crate) fn destinations(catalog: &Catalog, job: &Job, home: ShardId) -> Vec<ShardId> {
        let topics = job.topics_written().into_iter().filter_map(|name| catalog.topics.get(&name));
        let mut shards: Vec<_> = topics.flat_map(|topic| &topic.placement).copied().filter(|s| *s != home).collect();
        shards.sort_unstable();
        shards.dedup();
        shards
    }

    pub(crate) fn pressure(&self, group: &Group, job: JobId, destinations: &[ShardId]) -> Pressure {
        let limit = self.limits.queue_bytes;
        if self.check_disk().is_err() {
            Pressure::Disk
        } else if group.shard().outbox_backlog(destinations) >= limit {
            Pressure::Outbox
        } else if group.shard().edge_backlog(job) >= limit {
            Pressure::Edge
        } else {
            Pressure::None
        }
    }
}

impl ShardHost {
    /// Waits until this node leads the shard, and every shard that the job writes to knows of it.
    pub async fn new(service: Arc<Service>, catalog: &Catalog, job: Arc<Job>, shard: ShardId) -> Result<Self> {
        let group = service.cluster.group(shard)?.clone();
        service.shards_know(job.revision).await;
        let destinations = Service::destinations(catalog, &job, shard).into();
        let tasks: usize = catalog.jobs.values().map(|job| job.task_shards().len()).sum();
        let cache_bytes = service.limits.state_cache_bytes / tasks.max(1);
        Ok(Self { term: group.leading().await, service, group, job, destinations, cache_bytes })
    }

    fn partition(&self, id: PartitionId) -> Result<Arc<Partition>> {
        self.group.shard().partition(id).ok_or_else(fenced)
    }
}

impl StateReader for ShardHost {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.group.shard().task_state(self.job.id, key)?)
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        Ok(self.group.shard().scan_task_state(self.job.id, from, to, limit)?)
    }
}

impl TaskHost for ShardHost {
    fn now(&self) -> Millis {
        self.service.cluster.now()
    }

    fn start(&self) -> Pending<(TaskEpoch, TaskProgress)> {
        let Self { group, term, job, .. } = self.clone();
        Box::pin(async move {
            let start = Command::StartTask { job: job.id, revision: job.revision };
            let Outcome::Started(epoch) = group.submit(term, start).await?.await? else { return Err(fenced()) };
            Ok((epoch, group.shard().task(job.id).ok_or_else(fenced)?.progress))
        })
    }

    fn propose(&self, step: Step) -> Pending<Pending<()>> {
        let Self { service, group, term, .. } = self.clone();
        Box::pin(async move {
            let permit = service.admit(step.size()).await;
            let outcome = group.submit(term, Command::Step(Box::new(step))).await?;
            // Spawned, so that the permit is freed even while the task is waiting for its next one.
            let applied = tokio::spawn(async move {
                let outcome = outcome.await;
                drop(permit);
                if outcome? == Outcome::Done { Ok(()) } else { Err(fenced()) }
            });
            Ok(Box::pin(async move { applied.await.map_err(|_| fenced())? }) as Pending<()>)
        })
    }

    fn end(&self, partition: PartitionId) -> Result<Offset> {
        Ok(self.partition(partition)?.log.end_offset())
    }

    fn appended(&self, partition: PartitionId, offset: Offset) -> Pending<()> {
        let partition = self.partition(partition);
        Box::pin(async move { if partition?.appended(offset).await { Ok(()) } else { Err(fenced()) } })
    }

    fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Pending<Vec<StoredBatch>> {
        let partition = self.partition(partition);
        Box::pin(async move { fetch::read(partition?, from, max_bytes).await })
    }

    fn fetch_edge(&self, edge: EdgeId, from: u64, seen: Signal) -> Pending<EdgeFetch> {
        let (sender, job) = (self.service.cluster.group(edge.sender).cloned(), self.job.id);
        Box::pin(async move {
            sender?.shard().fetch_edge(job, edge, from, seen, EDGE_FETCH_BYTES).await?.ok_or_else(fenced)
        })
    }

    fn release_edge(&self, edge: EdgeId, position: u64) {
        let (cluster, job) = (&self.service.cluster, self.job.id);
        let Ok(sender) = cluster.group(edge.sender).cloned() else { return };
        if sender.shard().edge_bytes_before(job, edge, position) * RELEASES_PER_EDGE >= self.service.limits.queue_bytes
        {
            // A release that is lost is made good by the next one, or when the task starts again.
            cluster
                .lifecycle()
                .spawn(async move { drop(sender.propose(Command::ReleaseEdge { job, edge, position }).await) });
        }
    }

    fn pressure(&self) -> Pressure {
        self.service.pressure(&self.group, self.job.id, &self.destinations)
    }

    fn pressure_changed(&self, seen: Pressure) -> Pending<()> {
        let host = self.clone();
        Box::pin(async move {
            let mut applied = host.group.shard().watch_applied();
            while host.pressure() == seen {
                let _ = tokio::time::timeout(DISK_RECHECK, applied.changed()).await;
            }
            Ok(())
        })
    }

    fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }
}

//! The broker's `TaskHost`. It gives a task access to its shard for one term of this node's leadership.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use logmill_catalog::{Catalog, Job};
use logmill_cluster::{Leadership, RpcService};
use logmill_engine::host::{
    BackfillPermit, BoundedRead, Offer, OperatorWork, Pending, Pressure, StateReader, TaskHost,
};
use logmill_shard::{Command, EdgeRead, Outcome};
use logmill_topics::DISK_RECHECK;
use logmill_topics::fetch::{self, ReadLimit};
use logmill_types::memory::{Account, CacheShare, Reservation};
use logmill_types::registry::Registry;
use logmill_types::step::{EdgeFetch, Step, TaskProgress, ViewWatermark, WatermarkStatus};
use logmill_types::time::Millis;
use logmill_types::{Bounds, EdgeId, Error, ErrorKind, Offset, PartitionId, Result, ShardId, TaskEpoch};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::activity::{input_ends, input_partitions};
use super::edges::{FETCH_BYTES, FetchEdge, ReleaseEdge, Unreleased};
use super::riding;
use super::usage::Usage;
use crate::backpressure::destinations;
use crate::{TaskRunner, monitor};

#[derive(Clone)]
pub struct ShardHost {
    pub(super) service: Arc<TaskRunner>,
    pub(super) leadership: Leadership,
    job: Arc<Job>,
    /// The other shards that the job's output can go to.
    destinations: Arc<[ShardId]>,
    inputs: Arc<[PartitionId]>,
    unreleased: Arc<Mutex<BTreeMap<EdgeId, Unreleased>>>,
    pub(crate) usage: Arc<Usage>,
    has_advanced: Arc<AtomicBool>,
}

fn fenced() -> Error {
    Error::unavailable("the task has been replaced, paused or deleted")
}

impl ShardHost {
    /// Creates the host once the task's shard, and every shard that the job writes to, know the job's revision.
    pub fn new(
        service: Arc<TaskRunner>,
        leadership: Leadership,
        catalog: &Catalog,
        job: Arc<Job>,
    ) -> impl Future<Output = Result<Self>> + use<> {
        let shard = leadership.shard().id();
        let destinations = destinations(catalog, &job, shard);
        let inputs = input_partitions(catalog, &job, shard).into();
        async move {
            let shards = [&destinations[..], &[shard]].concat();
            leadership.during(service.cluster.shards_know(shards, job.revision)).await?;
            let (usage, destinations, (unreleased, has_advanced)) =
                (service.usage(job.id), destinations.into(), Default::default());
            usage.tasks.lock().remove(&shard);
            Ok(Self { service, leadership, job, destinations, inputs, unreleased, usage, has_advanced })
        }
    }

    /// Whether a step that consumed input has been applied.
    pub fn has_advanced(&self) -> bool {
        self.has_advanced.load(Ordering::Relaxed)
    }

    pub(crate) fn note_advance(&self) {
        self.has_advanced.store(true, Ordering::Relaxed);
    }

    /// Returns the error that explains why the sender no longer has message `from`.
    async fn explain_gap(&self, edge: EdgeId, from: u64) -> Result<Error> {
        self.leadership.confirm().await?;
        let task = self.leadership.shard().task(self.job.id).ok_or_else(fenced)?;
        if task.progress.received.get(&edge).is_some_and(|position| *position > from) {
            return Ok(fenced());
        }
        let problem = "rows between its tasks were lost when the cluster was recovered, so drop it and create it again";
        Ok(Error::new(ErrorKind::Conflict, problem))
    }
}

impl StateReader for ShardHost {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.leadership.shard().task_state(self.job.id, key).map_err(|error| self.leadership.unreadable(error))
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let found = self.leadership.shard().scan_task_state(self.job.id, from, to, limit);
        found.map_err(|error| self.leadership.unreadable(error))
    }
}

impl TaskHost for ShardHost {
    fn now(&self) -> Millis {
        self.service.cluster.now()
    }

    fn start(&self) -> Pending<(TaskEpoch, TaskProgress)> {
        let Self { leadership, job, .. } = self.clone();
        Box::pin(async move {
            let start = Command::StartTask { job: job.id, revision: job.revision };
            let Outcome::Started(epoch) = leadership.propose(start).await? else { return Err(fenced()) };
            Ok((epoch, leadership.shard().task(job.id).ok_or_else(fenced)?.progress))
        })
    }

    fn propose(&self, step: Step) -> Pending<Pending<()>> {
        let (service, leadership) = (self.service.clone(), self.leadership.clone());
        let committed = |id| self.leadership.shard().job_position(self.job.id, id, 0);
        let takes_input =
            step.inputs.iter().any(|(id, after)| !self.has_advanced() && committed(*id) != Some(after.position));
        let (size, advancing) = (step.size(), (takes_input || !step.received.is_empty()).then(|| self.clone()));
        self.usage.written_bytes.add(size);
        Box::pin(async move {
            let permit = service.admission.admit(size).await;
            let outcome = permit.submit(&leadership, Command::Step(Box::new(step))).await?;
            let applied = async move {
                if outcome.await? != Outcome::Done {
                    return Err(fenced());
                }
                advancing.inspect(Self::note_advance);
                Ok(())
            };
            Ok(Box::pin(applied) as Pending<()>)
        })
    }

    fn note_work(&self, read: u64, operators: &[OperatorWork]) {
        let (shard, mut tasks) = (self.leadership.shard(), self.usage.tasks.lock());
        tasks.entry(shard.id()).or_default().note_step(read, operators, || input_ends(shard, &self.inputs));
    }

    fn next_offer(&self) -> BoxFuture<'static, Offer> {
        riding::next_offer(self.clone(), self.job.id)
    }

    fn backfill_permit(&self) -> BoxFuture<'static, Option<BackfillPermit>> {
        self.service.rides.throttle.next(tokio::time::Instant::now())
    }

    fn hurried(&self) -> BoxFuture<'static, ()> {
        let (mut hurried, job) = (self.service.monitor.hurried.subscribe(), self.job.id);
        Box::pin(async move { while hurried.recv().await.is_ok_and(|other| other != job) {} })
    }

    fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        fetch::bounds(&self.leadership, partition)
    }

    fn wait_for(&self, partition: PartitionId, condition: Box<dyn Fn(Bounds) -> bool + Send>) -> Pending<()> {
        let partition = fetch::partition(&self.leadership, partition);
        Box::pin(async move { if partition?.wait_for(condition).await { Ok(()) } else { Err(fenced()) } })
    }

    fn watch_view(&self, partition: PartitionId, seen: Millis) -> Pending<(ViewWatermark, Offset)> {
        let (Self { service, leadership, .. }, known) = (self.clone(), self.service.cluster.catalog_state());
        Box::pin(async move {
            let topic = known.topics_by_id.get(&partition.topic).ok_or_else(fenced)?.clone();
            let writer = known.catalog.job(topic.owner.as_ref().ok_or_else(fenced)?).map_err(|_| fenced())?.clone();
            drop(known);
            if !writer.writes_at_home(&topic) {
                let passed = service.monitor.delivered_watermark(&writer, leadership.shard().id(), seen).await?;
                return Ok((passed, fetch::partition(&leadership, partition)?.log.end_offset()));
            }
            // A partition that was added to the view's topic gets no rows.
            let has_rows = (partition.index as usize) < writer.owners.len();
            let (writer, mut applied) = (writer.id, leadership.shard().watch_applied());
            loop {
                let passed = if has_rows { monitor::view_watermark(&leadership, writer)? } else { ViewWatermark::LAST };
                if passed.watermark > seen {
                    // A step's rows are appended before its state is stored.
                    return Ok((passed, fetch::partition(&leadership, partition)?.log.end_offset()));
                }
                applied.changed().await.map_err(|_| fenced())?;
            }
        })
    }

    fn processed_before(&self, after: Millis) -> Pending<Millis> {
        let Self { service, leadership, job, .. } = self.clone();
        // Spawn this. If a busy task stopped polling it, it would block the admission queue ahead of the task's step.
        let finding = tokio::spawn(async move {
            leadership.during(service.monitor.processed_before(&job, leadership.shard().id(), after)).await
        });
        Box::pin(AbortOnDropHandle::new(finding).map(|found| found.unwrap_or_else(|_| Err(fenced()))))
    }

    fn read_bounded(
        &self,
        partition: PartitionId,
        from: Offset,
        max_bytes: usize,
        batch_bytes: usize,
    ) -> Pending<BoundedRead> {
        let (service, leadership, usage) = (self.service.clone(), self.leadership.clone(), self.usage.clone());
        Box::pin(async move {
            let limit = ReadLimit { max_bytes, batch_bytes };
            let read = service.fetcher.read_bounded(&leadership, partition, from, limit).await?;
            if let BoundedRead::Batches(batches) = &read {
                usage.read_bytes.add(batches.iter().map(|stored| stored.batch.size()).sum());
            }
            Ok(read)
        })
    }

    fn fetch_edge(&self, edge: EdgeId, from: u64, seen: WatermarkStatus) -> Pending<(EdgeFetch, Option<Reservation>)> {
        let host = self.clone();
        Box::pin(async move {
            let mut room: Option<Reservation> = None;
            let fetched = loop {
                let max_bytes = room.as_ref().map_or(FETCH_BYTES, Reservation::bytes);
                let fetch = FetchEdge { job: host.job.id, edge, from, seen, max_bytes };
                match host.service.ask_until_answered(edge.sender, fetch).await? {
                    EdgeRead::Fetched(fetched) => break fetched,
                    EdgeRead::TooLarge(bytes) => {
                        drop(room);
                        room = Some(host.service.shuffle_memory.reserve(bytes).await);
                    }
                    EdgeRead::Released | EdgeRead::NoTask => return Err(host.explain_gap(edge, from).await?),
                }
            };
            host.unreleased.lock().entry(edge).and_modify(|held| held.note_fetched(&fetched.messages));
            Ok((fetched, room))
        })
    }

    fn release_edge(&self, edge: EdgeId, position: u64) {
        let is_due = match self.unreleased.lock().entry(edge) {
            Entry::Occupied(held) => held.into_mut().note_committed(position, self.service.monitor.queue_bytes),
            // An earlier epoch may have left any amount unreleased, so release at once.
            Entry::Vacant(first) => {
                first.insert(Unreleased::starting_at(position));
                position > 0
            }
        };
        if is_due {
            let Self { service, leadership, job, .. } = self.clone();
            let release = ReleaseEdge { job: job.id, edge, position };
            let releasing =
                async move { drop(leadership.during(service.ask_until_answered(edge.sender, release)).await) };
            self.service.cluster.lifecycle().spawn(releasing);
        }
    }

    fn registry(&self) -> Arc<Registry> {
        self.service.cluster.registry()
    }

    fn fresh_registry(&self) -> Pending<Arc<Registry>> {
        let service = self.service.clone();
        Box::pin(async move { service.cluster.fresh_registry().await })
    }

    fn pressure(&self) -> Pressure {
        self.service.monitor.pressure(self.leadership.shard(), self.job.id, &self.destinations)
    }

    fn pressure_changed(&self, seen: Pressure) -> Pending<()> {
        let host = self.clone();
        Box::pin(async move {
            let mut applied = host.leadership.shard().watch_applied();
            while host.pressure() == seen {
                let _ = tokio::time::timeout(DISK_RECHECK, applied.changed()).await;
            }
            Ok(())
        })
    }

    fn step_memory(&self) -> Account {
        self.service.step_memory.clone()
    }

    fn cache_share(&self) -> CacheShare {
        self.service.cluster.env().memory.cache_share(self.service.state_cache_bytes)
    }
}

//! Reads the state of a job's tasks as one sorted stream of pieces, and loads such a stream into other tasks.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::future::try_join_all;
use logmill_catalog::operation::Cut;
use logmill_catalog::{Catalog, Job};
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_engine::migration::{Entry, StateMover};
use logmill_types::changes::{Change, ChangeSet};
use logmill_types::step::{Counts, TaskSummary, ViewWatermark};
use logmill_types::{JobId, Result, ShardId};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Attempt;
use super::step_writer::{STEP_BYTES, StepWriter};
use crate::Operations;

/// The size of one scan. One scan per task is held in memory at a time.
const SCAN_BYTES: usize = 256 << 10;
const ENTRIES_PER_SEEK: usize = 512;

pub(crate) fn size(entries: &[Entry]) -> usize {
    entries.iter().map(|(key, value)| key.len() + value.len()).sum()
}

fn after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

/// Reads a task's next state entries. An empty reply marks the end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScanState {
    job: JobId,
    from: Bytes,
}

impl LeaderRpc for ScanState {
    type Answer = Vec<Entry>;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Operations, leadership: &Leadership) -> Result<Vec<Entry>> {
        leadership.confirm().await?;
        let (Self { job, mut from }, shard) = (self, leadership.shard().clone());
        let scan = move || {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            loop {
                // Stop before the runtime's watermark entry, which sorts last. Each new task writes its own.
                let found = shard.scan_task_state(job, &from, ViewWatermark::STATE_KEY, ENTRIES_PER_SEEK)?;
                let Some((last, _)) = found.last() else { return Ok(entries) };
                from = after(last);
                for entry in found {
                    bytes += entry.0.len() + entry.1.len();
                    entries.push(entry);
                    if bytes >= SCAN_BYTES {
                        return Ok(entries);
                    }
                }
            }
        };
        service.cluster.env().blocking(scan).await.map_err(|error| leadership.unreadable(error))
    }
}

struct Source {
    shard: ShardId,
    /// The key at which the next scan starts, or `None` at the end.
    from: Option<Bytes>,
    pieces: VecDeque<Entry>,
}

/// A merged stream of the state pieces of all tasks of a frozen job, in key order.
pub(crate) struct Pieces<'a> {
    service: &'a Operations,
    job: JobId,
    mover: Box<dyn StateMover>,
    sources: Vec<Source>,
}

impl<'a> Pieces<'a> {
    pub fn of(service: &'a Operations, job: &Job) -> Result<Self> {
        let source = |shard| Source { shard, from: Some(Bytes::new()), pieces: VecDeque::new() };
        let mover = service.engines.get(&job.program)?.mover(&job.program)?;
        Ok(Self { service, job: job.id, mover, sources: job.task_shards().into_iter().map(source).collect() })
    }

    /// Scans until each task either has a piece to compare or has reached its end.
    async fn refill(&mut self) -> Result<()> {
        let (service, job) = (self.service, self.job);
        loop {
            let spent = self.sources.iter().enumerate().filter(|(_, source)| source.pieces.is_empty());
            let asking = spent.filter_map(|(task, source)| {
                let scan = service.ask(source.shard, ScanState { job, from: source.from.clone()? });
                Some(async move { scan.await.map(|entries| (task, entries)) })
            });
            let scanned = try_join_all(asking.collect::<Vec<_>>()).await?;
            if scanned.is_empty() {
                return Ok(());
            }
            for (task, entries) in scanned {
                let (source, mut pieces) = (&mut self.sources[task], Vec::with_capacity(entries.len()));
                source.from = entries.last().map(|(key, _)| after(key));
                for entry in entries.into_iter().map(Some).chain(source.from.is_none().then_some(None)) {
                    self.mover.split(task, entry, &mut pieces)?;
                }
                source.pieces = pieces.into();
            }
        }
    }

    /// Returns the next pieces. An empty result marks the end.
    pub async fn next(&mut self) -> Result<Vec<Entry>> {
        self.refill().await?;
        let unfinished = self.sources.iter().filter(|source| source.from.is_some());
        let known_until = unfinished.filter_map(|source| Some(source.pieces.back()?.0.clone())).min();
        let mut pieces = Vec::new();
        for source in &mut self.sources {
            let count = source.pieces.partition_point(|(key, _)| known_until.as_ref().is_none_or(|last| key <= last));
            pieces.extend(source.pieces.drain(..count));
        }
        pieces.sort_by(|a, b| a.0.cmp(&b.0));
        pieces.dedup_by(|(key, value), (kept_key, kept)| {
            let is_same = key == kept_key;
            if is_same {
                *kept = self.mover.merge(key, std::mem::take(kept), std::mem::take(value));
            }
            is_same
        });
        Ok(pieces)
    }
}

struct Sink<'a> {
    step_writer: StepWriter<'a>,
    entries: Vec<Entry>,
    state_bytes: u64,
}

impl Sink<'_> {
    async fn commit(&mut self) -> Result<()> {
        self.state_bytes += size(&self.entries) as u64;
        let puts = self.entries.iter().map(|(key, value)| (&key[..], Change::Put(value)));
        self.step_writer.step.state = vec![ChangeSet::of(puts)];
        self.entries.clear();
        self.step_writer.commit().await
    }
}

/// Loads state into a frozen job's tasks. The same pieces give the same entries, so a retry can overwrite them.
pub(crate) struct Loader<'a> {
    job: &'a Job,
    mover: Box<dyn StateMover>,
    sinks: Vec<Sink<'a>>,
    /// The position in `sinks` of each owner.
    owners: Vec<usize>,
}

impl<'a> Loader<'a> {
    pub async fn start(service: &'a Operations, job: &'a Job) -> Result<Self> {
        let (shards, mover) = (job.task_shards(), service.engines.get(&job.program)?.mover(&job.program)?);
        let step_writers =
            try_join_all(shards.iter().map(|shard| StepWriter::start(service, job, *shard)).collect::<Vec<_>>());
        let sink = |step_writer| Sink { step_writer, entries: Vec::new(), state_bytes: 0 };
        let sinks = step_writers.await?.into_iter().map(sink).collect();
        let owners = job.owners.iter().map(|owner| shards.partition_point(|shard| shard < owner)).collect();
        Ok(Self { job, mover, sinks, owners })
    }

    pub async fn add(&mut self, pieces: Vec<Entry>) -> Result<()> {
        for piece in pieces {
            let Some(hash) = self.mover.place(&piece.0)? else {
                for (task, sink) in self.sinks.iter_mut().enumerate() {
                    self.mover.join(task, Some(piece.clone()), &mut sink.entries)?;
                }
                continue;
            };
            let task = self.owners[hash as usize % self.owners.len()];
            self.mover.join(task, Some(piece), &mut self.sinks[task].entries)?;
        }
        // All tasks commit together, so that their shards work in parallel.
        if self.sinks.iter().any(|sink| size(&sink.entries) >= STEP_BYTES / 2) {
            let waiting = self.sinks.iter_mut().filter(|sink| !sink.entries.is_empty());
            try_join_all(waiting.map(Sink::commit).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Gives each task its positions at `cut`, and an even share of the counts.
    pub async fn finish(mut self, catalog: &Catalog, cut: &Cut) -> Result<()> {
        let tasks = self.sinks.len() as u64;
        for (task, sink) in self.sinks.iter_mut().enumerate() {
            self.mover.join(task, None, &mut sink.entries)?;
            for (input, positions) in self.job.inputs.iter().zip(&cut.inputs) {
                let each = catalog.topic(&input.topic)?.partitions().zip(positions);
                let own = each.filter(|((_, shard), _)| *shard == sink.step_writer.shard);
                sink.step_writer.step.inputs.extend(own.map(|((id, _), progress)| (id, *progress)));
            }
            let Counts { processed, late, rejected, written, errors, .. } = cut.summary.counts;
            let [processed, late, rejected, written, errors] =
                [processed, late, rejected, written, errors].map(|count| (count + task as u64) / tasks);
            sink.step_writer.step.summary = TaskSummary {
                counts: Counts { read: processed + late + rejected, processed, late, rejected, written, errors },
                state_bytes: sink.state_bytes + size(&sink.entries) as u64,
                finished: false,
                ..cut.summary.clone()
            };
        }
        try_join_all(self.sinks.iter_mut().map(Sink::commit).collect::<Vec<_>>()).await.map(drop)
    }
}

impl Attempt<'_> {
    pub async fn move_state(&self, successor: &Job, cut: &Cut) -> Result<()> {
        let (mut source, mut loader) =
            (Pieces::of(self.service, &self.job)?, Loader::start(self.service, successor).await?);
        let (sender, mut receiver) = mpsc::channel(2);
        let reading = async move {
            while let pieces = source.next().await?
                && !pieces.is_empty()
                && sender.send(pieces).await.is_ok()
            {}
            Ok(())
        };
        let writing = async {
            while let Some(pieces) = receiver.recv().await {
                loader.add(pieces).await?;
            }
            Ok(())
        };
        let moved: Result<((), ())> = tokio::try_join!(biased; reading, writing);
        moved?;
        loader.finish(&self.catalog, cut).await
    }
}

//! A task that delivers its input to an external system. It reads only committed records, and it commits a position
//! only after the destination has accepted the records before it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, select_all};
use logmill_engine::host::{BoundedRead, Pending, Pressure, TaskHost};
use logmill_engine::{Stop, TaskSpec};
use logmill_types::backoff::Backoff;
use logmill_types::batch::StoredBatch;
use logmill_types::registry::Registry;
use logmill_types::step::{InputProgress, Step, TROUBLE_KEY, WatermarkStatus};
use logmill_types::time::{BEGINNING, END, Millis};
use logmill_types::units::shorten_reason;
use logmill_types::{Bounds, Error, Offset, Result, ShardId, TaskEpoch};

use crate::step_builder::Origin;
use crate::{InputRecord, Source, State, StepBuilder};

/// A destination that takes longer than this is reported as not answering.
const SLOW_CALL: Duration = Duration::from_secs(3);

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

struct SinkPartition {
    origin: Origin,
    position: Offset,
    stop: Option<Offset>,
}

/// The records at consecutive offsets of one partition.
pub struct RecordRange {
    pub partition: u32,
    pub offsets: Range<Offset>,
    pub registry: Arc<Registry>,
    batches: Vec<StoredBatch>,
}

impl RecordRange {
    pub fn records(&self) -> Result<Vec<InputRecord<'_>>> {
        InputRecord::all_in(&self.batches, self.offsets.clone())
    }
}

pub struct SinkTask {
    host: Arc<dyn TaskHost>,
    step_builder: StepBuilder,
    /// The task's partitions, by partition number.
    partitions: BTreeMap<u32, SinkPartition>,
    epoch: TaskEpoch,
    next_step: u64,
    in_flight: Option<Pending<()>>,
    trouble: Option<String>,
    backoff: Backoff,
    /// A record that cannot be read stops the job, unless the job has been told to skip it.
    pub stops_at_bad_records: bool,
}

impl SinkTask {
    /// Starts a new epoch. Returns `None` if the task has finished, or an operation has put the job on hold.
    pub async fn start(host: Arc<dyn TaskHost>, spec: TaskSpec) -> Result<Option<Self>, Stop> {
        let (epoch, progress) = host.start().await?;
        if progress.summary.finished {
            return Ok(None);
        }
        let (input, topic) =
            spec.job.inputs.iter().zip(&spec.inputs).next().ok_or_else(|| Error::internal("no input"))?;
        let own = topic.partitions().zip(&input.start).filter(|((_, shard), _)| *shard == spec.shard);
        let partitions = own.map(|((id, _), start)| {
            let position = progress.inputs.get(&id).map_or(*start, |progress| progress.position);
            let stop = input.stop.as_ref().and_then(|stop| stop.get(id.index as usize).copied());
            let origin = Origin { input: 0, topic: topic.clone(), index: id.index };
            (id.index, SinkPartition { origin, position, stop })
        });
        let (partitions, is_held) = (partitions.collect(), spec.job.hold.is_some());
        let state = State::new(host.clone(), progress.summary.state_bytes);
        let trouble = state.get(TROUBLE_KEY)?.map(|text| String::from_utf8_lossy(&text).into_owned());
        let step_builder = StepBuilder::new(Arc::new(spec), state, progress.summary, false);
        let mut sink_task = Self {
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE, epoch.0),
            host,
            step_builder,
            partitions,
            epoch,
            next_step: 0,
            in_flight: None,
            trouble,
            stops_at_bad_records: false,
        };
        sink_task.commit().await?;
        sink_task.settle().await?;
        Ok(Some(sink_task).filter(|sink_task| !is_held && !sink_task.has_finished()))
    }

    /// The task's epoch. Each later run of the same task has a greater one.
    pub fn epoch(&self) -> u64 {
        self.epoch.0
    }

    pub fn shard(&self) -> ShardId {
        self.step_builder.shard()
    }

    pub fn now(&self) -> Millis {
        self.host.now()
    }

    pub fn spec(&self) -> &TaskSpec {
        &self.step_builder.spec
    }

    /// The task's state. Changes to it become part of the next commit.
    pub fn state(&mut self) -> &mut State {
        &mut self.step_builder.state
    }

    /// The next offset to account for, in each of the task's partitions.
    pub fn positions(&self) -> BTreeMap<u32, Offset> {
        self.partitions.iter().map(|(partition, partition_state)| (*partition, partition_state.position)).collect()
    }

    pub fn position(&self, partition: u32) -> Offset {
        self.partitions[&partition].position
    }

    /// The offsets of a partition's committed records, including those past the stop offset set by `job finish`.
    pub fn committed(&self, partition: u32) -> Result<Range<Offset>> {
        let Bounds { start, stable, .. } = self.host.bounds(self.partitions[&partition].origin.id())?;
        Ok(start..stable)
    }

    /// The offsets of a partition that the task may read now.
    pub fn readable(&self, partition: u32) -> Result<Range<Offset>> {
        let Range { start, end } = self.committed(partition)?;
        Ok(start..end.min(self.partitions[&partition].stop.unwrap_or(Offset::MAX)))
    }

    /// Whether `job finish` has ended the partition before this offset.
    pub fn ends_at(&self, partition: u32, offset: Offset) -> bool {
        self.partitions[&partition].stop.is_some_and(|stop| offset >= stop)
    }

    pub fn has_finished(&self) -> bool {
        self.partitions.iter().all(|(partition, partition_state)| self.ends_at(*partition, partition_state.position))
    }

    /// As [`TaskHost::hurried`].
    pub fn hurried(&self) -> BoxFuture<'static, ()> {
        self.host.hurried()
    }

    /// As [`TaskHost::processed_before`].
    pub fn processed_before(&self, after: Millis) -> Pending<Millis> {
        self.host.processed_before(after)
    }

    /// Reads from the start of `offsets`, up to about `max_bytes`. The offsets must be readable.
    pub async fn read(&mut self, partition: u32, offsets: Range<Offset>, max_bytes: usize) -> Result<RecordRange> {
        let id = self.partitions[&partition].origin.id();
        let read = self.host.read_bounded(id, offsets.start, max_bytes, usize::MAX).await?;
        let BoundedRead::Batches(batches) = read else {
            return Err(Error::internal("a read without a limit found a batch too large"));
        };
        let end = batches.last().map_or(offsets.start, |last| last.batch.end_offset().min(offsets.end));
        // Reads from memory complete at once, so the task would otherwise never yield its thread.
        tokio::task::yield_now().await;
        Ok(RecordRange { partition, offsets: offsets.start..end, batches, registry: self.host.registry() })
    }

    /// Refreshes the registry if a record names an unknown schema. A record can reach this node before its schema does.
    pub async fn find_schemas(&mut self, range: &mut RecordRange) -> Result<()> {
        let lacks = |InputRecord { record, .. }: &InputRecord| {
            [record.key, record.value].iter().any(|part| range.registry.lacks(*part))
        };
        if range.records()?.iter().any(lacks) {
            range.registry = self.host.fresh_registry().await?;
        }
        Ok(())
    }

    /// Waits until one of the partitions can be read at the offset that is given for it.
    pub async fn wait(&mut self, offsets: impl IntoIterator<Item = (u32, Offset)>) -> Result<()> {
        let open = offsets.into_iter().filter(|(partition, offset)| !self.ends_at(*partition, *offset));
        let waits = open.map(|(partition, offset)| {
            self.host.wait_for(self.partitions[&partition].origin.id(), Box::new(move |bounds| bounds.stable > offset))
        });
        let mut readable = select_all(waits.chain([Box::pin(std::future::pending()) as Pending<()>]));
        // The task must notice a refused step even if no record arrives.
        tokio::select! {
            (readable, ..) = &mut readable => return readable,
            settled = self.settle() => settled?,
        }
        readable.await.0
    }

    /// Moves a partition's position to the end of `range` and updates the counts. A record counts as written unless it
    /// is one of the `skipped` records, or `rejected` has its offset with a reason.
    pub fn account(
        &mut self,
        range: &RecordRange,
        skipped: usize,
        rejected: &BTreeMap<Offset, String>,
    ) -> Result<(), Stop> {
        self.step_builder.now = self.host.now();
        let partition_state =
            self.partitions.get_mut(&range.partition).ok_or_else(|| Error::internal("no such partition"))?;
        let mut processed = 0;
        for InputRecord { record, .. } in range.records()? {
            match rejected.get(&record.offset) {
                Some(reason) => self.step_builder.reject(&partition_state.origin, &record, &shorten_reason(reason))?,
                None => processed += 1,
            }
            self.step_builder.summary.counts.read += 1;
        }
        self.step_builder.summary.counts.processed += processed;
        self.step_builder.summary.counts.written += processed - skipped as u64;
        partition_state.position = range.offsets.end;
        Ok(())
    }

    /// Returns the failure that a bad record causes, or `None` if the record is to be rejected and the job continues.
    pub fn failure_at(&self, partition: u32, offset: Offset, reason: &str) -> Option<Stop> {
        self.step_builder
            .failure_at(Source { input: 0, partition, offset }, reason)
            .filter(|_| self.stops_at_bad_records)
    }

    /// Waits until the last commit has been applied.
    pub async fn settle(&mut self) -> Result<()> {
        if let Some(applied) = &mut self.in_flight {
            applied.await?;
            self.in_flight = None;
            self.step_builder.state.forget_oldest_step();
        }
        Ok(())
    }

    /// Proposes the positions, the counts and the state, once the last commit has been applied.
    pub async fn commit(&mut self) -> Result<()> {
        self.settle().await?;
        while !self.step_builder.is_empty()
            && let pressure @ (Pressure::Outbox | Pressure::Disk) = self.host.pressure()
        {
            self.host.pressure_changed(pressure).await?;
        }
        let finished = self.has_finished();
        let step_builder = &mut self.step_builder;
        (step_builder.summary.finished, step_builder.summary.state_bytes) =
            (finished, step_builder.state.total_bytes());
        let watermark = if finished { END } else { BEGINNING };
        step_builder.summary.status = WatermarkStatus { watermark, ..WatermarkStatus::default() };
        let inputs = self.partitions.values().map(|it| (it.origin.id(), InputProgress::starting_at(it.position)));
        let step = Step {
            job: step_builder.spec.job.id,
            epoch: self.epoch,
            number: self.next_step,
            inputs: inputs.collect(),
            summary: step_builder.summary.clone(),
            state: step_builder.state.close_step()?,
            outputs: step_builder.take_outputs(),
            received: Vec::new(),
            sent: Vec::new(),
        };
        self.next_step += 1;
        self.in_flight = Some(self.host.propose(step).await?);
        Ok(())
    }

    async fn report(&mut self, trouble: Option<String>) -> Result<()> {
        if self.trouble == trouble {
            return Ok(());
        }
        let (key, job) = (Bytes::from_static(TROUBLE_KEY), self.step_builder.job_name().to_owned());
        match &trouble {
            Some(text) => {
                tracing::warn!(job, "a sink waits for its destination: {text}");
                self.step_builder.state.put_uncounted(key, text.clone().into());
            }
            None => self.step_builder.state.delete_uncounted(key),
        }
        self.trouble = trouble;
        self.commit().await
    }

    /// Runs a call to the destination, and reports the destination as not answering if the call is slow.
    pub async fn watch<T>(&mut self, call: impl Future<Output = T>) -> Result<T> {
        let mut call = pin!(call);
        if let Ok(done) = tokio::time::timeout(SLOW_CALL, &mut call).await {
            return Ok(done);
        }
        let trouble = self.trouble.clone().or(Some("it does not answer".to_owned()));
        let (reported, done) = futures::join!(self.report(trouble), call);
        reported.map(|()| done)
    }

    /// Reports why delivery failed, then sleeps. The pause grows with each failure, and is at least `least`.
    pub async fn back_off(&mut self, trouble: &str, least: Duration) -> Result<()> {
        self.report(Some(shorten_reason(trouble))).await?;
        self.settle().await?;
        tokio::time::sleep(self.backoff.next_pause().max(least)).await;
        Ok(())
    }

    /// Resets the backoff and clears the reported problem after a successful delivery.
    pub async fn note_success(&mut self) -> Result<()> {
        self.backoff.reset();
        self.report(None).await
    }
}

//! Builds a step, a task's atomic commit: state changes, rows for other tasks, output records and record counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_catalog::{JobFailure, Topic, digest};
use logmill_engine::{Stop, TaskSpec};
use logmill_types::batch::{BatchBuilder, NewRecord, RecordRef};
use logmill_types::headers::{RAISED_HEADER, REASON_HEADER, SOURCE_HEADER};
use logmill_types::partitioner::partition_for;
use logmill_types::registry::Registry;
use logmill_types::step::{Output, TaskSummary};
use logmill_types::time::{BEGINNING, Millis};
use logmill_types::{Offset, PartitionId, ShardId};

use crate::State;

/// Large enough to hide the cost of a commit, small enough not to delay other writes on the shard.
const MAX_STEP_BYTES: usize = 2 << 20;

/// A step takes several times its size in memory and a task holds three, so the limit scales with the task's cache.
const STEPS_PER_CACHE: usize = 32;
const MIN_STEP_BYTES: usize = 256 << 10;

/// Readers fetch whole batches, so an output batch must fit in one read.
const OUTPUT_BATCH_BYTES: usize = 512 << 10;

/// Prefix of the state keys that count how often each bad result row has been skipped. No operator has this id.
const PASSED_ROWS: &[u8] = &[0xff; 7];

pub struct StepBuilder {
    pub state: State,
    pub(crate) spec: Arc<TaskSpec>,
    pub(crate) summary: TaskSummary,
    pub(crate) now: Millis,
    pub(crate) processed_before: Millis,
    pub(crate) sent: Vec<(ShardId, Bytes)>,
    pub(crate) cache_bytes: usize,
    pub(crate) registry: Arc<Registry>,
    fail_on_error: bool,
    batches: Batches,
}

#[derive(Default)]
struct Batches {
    open: BTreeMap<(PartitionId, ShardId), Vec<BatchBuilder>>,
    bytes: usize,
}

impl Batches {
    fn push(&mut self, topic: &Topic, partition: u32, record: &NewRecord<'_>) {
        let index = partition % topic.partition_count();
        let builders = self.open.entry((topic.partition(index), topic.placement[index as usize])).or_default();
        match builders.last_mut().filter(|last| last.has_room(record, OUTPUT_BATCH_BYTES)) {
            Some(builder) => builder.push(record),
            None => builders.push_mut(BatchBuilder::default()).push(record),
        }
        self.bytes += record.max_size();
    }
}

impl StepBuilder {
    pub(crate) fn new(spec: Arc<TaskSpec>, state: State, summary: TaskSummary, fail_on_error: bool) -> Self {
        Self {
            state,
            spec,
            summary,
            now: 0,
            processed_before: BEGINNING,
            sent: Vec::new(),
            fail_on_error,
            cache_bytes: 0,
            registry: Arc::default(),
            batches: Batches::default(),
        }
    }

    /// When the step began.
    pub fn now(&self) -> Millis {
        self.now
    }

    /// The pipeline has received the rows of all records stored before this time, from every task's partitions.
    pub fn processed_before(&self) -> Millis {
        self.processed_before
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// How much decoded state the pipeline may keep from step to step.
    pub fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }

    /// Whether the step should end, given what the pipeline has yet to add to it.
    pub fn is_full(&self, held_bytes: usize) -> bool {
        self.size() + held_bytes >= self.limit()
    }

    /// Whether the step is so large that even work caused by its own input should be deferred to the next step.
    pub fn is_overfull(&self, held_bytes: usize) -> bool {
        self.size() + held_bytes >= 2 * self.limit()
    }

    fn size(&self) -> usize {
        self.state.open_bytes() + self.batches.bytes + self.sent.iter().map(|(_, rows)| rows.len()).sum::<usize>()
    }

    pub(crate) fn limit(&self) -> usize {
        (self.cache_bytes / STEPS_PER_CACHE).clamp(MIN_STEP_BYTES, MAX_STEP_BYTES)
    }

    /// How many records the task has ever written.
    pub fn written(&self) -> u64 {
        self.summary.counts.written
    }

    pub fn job_name(&self) -> &str {
        &self.spec.job.name
    }

    pub fn shard(&self) -> ShardId {
        self.spec.shard
    }

    pub fn other_tasks(&self) -> Vec<ShardId> {
        self.spec.other_tasks()
    }

    /// Picks a key group that this task owns, for a row that is never updated. It prefers the key's own owner.
    pub fn own_key_group(&self, key_hash: u32) -> u32 {
        let (owners, owner) = (&self.spec.job.owners, self.owner(key_hash) as usize);
        let mut key_groups = (owner..owners.len()).chain(0..owner);
        key_groups.find(|key_group| owners[*key_group] == self.spec.shard).unwrap_or(owner) as u32
    }

    /// The key group for this key hash. It equals the key's owner index at first, and a rescale does not change it.
    pub fn key_group(&self, key_hash: u32) -> u32 {
        key_hash % self.spec.job.key_groups()
    }

    fn owner(&self, key_hash: u32) -> u32 {
        key_hash % self.spec.job.owners.len() as u32
    }

    /// The shard whose task owns the key, unless that is this task.
    pub fn remote_owner(&self, key_hash: u32) -> Option<ShardId> {
        Some(self.spec.job.owners[self.owner(key_hash) as usize]).filter(|shard| *shard != self.spec.shard)
    }

    pub fn send(&mut self, receiver: ShardId, message: Bytes) {
        self.sent.push((receiver, message));
    }

    /// Writes a result. `key_group` is the key's group or the source partition, and must not vary for one key.
    /// In a job's own topic the key group is the partition. Any other topic is partitioned by key, as a producer would.
    pub fn write(&mut self, mut key_group: u32, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<(), Stop> {
        if let Some((router, key)) = self.spec.router.as_ref().zip(key) {
            key_group = router.hashes(&[key], &self.registry)?.first().map_or(key_group, |hash| self.key_group(*hash));
        }
        let topic = &self.spec.output;
        let by_key = key.filter(|_| topic.owner.is_none()).map(|key| partition_for(key, topic.partition_count()));
        let record = NewRecord { timestamp: self.now, key, value, headers: &[] };
        self.batches.push(topic, by_key.unwrap_or(key_group), &record);
        self.summary.counts.written += 1;
        Ok(())
    }

    /// Writes to the side output at this index, choosing the partition as a producer would.
    pub fn write_aside(&mut self, output: usize, key_group: u32, key: Option<&[u8]>, value: Option<&[u8]>) {
        if let Some(topic) = self.spec.side_outputs.get(output) {
            let partition = key.map_or(key_group, |key| partition_for(key, topic.partition_count()));
            self.batches.push(topic, partition, &NewRecord { timestamp: self.now, key, value, headers: &[] });
        }
        self.summary.counts.written += 1;
    }

    /// Accounts for a result row that could not be computed. `row` is what it was to be computed from, as JSON.
    pub fn fail_result(&mut self, key_group: u32, key: &[u8], row: &[u8], reason: &str) -> Result<(), Stop> {
        let shown = format!("{}{}", JobFailure::RESULT_ROW, String::from_utf8_lossy(key));
        let described = format!("{shown}: {reason}");
        if self.fail_on_error {
            self.use_skip(format!("{shown} #{}", &digest(row)[..16]), &described)?;
        }
        self.summary.last_rejected = Some((self.now, described));
        let headers = [(REASON_HEADER, Some(reason.as_bytes()))];
        let record = NewRecord { timestamp: self.now, key: Some(key), value: Some(row), headers: &headers };
        self.batches.push(&self.spec.rejected, key_group, &record);
        self.summary.counts.errors += 1;
        Ok(())
    }

    /// Fails the job unless `job resume --skip` was given for this result row more often than the row has been skipped.
    fn use_skip(&mut self, culprit: String, reason: &str) -> Result<(), Stop> {
        let key = Bytes::from([PASSED_ROWS, digest(culprit.as_bytes()).as_bytes()].concat());
        let passed = self.state.get(&key)?.and_then(|it| it.first_chunk().copied()).map_or(0, u64::from_be_bytes);
        if passed >= self.spec.job.skipped.iter().filter(|skipped| **skipped == culprit).count() as u64 {
            return Err(Stop::Failed(JobFailure::new(reason, Some(culprit))));
        }
        self.state.put_uncounted(key, Bytes::copy_from_slice(&(passed + 1).to_be_bytes()));
        Ok(())
    }

    /// Returns the job failure for a bad record, or `None` if the job has been told to skip that record.
    pub(crate) fn failure_at(&self, from: Source, reason: &str) -> Option<Stop> {
        let culprit = Some(self.describe(from)).filter(|culprit| !self.spec.job.skipped.contains(culprit))?;
        Some(Stop::Failed(JobFailure::new(format!("{culprit}: {reason}"), Some(culprit))))
    }

    /// Counts a record admitted by `LatenessFilter::admit_unsettled` as processed.
    #[inline]
    pub fn settle(&mut self) {
        self.summary.counts.read += 1;
        self.summary.counts.processed += 1;
    }

    /// Rejects and counts a record that `LatenessFilter::admit_unsettled` had admitted.
    pub fn settle_rejected(&mut self, from: Source, record: &NewRecord<'_>, reason: &str) -> Result<(), Stop> {
        self.reject_copy(from, record, reason).map(|()| self.summary.counts.read += 1)
    }

    fn describe(&self, from: Source) -> String {
        format!("{}/{}/{}", self.spec.inputs[from.input].name, from.partition, from.offset)
    }

    fn reject_copy(&mut self, from: Source, record: &NewRecord<'_>, reason: &str) -> Result<(), Stop> {
        self.failure_at(from, reason).filter(|_| self.fail_on_error).map_or(Ok(()), Err)?;
        self.summary.last_rejected = Some((self.now, format!("{}: {reason}", self.describe(from))));
        self.summary.counts.rejected += 1;
        self.divert(&self.spec.rejected.clone(), from, record, (reason, false));
        Ok(())
    }

    pub(crate) fn reject(&mut self, from: &Origin, record: &RecordRef<'_>, reason: &str) -> Result<(), Stop> {
        with_copy(record, |copy| self.reject_copy(from.source(record), copy, reason))
    }

    pub(crate) fn set_aside_late(&mut self, from: &Origin, record: &RecordRef<'_>, reason: &str, was_raised: bool) {
        self.summary.counts.late += 1;
        with_copy(record, |copy| self.divert(&self.spec.late.clone(), from.source(record), copy, (reason, was_raised)));
    }

    /// Copies an input record to `topic`, with headers that give its source and the reason it was diverted.
    fn divert(&mut self, topic: &Topic, from: Source, record: &NewRecord<'_>, (reason, was_raised): (&str, bool)) {
        let source = self.describe(from);
        let reserved = [SOURCE_HEADER, REASON_HEADER, RAISED_HEADER];
        let own = record.headers.iter().copied().filter(|(name, _)| !reserved.contains(name));
        let added = [(SOURCE_HEADER, Some(source.as_bytes())), (REASON_HEADER, Some(reason.as_bytes()))];
        let headers: Vec<_> =
            own.chain(added).chain(was_raised.then_some((RAISED_HEADER, Some(&b"true"[..])))).collect();
        self.batches.push(topic, from.partition, &NewRecord { headers: &headers, ..*record });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.open_bytes() == 0 && self.batches.open.is_empty() && self.sent.is_empty()
    }

    pub(crate) fn take_outputs(&mut self) -> Vec<Output> {
        let open = std::mem::take(&mut self.batches).open;
        let outputs = open.into_iter().flat_map(|((partition, shard), builders)| {
            builders.into_iter().map(move |builder| Output { partition, shard, batch: builder.finish(None) })
        });
        outputs.collect()
    }
}

/// An input partition.
pub(crate) struct Origin {
    /// The index of the topic among the job's inputs.
    pub input: usize,
    pub topic: Arc<Topic>,
    pub index: u32,
}

impl Origin {
    pub fn id(&self) -> PartitionId {
        self.topic.partition(self.index)
    }

    fn source(&self, record: &RecordRef<'_>) -> Source {
        Source { input: self.input, partition: self.index, offset: record.offset }
    }
}

/// Where a record was read.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// The index of the topic among the job's inputs.
    pub input: usize,
    pub partition: u32,
    pub offset: Offset,
}

fn with_copy<T>(record: &RecordRef<'_>, work: impl FnOnce(&NewRecord<'_>) -> T) -> T {
    let headers: Vec<_> = record.headers().flatten().collect();
    work(&NewRecord { timestamp: record.timestamp, key: record.key, value: record.value, headers: &headers })
}

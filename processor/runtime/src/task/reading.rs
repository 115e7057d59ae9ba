//! How a task reads its input partitions.

use std::future::ready;

use futures::{FutureExt, TryFutureExt};
use logmill_engine::Stop;
use logmill_engine::host::BoundedRead;
use logmill_types::batch::StoredBatch;
use logmill_types::time::END;
use logmill_types::{Bounds, Offset, Result};
use tokio::time::Instant;

use super::memory::USUAL_BATCH_BYTES;
use super::{Event, Task};
use crate::{InputRecord, LatenessFilter};

/// The task yields its thread after each read, so this bounds how long it delays other work.
const READ_BYTES: usize = 512 << 10;

const MAX_READS_AHEAD: usize = 2;

/// A step that aggregates stays small however much it reads, so this bounds how long its results wait.
const MAX_READ_BYTES_PER_STEP: usize = 16 << 20;

/// The lower limit for a backfill that runs beside live traffic, which waits while a step is written and applied.
const MAX_READ_BYTES_PER_SPARING_STEP: usize = 2 << 20;

impl Task {
    /// Marks an input as stopped or readable, or starts waiting for its next record.
    pub(super) fn schedule_input(&mut self, at: usize) -> Result<(), Stop> {
        let input = &mut self.inputs.all[at];
        let (id, position) = (input.origin.id(), input.progress.position);
        if input.has_stopped() {
            input.progress.floor = END;
            return Ok(());
        }
        if let Some(held) = input.held.filter(|held| position >= held.position) {
            input.progress.floor = input.progress.floor.max(held.floor);
            return Ok(());
        }
        let Bounds { stable, end, .. } = self.host.bounds(id)?;
        if stable > position {
            self.inputs.mark_readable(at);
            return Ok(());
        }
        // A partition with an open transaction is not idle, since its records may yet be committed.
        let is_open = end > position;
        input.at_end_since = (!is_open).then(Instant::now);
        input.progress.quiet &= !is_open;
        let moved = Box::new(move |now: Bounds| if is_open { now.stable > position } else { now.end > position });
        self.events.push(self.host.wait_for(id, moved).map_ok(move |()| Event::Appended(at)).boxed());
        Ok(())
    }

    /// Follows an append to an input. If a speculative step has already taken the batch, there is nothing to read.
    pub(super) fn note_append(&mut self, at: usize) -> Result<(), Stop> {
        let input = &self.inputs.all[at];
        if input.limit() == Offset::MAX && self.host.bounds(input.origin.id())?.end <= input.progress.position {
            return self.schedule_input(at);
        }
        self.inputs.mark_readable(at);
        Ok(())
    }

    pub(super) async fn read_inputs(&mut self) -> Result<(), Stop> {
        // The next step reserves memory for a large batch only if this step encounters one.
        let (mut bytes, batch_bytes) = (0, std::mem::replace(&mut self.memory.batch_bytes, USUAL_BATCH_BYTES));
        while bytes
            < if self.backfill_permit.is_some() { MAX_READ_BYTES_PER_SPARING_STEP } else { MAX_READ_BYTES_PER_STEP }
            && self.failure.is_none()
            && !self.is_full()
            && let Some(at) = self.inputs.take_readable(&*self.pipeline)
        {
            self.backfill_permit = None;
            if self.has_backlog {
                self.backfill_permit = self.host.backfill_permit().await;
            }
            let read = self.read_input(at, batch_bytes).await?;
            self.schedule_input(at)?;
            let Some(read) = read else { break };
            bytes += read;
            let is_long = read > READ_BYTES / 4;
            self.has_backlog = is_long && self.inputs.has_readable(&*self.pipeline);
            if is_long {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// Gives the pipeline records of one partition, while the step has room. Returns how many bytes were read,
    /// or `None` if the next batch has over `batch_bytes`, and needs a step with more memory.
    async fn read_input(&mut self, at: usize, batch_bytes: usize) -> Result<Option<usize>, Stop> {
        let input = &self.inputs.all[at];
        let (id, position) = (input.origin.id(), input.progress.position);
        let begun = self.reads_ahead.remove(&at).filter(|(from, _)| *from == position);
        let read =
            begun.map_or_else(|| self.host.read_bounded(id, position, READ_BYTES, batch_bytes), |(_, read)| read);
        let batches = match read.await? {
            BoundedRead::Batches(batches) => batches,
            BoundedRead::TooLarge(size) => {
                self.memory.batch_bytes = size.max(batch_bytes);
                return Ok(None);
            }
        };
        let bytes: usize = batches.iter().map(|stored| stored.batch.size()).sum();
        self.memory.batch_bytes = self.memory.batch_bytes.max(bytes.min(batch_bytes));
        let is_long = (READ_BYTES / 4 + 1..=USUAL_BATCH_BYTES).contains(&bytes);
        if let Some(last) = batches.last().filter(|_| is_long && self.backfill_permit.is_none()) {
            self.read_ahead(at, last.batch.end_offset())?;
        }
        let records = self.unread_records(at, &batches)?;
        // A schema is registered before a record names it, but the record may reach this node first.
        if self.lacks_schema(at, &records) {
            self.step_builder.registry = self.host.fresh_registry().await?;
        }
        self.process(at, &records, &batches).map(|()| Some(bytes))
    }

    pub(super) fn lacks_schema(&mut self, at: usize, records: &[InputRecord<'_>]) -> bool {
        if !self.inputs.all[at].rules.names_schemas {
            return false;
        }
        self.step_builder.registry = self.host.registry();
        let registry = &self.step_builder.registry;
        records.iter().any(|InputRecord { record, .. }| registry.lacks(record.value) || registry.lacks(record.key))
    }

    /// Prefetches and validates the next batches on another thread, so that a busy task can use idle cores.
    fn read_ahead(&mut self, at: usize, from: Offset) -> Result<(), Stop> {
        let (id, stop) = (self.inputs.all[at].origin.id(), self.inputs.all[at].limit());
        if self.reads_ahead.len() < MAX_READS_AHEAD && from < self.host.bounds(id)?.stable.min(stop) {
            let mut read = self.host.read_bounded(id, from, READ_BYTES, USUAL_BATCH_BYTES);
            let done = (&mut read).now_or_never();
            self.reads_ahead.insert(at, (from, done.map_or(read, |batches| ready(batches).boxed())));
        }
        Ok(())
    }

    pub(super) fn unread_records<'a>(&self, at: usize, batches: &'a [StoredBatch]) -> Result<Vec<InputRecord<'a>>> {
        let input = &self.inputs.all[at];
        InputRecord::all_in(batches, input.progress.position..input.limit())
    }

    /// Feeds `records`, the unread records of `batches`, to the pipeline while the step has room.
    pub(super) fn process(
        &mut self,
        at: usize,
        records: &[InputRecord<'_>],
        batches: &[StoredBatch],
    ) -> Result<(), Stop> {
        let input = &mut self.inputs.all[at];
        let rules = input.rules.event_time;
        let mut lateness = LatenessFilter { origin: &input.origin, progress: &mut input.progress, rules, stop: None };
        let mut unread = records;
        while !unread.is_empty() {
            let offered = &unread[..unread.len().min(self.rules.records_per_call)];
            self.pipeline.process(offered, &mut lateness, &mut self.step_builder)?;
            unread = &unread[offered.partition_point(|input| lateness.has_passed(input))..];
            if lateness.stop.is_some() || self.step_builder.is_full(self.pipeline.held_bytes()) {
                break;
            }
        }
        self.failure = lateness.stop;
        // Transaction markers, aborted records and compacted records occupy offsets too.
        if let Some(last) = batches.last().filter(|_| unread.is_empty()) {
            input.progress.position = last.batch.end_offset().min(input.limit());
        }
        Ok(())
    }
}

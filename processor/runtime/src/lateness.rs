//! Decides whether each input record is processed, late or rejected.
//!
//! The decision uses only the record and those before it in its partition. So it does not depend on batching, speed or
//! restarts, unless the partition's watermark was raised while the partition was idle.

use std::ops::Range;

use logmill_engine::Stop;
use logmill_types::batch::{RecordRef, StoredBatch};
use logmill_types::step::InputProgress;
use logmill_types::time::{Millis, format_time};
use logmill_types::units::format_duration;
use logmill_types::{Error, Offset};

use crate::step_builder::Origin;
use crate::{EventTimeRules, StepBuilder};

/// The time information that a pipeline extracted from a valid record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub event_time: Option<Millis>,
    /// The record is late if its partition's watermark has reached this.
    pub late_at: Option<Millis>,
}

pub struct LatenessFilter<'a> {
    pub(crate) origin: &'a Origin,
    pub(crate) progress: &'a mut InputProgress,
    pub(crate) rules: Option<EventTimeRules>,
    /// Set when a record fails the job. That record and all later ones stay unread.
    pub(crate) stop: Option<Stop>,
}

impl LatenessFilter<'_> {
    /// The index of the job input that the records come from.
    pub fn input(&self) -> usize {
        self.origin.input
    }

    /// The number of the partition that the records come from.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.origin.index
    }

    /// Whether the record has been accounted for.
    #[inline]
    pub fn has_passed(&self, input: &InputRecord<'_>) -> bool {
        input.record.offset < self.progress.position
    }

    /// Counts the next record and returns whether to process it. An `Err` verdict gives the reason to reject it.
    #[inline]
    pub fn admit(
        &mut self,
        input: &InputRecord<'_>,
        verdict: Result<Timing, &str>,
        step_builder: &mut StepBuilder,
    ) -> bool {
        if self.stop.is_some() {
            return false;
        }
        let admitted = match verdict {
            Ok(timing) => self.judge_time(input, timing, step_builder),
            Err(reason) => step_builder.reject(self.origin, &input.record, reason).map(|()| false),
        };
        match admitted {
            Ok(admitted) => {
                self.progress.position = input.record.offset + 1;
                step_builder.summary.counts.read += 1;
                step_builder.summary.counts.processed += u64::from(admitted);
                admitted
            }
            Err(stop) => {
                self.stop = Some(stop);
                false
            }
        }
    }

    /// Like `admit`, but for a record that may still be rejected, here or by the task that it is sent to. The last task
    /// to handle the record counts it with `StepBuilder::settle`.
    #[inline]
    pub fn admit_unsettled(&mut self, input: &InputRecord<'_>, timing: Timing, step_builder: &mut StepBuilder) -> bool {
        let admitted = self.admit(input, Ok(timing), step_builder);
        step_builder.summary.counts.read -= u64::from(admitted);
        step_builder.summary.counts.processed -= u64::from(admitted);
        admitted
    }

    pub fn progress(&self) -> InputProgress {
        *self.progress
    }

    pub fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// Rewinds the partition to `progress`, and ends the task once the earlier records are committed.
    pub fn stop_at(&mut self, progress: InputProgress, stop: Stop) {
        (*self.progress, self.stop) = (progress, Some(stop));
    }

    #[inline]
    fn judge_time(
        &mut self,
        input: &InputRecord<'_>,
        timing: Timing,
        step_builder: &mut StepBuilder,
    ) -> Result<bool, Stop> {
        let Some((time, rules)) = timing.event_time.zip(self.rules.filter(|rules| !rules.from_view)) else {
            return Ok(true);
        };
        if time > input.stored_time().saturating_add(rules.max_future) {
            let (time, limit) = (format_time(time), format_duration(rules.max_future));
            let stored = format_time(input.stored_time());
            let reason = format!(
                "its event time, {time}, is more than max_future ({limit}) ahead of when it was stored, {stored}"
            );
            return step_builder.reject(self.origin, &input.record, &reason).map(|()| false);
        }
        let (watermark, by_records) = (self.progress.watermark(), self.progress.from_records);
        // A producer whose clock runs ahead must not make the on-time records after its own late.
        self.progress.from_records = by_records.max(time.min(input.stored_time()).saturating_sub(rules.delay));
        let is_out_of_order = |watermark| rules.late_after.is_some_and(|grace| time.saturating_add(grace) < watermark);
        let reached = || format_time(watermark);
        let reason = match timing.late_at.filter(|late_at| *late_at <= watermark).map(format_time) {
            Some(end) => format!(
                "its window took records until the watermark reached {end}, and its partition's was already {}",
                reached()
            ),
            None if is_out_of_order(watermark) => {
                let time = format_time(time);
                format!("its event time is {time}, and its partition's watermark was already {}", reached())
            }
            None => return Ok(true),
        };
        let was_raised = timing.late_at.is_none_or(|late_at| late_at > by_records) && !is_out_of_order(by_records);
        step_builder.set_aside_late(self.origin, &input.record, &reason, was_raised);
        Ok(false)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct InputRecord<'a> {
    pub record: RecordRef<'a>,
    /// A stamp (see `logmill_types::stamps`) that orders records. `stored_time` extracts the time from it.
    pub stored_at: Millis,
}

impl<'a> InputRecord<'a> {
    /// Returns the records of `batches` whose offsets are `wanted`.
    pub(crate) fn all_in(batches: &'a [StoredBatch], wanted: Range<Offset>) -> Result<Vec<Self>, Error> {
        let mut records = Vec::with_capacity(batches.iter().map(|stored| stored.batch.record_count() as usize).sum());
        for stored in batches {
            for record in stored.batch.records() {
                let record = record?;
                if wanted.contains(&record.offset) {
                    records.push(Self { record, stored_at: stored.stored_at });
                }
            }
        }
        Ok(records)
    }

    #[inline]
    pub fn stored_time(&self) -> Millis {
        logmill_types::stamps::time_of(self.stored_at)
    }
}

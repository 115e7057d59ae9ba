//! Runs a batch of events. An event's effects are buffered until the next event begins, and dropped if it failed.

mod checks;
mod ending;
mod host;
pub(crate) mod task;

use std::ops::Range;

use logmill_engine::Stop;
use logmill_processor::interface::rules::EventScope;
use logmill_processor::interface::{Event, Kind, NO_TIME, Role, put_field};
use logmill_runtime::{InputRecord, LatenessFilter, StepBuilder, Timing};
use logmill_types::partitioner::key_hash;
use logmill_types::step::InputProgress;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use crate::call::task::Task;
use crate::state::keys::WAITING;

/// The buffers are dropped after a step in which an event has needed more than this.
const KEPT_BUFFER_BYTES: usize = 64 << 10;

pub(crate) enum Feed<'a, 'r, 'g> {
    /// Input records, with how many were handed out and the partition's progress before the latest one.
    Records {
        records: &'a [InputRecord<'r>],
        given: usize,
        lateness: &'a mut LatenessFilter<'g>,
        before: InputProgress,
    },
    /// Events from another task.
    Message(&'a [u8]),
    /// The queued events, followed by the timers that are due.
    Due { has_begun: bool },
}

/// Where the open event's output goes.
#[derive(Clone, Copy)]
enum Destination {
    Output(u32),
    Key,
}

type Span = Option<Range<usize>>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    None,
    /// Encoded, and not yet taken by the processor.
    Ready,
    /// A record that has yet to be admitted.
    Unjudged,
    Open,
    /// A record that is late, rejected, or owned by another task.
    Gone,
}

/// The current event and its buffered effects. The struct is reused between calls to keep its buffers.
#[derive(Default)]
pub(crate) struct Pending {
    stage: Stage,
    event: Vec<u8>,
    scope: EventScope,
    input: u32,
    partition: u32,
    key: Vec<u8>,
    key_hash: u32,
    time: i64,
    failure: Option<String>,
    /// The buffered outputs. Each key and value is a span of `bytes`.
    written: Vec<(Destination, Span, Span)>,
    bytes: Vec<u8>,
    /// Each timer to change, as whether it goes by the clock, its time, and whether it is set or cancelled.
    timers: Vec<(bool, Millis, bool)>,
    /// Each metric's number, and what to add to it.
    counts: Vec<(usize, i64)>,
    /// The bytes that the event has written, including to state.
    size: usize,
    /// The most that any event has needed of the buffers, about.
    largest: usize,
}

impl Pending {
    #[inline]
    fn set_key(&mut self, key: Option<&[u8]>) {
        self.key.clear();
        self.scope.has_key = key.is_some();
        if let Some(key) = key {
            self.key.extend_from_slice(key);
            self.key_hash = key_hash(key);
        }
    }

    /// Gives back the memory that a large event has made the buffers take. No event may be open.
    pub fn shrink(&mut self) {
        if self.largest > KEPT_BUFFER_BYTES {
            *self = Self::default();
        }
    }
}

pub(crate) struct Call<'a, 'f, 'r, 'g> {
    pub task: &'a mut Task,
    step: &'a mut StepBuilder,
    feed: Feed<'f, 'r, 'g>,
    /// An error that the event did not cause, and that stops the task.
    stop: Option<Stop>,
    /// Whether the instance has taken an event since its current run began.
    has_taken: bool,
}

fn decode<'a>(bytes: &mut &'a [u8]) -> Result<Event<'a>> {
    Event::decode(bytes).ok_or_else(|| Error::internal("an event of the job's cannot be read"))
}

impl<'a, 'f, 'r, 'g> Call<'a, 'f, 'r, 'g> {
    pub fn new(task: &'a mut Task, step: &'a mut StepBuilder, feed: Feed<'f, 'r, 'g>) -> Self {
        Self { task, step, feed, stop: None, has_taken: false }
    }

    /// Whether an event is ready to be taken.
    pub fn has_more(&mut self) -> Result<bool, Stop> {
        if self.task.pending.stage != Stage::Ready {
            self.end_event()?;
            self.prepare_next()?;
        }
        Ok(self.task.pending.stage == Stage::Ready)
    }

    /// Finishes a run of the instance. `outcome` has the reason if the instance failed.
    pub fn end_run(&mut self, outcome: Result<(), String>) -> Result<(), Stop> {
        self.stop.take().map_or(Ok(()), Err)?;
        if !std::mem::take(&mut self.has_taken) {
            let reason = outcome.err().unwrap_or("it returned".to_owned());
            return Err(Error::invalid(format!("the processor took no event: {reason}")).into());
        }
        outcome.unwrap_or_else(|reason| self.note_failure(&reason));
        Ok(())
    }

    #[cold]
    fn note_failure(&mut self, reason: &str) {
        let pending = &mut self.task.pending;
        if matches!(pending.stage, Stage::Unjudged | Stage::Open) {
            pending.failure.get_or_insert_with(|| logmill_types::units::shorten_reason(reason));
        }
    }

    #[inline]
    fn ready(&mut self, event: Event) {
        let has_input = matches!(event.kind, Kind::Record | Kind::Regrouped);
        let role = if has_input { self.task.role(&event) } else { Role::Stream };
        let (watermark, pending) = (self.task.shown_watermark(), &mut self.task.pending);
        pending.event.clear();
        Event { watermark, now: self.step.now(), ..event }.encode(&mut pending.event);
        pending.set_key(event.key);
        (pending.scope.kind, pending.scope.role) = (event.kind, role);
        (pending.input, pending.partition) = (event.input, event.partition);
        (pending.stage, pending.time, pending.size) = (Stage::Ready, event.time, 0);
    }

    fn prepare_next(&mut self) -> Result<()> {
        while let Some(bytes) = self.task.forwarded.pop_front() {
            let event = decode(&mut &bytes[..])?;
            if !self.task.make_wait(&event, self.step) {
                self.ready(event);
                return Ok(());
            }
        }
        match &mut self.feed {
            Feed::Records { records, given, lateness, before } => {
                let is_over = lateness.has_stopped() || *given > 0 && self.task.should_end_step(self.step);
                let Some(InputRecord { record, .. }) = records.get(*given).filter(|_| !is_over) else { return Ok(()) };
                (*given, *before) = (*given + 1, lateness.progress());
                let mut headers = Vec::new();
                for (name, value) in record.headers().flatten() {
                    put_field(&mut headers, Some(name.as_bytes()));
                    put_field(&mut headers, value);
                }
                let event = Event {
                    kind: Kind::Record,
                    input: lateness.input() as u32,
                    partition: lateness.partition(),
                    offset: record.offset,
                    timestamp: record.timestamp,
                    time: NO_TIME,
                    record_key: record.key,
                    value: record.value,
                    headers: &headers,
                    ..Default::default()
                };
                self.ready(event);
            }
            Feed::Message(rest) => {
                while !rest.is_empty() {
                    let event = decode(rest)?;
                    if !self.task.make_wait(&event, self.step) {
                        self.ready(event);
                        break;
                    }
                }
            }
            Feed::Due { has_begun } => {
                if !(std::mem::replace(has_begun, true) && self.task.should_end_step(self.step)) {
                    self.prepare_due()?;
                }
            }
        }
        Ok(())
    }

    fn prepare_due(&mut self) -> Result<()> {
        let (task, now, state) = (&mut *self.task, self.step.now(), &mut self.step.state);
        while let Some(queue) = task.ready_queue() {
            let from = task.waiting[usize::from(queue)].take().unwrap_or_default();
            let mut found = state.scan(&from, &[WAITING, queue + 1], 2)?.into_iter();
            let Some((state_key, bytes)) = found.next() else { continue };
            task.waiting[usize::from(queue)] = found.next().map(|(next, _)| next.into());
            state.delete(state_key, bytes.len());
            return decode(&mut &bytes[..]).map(|event| self.ready(event));
        }
        if task.waiting.iter().any(Option::is_some) {
            return Ok(());
        }
        let kinds = [Kind::EventTimer, Kind::ClockTimer].into_iter().zip(task.due_until(now));
        for (timers, (kind, until)) in task.state.timers.iter_mut().zip(kinds) {
            if let Some((time, until)) = timers.next().zip(until)
                && let Some(key) = timers.take_due(until, state)?
            {
                self.ready(Event { kind, time, key: Some(&key), ..Default::default() });
                break;
            }
        }
        Ok(())
    }

    /// Passes the current record to the `LatenessFilter`. An `Err` verdict gives the reason to reject it.
    #[inline]
    fn judge(&mut self, verdict: Result<Timing, &str>) -> bool {
        let Feed::Records { records, given, lateness, .. } = &mut self.feed else { return false };
        match verdict {
            Ok(timing) => lateness.admit_unsettled(&records[*given - 1], timing, self.step),
            Err(_) => lateness.admit(&records[*given - 1], verdict, self.step),
        }
    }
}

//! Runs a batch of events. An event's effects are buffered until the next event begins, and dropped if it failed.

mod host;
pub(crate) mod task;

use std::ops::Range;

use logmill_engine::Stop;
use logmill_processor::interface::rules::EventScope;
use logmill_processor::interface::{Event, Kind, NO_TIME, Role, put_field};
use logmill_runtime::{InputRecord, LatenessFilter, Source, StepBuilder, Timing};
use logmill_types::batch::NewRecord;
use logmill_types::partitioner::key_hash;
use logmill_types::step::InputProgress;
use logmill_types::time::format_time;
use logmill_types::{Error, Result};

use crate::call::task::Task;
use crate::keys::{self, WAITING};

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
    key: Vec<u8>,
    time: i64,
    failure: Option<String>,
    /// The buffered outputs. Each key and value is a span of `bytes`.
    written: Vec<(Destination, Span, Span)>,
    bytes: Vec<u8>,
    /// The bytes that the event has written, including to state.
    size: usize,
    scratch: Vec<u8>,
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

    fn note_failure(&mut self, reason: &str) {
        let pending = &mut self.task.pending;
        if matches!(pending.stage, Stage::Unjudged | Stage::Open) {
            pending.failure.get_or_insert_with(|| logmill_types::units::shorten_reason(reason));
        }
    }

    fn ready(&mut self, event: Event) {
        let has_input = matches!(event.kind, Kind::Record | Kind::Regrouped);
        let role = if has_input { self.task.role(&event) } else { Role::Stream };
        let (watermark, pending) = (self.task.shown_watermark(), &mut self.task.pending);
        pending.event.clear();
        Event { watermark, now: self.step.now(), ..event }.encode(&mut pending.event);
        pending.key.clear();
        pending.key.extend_from_slice(event.key.unwrap_or_default());
        pending.scope = EventScope { kind: event.kind, role, has_key: event.key.is_some() };
        (pending.stage, pending.time, pending.size) = (Stage::Ready, event.time, 0);
        self.task.store.keep();
    }

    fn prepare_next(&mut self) -> Result<()> {
        while let Some(bytes) = self.task.forwarded.pop_front() {
            let event = decode(&mut &bytes[..])?;
            if !self.task.make_wait(&event, self.step)? {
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
                    if !self.task.make_wait(&event, self.step)? {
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
            let mut found = task.store.scan(state, &from, &[WAITING, queue + 1], 2)?.into_iter();
            let Some((place, bytes)) = found.next() else { continue };
            task.waiting[usize::from(queue)] = found.next().map(|(next, _)| next.into());
            task.store.remove(state, (place, bytes.clone()))?;
            return decode(&mut &bytes[..]).map(|event| self.ready(event));
        }
        let kinds = [Kind::EventTimer, Kind::ClockTimer].into_iter().zip(task.due_until(now)).enumerate();
        for (at, (kind, until)) in kinds.filter(|_| task.waiting.iter().all(Option::is_none)).collect::<Vec<_>>() {
            if let Some(place) = task.timers[at].take_due(&mut task.store, state, until)? {
                let (time, key) = keys::parse_timer(&place).ok_or_else(|| Error::internal("a timer cannot be read"))?;
                self.ready(Event { kind, time, key: Some(key), ..Default::default() });
                break;
            }
        }
        Ok(())
    }

    /// Passes the current record to the `LatenessFilter`. An `Err` verdict gives the reason to reject it.
    fn judge(&mut self, verdict: Result<Timing, &str>) -> bool {
        let Feed::Records { records, given, lateness, .. } = &mut self.feed else { return false };
        match verdict {
            Ok(timing) => lateness.admit_unsettled(&records[*given - 1], timing, self.step),
            Err(_) => lateness.admit(&records[*given - 1], verdict, self.step),
        }
    }

    fn end_event(&mut self) -> Result<(), Stop> {
        let (stage, failure) = (std::mem::take(&mut self.task.pending.stage), self.task.pending.failure.take());
        let ended = match (stage, failure) {
            (Stage::Unjudged, failure) => {
                if self.judge(failure.as_deref().map_or(Ok(Timing::default()), Err)) {
                    self.step.settle();
                }
                Ok(())
            }
            (Stage::Open, failure) => {
                let bytes = std::mem::take(&mut self.task.pending.event);
                let event = decode(&mut &bytes[..])?;
                let ended = match failure {
                    None => self.commit(event),
                    Some(reason) => self.discard(event, &reason),
                };
                self.task.pending.event = bytes;
                ended
            }
            _ => Ok(()),
        };
        self.task.pending.written.clear();
        self.task.pending.bytes.clear();
        ended
    }

    /// Whether the current event is a copy of a broadcast record that another task read.
    fn is_copy(&self) -> bool {
        let EventScope { kind, role, .. } = self.task.pending.scope;
        (kind, role) == (Kind::Regrouped, Role::Broadcast)
    }

    fn key_group(&self, event: &Event) -> u32 {
        let pending = &self.task.pending;
        if pending.scope.has_key { self.step.key_group(key_hash(&pending.key)) } else { event.partition }
    }

    fn commit(&mut self, event: Event) -> Result<(), Stop> {
        self.task.store.keep();
        if self.is_copy() {
            return Ok(());
        }
        if matches!(event.kind, Kind::Record | Kind::Regrouped) {
            self.step.settle();
        }
        if self.task.pending.scope.role == Role::Broadcast {
            for receiver in self.step.other_tasks() {
                self.task.send(receiver, &Event { kind: Kind::Regrouped, ..event }, self.step);
            }
        }
        let (key_group, time, bytes) =
            (self.key_group(&event), self.task.pending.time, std::mem::take(&mut self.task.pending.bytes));
        for at in 0..self.task.pending.written.len() {
            let (destination, key, value) = self.task.pending.written[at].clone();
            let (key, value) = (key.map(|span| &bytes[span]), value.map(|span| &bytes[span]));
            match destination {
                Destination::Output(0) => self.step.write(key_group, key, value)?,
                Destination::Output(side) => self.step.write_aside(side as usize - 1, key_group, key, value),
                Destination::Key => {
                    let forwarded = Event { kind: Kind::Forwarded, time, key, value, headers: &[], ..event };
                    match self.step.remote_owner(key_hash(key.unwrap_or_default())) {
                        Some(owner) => self.task.send(owner, &forwarded, self.step),
                        None => forwarded.encode(self.task.forwarded.push_back_mut(Vec::new())),
                    }
                }
            }
        }
        self.task.pending.bytes = bytes;
        Ok(())
    }

    fn discard(&mut self, event: Event, reason: &str) -> Result<(), Stop> {
        self.task.store.undo();
        let (key_group, key) = (self.key_group(&event), &self.task.pending.key);
        if self.task.pending.scope.is_timer() {
            let row = serde_json::json!({ "key": String::from_utf8_lossy(key), "timer": format_time(event.time) });
            return self.step.fail_result(key_group, key, row.to_string().as_bytes(), reason);
        }
        if event.kind == Kind::Forwarded || self.is_copy() {
            let key = event.key.or(event.record_key).unwrap_or_default();
            return self.step.fail_result(key_group, key, event.value.unwrap_or_default(), reason);
        }
        let from = Source { input: event.input as usize, partition: event.partition, offset: event.offset };
        let headers: Vec<_> = event.headers().collect();
        let record =
            NewRecord { timestamp: event.timestamp, key: event.record_key, value: event.value, headers: &headers };
        match (self.step.settle_rejected(from, &record, reason), &mut self.feed) {
            (Err(stop), Feed::Records { lateness, before, .. }) => {
                lateness.stop_at(*before, stop);
                Ok(())
            }
            (settled, _) => settled,
        }
    }
}

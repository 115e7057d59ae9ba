//! The host calls that a processor can make while it handles an event. All of their arguments are untrusted.

use bytes::Bytes;
use logmill_processor::interface::{Event, Host, Kind, NO_TIME, Role, StateDescription, put_field, scramble};
use logmill_runtime::Timing;
use logmill_types::Result;
use logmill_types::limits::MAX_PART_BYTES;
use logmill_types::partitioner::key_hash;
use logmill_types::time::{END, is_time};
use logmill_types::units::{format_size, shorten_reason};

use super::{Call, Destination, Stage};
use crate::keys::{self, MAX_KEY_BYTES, METRIC};
use crate::plan::check_name;

/// The most that one event may write to state and outputs. Each write costs `BYTES_PER_WRITE` on top of its size.
const MAX_EVENT_BYTES: usize = 32 << 20;
const BYTES_PER_WRITE: usize = 64;

const MAX_METRICS: usize = 64;
const LOG_LINES_PER_SECOND: u32 = 10;

const PAGE_ENTRIES: usize = 64;

impl Call<'_, '_, '_, '_> {
    /// Returns whether the event may continue. An `Err` verdict fails the event.
    fn allows(&mut self, verdict: Result<(), impl AsRef<str>>) -> bool {
        match (self.task.pending.stage, verdict) {
            (Stage::Unjudged, _) => self.note_failure("it acted on a record before it had admitted it"),
            (_, Err(reason)) => self.note_failure(reason.as_ref()),
            _ => {}
        }
        self.task.pending.stage == Stage::Open && self.task.pending.failure.is_none() && self.stop.is_none()
    }

    fn spend(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> bool {
        let [key, value] = [key, value].map(|part| part.map_or(0, <[u8]>::len));
        self.task.pending.size += BYTES_PER_WRITE + key + value;
        let over = |what, limit| Err(format!("{what} over {}", format_size(limit as u64)));
        self.allows(match self.task.pending.size {
            _ if key.max(value) > MAX_PART_BYTES => over("it wrote a key or a value of", MAX_PART_BYTES),
            MAX_EVENT_BYTES.. => over("all that it wrote is", MAX_EVENT_BYTES),
            _ => Ok(()),
        })
    }

    fn or_stop<T: Default>(&mut self, outcome: Result<T>) -> T {
        outcome.unwrap_or_else(|error| {
            self.stop.get_or_insert(error.into());
            T::default()
        })
    }

    /// Runs `work` with the storage key of a state entry, if the event may access that state.
    fn at_state<T: Default>(
        &mut self,
        (state, entry): (u32, &[u8]),
        changes_it: bool,
        work: impl FnOnce(&mut Self, &mut Vec<u8>, (bool, Option<i64>)) -> Result<T>,
    ) -> T {
        let declared = self.task.description.state.get(state as usize);
        let verdict = declared.ok_or("it used a state that it has not declared");
        let verdict = verdict.and_then(|declared| self.task.pending.scope.may_use(declared.kind, changes_it));
        if !self.allows(verdict) || !self.allows(check_key(entry)) {
            return T::default();
        }
        let mut place = std::mem::take(&mut self.task.pending.scratch);
        let declared @ StateDescription { kind, ttl_ms, .. } = &self.task.description.state[state as usize];
        place.clear();
        keys::put_state(&mut place, &self.task.pending.key, declared);
        place.extend_from_slice(entry);
        let outcome = work(self, &mut place, (kind.is_list(), *ttl_ms));
        self.task.pending.scratch = place;
        self.or_stop(outcome)
    }

    fn hold(&mut self, destination: Destination, key: Option<&[u8]>, value: Option<&[u8]>) {
        if self.spend(key, value) {
            let pending = &mut self.task.pending;
            let [key, value] = [key, value].map(|part| {
                let start = pending.bytes.len();
                pending.bytes.extend_from_slice(part?);
                Some(start..pending.bytes.len())
            });
            pending.written.push((destination, key, value));
        }
    }
}

fn check_key(key: &[u8]) -> Result<(), String> {
    if key.len() <= MAX_KEY_BYTES {
        return Ok(());
    }
    Err(format!("a key is over {}", format_size(MAX_KEY_BYTES as u64)))
}

impl Host for Call<'_, '_, '_, '_> {
    fn next(&mut self, event: &mut Vec<u8>) -> bool {
        let has_more = self.stop.is_none() && self.has_more().map_err(|stop| self.stop = Some(stop)) == Ok(true);
        if has_more {
            let pending = &mut self.task.pending;
            pending.stage = if pending.scope.kind == Kind::Record { Stage::Unjudged } else { Stage::Open };
            event.clone_from(&pending.event);
            self.has_taken = true;
        }
        has_more
    }

    fn describe(&mut self, _: &[u8]) {
        self.note_failure("it described itself after it was opened");
    }

    fn admit(&mut self, key: Option<&[u8]>, time: i64, late_at: i64) -> bool {
        let event = Event::decode(&mut &self.task.pending.event[..]);
        let Some(input) = event.and_then(|event| self.task.description.inputs.get(event.input as usize)) else {
            return false;
        };
        let (key, is_timed) = (key.filter(|_| input.role != Role::Broadcast), input.watermark_delay_ms.is_some());
        let timing = Timing { event_time: is_timed.then_some(time), late_at: input.windowed.then_some(late_at) };
        match check_key(key.unwrap_or_default()) {
            _ if self.task.pending.stage != Stage::Unjudged => self.note_failure("it admitted what is no new record"),
            _ if is_timed && !is_time(time) => self.note_failure("it has no event time"),
            verdict => verdict.unwrap_or_else(|reason| self.note_failure(&reason)),
        }
        if self.task.pending.failure.is_some() || self.task.pending.stage != Stage::Unjudged {
            return false;
        }
        self.task.pending.stage = Stage::Gone;
        if !self.judge(Ok(timing)) {
            return false;
        }
        let time = timing.event_time.unwrap_or(NO_TIME);
        if let Some(owner) = key.and_then(|key| self.step.remote_owner(key_hash(key))) {
            let bytes = std::mem::take(&mut self.task.pending.event);
            if let Some(event) = Event::decode(&mut &bytes[..]) {
                self.task.send(owner, &Event { kind: Kind::Regrouped, key, time, ..event }, self.step);
            }
            self.task.pending.event = bytes;
            return false;
        }
        let pending = &mut self.task.pending;
        pending.key.extend_from_slice(key.unwrap_or_default());
        (pending.stage, pending.scope.has_key, pending.time) = (Stage::Open, key.is_some(), time);
        true
    }

    fn fail(&mut self, reason: &str) {
        self.note_failure(reason);
    }

    fn get(&mut self, state: u32, entry: &[u8], value: &mut Vec<u8>) -> bool {
        self.at_state((state, entry), false, |call, place, _| {
            let stored = call.task.store.get(&call.step.state, place)?;
            let live = stored.as_deref().and_then(|stored| keys::live(stored, call.step.now()));
            value.clear();
            Ok(live.map(|live| value.extend_from_slice(live)).is_some())
        })
    }

    fn scan(&mut self, state: u32, after: Option<&[u8]>, page: &mut Vec<u8>) {
        page.clear();
        self.at_state((state, after.unwrap_or_default()), false, |call, from, _| {
            let prefix = from.len() - after.map_or(0, <[u8]>::len);
            let (end, now) = (keys::end_of(&from[..prefix]), call.step.now());
            from.extend(after.map(|_| 0));
            loop {
                let found = call.task.store.scan(&mut call.step.state, from, &end, PAGE_ENTRIES)?;
                for (place, value) in found.iter().filter_map(|(place, it)| Some((place, keys::live(it, now)?))) {
                    if page.len() < MAX_PART_BYTES {
                        put_field(page, Some(&place[prefix..]));
                        put_field(page, Some(value));
                    }
                }
                match found.get(PAGE_ENTRIES - 1).filter(|_| page.is_empty()) {
                    Some((last, _)) => *from = [last, &[0][..]].concat(),
                    None => return Ok(()),
                }
            }
        })
    }

    fn put(&mut self, state: u32, entry: &[u8], value: Option<&[u8]>) {
        self.at_state((state, entry), true, |call, place, (is_list, ttl)| {
            if !call.spend(Some(place), value) {
                return Ok(());
            }
            let (task, state) = (&mut *call.task, &call.step.state);
            let Some(value) = value else { return task.store.put(state, place, None) };
            let expires_at = ttl.map(|ttl| call.step.now().saturating_add(ttl));
            expires_at.into_iter().for_each(|time| task.sweeper.note(time));
            let stored = Bytes::from(keys::stored(value, expires_at));
            if !is_list {
                return task.store.put(state, place, Some(stored));
            }
            // The key includes the shard, so that list items from two tasks cannot collide when a rescale merges them.
            task.notes.serial += 1;
            place.truncate(place.len() - entry.len());
            place.extend(task.notes.serial.to_be_bytes().into_iter().chain(call.step.shard().0.to_be_bytes()));
            task.store.add(state, place, stored)
        })
    }

    fn clear(&mut self, state: u32) {
        let is_value = |state: &StateDescription| state.kind == Default::default();
        if self.task.description.state.get(state as usize).is_some_and(is_value) {
            return self.put(state, &[], None);
        }
        self.at_state((state, &[]), true, |call, from, _| {
            let end = keys::end_of(from);
            loop {
                let found = call.task.store.scan(&mut call.step.state, from, &end, PAGE_ENTRIES)?;
                let next = found.get(PAGE_ENTRIES - 1).map(|(last, _)| last.to_vec());
                for entry in found {
                    if !call.spend(Some(&entry.0), None) {
                        return Ok(());
                    }
                    call.task.store.remove(&call.step.state, entry)?;
                }
                let Some(next) = next else { return Ok(()) };
                *from = next;
            }
        })
    }

    fn timer(&mut self, by_clock: bool, time: i64, is_set: bool) {
        let scope = self.task.pending.scope;
        self.task.pending.size += self.task.pending.key.len();
        if !self.allows(scope.may_set_timer(by_clock, &self.task.description)) || !self.spend(None, None) {
            return;
        }
        let (task, state) = (&mut *self.task, &self.step.state);
        let outcome = match is_set {
            false => task.store.put(state, &keys::timer(by_clock, time, &task.pending.key), None),
            // At the end of input, a timer that sets another timer would keep the job from ever finishing.
            true if scope.is_timer() && task.watermark == END => Ok(()),
            true => task.timers[usize::from(by_clock)].set(&mut task.store, state, time, &task.pending.key),
        };
        self.or_stop(outcome)
    }

    fn emit(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let is_declared = output as usize <= self.task.description.side_outputs.len();
        if self.allows(is_declared.then_some(()).ok_or("it wrote to an output that it has not declared")) {
            self.hold(Destination::Output(output), key, value);
        }
    }

    fn forward(&mut self, key: &[u8], value: &[u8]) {
        if self.allows(self.task.pending.scope.may_forward()) && self.allows(check_key(key)) {
            // Each forwarded event carries a copy of the source record's key, so that counts too.
            let record_key = Event::decode(&mut &self.task.pending.event[..]).and_then(|event| event.record_key);
            self.task.pending.size += record_key.map_or(0, <[u8]>::len);
            self.hold(Destination::Key, Some(key), Some(value));
        }
    }

    fn log(&mut self, level: u32, text: &str) {
        let ((second, lines), now) = (self.task.logged, self.step.now() / 1000);
        self.task.logged = (now, if second == now { lines.saturating_add(1) } else { 1 });
        if self.task.logged.1 <= LOG_LINES_PER_SECOND {
            let (job, text) = (self.step.job_name(), shorten_reason(text).escape_debug().to_string());
            match level {
                0 => tracing::debug!(job, "{text}"),
                1 => tracing::info!(job, "{text}"),
                2 => tracing::warn!(job, "{text}"),
                _ => tracing::error!(job, "{text}"),
            }
        }
    }

    fn count(&mut self, name: &str, by: i64) {
        let verdict = match self.task.metrics.len() {
            _ if self.task.metrics.contains(name) => Ok(()),
            MAX_METRICS.. => Err(format!("it has more than {MAX_METRICS} metrics")),
            _ => check_name(name).map(|()| _ = self.task.metrics.insert(name.to_owned())),
        };
        if self.allows(verdict) && !self.is_copy() && self.spend(None, None) {
            let (store, state, place) = (&mut self.task.store, &self.step.state, [&[METRIC], name.as_bytes()].concat());
            let counted = store.get(state, &place).and_then(|before| {
                let total = before.map_or(0, |before| keys::metric(&before)).saturating_add(by);
                store.put(state, &place, Some(Bytes::copy_from_slice(&total.to_le_bytes())))
            });
            self.or_stop(counted)
        }
    }

    fn random(&mut self) -> u64 {
        self.task.draws = self.task.draws.wrapping_add(1);
        scramble(self.task.draws)
    }
}

//! The host calls that a processor can make while it handles an event. All of their arguments are untrusted.

use logmill_processor::interface::{Event, Host, Kind, NO_TIME, Role, StateKind, scramble};
use logmill_runtime::Timing;
use logmill_types::time::{END, is_time};
use logmill_types::units::shorten_reason;

use super::checks::{A_KEY, BYTES_PER_WRITE, MAX_EVENT_BYTES, over};
use super::{Call, Destination, Stage};
use crate::state::Address;
use crate::state::keys::MAX_KEY_BYTES;

const LOG_LINES_PER_SECOND: u32 = 10;

impl Call<'_, '_, '_, '_> {
    #[inline]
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
        let Some(input) = self.task.description.inputs.get(self.task.pending.input as usize) else { return false };
        let (key, is_timed) = (key.filter(|_| input.role != Role::Broadcast), input.watermark_delay_ms.is_some());
        let timing = Timing { event_time: is_timed.then_some(time), late_at: input.windowed.then_some(late_at) };
        match key.map_or(0, <[u8]>::len) {
            _ if self.task.pending.stage != Stage::Unjudged => self.note_failure("it admitted what is no new record"),
            _ if is_timed && !is_time(time) => self.note_failure("it has no event time"),
            ..=MAX_KEY_BYTES => {}
            _ => self.note_failure(&over(A_KEY, MAX_KEY_BYTES)),
        }
        if self.task.pending.failure.is_some() || self.task.pending.stage != Stage::Unjudged {
            return false;
        }
        self.task.pending.stage = Stage::Gone;
        if !self.judge(Ok(timing)) {
            return false;
        }
        let time = timing.event_time.unwrap_or(NO_TIME);
        self.task.pending.set_key(key);
        if let Some(owner) = key.and_then(|_| self.step.remote_owner(self.task.pending.key_hash)) {
            let sent = self.with_event(|call, event| {
                call.task.send(owner, &Event { kind: Kind::Regrouped, key, time, ..event }, call.step);
                Ok(())
            });
            self.or_stop(sent);
            return false;
        }
        (self.task.pending.stage, self.task.pending.time) = (Stage::Open, time);
        true
    }

    fn fail(&mut self, reason: &str) {
        self.note_failure(reason);
    }

    fn get(&mut self, state: u32, entry: &[u8], value: &mut Vec<u8>) -> bool {
        if !self.may_use(state, entry, false) {
            return false;
        }
        let task = &mut *self.task;
        let at = Address { state: &task.description.state[state as usize], key: &task.pending.key, entry };
        let outcome = task.state.entries.get(at, value, &self.step.state, self.step.now());
        self.or_stop(outcome)
    }

    fn scan(&mut self, state: u32, after: Option<&[u8]>, page: &mut Vec<u8>) {
        page.clear();
        let entry = after.unwrap_or_default();
        if !self.may_use(state, entry, false) {
            return;
        }
        let task = &mut *self.task;
        let at = Address { state: &task.description.state[state as usize], key: &task.pending.key, entry };
        let outcome = task.state.entries.scan(at, after.is_some(), page, &self.step.state, self.step.now());
        self.or_stop(outcome)
    }

    fn put(&mut self, state: u32, entry: &[u8], value: Option<&[u8]>) {
        if !self.may_use(state, entry, true) || !self.spend(Some(entry), value) {
            return;
        }
        let (task, mut item) = (&mut *self.task, [0; 12]);
        let mut at = Address { state: &task.description.state[state as usize], key: &task.pending.key, entry };
        task.pending.size += at.state.name.len();
        let expires_at = value.and(at.state.ttl_ms).map(|ttl| self.step.now().saturating_add(ttl));
        expires_at.into_iter().for_each(|time| task.sweeper.note(time));
        if at.state.kind.is_list() && value.is_some() {
            // The name includes the shard, so that list items from two tasks cannot collide when a rescale merges them.
            task.notes.serial += 1;
            item[..8].copy_from_slice(&task.notes.serial.to_be_bytes());
            item[8..].copy_from_slice(&self.step.shard().0.to_be_bytes());
            at.entry = &item;
        }
        let outcome = task.state.entries.put(at, value, expires_at, &self.step.state);
        self.or_stop(outcome)
    }

    fn clear(&mut self, state: u32) {
        if self.task.description.state.get(state as usize).is_some_and(|state| state.kind == StateKind::Value) {
            return self.put(state, &[], None);
        }
        if !self.may_use(state, &[], true) {
            return;
        }
        let task = &mut *self.task;
        let at = Address { state: &task.description.state[state as usize], key: &task.pending.key, entry: &[] };
        let outcome = task.state.entries.clear(at, &self.step.state, |entry_length| {
            task.pending.size += BYTES_PER_WRITE + entry_length;
            task.pending.size <= MAX_EVENT_BYTES
        });
        self.or_stop(outcome);
        self.spend(None, None);
    }

    fn timer(&mut self, by_clock: bool, time: i64, is_set: bool) {
        let scope = self.task.pending.scope;
        self.task.pending.size += self.task.pending.key.len();
        // At the end of input, a timer that sets another timer would keep the job from ever finishing.
        let is_ignored = is_set && scope.is_timer() && self.task.watermark == END;
        if self.allows(scope.may_set_timer(by_clock, &self.task.description)) && self.spend(None, None) && !is_ignored {
            self.task.pending.timers.push((by_clock, time, is_set));
        }
    }

    fn emit(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let is_declared = output as usize <= self.task.description.side_outputs.len();
        if self.allows(is_declared.then_some(()).ok_or("it wrote to an output that it has not declared")) {
            self.hold(Destination::Output(output), key, value);
        }
    }

    fn forward(&mut self, key: &[u8], value: &[u8]) {
        if self.allows(self.task.pending.scope.may_forward()) && self.fits(A_KEY, key.len(), MAX_KEY_BYTES) {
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
        let metric = self.task.state.metrics.number(name);
        if self.allows(metric.as_ref().map(drop).map_err(String::as_str)) && self.spend(None, None) {
            self.task.pending.counts.extend(metric.map(|metric| (metric, by)));
        }
    }

    fn random(&mut self) -> u64 {
        self.task.draws = self.task.draws.wrapping_add(1);
        scramble(self.task.draws)
    }
}

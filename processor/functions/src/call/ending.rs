//! Ends an event: commits its buffered effects to the step, or undoes it and rejects it.

use logmill_engine::Stop;
use logmill_processor::interface::rules::EventScope;
use logmill_processor::interface::{Event, Kind, Role};
use logmill_runtime::{Source, Timing};
use logmill_types::batch::NewRecord;
use logmill_types::partitioner::key_hash;
use logmill_types::time::format_time;

use super::{Call, Destination, Feed, Stage, decode};

impl Call<'_, '_, '_, '_> {
    pub(super) fn end_event(&mut self) -> Result<(), Stop> {
        match (std::mem::take(&mut self.task.pending.stage), self.task.pending.failure.take()) {
            (Stage::Open, None) => self.commit()?,
            (Stage::Open, Some(reason)) => self.with_event(|call, event| call.discard(event, &reason))?,
            (Stage::Unjudged, failure) => {
                let is_skipped = self.judge(failure.as_deref().map_or(Ok(Timing::default()), Err));
                is_skipped.then(|| self.step.settle());
            }
            _ => {}
        }
        let pending = &mut self.task.pending;
        pending.largest = pending.largest.max(pending.size + pending.event.len());
        pending.written.clear();
        pending.bytes.clear();
        pending.timers.clear();
        pending.counts.clear();
        Ok(())
    }

    /// Decodes the current event again. Only the rarer paths need more of it than `Pending` has.
    pub(super) fn with_event(&mut self, work: impl FnOnce(&mut Self, Event) -> Result<(), Stop>) -> Result<(), Stop> {
        let bytes = std::mem::take(&mut self.task.pending.event);
        let outcome = work(self, decode(&mut &bytes[..])?);
        self.task.pending.event = bytes;
        outcome
    }

    /// Whether the current event is a copy of a broadcast record that another task read.
    pub(super) fn is_copy(&self) -> bool {
        let EventScope { kind, role, .. } = self.task.pending.scope;
        (kind, role) == (Kind::Regrouped, Role::Broadcast)
    }

    fn key_group(&self) -> u32 {
        let pending = &self.task.pending;
        if pending.scope.has_key { self.step.key_group(pending.key_hash) } else { pending.partition }
    }

    fn commit(&mut self) -> Result<(), Stop> {
        self.task.state.entries.keep();
        if self.is_copy() {
            return Ok(());
        }
        let (pending, state) = (&self.task.pending, &mut self.task.state);
        for &(by_clock, time, is_set) in &pending.timers {
            let timers = &mut state.timers[usize::from(by_clock)];
            match is_set {
                true => timers.set(time, &pending.key, &self.step.state)?,
                false => timers.cancel(time, &pending.key, &self.step.state)?,
            }
        }
        pending.counts.iter().for_each(|(metric, by)| state.metrics.add(*metric, *by));
        if matches!(pending.scope.kind, Kind::Record | Kind::Regrouped) {
            self.step.settle();
        }
        let (key_group, mut has_to_send) = (self.key_group(), self.task.pending.scope.role == Role::Broadcast);
        let pending = &self.task.pending;
        for (destination, key, value) in &pending.written {
            let [key, value] = [key, value].map(|span| span.clone().map(|span| &pending.bytes[span]));
            match *destination {
                Destination::Output(0) => self.step.write(key_group, key, value)?,
                Destination::Output(side) => self.step.write_aside(side as usize - 1, key_group, key, value),
                Destination::Key => has_to_send = true,
            }
        }
        if has_to_send { self.with_event(Self::send_on) } else { Ok(()) }
    }

    /// Sends the copies of a broadcast record, and what the event has forwarded.
    fn send_on(&mut self, event: Event) -> Result<(), Stop> {
        if self.task.pending.scope.role == Role::Broadcast {
            for receiver in self.step.other_tasks() {
                self.task.send(receiver, &Event { kind: Kind::Regrouped, ..event }, self.step);
            }
        }
        let (time, bytes) = (self.task.pending.time, std::mem::take(&mut self.task.pending.bytes));
        for at in 0..self.task.pending.written.len() {
            let (Destination::Key, key, value) = self.task.pending.written[at].clone() else { continue };
            let [key, value] = [key, value].map(|span| span.map(|span| &bytes[span]));
            let forwarded = Event { kind: Kind::Forwarded, time, key, value, headers: &[], ..event };
            match self.step.remote_owner(key_hash(key.unwrap_or_default())) {
                Some(owner) => self.task.send(owner, &forwarded, self.step),
                None => forwarded.encode(self.task.forwarded.push_back_mut(Vec::with_capacity(forwarded.size()))),
            }
        }
        self.task.pending.bytes = bytes;
        Ok(())
    }

    #[cold]
    fn discard(&mut self, event: Event, reason: &str) -> Result<(), Stop> {
        self.task.state.entries.undo(&self.step.state)?;
        let (key_group, key) = (self.key_group(), &self.task.pending.key);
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

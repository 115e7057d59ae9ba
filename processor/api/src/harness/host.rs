//! A host that keeps everything in memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Written;
use crate::interface::rules::EventScope;
use crate::interface::{Description, END_OF_TIME, Event, Host, Kind, NO_TIME, Role, StateDescription, put_field};

/// 2025-01-01T00:00:00Z.
const START: i64 = 1_735_689_600_000;

/// The address of a state entry: its key, the index of the state, and the entry.
type Place = (Vec<u8>, u32, Vec<u8>);

/// Everything that is rolled back when an event fails.
#[derive(Clone, Default)]
pub(super) struct Data {
    /// Each value with its expiry time.
    state: BTreeMap<Place, (Vec<u8>, i64)>,
    /// Each timer as whether it is a processing-time timer, its time and its key.
    timers: BTreeSet<(bool, i64, Vec<u8>)>,
    queued: VecDeque<Vec<u8>>,
    pub written: Vec<(u32, Written)>,
    pub metrics: BTreeMap<String, i64>,
}

#[derive(Default)]
pub(super) struct Partition {
    pub end: u64,
    watermark: Option<i64>,
}

#[derive(Default)]
struct Open {
    event: Vec<u8>,
    scope: EventScope,
    key: Vec<u8>,
    time: i64,
    before: Data,
    failure: Option<String>,
}

pub(super) struct MemoryHost {
    pub description: Description,
    pub data: Data,
    pub partitions: BTreeMap<usize, Partition>,
    /// A lower bound on every partition's watermark.
    pub floor: i64,
    pub now: i64,
    pub late: u64,
    pub log: Vec<String>,
    pub failures: Vec<String>,
    open: Open,
    /// Numbers the items of lists, and seeds the random numbers.
    serial: u64,
}

impl Default for MemoryHost {
    fn default() -> Self {
        let (description, data, partitions, log, failures, open) = Default::default();
        Self { description, data, partitions, floor: NO_TIME, now: START, late: 0, log, failures, open, serial: 0 }
    }
}

impl MemoryHost {
    pub fn queue(&mut self, event: Event) {
        let mut bytes = Vec::new();
        event.encode(&mut bytes);
        self.data.queued.push_back(bytes);
    }

    pub fn live_entries(&self) -> impl Iterator<Item = (&Place, &[u8])> {
        let live = self.data.state.iter().filter(|(_, (_, expires_at))| *expires_at > self.now);
        live.map(|(place, (value, _))| (place, &value[..]))
    }

    fn watermark_of(&self, input: usize) -> i64 {
        self.partitions.get(&input).and_then(|partition| partition.watermark).unwrap_or(NO_TIME).max(self.floor)
    }

    fn watermark(&self) -> i64 {
        let timed = self.description.inputs.iter().enumerate().filter(|(_, input)| input.watermark_delay_ms.is_some());
        timed.map(|(at, _)| self.watermark_of(at)).min().unwrap_or(self.floor)
    }

    fn queue_due_timer(&mut self) {
        let (watermark, now) = (self.watermark(), self.now);
        let is_due = |(by_clock, time, _): &&(bool, i64, _)| {
            watermark == END_OF_TIME || if *by_clock { *time <= now } else { *time < watermark }
        };
        let Some(timer) = self.data.timers.iter().find(is_due).cloned() else { return };
        self.data.timers.remove(&timer);
        let (by_clock, time, key) = timer;
        let kind = if by_clock { Kind::ClockTimer } else { Kind::EventTimer };
        self.queue(Event { kind, time, key: Some(&key), ..Default::default() });
    }

    fn allows(&mut self, verdict: Result<(), &str>) -> bool {
        verdict.inspect_err(|reason| self.fail(reason)).is_ok()
    }

    /// Returns the key that the state is stored under and its declaration, if the event may use that state.
    fn reach(&mut self, state: u32, changes_it: bool) -> Option<(Vec<u8>, StateDescription)> {
        let state = self.description.state[state as usize].clone();
        let key = if state.kind.is_keyed() { self.open.key.clone() } else { Vec::new() };
        self.allows(self.open.scope.may_use(state.kind, changes_it)).then_some((key, state))
    }
}

impl Host for MemoryHost {
    fn next(&mut self, bytes: &mut Vec<u8>) -> bool {
        let ended = std::mem::take(&mut self.open);
        if let Some(reason) = ended.failure {
            self.data = ended.before;
            self.failures.push(reason);
        }
        if self.data.queued.is_empty() {
            self.queue_due_timer();
        }
        let Some(queued) = self.data.queued.pop_front() else { return false };
        let event = Event::decode(&mut &queued[..]).expect("it was encoded here");
        bytes.clear();
        Event { watermark: self.watermark(), now: self.now, ..event }.encode(bytes);
        let input = self.description.inputs.get(event.input as usize).filter(|_| event.kind == Kind::Record);
        let role = input.map_or(Role::Stream, |input| input.role);
        let scope = EventScope { kind: event.kind, role, has_key: event.key.is_some() };
        let key = event.key.unwrap_or_default().to_vec();
        self.open = Open { scope, key, time: event.time, before: self.data.clone(), failure: None, event: queued };
        true
    }

    fn describe(&mut self, description: &[u8]) {
        self.description = serde_json::from_slice(description).expect("this crate wrote it");
    }

    fn admit(&mut self, key: Option<&[u8]>, time: i64, late_at: i64) -> bool {
        let at = Event::decode(&mut &self.open.event[..]).map_or(0, |event| event.input as usize);
        let (input, watermark) = (&self.description.inputs[at], self.watermark_of(at));
        if let Some(delay) = input.watermark_delay_ms {
            self.partitions.entry(at).or_default().watermark = Some(watermark.max(time.saturating_sub(delay)));
            if if input.windowed { late_at <= watermark } else { time < watermark } {
                self.late += 1;
                return false;
            }
        }
        (self.open.scope.has_key, self.open.time) = (key.is_some(), time);
        self.open.key = key.unwrap_or_default().to_vec();
        true
    }

    fn fail(&mut self, reason: &str) {
        self.open.failure.get_or_insert_with(|| reason.to_owned());
    }

    fn get(&mut self, state: u32, entry: &[u8], value: &mut Vec<u8>) -> bool {
        let found = self.reach(state, false).and_then(|(key, _)| self.data.state.get(&(key, state, entry.to_vec())));
        found.filter(|(_, expires_at)| *expires_at > self.now).map(|(found, _)| value.clone_from(found)).is_some()
    }

    fn scan(&mut self, state: u32, after: Option<&[u8]>, page: &mut Vec<u8>) {
        page.clear();
        let Some((key, _)) = self.reach(state, false) else { return };
        for ((owner, own, entry), value) in self.live_entries() {
            if (owner, *own) == (&key, state) && Some(&entry[..]) > after {
                put_field(page, Some(entry));
                put_field(page, Some(value));
            }
        }
    }

    fn put(&mut self, state: u32, entry: &[u8], value: Option<&[u8]>) {
        let Some((key, declared)) = self.reach(state, true) else { return };
        let Some(value) = value else { return drop(self.data.state.remove(&(key, state, entry.to_vec()))) };
        self.serial += 1;
        let entry = if declared.kind.is_list() { self.serial.to_be_bytes().to_vec() } else { entry.to_vec() };
        let expires_at = declared.ttl_ms.map_or(i64::MAX, |ttl| self.now.saturating_add(ttl));
        self.data.state.insert((key, state, entry), (value.to_vec(), expires_at));
    }

    fn clear(&mut self, state: u32) {
        let Some((key, _)) = self.reach(state, true) else { return };
        self.data.state.retain(|(owner, own, _), _| (owner, *own) != (&key, state));
    }

    fn timer(&mut self, by_clock: bool, time: i64, is_set: bool) {
        let timer = (by_clock, time, self.open.key.clone());
        if !self.allows(self.open.scope.may_set_timer(by_clock, &self.description)) {
        } else if !is_set {
            self.data.timers.remove(&timer);
        } else if !(self.open.scope.is_timer() && self.watermark() == END_OF_TIME) {
            self.data.timers.insert(timer);
        }
    }

    fn emit(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let key = key.map(|key| String::from_utf8_lossy(key).into_owned());
        self.data.written.push((output, Written { key, value: value.map(<[u8]>::to_vec) }));
    }

    fn forward(&mut self, key: &[u8], value: &[u8]) {
        if self.allows(self.open.scope.may_forward()) {
            let (bytes, time) = (self.open.event.clone(), self.open.time);
            let record = Event::decode(&mut &bytes[..]).expect("it was encoded here");
            self.queue(Event { kind: Kind::Forwarded, time, key: Some(key), value: Some(value), ..record });
        }
    }

    fn log(&mut self, _: u32, text: &str) {
        self.log.push(text.to_owned());
    }

    fn count(&mut self, name: &str, by: i64) {
        let total = self.data.metrics.entry(name.to_owned()).or_default();
        *total = total.saturating_add(by);
    }

    fn random(&mut self) -> u64 {
        self.serial += 1;
        crate::interface::scramble(self.serial)
    }
}

//! Version 1 of the interface between a function and its host, used both natively and through Wasm. It is specified in
//! `docs/host-interface.md`.

use serde::{Deserialize, Serialize};

use crate::encoding;

/// The module that a Wasm function imports from. Its name is the interface's version.
pub const IMPORT_MODULE: &str = "logmill_v1";
pub const PROCESS_EXPORT: &str = "logmill_process";
pub const SCALAR_EXPORT_PREFIX: &str = "logmill_scalar_";

pub const NO_TIME: i64 = i64::MIN;
/// The watermark once `job finish` has ended all input.
pub const END_OF_TIME: i64 = i64::MAX;

/// The calls that a function makes to its host. A call that breaks a rule fails the current event, as `fail` does.
pub trait Host {
    /// Ends the current event and writes the next into `event`. Returns false at the end of the batch.
    fn next(&mut self, event: &mut Vec<u8>) -> bool;
    /// Answers [`Kind::Open`] with a [`Description`] as JSON.
    fn describe(&mut self, description: &[u8]);
    /// Answers `Kind::Record`. Returns false if the record is late, rejected, or belongs to another task.
    fn admit(&mut self, key: Option<&[u8]>, time: i64, late_at: i64) -> bool;
    /// Fails the current event and undoes all its effects.
    fn fail(&mut self, reason: &str);
    fn get(&mut self, state: u32, entry: &[u8], value: &mut Vec<u8>) -> bool;
    /// Fills `page` with entries that follow `after`, each as two `put_field` fields. It is empty if there are no more.
    fn scan(&mut self, state: u32, after: Option<&[u8]>, page: &mut Vec<u8>);
    /// Writes an entry, or deletes it if `value` is `None`. A list appends the value and ignores `entry`.
    fn put(&mut self, state: u32, entry: &[u8], value: Option<&[u8]>);
    fn clear(&mut self, state: u32);
    fn timer(&mut self, by_clock: bool, time: i64, is_set: bool);
    /// Output 0 is the main one, and the side outputs follow.
    fn emit(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>);
    fn forward(&mut self, key: &[u8], value: &[u8]);
    fn log(&mut self, level: u32, text: &str);
    fn count(&mut self, name: &str, by: i64);
    fn random(&mut self) -> u64;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Open = 1,
    /// A record that has been read but not yet admitted.
    Record,
    /// A record that another task admitted, whose key this task owns.
    Regrouped,
    Forwarded,
    EventTimer,
    ClockTimer,
    /// A call of a scalar function.
    Call,
}

/// The size of the numbers with which an encoded event begins.
const NUMBERS_BYTES: usize = 3 * 4 + 5 * 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event<'a> {
    pub kind: Kind,
    pub input: u32,
    pub partition: u32,
    pub offset: u64,
    pub timestamp: i64,
    /// A record's event time, or the time that a timer was set for.
    pub time: i64,
    pub watermark: i64,
    pub now: i64,
    /// The key whose state the event works on.
    pub key: Option<&'a [u8]>,
    pub record_key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Alternating header names and values, each written by `put_field`.
    pub headers: &'a [u8],
}

#[inline]
pub fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    out.extend_from_slice(&field.map_or(-1, |bytes| bytes.len() as i32).to_le_bytes());
    // Some processors take a slow path to copy from an empty slice, whose address is not in real memory.
    if let Some(bytes @ [_, ..]) = field {
        out.extend_from_slice(bytes);
    }
}

#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Reads a field that `put_field` wrote. Returns `None` if the bytes end too soon.
#[inline(always)]
pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(i32::from_le_bytes(take(bytes)?)) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

impl<'a> Event<'a> {
    /// The length of its encoding.
    pub fn size(&self) -> usize {
        let fields = [self.key, self.record_key, self.value, Some(self.headers)];
        NUMBERS_BYTES + fields.into_iter().map(|field| 4 + field.map_or(0, <[u8]>::len)).sum::<usize>()
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut numbers = [0; NUMBERS_BYTES];
        let (narrow, wide) = numbers.split_at_mut(3 * 4);
        narrow.copy_from_slice([self.kind as u32, self.input, self.partition].map(u32::to_le_bytes).as_flattened());
        let times = [self.offset as i64, self.timestamp, self.time, self.watermark, self.now];
        wide.copy_from_slice(times.map(i64::to_le_bytes).as_flattened());
        out.extend_from_slice(&numbers);
        put_field(out, self.key);
        put_field(out, self.record_key);
        put_field(out, self.value);
        put_field(out, Some(self.headers));
    }

    /// Decodes an event from the front of `bytes`, and advances past it.
    #[inline(always)]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        use Kind::*;
        const KINDS: &[Kind] = &[Open, Record, Regrouped, Forwarded, EventTimer, ClockTimer, Call];
        Some(Self {
            kind: *KINDS.get((u32::from_le_bytes(take(bytes)?) as usize).checked_sub(1)?)?,
            input: u32::from_le_bytes(take(bytes)?),
            partition: u32::from_le_bytes(take(bytes)?),
            offset: u64::from_le_bytes(take(bytes)?),
            timestamp: i64::from_le_bytes(take(bytes)?),
            time: i64::from_le_bytes(take(bytes)?),
            watermark: i64::from_le_bytes(take(bytes)?),
            now: i64::from_le_bytes(take(bytes)?),
            key: take_field(bytes)?,
            record_key: take_field(bytes)?,
            value: take_field(bytes)?,
            headers: take_field(bytes)??,
        })
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || Some((str::from_utf8(take_field(&mut rest)??).ok()?, take_field(&mut rest)?)))
    }
}

/// What a processor declares when it is opened. Host calls refer to inputs, states and outputs by index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Description {
    pub inputs: Vec<InputDescription>,
    pub state: Vec<StateDescription>,
    pub side_outputs: Vec<String>,
    /// The names of the settings that the processor has asked for.
    pub config: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InputDescription {
    pub name: String,
    pub role: Role,
    /// Present if the input's records have event times.
    pub watermark_delay_ms: Option<i64>,
    /// Whether each record supplies the watermark at which it becomes late.
    pub windowed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Stream,
    Table,
    Broadcast,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StateDescription {
    pub name: String,
    pub kind: StateKind,
    pub ttl_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StateKind {
    #[default]
    Value,
    List,
    Map,
    /// One list per task.
    Task,
    /// A map of which every task has a copy.
    Broadcast,
}

impl StateKind {
    pub fn is_keyed(self) -> bool {
        !matches!(self, Self::Task | Self::Broadcast)
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::Task)
    }
}

/// The rules for what an event may do. The node and the test harness share them.
pub mod rules {
    use super::{Description, Kind, Role, StateKind};

    const NO_KEY: &str = "the record has no key, so it has no keyed state and no timers";

    /// The properties of the current event that the rules depend on.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct EventScope {
        pub kind: Kind,
        pub role: Role,
        pub has_key: bool,
    }

    impl EventScope {
        pub fn may_use(self, state: StateKind, changes_it: bool) -> Result<(), &'static str> {
            match state {
                _ if state.is_keyed() && !self.has_key => Err(NO_KEY),
                StateKind::Broadcast if changes_it && self.role != Role::Broadcast => {
                    Err("only a record of a broadcast input may change broadcast state")
                }
                _ => Ok(()),
            }
        }

        pub fn may_set_timer(self, by_clock: bool, description: &Description) -> Result<(), &'static str> {
            if !by_clock && description.inputs.iter().all(|input| input.watermark_delay_ms.is_none()) {
                return Err("no input has an event time, so an event-time timer would never fire");
            }
            if self.has_key { Ok(()) } else { Err(NO_KEY) }
        }

        pub fn may_forward(self) -> Result<(), &'static str> {
            let is_as_read = self.kind == Kind::Record && self.role == Role::Stream && !self.has_key;
            if is_as_read { Ok(()) } else { Err("only a record of an input that is declared `unkeyed` may forward") }
        }

        pub fn is_timer(self) -> bool {
            matches!(self.kind, Kind::EventTimer | Kind::ClockTimer)
        }
    }
}

/// SplitMix64: consecutive numbers give bits that look unrelated.
pub fn scramble(number: u64) -> u64 {
    let bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Adds an entry to the JSON object that shows a key's state, or the broadcast state.
pub fn show_state(
    shown: &mut serde_json::Map<String, serde_json::Value>,
    (name, kind): (&str, StateKind),
    entry: &[u8],
    value: &[u8],
) {
    use serde_json::Value;
    let (place, value) = (shown.entry(name).or_insert(Value::Null), encoding::show(value));
    match (kind, &mut *place) {
        (StateKind::Value, _) => *place = value,
        (StateKind::List | StateKind::Task, Value::Array(items)) => items.push(value),
        (StateKind::List | StateKind::Task, _) => *place = vec![value].into(),
        (StateKind::Map | StateKind::Broadcast, _) => {
            let entry = encoding::show(entry);
            let name = entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
            if !place.is_object() {
                *place = Value::Null;
            }
            place[name] = value;
        }
    }
}

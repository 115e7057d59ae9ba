//! Version 1 of what a function and its host say to each other, natively or through Wasm. `docs/host-interface.md`
//! is its specification.

use serde::{Deserialize, Serialize};

/// The module that a Wasm function imports from. Its name is the interface's version.
pub const IMPORT_MODULE: &str = "logmill_v1";
pub const PROCESS_EXPORT: &str = "logmill_process";
pub const SCALAR_EXPORT_PREFIX: &str = "logmill_scalar_";

pub const NO_TIME: i64 = i64::MIN;
/// The watermark once `job finish` has ended all input.
pub const END_OF_TIME: i64 = i64::MAX;

/// A call that breaks a rule fails its event, as [`Host::fail`] does.
pub trait Host {
    /// Ends the open event, and puts the next in `event`. False if the batch has no more.
    fn next(&mut self, event: &mut Vec<u8>) -> bool;
    /// Answers [`Kind::Open`] with a [`Description`] as JSON.
    fn describe(&mut self, description: &[u8]);
    /// Answers [`Kind::Record`]. False if it is late, rejected, or another task's to process.
    fn admit(&mut self, key: Option<&[u8]>, time: i64, late_at: i64) -> bool;
    /// Undoes all that the open event has done.
    fn fail(&mut self, reason: &str);
    fn get(&mut self, state: u32, entry: &[u8], value: &mut Vec<u8>) -> bool;
    /// Some entries after the given one, each as two [`put_field`]s. None if there are no more.
    fn scan(&mut self, state: u32, after: Option<&[u8]>, page: &mut Vec<u8>);
    /// `None` deletes. A list takes the value at its end, whatever `entry` is.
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
    /// As it is read. It has yet to be admitted.
    Record,
    /// Admitted by another task, under a key of this one's.
    Regrouped,
    Forwarded,
    EventTimer,
    ClockTimer,
    /// Of a scalar function.
    Call,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event<'a> {
    pub kind: Kind,
    pub input: u32,
    pub partition: u32,
    pub offset: u64,
    pub timestamp: i64,
    /// A record's event time, or a timer's own.
    pub time: i64,
    pub watermark: i64,
    pub now: i64,
    /// The one whose state it works on.
    pub key: Option<&'a [u8]>,
    pub record_key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Names and values in turn, each a [`put_field`].
    pub headers: &'a [u8],
}

pub fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    out.extend_from_slice(&field.map_or(-1, |bytes| bytes.len() as i32).to_le_bytes());
    out.extend_from_slice(field.unwrap_or_default());
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// `None` if the bytes end too soon.
pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(i32::from_le_bytes(take(bytes)?)) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

impl<'a> Event<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        for number in [self.kind as u32, self.input, self.partition] {
            out.extend_from_slice(&number.to_le_bytes());
        }
        for number in [self.offset as i64, self.timestamp, self.time, self.watermark, self.now] {
            out.extend_from_slice(&number.to_le_bytes());
        }
        for field in [self.key, self.record_key, self.value, Some(self.headers)] {
            put_field(out, field);
        }
    }

    /// Takes one from the front of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        use Kind::*;
        let kinds = [Open, Record, Regrouped, Forwarded, EventTimer, ClockTimer, Call];
        Some(Self {
            kind: *kinds.get((u32::from_le_bytes(take(bytes)?) as usize).checked_sub(1)?)?,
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

/// What a processor declares when it is opened. Calls name each part by its position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Description {
    pub inputs: Vec<InputDescription>,
    pub state: Vec<StateDescription>,
    pub side_outputs: Vec<String>,
    /// The settings that it has asked for.
    pub config: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InputDescription {
    pub name: String,
    pub role: Role,
    /// Present if its records have event times.
    pub watermark_delay_ms: Option<i64>,
    /// Each record says for itself from which watermark on it is late.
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
    /// A list of the task's.
    Task,
    /// A map that every task has.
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

/// Why an event may not do something. The node and the test harness both ask here.
pub mod rules {
    use super::{Description, Kind, Role, StateKind};

    const NO_KEY: &str = "the record has no key, so it has no keyed state and no timers";

    /// What is known of the open event.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Standing {
        pub kind: Kind,
        pub role: Role,
        pub has_key: bool,
    }

    impl Standing {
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
    let parse = |json| serde_json::from_slice(json).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(json)));
    let (place, value) = (shown.entry(name).or_insert(Value::Null), parse(value));
    match (kind, &mut *place) {
        (StateKind::Value, _) => *place = value,
        (StateKind::List | StateKind::Task, Value::Array(items)) => items.push(value),
        (StateKind::List | StateKind::Task, _) => *place = vec![value].into(),
        (StateKind::Map | StateKind::Broadcast, _) => {
            let entry = parse(entry);
            let name = entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
            if !place.is_object() {
                *place = Value::Null;
            }
            place[name] = value;
        }
    }
}

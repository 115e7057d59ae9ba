//! The key layout of a processor task's state. This is a stored format. The code calls a storage key a `place`.
//!
//! | first byte | then | value |
//! | --- | --- | --- |
//! | 0 | | [`Notes`] |
//! | 1, keyed state | the key's hash, length and bytes, and a state's part | [`stored`] |
//! | 2, task state, and 4, broadcast state | a state's part | [`stored`] |
//! | 3, a timer | 1 if it goes by the clock, its time, and the key's hash and bytes | empty |
//! | 5, an event that waits | its queue, a serial number, its task's shard, and the key's hash | the event |
//! | 6, a metric | its name | this task's share |
//!
//! A state's part is its name's length and bytes, its kind, and the entry. A list's entries are serial numbers.

use logmill_processor::interface::{StateDescription, StateKind};
use logmill_types::partitioner::key_hash;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

pub(crate) const NOTES: u8 = 0;
pub(crate) const KEYED: u8 = 1;
pub(crate) const TASK: u8 = 2;
pub(crate) const TIMER: u8 = 3;
pub(crate) const BROADCAST: u8 = 4;
pub(crate) const WAITING: u8 = 5;
pub(crate) const METRIC: u8 = 6;

/// The size limit for an event's key and for a key within map state.
pub(crate) const MAX_KEY_BYTES: usize = 16 << 10;

const KINDS: [StateKind; 5] =
    [StateKind::Value, StateKind::List, StateKind::Map, StateKind::Task, StateKind::Broadcast];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// The last serial number given to a list item or a waiting event.
    pub serial: u64,
    /// Whether every table and broadcast input has been read up to the end it had when the job began.
    pub is_loaded: bool,
    /// Whether any state may have a TTL.
    pub expires: bool,
}

pub(crate) fn put_key(out: &mut Vec<u8>, key: &[u8]) {
    out.push(KEYED);
    out.extend_from_slice(&key_hash(key).to_be_bytes());
    out.extend_from_slice(&(key.len() as u16).to_be_bytes());
    out.extend_from_slice(key);
}

/// Appends the key prefix that all entries of this state share.
pub(crate) fn put_state(out: &mut Vec<u8>, key: &[u8], state: &StateDescription) {
    match state.kind {
        StateKind::Task => out.push(TASK),
        StateKind::Broadcast => out.push(BROADCAST),
        _ => put_key(out, key),
    }
    out.push(state.name.len() as u8);
    out.extend_from_slice(state.name.as_bytes());
    out.push(state.kind as u8);
}

/// Parses a storage key into the state's name and kind, and the entry.
pub(crate) fn parse_state(place: &[u8]) -> Option<((&str, StateKind), &[u8])> {
    let mut rest = match place {
        [KEYED, _, _, _, _, high, low, rest @ ..] => rest.get(u16::from_be_bytes([*high, *low]).into()..)?,
        _ => place.get(1..)?,
    };
    let length = *rest.split_off_first()?;
    let name = str::from_utf8(rest.split_off(..usize::from(length))?).ok()?;
    Some(((name, *KINDS.get(usize::from(*rest.split_off_first()?))?), rest))
}

/// Returns the first key after all keys that start with `prefix`. The last byte of `prefix` must not be 255.
pub(crate) fn end_of(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    end.last_mut().into_iter().for_each(|last| *last += 1);
    end
}

pub(crate) fn timers_from(by_clock: bool, time: Millis) -> Vec<u8> {
    [&[TIMER, by_clock.into()][..], &(time ^ Millis::MIN).to_be_bytes()].concat()
}

pub(crate) fn timer(by_clock: bool, time: Millis, key: &[u8]) -> Vec<u8> {
    [&timers_from(by_clock, time)[..], &key_hash(key).to_be_bytes(), key].concat()
}

/// Parses a timer's storage key into its time and its key.
pub(crate) fn parse_timer(place: &[u8]) -> Option<(Millis, &[u8])> {
    Some((Millis::from_be_bytes(*place.get(2..)?.first_chunk()?) ^ Millis::MIN, place.get(14..)?))
}

/// Returns the hash of the key that the entry belongs to, or `None` if every task needs the entry.
pub(crate) fn hash(place: &[u8]) -> Option<u32> {
    let at = match *place.first()? {
        KEYED => 1,
        TIMER => 10,
        WAITING => 14,
        TASK | METRIC => return Some(key_hash(place)),
        _ => return None,
    };
    place.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// Encodes a stored value: 0 and the value, or 1, the expiry time and the value.
pub(crate) fn stored(value: &[u8], expires_at: Option<Millis>) -> Vec<u8> {
    match expires_at {
        None => [&[0], value].concat(),
        Some(time) => [&[1], &time.to_le_bytes()[..], value].concat(),
    }
}

pub(crate) fn expiry(stored: &[u8]) -> Option<Millis> {
    stored.strip_prefix(&[1])?.first_chunk().copied().map(Millis::from_le_bytes)
}

/// The value, unless it has expired.
pub(crate) fn live(stored: &[u8], now: Millis) -> Option<&[u8]> {
    match expiry(stored) {
        None => stored.get(1..),
        Some(time) => stored.get(9..).filter(|_| time > now),
    }
}

pub(crate) fn metric(stored: &[u8]) -> i64 {
    stored.first_chunk().copied().map_or(0, i64::from_le_bytes)
}

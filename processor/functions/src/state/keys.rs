//! The key layout of a processor task's state. This is a stored format.
//!
//! | first byte | then | value |
//! | --- | --- | --- |
//! | 0 | | [`Notes`] |
//! | 1 to 4 | | see [`super::format5`] |
//! | 5, an event that waits | its queue, a serial number, its task's shard, and the key's hash | the event |
//! | 6, a metric | its name | this task's share |
//! | 7, a group of the store | the key's hash, and the [group's key](put_group_key) | a page of entries |
//! | 8 and 9, timers by event time and by the clock | as a `TimerQueue` has them | a page of timers |
//!
//! An entry's key in its group is the length and the bytes of its state's name, the state's kind, and the entry's own
//! name. A list's entries are named by serial numbers. [`put_stored`] gives the form of an entry's value.

use logmill_processor::interface::{StateDescription, StateKind};
use logmill_runtime::store::Layout;
use logmill_types::partitioner::key_hash;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

pub(crate) const NOTES: u8 = 0;
pub(crate) const WAITING: u8 = 5;
pub(crate) const METRIC: u8 = 6;
pub(crate) const GROUP: u8 = 7;
pub(crate) const EVENT_TIMERS: u8 = 8;
pub(crate) const CLOCK_TIMERS: u8 = 9;

/// The first byte of a group's key.
pub(crate) const KEYED: u8 = 0;
pub(crate) const TASK: u8 = 1;
pub(crate) const BROADCAST: u8 = 2;

/// Where a group's key begins in its state key.
pub(crate) const GROUP_KEY_AT: usize = 5;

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

pub(crate) fn layout() -> Layout {
    Layout::new(&[GROUP], 0, Box::new(|group_key| group_key.get(3..).map_or(0, key_hash)))
}

/// Appends the group's key for a key's state. It has the key's length, so that no group's key begins another.
#[inline]
pub(crate) fn put_group_key(out: &mut Vec<u8>, key: &[u8]) {
    let [high, low] = (key.len() as u16).to_be_bytes();
    out.extend_from_slice(&[KEYED, high, low]);
    out.extend_from_slice(key);
}

/// Returns the key of the group that a page with this state key belongs to.
pub(crate) fn group_key_in(state_key: &[u8]) -> Option<&[u8]> {
    match state_key.get(GROUP_KEY_AT..)? {
        rest @ [KEYED, high, low, ..] => rest.get(..3 + usize::from(u16::from_be_bytes([*high, *low]))),
        rest => rest.get(..1),
    }
}

/// Appends the prefix that the keys of all entries of this state share.
#[inline]
pub(crate) fn put_state(out: &mut Vec<u8>, state: &StateDescription) {
    out.push(state.name.len() as u8);
    out.extend_from_slice(state.name.as_bytes());
    out.push(state.kind as u8);
}

/// Parses an entry's key into its state's name and kind, and its own name.
pub(crate) fn parse_entry_key(mut key: &[u8]) -> Option<((&str, StateKind), &[u8])> {
    let length = *key.split_off_first()?;
    let name = str::from_utf8(key.split_off(..usize::from(length))?).ok()?;
    Some(((name, *KINDS.get(usize::from(*key.split_off_first()?))?), key))
}

/// Reads the key's hash that a state key has at this position.
pub(crate) fn hash_at(state_key: &[u8], at: usize) -> Option<u32> {
    state_key.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// Appends a stored value: 0 and the value, or 1, the expiry time and the value.
#[inline]
pub(crate) fn put_stored(out: &mut Vec<u8>, value: &[u8], expires_at: Option<Millis>) {
    out.push(expires_at.is_some().into());
    expires_at.into_iter().for_each(|time| out.extend_from_slice(&time.to_le_bytes()));
    out.extend_from_slice(value);
}

#[inline]
pub(crate) fn expiry(stored: &[u8]) -> Option<Millis> {
    stored.strip_prefix(&[1])?.first_chunk().copied().map(Millis::from_le_bytes)
}

/// The value, unless it has expired.
#[inline]
pub(crate) fn live(stored: &[u8], now: Millis) -> Option<&[u8]> {
    match expiry(stored) {
        None => stored.get(1..),
        Some(time) => stored.get(9..).filter(|_| time > now),
    }
}

pub(crate) fn metric(stored: &[u8]) -> i64 {
    stored.first_chunk().copied().map_or(0, i64::from_le_bytes)
}

//! Converts the state that format 5 stored, which has one state key for each entry and for each timer.
//!
//! | first byte | then | value |
//! | --- | --- | --- |
//! | 1, keyed state | the key's hash, length and bytes, and the entry's key | the entry's value |
//! | 2, task state, and 4, broadcast state | the entry's key | the entry's value |
//! | 3, a timer | 1 if it goes by the clock, its time, and the key's hash and bytes | empty |
//!
//! The keys and values of entries are as they are today, and so are notes, waiting events and metrics.
//!
//! A task converts its state before it does anything else. Each step deletes what it has converted, so an entry is
//! always in exactly one of the two layouts. A rescale, a savepoint or an export moves entries of either as they are.

use std::ops::Range;

use bytes::Bytes;
use logmill_runtime::State;
use logmill_types::partitioner::key_hash;
use logmill_types::time::Millis;
use logmill_types::{Error, ErrorKind, Result};

use super::{ProcessorState, keys};

const KEYED: u8 = 1;
const TASK: u8 = 2;
const TIMER: u8 = 3;
const BROADCAST: u8 = 4;

const ENTRIES_PER_SCAN: usize = 32;

/// What an old state key stands for.
enum Old<'a> {
    Keyed { key: &'a [u8], entry: &'a [u8] },
    Unkeyed { group: u8, entry: &'a [u8] },
    Timer { by_clock: bool, time: Millis, key: &'a [u8] },
}

fn parse(state_key: &[u8]) -> Option<Old<'_>> {
    Some(match state_key {
        [KEYED, _, _, _, _, high, low, rest @ ..] => {
            let (key, entry) = rest.split_at_checked(u16::from_be_bytes([*high, *low]).into())?;
            Old::Keyed { key, entry }
        }
        [TASK, entry @ ..] => Old::Unkeyed { group: keys::TASK, entry },
        [BROADCAST, entry @ ..] => Old::Unkeyed { group: keys::BROADCAST, entry },
        [TIMER, by_clock, rest @ ..] => {
            let time = Millis::from_be_bytes(*rest.first_chunk()?) ^ Millis::MIN;
            Old::Timer { by_clock: *by_clock == 1, time, key: rest.get(12..)? }
        }
        _ => return None,
    })
}

/// Returns the hash that chooses the task for an old state key, or `None` for broadcast state and for any other key.
pub(super) fn place(state_key: &[u8]) -> Option<u32> {
    match parse(state_key)? {
        Old::Keyed { key, .. } | Old::Timer { key, .. } => Some(key_hash(key)),
        Old::Unkeyed { group, .. } => (group == keys::TASK).then(|| key_hash(state_key)),
    }
}

/// Returns the range of a key's old entries or, without a key, the range of the old broadcast state.
pub(super) fn range(key: Option<&[u8]>) -> Range<Bytes> {
    let prefix = key.map_or(vec![BROADCAST], |key| {
        [&[KEYED][..], &key_hash(key).to_be_bytes(), &(key.len() as u16).to_be_bytes(), key].concat()
    });
    // The next byte of every key is the length of a state's name, which is below 255.
    prefix.clone().into()..[&prefix[..], &[u8::MAX]].concat().into()
}

/// Returns the key that an old entry has in its group, or `None` if the state key is not an old entry's.
pub(super) fn entry_key(state_key: &[u8]) -> Option<&[u8]> {
    match parse(state_key)? {
        Old::Keyed { entry, .. } | Old::Unkeyed { entry, .. } => Some(entry),
        Old::Timer { .. } => None,
    }
}

/// A conversion that has entries left.
pub(crate) struct Conversion {
    /// The state key of the next one. A scan from there does not step over the deleted ones again.
    next: Bytes,
}

impl Conversion {
    /// Returns `None` if the state has nothing to convert.
    pub fn find(state: &State) -> Result<Option<Self>> {
        Ok(state.scan(&[KEYED], &[BROADCAST + 1], 1)?.pop().map(|(next, _)| Self { next }))
    }

    /// Converts at least one entry, and goes on until `should_stop` is true of the bytes that this adds to the step.
    /// Returns the conversion if entries may be left.
    pub fn advance(
        mut self,
        converted: &mut ProcessorState,
        state: &mut State,
        mut should_stop: impl FnMut(usize) -> bool,
    ) -> Result<Option<Self>> {
        let (mut deleted_bytes, mut group_key) = (0, Vec::new());
        loop {
            let found = state.scan(&self.next, &[BROADCAST + 1], ENTRIES_PER_SCAN)?;
            let Some((last, _)) = found.last() else { return Ok(None) };
            self.next = [last, &[0][..]].concat().into();
            for (state_key, value) in found {
                if deleted_bytes > 0 && should_stop(deleted_bytes + converted.held_bytes()) {
                    return Ok(Some(Self { next: state_key }));
                }
                let unreadable = || Error::new(ErrorKind::Storage, "the job's state has an entry that cannot be read");
                let store = &mut converted.entries.store;
                match parse(&state_key).ok_or_else(unreadable)? {
                    Old::Keyed { key, entry } => {
                        group_key.clear();
                        keys::put_group_key(&mut group_key, key);
                        store.group_of(&group_key, state)?.put(entry, &value)?
                    }
                    Old::Unkeyed { group, entry } => store.group_of(&[group], state)?.put(entry, &value)?,
                    Old::Timer { by_clock, time, key } => {
                        converted.timers[usize::from(by_clock)].set(time, key, state)?
                    }
                }
                deleted_bytes += state_key.len();
                state.delete(state_key, value.len());
            }
        }
    }
}

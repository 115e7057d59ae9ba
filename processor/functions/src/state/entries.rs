//! The entries of a processor's values, lists and maps, with an undo log for the current event.
//!
//! All state of one key is one group of the store, so an event looks its key up only once.

use logmill_processor::interface::{StateDescription, StateKind, put_field};
use logmill_runtime::State;
use logmill_runtime::store::{GroupId, Store};
use logmill_types::Result;
use logmill_types::limits::MAX_PART_BYTES;
use logmill_types::time::Millis;

use super::keys::{self, BROADCAST, TASK};

/// The most entries that one scan gives to the processor.
const ENTRIES_PER_SCAN: usize = 64;

/// The most memory that a buffer keeps from one step to the next.
const KEPT_BUFFER_BYTES: usize = 16 << 10;

/// Names an entry. `key` is the current event's key.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub state: &'a StateDescription,
    pub key: &'a [u8],
    pub entry: &'a [u8],
}

/// What the current event has overwritten, oldest first.
#[derive(Default)]
struct UndoLog {
    /// Each change's group, and the lengths of the entry's key and of its old value.
    changes: Vec<(GroupId, usize, Option<usize>)>,
    bytes: Vec<u8>,
}

impl UndoLog {
    #[inline]
    fn push(&mut self, group: GroupId, key: &[u8], old: Option<&[u8]>) {
        self.changes.push((group, key.len(), old.map(<[u8]>::len)));
        self.bytes.extend_from_slice(key);
        old.into_iter().for_each(|old| self.bytes.extend_from_slice(old));
    }
}

pub(crate) struct Entries {
    pub store: Store,
    /// The group of the current event's key, once the event has used it.
    keyed_group: Option<GroupId>,
    undo_log: UndoLog,
    entry_key: Vec<u8>,
    scratch: Vec<u8>,
}

impl Entries {
    pub(super) fn open(state: &State) -> Result<Self> {
        let (store, (undo_log, entry_key, scratch)) = (Store::open(keys::layout(), state)?, Default::default());
        Ok(Self { store, keyed_group: None, undo_log, entry_key, scratch })
    }

    /// Finds the entry's group, and leaves the entry's key in `entry_key`.
    #[inline(always)]
    fn locate(&mut self, at: Address, state: &State) -> Result<GroupId> {
        self.entry_key.clear();
        keys::put_state(&mut self.entry_key, at.state);
        if !at.entry.is_empty() {
            self.entry_key.extend_from_slice(at.entry);
        }
        match (at.state.kind, self.keyed_group) {
            (StateKind::Task, _) => self.store.find(&[TASK], state),
            (StateKind::Broadcast, _) => self.store.find(&[BROADCAST], state),
            (_, Some(group)) => Ok(group),
            (_, None) => {
                self.scratch.clear();
                keys::put_group_key(&mut self.scratch, at.key);
                Ok(*self.keyed_group.insert(self.store.find(&self.scratch, state)?))
            }
        }
    }

    /// Replaces what `value` holds, and returns whether the entry exists and has not expired.
    #[inline]
    pub fn get(&mut self, at: Address, value: &mut Vec<u8>, state: &State, now: Millis) -> Result<bool> {
        let group = self.locate(at, state)?;
        let mut group = self.store.group_at(group, state);
        let live = group.get(&self.entry_key)?.and_then(|stored| keys::live(stored, now));
        value.clear();
        Ok(live.map(|live| value.extend_from_slice(live)).is_some())
    }

    /// Appends the next live entries as fields, from the one at this address on. It skips that one if `is_after`.
    pub fn scan(&mut self, at: Address, is_after: bool, page: &mut Vec<u8>, state: &State, now: Millis) -> Result<()> {
        let (group, mut count) = (self.locate(at, state)?, 0);
        let prefix_length = self.entry_key.len() - at.entry.len();
        self.entry_key.extend(is_after.then_some(0));
        self.store.group_at(group, state).scan(&self.entry_key, |key, stored| {
            let Some(entry) = key.strip_prefix(&self.entry_key[..prefix_length]) else { return false };
            if let Some(value) = keys::live(stored, now) {
                put_field(page, Some(entry));
                put_field(page, Some(value));
                count += 1;
            }
            count < ENTRIES_PER_SCAN && page.len() < MAX_PART_BYTES
        })
    }

    /// Writes an entry, or deletes it if `value` is `None`.
    #[inline]
    pub fn put(&mut self, at: Address, value: Option<&[u8]>, expires_at: Option<Millis>, state: &State) -> Result<()> {
        let group = self.locate(at, state)?;
        self.scratch.clear();
        value.into_iter().for_each(|value| keys::put_stored(&mut self.scratch, value, expires_at));
        self.store.group_at(group, state).update(&self.entry_key, |old| {
            self.undo_log.push(group, &self.entry_key, old);
            value.map(|_| &self.scratch)
        })
    }

    /// Deletes the entries of a state, while `may_go` is true of the length of each one's name.
    pub fn clear(&mut self, at: Address, state: &State, mut may_go: impl FnMut(usize) -> bool) -> Result<()> {
        let group = self.locate(Address { entry: &[], ..at }, state)?;
        self.store.group_at(group, state).drain(&self.entry_key, |key, stored| {
            let goes = key.strip_prefix(&self.entry_key[..]).is_some_and(|entry| may_go(entry.len()));
            if goes {
                self.undo_log.push(group, key, Some(stored));
            }
            goes
        })
    }

    /// Ends the current event, and makes its changes final.
    #[inline]
    pub fn keep(&mut self) {
        self.keyed_group = None;
        self.undo_log.changes.clear();
        self.undo_log.bytes.clear();
    }

    /// Ends the current event, and takes its changes back.
    pub fn undo(&mut self, state: &State) -> Result<()> {
        let mut earlier = &self.undo_log.bytes[..];
        for (group, key_length, old_length) in self.undo_log.changes.iter().rev() {
            let change;
            (earlier, change) = earlier.split_at(earlier.len() - key_length - old_length.unwrap_or(0));
            let (key, old) = change.split_at(*key_length);
            self.store.group_at(*group, state).update(key, |_| old_length.map(|_| old))?;
        }
        self.keep();
        Ok(())
    }

    pub(super) fn save(&mut self, state: &mut State) {
        self.keep();
        self.store.save(None, state);
        self.scratch.clear();
        self.scratch.shrink_to(KEPT_BUFFER_BYTES);
        self.undo_log.bytes.shrink_to(KEPT_BUFFER_BYTES);
        self.undo_log.changes.shrink_to(ENTRIES_PER_SCAN);
    }
}

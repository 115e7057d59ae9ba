//! A write-back cache over a task's state. A key is logged once per step, and an event's writes can be undone.

use bytes::Bytes;
use hashbrown::HashMap;
use logmill_engine::migration::Entry;
use logmill_runtime::State;
use logmill_types::Result;
use logmill_types::time::Millis;

use crate::keys::{self, KEYED, TIMER};

/// The memory overhead of a cached entry, on top of its key and value.
const SLOT_BYTES: usize = 160;

/// A sweep looks at this many entries in a step, and then pauses.
const SWEPT_AT_ONCE: usize = 1000;
const SWEEP_PAUSE: Millis = 20;

/// The shortest pause between sweeps. After a long sweep, the pause is several times the sweep's duration.
const LEAST_REST: Millis = 1000;

struct Slot {
    value: Option<Bytes>,
    /// The size of the value in the underlying `State`, if there is one.
    stored: Option<usize>,
    is_dirty: bool,
}

#[derive(Default)]
pub(crate) struct Store {
    slots: HashMap<Bytes, Slot, foldhash::fast::RandomState>,
    bytes: usize,
    dirty: Vec<Bytes>,
    pub dirty_bytes: usize,
    /// The undo log: the values that the current event has overwritten, oldest first.
    replaced: Vec<(Bytes, Option<Bytes>)>,
}

impl Store {
    fn remember(&mut self, place: &[u8], value: Option<Bytes>) {
        let stored = value.as_ref().map(Bytes::len);
        self.bytes += SLOT_BYTES + place.len() + stored.unwrap_or(0);
        self.slots.insert(Bytes::copy_from_slice(place), Slot { value, stored, is_dirty: false });
    }

    pub fn get(&mut self, state: &State, place: &[u8]) -> Result<Option<Bytes>> {
        if let Some(slot) = self.slots.get(place) {
            return Ok(slot.value.clone());
        }
        let value = state.get(place)?;
        self.remember(place, value.clone());
        Ok(value)
    }

    /// Replaces the value of a key, which must be cached. Returns the key and its previous value.
    fn swap(&mut self, place: &[u8], value: Option<Bytes>) -> Option<(Bytes, Option<Bytes>)> {
        let (place, slot) = self.slots.get_key_value_mut(place)?;
        let size = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
        self.bytes = self.bytes + size(&value) - size(&slot.value);
        if !std::mem::replace(&mut slot.is_dirty, true) {
            self.dirty.push(place.clone());
            self.dirty_bytes += place.len() + size(&slot.value);
        }
        self.dirty_bytes = (self.dirty_bytes + size(&value)).saturating_sub(size(&slot.value));
        Some((place.clone(), std::mem::replace(&mut slot.value, value)))
    }

    /// Writes a value, or deletes the entry if `value` is `None`.
    pub fn put(&mut self, state: &State, place: &[u8], value: Option<Bytes>) -> Result<()> {
        if !self.slots.contains_key(place) {
            self.get(state, place)?;
        }
        let replaced = self.swap(place, value);
        self.replaced.extend(replaced);
        Ok(())
    }

    /// Writes a key that has never been used, which saves a read.
    pub fn add(&mut self, state: &State, place: &[u8], value: Bytes) -> Result<()> {
        self.remember(place, None);
        self.put(state, place, Some(value))
    }

    /// Deletes an entry that a scan has just returned.
    pub fn remove(&mut self, state: &State, (place, value): Entry) -> Result<()> {
        if !self.slots.contains_key(&place) {
            self.remember(&place, Some(value));
        }
        self.put(state, &place, None)
    }

    pub fn scan(&mut self, state: &mut State, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>> {
        self.flush(state);
        state.scan(from, to, limit)
    }

    /// Clears the undo log, which makes the changes so far final.
    pub fn keep(&mut self) {
        self.replaced.clear();
    }

    pub fn undo(&mut self) {
        while let Some((place, value)) = self.replaced.pop() {
            self.swap(&place, value);
        }
    }

    fn flush(&mut self, state: &mut State) {
        for place in self.dirty.drain(..) {
            let Some(slot) = self.slots.get_mut(&place) else { continue };
            match (&slot.value, slot.stored) {
                (Some(value), old_size) => state.put(place, value.clone(), old_size),
                (None, Some(old_size)) => state.delete(place, old_size),
                (None, None) => {}
            }
            (slot.stored, slot.is_dirty) = (slot.value.as_ref().map(Bytes::len), false);
        }
        self.dirty_bytes = 0;
    }

    pub fn cached_bytes(&self) -> usize {
        self.bytes
    }

    pub fn close_step(&mut self, state: &mut State, cache_bytes: usize) {
        self.keep();
        self.flush(state);
        if self.bytes > cache_bytes {
            *self = Self::default();
        }
    }
}

/// Deletes expired state, a little in each step. Reads already skip such state.
#[derive(Default)]
pub(crate) struct Sweeper {
    /// When to sweep next, or `None` if nothing expires.
    pub wake_at: Option<Millis>,
    /// The next key of the running sweep, and when that sweep began.
    position: Option<(Vec<u8>, Millis)>,
    /// The earliest expiry among the entries that this sweep has kept and those written since it began.
    first_expiry: Option<Millis>,
    rests_until: Millis,
}

impl Sweeper {
    pub fn note(&mut self, expires_at: Millis) {
        self.first_expiry = Some(self.first_expiry.map_or(expires_at, |first| first.min(expires_at)));
        if self.position.is_none() {
            self.wake_at = self.first_expiry.map(|first| first.max(self.rests_until));
        }
    }

    pub fn sweep(&mut self, store: &mut Store, state: &mut State, now: Millis) -> Result<()> {
        if self.wake_at.is_none_or(|time| time > now) {
            return Ok(());
        }
        self.first_expiry.take_if(|_| self.position.is_none());
        let (from, began_at) = self.position.get_or_insert_with(|| (vec![KEYED], now)).clone();
        let found = store.scan(state, &from, &[TIMER], SWEPT_AT_ONCE)?;
        let next = found.get(SWEPT_AT_ONCE - 1).map(|(last, _)| ([last, &[0][..]].concat(), began_at));
        for entry in found {
            match keys::expiry(&entry.1) {
                Some(time) if time <= now => store.remove(state, entry)?,
                later => later.into_iter().for_each(|time| self.note(time)),
            }
        }
        (self.position, self.rests_until) = (next, now + LEAST_REST.max(4 * (now - began_at)));
        self.wake_at = match self.position {
            Some(_) => Some(now + SWEEP_PAUSE),
            None => self.first_expiry.map(|first| first.max(self.rests_until)),
        };
        Ok(())
    }
}

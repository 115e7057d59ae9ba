//! An operator's state: a [`Group`] for each key, kept in a bounded cache from step to step.
//!
//! A state key is the operator's id, a space, the key's hash, and the key. Only pages that changed are logged, once a step.

mod evicted;
mod group;
mod moving;
mod page;
mod pages;
#[cfg(test)]
mod tests;
mod timers;

use bytes::BytesMut;
use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use logmill_runtime::State;
use logmill_types::Result;
use logmill_types::time::Millis;

use self::evicted::Evicted;
pub(super) use self::group::Group;
pub(crate) use self::moving::GraphMover;
use self::pages::Pages;
pub(super) use self::timers::Timers;
use super::cell::{self, Short};
use crate::plan::graph::Keying;

const HASH_AT: usize = 5;
const ROW_KEY_AT: usize = HASH_AT + 4;

/// Reading is cheaper than logging, but it also takes time and memory, and so must end a step at some point.
const READS_PER_WRITE: usize = 8;

/// A step's changes are cut from buffers of this size.
const BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(super) enum Space {
    Groups = 0,
    EventTimers = 1,
    /// When to see whether a key has been untouched for `state_ttl`.
    TtlTimers = 2,
    /// Rows that the operator has been given, and has not got to.
    Backlog = 3,
    /// What other tasks have said of their watermarks.
    Watermarks = 4,
    /// When the deletions that a keyed table's operator remembers were stored.
    Deletions = 5,
}

impl Space {
    pub fn prefix(self, operator: usize) -> [u8; HASH_AT] {
        let [a, b, c, d] = (operator as u32).to_be_bytes();
        [a, b, c, d, self as u8]
    }

    /// The key of every entry in the space is less than this.
    pub fn end(self, operator: usize) -> [u8; HASH_AT] {
        let mut end = self.prefix(operator);
        end[HASH_AT - 1] += 1;
        end
    }
}

#[derive(Default)]
struct Meter {
    changed_groups: Vec<Short>,
    step_bytes: usize,
    piece_bytes: usize,
    young_bytes: usize,
}

impl Meter {
    fn note_read(&mut self, bytes: usize) {
        self.young_bytes += bytes * 3 / 2;
        self.note_change(bytes / READS_PER_WRITE, 0);
    }

    fn note_change(&mut self, rewritten: usize, growth: usize) {
        self.step_bytes += rewritten + growth;
        self.piece_bytes += rewritten + growth;
        self.young_bytes += growth * 3 / 2;
    }
}

/// How a group's key becomes its state key.
struct Naming {
    prefix: [u8; HASH_AT],
    keying: Keying,
}

impl Naming {
    fn state_key(&self, key: &[u8]) -> Short {
        let (mut state_key, hash) =
            (Short::from_slice(&self.prefix), cell::hash(cell::split(key, self.keying.hashed).0));
        state_key.extend_from_slice(&hash.to_be_bytes());
        state_key.extend_from_slice(key);
        state_key
    }
}

pub(super) struct Store {
    naming: Naming,
    /// When `young` fills its half of the cache, it replaces `old`. A group that is used moves to `young`.
    young: HashMap<Short, Pages>,
    old: HashMap<Short, Pages>,
    old_bytes: usize,
    evicted: Evicted,
    meter: Meter,
}

impl Store {
    pub fn open(operator: usize, space: Space, keying: Keying, state: &State) -> Result<Self> {
        let prefix = space.prefix(operator);
        let is_new = state.scan(&prefix, &space.end(operator), 1)?.is_empty();
        let (young, old, meter) = Default::default();
        Ok(Self {
            naming: Naming { prefix, keying },
            young,
            old,
            old_bytes: 0,
            evicted: if is_new { Evicted::NONE } else { Evicted::Unknown },
            meter,
        })
    }

    /// The group of a row that begins with its key, and the rest of the row.
    pub fn group<'a, 'r: 'a>(&'a mut self, row: &'r [u8], state: &'a State) -> Result<(Group<'a>, &'r [u8])> {
        let ((key, rest), naming) = (cell::split(row, self.naming.keying.width), &self.naming);
        let pages = match self.young.entry_ref(key) {
            EntryRef::Occupied(cached) => cached.into_mut(),
            EntryRef::Vacant(place) => {
                let pages = match self.old.remove(key) {
                    Some(pages) => pages,
                    None if !self.evicted.may_have(key) => Pages::default(),
                    None => state.get(&naming.state_key(key))?.map(|stored| Pages::decode(&stored)).unwrap_or_default(),
                };
                self.meter.note_read(pages.memory() + key.len());
                place.insert_with_key(Short::from_slice(key), pages)
            }
        };
        Ok((Group { key, naming, pages, state, meter: &mut self.meter }, rest))
    }

    /// About how much [`Store::save`] would add to the step.
    pub fn held_bytes(&self) -> usize {
        self.meter.step_bytes
    }

    /// As [`Group::effort`].
    pub fn effort(&self) -> usize {
        self.meter.piece_bytes
    }

    pub fn begin_piece(&mut self) {
        self.meter.piece_bytes = 0;
    }

    /// Puts the changes in the step. With `now`, groups keep when they changed, and the keys of new ones are returned.
    pub fn save(&mut self, now: Option<Millis>, state: &mut State) -> Vec<Short> {
        let (mut new_keys, mut buffer) = (Vec::new(), BytesMut::with_capacity(self.meter.step_bytes.min(BUFFER_BYTES)));
        for key in self.meter.changed_groups.drain(..) {
            let EntryRef::Occupied(mut cached) = self.young.entry_ref(&key[..]) else { continue };
            let pages = cached.get_mut();
            let is_new = now.is_some() && !pages.is_stored() && !pages.is_empty();
            pages.save(&self.naming.state_key(&key), now, &mut buffer, state);
            if pages.is_empty() {
                self.meter.young_bytes = self.meter.young_bytes.saturating_sub((pages.memory() + key.len()) * 3 / 2);
                cached.remove();
            }
            new_keys.extend(is_new.then_some(key));
        }
        self.meter.step_bytes = 0;
        new_keys
    }

    /// Call it after [`Store::save`].
    pub fn trim(&mut self, cache_bytes: usize) {
        if self.meter.young_bytes > cache_bytes / 2 {
            // The meter does not count what is removed, so the cache may have more room than it says.
            self.meter.young_bytes = self.young.iter().map(|(key, pages)| key.len() + pages.memory()).sum();
            if self.meter.young_bytes > cache_bytes / 4 {
                self.young.values_mut().filter(|pages| pages.memory() > cache_bytes / 16).for_each(Pages::shed);
                self.evict_old(cache_bytes);
                (self.old, self.old_bytes) =
                    (std::mem::take(&mut self.young), std::mem::take(&mut self.meter.young_bytes));
            }
        }
        // The task's share has shrunk.
        if self.old_bytes > cache_bytes {
            self.evict_old(cache_bytes);
        }
    }

    fn evict_old(&mut self, cache_bytes: usize) {
        let evicted = std::mem::take(&mut self.old).into_iter().filter(|(_, pages)| !pages.is_empty());
        evicted.for_each(|(key, _)| self.evicted.add(&key, cache_bytes.max(self.old_bytes)));
        self.old_bytes = 0;
    }

    pub fn cached_bytes(&self) -> usize {
        self.meter.young_bytes + self.old_bytes
    }
}

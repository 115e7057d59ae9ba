//! The keyed state of SQL's operators and of processors: a [`Group`] for each key, in a bounded cache.
//!
//! What has changed is logged once a step, as one sorted change set.

mod evicted;
mod group;
mod layout;
mod moving;
mod page;
mod pages;
mod preload;
mod table;
#[cfg(test)]
mod tests;
mod timers;
mod windows;

use std::collections::BTreeMap;

use logmill_types::Result;
use logmill_types::changes::{ChangeSetBuilder, KeyRanges};
use logmill_types::time::Millis;

use self::evicted::Evicted;
pub use self::group::Group;
pub use self::layout::{KeyFunction, Layout};
pub use self::moving::{Portion, Repager};
pub use self::page::for_each_entry;
use self::pages::{Pages, Saving};
use self::table::Table;
pub use self::table::widen_hash;
pub use self::timers::TimerQueue;
use self::windows::Walk;
use crate::State;
use crate::cell::{self, Short};

/// Reading is cheaper than logging, but it also takes time and memory, and so must end a step at some point.
const READS_PER_WRITE: usize = 8;

/// What a group or a page takes in the cache beyond its bytes, about.
const READ_OVERHEAD: usize = 160;

/// What a window's table takes in the cache beyond its groups, about.
const WINDOW_BYTES: usize = 512;

#[derive(Default)]
struct Meter {
    step_bytes: usize,
    piece_bytes: usize,
    /// How many of the next rows have had their groups preloaded.
    preloaded: usize,
}

impl Meter {
    #[inline]
    fn note_read(&mut self, bytes: usize) {
        self.note_write((bytes + READ_OVERHEAD) / READS_PER_WRITE);
    }

    #[inline]
    fn note_write(&mut self, bytes: usize) {
        self.step_bytes += bytes;
        self.piece_bytes += bytes;
    }
}

/// Leads to a group again without a look-up of its key, until the store is saved or trimmed.
#[derive(Clone, Copy)]
pub struct GroupId {
    window: Millis,
    number: u32,
}

pub struct Store {
    layout: Layout,
    /// By the ends of their windows. A store without windows has one table, at zero.
    tables: BTreeMap<Millis, Table>,
    touched_tables: Vec<Millis>,
    /// A window that ends after this has no stored groups, unless it has a table.
    stored_until: Millis,
    /// The end of the last window that this step has closed, and how much the state holds of the closed ones.
    closed: Option<(Millis, usize)>,
    swept: Millis,
    cached_bytes: usize,
    meter: Meter,
}

impl Store {
    pub fn open(layout: Layout, state: &State) -> Result<Self> {
        let (tables, touched_tables, meter) = Default::default();
        let (stored_until, closed, swept) = (Millis::MAX, None, Millis::MIN);
        let mut store = Self { layout, tables, touched_tables, stored_until, closed, swept, cached_bytes: 0, meter };
        if store.layout.window.is_some() {
            store.find_window(Millis::MIN, state)?;
        } else {
            let is_new = state.scan(store.layout.start(), &store.layout.end(), 1)?.is_empty();
            store.tables.insert(0, Table::new(if is_new { Evicted::NONE } else { Evicted::Unknown }));
        }
        Ok(store)
    }

    /// The group of a row that begins with its key, and the rest of the row.
    #[inline]
    pub fn group<'a, 'r>(&'a mut self, row: &'r [u8], state: &'a State) -> Result<(Group<'a>, &'r [u8])> {
        let (key, rest) = cell::split(row, self.layout.width);
        Ok((self.group_of(key, state)?, rest))
    }

    #[inline]
    pub fn group_of<'a>(&'a mut self, key: &[u8], state: &'a State) -> Result<Group<'a>> {
        let id = self.find(key, state)?;
        Ok(self.group_at(id, state))
    }

    /// Brings a key's group into the cache. The caller must pass the result to [`Store::group_at`] in this step.
    pub fn find(&mut self, key: &[u8], state: &State) -> Result<GroupId> {
        let (window, hash) = (self.layout.window.as_ref().map_or(0, |window| window(key)), self.layout.cache_hash(key));
        let table = match self.tables.get_mut(&window) {
            Some(table) => table,
            None => return self.open_window(window, state).and_then(|()| self.find(key, state)),
        };
        if table.walk.empties {
            table.walk = Walk::default();
        }
        let number = match table.find(hash, key) {
            Some(number) => number,
            None => {
                let stored = table.evicted.may_have(key).then(|| state.get(&self.layout.state_key(key))).transpose()?;
                let stored = stored.flatten();
                self.meter.note_read(key.len() + stored.as_ref().map_or(0, |stored| stored.len()));
                table.insert(hash, key, stored.as_deref().map(Pages::decode).unwrap_or_default())
            }
        };
        Ok(GroupId { window, number })
    }

    #[inline]
    pub fn group_at<'a>(&'a mut self, id: GroupId, state: &'a State) -> Group<'a> {
        self.group_in(id.window, id.number, state)
    }

    #[inline]
    fn group_in<'a>(&'a mut self, window: Millis, number: u32, state: &'a State) -> Group<'a> {
        let table = self.tables.get_mut(&window).expect("the caller has found the slot in this table");
        if table.touched.is_empty() {
            self.touched_tables.push(window);
        }
        Group::new(table.touch(number), &self.layout, state, &mut self.meter)
    }

    /// About how much [`Store::save`] would add to the step.
    pub fn held_bytes(&self) -> usize {
        self.meter.step_bytes
    }

    /// As [`Group::effort`].
    #[inline]
    pub fn effort(&self) -> usize {
        self.meter.piece_bytes
    }

    pub fn begin_piece(&mut self) {
        (self.meter.piece_bytes, self.meter.preloaded) = (0, 0);
    }

    /// Puts the changes in the step. With `now`, groups keep when they changed, and the keys of new ones are returned.
    pub fn save(&mut self, now: Option<Millis>, state: &mut State) -> Vec<Short> {
        let (mut ranges, mut new_keys, closed) = (KeyRanges::default(), Vec::new(), self.closed.take());
        let (end, freed) = closed.unwrap_or_default();
        if freed > 0 {
            ranges.add(self.layout.start(), &self.layout.window_end(end));
        } else if self.touched_tables.is_empty() {
            self.meter.step_bytes = 0;
            return new_keys;
        }
        let changes = ChangeSetBuilder::new(ranges, std::mem::take(&mut self.meter.step_bytes));
        let (mut saving, mut changed) = (Saving { changes, growth: -(freed as i64), key: Vec::new() }, Vec::new());
        self.touched_tables.sort_unstable();
        self.touched_tables.dedup();
        for window in self.touched_tables.drain(..) {
            let Some(table) = self.tables.get_mut(&window) else { continue };
            for number in std::mem::take(&mut table.touched) {
                let slot = table.slot_mut(number);
                match slot.pages.is_changed {
                    true => changed
                        .push((*slot.owner_hash.get_or_insert_with(|| (self.layout.owner_hash)(&slot.key)), number)),
                    false => table.release(number, false),
                }
            }
            changed.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| table.slot(a.1).key.cmp(&table.slot(b.1).key)));
            for (owner_hash, number) in changed.drain(..) {
                let slot = table.slot_mut(number);
                if now.is_some() && !slot.pages.is_stored() && !slot.pages.is_empty() {
                    new_keys.push(slot.key.clone());
                }
                self.layout.write_state_key(window, owner_hash, &slot.key, &mut saving.key);
                slot.pages.save(now, &mut saving);
                table.release(number, true);
            }
            table.walk.read.clear();
            table.shrink();
            Self::recount(table, self.layout.window.is_some(), &mut self.cached_bytes);
        }
        state.apply(saving.changes.finish(), saving.growth);
        new_keys
    }

    fn recount(table: &mut Table, is_window: bool, cached_bytes: &mut usize) {
        let counted = table.memory + if is_window && !table.is_empty() { WINDOW_BYTES } else { 0 };
        *cached_bytes = *cached_bytes + counted - std::mem::replace(&mut table.counted, counted);
    }

    /// Evicts groups until the cache fits, those of the earliest windows first. Call it after [`Store::save`].
    pub fn trim(&mut self, cache_bytes: usize) {
        if self.cached_bytes <= cache_bytes {
            return;
        }
        let (target, is_window) = (cache_bytes - cache_bytes / 16, self.layout.window.is_some());
        // The first round may find only groups that have been used since the last one.
        for _ in 0..2 {
            for table in self.tables.values_mut() {
                let Some(excess) = self.cached_bytes.checked_sub(target).filter(|excess| *excess > 0) else { break };
                table.evict(excess, cache_bytes);
                table.shrink();
                Self::recount(table, is_window, &mut self.cached_bytes);
            }
        }
        let kept = [self.tables.keys().next().copied(), self.first_unswept_window()];
        let unused = self.tables.extract_if(.., |end, table| table.is_empty() && !kept.contains(&Some(*end)));
        self.stored_until = unused.map(|(end, _)| end).fold(self.stored_until, Millis::max);
    }

    pub fn cached_bytes(&self) -> usize {
        self.cached_bytes
    }
}

//! The windows of a store whose groups each belong to one.
//!
//! State keys sort by the end of their window, so windows need no timers. A window that is wholly in the cache is
//! walked in memory, and one deleted range removes it from the state.
//!
//! A table without groups stands in for the first window and for the first unswept one, if they are not in the cache.

use std::collections::VecDeque;
use std::collections::btree_map::Entry;

use bytes::Bytes;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::evicted::Evicted;
use super::pages::Pages;
use super::table::Table;
use super::{Group, Store};
use crate::State;

const ENTRIES_PER_SCAN: usize = 64;

/// How far a walk through a window's groups has come. It takes the cached ones first, and then any others.
#[derive(Default)]
pub(super) struct Walk {
    /// Whether the walk stays at each group until that is empty.
    pub empties: bool,
    next_slot: u32,
    /// The state key from which stored groups have yet to be visited.
    unread_from: Option<Vec<u8>>,
    /// The next stored groups, each with its slot. It is valid only until the step ends.
    pub read: VecDeque<(u32, Bytes)>,
}

impl Walk {
    /// Returns the walk for a table whose slots have new numbers.
    pub fn renumbered(self) -> Self {
        Self { next_slot: if self.unread_from.is_some() { u32::MAX } else { 0 }, ..self }
    }
}

impl Store {
    /// The end of the earliest window.
    pub fn first_window(&self) -> Option<Millis> {
        self.tables.keys().next().copied().filter(|_| self.layout.window.is_some())
    }

    /// The end of the earliest window after those that [`Store::set_swept`] has been told of.
    pub fn first_unswept_window(&self) -> Option<Millis> {
        self.tables.range(self.swept.checked_add(1)?..).next().map(|(end, _)| *end)
    }

    pub fn swept(&self) -> Millis {
        self.swept
    }

    /// Notes that the windows that end by `end` need no more than to be closed.
    pub fn set_swept(&mut self, end: Millis, state: &State) -> Result<()> {
        self.swept = end;
        self.find_window(end.saturating_add(1), state)
    }

    /// Finds the first stored window that ends at or after `from`, unless the cache has a table for each.
    fn first_stored(&mut self, from: Millis, state: &State) -> Result<Option<Millis>> {
        let from = self.closed.map_or(from, |(closed, _)| from.max(closed.saturating_add(1)));
        if from > self.stored_until {
            return Ok(None);
        }
        let first = state.scan(&self.layout.window_start(from), &self.layout.end(), 1)?.pop();
        if first.is_none() {
            self.stored_until = from.saturating_sub(1);
        }
        Ok(first.map(|(key, _)| self.layout.window_in(&key)))
    }

    pub(super) fn find_window(&mut self, from: Millis, state: &State) -> Result<()> {
        if let Some(end) = self.first_stored(from, state)? {
            self.tables.entry(end).or_insert_with(|| Table::new(Evicted::Unknown));
        }
        Ok(())
    }

    #[cold]
    pub(super) fn open_window(&mut self, end: Millis, state: &State) -> Result<()> {
        let is_stored = self.first_stored(end, state)? == Some(end);
        self.tables.insert(end, Table::new(if is_stored { Evicted::Unknown } else { Evicted::NONE }));
        Ok(())
    }

    /// Returns the next group of a walk through a window, or `None` at its end. A group may come more than once.
    /// With `empties`, each comes until it is empty.
    pub fn next_in_window<'a>(&'a mut self, end: Millis, empties: bool, state: &'a State) -> Result<Option<Group<'a>>> {
        let Some(number) = self.next_slot(end, empties, state)? else { return Ok(None) };
        Ok(Some(self.group_in(end, number, state)))
    }

    fn next_slot(&mut self, end: Millis, empties: bool, state: &State) -> Result<Option<u32>> {
        let Some(table) = self.tables.get_mut(&end) else { return Ok(None) };
        if table.walk.empties != empties {
            table.walk = Walk { empties, ..Walk::default() };
        }
        while table.walk.next_slot < table.capacity() {
            let number = table.walk.next_slot;
            let is_empty = table.slot(number).pages.is_empty();
            table.walk.next_slot += u32::from(is_empty || !empties);
            if !is_empty {
                return Ok(Some(number));
            }
        }
        table.walk.next_slot = u32::MAX;
        while !table.evicted.is_none() {
            while let Some((number, state_key)) = table.walk.read.front() {
                let (number, is_empty) = (*number, table.slot(*number).pages.is_empty());
                if is_empty || !empties {
                    // The keys of the group's earlier pages come before this.
                    table.walk.unread_from = Some([state_key, &[1][..]].concat());
                    table.walk.read.pop_front();
                }
                if !is_empty {
                    return Ok(Some(number));
                }
            }
            let from = table.walk.unread_from.get_or_insert_with(|| self.layout.window_start(end));
            let mut entries = state.scan(from, &self.layout.window_end(end), ENTRIES_PER_SCAN)?;
            entries.dedup_by(|(later, _), (group, _)| later.starts_with(group));
            if entries.is_empty() {
                break;
            }
            for (state_key, stored) in entries {
                let key = &state_key[self.layout.key_at()..];
                let hash = self.layout.cache_hash(key);
                let number = table.find(hash, key).unwrap_or_else(|| table.insert(hash, key, Pages::decode(&stored)));
                self.meter.note_read(stored.len());
                table.walk.read.push_back((number, state_key));
            }
            self.touched_tables.push(end);
        }
        Ok(None)
    }

    /// Forgets the first window, all of whose groups a walk has emptied.
    pub fn close_window(&mut self, end: Millis, state: &State) -> Result<()> {
        if let Entry::Occupied(table) = self.tables.entry(end) {
            let (table, key_at) = (table.remove(), self.layout.key_at());
            let stored: usize = table.slots().map(|slot| slot.pages.stored_bytes(key_at + slot.key.len())).sum();
            let (closed, freed) = self.closed.unwrap_or((end, 0));
            self.closed = Some((closed.max(end), freed + stored));
            self.cached_bytes = self.cached_bytes.saturating_sub(table.counted);
        }
        self.find_window(end.saturating_add(1), state)
    }
}

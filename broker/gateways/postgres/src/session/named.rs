//! A session's prepared statements or its portals, by name and within limits.

use std::collections::HashMap;

use logmill_types::memory::{Account, Reservation};
use logmill_types::units::{excerpt, format_size};

use crate::failure::{Failure, Outcome, state};

/// The most memory that one session's statements may take, and likewise its portals.
const MAX_BYTES: usize = 64 << 20;

/// An estimate of the memory that each takes, whatever its text and values.
const ITEM_BYTES: usize = 1 << 10;

pub(super) struct Kind {
    noun: &'static str,
    most: usize,
    missing: &'static str,
    duplicate: &'static str,
}

pub(super) const STATEMENTS: Kind = Kind {
    noun: "prepared statement",
    most: 10_000,
    missing: state::INVALID_SQL_STATEMENT_NAME,
    duplicate: state::DUPLICATE_PREPARED_STATEMENT,
};

pub(super) const PORTALS: Kind =
    Kind { noun: "cursor", most: 1000, missing: state::INVALID_CURSOR_NAME, duplicate: state::DUPLICATE_CURSOR };

/// An item, and the memory that is reserved for it.
pub(super) struct Entry<T> {
    pub item: T,
    room: Option<Reservation>,
}

impl<T> Entry<T> {
    fn bytes(&self) -> usize {
        self.room.as_ref().map_or(0, Reservation::bytes)
    }
}

pub(super) struct Named<T> {
    kind: &'static Kind,
    entries: HashMap<String, Entry<T>>,
    memory: Account,
    bytes: usize,
}

impl<T> Named<T> {
    pub fn new(kind: &'static Kind, memory: Account) -> Self {
        Self { kind, entries: HashMap::new(), memory, bytes: 0 }
    }

    fn missing(&self, name: &str) -> Failure {
        Failure::new(self.kind.missing, format!("{} \"{}\" does not exist", self.kind.noun, excerpt(name)))
    }

    pub fn find(&self, name: &str) -> Option<&T> {
        self.entries.get(name).map(|entry| &entry.item)
    }

    pub fn get(&self, name: &str) -> Outcome<&T> {
        self.find(name).ok_or_else(|| self.missing(name))
    }

    /// Adds an item that takes about `bytes`. The unnamed one replaces its predecessor, and reserves nothing.
    pub fn insert(&mut self, name: String, item: T, bytes: usize) -> Outcome {
        let room = if name.is_empty() { None } else { Some(self.reserve(&name, ITEM_BYTES + name.len() + bytes)?) };
        self.put_back(name, Entry { item, room });
        Ok(())
    }

    fn reserve(&self, name: &str, bytes: usize) -> Outcome<Reservation> {
        let Kind { noun, most, duplicate, .. } = *self.kind;
        if self.entries.contains_key(name) {
            return Err(Failure::new(duplicate, format!("{noun} \"{}\" already exists", excerpt(name))));
        }
        if self.entries.len() - usize::from(self.entries.contains_key("")) >= most || self.bytes + bytes > MAX_BYTES {
            let size = format_size(MAX_BYTES as u64);
            return Err(Failure::too_large(format!("a session can have {most} {noun}s, which may take {size}"))
                .with_hint("close those that are no longer needed"));
        }
        self.memory.try_reserve(bytes).ok_or_else(|| {
            Failure::new(state::OUT_OF_MEMORY, format!("the node has no memory free for another {noun}"))
                .with_hint("close those that are no longer needed, or raise the node's --memory")
        })
    }

    pub fn remove(&mut self, name: &str) -> Option<Entry<T>> {
        self.entries.remove(name).inspect(|entry| self.bytes -= entry.bytes())
    }

    /// Removes an item that must exist.
    pub fn take(&mut self, name: &str) -> Outcome<Entry<T>> {
        self.remove(name).ok_or_else(|| self.missing(name))
    }

    pub fn put_back(&mut self, name: String, entry: Entry<T>) {
        self.bytes += entry.bytes();
        self.bytes -= self.entries.insert(name, entry).map_or(0, |replaced| replaced.bytes());
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&str, &T) -> bool) {
        self.entries.retain(|name, entry| {
            let is_kept = keeps(name, &entry.item);
            self.bytes -= if is_kept { 0 } else { entry.bytes() };
            is_kept
        });
    }
}

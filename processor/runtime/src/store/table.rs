//! The cached groups of a store, or of one of its windows.

use hashbrown::HashTable;

use super::evicted::Evicted;
use super::pages::Pages;
use super::windows::Walk;
use crate::cell::{self, Short};

/// Slots are allocated this many at a time, so that a large table never moves.
const CHUNK_SLOTS: usize = 256;

/// A group that has more than this share of the cache gives up its earlier pages when the cache is full.
const LARGE_GROUP_SHARE: usize = 16;

#[derive(Default)]
pub(super) struct Slot {
    pub key: Short,
    pub pages: Pages,
    /// The hash that finds the slot in its table.
    hash: u32,
    /// The hash in the group's state key, once that has been needed.
    pub owner_hash: Option<u32>,
    /// What its table counts for it, or zero if the slot is free.
    memory: usize,
    /// Whether it has been looked up in this step, and whether it has since the last eviction passed it.
    pub is_touched: bool,
    is_used: bool,
    pub tag: u32,
}

impl Slot {
    fn measure(&self) -> usize {
        size_of::<Self>() + 16 + if self.key.spilled() { self.key.len() } else { 0 } + self.pages.memory()
    }
}

pub(super) struct Table {
    /// Each slot's hash and number.
    index: HashTable<(u32, u32)>,
    chunks: Vec<Vec<Slot>>,
    free: Vec<u32>,
    pub touched: Vec<u32>,
    pub evicted: Evicted,
    /// The next slot that an eviction looks at.
    hand: u32,
    pub memory: usize,
    /// What its store counts for it.
    pub counted: usize,
    pub walk: Walk,
}

/// A hash table takes a bucket from the low bits of a hash and a tag from the high bits, so 32 bits must fill both.
#[inline]
pub fn widen_hash(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Table {
    pub fn new(evicted: Evicted) -> Self {
        let (index, chunks, free, touched, walk) = Default::default();
        Self { index, chunks, free, touched, evicted, hand: 0, memory: 0, counted: 0, walk }
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// The number of slots, including the free ones.
    #[inline]
    pub fn capacity(&self) -> u32 {
        (self.index.len() + self.free.len()) as u32
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.chunks.iter().flatten()
    }

    #[inline]
    pub fn slot(&self, number: u32) -> &Slot {
        &self.chunks[number as usize / CHUNK_SLOTS][number as usize % CHUNK_SLOTS]
    }

    #[inline]
    pub fn slot_mut(&mut self, number: u32) -> &mut Slot {
        &mut self.chunks[number as usize / CHUNK_SLOTS][number as usize % CHUNK_SLOTS]
    }

    #[inline]
    pub fn find(&self, hash: u32, key: &[u8]) -> Option<u32> {
        let is_it = |(own, number): &(u32, u32)| *own == hash && cell::is_same(&self.slot(*number).key, key);
        self.index.find(widen_hash(hash), is_it).map(|(_, number)| *number)
    }

    /// Returns the first slot that has this hash, without reading it.
    #[inline]
    pub fn guess(&self, hash: u32) -> Option<&Slot> {
        self.index.find(widen_hash(hash), |(own, _)| *own == hash).map(|(_, number)| self.slot(*number))
    }

    /// Returns the number of the new slot.
    pub fn insert(&mut self, hash: u32, key: &[u8], pages: Pages) -> u32 {
        self.place(Slot { key: Short::from_slice(key), pages, hash, ..Slot::default() })
    }

    fn place(&mut self, mut slot: Slot) -> u32 {
        slot.memory = slot.measure();
        self.memory += slot.memory;
        let (hash, reused) = (slot.hash, self.free.pop());
        let number = reused.unwrap_or(self.index.len() as u32);
        match self.chunks.last_mut() {
            _ if reused.is_some() => *self.slot_mut(number) = slot,
            Some(chunk) if chunk.len() < CHUNK_SLOTS => chunk.push(slot),
            Some(_) => self.chunks.push_mut(Vec::with_capacity(CHUNK_SLOTS)).push(slot),
            None => self.chunks.push(vec![slot]),
        }
        self.index.insert_unique(widen_hash(hash), (hash, number), |(hash, _)| widen_hash(*hash));
        number
    }

    /// Returns a slot that the step may change.
    #[inline]
    pub fn touch(&mut self, number: u32) -> &mut Slot {
        if !std::mem::replace(&mut self.slot_mut(number).is_touched, true) {
            self.touched.push(number);
        }
        self.slot_mut(number)
    }

    fn remove(&mut self, number: u32) -> Slot {
        let slot = std::mem::take(self.slot_mut(number));
        if let Ok(entry) = self.index.find_entry(widen_hash(slot.hash), |(_, own)| *own == number) {
            entry.remove();
        }
        self.free.push(number);
        self.memory -= slot.memory;
        slot
    }

    fn remeasure(&mut self, number: u32) {
        let slot = self.slot_mut(number);
        let after = slot.measure();
        let before = std::mem::replace(&mut slot.memory, after);
        self.memory = self.memory + after - before;
    }

    /// Ends the step for a slot that it has touched, and that has been saved. An empty group stays only if it had
    /// not changed and would have to be read again.
    pub fn release(&mut self, number: u32, has_changed: bool) {
        let slot = self.slot(number);
        if slot.pages.is_empty() && (has_changed || !self.evicted.may_have(&slot.key)) {
            return drop(self.remove(number));
        }
        let slot = self.slot_mut(number);
        (slot.is_touched, slot.is_used) = (false, true);
        self.remeasure(number);
    }

    /// Takes the hand at most once around the slots, until `wanted` bytes are free. It spares each group that has been
    /// used since its last turn. No slot may be touched.
    pub fn evict(&mut self, wanted: usize, cache_bytes: usize) {
        let before = self.memory;
        for _ in 0..self.capacity() {
            if before - self.memory >= wanted {
                break;
            }
            let number = self.hand % self.capacity();
            self.hand = number + 1;
            let slot = self.slot_mut(number);
            if std::mem::take(&mut slot.is_used) {
                if slot.memory > cache_bytes / LARGE_GROUP_SHARE {
                    slot.pages.shed();
                    self.remeasure(number);
                }
            } else if slot.memory > 0 {
                let slot = self.remove(number);
                if !slot.pages.is_empty() {
                    self.evicted.add(&slot.key, before);
                }
            }
        }
    }

    /// Gives back the memory of free slots, if they are most of all. No slot may be touched.
    pub fn shrink(&mut self) {
        if self.free.len() > CHUNK_SLOTS.max(3 * self.index.len()) {
            let evicted = std::mem::replace(&mut self.evicted, Evicted::Unknown);
            let old = std::mem::replace(self, Self::new(evicted));
            (self.counted, self.walk) = (old.counted, old.walk.renumbered());
            old.chunks.into_iter().flatten().filter(|slot| slot.memory > 0).for_each(|slot| _ = self.place(slot));
        }
    }
}

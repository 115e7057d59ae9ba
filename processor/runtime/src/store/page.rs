//! A run of a group's entries, in the form in which they are stored.
//!
//! A page is a time, its lower bound, and then its entries in the order in which they were written. An entry replaces
//! an earlier one with the same key. So most changes only append, and a step logs just what has been appended.

use std::ops::Range;

use logmill_types::Result;
use logmill_types::changes::Change;
use logmill_types::cpu_cache::{LINE_BYTES, touch};
use logmill_types::time::Millis;
use smallvec::SmallVec;

use crate::cell;

/// A page is split when its entries have more bytes than this. A removal logs its whole page.
pub(super) const PAGE_BYTES: usize = 3 << 10;

/// A change is logged as an append only if that saves this much.
const MIN_KEPT_BYTES: usize = 128;

/// A page's replaced and removed entries may take this much room, or as much as its others do.
const MIN_GARBAGE_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Page {
    /// It is empty in a page that has never had an entry or a lower bound.
    bytes: Vec<u8>,
    /// Where each entry that counts begins, in order of their keys.
    order: SmallVec<[u32; 4]>,
    lower_at: u8,
    entries_at: u32,
    live_bytes: u32,
    /// How many of the bytes the stored value also has. It is zero if the whole page must be written.
    kept: u32,
    /// The length of the stored value, or zero if there is none.
    stored_size: u32,
    pub is_changed: bool,
}

#[inline]
fn take_length(bytes: &mut &[u8]) -> usize {
    match *bytes {
        [0xff, a, b, c, d, rest @ ..] => {
            *bytes = rest;
            u32::from_le_bytes([*a, *b, *c, *d]) as usize
        }
        _ => bytes.split_off_first().map_or(0, |length| usize::from(*length)),
    }
}

#[inline]
fn put_length(out: &mut Vec<u8>, length: usize) {
    out.push(length.min(0xff) as u8);
    if length >= 0xff {
        out.extend_from_slice(&(length as u32).to_le_bytes());
    }
}

#[inline]
fn entry_size(key: &[u8], value: &[u8]) -> usize {
    let size = |part: &[u8]| part.len() + if part.len() < 0xff { 1 } else { 5 };
    size(key) + size(value)
}

/// The key and the value of the entry that begins at `start`.
#[inline]
fn entry_at(bytes: &[u8], start: u32) -> (&[u8], &[u8]) {
    let mut rest = &bytes[start as usize..];
    let (key, value) = (take_length(&mut rest), take_length(&mut rest));
    rest[..key + value].split_at(key)
}

/// Shows `visit` the key and the value of each entry of a stored page, in order.
pub fn for_each_entry(stored: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    Page::decode(stored).entries_from(0).try_for_each(|(key, value)| visit(key, value))
}

impl Page {
    /// Creates a page that has no entries yet, and has room for `room` bytes of them.
    pub fn new(time: Millis, lower: &[u8], room: usize) -> Self {
        let mut bytes = Vec::with_capacity(lower.len() + room + if time == 0 { 2 } else { 16 });
        bytes.extend_from_slice(&cell::ints(&[time]));
        put_length(&mut bytes, lower.len());
        let lower_at = bytes.len() as u8;
        bytes.extend_from_slice(lower);
        Self { lower_at, entries_at: bytes.len() as u32, bytes, ..Self::default() }
    }

    /// The first change after this is logged as the whole page, so that no replica needs to read the old one.
    pub fn decode(stored: &[u8]) -> Self {
        let mut rest = cell::split(stored, 1).1;
        let lower_length = take_length(&mut rest);
        let lower_at = stored.len() - rest.len();
        let (entries_at, mut order) = ((lower_at + lower_length) as u32, SmallVec::<[u32; 4]>::new());
        let size = |start: u32| {
            let (key, value) = entry_at(stored, start);
            entry_size(key, value) as u32
        };
        let mut start = entries_at;
        while (start as usize) < stored.len() {
            order.push(start);
            start += size(start);
        }
        let (key, mut live_bytes) = (|start: &u32| entry_at(stored, *start).0, start - entries_at);
        if !order.is_sorted_by(|a, b| cell::precedes(key(a), key(b))) {
            order.sort_unstable_by_key(|start| (key(start), std::cmp::Reverse(*start)));
            order.dedup_by_key(|start| key(start));
            live_bytes = order.iter().copied().map(size).sum();
        }
        let (bytes, lower_at, stored_size) = (stored.to_vec(), lower_at as u8, stored.len() as u32);
        Self { bytes, order, lower_at, entries_at, live_bytes, stored_size, ..Self::default() }
    }

    pub fn time(&self) -> Millis {
        if self.bytes.is_empty() { 0 } else { cell::int(&self.bytes) }
    }

    /// The least key that belongs here. It is empty in the first page.
    #[inline]
    pub fn lower(&self) -> &[u8] {
        &self.bytes[usize::from(self.lower_at)..self.entries_at as usize]
    }

    /// Returns a copy with only these entries, which are given by their numbers.
    fn copy(&self, time: Millis, lower: &[u8], numbers: Range<usize>, room: usize) -> Self {
        let mut copy = Self { is_changed: true, stored_size: self.stored_size, ..Self::new(time, lower, room) };
        copy.order.reserve(numbers.len());
        for (key, value) in self.entries_from(numbers.start).take(numbers.len()) {
            let start = copy.append(key, value);
            copy.order.push(start);
        }
        copy
    }

    /// Writes the page anew, without its replaced and removed entries.
    pub fn rewrite(&mut self, time: Millis, lower: Option<&[u8]>) {
        *self = self.copy(time, lower.unwrap_or(self.lower()), 0..self.count(), self.size());
    }

    /// The size of its entries.
    #[inline]
    pub fn size(&self) -> usize {
        self.live_bytes as usize
    }

    fn garbage_bytes(&self) -> usize {
        self.bytes.len() - (self.entries_at + self.live_bytes) as usize
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + if self.order.spilled() { 4 * self.order.capacity() } else { 0 }
    }

    /// About how much a save would log.
    #[inline]
    pub fn unsaved_bytes(&self) -> usize {
        match self.kept as usize {
            _ if !self.is_changed => 0,
            ..MIN_KEPT_BYTES => self.entries_at as usize + self.size(),
            kept => self.bytes.len() - kept,
        }
    }

    pub fn stored_size(&self) -> Option<usize> {
        Some(self.stored_size as usize).filter(|size| *size > 0)
    }

    /// Returns the change that stores the page, and the size that the stored value then has.
    pub fn save(&mut self) -> (Change<'_>, usize) {
        let is_whole = (self.kept as usize) < MIN_KEPT_BYTES;
        if is_whole && (self.garbage_bytes() > 0 || self.bytes.is_empty()) {
            self.rewrite(self.time(), None);
        }
        let (at, size) = (self.kept as usize, self.bytes.len());
        (self.kept, self.stored_size, self.is_changed) = (size as u32, size as u32, false);
        (if is_whole { Change::Put(&self.bytes) } else { Change::Append { at, bytes: &self.bytes[at..] } }, size)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.order.len()
    }

    /// The keys and values from entry number `at` on.
    #[inline]
    pub fn entries_from(&self, at: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.order[at..].iter().map(|start| entry_at(&self.bytes, *start))
    }

    /// Reads the parts that a search will read, and returns a number that depends on them.
    #[inline]
    pub fn preload(&self) -> usize {
        // A search among small entries reads all over the page. Large ones are mostly read at its ends.
        let is_dense = self.bytes.len() <= LINE_BYTES * self.count().max(8);
        let ends = if is_dense { self.bytes.len() } else { 4 * LINE_BYTES };
        let (start, rest) = self.bytes.split_at(ends);
        let order = self.order.iter().step_by(LINE_BYTES / 4).fold(0, |all, start| all ^ start);
        usize::from(touch(start) ^ touch(&rest[rest.len().saturating_sub(ends)..])) + order as usize
    }

    /// How many entries come before `key`.
    #[inline]
    pub fn position(&self, key: &[u8]) -> usize {
        let is_before = |start: &u32| cell::precedes(entry_at(&self.bytes, *start).0, key);
        match self.order.split_last() {
            // Entries mostly come in order, and scans mostly begin at the first.
            Some((last, others)) if !is_before(last) => match others {
                [first, rest @ ..] if is_before(first) => 1 + rest.partition_point(is_before),
                _ => 0,
            },
            _ => self.count(),
        }
    }

    /// The number that the entry has or would have, and its value.
    #[inline]
    pub fn find(&self, key: &[u8]) -> (usize, Option<&[u8]>) {
        let at = self.position(key);
        (at, self.entries_from(at).next().filter(|(own, _)| cell::is_same(own, key)).map(|(_, value)| value))
    }

    /// Returns where the entry begins.
    #[inline]
    fn append(&mut self, key: &[u8], value: &[u8]) -> u32 {
        let (start, size) = (self.bytes.len(), entry_size(key, value));
        if start + size > self.bytes.capacity() {
            // Doubling would leave a full page half empty.
            let wanted = (2 * (start + size)).min((PAGE_BYTES + PAGE_BYTES / 8).max((start + size) * 9 / 8));
            self.bytes.reserve_exact(wanted - start);
        }
        put_length(&mut self.bytes, key.len());
        put_length(&mut self.bytes, value.len());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.live_bytes += size as u32;
        start as u32
    }

    /// Stops counting the entry that begins at `start`, and gives its room back if it is the last.
    #[inline]
    fn release(&mut self, start: u32) {
        let (key, value) = entry_at(&self.bytes, start);
        let size = entry_size(key, value);
        self.live_bytes -= size as u32;
        if start as usize + size == self.bytes.len() {
            self.bytes.truncate(start as usize);
            self.kept = self.kept.min(start);
        }
    }

    #[inline]
    pub fn insert(&mut self, at: usize, key: &[u8], value: &[u8]) {
        if self.bytes.is_empty() {
            *self = Self { stored_size: self.stored_size, ..Self::new(0, &[], entry_size(key, value) + 6) };
        }
        let start = self.append(key, value);
        self.order.insert(at, start);
        self.is_changed = true;
        self.collect_garbage();
    }

    /// Gives entry number `at`, whose key is `key`, another value.
    #[inline]
    pub fn replace(&mut self, at: usize, key: &[u8], value: &[u8]) {
        let start = self.order[at];
        self.is_changed = true;
        if start >= self.kept && entry_at(&self.bytes, start).1.len() == value.len() {
            let end = start as usize + entry_size(key, value);
            return self.bytes[end - value.len()..end].copy_from_slice(value);
        }
        self.release(start);
        self.order[at] = self.append(key, value);
        self.collect_garbage();
    }

    #[inline]
    fn collect_garbage(&mut self) {
        if self.garbage_bytes() > self.size().max(MIN_GARBAGE_BYTES) {
            self.rewrite(self.time(), None);
        }
    }

    /// Removes the entries with these numbers.
    pub fn remove(&mut self, numbers: Range<usize>) {
        if numbers.len() == self.count() {
            self.bytes.truncate(self.entries_at as usize);
            self.live_bytes = 0;
        } else {
            numbers.clone().rev().for_each(|at| self.release(self.order[at]));
        }
        self.order.drain(numbers);
        (self.kept, self.is_changed) = (0, true);
    }

    /// Gives up its earlier entries if it is too large. They end at its new lower bound.
    #[inline]
    pub fn split(&mut self, newest: usize) -> Option<Self> {
        (self.size() > PAGE_BYTES && self.count() > 1).then(|| self.split_near(newest))
    }

    /// Entries mostly come in order, so the cut is at the newest, number `newest`, unless that is in the first half.
    fn split_near(&mut self, newest: usize) -> Self {
        let mut size = 0;
        let is_early = |(key, value): &(&[u8], &[u8])| {
            size += entry_size(key, value);
            size < self.size() / 2
        };
        let cut = newest.max(1 + self.entries_from(0).take_while(is_early).count()).min(self.count() - 1);
        let [before, after] = [cut - 1, cut].map(|at| entry_at(&self.bytes, self.order[at]).0);
        let bound = &after[..=before.iter().zip(after).take_while(|(a, b)| a == b).count()];
        // A group that has filled one page mostly fills the next.
        let room = if self.size() < 2 * PAGE_BYTES { self.size() } else { 0 };
        let later = self.copy(self.time(), bound, cut..self.count(), room);
        self.remove(cut..self.count());
        Self { stored_size: 0, ..std::mem::replace(self, later) }
    }
}

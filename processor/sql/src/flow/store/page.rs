//! A run of a group's entries, in order, in the form in which they are stored.

use std::ops::Range;

use bytes::BytesMut;

use crate::flow::cell;

/// A change logs its whole page. Smaller pages mean more writes to the state store.
pub(super) const PAGE_BYTES: usize = 1536;

#[derive(Default)]
pub(super) struct Page {
    /// The least key that belongs here. It is empty in the first page.
    pub lower: Vec<u8>,
    /// Each is the lengths of its key and its value, and then both.
    entries: Vec<u8>,
    /// Where each entry but the first begins, so a page of one entry needs no room for it.
    starts: Vec<u32>,
    /// Of its state entry, if it has one.
    pub stored_size: Option<usize>,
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

/// The bytes of a length, and how many of them count.
#[inline]
fn length_bytes(length: usize) -> ([u8; 5], usize) {
    let [a, b, c, d] = (length as u32).to_le_bytes();
    if length < 0xff { ([a, 0, 0, 0, 0], 1) } else { ([0xff, a, b, c, d], 5) }
}

/// Takes a key and its value from the front of `entries`.
#[inline]
fn take_entry<'a>(entries: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    entries.first()?;
    let (key, value) = (take_length(entries), take_length(entries));
    entries.split_off(..key).zip(entries.split_off(..value))
}

impl Page {
    fn of(lower: Vec<u8>, entries: Vec<u8>) -> Self {
        let (mut rest, mut starts) = (&entries[..], Vec::new());
        while take_entry(&mut rest).is_some() && !rest.is_empty() {
            starts.push((entries.len() - rest.len()) as u32);
        }
        Self { lower, entries, starts, stored_size: None, is_changed: false }
    }

    /// Also returns the time that was stored with it.
    pub fn decode(stored: &[u8]) -> (Self, i64) {
        let (time, mut rest) = cell::split(stored, 1);
        let length = take_length(&mut rest);
        let (lower, entries) = rest.split_at(length);
        (Self { stored_size: Some(stored.len()), ..Self::of(lower.to_vec(), entries.to_vec()) }, cell::int(time))
    }

    pub fn encode(&self, time: i64, out: &mut BytesMut) {
        let (time, (length, used)) = (cell::ints(&[time]), length_bytes(self.lower.len()));
        out.reserve(time.len() + used + self.size());
        [&time, &length[..used], &self.lower, &self.entries].into_iter().for_each(|part| out.extend_from_slice(part));
    }

    pub fn size(&self) -> usize {
        self.lower.len() + self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Removes the entries with these numbers.
    pub fn remove(&mut self, numbers: Range<usize>) {
        let (start, end, left) = (self.start(numbers.start), self.start(numbers.end), self.count() - numbers.len());
        self.entries.drain(start..end);
        let kept = numbers.start.min(self.starts.len());
        self.starts.drain(kept..numbers.end.min(self.starts.len()));
        self.starts[kept..].iter_mut().for_each(|later| *later -= (end - start) as u32);
        self.starts.truncate(left.saturating_sub(1));
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.starts.len() + usize::from(!self.is_empty())
    }

    /// Where entry number `at` begins, or would.
    #[inline]
    fn start(&self, at: usize) -> usize {
        at.checked_sub(1)
            .map_or(0, |before| self.starts.get(before).map_or(self.entries.len(), |start| *start as usize))
    }

    /// The keys and values from entry number `at` on.
    #[inline]
    pub fn entries_from(&self, at: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.entries[self.start(at)..];
        std::iter::from_fn(move || take_entry(&mut rest))
    }

    /// How many entries come before `key`.
    #[inline]
    pub fn position(&self, key: &[u8]) -> usize {
        let is_before =
            |start: usize| take_entry(&mut &self.entries[start..]).is_some_and(|(own, _)| cell::precedes(own, key));
        match self.starts.split_last() {
            _ if !is_before(0) => 0,
            // Entries mostly come in order.
            Some((last, others)) if !is_before(*last as usize) => {
                1 + others.partition_point(|start| is_before(*start as usize))
            }
            _ => self.count(),
        }
    }

    /// The number that the entry has or would have, and its value.
    #[inline]
    pub fn find(&self, key: &[u8]) -> (usize, Option<&[u8]>) {
        let at = self.position(key);
        (at, self.entries_from(at).next().filter(|(own, _)| *own == key).map(|(_, value)| value))
    }

    /// Puts an entry, or none, at number `at`. With `replaces` it takes the place of the one that is there.
    pub fn put(&mut self, at: usize, replaces: bool, entry: Option<(&[u8], &[u8])>) {
        let (start, end, size) = (self.start(at), self.start(at + usize::from(replaces)), self.entries.len());
        let (key, value) = entry.unwrap_or_default();
        let [(key_length, a), (value_length, b)] = [key.len(), value.len()].map(length_bytes);
        let parts = entry.map_or([&[][..]; 4], |_| [&key_length[..a], &value_length[..b], key, value]);
        if entry.is_some() && start == size {
            self.entries.reserve(a + b + key.len() + value.len());
            parts.iter().for_each(|part| self.entries.extend_from_slice(part));
            return self.starts.extend((start > 0).then_some(start as u32));
        }
        let new_end = start + parts.iter().map(|part| part.len()).sum::<usize>();

        self.entries.resize(size.max(size + new_end - end), 0);
        self.entries.copy_within(end..size, new_end);
        self.entries.truncate(size + new_end - end);
        parts.iter().fold(start, |to, part| {
            self.entries[to..to + part.len()].copy_from_slice(part);
            to + part.len()
        });

        // The later entries have moved, and one boundary may have come or gone.
        self.starts.iter_mut().skip(at).for_each(|later| *later = (*later as usize + new_end - end) as u32);
        match (replaces, entry.is_some()) {
            (false, true) => self.starts.insert(at, new_end as u32),
            (true, false) if !self.starts.is_empty() => _ = self.starts.remove(at.min(self.starts.len() - 1)),
            _ => {}
        }
    }

    /// Gives up its earlier entries if it is too large. They end at its new `lower`.
    ///
    /// Entries mostly come in order, so the cut is at the newest, number `newest`, unless that is in the first half.
    pub fn split(&mut self, newest: usize) -> Option<Self> {
        if self.entries.len() <= PAGE_BYTES || self.starts.is_empty() {
            return None;
        }
        let middle = 1 + self.starts.partition_point(|start| (*start as usize) < self.entries.len() / 2);
        let cut = newest.max(middle).min(self.count() - 1);
        let mut around = self.entries_from(cut - 1).map(|(key, _)| key);
        let (before, after) = around.next().zip(around.next())?;
        let bound = after[..=before.iter().zip(after).take_while(|(a, b)| a == b).count()].to_vec();
        drop(around);
        // A group that has filled one page mostly fills the next.
        let (mut later, start) = (Vec::with_capacity(self.entries.len()), self.start(cut));
        later.extend_from_slice(&self.entries[start..]);
        self.entries.truncate(start);
        let later = Self { stored_size: self.stored_size, is_changed: true, ..Self::of(bound, later) };
        self.starts.truncate(cut - 1);
        Some(Self { stored_size: None, is_changed: true, ..std::mem::replace(self, later) })
    }
}

//! A run of a group's entries, in order, in the form in which they are stored.

use std::cmp::Ordering;
use std::ops::Range;

use crate::flow::cell;

/// A change logs its whole page, and a lookup walks it. Smaller pages mean more writes to the state store.
pub(super) const PAGE_BYTES: usize = 1536;

#[derive(Default)]
pub(super) struct Page {
    /// The least key that belongs here. It is empty in the first page.
    pub lower: Vec<u8>,
    /// Each is the lengths of its key and its value, and then both.
    entries: Vec<u8>,
    /// Of its state entry, if it has one.
    pub stored_size: Option<usize>,
    pub is_changed: bool,
}

pub(super) struct Entry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    place: Range<usize>,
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

fn put_length(out: &mut Vec<u8>, length: usize) {
    out.push(length.min(0xff) as u8);
    out.extend((length as u32).to_le_bytes().into_iter().filter(|_| length >= 0xff));
}

impl Page {
    /// Also returns the time that was stored with it.
    pub fn decode(stored: &[u8]) -> (Self, i64) {
        let (time, mut rest) = cell::split(stored, 1);
        let length = take_length(&mut rest);
        let (lower, entries) = rest.split_at(length);
        let (lower, entries) = (lower.to_vec(), entries.to_vec());
        (Self { lower, entries, stored_size: Some(stored.len()), is_changed: false }, cell::int(time))
    }

    pub fn encode(&self, time: i64) -> Vec<u8> {
        let mut stored = Vec::with_capacity(self.size() + 14);
        cell::put_int(&mut stored, time);
        put_length(&mut stored, self.lower.len());
        stored.extend_from_slice(&self.lower);
        stored.extend_from_slice(&self.entries);
        stored
    }

    pub fn size(&self) -> usize {
        self.lower.len() + self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn clear(&mut self) {
        self.entries = Vec::new();
    }

    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.entries[..];
        std::iter::from_fn(move || {
            let start = self.entries.len() - rest.len();
            rest.first()?;
            let (key, value) = (take_length(&mut rest), take_length(&mut rest));
            let (key, value) = (rest.split_off(..key)?, rest.split_off(..value)?);
            Some(Entry { key, value, place: start..self.entries.len() - rest.len() })
        })
    }

    /// Where the entry is or would go, and its value.
    #[inline]
    pub fn find(&self, key: &[u8]) -> (Range<usize>, Option<&[u8]>) {
        for entry in self.entries() {
            match entry.key.cmp(key) {
                Ordering::Less => {}
                Ordering::Equal => return (entry.place, Some(entry.value)),
                Ordering::Greater => return (entry.place.start..entry.place.start, None),
            }
        }
        (self.entries.len()..self.entries.len(), None)
    }

    /// Puts an entry, or none, in a place that [`Page::find`] gave.
    pub fn replace(&mut self, place: Range<usize>, entry: Option<(&[u8], &[u8])>) {
        let mut bytes = Vec::with_capacity(entry.map_or(0, |(key, value)| key.len() + value.len() + 10));
        if let Some((key, value)) = entry {
            put_length(&mut bytes, key.len());
            put_length(&mut bytes, value.len());
            bytes.extend_from_slice(key);
            bytes.extend_from_slice(value);
        }
        self.entries.splice(place, bytes);
    }

    /// Gives up its earlier entries if it is too large. They end at its new `lower`.
    ///
    /// Entries mostly come in order, so the cut is at the newest, `at`, unless that leaves the earlier page small.
    pub fn split(&mut self, at: usize) -> Option<Self> {
        if self.entries.len() <= PAGE_BYTES {
            return None;
        }
        let wanted = at.max(self.entries.len() / 2);
        let (before, after) =
            self.entries().zip(self.entries().skip(1)).min_by_key(|(_, after)| after.place.start.abs_diff(wanted))?;
        let shared = before.key.iter().zip(after.key).take_while(|(a, b)| a == b).count();
        let (bound, cut) = (after.key[..=shared].to_vec(), after.place.start);
        let entries = self.entries.drain(..cut).collect();
        Some(Self { lower: std::mem::replace(&mut self.lower, bound), entries, stored_size: None, is_changed: true })
    }
}

//! The rows of a group in an order: an entry is what a row sorts by and then the row, and its value is the row's count.

use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::Millis;
use smallvec::SmallVec;

use super::{Output, WAITING};
use crate::cell;
use crate::plan::{Sequence, SortColumn};

pub(super) fn put_sort_key(out: &mut Vec<u8>, order: &[SortColumn], cells: &[&[u8]]) {
    order.iter().for_each(|by| cell::put_sorted(out, cells[by.at], by.descending, by.nulls_first));
}

/// Bytes that sort by `order`, and from which [`payload`] takes `payload` again.
pub(super) fn put_entry(out: &mut Vec<u8>, order: &[SortColumn], cells: &[&[u8]], payload: &[u8]) {
    put_sort_key(out, order, cells);
    out.extend_from_slice(payload);
    end_entry(out, payload.len());
}

/// Ends an entry whose payload has just been appended.
#[inline]
pub(super) fn end_entry(out: &mut Vec<u8>, length: usize) {
    match u8::try_from(length) {
        Ok(short) if short < 0xff => out.push(short),
        _ => out.extend((length as u32).to_le_bytes().into_iter().chain([0xff])),
    }
}

pub(super) fn payload(entry: &[u8]) -> &[u8] {
    let (before, length) = match entry {
        [before @ .., a, b, c, d, 0xff] => (before, u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        [before @ .., short] => (before, usize::from(*short)),
        [] => (entry, 0),
    };
    &before[before.len() - length..]
}

/// The entry of the row that is `key` and then `rest`.
pub(super) fn entry(space: u8, order: &[SortColumn], key: &[u8], rest: &[u8]) -> Vec<u8> {
    let mut entry = Vec::with_capacity(rest.len() + 32);
    begin_entry(space, order, key, rest, &mut entry);
    entry.extend_from_slice(rest);
    end_entry(&mut entry, rest.len());
    entry
}

/// Replaces what `entry` holds with the part of such an entry that comes before its payload.
pub(super) fn begin_entry(space: u8, order: &[SortColumn], key: &[u8], rest: &[u8], entry: &mut Vec<u8>) {
    let mut cells = SmallVec::<[_; 24]>::new();
    let wanted = order.iter().map(|by| by.at + 1).max().unwrap_or(0);
    cell::cells(key).chain(cell::cells(rest)).take(wanted).for_each(|cell| cells.push(cell));
    entry.clear();
    entry.push(space);
    put_sort_key(entry, order, &cells);
}

pub(super) struct Waiting {
    pub entry: Vec<u8>,
    /// With its key.
    pub row: Vec<u8>,
    pub time: Millis,
}

impl Sequence {
    /// Keeps a row until its turn. If it is now the first, a timer is set for `delay` after the watermark passes it.
    pub(super) fn hold(
        &self,
        group: &mut Group<'_>,
        rest: &[u8],
        weight: i64,
        delay: Millis,
        out: &mut Output,
    ) -> Result<()> {
        let entry = entry(WAITING, &self.order, group.key(), rest);
        group.count(&entry, weight)?;
        if self.waits && group.first(&[])?.is_some_and(|(first, _)| first == entry) {
            out.set_timer(self.time.read(&[group.key(), rest].concat()) + delay + 1, group);
        }
        Ok(())
    }

    pub(super) fn first_waiting(&self, group: &mut Group<'_>) -> Result<Option<Waiting>> {
        let key = group.key();
        Ok(group.first(&[WAITING])?.map(|(entry, _)| {
            let row = [key, payload(entry)].concat();
            Waiting { time: self.time.read(&row), entry: entry.to_vec(), row }
        }))
    }
}

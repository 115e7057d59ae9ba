//! The pages of a group that are in memory, and what a step must store of them.
//!
//! The last page is stored under the group's own state key, so a small group is one read and one write. Each earlier
//! page is stored under the key at which it ends, so one seek finds the page of any entry.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use bytes::BytesMut;
use logmill_runtime::State;
use logmill_types::time::Millis;

use super::page::Page;
use crate::flow::cell::{self, Short};

/// What a page costs beyond its entries, in a step or in memory, about.
pub(super) const PAGE_OVERHEAD: usize = 64;

/// A page's place in memory. The last page has none.
pub(super) type Slot = Option<usize>;

#[derive(Default)]
struct Earlier {
    /// Each with the key at which it ends.
    slots: Vec<(Short, Page)>,
    free: Vec<usize>,
    by_end: BTreeMap<Short, usize>,
    /// The ends and the stored sizes of those that this step emptied.
    emptied: Vec<(Short, usize)>,
    changed: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Pages {
    last: Page,
    earlier: Option<Box<Earlier>>,
    /// When it last changed, if the job forgets keys.
    pub touched: Millis,
    pub is_changed: bool,
}

/// The state key of an earlier page.
pub(super) fn page_key(group: &[u8], end: &[u8]) -> Vec<u8> {
    [group, &[0], end].concat()
}

impl Pages {
    pub fn decode(stored: &[u8]) -> Self {
        let (last, touched) = Page::decode(stored);
        Self { last, touched, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.last.is_empty() && self.last.lower.is_empty()
    }

    pub fn is_stored(&self) -> bool {
        self.last.stored_size.is_some()
    }

    /// Buffers grow by doubling, so they hold about half as much again.
    pub fn memory(&self) -> usize {
        let earlier = self.earlier.iter().flat_map(|earlier| &earlier.slots);
        let earlier = earlier.map(|(end, page)| (2 * end.len() + page.size()) * 3 / 2 + 3 * PAGE_OVERHEAD);
        size_of::<(Short, Self)>() + self.last.size() * 3 / 2 + PAGE_OVERHEAD + earlier.sum::<usize>()
    }

    /// A group that is always in use would otherwise gather all of its pages.
    pub fn shed(&mut self) {
        self.earlier = None;
    }

    /// The page of `key`, if that is in memory.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        if !cell::precedes(key, &self.last.lower) {
            return Some(None);
        }
        let earlier = self.earlier.as_ref()?;
        let (_, slot) = earlier.by_end.range::<[u8], _>((Excluded(key), Unbounded)).next()?;
        (!cell::precedes(key, &earlier.slots[*slot].1.lower)).then_some(Some(*slot))
    }

    pub fn ending_at(&self, end: &[u8]) -> Option<Slot> {
        self.earlier.as_ref()?.by_end.get(end).map(|slot| Some(*slot))
    }

    pub fn end(&self, slot: Slot) -> Option<Short> {
        Some(Short::from_slice(&self.earlier.as_ref()?.slots[slot?].0))
    }

    #[inline]
    pub fn page(&mut self, slot: Slot) -> &mut Page {
        slot.zip(self.earlier.as_mut()).map_or(&mut self.last, |(slot, earlier)| &mut earlier.slots[slot].1)
    }

    /// Returns whether it is the page's first change in the step.
    pub fn note_change(&mut self, slot: Slot) -> bool {
        let is_first = !std::mem::replace(&mut self.page(slot).is_changed, true);
        self.earlier.iter_mut().for_each(|earlier| earlier.changed.extend(slot.filter(|_| is_first)));
        is_first
    }

    pub fn add(&mut self, end: &[u8], page: Page) -> Slot {
        let earlier = self.earlier.get_or_insert_default();
        let slot = earlier.free.pop().unwrap_or(earlier.slots.len());
        earlier.slots.resize_with(earlier.slots.len().max(slot + 1), Default::default);
        earlier.changed.extend(page.is_changed.then_some(slot));
        earlier.slots[slot] = (Short::from_slice(end), page);
        earlier.by_end.insert(Short::from_slice(end), slot);
        Some(slot)
    }

    /// Returns the least key that belonged to it.
    pub fn remove(&mut self, slot: usize) -> Vec<u8> {
        let earlier = self.earlier.get_or_insert_default();
        let (end, page) = std::mem::take(&mut earlier.slots[slot]);
        earlier.by_end.remove(&end);
        earlier.free.push(slot);
        earlier.emptied.extend(page.stored_size.map(|size| (end, size)));
        page.lower
    }

    /// The keys and values are cut from `buffer`, so that each needs no allocation.
    pub fn save(&mut self, key: &[u8], now: Option<Millis>, buffer: &mut BytesMut, state: &mut State) {
        let mut write = |end: Option<&[u8]>, page: Option<(&Page, Millis)>, old_size: Option<usize>| {
            buffer.extend_from_slice(key);
            end.into_iter().flat_map(|end| [&[0], end]).for_each(|part| buffer.extend_from_slice(part));
            let key = buffer.split().freeze();
            let Some((page, time)) = page else {
                state.delete(key, old_size?);
                return None;
            };
            page.encode(time, buffer);
            let size = buffer.len();
            state.put(key, buffer.split().freeze(), old_size);
            Some(size)
        };
        if let Some(earlier) = &mut self.earlier {
            earlier.emptied.drain(..).for_each(|(end, size)| _ = write(Some(&end), None, Some(size)));
            for slot in earlier.changed.drain(..) {
                let (end, page) = &mut earlier.slots[slot];
                if std::mem::take(&mut page.is_changed) {
                    page.stored_size = write(Some(end), Some((page, 0)), page.stored_size);
                }
            }
        }
        let is_changed = std::mem::take(&mut self.last.is_changed) || now.is_some();
        (self.touched, self.is_changed) = (now.unwrap_or(0), false);
        if is_changed || self.is_empty() {
            let page = Some((&self.last, self.touched)).filter(|_| !self.is_empty());
            self.last.stored_size = write(None, page, self.last.stored_size);
        }
    }
}

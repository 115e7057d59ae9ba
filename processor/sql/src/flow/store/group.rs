//! What an operator keeps for one key: entries in order, in pages.
//!
//! The last page is stored under the group's own state key, so a small group is one read and one write. Each earlier
//! page is stored under the key at which it ends, so one seek finds the page of any entry.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use bytes::Bytes;
use logmill_proto::time::Millis;
use logmill_proto::{Error, Result};
use logmill_runtime::State;

use super::page::Page;
use super::{Meter, ROW_KEY_AT};
use crate::flow::cell;

/// What a page costs beyond its entries, in a step or in memory, about.
const PAGE_OVERHEAD: usize = 64;

/// The pages of a group that are in memory.
#[derive(Default)]
pub(super) struct Pages {
    last: Page,
    /// By the key at which each ends.
    earlier: BTreeMap<Vec<u8>, Page>,
    /// The ends and the stored sizes of those that this step emptied.
    emptied: Vec<(Vec<u8>, usize)>,
    /// The ends of the earlier pages that this step changed.
    changed: Vec<Vec<u8>>,
    /// When it last changed, if the job forgets keys.
    touched: Millis,
    is_changed: bool,
}

fn page_key(group: &[u8], end: &[u8]) -> Vec<u8> {
    [group, &[0], end].concat()
}

fn missing_page() -> Error {
    Error::internal("the job's state lacks a page")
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
        let pages = self.earlier.values().chain([&self.last]);
        size_of::<Self>() + pages.map(|page| page.size() * 3 / 2 + PAGE_OVERHEAD).sum::<usize>()
    }

    /// A group that is always in use would otherwise gather all of its pages.
    pub fn shed(&mut self) {
        self.earlier.clear();
    }

    pub fn save(&mut self, key: &[u8], now: Option<Millis>, state: &mut State) {
        for (end, size) in self.emptied.drain(..) {
            state.delete(page_key(key, &end).into(), size);
        }
        let mut put = |key: Bytes, page: &mut Page, time| {
            let stored = page.encode(time);
            let old_size = page.stored_size.replace(stored.len());
            state.put(key, stored.into(), old_size);
        };
        for end in self.changed.drain(..) {
            if let Some(page) = self.earlier.get_mut(&end).filter(|page| page.is_changed) {
                page.is_changed = false;
                put(page_key(key, &end).into(), page, 0);
            }
        }
        let is_changed = std::mem::take(&mut self.last.is_changed) || now.is_some();
        (self.touched, self.is_changed) = (now.unwrap_or(0), false);
        if !self.is_empty() && is_changed {
            put(Bytes::copy_from_slice(key), &mut self.last, self.touched);
        } else if let Some(size) = self.last.stored_size.filter(|_| self.is_empty()) {
            self.last.stored_size = None;
            state.delete(Bytes::copy_from_slice(key), size);
        }
    }
}

pub(in crate::flow) struct Group<'a> {
    pub(super) state_key: &'a [u8],
    pub(super) pages: &'a mut Pages,
    pub(super) state: &'a State,
    pub(super) meter: &'a mut Meter,
}

impl<'a> Group<'a> {
    /// The cells of its key.
    pub fn key(&self) -> &'a [u8] {
        &self.state_key[ROW_KEY_AT..]
    }

    /// How much work the operator's state has been in this piece, in bytes.
    pub fn effort(&self) -> usize {
        self.meter.piece_bytes
    }

    /// When it last changed. `None` if that is in this step.
    pub fn touched(&self) -> Option<Millis> {
        Some(self.pages.touched).filter(|_| !self.pages.is_changed)
    }

    /// Brings the page of `key` into memory, and returns its end. The last has none.
    #[inline]
    fn locate(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if *key >= *self.pages.last.lower {
            return Ok(None);
        }
        let cached = self.pages.earlier.range::<[u8], _>((Excluded(key), Unbounded)).next();
        if let Some((end, _)) = cached.filter(|(_, page)| *page.lower <= *key) {
            return Ok(Some(end.clone()));
        }
        // Only pages in memory have been split or emptied, so the stored bounds of this one still hold.
        let (from, to) = ([&page_key(self.state_key, key)[..], &[0]].concat(), [self.state_key, &[1]].concat());
        let found = self.state.scan(&from, &to, 1)?.pop();
        let (stored_key, stored) = found.ok_or_else(missing_page)?;
        Ok(Some(self.admit(&stored_key[self.state_key.len() + 1..], &stored)))
    }

    fn admit(&mut self, end: &[u8], stored: &[u8]) -> Vec<u8> {
        self.meter.note_read(stored.len() + PAGE_OVERHEAD);
        self.pages.earlier.insert(end.to_vec(), Page::decode(stored).0);
        end.to_vec()
    }

    #[inline]
    fn page(&mut self, end: &Option<Vec<u8>>) -> &mut Page {
        end.as_ref().and_then(|end| self.pages.earlier.get_mut(end)).unwrap_or(&mut self.pages.last)
    }

    /// The same, to change it by `growth` bytes.
    fn page_to_change(&mut self, end: &Option<Vec<u8>>, growth: usize) -> &mut Page {
        if !std::mem::replace(&mut self.pages.is_changed, true) {
            self.meter.changed_groups.push(self.state_key.into());
        }
        let page = self.page(end);
        let first_change = (!std::mem::replace(&mut page.is_changed, true)).then(|| page.size() + PAGE_OVERHEAD);
        self.pages.changed.extend(first_change.and(end.clone()));
        self.meter.note_change(first_change.map_or(0, |size| size + self.state_key.len()), growth);
        self.page(end)
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let end = self.locate(key)?;
        Ok(self.page(&end).find(key).1)
    }

    /// Replaces an entry's value with what `change` makes of it. `None` is no entry.
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Option<V>,
    ) -> Result<()> {
        let end = self.locate(key)?;
        let (at, old) = self.page(&end).find(key);
        let new = change(old);
        let new = new.as_ref().map(V::as_ref);
        if old == new {
            return Ok(());
        }
        let size = |value: Option<&[u8]>| value.map_or(0, |value| key.len() + value.len() + 2);
        let (growth, replaces) = (size(new).saturating_sub(size(old)), old.is_some());
        let page = self.page_to_change(&end, growth);
        page.put(at, replaces, new.map(|new| (key, new)));
        if let Some(earlier) = page.split(at) {
            let bound = page.lower.clone();
            self.pages.changed.push(bound.clone());
            self.pages.earlier.insert(bound, earlier);
        } else if page.is_empty() {
            self.remove_page(end)?;
        }
        Ok(())
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.update(key, |_| Some(value))
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.update(key, |_| None::<&[u8]>)
    }

    /// Adds to the count that is an entry's value, and returns what it was. At zero the entry goes.
    pub fn count(&mut self, key: &[u8], more: i64) -> Result<i64> {
        let mut before = 0;
        self.update(key, |value| {
            before = value.map_or(0, cell::int);
            (before + more > 0).then(|| cell::ints(&[before + more]))
        })?;
        Ok(before)
    }

    /// Gives an empty page's keys to the next one. The last page stays, since the group's key leads to it.
    fn remove_page(&mut self, end: Option<Vec<u8>>) -> Result<()> {
        let Some(end) = end else { return Ok(()) };
        let next = self.locate(&end)?;
        let Some(page) = self.pages.earlier.remove(&end) else { return Ok(()) };
        self.pages.emptied.extend(page.stored_size.map(|size| (end, size)));
        self.page_to_change(&next, 0).lower = page.lower;
        Ok(())
    }

    /// Shows `visit` the entries from `from` on, until it returns false.
    pub fn scan(&mut self, from: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut end = self.locate(from)?;
        loop {
            let page = self.page(&end);
            let stopped = !page.entries_from(page.position(from)).all(|(key, value)| visit(key, value));
            match end.filter(|_| !stopped) {
                Some(next) => end = self.locate(&next)?,
                None => return Ok(()),
            }
        }
    }

    /// The first entry whose key begins with `prefix`.
    pub fn first(&mut self, prefix: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let mut found = None;
        self.scan(prefix, |key, value| {
            found = key.starts_with(prefix).then(|| (key.to_vec(), value.to_vec()));
            false
        })?;
        Ok(found)
    }

    /// The last entry before `bound`, if its key begins with `prefix`.
    pub fn last_before(&mut self, prefix: &[u8], bound: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let mut end = self.locate(bound)?;
        loop {
            let page = self.page(&end);
            if let Some((key, value)) = page.position(bound).checked_sub(1).and_then(|at| page.entries_from(at).next())
            {
                return Ok(key.starts_with(prefix).then(|| (key.to_vec(), value.to_vec())));
            }
            let lower = page.lower.clone();
            if lower.is_empty() {
                return Ok(None);
            }
            if !self.pages.earlier.contains_key(&lower) {
                let stored = self.state.get(&page_key(self.state_key, &lower))?;
                self.admit(&lower, &stored.ok_or_else(missing_page)?);
            }
            end = Some(lower);
        }
    }

    /// Removes entries from the front until none is left, which it returns, or until its effort reaches `limit`.
    pub fn clear(&mut self, limit: usize) -> Result<bool> {
        while !self.pages.is_empty() && self.effort() < limit {
            let end = self.locate(&[])?;
            self.page_to_change(&end, 0).clear();
            self.remove_page(end)?;
        }
        Ok(self.pages.is_empty())
    }
}

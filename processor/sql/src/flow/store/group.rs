//! What an operator keeps for one key: entries in order, in pages that are read when they are needed.

use logmill_runtime::State;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::page::Page;
use super::pages::{PAGE_OVERHEAD, Pages, Slot, page_key};
use super::{Meter, Naming, ROW_KEY_AT};
use crate::flow::cell::{self, Short};

fn missing_page() -> Error {
    Error::internal("the job's state lacks a page")
}

/// A key and its value.
type Entry<'a> = (&'a [u8], &'a [u8]);

pub(in crate::flow) struct Group<'a> {
    pub(super) key: &'a [u8],
    pub(super) naming: &'a Naming,
    pub(super) pages: &'a mut Pages,
    pub(super) state: &'a State,
    pub(super) meter: &'a mut Meter,
}

impl<'a> Group<'a> {
    /// The cells of its key.
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// How much work the operator's state has been in this piece, in bytes.
    pub fn effort(&self) -> usize {
        self.meter.piece_bytes
    }

    /// When it last changed. `None` if that is in this step.
    pub fn touched(&self) -> Option<Millis> {
        Some(self.pages.touched).filter(|_| !self.pages.is_changed)
    }

    /// Brings the page of `key` into memory.
    #[inline]
    fn locate(&mut self, key: &[u8]) -> Result<Slot> {
        self.pages.find(key).map_or_else(|| self.read_page(key), Ok)
    }

    /// Only pages in memory have been split or emptied, so the stored bounds of this one still hold.
    fn read_page(&mut self, key: &[u8]) -> Result<Slot> {
        let group = self.naming.state_key(self.key);
        let (from, to) = ([&page_key(&group, key)[..], &[0]].concat(), [&group[..], &[1]].concat());
        let (stored_key, stored) = self.state.scan(&from, &to, 1)?.pop().ok_or_else(missing_page)?;
        Ok(self.admit(&stored_key[group.len() + 1..], &stored))
    }

    fn admit(&mut self, end: &[u8], stored: &[u8]) -> Slot {
        self.meter.note_read(stored.len() + PAGE_OVERHEAD);
        self.pages.add(end, Page::decode(stored).0)
    }

    /// A page, to change it by `growth` bytes.
    #[inline]
    fn page_to_change(&mut self, slot: Slot, growth: usize) -> &mut Page {
        if !std::mem::replace(&mut self.pages.is_changed, true) {
            self.meter.changed_groups.push(Short::from_slice(self.key));
        }
        let is_first = self.pages.note_change(slot);
        let page = self.pages.page(slot);
        let rewritten = if is_first { page.size() + PAGE_OVERHEAD + ROW_KEY_AT + self.key.len() } else { 0 };
        self.meter.note_change(rewritten, growth);
        page
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let slot = self.locate(key)?;
        Ok(self.pages.page(slot).find(key).1)
    }

    /// Replaces an entry's value with what `change` makes of it. `None` is no entry.
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Option<V>,
    ) -> Result<()> {
        let slot = self.locate(key)?;
        let (at, old) = self.pages.page(slot).find(key);
        let new = change(old);
        let new = new.as_ref().map(V::as_ref);
        if old == new {
            return Ok(());
        }
        let size = |value: Option<&[u8]>| value.map_or(0, |value| key.len() + value.len() + 2);
        let (growth, replaces) = (size(new).saturating_sub(size(old)), old.is_some());
        let page = self.page_to_change(slot, growth);
        page.put(at, replaces, new.map(|new| (key, new)));
        if let Some(earlier) = page.split(at) {
            let end = Short::from_slice(&page.lower);
            self.pages.add(&end, earlier);
        }
        self.remove_if_empty(slot)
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
    #[inline]
    fn remove_if_empty(&mut self, slot: Slot) -> Result<()> {
        let emptied = slot.filter(|_| self.pages.page(slot).is_empty());
        let Some((slot, end)) = emptied.zip(self.pages.end(emptied)) else { return Ok(()) };
        let next = self.locate(&end)?;
        let lower = self.pages.remove(slot);
        self.page_to_change(next, 0).lower = lower;
        Ok(())
    }

    /// Shows `visit` the entries from `from` on, until it returns false.
    pub fn scan(&mut self, from: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut slot = self.locate(from)?;
        loop {
            let page = self.pages.page(slot);
            let goes_on = page.entries_from(page.position(from)).all(|(key, value)| visit(key, value));
            let Some(end) = self.pages.end(slot.filter(|_| goes_on)) else { return Ok(()) };
            slot = self.locate(&end)?;
        }
    }

    /// Removes the entries from `from` on, until `take` returns false.
    pub fn drain(&mut self, from: &[u8], mut take: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut slot = self.locate(from)?;
        loop {
            let page = self.pages.page(slot);
            let first = page.position(from);
            let taken = first..first + page.entries_from(first).take_while(|(key, value)| take(key, value)).count();
            let goes_on = taken.end == page.count();
            let end = self.pages.end(slot.filter(|_| goes_on));
            if !taken.is_empty() {
                self.page_to_change(slot, 0).remove(taken);
                self.remove_if_empty(slot)?;
            }
            let Some(end) = end else { return Ok(()) };
            slot = self.locate(&end)?;
        }
    }

    /// The first entry whose key begins with `prefix`.
    pub fn first(&mut self, prefix: &[u8]) -> Result<Option<Entry<'_>>> {
        let mut slot = self.locate(prefix)?;
        let mut at = self.pages.page(slot).position(prefix);
        while at == self.pages.page(slot).count()
            && let Some(end) = self.pages.end(slot)
        {
            (slot, at) = (self.locate(&end)?, 0);
        }
        Ok(self.pages.page(slot).entries_from(at).next().filter(|(key, _)| key.starts_with(prefix)))
    }

    /// The last entry before `bound`, if its key begins with `prefix`.
    pub fn last_before(&mut self, prefix: &[u8], bound: &[u8]) -> Result<Option<Entry<'_>>> {
        let mut slot = self.locate(bound)?;
        loop {
            let page = self.pages.page(slot);
            if let Some(at) = page.position(bound).checked_sub(1) {
                return Ok(self.pages.page(slot).entries_from(at).next().filter(|(key, _)| key.starts_with(prefix)));
            }
            let lower = Short::from_slice(&page.lower);
            slot = match self.pages.ending_at(&lower) {
                _ if lower.is_empty() => return Ok(None),
                Some(slot) => slot,
                None => {
                    let stored = self.state.get(&page_key(&self.naming.state_key(self.key), &lower))?;
                    self.admit(&lower, &stored.ok_or_else(missing_page)?)
                }
            };
        }
    }

    /// Removes entries from the front until none is left, which it returns, or until its effort reaches `limit`.
    pub fn clear(&mut self, limit: usize) -> Result<bool> {
        while !self.pages.is_empty() && self.effort() < limit {
            let slot = self.locate(&[])?;
            let page = self.page_to_change(slot, 0);
            page.remove(0..page.count());
            self.remove_if_empty(slot)?;
        }
        Ok(self.pages.is_empty())
    }
}

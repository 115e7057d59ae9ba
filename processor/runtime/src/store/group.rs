//! What an operator keeps for one key: entries in order, in pages that are read when they are needed.

use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::page::Page;
use super::pages::{Pages, Place, page_key};
use super::table::Slot;
use super::{Layout, Meter};
use crate::State;
use crate::cell::{self, Short};

/// What a page's change takes in a step beyond its bytes and its group's key, about.
const CHANGE_OVERHEAD: usize = 16;

fn missing_page() -> Error {
    Error::internal("the job's state lacks a page")
}

/// A key and its value.
type Entry<'a> = (&'a [u8], &'a [u8]);

pub struct Group<'a> {
    key: &'a [u8],
    pages: &'a mut Pages,
    tag: &'a mut u32,
    layout: &'a Layout,
    state: &'a State,
    meter: &'a mut Meter,
}

impl<'a> Group<'a> {
    #[inline]
    pub(super) fn new(slot: &'a mut Slot, layout: &'a Layout, state: &'a State, meter: &'a mut Meter) -> Self {
        Self { key: &slot.key, pages: &mut slot.pages, tag: &mut slot.tag, layout, state, meter }
    }

    /// The cells of its key.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    /// How much work the store has been in this piece, in bytes.
    #[inline]
    pub fn effort(&self) -> usize {
        self.meter.piece_bytes
    }

    /// When it last changed. `None` if that is in this step.
    pub fn touched(&self) -> Option<Millis> {
        Some(self.pages.touched()).filter(|_| !self.pages.is_changed)
    }

    /// A number for the caller's own use. It is never stored, and must be zero again before the step ends.
    #[inline]
    pub fn tag(&mut self) -> &mut u32 {
        self.tag
    }

    /// Brings the page of `key` into memory.
    #[inline]
    fn locate(&mut self, key: &[u8]) -> Result<Place> {
        self.pages.find(key).map_or_else(|| self.read_page(key), Ok)
    }

    /// Only pages in memory have been split or emptied, so the stored bounds of this one still hold.
    fn read_page(&mut self, key: &[u8]) -> Result<Place> {
        let group = self.layout.state_key(self.key);
        let (from, to) = ([&page_key(&group, key)[..], &[0]].concat(), [&group[..], &[1]].concat());
        let (stored_key, stored) = self.state.scan(&from, &to, 1)?.pop().ok_or_else(missing_page)?;
        Ok(self.admit(&stored_key[group.len() + 1..], &stored))
    }

    fn admit(&mut self, end: &[u8], stored: &[u8]) -> Place {
        self.meter.note_read(stored.len());
        self.pages.add(end, Page::decode(stored))
    }

    /// Changes a page, and counts what that adds to the step.
    #[inline]
    fn change(&mut self, place: Place, change: impl FnOnce(&mut Page)) {
        if !self.pages.page(place).is_changed {
            self.pages.note_change(place);
            self.meter.note_write(self.key.len() + CHANGE_OVERHEAD);
        }
        let page = self.pages.page(place);
        let before = page.unsaved_bytes();
        change(page);
        self.meter.note_write(page.unsaved_bytes().saturating_sub(before));
    }

    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let place = self.locate(key)?;
        Ok(self.pages.page(place).find(key).1)
    }

    /// Replaces an entry's value with what `change` makes of it. `None` is no entry.
    #[inline]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Option<V>,
    ) -> Result<()> {
        let place = self.locate(key)?;
        let (at, old) = self.pages.page(place).find(key);
        match (old, change(old).as_ref().map(V::as_ref)) {
            (None, None) => {}
            (Some(old), Some(new)) if cell::is_same(old, new) => {}
            (Some(_), None) => {
                self.change(place, |page| page.remove(at..at + 1));
                self.remove_if_empty(place)?;
            }
            (old, Some(new)) => {
                let replaces = old.is_some();
                self.write(place, at, replaces, (key, new));
            }
        }
        Ok(())
    }

    fn write(&mut self, place: Place, at: usize, replaces: bool, (key, value): Entry<'_>) {
        self.change(place, |page| if replaces { page.replace(at, key, value) } else { page.insert(at, key, value) });
        let page = self.pages.page(place);
        let (before, size) = (page.unsaved_bytes(), page.size());
        if let Some(earlier) = page.split(at) {
            let end = Short::from_slice(page.lower());
            self.meter.note_write(size.saturating_sub(before) + self.key.len() + 2 * end.len() + CHANGE_OVERHEAD);
            self.pages.add(&end, earlier);
        }
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.update(key, |_| Some(value))
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.update(key, |_| None::<&[u8]>)
    }

    /// Adds to the count that is an entry's value, and returns what it was. At zero the entry goes.
    #[inline]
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
    fn remove_if_empty(&mut self, place: Place) -> Result<()> {
        let emptied = place.filter(|_| self.pages.page(place).is_empty());
        let Some((place, end)) = emptied.zip(self.pages.end(emptied)) else { return Ok(()) };
        let next = self.locate(&end)?;
        let emptied = self.pages.remove(place);
        self.change(next, |page| page.rewrite(page.time(), Some(emptied.lower())));
        Ok(())
    }

    /// Shows `visit` the entries from `from` on, until it returns false.
    pub fn scan(&mut self, from: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut place = self.locate(from)?;
        loop {
            let page = self.pages.page(place);
            let goes_on = page.entries_from(page.position(from)).all(|(key, value)| visit(key, value));
            let Some(end) = self.pages.end(place.filter(|_| goes_on)) else { return Ok(()) };
            place = self.locate(&end)?;
        }
    }

    /// Removes the entries from `from` on, until `take` returns false.
    pub fn drain(&mut self, from: &[u8], mut take: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut place = self.locate(from)?;
        loop {
            let page = self.pages.page(place);
            let first = page.position(from);
            let taken = first..first + page.entries_from(first).take_while(|(key, value)| take(key, value)).count();
            let goes_on = taken.end == page.count();
            let end = self.pages.end(place.filter(|_| goes_on));
            if !taken.is_empty() {
                self.change(place, |page| page.remove(taken));
                self.remove_if_empty(place)?;
            }
            let Some(end) = end else { return Ok(()) };
            place = self.locate(&end)?;
        }
    }

    /// The first entry whose key begins with `prefix`.
    pub fn first(&mut self, prefix: &[u8]) -> Result<Option<Entry<'_>>> {
        let mut place = self.locate(prefix)?;
        let mut at = self.pages.page(place).position(prefix);
        while at == self.pages.page(place).count()
            && let Some(end) = self.pages.end(place)
        {
            (place, at) = (self.locate(&end)?, 0);
        }
        Ok(self.pages.page(place).entries_from(at).next().filter(|(key, _)| key.starts_with(prefix)))
    }

    /// The last entry before `bound`, if its key begins with `prefix`.
    pub fn last_before(&mut self, prefix: &[u8], bound: &[u8]) -> Result<Option<Entry<'_>>> {
        let mut place = self.locate(bound)?;
        loop {
            let page = self.pages.page(place);
            if let Some(at) = page.position(bound).checked_sub(1) {
                return Ok(self.pages.page(place).entries_from(at).next().filter(|(key, _)| key.starts_with(prefix)));
            }
            let lower = Short::from_slice(page.lower());
            place = match self.pages.ending_at(&lower) {
                _ if lower.is_empty() => return Ok(None),
                Some(place) => place,
                None => {
                    let stored = self.state.get(&page_key(&self.layout.state_key(self.key), &lower))?;
                    self.admit(&lower, &stored.ok_or_else(missing_page)?)
                }
            };
        }
    }

    /// Removes entries from the front until none is left, which it returns, or until its effort reaches `limit`.
    pub fn clear(&mut self, limit: usize) -> Result<bool> {
        while !self.pages.is_empty() && self.effort() < limit {
            let place = self.locate(&[])?;
            self.meter.piece_bytes += self.pages.page(place).size();
            self.change(place, |page| page.remove(0..page.count()));
            self.remove_if_empty(place)?;
        }
        Ok(self.pages.is_empty())
    }
}

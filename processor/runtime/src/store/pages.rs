//! The pages of a group that are in memory, and what a step must store of them.
//!
//! The last page is stored under the group's own state key, so a small group is one read and one write. Each earlier
//! page is stored under the key at which it ends, so one seek finds the page of any entry.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use logmill_types::changes::{Change, ChangeSetBuilder};
use logmill_types::time::Millis;

use super::page::Page;
use crate::cell::{self, Short};

/// A page's place in memory. The last page has none.
pub(super) type Place = Option<usize>;

#[derive(Default)]
struct EarlierPage {
    end: Short,
    page: Page,
    /// What [`Earlier::memory`] counts for it.
    memory: usize,
}

impl EarlierPage {
    fn measure(&self) -> usize {
        2 * (size_of::<Self>() + self.end.len()) + self.page.memory()
    }
}

#[derive(Default)]
struct Earlier {
    places: Vec<EarlierPage>,
    free: Vec<usize>,
    by_end: BTreeMap<Short, usize>,
    /// The ends and the stored sizes of those that this step emptied.
    emptied: Vec<(Short, usize)>,
    changed: Vec<usize>,
    memory: usize,
}

#[derive(Default)]
pub(super) struct Pages {
    last: Page,
    earlier: Option<Box<Earlier>>,
    pub is_changed: bool,
}

/// The changes that a store makes in a step.
pub(super) struct Saving {
    pub changes: ChangeSetBuilder,
    /// What they add to the lengths of the state's keys and values.
    pub growth: i64,
    /// The state key of the group that is being saved.
    pub key: Vec<u8>,
}

impl Saving {
    fn write(&mut self, page: Option<&mut Page>, old_size: Option<usize>) {
        self.growth -= old_size.map_or(0, |size| self.key.len() + size) as i64;
        match page.map(Page::save) {
            Some((change, size)) => {
                self.growth += (self.key.len() + size) as i64;
                self.changes.push(&self.key, change);
            }
            None if old_size.is_some() => self.changes.push(&self.key, Change::Delete),
            None => {}
        }
    }
}

/// The state key of an earlier page.
pub(super) fn page_key(group: &[u8], end: &[u8]) -> Vec<u8> {
    [group, &[0], end].concat()
}

impl Pages {
    pub fn decode(stored: &[u8]) -> Self {
        Self { last: Page::decode(stored), ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.last.is_empty() && self.last.lower().is_empty()
    }

    pub fn is_stored(&self) -> bool {
        self.last.stored_size().is_some()
    }

    /// When it last changed, if the job forgets keys.
    pub fn touched(&self) -> Millis {
        self.last.time()
    }

    /// What the state still holds of a group that has been emptied. Its state key has `key_length` bytes.
    pub fn stored_bytes(&self, key_length: usize) -> usize {
        let emptied = self.earlier.iter().flat_map(|earlier| &earlier.emptied).map(|(end, size)| 1 + end.len() + size);
        emptied.chain(self.last.stored_size()).map(|size| key_length + size).sum()
    }

    pub fn memory(&self) -> usize {
        self.last.memory() + self.earlier.as_ref().map_or(0, |earlier| 2 * size_of::<Earlier>() + earlier.memory)
    }

    /// A group that is always in use would otherwise gather all of its pages.
    pub fn shed(&mut self) {
        self.earlier = None;
    }

    #[inline]
    pub fn preload(&self) -> usize {
        self.last.preload()
    }

    /// The page of `key`, if that is in memory.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Place> {
        if !cell::precedes(key, self.last.lower()) {
            return Some(None);
        }
        self.find_earlier(key)
    }

    fn find_earlier(&self, key: &[u8]) -> Option<Place> {
        let earlier = self.earlier.as_ref()?;
        let place = match earlier.by_end.first_key_value()? {
            (end, first) if cell::precedes(key, end) => first,
            _ => earlier.by_end.range::<[u8], _>((Excluded(key), Unbounded)).next()?.1,
        };
        (!cell::precedes(key, earlier.places[*place].page.lower())).then_some(Some(*place))
    }

    pub fn ending_at(&self, end: &[u8]) -> Option<Place> {
        self.earlier.as_ref()?.by_end.get(end).map(|place| Some(*place))
    }

    #[inline]
    pub fn end(&self, place: Place) -> Option<Short> {
        Some(Short::from_slice(&self.earlier.as_ref()?.places[place?].end))
    }

    #[inline]
    pub fn page(&mut self, place: Place) -> &mut Page {
        place.zip(self.earlier.as_mut()).map_or(&mut self.last, |(place, earlier)| &mut earlier.places[place].page)
    }

    /// Call it before a page's first change in the step.
    #[inline]
    pub fn note_change(&mut self, place: Place) {
        self.is_changed = true;
        self.earlier.iter_mut().for_each(|earlier| earlier.changed.extend(place));
    }

    pub fn add(&mut self, end: &[u8], page: Page) -> Place {
        let earlier = self.earlier.get_or_insert_default();
        let place = earlier.free.pop().unwrap_or(earlier.places.len());
        earlier.places.resize_with(earlier.places.len().max(place + 1), Default::default);
        earlier.changed.extend(page.is_changed.then_some(place));
        let added = &mut earlier.places[place];
        (added.end, added.page) = (Short::from_slice(end), page);
        added.memory = added.measure();
        earlier.memory += added.memory;
        earlier.by_end.insert(Short::from_slice(end), place);
        Some(place)
    }

    pub fn remove(&mut self, place: usize) -> Page {
        let earlier = self.earlier.get_or_insert_default();
        let EarlierPage { end, page, memory } = std::mem::take(&mut earlier.places[place]);
        earlier.by_end.remove(&end);
        earlier.free.push(place);
        earlier.memory -= memory;
        earlier.emptied.extend(page.stored_size().map(|size| (end, size)));
        page
    }

    /// Adds the changed pages in key order. With `now`, the group keeps when it changed.
    pub fn save(&mut self, now: Option<Millis>, saving: &mut Saving) {
        let old_size = self.last.stored_size();
        if self.is_empty() {
            saving.write(None, old_size);
            self.last = Page::default();
        } else if self.last.is_changed || now.is_some() {
            now.into_iter().for_each(|now| self.last.rewrite(now, None));
            saving.write(Some(&mut self.last), old_size);
        }
        self.is_changed = false;
        if let Some(earlier) = &mut self.earlier {
            earlier.save(saving);
        }
        self.earlier.take_if(|earlier| earlier.by_end.is_empty());
    }
}

impl Earlier {
    fn save(&mut self, saving: &mut Saving) {
        let Self { places, changed, emptied, memory, .. } = self;
        changed.retain(|place| places[*place].page.is_changed);
        changed.sort_unstable_by(|a, b| places[*a].end.cmp(&places[*b].end));
        changed.dedup();
        emptied.sort_unstable();
        let (group_length, mut emptied) = (saving.key.len(), emptied.drain(..).peekable());
        let mut write = |end: &[u8], page: Option<&mut Page>, old_size| {
            saving.key.truncate(group_length);
            saving.key.push(0);
            saving.key.extend_from_slice(end);
            saving.write(page, old_size);
        };
        for place in changed.drain(..) {
            let own = &mut places[place];
            while let Some((end, size)) = emptied.next_if(|(end, _)| *end < own.end) {
                write(&end, None, Some(size));
            }
            // A new page can end where an emptied one did.
            let old_size = emptied.next_if(|(end, _)| *end == own.end).map(|(_, size)| size).or(own.page.stored_size());
            write(&own.end, Some(&mut own.page), old_size);
            *memory = *memory - own.memory + own.measure();
            own.memory = own.measure();
        }
        emptied.for_each(|(end, size)| write(&end, None, Some(size)));
    }
}

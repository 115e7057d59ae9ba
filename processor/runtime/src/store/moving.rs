//! Takes groups apart when their entries go to different tasks, and makes pages of them again there.
//!
//! Such a group is a piece under its own state key, with the time when it was touched, and then a piece for each entry.
//! An entry's piece has the group's state key, a zero and the entry's key.

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_engine::migration::Entry;
use logmill_types::{Error, ErrorKind, Result};

use super::page::{PAGE_BYTES, Page};
use super::pages::page_key;
use crate::cell;

/// What becomes of a state entry, or of a piece.
#[derive(Clone, Copy)]
pub enum Portion {
    Dropped,
    Whole,
    /// It is part of a group that is taken apart, whose state key has this length.
    OfGroup(usize),
}

#[derive(Default)]
pub struct Repager {
    /// Each task's current group, and its last page. That page sorts first, so it is held until the others are done.
    open: BTreeMap<usize, (Bytes, Page)>,
}

fn pieces_of(group: &[u8], page: &Page, pieces: &mut Vec<Entry>) {
    let piece = |(key, value)| (page_key(group, key).into(), Bytes::copy_from_slice(value));
    pieces.extend(page.entries_from(0).map(piece));
}

fn stored(mut page: Page) -> Result<Bytes> {
    Ok(page.save().0.apply_to(None)?.unwrap_or_default())
}

impl Repager {
    /// Takes the task's open group, unless `next` is in it.
    fn close_before(&mut self, task: usize, next: Option<&(Entry, Portion)>) -> Option<(Bytes, Page)> {
        let is_past = |(group, _): &(Bytes, _)| next.is_none_or(|((key, _), _)| !key.starts_with(group));
        self.open.get(&task).is_some_and(is_past).then(|| self.open.remove(&task)).flatten()
    }

    /// As [`logmill_engine::migration::StateMover::split`].
    pub fn split(&mut self, task: usize, entry: Option<(Entry, Portion)>, pieces: &mut Vec<Entry>) {
        if let Some((group, page)) = self.close_before(task, entry.as_ref()) {
            pieces_of(&group, &page, pieces);
        }
        match entry {
            None | Some((_, Portion::Dropped)) => {}
            Some((entry, Portion::Whole)) => pieces.push(entry),
            Some(((key, value), Portion::OfGroup(length))) if key.len() == length => {
                let page = Page::decode(&value);
                pieces.push((key.clone(), Bytes::copy_from_slice(&cell::ints(&[page.time()]))));
                self.open.insert(task, (key, page));
            }
            Some(((key, value), Portion::OfGroup(length))) => pieces_of(&key[..length], &Page::decode(&value), pieces),
        }
    }

    /// As [`logmill_engine::migration::StateMover::join`].
    pub fn join(&mut self, task: usize, piece: Option<(Entry, Portion)>, entries: &mut Vec<Entry>) -> Result<()> {
        if let Some((group, page)) = self.close_before(task, piece.as_ref()).filter(|(_, page)| !page.is_empty()) {
            entries.push((group, stored(page)?));
        }
        match piece {
            None | Some((_, Portion::Dropped)) => {}
            Some((piece, Portion::Whole)) => entries.push(piece),
            Some(((key, value), Portion::OfGroup(length))) if key.len() == length => {
                self.open.insert(task, (key, Page::new(cell::int(&value), &[], 0)));
            }
            Some(((key, value), Portion::OfGroup(length))) => {
                let missing = || Error::new(ErrorKind::Storage, "the job's state has an entry without its group");
                let ((group, page), entry) = (self.open.get_mut(&task).ok_or_else(missing)?, &key[length + 1..]);
                if page.size() >= PAGE_BYTES {
                    let full = std::mem::replace(page, Page::new(page.time(), entry, 0));
                    entries.push((page_key(group, entry).into(), stored(full)?));
                }
                page.insert(page.count(), entry, &value);
            }
        }
        Ok(())
    }
}

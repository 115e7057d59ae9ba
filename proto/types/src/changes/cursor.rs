//! Finds a key in a [`ChangeSet`], and moves from there in either direction.

use super::{BLOCK_CHANGES, Change, ChangeSet, take_change};

/// A position in a [`ChangeSet`].
pub struct Cursor<'a> {
    rest: &'a [u8],
    /// The number of changes before this one.
    number: usize,
    pub(super) key: Vec<u8>,
    pub(super) change: Option<Change<'a>>,
}

impl<'a> Cursor<'a> {
    /// Returns `None` at the end.
    #[inline]
    pub fn current(&self) -> Option<(&[u8], Change<'a>)> {
        self.change.map(|change| (&self.key[..], change))
    }

    #[inline]
    pub fn advance(&mut self) {
        self.number += 1;
        self.decode();
    }

    #[inline]
    fn decode(&mut self) {
        self.change = take_change(&mut self.rest).map(|(shared, rest, change)| {
            self.key.truncate(shared);
            self.key.extend_from_slice(rest);
            change
        });
    }

    fn enter(&mut self, set: &'a ChangeSet, block: usize) {
        let start = if block == 0 { set.0.changes_at } else { set.blocks()[block] as usize };
        (self.rest, self.number) = (&set.0.bytes[start..], block * BLOCK_CHANGES);
        self.decode();
    }

    /// Moves to the previous change of the cursor's own `set`.
    pub(super) fn retreat(&mut self, set: &'a ChangeSet) {
        let Some(number) = self.number.checked_sub(1) else {
            self.change = None;
            return;
        };
        self.enter(set, number / BLOCK_CHANGES);
        (0..number % BLOCK_CHANGES).for_each(|_| self.advance());
    }
}

impl ChangeSet {
    pub(super) fn blocks(&self) -> &[u32] {
        self.0.blocks.get_or_init(|| {
            let mut rest = &self.0.bytes[self.0.changes_at..];
            let starts = std::iter::from_fn(|| {
                let start = self.size() - rest.len();
                take_change(&mut rest).map(|_| start as u32)
            });
            starts.step_by(BLOCK_CHANGES).collect()
        })
    }

    /// Returns a cursor at the first key that is not too small. Without `blocks`, it searches from the start.
    #[inline]
    fn skip(&self, blocks: &[u32], is_too_small: impl Fn(&[u8]) -> bool) -> Cursor<'_> {
        let first_key = |at: u32| take_change(&mut &self.0.bytes[at as usize..]).map(|(_, key, _)| key);
        let block = blocks.partition_point(|at| first_key(*at).is_some_and(&is_too_small)).saturating_sub(1);
        let mut cursor = Cursor { rest: &[], number: 0, key: Vec::with_capacity(64), change: None };
        cursor.enter(self, block);
        while cursor.current().is_some_and(|(key, _)| is_too_small(key)) {
            cursor.advance();
        }
        cursor
    }

    /// Returns a cursor at the first key that is not less than `from`.
    pub fn seek(&self, from: &[u8]) -> Cursor<'_> {
        self.skip(if from.is_empty() { &[] } else { self.blocks() }, |key| key < from)
    }

    /// Returns a cursor at the last key that is less than `to`, or at the last of all.
    pub(super) fn seek_before(&self, to: Option<&[u8]>) -> Cursor<'_> {
        let mut cursor = self.skip(self.blocks(), |key| to.is_none_or(|to| key < to));
        cursor.retreat(self);
        cursor
    }
}

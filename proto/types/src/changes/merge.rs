//! Reads several change sets as one.

use std::sync::OnceLock;

use super::{Change, ChangeSet, ChangeSetBuilder, Cursor, KeyRanges};
use crate::{Error, ErrorKind, Result};

struct Source<'a> {
    set: &'a ChangeSet,
    cursor: Cursor<'a>,
    /// How many later sets delete ranges.
    hiders: usize,
    /// The first of those sets' ranges that the cursor will meet.
    next_hidden: Option<(&'a [u8], &'a [u8])>,
}

impl<'a> Source<'a> {
    fn find_hidden(&mut self, ranges: &[&'a KeyRanges], is_descending: bool) {
        let later = ranges[..self.hiders].iter();
        self.next_hidden = self.cursor.current().and_then(|(key, _)| match is_descending {
            true => later.filter_map(|ranges| ranges.last_from(key)).max_by_key(|(_, to)| *to),
            false => later.filter_map(|ranges| ranges.first_past(key)).min_by_key(|(from, _)| *from),
        });
    }

    #[inline]
    fn skip_hidden(&mut self, ranges: &[&'a KeyRanges], is_descending: bool) {
        while let Some((from, to)) = self.next_hidden
            && let Some((key, _)) = self.cursor.current()
            && (if is_descending { key < to } else { key >= from })
        {
            if from <= key && key < to {
                self.cursor = if is_descending { self.set.seek_before(Some(from)) } else { self.set.seek(to) };
            }
            self.find_hidden(ranges, is_descending);
        }
    }
}

/// Gives each key once, in order, with the one change that does what all the sets do to it.
pub struct Merge<'a> {
    sources: Vec<Source<'a>>,
    /// The sources that have changes left. The one with the next key is last, and of equals the oldest.
    order: Vec<usize>,
    is_descending: bool,
    /// The ranges of each set that has any, the newest first.
    ranges: Vec<&'a KeyRanges>,
    all_ranges: OnceLock<KeyRanges>,
    key: Vec<u8>,
    change: Option<Change<'a>>,
    /// Whether appends have been combined, so that `joined` has the bytes of the current change.
    is_joined: bool,
    joined: Vec<u8>,
}

pub(super) fn nothing_to_append_to() -> Error {
    Error::new(ErrorKind::Storage, "a change appends to a value that is missing or too short")
}

impl<'a> Merge<'a> {
    /// Begins at the first key that is not less than `from`. The oldest set comes first.
    pub fn new(sets: &'a [ChangeSet], from: &[u8]) -> Self {
        Self::begin(sets, false, |set| set.seek(from))
    }

    /// Goes backwards from the last key that is less than `to`, or from the last of all.
    pub fn descending(sets: &'a [ChangeSet], to: Option<&[u8]>) -> Self {
        Self::begin(sets, true, |set| set.seek_before(to))
    }

    fn begin(sets: &'a [ChangeSet], is_descending: bool, seek: impl Fn(&'a ChangeSet) -> Cursor<'a>) -> Self {
        let (mut sources, mut ranges) = (Vec::with_capacity(sets.len()), Vec::new());
        for set in sets.iter().rev() {
            let source = sources.push_mut(Source { set, cursor: seek(set), hiders: ranges.len(), next_hidden: None });
            source.find_hidden(&ranges, is_descending);
            source.skip_hidden(&ranges, is_descending);
            ranges.extend(Some(set.deleted_ranges()).filter(|ranges| !ranges.is_empty()));
        }
        sources.reverse();
        let (order, all_ranges, key, change, is_joined, joined) = Default::default();
        let mut merge = Self { sources, order, is_descending, ranges, all_ranges, key, change, is_joined, joined };
        (0..sets.len()).for_each(|source| merge.enqueue(source));
        merge
    }

    /// The ranges that any of the sets deletes. They hide what lies beneath the sets, and none of the merged changes.
    pub fn deleted_ranges(&self) -> &KeyRanges {
        self.all_ranges.get_or_init(|| {
            let mut all = KeyRanges::default();
            self.ranges.iter().rev().for_each(|ranges| all.add_all(ranges));
            all
        })
    }

    #[inline]
    fn enqueue(&mut self, source: usize) {
        let Some((key, _)) = self.sources[source].cursor.current() else { return };
        let at = self.order.partition_point(|other| {
            let by_key = self.sources[*other].cursor.key[..].cmp(key);
            (if self.is_descending { by_key.reverse() } else { by_key }).then(other.cmp(&source)).is_gt()
        });
        self.order.insert(at, source);
    }

    /// Takes the first source's change if it is for the current key.
    #[inline]
    fn take_change(&mut self) -> Option<Change<'a>> {
        let first = self.order.pop_if(|first| self.sources[*first].cursor.key == self.key)?;
        let source = &mut self.sources[first];
        let change = source.cursor.change;
        match self.is_descending {
            true => source.cursor.retreat(source.set),
            false => source.cursor.advance(),
        }
        source.skip_hidden(&self.ranges, self.is_descending);
        self.enqueue(first);
        change
    }

    pub fn next_change(&mut self) -> Result<Option<(&[u8], Change<'_>)>> {
        (self.change, self.is_joined) = (None, false);
        let Some(first) = self.order.last() else { return Ok(None) };
        self.key.clone_from(&self.sources[*first].cursor.key);
        let Some(mut change) = self.take_change() else { return Ok(None) };
        while let Some(later) = self.take_change() {
            let (start, earlier, at, bytes) = match (change, later) {
                (Change::Delete, Change::Append { .. }) => return Err(nothing_to_append_to()),
                (Change::Put(earlier), Change::Append { at, bytes }) => (0, earlier, at, bytes),
                (Change::Append { at: start, bytes: earlier }, Change::Append { at, bytes }) if start < at => {
                    (start, earlier, at, bytes)
                }
                _ => {
                    (change, self.is_joined) = (later, false);
                    continue;
                }
            };
            if !std::mem::replace(&mut self.is_joined, true) {
                earlier.clone_into(&mut self.joined);
            }
            append(&mut self.joined, at - start, bytes)?;
        }
        self.change = Some(change);
        Ok(self.current())
    }

    /// Returns again what [`Merge::next_change`] last did.
    #[inline]
    pub fn current(&self) -> Option<(&[u8], Change<'_>)> {
        let change = match self.change? {
            Change::Put(_) if self.is_joined => Change::Put(&self.joined),
            Change::Append { at, .. } if self.is_joined => Change::Append { at, bytes: &self.joined },
            whole => whole,
        };
        Some((&self.key, change))
    }
}

pub(super) fn append(value: &mut Vec<u8>, at: usize, bytes: &[u8]) -> Result<()> {
    if value.len() < at {
        return Err(nothing_to_append_to());
    }
    value.truncate(at);
    value.extend_from_slice(bytes);
    Ok(())
}

/// Makes one set that does what these do, the oldest first.
pub fn merge(sets: &[ChangeSet]) -> Result<ChangeSet> {
    let mut merge = Merge::new(sets, &[]);
    let mut builder = ChangeSetBuilder::new(merge.deleted_ranges().clone(), sets.iter().map(ChangeSet::size).sum());
    while let Some((key, change)) = merge.next_change()? {
        builder.push(key, change);
    }
    Ok(builder.finish())
}

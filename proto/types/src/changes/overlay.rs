//! Reads a store through the change sets that lie over it, the oldest first.
//!
//! The store may already have taken some of the sets, since making the same changes again gives the same result.

use std::collections::VecDeque;

use bytes::Bytes;

use super::merge::{append, nothing_to_append_to};
use super::{Change, ChangeSet, Merge, hash};
use crate::Result;

impl Change<'_> {
    /// Returns the value of a key after this change, given its value before.
    pub fn apply_to(self, before: Option<&[u8]>) -> Result<Option<Bytes>> {
        match self {
            Self::Put(value) => Ok(Some(Bytes::copy_from_slice(value))),
            Self::Delete => Ok(None),
            Self::Append { at, bytes } => {
                let kept = before.and_then(|before| before.get(..at)).ok_or_else(nothing_to_append_to)?;
                Ok(Some([kept, bytes].concat().into()))
            }
        }
    }
}

/// Returns the value of a key. `stored` reads it from the store, if that is needed.
pub fn get(sets: &[ChangeSet], key: &[u8], stored: impl FnOnce() -> Result<Option<Bytes>>) -> Result<Option<Bytes>> {
    let (key_hash, mut appends, mut base) = (hash(key), Vec::new(), None);
    for change in sets.iter().rev().filter_map(|set| set.find(key, key_hash)) {
        let Change::Append { at, bytes } = change else {
            base = Some(change.apply_to(None)?);
            break;
        };
        // A later append may have cut this one off, and the store's value may then be too short for it.
        if appends.last().is_none_or(|(later, _)| at < *later) {
            appends.push((at, bytes));
        }
    }
    let base = base.map_or_else(stored, Ok)?;
    if appends.is_empty() {
        return Ok(base);
    }
    let mut value = Vec::from(base.ok_or_else(nothing_to_append_to)?);
    appends.into_iter().rev().try_for_each(|(at, bytes)| append(&mut value, at, bytes))?;
    Ok(Some(value.into()))
}

/// Returns the first `limit` entries with `from <= key < to`. `stored` does the same for the store, from a given key.
pub fn scan(
    sets: &[ChangeSet],
    (from, to): (&[u8], &[u8]),
    limit: usize,
    mut stored: impl FnMut(&[u8], usize) -> Result<Vec<(Bytes, Bytes)>>,
) -> Result<Vec<(Bytes, Bytes)>> {
    let (mut merge, mut found) = (Merge::new(sets, from), Vec::new());
    let deleted = merge.deleted_ranges().clone();
    let (mut page, mut unread_from, mut page_size) = (VecDeque::<(Bytes, Bytes)>::new(), Some(from.to_vec()), limit);
    let mut next = merge.next_change()?;
    while found.len() < limit {
        while page.is_empty()
            && let Some(from) = unread_from.take()
        {
            let from = deleted.end_of(&from).unwrap_or(&from);
            let entries = if from < to { stored(from, page_size)? } else { Vec::new() };
            unread_from = entries.get(page_size - 1).map(|(last, _)| [last, &[0][..]].concat());
            page.extend(entries.into_iter().filter(|(key, _)| deleted.end_of(key).is_none()));
            // Asking for more skips deleted entries in fewer rounds.
            page_size = limit.max(page_size.saturating_mul(4).min(64));
        }
        let is_first = |(key, _): &(&[u8], _)| *key < to && page.front().is_none_or(|(stored, _)| *key <= &stored[..]);
        let Some((key, change)) = next.filter(is_first) else {
            let Some(entry) = page.pop_front() else { break };
            found.push(entry);
            continue;
        };
        let before = page.pop_front_if(|(stored, _)| *stored == key).map(|(_, value)| value);
        found.extend(change.apply_to(before.as_deref())?.map(|value| (Bytes::copy_from_slice(key), value)));
        next = merge.next_change()?;
    }
    Ok(found)
}

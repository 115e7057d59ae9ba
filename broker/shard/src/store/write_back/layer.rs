//! The writes that a store has taken since some flush, in memory.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use bytes::Bytes;
use logmill_types::changes::{ChangeSet, KeyRanges};

use super::runs;
use super::view::{Lookup, Piece, View};
use crate::store::Write;

/// The memory of an entry, a range or a prefix, apart from its bytes.
const ITEM_BYTES: usize = 128;

/// The runs of one prefix, the oldest first. A reader shares the list, and so needs no lock while it searches.
pub(super) type Runs = Arc<Vec<ChangeSet>>;

struct Entry {
    /// `None` is a tombstone.
    value: Option<Bytes>,
    /// Nothing beneath the layer has the key, so deleting it needs no tombstone.
    is_new: bool,
}

fn memory(key: &[u8], value: &Option<Bytes>) -> usize {
    ITEM_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len)
}

#[derive(Default)]
pub(super) struct Layer {
    entries: BTreeMap<Bytes, Entry>,
    runs: BTreeMap<Bytes, Runs>,
    /// The ranges that are hidden beneath the layer, including those that its runs delete.
    deleted: Arc<KeyRanges>,
    bytes: usize,
}

impl Layer {
    /// The memory that the layer holds. It is zero only if the layer changes nothing.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Applies a write. If that adds runs, it returns their prefix and their number.
    pub fn write(&mut self, write: Write) -> Option<(Bytes, usize)> {
        match write {
            Write::Put(key, value) => self.set(key, Some(value), false),
            Write::Create(key, value) => self.set(key, Some(value), true),
            Write::Delete(key) => self.set(key, None, false),
            Write::DeleteRange(from, to) if from < to => self.delete_range(from.into(), to.into()),
            Write::DeleteRange(..) => {}
            Write::Changes(prefix, mut sets) => {
                sets.retain(|set| !set.is_empty());
                return (!sets.is_empty()).then(|| self.add_runs(prefix.into(), sets));
            }
        }
        None
    }

    fn set(&mut self, key: Vec<u8>, value: Option<Bytes>, is_new: bool) {
        let Some(entry) = self.entries.get_mut(&key[..]) else {
            self.bytes += memory(&key, &value);
            self.entries.insert(key.into(), Entry { value, is_new });
            return;
        };
        self.bytes -= memory(&key, &entry.value);
        if value.is_none() && entry.is_new {
            self.entries.remove(&key[..]);
        } else {
            self.bytes += memory(&key, &value);
            entry.value = value;
        }
    }

    fn hide(&mut self, from: &[u8], to: &[u8]) {
        if self.deleted.end_of(from).is_none_or(|end| end < to) {
            Arc::make_mut(&mut self.deleted).add(from, to);
            self.bytes += ITEM_BYTES + from.len() + to.len();
        }
    }

    fn add_runs(&mut self, prefix: Bytes, sets: Vec<ChangeSet>) -> (Bytes, usize) {
        for (from, to) in sets.iter().flat_map(|set| set.deleted_ranges().iter()) {
            self.hide(&[&prefix, from].concat(), &[&prefix, to].concat());
        }
        self.bytes += runs::memory(&sets);
        let (count, list) = (sets.len(), self.runs.entry(prefix.clone()).or_default());
        Arc::make_mut(list).extend(sets);
        (prefix, count)
    }

    fn delete_range(&mut self, from: Bytes, to: Bytes) {
        self.hide(&from, &to);
        for (key, entry) in self.entries.extract_if(from.clone()..to.clone(), |_, _| true) {
            self.bytes -= memory(&key, &entry.value);
        }
        let first = self.runs_of(&from).map_or(&from, |(prefix, _)| prefix).clone();
        let touched: Vec<_> = self.runs.extract_if(first..to.clone(), |_, _| true).collect();
        for (prefix, list) in touched {
            self.bytes -= runs::memory(&list);
            if prefix < from || to.starts_with(&prefix) {
                let (start, end) = (from.strip_prefix(&prefix[..]).unwrap_or_default(), to.strip_prefix(&prefix[..]));
                let is_deleted = |key: &[u8]| start <= key && end.is_none_or(|end| key < end);
                let rest: Vec<_> = list.iter().map(|run| runs::without(run, is_deleted)).collect();
                self.bytes += runs::memory(&rest);
                self.runs.insert(prefix, Arc::new(rest));
            }
        }
    }

    /// Returns the prefix that `key` begins with, and its runs.
    pub fn runs_of(&self, key: &[u8]) -> Option<(&Bytes, &Runs)> {
        self.runs.range::<[u8], _>((Unbounded, Included(key))).next_back().filter(|(prefix, _)| key.starts_with(prefix))
    }

    /// Puts `compacted` in the place of `old`, unless the prefix has other runs by now.
    pub fn replace_runs(&mut self, prefix: &[u8], old: &Runs, compacted: Vec<ChangeSet>) {
        if let Some(list) = self.runs.get_mut(prefix).filter(|list| Arc::ptr_eq(list, old)) {
            self.bytes = self.bytes + runs::memory(&compacted) - runs::memory(old);
            *list = Arc::new(compacted);
        }
    }

    pub fn look_up(&self, key: &[u8]) -> Lookup {
        let is_hidden = || self.deleted.end_of(key).is_some();
        if let Some((prefix, runs)) = self.runs_of(key) {
            return Lookup::InRuns { prefix_length: prefix.len(), runs: runs.clone(), is_hidden: is_hidden() };
        }
        match self.entries.get(key) {
            Some(entry) => Lookup::Known(entry.value.clone()),
            None if is_hidden() => Lookup::Known(None),
            None => Lookup::Beneath,
        }
    }

    /// Returns the layer's part of `from <= key < to`, which must not be empty. It is complete as far as the first
    /// `limit` keys that have a value.
    pub fn view(&self, from: &[u8], to: Option<&[u8]>, mut limit: usize) -> View {
        let (end, mut pieces) = (to.map_or(Unbounded, Excluded), Vec::new());
        for (key, entry) in self.entries.range::<[u8], _>((Included(from), end)) {
            if limit == 0 {
                break;
            }
            limit -= usize::from(entry.value.is_some());
            pieces.push((key.clone(), Piece::Entry(entry.value.clone())));
        }
        let first = self.runs_of(from).map_or(from, |(prefix, _)| prefix);
        let runs = self.runs.range::<[u8], _>((Included(first), end));
        pieces.extend(runs.map(|(prefix, runs)| (prefix.clone(), Piece::Runs(runs.clone()))));
        pieces.sort_by(|a, b| a.0.cmp(&b.0));
        View { pieces, deleted: self.deleted.clone() }
    }
}

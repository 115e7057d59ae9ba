//! A task's view of its state: the committed state, overlaid with its own writes that are not yet applied.

use std::borrow::Borrow;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use logmill_engine::host::StateReader;
use logmill_types::Result;
use logmill_types::step::StateChange;

struct Write {
    /// The new value, or `None` for a deletion.
    value: Option<Bytes>,
    /// The key was absent before this step, so a later delete in the step leaves nothing to log.
    creates: bool,
}

/// A key that sorts by its bytes. The first eight are cached as an integer, which decides most comparisons cheaply.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key(u64, Bytes);

impl Key {
    fn new(bytes: Bytes) -> Self {
        Self(u64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))), bytes)
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        &self.1
    }
}

/// The writes of one step.
type Layer = BTreeMap<Key, Write>;

pub struct State {
    committed: Arc<dyn StateReader>,
    /// The writes of the steps in flight, oldest first. Only the task removes them, between steps.
    proposed: VecDeque<Layer>,
    open: Layer,
    open_bytes: usize,
    total_bytes: u64,
}

struct Nothing;

impl StateReader for Nothing {
    fn get(&self, _: &[u8]) -> Result<Option<Bytes>> {
        Ok(None)
    }

    fn scan(&self, _: &[u8], _: &[u8], _: usize) -> Result<Vec<(Bytes, Bytes)>> {
        Ok(Vec::new())
    }
}

impl State {
    /// Creates an empty state that belongs to no task.
    pub fn empty() -> Self {
        Self::new(Arc::new(Nothing), 0)
    }

    pub(crate) fn new(committed: Arc<dyn StateReader>, total_bytes: u64) -> Self {
        Self { committed, proposed: VecDeque::new(), open: Layer::new(), open_bytes: 0, total_bytes }
    }

    /// Returns the layers of unapplied writes, oldest first.
    fn layers(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.proposed.iter().chain([&self.open])
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        match self.layers().rev().find_map(|layer| layer.get(key)) {
            Some(write) => Ok(write.value.clone()),
            None => self.committed.get(key),
        }
    }

    /// The first `limit` entries with `from <= key < to`.
    pub fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let (mut found, mut from, mut page) = (Vec::new(), from.to_vec(), limit);
        while found.len() < limit && from.as_slice() < to {
            let range = (Bound::Included(from.as_slice()), Bound::Excluded(to));
            let committed = self.committed.scan(&from, to, page)?;
            // Only one page is read from each source, so the merge is complete only up to the lowest page end.
            let page_ends = self.layers().filter_map(|layer| Some(&layer.range::<[u8], _>(range).nth(page - 1)?.0.1));
            let last = page_ends.chain(committed.get(page - 1).map(|(key, _)| key)).min();
            let end = last.map_or_else(|| to.to_vec(), |last| [last, &[0][..]].concat());

            let mut merged: BTreeMap<_, _> = committed.into_iter().take_while(|(key, _)| *key < end).collect();
            let range = (Bound::Included(from.as_slice()), Bound::Excluded(end.as_slice()));
            for (Key(_, key), write) in self.layers().flat_map(|layer| layer.range::<[u8], _>(range)) {
                match &write.value {
                    Some(value) => merged.insert(key.clone(), value.clone()),
                    None => merged.remove(key),
                };
            }
            found.extend(merged.into_iter().take(limit - found.len()));
            // Asking for more skips deleted entries in fewer rounds.
            (from, page) = (end, limit.max(page.saturating_mul(4).min(64)));
        }
        Ok(found)
    }

    /// `old_size` is the length of the value that this replaces. Callers know it, which saves a read.
    pub fn put(&mut self, key: Bytes, value: Bytes, old_size: Option<usize>) {
        self.total_bytes += (key.len() + value.len()) as u64;
        self.write(key, Some(value), old_size);
    }

    /// Writes one of the runtime's own entries, which do not count towards the job's state size.
    pub(crate) fn put_uncounted(&mut self, key: Bytes, value: Bytes) {
        self.write(key, Some(value), None);
    }

    pub(crate) fn delete_uncounted(&mut self, key: Bytes) {
        let total_bytes = self.total_bytes;
        self.delete(key, 0);
        self.total_bytes = total_bytes;
    }

    pub fn delete(&mut self, key: Bytes, old_size: usize) {
        self.write(key, None, Some(old_size));
    }

    fn write(&mut self, key: Bytes, value: Option<Bytes>, old_size: Option<usize>) {
        let key_size = key.len();
        let size = |value: &Option<Bytes>| key_size + value.as_ref().map_or(0, Bytes::len);
        self.total_bytes = self.total_bytes.saturating_sub(old_size.map_or(0, |old| (key_size + old) as u64));
        match self.open.entry(Key::new(key)) {
            Entry::Vacant(place) => {
                self.open_bytes += size(&value);
                place.insert(Write { value, creates: old_size.is_none() });
            }
            Entry::Occupied(earlier) if value.is_none() && earlier.get().creates => {
                self.open_bytes -= size(&earlier.remove().value);
            }
            Entry::Occupied(mut earlier) => {
                self.open_bytes = self.open_bytes + size(&value) - size(&earlier.get().value);
                earlier.get_mut().value = value;
            }
        }
    }

    pub(crate) fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Returns the open step's changes. They stay readable here until `forget_oldest_step` is called.
    pub(crate) fn close_step(&mut self) -> Vec<StateChange> {
        let layer = std::mem::take(&mut self.open);
        self.open_bytes = 0;
        let changes = layer.iter().map(|(Key(_, key), write)| match &write.value {
            Some(value) => StateChange::Put(key.clone(), value.clone()),
            None => StateChange::Delete(key.clone()),
        });
        let changes = changes.collect();
        self.proposed.push_back(layer);
        changes
    }

    pub(crate) fn forget_oldest_step(&mut self) {
        self.proposed.pop_front();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Map = BTreeMap<Bytes, Bytes>;

    fn scan(map: &Map, from: &[u8], to: &[u8], limit: usize) -> Vec<(Bytes, Bytes)> {
        let within = map.iter().filter(|(key, _)| (from..to).contains(&&key[..]));
        within.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    #[derive(Default)]
    struct Committed(Mutex<Map>);

    impl StateReader for Committed {
        fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
            Ok(self.0.lock().unwrap().get(key).cloned())
        }

        fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
            Ok(scan(&self.0.lock().unwrap(), from, to, limit))
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn reads_see_every_write_whenever_steps_are_applied(script in prop::collection::vec((0..100u8, 0..90u8), 400)) {
            let committed = Arc::new(Committed::default());
            let (mut state, mut model) = (State::new(committed.clone(), 0), Map::new());
            let mut in_flight = VecDeque::new();
            for (action, key) in script {
                let key = Bytes::from(vec![key]);
                let old_size = model.get(&key).map(Bytes::len);
                match (action, old_size) {
                    (0..3, _) => in_flight.push_back(state.close_step()),
                    (3..6, _) if !in_flight.is_empty() => {
                        for change in in_flight.pop_front().unwrap() {
                            match change {
                                StateChange::Put(key, value) => committed.0.lock().unwrap().insert(key, value),
                                StateChange::Delete(key) => committed.0.lock().unwrap().remove(&key),
                            };
                        }
                        state.forget_oldest_step();
                    }
                    (6..50, Some(old_size)) => {
                        model.remove(&key);
                        state.delete(key.clone(), old_size);
                    }
                    _ => {
                        let value = Bytes::from(vec![action; usize::from(action % 4)]);
                        model.insert(key.clone(), value.clone());
                        state.put(key.clone(), value, old_size);
                    }
                }
                prop_assert_eq!(state.get(&key).unwrap(), model.get(&key).cloned());
                prop_assert_eq!(state.scan(&key, &[80], action.into()).unwrap(), scan(&model, &key, &[80], action.into()));
                prop_assert_eq!(state.total_bytes() as usize, model.values().map(|value| 1 + value.len()).sum::<usize>());
            }
        }
    }
}

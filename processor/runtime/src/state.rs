//! A task's view of its state: the committed state, overlaid with its own writes that are not yet applied.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use logmill_engine::host::StateReader;
use logmill_types::Result;
use logmill_types::changes::{self, Change, ChangeSet};

struct Write {
    /// The new value, or `None` for a deletion.
    value: Option<Bytes>,
    /// The key was absent before, so a later delete leaves nothing to log.
    creates: bool,
}

impl Write {
    fn change(&self) -> Change<'_> {
        self.value.as_deref().map_or(Change::Delete, Change::Put)
    }
}

pub struct State {
    committed: Arc<dyn StateReader>,
    /// The changes of the steps in flight, and then those of the open step. The oldest come first.
    sets: Vec<ChangeSet>,
    /// How many of the sets each step in flight has. Only the task removes them, between steps.
    proposed: VecDeque<usize>,
    /// The single writes since the last set.
    writes: BTreeMap<Bytes, Write>,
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
        let (sets, proposed, writes) = Default::default();
        Self { committed, sets, proposed, writes, open_bytes: 0, total_bytes }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        match self.writes.get(key) {
            Some(write) => Ok(write.value.clone()),
            None => changes::get(&self.sets, key, || self.committed.get(key)),
        }
    }

    /// The first `limit` entries with `from <= key < to`.
    pub fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let (writes, mut puts) = (self.writes.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)), 0);
        let writes = writes.take_while(|(key, write)| {
            puts += usize::from(write.value.is_some());
            *key < to && puts <= limit
        });
        let sets = [&self.sets[..], &[ChangeSet::of(writes.map(|(key, write)| (&key[..], write.change())))]].concat();
        changes::scan(&sets, (from, to), limit, |from, limit| self.committed.scan(from, to, limit))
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
        match self.writes.entry(key) {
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

    /// Makes many changes at once. `growth` is what they add to the lengths of the state's keys and values.
    pub(crate) fn apply(&mut self, set: ChangeSet, growth: i64) {
        if !set.is_empty() {
            self.seal_writes();
            self.open_bytes += set.size();
            self.total_bytes = self.total_bytes.saturating_add_signed(growth);
            self.sets.push(set);
        }
    }

    fn seal_writes(&mut self) {
        if !self.writes.is_empty() {
            let writes = std::mem::take(&mut self.writes);
            self.sets.push(ChangeSet::of(writes.iter().map(|(key, write)| (&key[..], write.change()))));
        }
    }

    pub(crate) fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Returns the open step's changes. They stay readable here until `forget_oldest_step` is called.
    pub(crate) fn close_step(&mut self) -> Result<Vec<ChangeSet>> {
        self.seal_writes();
        let mut open = self.sets.split_off(self.proposed.iter().sum());
        if open.len() > 1 {
            open = vec![changes::merge(&open)?];
        }
        self.sets.extend_from_slice(&open);
        self.proposed.push_back(open.len());
        self.open_bytes = 0;
        Ok(open)
    }

    pub(crate) fn forget_oldest_step(&mut self) {
        self.sets.drain(..self.proposed.pop_front().unwrap_or(0));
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
                    (0..3, _) => in_flight.push_back(state.close_step().unwrap()),
                    (3..6, _) if !in_flight.is_empty() => {
                        let (sets, mut stored) = (in_flight.pop_front().unwrap(), committed.0.lock().unwrap());
                        let after = changes::scan(&sets, (&[], &[0xff]), 99, |from, _| Ok(scan(&stored, from, &[0xff], 99)));
                        *stored = after.unwrap().into_iter().collect();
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

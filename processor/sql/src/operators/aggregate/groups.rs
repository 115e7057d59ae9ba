//! The groups that a task owns: stored in its state, and kept decoded from step to step in a bounded cache.

use bytes::Bytes;
use hashbrown::HashMap;
use logmill_runtime::State;
use logmill_types::time::{END, Millis};
use logmill_types::{Result, codec};
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::keys::{self, Keys, Space};
use super::partials::Partials;
use super::value::Value;
use crate::error::decode_own;
use crate::plan::Call;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Group {
    pub accumulators: Vec<Accumulator>,
    /// Its row was due and was not written, because it failed HAVING or could not be computed.
    pub withheld: bool,
    /// `None` until it is in the state.
    #[serde(skip)]
    pub stored_size: Option<usize>,
    #[serde(skip)]
    changed: bool,
}

impl Group {
    pub fn decode(stored: &[u8]) -> Result<Self> {
        Ok(Self { stored_size: Some(stored.len()), ..decode_own(stored)? })
    }

    fn size(&self, key: &[u8]) -> usize {
        key.len() + self.accumulators.iter().map(Accumulator::size).sum::<usize>()
    }

    /// What it takes in the cache, with its share of the table.
    fn memory(&self, key: &[u8]) -> usize {
        self.size(key) + size_of_val(&self.accumulators[..]) + 2 * size_of::<(Bytes, Self)>()
    }
}

pub(super) struct Groups {
    keys: Keys,
    empty: Group,
    /// When `young` fills its half of the cache, it replaces `old`. A group that is used moves to `young`.
    young: HashMap<Bytes, Group>,
    old: HashMap<Bytes, Group>,
    young_bytes: usize,
    old_bytes: usize,
    /// The groups that this step has changed. They stay in `young` until they are stored.
    changed: Vec<Bytes>,
    changed_bytes: usize,
    /// Every group of a window that ends at or after this is in the cache, so a miss there needs no read.
    all_cached_from: Millis,
    latest_end: Option<Millis>,
    scratch: Vec<u8>,
}

impl Groups {
    pub fn new(keys: Keys, calls: &[Call]) -> Self {
        let accumulators = calls.iter().map(Accumulator::new).collect();
        Self {
            keys,
            empty: Group { accumulators, withheld: false, stored_size: None, changed: false },
            young: HashMap::new(),
            old: HashMap::new(),
            young_bytes: 0,
            old_bytes: 0,
            changed: Vec::new(),
            changed_bytes: 0,
            all_cached_from: END,
            latest_end: None,
            scratch: Vec::new(),
        }
    }

    /// How many groups this step has changed, and about how many bytes they hold.
    pub fn changes(&self) -> (usize, usize) {
        (self.changed.len(), self.changed_bytes)
    }

    /// Adds partial group `at` to the group of its key in the window that ends at `end`.
    pub fn merge(&mut self, end: Millis, partials: &Partials, at: usize, state: &mut State) -> Result<()> {
        let (hash, key) = (partials.hashes[at], partials.keys.get(at));
        self.keys.write(Space::Groups, end, hash, key, &mut self.scratch);
        if !self.young.contains_key(&self.scratch[..]) {
            self.load(end, state)?;
        }
        let Some((state_key, group)) = self.young.get_key_value_mut(&self.scratch[..]) else { return Ok(()) };

        let (mut changed, memory_before) = (group.stored_size.is_none(), group.memory(state_key));
        // A replacement may have added calls since the group was stored.
        group
            .accumulators
            .extend_from_slice(self.empty.accumulators.get(group.accumulators.len()..).unwrap_or_default());
        for (call, (own, partial)) in (0u16..).zip(group.accumulators.iter_mut().zip(&partials.calls)) {
            let Accumulator::Distinct(values) = &partial[at] else {
                changed |= own.merge(&partial[at]);
                continue;
            };
            for value in values {
                self.keys.write(Space::Distinct, end, hash, key, &mut self.scratch);
                self.scratch.extend(call.to_be_bytes().iter().chain(value));
                if state.get(&self.scratch)?.is_none() {
                    state.put(Bytes::copy_from_slice(&self.scratch), Bytes::new(), None);
                    own.add(Value::decode(&mut &value[..])?);
                    changed = true;
                }
            }
        }
        self.young_bytes = (self.young_bytes + group.memory(state_key)).saturating_sub(memory_before);
        if changed && !std::mem::replace(&mut group.changed, true) {
            self.changed_bytes += group.size(state_key);
            self.changed.push(state_key.clone());
        }
        Ok(())
    }

    /// Brings the group whose key is in `scratch` into `young`.
    fn load(&mut self, end: Millis, state: &State) -> Result<()> {
        if self.latest_end < Some(end) {
            self.latest_end = Some(end);
            let (from, to) = (self.keys.window_start(Space::Groups, end), self.keys.last(Space::Groups));
            if end < self.all_cached_from && state.scan(&from, &to, 1)?.is_empty() {
                self.all_cached_from = end;
            }
        }
        let (key, group) = match self.old.remove_entry(&self.scratch[..]) {
            Some(cached) => cached,
            None => {
                let stored = if end >= self.all_cached_from { None } else { state.get(&self.scratch)? };
                let group = stored.map_or_else(|| Ok(self.empty.clone()), |stored| Group::decode(&stored))?;
                (Bytes::copy_from_slice(&self.scratch), group)
            }
        };
        self.young_bytes += group.memory(&key);
        self.young.insert(key, group);
        Ok(())
    }

    /// Takes out the groups that this step has changed. Give each back with [`Groups::store`].
    pub fn take_changed(&mut self) -> Vec<(Bytes, Group)> {
        self.changed_bytes = 0;
        std::mem::take(&mut self.changed)
            .into_iter()
            .filter_map(|key| Some((key.clone(), self.forget(&key)?)))
            .collect()
    }

    pub fn store(&mut self, key: Bytes, mut group: Group, state: &mut State) {
        let encoded = Bytes::from(codec::encode(&group));
        state.put(key.clone(), encoded.clone(), group.stored_size);
        (group.stored_size, group.changed) = (Some(encoded.len()), false);
        self.young_bytes += group.memory(&key);
        self.young.insert(key, group);
    }

    /// Removes a group from the cache alone. The caller stores it again, or deletes it.
    pub fn forget(&mut self, key: &[u8]) -> Option<Group> {
        let Some(group) = self.young.remove(key) else { return self.old.remove(key) };
        self.young_bytes = self.young_bytes.saturating_sub(group.memory(key));
        Some(group)
    }

    /// Call it between steps, when no group has changes that are not stored.
    pub fn trim_cache(&mut self, cache_bytes: usize) {
        if self.young_bytes > cache_bytes / 2 {
            self.evict_old();
            (self.old, self.old_bytes) = (std::mem::take(&mut self.young), std::mem::take(&mut self.young_bytes));
        }
        // The task's share has shrunk.
        if self.old_bytes > cache_bytes {
            self.evict_old();
        }
    }

    fn evict_old(&mut self) {
        let latest_evicted = std::mem::take(&mut self.old).keys().map(|key| keys::window_end(key)).max();
        self.all_cached_from = self.all_cached_from.max(latest_evicted.map_or(Millis::MIN, |end| end + 1));
        self.old_bytes = 0;
    }

    pub fn cached_bytes(&self) -> usize {
        self.young_bytes + self.old_bytes
    }
}

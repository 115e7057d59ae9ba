//! Aggregation before the shuffle: what one step's records add to each group, whoever owns it.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::value::{Value, Values};
use crate::operators::strings::Strings;
use crate::plan::Call;

/// Partial groups, in columns. It is also the message to another task.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Partials {
    /// A time that stands for all of its slice, the end of one window, or zero without windows.
    pub times: Vec<Millis>,
    pub keys: Strings,
    /// The hash of each key's text. Empty until the step ends.
    pub hashes: Vec<u32>,
    /// A column for each call.
    pub calls: Vec<Vec<Accumulator>>,
}

impl Partials {
    pub fn new(calls: usize) -> Self {
        Self { calls: vec![Vec::new(); calls], ..Default::default() }
    }

    /// Moves one group here from `other`.
    pub fn take_from(&mut self, other: &mut Self, group: usize) {
        self.times.push(other.times[group]);
        self.keys.push(other.keys.get(group));
        self.hashes.push(other.hashes[group]);
        for (own, theirs) in self.calls.iter_mut().zip(&mut other.calls) {
            own.push(std::mem::replace(&mut theirs[group], Accumulator::Count(0)));
        }
    }
}

pub(super) struct PartialTable {
    partials: Partials,
    empty: Vec<Accumulator>,
    /// Each group's hash and position.
    index: HashTable<(u64, usize)>,
    hasher: RandomState,
    /// What accumulators hold beyond their fixed size.
    grown_bytes: usize,
}

impl PartialTable {
    pub fn new(calls: &[Call]) -> Self {
        Self {
            partials: Partials::new(calls.len()),
            empty: calls.iter().map(Accumulator::partial).collect(),
            index: HashTable::new(),
            hasher: RandomState::default(),
            grown_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.partials.times.len()
    }

    pub fn variable_bytes(&self) -> usize {
        self.partials.keys.size() + self.grown_bytes
    }

    /// The position of a group, which is added if it is missing.
    #[inline]
    pub fn group(&mut self, time: Millis, key: &[u8]) -> usize {
        let (hash, partials) = (self.hasher.hash_one((time, key)), &mut self.partials);
        let is_it =
            |(known, at): &(u64, usize)| *known == hash && partials.times[*at] == time && partials.keys.get(*at) == key;
        match self.index.entry(hash, is_it, |(hash, _)| *hash) {
            Entry::Occupied(found) => found.get().1,
            Entry::Vacant(place) => {
                partials.times.push(time);
                partials.keys.push(key);
                partials.calls.iter_mut().zip(&self.empty).for_each(|(column, empty)| column.push(empty.clone()));
                place.insert((hash, partials.times.len() - 1)).get().1
            }
        }
    }

    /// Adds rows, each given with its group, to one call. Without an argument it counts them.
    pub fn add(&mut self, call: usize, argument: Option<&Values>, rows: &[(usize, usize)]) {
        let accumulators = &mut self.partials.calls[call];
        for &(row, group) in rows {
            self.grown_bytes += accumulators[group].add(argument.map_or(Value::Int(1), |values| values.get(row)));
        }
    }

    pub fn take(&mut self) -> Partials {
        // Clearing costs as much as the table is large, so a backfill's table must not stay to slow the steps after it.
        self.index.clear();
        self.index.shrink_to(2 * self.partials.times.len(), |(hash, _)| *hash);
        self.grown_bytes = 0;
        std::mem::replace(&mut self.partials, Partials::new(self.empty.len()))
    }
}

//! Draws writes of every kind from a seed, and makes the same changes in a map.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use logmill_shard::store::Write;
use logmill_types::changes::{Change, ChangeSet, ChangeSetBuilder, KeyRanges};

pub type Map = BTreeMap<Bytes, Bytes>;

/// The prefixes of single writes, which lie before, between and after those of change sets.
const ENTRY_PREFIXES: [&str; 3] = ["a", "g", "z"];
const RUN_PREFIXES: [&str; 3] = ["f", "k1", "k2"];

pub struct Random(blake3::OutputReader);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof())
    }

    pub fn below(&mut self, end: usize) -> usize {
        let mut bytes = [0; 4];
        self.0.fill(&mut bytes);
        u32::from_le_bytes(bytes) as usize % end
    }

    /// Some of these begin with others, and one is empty.
    fn suffix(&mut self) -> Vec<u8> {
        self.below(120).checked_sub(1).map(|number| number.to_string().into()).unwrap_or_default()
    }

    fn key_in(&mut self, prefixes: [&str; 3]) -> Vec<u8> {
        [prefixes[self.below(3)].as_bytes(), &self.suffix()].concat()
    }

    pub fn key(&mut self) -> Vec<u8> {
        let prefixes = [ENTRY_PREFIXES, RUN_PREFIXES, RUN_PREFIXES][self.below(3)];
        self.key_in(prefixes)
    }
}

pub struct Script {
    pub random: Random,
    pub model: Map,
    /// Most values are shorter than this.
    pub value_bytes: usize,
    /// The size of one value in some hundreds.
    pub large_value_bytes: usize,
}

impl Script {
    fn value(&mut self) -> Bytes {
        let size = match self.random.below(600) {
            0 => self.large_value_bytes,
            1..30 => 0,
            _ => self.random.below(self.value_bytes),
        };
        let mut value = vec![self.random.below(256) as u8; size];
        self.random.0.fill(&mut value[..size.min(8)]);
        value.into()
    }

    pub fn forget(&mut self, from: &[u8], to: &[u8]) {
        self.model.retain(|key, _| !(from..to).contains(&&key[..]));
    }

    fn change_set(&mut self, prefix: &[u8]) -> ChangeSet {
        let mut ranges = KeyRanges::default();
        while self.random.below(6) == 0 {
            let from = self.random.suffix();
            let to = if self.random.below(4) == 0 { self.random.suffix() } else { [&from[..], b"5"].concat() };
            self.forget(&[prefix, &from].concat(), &[prefix, &to].concat());
            ranges.add(&from, &to);
        }
        let count = [0, 1, 1, 1, 3, 3, 8, 70][self.random.below(8)];
        let mut builder = ChangeSetBuilder::new(ranges, 0);
        for suffix in (0..count).map(|_| self.random.suffix()).collect::<BTreeSet<_>>() {
            let (key, bytes) = (Bytes::from([prefix, &suffix].concat()), self.value());
            match (self.random.below(6), self.model.remove(&key)) {
                (0, _) => builder.push(&suffix, Change::Delete),
                (1..4, Some(old)) => {
                    let at = self.random.below(2 * old.len() + 1).min(old.len());
                    builder.push(&suffix, Change::Append { at, bytes: &bytes });
                    self.model.insert(key, [&old[..at], &bytes].concat().into());
                }
                _ => {
                    builder.push(&suffix, Change::Put(&bytes));
                    self.model.insert(key, bytes);
                }
            }
        }
        builder.finish()
    }

    fn write(&mut self) -> Write {
        let key = self.random.key_in(ENTRY_PREFIXES);
        match self.random.below(100) {
            0..2 => {
                let (from, to) = (self.random.key(), self.random.key());
                self.forget(&from, &to);
                Write::DeleteRange(from, to)
            }
            2..20 => {
                let key = self.model.range(Bytes::from(key.clone())..).next().map_or(key, |(next, _)| next.to_vec());
                let is_entry = ENTRY_PREFIXES.iter().any(|prefix| key.starts_with(prefix.as_bytes()));
                let key = if is_entry { key } else { self.random.key_in(ENTRY_PREFIXES) };
                self.model.remove(&key[..]);
                Write::Delete(key)
            }
            kind @ 20..50 => {
                let value = self.value();
                match self.model.insert(key.clone().into(), value.clone()) {
                    None if kind < 40 => Write::Create(key, value),
                    _ => Write::Put(key, value),
                }
            }
            _ => {
                let prefix = RUN_PREFIXES[self.random.below(3)].as_bytes();
                let count = [1, 1, 1, 1, 1, 2, 2, 12][self.random.below(8)];
                Write::Changes(prefix.to_vec(), (0..count).map(|_| self.change_set(prefix)).collect())
            }
        }
    }

    /// Draws the writes of one log entry.
    pub fn writes(&mut self) -> Vec<Write> {
        (0..=self.random.below(4)).map(|_| self.write()).collect()
    }
}

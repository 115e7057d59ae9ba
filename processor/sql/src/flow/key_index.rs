//! Numbers the distinct keys of a step, in the order in which they come.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::cell;
use crate::strings::Strings;

#[derive(Default)]
pub(super) struct KeyIndex {
    keys: Strings,
    /// Each key's hash and number.
    index: HashTable<(u32, u32)>,
    hasher: RandomState,
}

#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl KeyIndex {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn key(&self, number: usize) -> &[u8] {
        self.keys.get(number)
    }

    /// Returns the key's number, and whether the key is new.
    #[inline]
    pub fn find_or_add(&mut self, key: &[u8]) -> (usize, bool) {
        let (hash, keys) = ((self.hasher.hash_one(key) >> 32) as u32, &mut self.keys);
        let is_it = |(own, number): &(u32, u32)| *own == hash && cell::is_same(keys.get(*number as usize), key);
        match self.index.entry(spread(hash), is_it, |(hash, _)| spread(*hash)) {
            Entry::Occupied(found) => (found.get().1 as usize, false),
            Entry::Vacant(place) => {
                place.insert((hash, keys.len() as u32));
                keys.push(key);
                (keys.len() - 1, true)
            }
        }
    }

    /// Keeps room for about as many keys as it had, so a backfill's table does not slow the short steps after it.
    pub fn clear(&mut self) {
        self.index.clear();
        self.index.shrink_to(2 * self.keys.len(), |(hash, _)| spread(*hash));
        self.keys.clear();
    }
}

//! Numbers the distinct keys of a step, in the order in which they come.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use logmill_runtime::store::widen_hash;

use crate::cell;
use crate::strings::Strings;

#[derive(Default)]
pub(super) struct KeyIndex {
    keys: Strings,
    /// Each key's hash and number.
    index: HashTable<(u32, u32)>,
    hasher: RandomState,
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
        match self.index.entry(widen_hash(hash), is_it, |(hash, _)| widen_hash(*hash)) {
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
        self.index.shrink_to(2 * self.keys.len(), |(hash, _)| widen_hash(*hash));
        self.keys.clear();
    }
}

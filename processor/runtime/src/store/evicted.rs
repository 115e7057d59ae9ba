//! Which keys may be stored though they are not in the cache. Most keys that miss the cache are new, and need no read.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

/// The filter's share of its store's cache.
const CACHE_SHARE: usize = 16;

/// With fewer, it would let a third of all new keys through.
const MIN_BITS_PER_KEY: usize = 3;

pub(super) enum Evicted {
    /// A Bloom filter, with three bits of one word for each key. It is made at the first eviction.
    Known { words: Vec<u64>, keys: usize },
    /// There was state before the task began, or there have been too many keys.
    Unknown,
}

fn place(key: &[u8], words: usize) -> (usize, u64) {
    let hash = FixedState::default().hash_one(key);
    let bits = [0, 6, 12].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

impl Evicted {
    pub const NONE: Self = Self::Known { words: Vec::new(), keys: 0 };

    pub fn is_none(&self) -> bool {
        matches!(self, Self::Known { keys: 0, .. })
    }

    #[inline]
    pub fn may_have(&self, key: &[u8]) -> bool {
        let Self::Known { words, keys } = self else { return true };
        *keys > 0 && {
            let (at, bits) = place(key, words.len());
            words[at] & bits == bits
        }
    }

    pub fn add(&mut self, key: &[u8], cache_bytes: usize) {
        let Self::Known { words, keys } = self else { return };
        if words.is_empty() {
            words.resize((cache_bytes / CACHE_SHARE / 8).clamp(1, 1 << 20), 0);
        }
        let (at, bits) = place(key, words.len());
        *keys += usize::from(words[at] & bits != bits);
        words[at] |= bits;
        if *keys * MIN_BITS_PER_KEY > words.len() * 64 {
            *self = Self::Unknown;
        }
    }
}

#[cfg(test)]
#[test]
fn it_never_forgets_a_key_and_knows_most_new_ones() {
    let (mut evicted, keys) = (Evicted::NONE, |numbers: std::ops::Range<u32>| numbers.map(u32::to_be_bytes));
    keys(0..1000).for_each(|key| evicted.add(&key, 2000 * CACHE_SHARE));
    assert!(keys(0..1000).all(|key| evicted.may_have(&key)));
    assert!(keys(1000..2000).filter(|key| evicted.may_have(key)).count() < 50);
    keys(1000..100_000).for_each(|key| evicted.add(&key, 0));
    assert!(matches!(evicted, Evicted::Unknown));
}

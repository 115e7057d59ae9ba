//! Changes to an ordered key-value store, sorted in one buffer.
//!
//! A task's state changes keep this form all the way. The same buffer is the step's payload in the log, the task's
//! overlay until the step is applied, and a run in the shard's write-back store afterwards.
//!
//! The buffer begins with the number of deleted ranges, and the two ends of each. The changes follow in key order. Each
//! has the length that its key shares with the previous key, the rest of the key, and a tag. The tag is 0 for a delete,
//! `1 + 2 * length` for a put, and `2 + 2 * length` for an append, which then has its offset. The bytes come last. All
//! numbers are varints, and a key or a range's end follows its length.

mod builder;
mod cursor;
mod merge;
mod overlay;
mod ranges;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use foldhash::fast::FixedState;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::builder::ChangeSetBuilder;
pub use self::cursor::Cursor;
pub use self::merge::{Merge, merge};
pub use self::overlay::{get, scan};
pub use self::ranges::KeyRanges;
use crate::varint;

/// The first key of each block of this many changes is stored whole, so that a search can begin there.
const BLOCK_CHANGES: usize = 16;

const FILTER_BITS_PER_KEY: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Put(&'a [u8]),
    Delete,
    /// Keeps the first `at` bytes of the key's value, and puts `bytes` after them.
    Append {
        at: usize,
        bytes: &'a [u8],
    },
}

/// At most one change for each key. Its ranges are deleted first, so they do not affect its own changes.
#[derive(Clone, Debug)]
pub struct ChangeSet(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    bytes: Bytes,
    ranges: KeyRanges,
    changes_at: usize,
    /// Where each block begins. It is found when it is first needed, which is seldom on a follower.
    blocks: OnceLock<Vec<u32>>,
    /// A Bloom filter, with four bits of one word for each key.
    filter: OnceLock<Vec<u64>>,
    /// The number of look-ups that have had no filter.
    searches: AtomicUsize,
}

fn hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

fn filter_place(hash: u64, words: usize) -> (usize, u64) {
    let bits = [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

/// Takes a change from the front of `input`, with the shared length and the rest of its key.
#[inline]
fn take_change<'a>(input: &mut &'a [u8]) -> Option<(usize, &'a [u8], Change<'a>)> {
    let (shared, rest) = (varint::read(input)? as usize, varint::read_bytes(input)?);
    let change = match varint::read(input)? as usize {
        0 => Change::Delete,
        tag if tag % 2 == 1 => Change::Put(input.split_off(..tag / 2)?),
        tag => Change::Append { at: varint::read(input)? as usize, bytes: input.split_off(..tag / 2 - 1)? },
    };
    Some((shared, rest, change))
}

impl ChangeSet {
    /// Returns `None` if the bytes are not a change set.
    fn decode(bytes: Bytes) -> Option<Self> {
        let (mut rest, mut ranges) = (&bytes[..], KeyRanges::default());
        for _ in 0..varint::read(&mut rest)? {
            ranges.add(varint::read_bytes(&mut rest)?, varint::read_bytes(&mut rest)?);
        }
        let (changes_at, (blocks, filter, searches)) = (bytes.len() - rest.len(), Default::default());
        Some(Self(Arc::new(Contents { bytes, ranges, changes_at, blocks, filter, searches })))
    }

    /// Sorts the changes. Of several for one key, the last counts.
    pub fn of<'a>(changes: impl IntoIterator<Item = (&'a [u8], Change<'a>)>) -> Self {
        let mut changes: Vec<_> = changes.into_iter().collect();
        changes.sort_by_key(|(key, _)| *key);
        let mut builder = ChangeSetBuilder::default();
        for same in changes.chunk_by(|a, b| a.0 == b.0) {
            same.last().into_iter().for_each(|(key, change)| builder.push(key, *change));
        }
        builder.finish()
    }

    /// Its form in the log.
    pub fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    /// Its size in the log.
    pub fn size(&self) -> usize {
        self.0.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.ranges.is_empty() && self.0.changes_at == self.size()
    }

    pub fn deleted_ranges(&self) -> &KeyRanges {
        &self.0.ranges
    }

    fn build_filter(&self) -> Vec<u64> {
        let mut words = vec![0; self.blocks().len() * BLOCK_CHANGES * FILTER_BITS_PER_KEY / 64 + 1];
        let mut cursor = self.seek(&[]);
        while let Some((key, _)) = cursor.current() {
            let (at, bits) = filter_place(hash(key), words.len());
            words[at] |= bits;
            cursor.advance();
        }
        words
    }

    /// The filter is built once searches have cost a good part of what it does. No other reader waits for it.
    fn may_have(&self, key_hash: u64) -> bool {
        let Some(words) = self.0.filter.get() else {
            if self.0.searches.fetch_add(1, Ordering::Relaxed) == self.blocks().len() / 4 {
                self.0.filter.get_or_init(|| self.build_filter());
            }
            return true;
        };
        let (at, bits) = filter_place(key_hash, words.len());
        words[at] & bits == bits
    }

    /// Returns what the set does to a key, with its ranges taken into account.
    fn find(&self, key: &[u8], key_hash: u64) -> Option<Change<'_>> {
        let cursor = self.may_have(key_hash).then(|| self.seek(key));
        let own = cursor.filter(|cursor| cursor.key == key).and_then(|cursor| cursor.change);
        own.or_else(|| self.0.ranges.end_of(key).map(|_| Change::Delete))
    }
}

impl PartialEq for ChangeSet {
    fn eq(&self, other: &Self) -> bool {
        self.0.bytes == other.0.bytes
    }
}

/// The form in the log. A log of format 5 has each change by itself.
#[derive(Serialize, Deserialize)]
enum Stored {
    Put(Bytes, Bytes),
    Delete(Bytes),
    Set(Bytes),
}

impl Serialize for ChangeSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::Set(self.0.bytes.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ChangeSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Stored::deserialize(deserializer)? {
            Stored::Put(key, value) => Ok(Self::of([(&key[..], Change::Put(&value))])),
            Stored::Delete(key) => Ok(Self::of([(&key[..], Change::Delete)])),
            Stored::Set(bytes) => Self::decode(bytes).ok_or_else(|| serde::de::Error::custom("it is no change set")),
        }
    }
}

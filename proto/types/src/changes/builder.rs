//! Writes a [`ChangeSet`] from changes that are already in key order.

use std::sync::{Arc, OnceLock};

use super::{BLOCK_CHANGES, Change, ChangeSet, Contents, KeyRanges};
use crate::varint;

pub struct ChangeSetBuilder {
    bytes: Vec<u8>,
    ranges: KeyRanges,
    changes_at: usize,
    blocks: Vec<u32>,
    count: usize,
    last_key: Vec<u8>,
}

impl Default for ChangeSetBuilder {
    fn default() -> Self {
        Self::new(KeyRanges::default(), 0)
    }
}

impl ChangeSetBuilder {
    /// Begins a set that deletes `ranges`, with room for about `capacity` bytes of changes.
    pub fn new(ranges: KeyRanges, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity + 1);
        varint::write(&mut bytes, ranges.iter().len() as u64);
        ranges.iter().flat_map(|(from, to)| [from, to]).for_each(|end| varint::write_bytes(&mut bytes, end));
        Self { changes_at: bytes.len(), bytes, ranges, blocks: Vec::new(), count: 0, last_key: Vec::new() }
    }

    /// Adds the change of a key, which must be greater than all earlier keys.
    #[inline]
    pub fn push(&mut self, key: &[u8], change: Change<'_>) {
        let mut shared = self.last_key.iter().zip(key).take_while(|(a, b)| a == b).count();
        assert!(self.count == 0 || self.last_key.get(shared) < key.get(shared), "changes must come in key order");
        self.last_key.truncate(shared);
        self.last_key.extend_from_slice(&key[shared..]);
        if self.count.is_multiple_of(BLOCK_CHANGES) {
            self.blocks.push(self.bytes.len() as u32);
            shared = 0;
        }
        self.count += 1;

        let out = &mut self.bytes;
        varint::write(out, shared as u64);
        varint::write_bytes(out, &key[shared..]);
        match change {
            Change::Delete => out.push(0),
            Change::Put(value) => {
                varint::write(out, 1 + 2 * value.len() as u64);
                out.extend_from_slice(value);
            }
            Change::Append { at, bytes } => {
                varint::write(out, 2 + 2 * bytes.len() as u64);
                varint::write(out, at as u64);
                out.extend_from_slice(bytes);
            }
        }
    }

    pub fn finish(self) -> ChangeSet {
        let Self { mut bytes, ranges, changes_at, blocks, .. } = self;
        // A store counts a set's memory by its size.
        if bytes.capacity() > bytes.len() + bytes.len() / 4 {
            bytes = bytes.clone();
        }
        let (blocks, (filter, searches)) = (OnceLock::from(blocks), Default::default());
        ChangeSet(Arc::new(Contents { bytes: bytes.into(), ranges, changes_at, blocks, filter, searches }))
    }
}

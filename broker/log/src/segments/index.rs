//! A segment's index: one fixed-size entry for each batch, with the fields that Kafka's checksum leaves out.

use logmill_types::Offset;
use logmill_types::time::Millis;

use crate::framing::{u32_at, u64_at};

#[derive(Clone, Copy, Debug)]
pub(super) struct IndexEntry {
    pub base_offset: Offset,
    pub position: u64,
    pub stored_at: Millis,
    /// The greatest record timestamp up to and including this batch. It never falls, which allows a binary search.
    pub greatest_timestamp: Millis,
    pub size: u32,
    pub leader_epoch: u32,
}

impl IndexEntry {
    pub const BYTES: usize = 44;

    pub fn encode(&self) -> [u8; Self::BYTES] {
        let wide = [self.base_offset, self.position, self.stored_at as u64, self.greatest_timestamp as u64];
        let mut bytes = [0; Self::BYTES];
        bytes[..32].copy_from_slice(wide.map(u64::to_le_bytes).as_flattened());
        bytes[32..40].copy_from_slice([self.size, self.leader_epoch].map(u32::to_le_bytes).as_flattened());
        let checksum = crc32fast::hash(&bytes[..40]);
        bytes[40..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        (crc32fast::hash(&bytes[..40]) == u32_at(bytes, 40)).then(|| Self {
            base_offset: u64_at(bytes, 0),
            position: u64_at(bytes, 8),
            stored_at: u64_at(bytes, 16) as Millis,
            greatest_timestamp: u64_at(bytes, 24) as Millis,
            size: u32_at(bytes, 32),
            leader_epoch: u32_at(bytes, 36),
        })
    }

    pub fn end_position(&self) -> u64 {
        self.position + u64::from(self.size)
    }
}

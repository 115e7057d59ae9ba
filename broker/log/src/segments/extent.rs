//! The sizes and offsets of a segment's files.

use logmill_types::Offset;
use logmill_types::batch::StoredBatch;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use super::index::IndexEntry;
use crate::framing::Format;

pub(super) const FILE_HEADER_BYTES: u64 = Format::OVERHEAD as u64;

/// How much a segment holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub data_bytes: u64,
    pub batches: u64,
    /// No record here or in an earlier segment has a greater timestamp.
    pub greatest_timestamp: Millis,
}

impl Extent {
    pub fn index_bytes(&self) -> u64 {
        FILE_HEADER_BYTES + self.batches * IndexEntry::BYTES as u64
    }

    /// Extends the segment by a batch, which already has its offsets. Returns the batch's entry in the index.
    pub(super) fn add(&mut self, StoredBatch { batch, stored_at }: &StoredBatch) -> IndexEntry {
        self.greatest_timestamp = self.greatest_timestamp.max(batch.max_timestamp());
        let entry = IndexEntry {
            base_offset: batch.base_offset(),
            position: self.data_bytes,
            stored_at: *stored_at,
            greatest_timestamp: self.greatest_timestamp,
            size: batch.size() as u32,
            leader_epoch: batch.leader_epoch(),
        };
        (self.end_offset, self.data_bytes, self.batches) = (batch.end_offset(), entry.end_position(), self.batches + 1);
        entry
    }
}

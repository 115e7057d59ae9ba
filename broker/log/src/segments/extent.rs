//! The sizes and offsets of a segment's files.

use logmill_types::Offset;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use super::index::IndexEntry;
use crate::framing::Format;

pub(super) const FILE_HEADER_BYTES: u64 = Format::OVERHEAD as u64;

/// How much of a segment is written.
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
}

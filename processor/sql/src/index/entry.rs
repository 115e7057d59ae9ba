//! The value that an index stores for one row's key.

use logmill_types::time::Millis;
use logmill_types::{Offset, Result};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::error::decode_own;
use crate::table::{Record, RowVersion};

/// How much of its row a record gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Completeness {
    /// The record gives the whole row, or deletes it.
    Whole,
    /// Some column cannot be decoded. A query that does not use that column still takes the record.
    Refused,
    /// A change event leaves out the columns whose names have this hash.
    Partial(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct IndexedRecord<'a> {
    pub completeness: Completeness,
    pub offset: Offset,
    stored_at: Millis,
    timestamp: Millis,
    #[serde(borrow, with = "serde_bytes")]
    key: Option<&'a [u8]>,
    #[serde(borrow, with = "serde_bytes")]
    value: Option<&'a [u8]>,
}

impl<'a> IndexedRecord<'a> {
    pub fn new(Record { key, value, timestamp, version }: Record<'a>, completeness: Completeness) -> Self {
        Self { completeness, offset: version.offset, stored_at: version.stored_at, timestamp, key, value }
    }

    pub fn in_partition(self, partition: u32) -> Record<'a> {
        let Self { offset, stored_at, timestamp, key, value, .. } = self;
        Record { key, value, timestamp, version: RowVersion { stored_at, partition, offset } }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    /// The key's last whole record, if it has one, and then the last later records of each other completeness.
    #[serde(borrow)]
    pub records: Vec<IndexedRecord<'a>>,
    /// In a table with secondary indexes: the row's own key, and then its key in each of them.
    #[serde(borrow)]
    pub keys: Vec<&'a serde_bytes::Bytes>,
}

impl<'a> Entry<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        decode_own(bytes)
    }

    pub fn secondary_keys(&self) -> SmallVec<[&'a [u8]; 4]> {
        self.keys.iter().skip(1).map(|key| &key[..]).collect()
    }
}

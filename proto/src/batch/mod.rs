//! Records in Kafka's batch format (v2, CRC-32C): the same bytes on the wire, in the log and in segments.

mod builder;
mod records;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use builder::{BatchBuilder, NewRecord};
pub use records::{RecordRef, Records};

use crate::time::Millis;
use crate::{Error, Offset, ProducerId};

pub const HEADER_BYTES: usize = 61;
const MAGIC_V2: u8 = 2;

/// Where each field of the header starts.
mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("its header is not that of a version 2 record batch of this length")]
    Header,
    #[error("its checksum does not match")]
    Checksum,
    #[error("it is compressed or transactional, which this version does not support")]
    Attributes,
    #[error("its records are malformed, or disagree with its header")]
    Records,
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        Error::invalid(format!("a record batch is invalid: {error}"))
    }
}

/// Who sent a batch, and its place in what that producer sent to the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: ProducerId,
    pub epoch: i16,
    pub first: i32,
}

/// The sequence number `count` records after `sequence`. As in Kafka, they wrap at 2³¹.
pub fn sequence_after(sequence: i32, count: u32) -> i32 {
    sequence.wrapping_add_unsigned(count) & i32::MAX
}

/// One record batch with a whole header. [`Batch::validate`] checks the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Batch(Bytes);

impl TryFrom<Bytes> for Batch {
    type Error = BatchError;

    fn try_from(bytes: Bytes) -> Result<Self, BatchError> {
        let batch = Self(bytes);
        let whole = batch.0.len() >= HEADER_BYTES
            && batch.0[at::MAGIC] == MAGIC_V2
            && u32::from_be_bytes(batch.field(at::LENGTH)) as usize == batch.0.len() - at::LEADER_EPOCH;
        if whole { Ok(batch) } else { Err(BatchError::Header) }
    }
}

fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..])
}

fn put<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}

impl Batch {
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[at + i])
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn base_offset(&self) -> Offset {
        u64::from_be_bytes(self.field(at::BASE_OFFSET))
    }

    /// How many offsets the batch takes.
    pub fn offset_count(&self) -> u32 {
        u32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA)).saturating_add(1)
    }

    /// The offset after its last record.
    pub fn end_offset(&self) -> Offset {
        self.base_offset().saturating_add(self.offset_count().into())
    }

    pub fn leader_epoch(&self) -> u32 {
        u32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub fn max_timestamp(&self) -> Millis {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// `None` unless an idempotent producer sent it.
    pub fn sequence(&self) -> Option<Sequence> {
        let producer = i64::from_be_bytes(self.field(at::PRODUCER_ID));
        (producer >= 0).then(|| Sequence {
            producer: ProducerId(producer),
            epoch: i16::from_be_bytes(self.field(at::PRODUCER_EPOCH)),
            first: i32::from_be_bytes(self.field(at::BASE_SEQUENCE)),
        })
    }

    pub fn records(&self) -> Records<'_> {
        let base_timestamp = i64::from_be_bytes(self.field(at::BASE_TIMESTAMP));
        Records::new(&self.0[HEADER_BYTES..], self.base_offset(), base_timestamp)
    }

    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        if checksum(&self.0) == u32::from_be_bytes(self.field(at::CRC)) { Ok(()) } else { Err(BatchError::Checksum) }
    }

    /// Fails if it is damaged, or of a kind whose records this version would misread.
    pub fn check_readable(&self) -> Result<(), BatchError> {
        self.verify_checksum()?;
        if self.field(at::ATTRIBUTES) == [0, 0] { Ok(()) } else { Err(BatchError::Attributes) }
    }

    /// Checks everything that a later reader relies on. Call it on each batch from outside.
    pub fn validate(&self) -> Result<(), BatchError> {
        self.check_readable()?;
        let (mut count, mut max_timestamp) = (0u32, Millis::MIN);
        for record in self.records() {
            let record = record?;
            if record.offset != self.base_offset().wrapping_add(count.into()) {
                return Err(BatchError::Records);
            }
            record.headers().try_for_each(|header| header.map(drop))?;
            max_timestamp = max_timestamp.max(record.timestamp);
            count += 1;
        }
        let agrees = count == self.offset_count()
            && count == u32::from_be_bytes(self.field(at::RECORD_COUNT))
            && max_timestamp == self.max_timestamp()
            && self.sequence().is_none_or(|sequence| sequence.first >= 0);
        if agrees { Ok(()) } else { Err(BatchError::Records) }
    }

    /// A copy that is told from its own retries by `sequence`.
    pub fn numbered(&self, sequence: Sequence) -> Self {
        let mut bytes = self.0.to_vec();
        put(&mut bytes, at::PRODUCER_ID, sequence.producer.0.to_be_bytes());
        put(&mut bytes, at::PRODUCER_EPOCH, sequence.epoch.to_be_bytes());
        put(&mut bytes, at::BASE_SEQUENCE, sequence.first.to_be_bytes());
        let checksum = checksum(&bytes);
        put(&mut bytes, at::CRC, checksum.to_be_bytes());
        Self(bytes.into())
    }

    /// A copy at its place in a partition. The checksum does not cover these two fields.
    pub fn placed(&self, base_offset: Offset, leader_epoch: u32) -> Self {
        let mut bytes = self.0.to_vec();
        put(&mut bytes, at::BASE_OFFSET, base_offset.to_be_bytes());
        put(&mut bytes, at::LEADER_EPOCH, leader_epoch.to_be_bytes());
        Self(bytes.into())
    }
}

/// A committed batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBatch {
    pub batch: Batch,
    /// The time of the log entry that appended it.
    pub stored_at: Millis,
}

#[cfg(test)]
mod tests;

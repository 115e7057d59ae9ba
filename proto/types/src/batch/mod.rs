//! Records in Kafka's batch format (v2, CRC-32C): the same bytes on the wire, in the log and in segments.

mod builder;
mod records;
mod rewrite;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use builder::{BatchBuilder, NewRecord};
pub use records::{RecordRef, Records};

use crate::time::Millis;
use crate::transactions::Epoch;
use crate::{Error, ErrorKind, Offset, ProducerId};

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

/// The bits of the header's attributes field. A batch that has none set is called plain.
mod flag {
    pub const CODEC: u16 = 0x07;
    pub const APPEND_TIME: u16 = 0x08;
    pub const TRANSACTIONAL: u16 = 0x10;
    pub const CONTROL: u16 = 0x20;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("its header is not that of a version 2 record batch of this length")]
    Header,
    #[error("its checksum does not match")]
    Checksum,
    #[error("its attributes are not ones that it may have here")]
    Attributes,
    #[error("it cannot be decompressed")]
    Compression,
    #[error("it is over 8 MiB once it is decompressed")]
    Inflated,
    #[error("its records are malformed, or disagree with its header")]
    Records,
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Inflated => Error::new(ErrorKind::TooLarge, format!("a record batch is too large: {error}"))
                .with_help("send smaller batches"),
            _ => Error::invalid(format!("a record batch is invalid: {error}")),
        }
    }
}

/// The producer of a batch, and the sequence number of its first record in the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: ProducerId,
    pub epoch: i16,
    pub first: i32,
}

impl Sequence {
    pub fn sender(self) -> Epoch {
        Epoch { producer: self.producer, number: self.epoch }
    }
}

/// The sequence number `count` records after `sequence`. As in Kafka, they wrap at 2³¹.
pub fn sequence_after(sequence: i32, count: u32) -> i32 {
    sequence.wrapping_add_unsigned(count) & i32::MAX
}

/// One record batch. Only its length and version are known to be valid until its two `validate` methods are called.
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

/// Sets the length and the checksum.
fn seal(mut bytes: Vec<u8>) -> Batch {
    let length = (bytes.len() - at::LEADER_EPOCH) as u32;
    put(&mut bytes, at::LENGTH, length.to_be_bytes());
    put(&mut bytes, at::MAGIC, [MAGIC_V2]);
    let checksum = checksum(&bytes);
    put(&mut bytes, at::CRC, checksum.to_be_bytes());
    Batch(bytes.into())
}

fn put_sequence(bytes: &mut [u8], sequence: Option<Sequence>) {
    let (producer, epoch, first) = sequence.map_or((-1, -1, -1), |s| (s.producer.0, s.epoch, s.first));
    put(bytes, at::PRODUCER_ID, producer.to_be_bytes());
    put(bytes, at::PRODUCER_EPOCH, epoch.to_be_bytes());
    put(bytes, at::BASE_SEQUENCE, first.to_be_bytes());
}

impl Batch {
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.0[at..at + N]);
        field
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

    /// Returns the number of offsets that the batch spans.
    pub fn offset_count(&self) -> u32 {
        u32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA)).saturating_add(1)
    }

    /// Returns the offset after the last one that the batch spans.
    pub fn end_offset(&self) -> Offset {
        self.base_offset().saturating_add(self.offset_count().into())
    }

    pub fn leader_epoch(&self) -> u32 {
        u32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub fn max_timestamp(&self) -> Millis {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// Returns the producer and sequence number, or `None` if the producer is not idempotent.
    pub fn sequence(&self) -> Option<Sequence> {
        let producer = i64::from_be_bytes(self.field(at::PRODUCER_ID));
        (producer >= 0).then(|| Sequence {
            producer: ProducerId(producer),
            epoch: i16::from_be_bytes(self.field(at::PRODUCER_EPOCH)),
            first: i32::from_be_bytes(self.field(at::BASE_SEQUENCE)),
        })
    }

    fn attributes(&self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    /// Whether no attribute is set. Only the records of a plain batch can be read without conversion.
    pub fn is_plain(&self) -> bool {
        self.attributes() == 0
    }

    /// Returns Kafka's id of the compression codec, or 0 if the batch is not compressed.
    pub fn codec(&self) -> u8 {
        (self.attributes() & flag::CODEC) as u8
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & flag::TRANSACTIONAL != 0
    }

    /// Whether this is a control batch that ends a transaction. It takes one offset, and has no application data.
    pub fn is_marker(&self) -> bool {
        self.attributes() & flag::CONTROL != 0
    }

    /// Returns the `LogAppendTime` that the broker gave all records in the batch, if it gave one.
    pub fn append_time(&self) -> Option<Millis> {
        (self.attributes() & flag::APPEND_TIME != 0).then(|| self.max_timestamp())
    }

    /// Returns the number of records, which can be less than `offset_count` after compaction.
    pub fn record_count(&self) -> u32 {
        u32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    /// Returns the bytes after the header. These are the records, compressed if the batch has a codec.
    pub fn body(&self) -> &[u8] {
        &self.0[HEADER_BYTES..]
    }

    /// Iterates over the records. The batch must not be compressed.
    pub fn records(&self) -> Records<'_> {
        Records::new(self.body(), self.base_offset(), i64::from_be_bytes(self.field(at::BASE_TIMESTAMP)))
    }

    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        if checksum(&self.0) == u32::from_be_bytes(self.field(at::CRC)) { Ok(()) } else { Err(BatchError::Checksum) }
    }

    /// Fails if the checksum is wrong, or the batch is not plain.
    pub fn check_readable(&self) -> Result<(), BatchError> {
        self.verify_checksum()?;
        if self.is_plain() { Ok(()) } else { Err(BatchError::Attributes) }
    }

    /// Checks the header of a batch that a client sent.
    pub fn validate_header(&self) -> Result<(), BatchError> {
        self.verify_checksum()?;
        let is_anonymous = self.is_transactional() && self.sequence().is_none();
        if self.attributes() & !(flag::CODEC | flag::TRANSACTIONAL) != 0 || is_anonymous {
            return Err(BatchError::Attributes);
        }
        let is_numbered = self.sequence().is_none_or(|sequence| sequence.first >= 0 && sequence.epoch >= 0);
        if is_numbered && self.record_count() == self.offset_count() { Ok(()) } else { Err(BatchError::Records) }
    }

    /// Checks everything that later readers rely on in `records`, which is the decompressed body. Returns the greatest
    /// timestamp of the records.
    pub fn validate_records(&self, records: &[u8]) -> Result<Millis, BatchError> {
        let (mut count, mut max_timestamp) = (0u32, Millis::MIN);
        for record in Records::new(records, 0, i64::from_be_bytes(self.field(at::BASE_TIMESTAMP))) {
            let record = record?;
            if record.offset != u64::from(count) {
                return Err(BatchError::Records);
            }
            record.headers().try_for_each(|header| header.map(drop))?;
            max_timestamp = max_timestamp.max(record.timestamp);
            count += 1;
        }
        if count == self.offset_count() { Ok(max_timestamp) } else { Err(BatchError::Records) }
    }

    /// Returns a copy with this base offset and leader epoch. The checksum does not cover these two fields.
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

//! Derives batches from existing ones, and builds the two kinds that no producer sends: markers and gaps.

use std::ops::Range;

use super::records::Input;
use super::{
    Batch, BatchBuilder, BatchError, HEADER_BYTES, NewRecord, RecordRef, Sequence, at, flag, put, put_sequence, seal,
};
use crate::time::Millis;
use crate::transactions::Epoch;
use crate::{Offset, varint};

impl Batch {
    fn header_with(&self, attributes: u16, body: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.0[..HEADER_BYTES], body].concat();
        put(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        bytes
    }

    /// Returns a copy with this producer and sequence number, so that its retries can be deduplicated.
    pub fn numbered(&self, sequence: Sequence) -> Self {
        let mut bytes = self.0.to_vec();
        put_sequence(&mut bytes, Some(sequence));
        seal(bytes)
    }

    pub fn transactional(&self) -> Self {
        seal(self.header_with(self.attributes() | flag::TRANSACTIONAL, self.body()))
    }

    /// Returns a copy with this maximum timestamp. With `is_append_time`, it overrides each record's timestamp.
    pub fn with_max_timestamp(&self, time: Millis, is_append_time: bool) -> Self {
        let mut bytes =
            self.header_with(self.attributes() | (flag::APPEND_TIME * u16::from(is_append_time)), self.body());
        put(&mut bytes, at::MAX_TIMESTAMP, time.to_be_bytes());
        seal(bytes)
    }

    /// Returns a copy with a new `body`, which must hold the same records compressed with `codec`.
    pub fn with_body(&self, codec: u8, body: &[u8]) -> Self {
        seal(self.header_with(self.attributes() & !flag::CODEC | u16::from(codec), body))
    }

    /// Returns a plain copy, given the decompressed body in `records`. Any append time is written into each record.
    pub fn plain(&self, records: &[u8]) -> Result<Self, BatchError> {
        let Some(time) = self.append_time() else { return Ok(seal(self.header_with(0, records))) };
        let (mut bytes, mut input) = (self.header_with(0, &[]), Input(records));
        put(&mut bytes, at::BASE_TIMESTAMP, time.to_be_bytes());
        while !input.0.is_empty() {
            let after_time = input.field().flatten().and_then(|record| {
                let mut record = Input(record.get(1..)?);
                record.varint().map(|_| record.0)
            });
            let rest = after_time.ok_or(BatchError::Records)?;
            varint::write_signed(&mut bytes, rest.len() as i64 + 2);
            bytes.extend([0, 0].iter().chain(rest));
        }
        Ok(seal(bytes))
    }

    /// Returns a plain batch that spans the same offsets, but has only the records that `keep` accepts.
    pub fn filtered(&self, mut keep: impl FnMut(&RecordRef<'_>) -> bool) -> Result<Self, BatchError> {
        let (mut bytes, mut count, mut max_timestamp) = (self.header_with(0, &[]), 0u32, None);
        let (mut records, mut before) = (self.records(), self.body());
        while let Some(record) = records.next().transpose()? {
            let after = records.unread();
            if keep(&record) {
                bytes.extend_from_slice(&before[..before.len() - after.len()]);
                (count, max_timestamp) = (count + 1, max_timestamp.max(Some(record.timestamp)));
            }
            before = after;
        }
        put(&mut bytes, at::RECORD_COUNT, count.to_be_bytes());
        put(&mut bytes, at::MAX_TIMESTAMP, max_timestamp.unwrap_or(-1).to_be_bytes());
        Ok(seal(bytes))
    }

    /// Returns an empty plain batch, which advances its reader to the end of `offsets`.
    pub fn gap(offsets: Range<Offset>, leader_epoch: u32) -> Self {
        let count = (offsets.end - offsets.start).clamp(1, i32::MAX as u64);
        let mut bytes = vec![0; HEADER_BYTES];
        put(&mut bytes, at::BASE_OFFSET, (offsets.end - count).to_be_bytes());
        put(&mut bytes, at::LEADER_EPOCH, leader_epoch.to_be_bytes());
        put(&mut bytes, at::LAST_OFFSET_DELTA, (count as u32 - 1).to_be_bytes());
        [at::BASE_TIMESTAMP, at::MAX_TIMESTAMP].into_iter().for_each(|at| put(&mut bytes, at, (-1i64).to_be_bytes()));
        put_sequence(&mut bytes, None);
        seal(bytes)
    }

    /// Returns Kafka's control batch for the commit or abort of a transaction.
    pub fn marker(epoch: Epoch, commit: bool, timestamp: Millis) -> Self {
        // The key is a version and the decision. The value is a version and a coordinator epoch, which Logmill lacks.
        let (key, value) = ([0, 0, 0, u8::from(commit)], [0; 6]);
        let mut builder = BatchBuilder::default();
        builder.push(&NewRecord { timestamp, key: Some(&key), value: Some(&value), headers: &[] });
        let batch = builder.finish(Some(Sequence { producer: epoch.producer, epoch: epoch.number, first: -1 }));
        seal(batch.header_with(flag::TRANSACTIONAL | flag::CONTROL, batch.body()))
    }
}

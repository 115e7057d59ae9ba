//! Writes a record batch.

use super::{Batch, HEADER_BYTES, Sequence, at, put, put_sequence, seal};
use crate::time::Millis;
use crate::varint;

/// A record that has no offset yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewRecord<'a> {
    pub timestamp: Millis,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
}

impl NewRecord<'_> {
    /// Returns an upper bound on the bytes that this record adds to a batch.
    pub fn max_size(&self) -> usize {
        const LENGTH_AND_DELTAS: usize = 5 + 1 + 10 + 5;
        LENGTH_AND_DELTAS + self.content_size()
    }

    fn content_size(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| field_size(Some(name.as_bytes())) + field_size(*value));
        field_size(self.key)
            + field_size(self.value)
            + varint::signed_size(self.headers.len() as i64)
            + headers.sum::<usize>()
    }
}

#[derive(Debug, Default)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: u32,
    /// The number of offsets that have been skipped so far.
    skipped: u32,
    base_timestamp: Millis,
    max_timestamp: Millis,
}

impl BatchBuilder {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether `record` can be added without the batch exceeding `max_bytes`. The first record always can.
    pub fn has_room(&self, record: &NewRecord<'_>, max_bytes: usize) -> bool {
        self.is_empty() || self.size() + record.max_size() <= max_bytes
    }

    /// Skips `offsets` offsets before the next record, leaving a gap as compaction does.
    pub fn skip(&mut self, offsets: u32) {
        self.skipped += offsets;
    }

    pub fn push(&mut self, record: &NewRecord<'_>) {
        if self.is_empty() {
            self.bytes.reserve(HEADER_BYTES + record.max_size());
            self.bytes.resize(HEADER_BYTES, 0);
            (self.base_timestamp, self.max_timestamp) = (record.timestamp, record.timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        let time_delta = record.timestamp.wrapping_sub(self.base_timestamp);
        let offset_delta = i64::from(self.count + self.skipped);
        let size = 1 + varint::signed_size(time_delta) + varint::signed_size(offset_delta) + record.content_size();
        let out = &mut self.bytes;
        varint::write_signed(out, size as i64);
        out.push(0);
        varint::write_signed(out, time_delta);
        varint::write_signed(out, offset_delta);
        put_field(out, record.key);
        put_field(out, record.value);
        varint::write_signed(out, record.headers.len() as i64);
        for (name, value) in record.headers {
            put_field(out, Some(name.as_bytes()));
            put_field(out, *value);
        }
        self.count += 1;
    }

    /// # Panics
    /// If no record was pushed.
    pub fn finish(mut self, sequence: Option<Sequence>) -> Batch {
        assert!(!self.is_empty(), "a batch holds at least one record");
        let bytes = &mut self.bytes;
        put(bytes, at::LAST_OFFSET_DELTA, (self.count + self.skipped - 1).to_be_bytes());
        put(bytes, at::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        put(bytes, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(bytes, at::RECORD_COUNT, self.count.to_be_bytes());
        put_sequence(bytes, sequence);
        seal(self.bytes)
    }
}

fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::signed_size(bytes.len() as i64) + bytes.len())
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::write_signed(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

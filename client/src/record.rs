//! The records that a client sends and receives. Both types borrow their bytes.

use logmill_types::batch::RecordRef;

/// A record to send.
#[derive(Clone, Debug, Default)]
pub struct NewRecord<'a> {
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Vec<(&'a str, Option<&'a [u8]>)>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) partition: Option<u32>,
}

impl<'a> NewRecord<'a> {
    /// A record with this value and no key.
    pub fn new(value: &'a [u8]) -> Self {
        Self { value: Some(value), ..Self::default() }
    }

    /// A record with a null value. With a key, it deletes that key's row from a keyed table.
    pub fn tombstone() -> Self {
        Self::default()
    }

    /// Sets the key, whose murmur2 hash chooses the partition, as in Kafka.
    pub fn key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: &'a str, value: Option<&'a [u8]>) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sets the timestamp, in milliseconds since 1970. The default is when the record is sent.
    pub fn timestamp(self, millis: i64) -> Self {
        Self { timestamp: Some(millis), ..self }
    }

    /// Chooses the partition, whatever the key.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }
}

/// A committed record.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) partition: u32,
    pub(crate) stored: RecordRef<'a>,
}

impl<'a> Record<'a> {
    /// The partition that holds it.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Its position in its partition.
    pub fn offset(&self) -> u64 {
        self.stored.offset
    }

    /// The record's timestamp, in milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.stored.timestamp
    }

    /// The record's key. `None` is not the same as an empty key.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.stored.key
    }

    /// The record's value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.stored.value
    }

    /// Each header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        self.stored.headers().flatten()
    }
}

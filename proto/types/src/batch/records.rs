//! Reads the records of a batch without copying them.

use super::BatchError;
use crate::time::Millis;
use crate::{Offset, cpu_cache, varint};

const PRELOAD_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct RecordRef<'a> {
    pub offset: Offset,
    pub timestamp: Millis,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    header_count: i64,
    header_bytes: &'a [u8],
}

impl<'a> RecordRef<'a> {
    pub fn headers(&self) -> impl Iterator<Item = Result<(&'a str, Option<&'a [u8]>), BatchError>> + use<'a> {
        let (mut input, mut left) = (Input(self.header_bytes), self.header_count);
        std::iter::from_fn(move || {
            if left == 0 && input.0.is_empty() {
                return None;
            }
            let header = (left > 0).then(|| input.header()).flatten();
            left -= 1;
            if header.is_none() {
                (input, left) = (Input(&[]), 0);
            }
            Some(header.ok_or(BatchError::Records))
        })
    }
}

/// An iterator over the records of a batch. It ends after the first error.
pub struct Records<'a> {
    input: Input<'a>,
    base_offset: Offset,
    base_timestamp: Millis,
    /// How many bytes at the end of the input have not been preloaded.
    cold_bytes: usize,
}

impl<'a> Records<'a> {
    pub(super) fn new(bytes: &'a [u8], base_offset: Offset, base_timestamp: Millis) -> Self {
        Self { input: Input(bytes), base_offset, base_timestamp, cold_bytes: bytes.len() }
    }

    pub(super) fn unread(&self) -> &'a [u8] {
        self.input.0
    }

    #[inline]
    fn read(&mut self) -> Option<RecordRef<'a>> {
        if self.input.0.len() <= self.cold_bytes {
            self.cold_bytes = preload(self.input.0);
        }
        let mut record = Input(self.input.field()??);
        let _attributes = record.0.split_off_first()?;
        Some(RecordRef {
            timestamp: self.base_timestamp.wrapping_add(record.varint()?),
            offset: self.base_offset.wrapping_add_signed(record.varint()?),
            key: record.field()?,
            value: record.field()?,
            header_count: record.varint().filter(|count| *count >= 0)?,
            header_bytes: record.0,
        })
    }
}

/// Brings the start of `bytes` into the CPU's cache, and returns how many bytes follow that part.
///
/// A record's position depends on the length of the one before it, so walking records waits for one cache miss after
/// another. These reads do not depend on each other, so their misses overlap.
fn preload(bytes: &[u8]) -> usize {
    let (start, rest) = bytes.split_at(bytes.len().min(PRELOAD_BYTES));
    std::hint::black_box(cpu_cache::touch(start));
    rest.len()
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<RecordRef<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.input.0.is_empty() {
            return None;
        }
        let record = self.read();
        if record.is_none() {
            self.input.0 = &[];
        }
        Some(record.ok_or(BatchError::Records))
    }
}

/// A cursor over record bytes. Each read returns `None` if the bytes are malformed.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn varint(&mut self) -> Option<i64> {
        varint::read(&mut self.0).map(varint::unzigzag)
    }

    #[inline]
    pub fn field(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    fn header(&mut self) -> Option<(&'a str, Option<&'a [u8]>)> {
        Some((str::from_utf8(self.field()??).ok()?, self.field()?))
    }
}

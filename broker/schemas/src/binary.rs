//! Reads the binary forms that Avro and Protobuf share.

use logmill_types::varint;

use crate::Malformed;

pub(crate) const CUT_SHORT: Malformed = Malformed("ends before its schema does");
pub(crate) const TOO_DEEP: Malformed = Malformed("is nested more than 128 deep");

/// The bytes that are left to read.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let too_long = Malformed("has an integer of more than 64 bits");
        varint::read(&mut self.0).ok_or(if self.0.len() < 10 { CUT_SHORT } else { too_long })
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64, Malformed> {
        self.varint().map(varint::unzigzag)
    }

    #[inline]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        usize::try_from(length).ok().and_then(|length| self.0.split_off(..length)).ok_or(CUT_SHORT)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// What has been read since the cursor was `earlier`.
    pub fn since(&self, earlier: Self) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }
}

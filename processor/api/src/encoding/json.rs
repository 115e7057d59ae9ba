//! Reads and writes JSON exactly as `serde_json` does, with a faster path for the plain fields of a struct.
//!
//! The fast path handles only what is simple, and passes everything else to `serde_json`, errors included.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::json_reader::Object;
use super::json_writer::Writer;
use crate::Result;

/// The error of the fast path. It means only that `serde_json` must do the work.
#[derive(Debug)]
pub(super) struct NotPlain;

impl Display for NotPlain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the JSON is not plain")
    }
}

impl std::error::Error for NotPlain {}

impl serde::de::Error for NotPlain {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

impl serde::ser::Error for NotPlain {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

#[inline]
pub(crate) fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    T::deserialize(Object(json)).or_else(|NotPlain| Ok(serde_json::from_slice(json)?))
}

/// Replaces what `out` holds.
#[inline]
pub(crate) fn write(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    out.clear();
    value.serialize(Writer::<false>(out)).or_else(|NotPlain| {
        out.clear();
        Ok(serde_json::to_writer(out, value)?)
    })
}

const ONES: u64 = u64::MAX / 0xff;
const HIGH_BITS: u64 = ONES << 7;

/// Counts the bytes before the first one whose high bit `stops` sets. It gets eight at a time, and must stop at a zero.
#[inline(always)]
fn run_length(bytes: &[u8], stops: impl Fn(u64) -> u64) -> usize {
    let mut rest = bytes;
    let found = loop {
        let Some((word, later)) = rest.split_first_chunk() else {
            break stops(rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))) & HIGH_BITS;
        };
        match stops(u64::from_le_bytes(*word)) & HIGH_BITS {
            0 => rest = later,
            found => break found,
        }
    };
    bytes.len() - rest.len() + found.trailing_zeros() as usize / 8
}

/// Counts the leading bytes that are ASCII and need no escape in a string.
#[inline(always)]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit));
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    run_length(bytes, |word| word | below(word, b' ') | equal(word, b'"') | equal(word, b'\\'))
}

/// Counts the leading decimal digits.
#[inline(always)]
pub(super) fn digit_count(bytes: &[u8]) -> usize {
    run_length(bytes, |word| word | (word ^ (ONES * u64::from(b'0'))).wrapping_add(ONES * (0x80 - 10)))
}

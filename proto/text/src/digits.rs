//! Reads and writes decimal digits eight at a time. A word holds eight bytes of text, with the first in its low byte.

const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

pub(crate) const ZEROS: u64 = each_byte(b'0');

/// Ten to the power of each number of digits that a word can hold.
pub(crate) const POWERS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// Returns the eight bytes at `at`. Any of them that are past the end of `bytes` are zero.
#[inline(always)]
pub(crate) fn word_at(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    match (rest.first_chunk(), bytes.last_chunk()) {
        (Some(word), _) => u64::from_le_bytes(*word),
        (None, Some(last)) => u64::from_le_bytes(*last).unbounded_shr(8 * (8 - rest.len() as u32)),
        (None, None) => rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

/// Sets the top bit of each byte that is over 9.
#[inline(always)]
pub(crate) fn over_nine(word: u64) -> u64 {
    (((word & each_byte(0x7f)) + each_byte(0x7f - 9)) | word) & each_byte(0x80)
}

/// Returns how many digits a word starts with.
#[inline(always)]
pub(crate) fn count(word: u64) -> usize {
    over_nine(word ^ ZEROS).trailing_zeros() as usize / 8
}

/// Returns the number that the first `count` bytes of a word spell. They must be digits.
#[inline(always)]
pub(crate) fn value(word: u64, count: usize) -> u64 {
    let digits = (word ^ ZEROS).unbounded_shl(8 * (8 - count as u32));
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Returns the eight digits of a number below 100 million, each as a byte from 0 to 9.
#[inline(always)]
pub(crate) fn spread(number: u32) -> u64 {
    let fours = u64::from(number / 10_000) | u64::from(number % 10_000) << 32;
    // Each multiplication and shift divides all the lanes of the word at once, first by 100 and then by 10.
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - tens * 10) << 8
}

/// Appends the first `count` of `bytes`. Copying them all and dropping the rest needs no call to `memcpy`.
#[inline(always)]
pub fn append_first<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], count: usize) {
    let end = out.len() + count;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

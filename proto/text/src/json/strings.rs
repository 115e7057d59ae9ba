//! Finds the bytes of a JSON string that need attention, sixteen at a time.

use wide::u8x16;

/// Marks the quotes, backslashes and control characters in a chunk, and if `ASCII` is set, all that is not ASCII.
#[inline(always)]
fn marks<const ASCII: bool>(chunk: &[u8; 16]) -> u32 {
    let bytes = u8x16::from_array(*chunk);
    let delimiters = bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'));
    let special = delimiters | (bytes & u8x16::splat(0xe0)).simd_eq(u8x16::splat(0));
    // The mask is made of each byte's top bit.
    if ASCII { special | bytes } else { special }.to_bitmask()
}

/// Returns the position of the first quote, backslash or control character from `at` on, or else the length of
/// `bytes`. If `ASCII` is set, it also stops at a byte that is not ASCII. `at` must not be past the end.
#[inline(always)]
pub(super) fn next_special<const ASCII: bool>(bytes: &[u8], mut at: usize) -> usize {
    while let Some(pair) = bytes.get(at..at + 32) {
        let (chunks, _) = pair.as_chunks();
        let found = marks::<ASCII>(&chunks[0]) | marks::<ASCII>(&chunks[1]) << 16;
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 32;
    }
    let (rest, left) = (&bytes[at..], bytes.len() - at);
    let Some(last) = bytes.last_chunk() else {
        let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ') || ASCII && !byte.is_ascii();
        return at + rest.iter().position(is_special).unwrap_or(left);
    };
    // The last chunk overlaps bytes that come before `at` or are in the first chunk.
    let found = marks::<ASCII>(last) << 16 >> 1 >> (31 - left) | rest.first_chunk().map_or(0, marks::<ASCII>);
    at + (found | 1 << left).trailing_zeros() as usize
}

/// Whether these bytes need no escaping in a string.
#[inline]
pub fn is_plain(bytes: &[u8]) -> bool {
    next_special::<false>(bytes, 0) == bytes.len()
}

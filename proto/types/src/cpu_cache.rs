//! Brings memory into the CPU's cache before it is needed.

pub const LINE_BYTES: usize = 64;

/// Reads one byte of each cache line. The reads do not depend on each other, so their misses overlap.
/// The caller must use the result, or the compiler removes the reads.
#[inline]
pub fn touch(bytes: &[u8]) -> u8 {
    bytes.iter().step_by(LINE_BYTES).fold(0, |all, byte| all ^ byte)
}

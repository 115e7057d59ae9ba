//! Stamps: the times at which log entries are stored, encoded as numbers that never decrease.
//!
//! Searches by time and the row order of keyed tables rely on that, yet a clock that ran far ahead must be able to go
//! back. So a stamp has an era in its high bits and the time in the rest. Each clock correction begins a new era.

use crate::time::Millis;

const TIME_BITS: u32 = 48;

/// A clock that is at most this far behind the stored stamps is left to catch up with them.
pub const CLOCK_TOLERANCE: Millis = 600_000;

pub fn stamp(era: usize, time: Millis) -> Millis {
    ((era as Millis) << TIME_BITS) + time.clamp(0, (1 << TIME_BITS) - 1)
}

/// Returns the wall-clock time of a stamp, without its era.
pub fn time_of(stamp: Millis) -> Millis {
    stamp.max(0) & ((1 << TIME_BITS) - 1)
}

//! The time at which an entry is stored, as a number that never falls.
//!
//! Searches by time, and the order of a keyed table's rows, need that. But a clock that was far ahead must be able to go
//! back. So a stamp has an era in its high bits, and the time in the rest. Each correction of the clock begins an era.

use crate::time::Millis;

const TIME_BITS: u32 = 48;

/// A clock that is at most this far behind the stored stamps is left to catch up with them.
pub const CLOCK_TOLERANCE: Millis = 600_000;

pub fn stamp(era: usize, time: Millis) -> Millis {
    ((era as Millis) << TIME_BITS) + time.clamp(0, (1 << TIME_BITS) - 1)
}

/// What the clock showed.
pub fn time_of(stamp: Millis) -> Millis {
    stamp.max(0) & ((1 << TIME_BITS) - 1)
}

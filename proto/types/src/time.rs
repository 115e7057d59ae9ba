//! Instants, as milliseconds since 1970, and the clock that the core is given.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};

/// An instant, or a length of time.
pub type Millis = i64;

/// The watermark before any record.
pub const BEGINNING: Millis = Millis::MIN;
/// The watermark after the last record.
pub const END: Millis = Millis::MAX;
/// The watermark of a task that has read its lookup tables, and has had no event time.
pub const LOADED: Millis = BEGINNING + 1;
/// The watermark of a partition that is still read, and that no operator waits for.
pub const UNTIMED: Millis = END - 1;

/// Whether a watermark is a time, and none of the four above.
pub fn is_time(watermark: Millis) -> bool {
    LOADED < watermark && watermark < UNTIMED
}

/// Moves a watermark, if it is a time.
pub fn shifted(watermark: Millis, by: Millis) -> Millis {
    if is_time(watermark) { watermark.saturating_add(by).clamp(LOADED, UNTIMED) } else { watermark }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Millis;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Millis {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis)
    }
}

/// RFC 3339 in UTC, with a fraction only if there is one.
pub fn format_time(time: Millis) -> String {
    DateTime::from_timestamp_millis(time)
        .map_or_else(|| format!("{time} ms after 1970"), |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

//! Instants as milliseconds since 1970, the special watermark values, and the injectable `Clock`.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};

/// An instant, or a length of time.
pub type Millis = i64;

/// The watermark before any record.
pub const BEGINNING: Millis = Millis::MIN;
/// The watermark after the last record.
pub const END: Millis = Millis::MAX;
/// The watermark of a task that has loaded its lookup tables, but has seen no event time yet.
pub const LOADED: Millis = BEGINNING + 1;
/// The watermark of a partition that is still being read, but that no operator waits for.
pub const UNTIMED: Millis = END - 1;

/// Whether a watermark is a real time, and not one of the four special values above.
pub fn is_time(watermark: Millis) -> bool {
    LOADED < watermark && watermark < UNTIMED
}

/// Adds `by` to a watermark. The special values are returned unchanged.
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

/// Formats a time as RFC 3339 in UTC, with fractional seconds only if they are not zero.
pub fn format_time(time: Millis) -> String {
    DateTime::from_timestamp_millis(time)
        .map_or_else(|| format!("{time} ms after 1970"), |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

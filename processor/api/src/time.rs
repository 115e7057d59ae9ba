//! Timestamps, which are read and written in the same forms as in SQL tables.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, SecondsFormat};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since 1970.
///
/// It is written as RFC 3339. Parsing also accepts a space for the `T`, no seconds, or no zone (meaning UTC). A number
/// is read as seconds, milliseconds, microseconds or nanoseconds, whichever falls between 1990 and 2200.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

const SECONDS_FROM_1990_TO_2200: std::ops::Range<i64> = 631_152_000..7_258_118_400;

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_millis(self.0) {
            Some(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            None => write!(f, "{} ms after 1970", self.0),
        }
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match DateTime::from_timestamp_millis(self.0) {
            Some(_) => serializer.collect_str(self),
            None => Err(serde::ser::Error::custom(format!("{self} is not a date"))),
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

struct Reader;

impl Visitor<'_> for Reader {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time such as 2024-03-10T14:00:00Z, or a number since 1970 that falls between 1990 and 2200")
    }

    fn visit_i64<E: de::Error>(self, count: i64) -> Result<Timestamp, E> {
        let mut units_per_second = [1, 1_000, 1_000_000, 1_000_000_000].into_iter();
        let unit = units_per_second.find(|unit| SECONDS_FROM_1990_TO_2200.contains(&(count / unit)));
        let time = unit.map(|unit| Timestamp((i128::from(count) * 1000 / i128::from(unit)) as i64));
        time.ok_or_else(|| E::invalid_value(de::Unexpected::Signed(count), &self))
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<Timestamp, E> {
        self.visit_i64(count.try_into().unwrap_or(i64::MAX))
    }

    fn visit_f64<E: de::Error>(self, count: f64) -> Result<Timestamp, E> {
        let is_seconds = SECONDS_FROM_1990_TO_2200.contains(&(count as i64));
        self.visit_i64(if is_seconds { (count * 1e6).round() } else { count } as i64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            return Ok(Timestamp(time.timestamp_millis()));
        }
        if let Ok(count) = text.parse() {
            return self.visit_i64(count);
        }
        let joined = text.replacen(' ', "T", 1);
        let time = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"].into_iter().find_map(|form| {
            let zoned = DateTime::parse_from_str(&joined, &format!("{form}%#z")).map(|time| time.to_utc());
            zoned.or_else(|_| NaiveDateTime::parse_from_str(&joined, form).map(|time| time.and_utc())).ok()
        });
        time.map(|time| Timestamp(time.timestamp_millis()))
            .ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

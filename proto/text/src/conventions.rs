//! A table's settings for parsing ambiguous values, such as times without a zone and numbers with separators.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Seconds since 1970, and nanoseconds after that.
pub type Instant = (i64, u32);

/// Whether the day or the month comes first in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    pub const NAMED: [(&str, Self); 2] = [("dmy", Self::DayFirst), ("mdy", Self::MonthFirst)];
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Conventions {
    /// The time zone for a timestamp that names none. The default is UTC.
    pub zone: Tz,
    /// The unit of numeric timestamps. If it is `None`, the unit that gives a plausible time is used.
    pub epoch_unit: Option<EpochUnit>,
    pub date_order: Option<DateOrder>,
    /// The decimal separator of numbers given as text. If it is set, the digits may also be grouped in thousands.
    pub decimal_separator: Option<u8>,
}

/// The unit of a numeric timestamp that counts from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EpochUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl EpochUnit {
    pub const ALL: [Self; 4] = [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];

    pub fn name(self) -> &'static str {
        ["s", "ms", "us", "ns"][self as usize]
    }

    /// Returns the power of ten that converts this unit to nanoseconds.
    pub(crate) fn scale(self) -> i64 {
        9 - 3 * self as i64
    }

    /// Returns the number of fractional digits of a second that this unit holds.
    pub fn digits(self) -> u8 {
        3 * self as u8
    }

    #[inline]
    pub fn nanos(self) -> i64 {
        [NANOS_PER_SECOND, 1_000_000, 1000, 1][self as usize]
    }

    /// Converts an instant to a count of this unit, rounding down. Returns `None` on overflow.
    #[inline]
    pub fn count(self, (seconds, nanos): Instant) -> Option<i64> {
        let units = [1, 1000, 1_000_000, NANOS_PER_SECOND][self as usize];
        (i128::from(seconds) * i128::from(units) + i128::from(nanos / self.nanos() as u32)).try_into().ok()
    }

    /// Converts a count of this unit to an instant. Each arm divides by a constant, which is several times faster.
    #[inline]
    pub fn instant(self, count: i64) -> Instant {
        let split =
            |units: i64| (count.div_euclid(units), (count.rem_euclid(units) * (NANOS_PER_SECOND / units)) as u32);
        match self {
            Self::Seconds => (count, 0),
            Self::Millis => split(1000),
            Self::Micros => split(1_000_000),
            Self::Nanos => split(NANOS_PER_SECOND),
        }
    }
}

//! What a table says about values that could be read in more than one way.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::timestamps::{Instant, NANOS_PER_SECOND};

/// What comes first in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    pub const NAMED: [(&str, Self); 2] = [("dmy", Self::DayFirst), ("mdy", Self::MonthFirst)];
}

#[derive(Clone, Copy, Debug)]
pub struct Conventions {
    /// The zone of a time that gives none.
    pub zone: Tz,
    /// `None` takes the unit that gives a plausible time.
    pub epoch_unit: Option<EpochUnit>,
    pub date_order: Option<DateOrder>,
    /// For a number that comes as text. With one, its digits may be in groups.
    pub decimal_separator: Option<u8>,
}

impl Default for Conventions {
    fn default() -> Self {
        Self { zone: Tz::UTC, epoch_unit: None, date_order: None, decimal_separator: None }
    }
}

/// What a number counts, since 1970.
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

    /// The power of ten that makes it nanoseconds.
    pub(crate) fn scale(self) -> i64 {
        9 - 3 * self as i64
    }

    /// How many digits of a second it counts.
    pub fn digits(self) -> u8 {
        3 * self as u8
    }

    pub fn nanos(self) -> i64 {
        [NANOS_PER_SECOND, 1_000_000, 1000, 1][self as usize]
    }

    /// Digits beyond the unit's are cut.
    pub fn count(self, (seconds, nanos): Instant) -> Option<i64> {
        ((i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(nanos)).div_euclid(self.nanos().into()))
            .try_into()
            .ok()
    }

    /// Each arm divides by a constant, which is several times faster than by a variable.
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

//! The time scale that windows are aligned to: milliseconds or months, in UTC or in a zone's local time.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeZone};
use chrono_tz::Tz;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::error::did_you_mean;

/// No zone's clocks are further than this from UTC.
const DAY: Millis = 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Zone(pub Tz);

impl Zone {
    pub fn parse(name: &str) -> Result<Self> {
        name.parse().map(Self).map_err(|_| {
            let known = did_you_mean(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            Error::invalid(format!("`{name}` is not a time zone"))
                .with_help(known.unwrap_or_else(|| "use an IANA name, such as 'America/New_York'".to_owned()))
        })
    }

    fn clock(self, time: Millis) -> Millis {
        let utc = naive(time);
        time + (self.0.from_utc_datetime(&utc).naive_local() - utc).num_milliseconds()
    }

    /// Returns the first instant at which local time has reached `clock`.
    fn reaches(self, clock: Millis) -> Millis {
        match self.0.from_local_datetime(&naive(clock)).earliest() {
            Some(time) => time.timestamp_millis(),
            None => first_where(clock - DAY, clock + DAY, |time| self.clock(time) >= clock),
        }
    }

    /// Returns the latest local time reached by the instant `time`. It stands still during a repeated hour.
    fn reached(self, time: Millis) -> Millis {
        let clock = self.clock(time);
        match self.reaches(clock) {
            first if first < time => self.clock(first_where(first, time, |at| self.clock(at) - at == clock - time) - 1),
            _ => clock,
        }
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::parse(&name)
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.0.name().to_owned()
    }
}

fn naive(time: Millis) -> NaiveDateTime {
    DateTime::from_timestamp_millis(time).unwrap_or_default().naive_utc()
}

/// The least time in `(before, last]` that meets a condition, which then stays met.
fn first_where(mut before: Millis, mut last: Millis, is_met: impl Fn(Millis) -> bool) -> Millis {
    while last - before > 1 {
        let middle = before.midpoint(last);
        if is_met(middle) { last = middle } else { before = middle }
    }
    last
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Calendar {
    pub zone: Option<Zone>,
    pub in_months: bool,
}

impl Calendar {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Converts a time to milliseconds or whole months since 1970. The result never decreases as `time` grows.
    #[inline]
    pub fn position(&self, time: Millis) -> i64 {
        let clock = self.zone.map_or(time, |zone| zone.reached(time));
        if self.in_months {
            i64::from(naive(clock).year() - 1970) * 12 + i64::from(naive(clock).month0())
        } else {
            clock
        }
    }

    /// The first time that has reached a position.
    #[inline]
    pub fn instant(&self, position: i64) -> Millis {
        let first_day =
            || NaiveDate::from_ymd_opt(1970 + position.div_euclid(12) as i32, position.rem_euclid(12) as u32 + 1, 1);
        let month_start = || NaiveDateTime::from(first_day().unwrap_or_default()).and_utc().timestamp_millis();
        let clock = if self.in_months { month_start() } else { position };
        self.zone.map_or(clock, |zone| zone.reaches(clock))
    }
}

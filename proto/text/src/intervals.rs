//! Parses and formats intervals in the syntax of PostgreSQL and of ISO 8601.

use std::fmt::{self, Write};

use crate::numbers;
use crate::timestamps::{NANOS_PER_SECOND, SECONDS_PER_DAY};

pub const NANOS_PER_MINUTE: i64 = 60 * NANOS_PER_SECOND;
pub const NANOS_PER_HOUR: i64 = 60 * NANOS_PER_MINUTE;
pub const NANOS_PER_DAY: i64 = SECONDS_PER_DAY * NANOS_PER_SECOND;

/// A month counts as this long wherever it must be compared with days.
pub const DAYS_PER_MONTH: i32 = 30;

/// Quantities are parsed as fixed-point numbers in billionths, so this value represents 1.
const ONE: i128 = 1_000_000_000;

/// A SQL interval. Months, days and nanoseconds are stored separately, because months and days vary in length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub nanos: i64,
}

/// A unit of an interval, expressed as a number of months, days or nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Months(i32),
    Days(i32),
    Nanos(i64),
}

impl Unit {
    pub const SECOND: Self = Self::Nanos(NANOS_PER_SECOND);
    pub const MINUTE: Self = Self::Nanos(NANOS_PER_MINUTE);
    pub const HOUR: Self = Self::Nanos(NANOS_PER_HOUR);

    /// Looks up a unit by its PostgreSQL name or abbreviation, ignoring case.
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*crate::ascii_lowercase(name) {
            "nanosecond" | "nanoseconds" | "ns" => Self::Nanos(1),
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Self::Nanos(1000),
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Self::Nanos(1_000_000),
            "second" | "seconds" | "s" | "sec" | "secs" => Self::SECOND,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::MINUTE,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::HOUR,
            "day" | "days" | "d" => Self::Days(1),
            "week" | "weeks" | "w" => Self::Days(7),
            "month" | "months" | "mon" | "mons" => Self::Months(1),
            "quarter" | "quarters" | "qtr" => Self::Months(3),
            "year" | "years" | "y" | "yr" | "yrs" => Self::Months(12),
            "decade" | "decades" => Self::Months(120),
            "century" | "centuries" => Self::Months(1200),
            "millennium" | "millennia" => Self::Months(12_000),
            _ => return None,
        })
    }
}

impl Interval {
    /// Returns `None` if a part is out of range.
    pub fn new(months: i128, days: i128, nanos: i128) -> Option<Self> {
        Some(Self { months: months.try_into().ok()?, days: days.try_into().ok()?, nanos: nanos.try_into().ok()? })
    }

    pub fn parts(self) -> [i128; 3] {
        [self.months.into(), self.days.into(), self.nanos.into()]
    }

    /// Returns the length in nanoseconds that is used to compare intervals.
    pub fn length(self) -> i128 {
        let [months, days, nanos] = self.parts();
        (months * i128::from(DAYS_PER_MONTH) + days) * i128::from(NANOS_PER_DAY) + nanos
    }

    /// Returns `self + times * other`, or `None` on overflow.
    pub fn plus(self, times: i128, other: Self) -> Option<Self> {
        let [months, days, nanos] = [0, 1, 2].map(|at| self.parts()[at] + times * other.parts()[at]);
        Self::new(months, days, nanos)
    }

    /// Parses `1 day 02:00:00`, `2 years ago`, `1-6` or `P1DT2H`. `unit` applies to a final number that has no unit.
    pub fn parse(text: &str, unit: Unit) -> Option<Self> {
        match text.trim().strip_prefix('P') {
            Some(rest) => Self::parse_iso(rest),
            None => Self::parse_words(&text.trim().trim_start_matches('@').replace("- ", "-").replace("+ ", "+"), unit),
        }
    }

    fn parse_words(text: &str, last_unit: Unit) -> Option<Self> {
        let (text, sign) = text.strip_suffix("ago").map_or((text, 1), |text| (text, -1));
        let (mut rest, mut total) = (Some(text.trim()).filter(|text| !text.is_empty())?, Self::default());
        while !rest.is_empty() {
            let is_separator = |it: char| it.is_ascii_alphabetic() || it.is_whitespace();
            let (number, after) = rest.split_at(rest.find(is_separator).unwrap_or(rest.len()));
            let after = after.trim_start();
            let (name, after) = after.split_at(after.find(|it: char| !it.is_ascii_alphabetic()).unwrap_or(after.len()));
            rest = after.trim_start_matches([' ', ',']);
            let part = match name {
                "" if number.contains(':') => Self::parse_clock(number)?,
                "" if number.get(1..)?.contains('-') => Self::parse_years_and_months(number)?,
                "" if rest.contains(':') => Self::quantity(number, Unit::Days(1))?,
                "" if rest.is_empty() => Self::quantity(number, last_unit)?,
                _ => Self::quantity(number, Unit::named(name)?)?,
            };
            total = total.plus(sign, part)?;
        }
        Some(total)
    }

    fn parse_clock(text: &str) -> Option<Self> {
        let (sign, text) = split_sign(text);
        let parts: Vec<_> = text.split(':').collect();
        let units = match parts[..] {
            [_, seconds] if seconds.contains('.') => &[Unit::MINUTE, Unit::SECOND][..],
            [_, _] | [_, _, _] => &[Unit::HOUR, Unit::MINUTE, Unit::SECOND],
            _ => return None,
        };
        let is_sixtieth = |part: &&str| part.parse::<f64>().is_ok_and(|number| (0.0..60.0).contains(&number));
        let add = |total: Self, (part, unit): (&&str, &Unit)| total.plus(sign, Self::quantity(part, *unit)?);
        parts[1..].iter().all(is_sixtieth).then(|| parts.iter().zip(units).try_fold(Self::default(), add))?
    }

    fn parse_years_and_months(text: &str) -> Option<Self> {
        let (sign, text) = split_sign(text);
        let (years, months) = text.split_once('-')?;
        let (years, months) = (years.parse::<u32>().ok()?, months.parse::<u8>().ok().filter(|months| *months < 12)?);
        Self::new(sign * (12 * i128::from(years) + i128::from(months)), 0, 0)
    }

    fn parse_iso(text: &str) -> Option<Self> {
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        let parts = [(date, "month"), (time, "minute")]
            .into_iter()
            .flat_map(|(text, m)| text.split_inclusive(|it: char| it.is_ascii_uppercase()).map(move |part| (part, m)));
        let add = |total: Self, (part, m): (&str, &str)| {
            let (number, letter) = part.split_at_checked(part.len() - 1)?;
            total.plus(1, Self::quantity(number, Unit::named(if letter == "M" { m } else { letter })?)?)
        };
        parts.clone().next().and_then(|_| parts.clone().try_fold(Self::default(), add))
    }

    /// Parses a number of `unit`. Fractional months become days and fractional days hours. Years round to months.
    fn quantity(number: &str, unit: Unit) -> Option<Self> {
        let count = numbers::scaled(number.as_bytes(), 9).ok()?.value;
        let of_days = |months, days: i128| Self::new(months, days / ONE, days % ONE * i128::from(SECONDS_PER_DAY));
        match unit {
            Unit::Months(1) => of_days(count / ONE, count % ONE * i128::from(DAYS_PER_MONTH)),
            Unit::Months(months) => {
                Self::new(count.checked_mul(months.into())?.checked_add(count.signum() * ONE / 2)? / ONE, 0, 0)
            }
            Unit::Days(days) => of_days(0, count.checked_mul(days.into())?),
            Unit::Nanos(nanos) => Self::new(0, 0, count.checked_mul(nanos.into())? / ONE),
        }
    }

    /// Drops every part that is smaller than `unit`.
    pub fn truncated(self, unit: Unit) -> Self {
        match unit {
            Unit::Months(months) => Self { months: self.months - self.months % months, days: 0, nanos: 0 },
            Unit::Days(_) => Self { nanos: 0, ..self },
            Unit::Nanos(nanos) => Self { nanos: self.nanos - self.nanos % nanos, ..self },
        }
    }

    /// Formats the interval in ISO 8601, such as `P1Y2M3DT4H5M6.5S`. Each part has its own sign.
    pub fn to_iso(self) -> String {
        let part = |count: i64, letter| if count == 0 { String::new() } else { format!("{count}{letter}") };
        let (months, nanos) = (i64::from(self.months), self.nanos);
        let date = [part(months / 12, 'Y'), part(months % 12, 'M'), part(self.days.into(), 'D')].concat();
        let mut time = part(nanos / NANOS_PER_HOUR, 'H') + &part(nanos / NANOS_PER_MINUTE % 60, 'M');
        let rest = nanos % NANOS_PER_MINUTE;
        if rest != 0 || nanos == 0 && date.is_empty() {
            let sign = if rest < 0 { "-" } else { "" };
            time += &format!("{sign}{}{}S", rest.abs() / NANOS_PER_SECOND, fraction(rest.unsigned_abs()));
        }
        if time.is_empty() { format!("P{date}") } else { format!("P{date}T{time}") }
    }
}

fn split_sign(text: &str) -> (i128, &str) {
    text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest))
}

/// Formats the fraction of a second with its point and without trailing zeros. It is empty for a whole second.
fn fraction(nanos: u64) -> String {
    format!(".{:09}", nanos % NANOS_PER_SECOND as u64).trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Formats nanoseconds as a clock time, such as `02:03:04.5`. The hours can exceed 23.
pub fn clock_text(nanos: u64) -> String {
    let seconds = nanos / NANOS_PER_SECOND as u64;
    format!("{:02}:{:02}:{:02}{}", seconds / 3600, seconds / 60 % 60, seconds % 60, fraction(nanos))
}

/// Formats the interval as PostgreSQL does, such as `1 year 2 mons 3 days 04:05:06`.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut text, mut follows_minus) = (String::new(), false);
        let parts = [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")];
        for (count, unit) in parts.into_iter().filter(|(count, _)| *count != 0) {
            let (plus, plural) = (if follows_minus && count > 0 { "+" } else { "" }, if count == 1 { "" } else { "s" });
            write!(text, "{plus}{count} {unit}{plural} ")?;
            follows_minus = count < 0;
        }
        if self.nanos != 0 || text.is_empty() {
            text.extend((self.nanos < 0).then_some('-').or(follows_minus.then_some('+')));
            text += &clock_text(self.nanos.unsigned_abs());
        }
        f.write_str(text.trim_end())
    }
}

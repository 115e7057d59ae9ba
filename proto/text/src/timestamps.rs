//! Parses timestamps and dates in many common formats, and writes them in the form of RFC 3339.

use std::ops::Range;

use chrono::{DateTime, MappedLocalTime, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone};
use chrono_tz::Tz;

pub use crate::conventions::{Instant, NANOS_PER_SECOND};
use crate::numbers::{self, NumberError};
pub use crate::rfc3339::{
    date_parts, instant_of, parse_usual, write_date, write_instant, write_local, write_time_of_day,
};
use crate::{Conventions, EpochUnit, spellings};

pub const SECONDS_PER_DAY: i64 = 86_400;

/// The years 1990 to 2200, in seconds. No number falls in this range in two different units, so it fixes the unit.
const PLAUSIBLE_SECONDS: Range<i64> = 631_152_000..7_258_118_400;

/// The years 0000 to 9999, in seconds: what RFC 3339 can write.
pub const WRITABLE_SECONDS: Range<i64> = -62_167_219_200..253_402_300_800;

struct Text<'a>(&'a [u8]);

impl Text<'_> {
    #[inline]
    fn number(&mut self, digits: usize) -> Option<u32> {
        let digits = self.0.split_off(..digits)?;
        digits.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + u32::from(byte - b'0')))
    }

    #[inline]
    fn skip(&mut self, any_of: &[u8]) -> bool {
        self.0.first().is_some_and(|byte| any_of.contains(byte)) && self.0.split_off_first().is_some()
    }

    #[inline]
    fn number_after(&mut self, separator: u8) -> Option<u32> {
        self.skip(&[separator]).then(|| self.number(2))?
    }

    #[inline]
    fn date(&mut self) -> Option<NaiveDate> {
        NaiveDate::from_ymd_opt(self.number(4)? as i32, self.number_after(b'-')?, self.number_after(b'-')?)
    }

    #[inline]
    fn time(&mut self) -> Option<NaiveTime> {
        let (hour, minute) = (self.number(2)?, self.number_after(b':')?);
        let (mut second, mut nanos) = (0, 0);
        if self.skip(b":") {
            second = self.number(2)?;
            if self.skip(b".,") {
                let digits = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
                nanos = self.number(digits.clamp(1, 9))? * 10u32.pow(9 - digits.min(9) as u32);
                self.0 = &self.0[digits.saturating_sub(9)..];
            }
        }
        // A leap second is read as the second before it.
        NaiveTime::from_hms_nano_opt(hour, minute, if second == 60 { 59 } else { second }, nanos)
    }

    /// Parses a UTC offset as seconds east of UTC. The inner `None` means that no offset is given.
    #[inline]
    fn offset(&mut self) -> Option<Option<i64>> {
        self.skip(b" ");
        let sign = match self.0 {
            b"" => return Some(None),
            b"Z" | b"z" | b"UTC" => return Some(Some(0)),
            [b'+', ..] => 1,
            [b'-', ..] => -1,
            _ => return None,
        };
        self.skip(b"+-");
        let hours = self.number(2)?;
        let minutes = if self.0.is_empty() { 0 } else { (self.skip(b":"), self.number(2)?).1 };
        (self.0.is_empty() && hours < 24 && minutes < 60).then(|| Some(sign * i64::from(hours * 3600 + minutes * 60)))
    }
}

#[inline]
fn local_time(text: &[u8]) -> Option<(NaiveDateTime, Option<i64>)> {
    let mut text = Text(text);
    let date = text.date()?;
    if text.0.is_empty() {
        return Some((date.into(), None));
    }
    Some((date.and_time(text.skip(b"Tt ").then(|| text.time())??), text.offset()?))
}

/// Parses a timestamp or a number since 1970. The error says what is wrong with the value.
#[inline]
pub fn parse_instant(text: &[u8], conventions: &Conventions) -> Result<Instant, String> {
    match parse_usual(text, conventions) {
        Some(instant) => Ok(instant),
        None => parse_unusual(text, conventions),
    }
}

fn parse_unusual(text: &[u8], conventions: &Conventions) -> Result<Instant, String> {
    match local_time(text) {
        Some((local, offset)) => place(local, offset, conventions.zone),
        None if text.iter().all(u8::is_ascii_digit) => parse_epoch(text, conventions.epoch_unit),
        None => match respelled(text, conventions)? {
            Some((local, offset, zone)) => place(local, offset, zone.unwrap_or(conventions.zone)),
            None => parse_epoch(text, conventions.epoch_unit),
        },
    }
}

/// Whether the text is a date or a timestamp that names neither an offset nor a time zone.
pub fn is_local(text: &[u8]) -> bool {
    match local_time(text) {
        Some((_, offset)) => offset.is_none(),
        None => matches!(respelled(text, &Conventions::default()), Ok(Some((_, None, None)))),
    }
}

/// A local time, with the UTC offset and the time zone that its text names.
type Respelled = (NaiveDateTime, Option<i64>, Option<Tz>);

#[cold]
fn respelled(text: &[u8], conventions: &Conventions) -> Result<Option<Respelled>, String> {
    let Some((standard, zone)) = spellings::standard(text, conventions.date_order)? else { return Ok(None) };
    Ok(local_time(standard.as_bytes()).map(|(local, offset)| (local, offset, zone)))
}

#[inline]
fn place(local: NaiveDateTime, offset: Option<i64>, zone: Tz) -> Result<Instant, String> {
    let utc = local.and_utc();
    let seconds = match offset {
        Some(offset) => utc.timestamp() - offset,
        None if zone == Tz::UTC => utc.timestamp(),
        None => match zone.from_local_datetime(&local) {
            // If daylight saving time makes the local time occur twice, take the first occurrence.
            MappedLocalTime::Single(time) | MappedLocalTime::Ambiguous(time, _) => time.timestamp(),
            MappedLocalTime::None => return Err(format!("does not exist in {zone}, where the clocks skip it")),
        },
    };
    if !WRITABLE_SECONDS.contains(&seconds) {
        return Err("is outside the years 0 to 9999".to_owned());
    }
    Ok((seconds, utc.timestamp_subsec_nanos()))
}

/// Converts an instant to local time in the zone of `conventions`, expressed as if that local time were UTC.
pub fn to_local((seconds, nanos): Instant, conventions: &Conventions) -> Instant {
    let utc = DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc();
    (seconds + i64::from(conventions.zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()), nanos)
}

fn parse_epoch(text: &[u8], unit: Option<EpochUnit>) -> Result<Instant, String> {
    let count = numbers::small_integer(text);
    if count.is_none() && numbers::scaled(text, 0) == Err(NumberError::NotANumber) {
        return Err("is not a time such as 2024-03-10T14:00:00Z, or a number since 1970".to_owned());
    }
    let within = |unit: EpochUnit, range: Range<i64>| {
        let instant = count.map(|count| unit.instant(count)).or_else(|| decimal_instant(text, unit));
        instant.filter(|(seconds, _)| range.contains(seconds))
    };
    match unit {
        Some(unit) => within(unit, WRITABLE_SECONDS)
            .ok_or_else(|| format!("is outside the years 0 to 9999 with epoch_unit = '{}'", unit.name())),
        None => EpochUnit::ALL.into_iter().find_map(|unit| within(unit, PLAUSIBLE_SECONDS)).ok_or_else(|| {
            "is not between 1990 and 2200 in any unit: set the table's epoch_unit to 's', 'ms', 'us' or 'ns'".to_owned()
        }),
    }
}

/// Parses an epoch count that has a fraction, an exponent or more than 18 digits.
#[cold]
fn decimal_instant(text: &[u8], unit: EpochUnit) -> Option<Instant> {
    let number = numbers::scaled(text, unit.scale()).ok()?;
    let nanos = number.value - i128::from(number.negative && !number.exact);
    let seconds = nanos.div_euclid(NANOS_PER_SECOND.into()).try_into().ok()?;
    Some((seconds, nanos.rem_euclid(NANOS_PER_SECOND.into()) as u32))
}

/// Parses a date as days since 1970. A `Z` may follow, and so may a time of midnight, since spreadsheets add one.
pub fn parse_date(text: &[u8], conventions: &Conventions) -> Result<i32, String> {
    let local = match local_time(text.strip_suffix(b"Z").unwrap_or(text)) {
        None => respelled(text, conventions)?.map(|(local, offset, _)| (local, offset)),
        standard => standard,
    };
    let midnight = local.filter(|(time, offset)| time.time() == NaiveTime::MIN && offset.unwrap_or(0) == 0);
    let (time, _) = midnight.ok_or("is not a date such as 2024-03-10")?;
    Ok((time.and_utc().timestamp() / SECONDS_PER_DAY) as i32)
}

/// Parses a time of day, up to `24:00:00`, as nanoseconds since midnight. A `Z` may follow.
pub fn parse_time_of_day(text: &[u8]) -> Result<i64, String> {
    let text = text.strip_suffix(b"Z").unwrap_or(text);
    let standard = |text: &[u8]| {
        let mut text = Text(text);
        (text.time().filter(|_| text.0.is_empty())? - NaiveTime::MIN).num_nanoseconds()
    };
    let is_end_of_day = || text.strip_prefix(b"24").is_some_and(|rest| standard(&[b"00", rest].concat()) == Some(0));
    let nanos = standard(text)
        .or_else(|| is_end_of_day().then_some(SECONDS_PER_DAY * NANOS_PER_SECOND))
        .or_else(|| standard(spellings::clock(str::from_utf8(text).ok()?)?.as_bytes()));
    nanos.ok_or_else(|| "is not a time such as 14:00:00".to_owned())
}

/// Converts a date to days since 1970. Returns `None` if the date does not exist.
pub fn days(year: i32, month: u32, day: u32) -> Option<i64> {
    Some(NaiveDate::from_ymd_opt(year, month, day)?.and_time(NaiveTime::MIN).and_utc().timestamp() / SECONDS_PER_DAY)
}

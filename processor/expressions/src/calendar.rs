//! Converts between nanoseconds since 1970 and calendar dates and times.

use std::ops::Range;

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use logmill_text::intervals::{Interval, NANOS_PER_DAY};
use logmill_text::timestamps::NANOS_PER_SECOND;

use crate::Value;
use crate::error::{Error, Result};

pub(crate) const SECOND: i128 = NANOS_PER_SECOND as i128;
pub(crate) const DAY: i128 = NANOS_PER_DAY as i128;

/// The supported days since 1970: from 4714 BC, as in PostgreSQL, to about the year 200,000.
pub(crate) const DAYS: Range<i64> = -2_440_588..72_000_000;

pub(crate) fn out_of_range() -> Error {
    Error::out_of_range("a date or a timestamp")
}

/// Returns the Euclidean quotient and remainder. Most times fit 64 bits, which divide several times faster than 128.
#[inline(always)]
pub(crate) fn divide(nanos: i128, unit: i64) -> (i128, i64) {
    match i64::try_from(nanos) {
        Ok(nanos) => (nanos.div_euclid(unit).into(), nanos.rem_euclid(unit)),
        Err(_) => (nanos.div_euclid(unit.into()), nanos.rem_euclid(unit.into()) as i64),
    }
}

/// Returns the nanoseconds since midnight.
pub(crate) fn time_of_day(nanos: i128) -> i64 {
    divide(nanos, NANOS_PER_DAY).1
}

pub(crate) fn civil(nanos: i128) -> Result<NaiveDateTime> {
    let (seconds, fraction) = divide(nanos, NANOS_PER_SECOND);
    let time = seconds.try_into().ok().and_then(|whole| DateTime::from_timestamp(whole, fraction as u32));
    time.map(|time| time.naive_utc()).ok_or_else(out_of_range)
}

pub(crate) fn nanos_of(time: NaiveDateTime) -> i128 {
    i128::from(time.and_utc().timestamp()) * SECOND + i128::from(time.nanosecond())
}

pub(crate) fn midnight(date: NaiveDate) -> i128 {
    nanos_of(date.and_time(NaiveTime::MIN))
}

/// Returns the first day of a month. Years are astronomical, so the year before 1 is 0.
pub(crate) fn first_of_month(year: i64, month0: i64) -> Result<NaiveDate> {
    let year = i32::try_from(year + month0.div_euclid(12)).ok();
    year.and_then(|year| NaiveDate::from_ymd_opt(year, month0.rem_euclid(12) as u32 + 1, 1)).ok_or_else(out_of_range)
}

/// Converts an astronomical year to the conventional count, in which 1 BC is -1.
pub(crate) fn counted_year(year: i32) -> i64 {
    i64::from(year) - i64::from(year <= 0)
}

pub(crate) fn date_value(days: i128) -> Result<Value<'static>> {
    let days = i64::try_from(days).ok().filter(|days| DAYS.contains(days));
    days.map(|days| Value::Date(days as i32)).ok_or_else(out_of_range)
}

/// Adds months to a time. A day that the target month lacks becomes that month's last day.
pub(crate) fn add_months(nanos: i128, months: i128) -> Result<i128> {
    if months == 0 {
        return Ok(nanos);
    }
    let (time, count) = (civil(nanos)?, Months::new(months.unsigned_abs().try_into().map_err(|_| out_of_range())?));
    let moved = if months > 0 { time.checked_add_months(count) } else { time.checked_sub_months(count) };
    moved.map(nanos_of).ok_or_else(out_of_range)
}

/// Adds the interval, or subtracts it if `sign` is -1. The months are applied first.
pub(crate) fn shifted(nanos: i128, sign: i128, interval: Interval) -> Result<i128> {
    let [months, days, rest] = interval.parts().map(|part| sign * part);
    Ok(add_months(nanos, months)? + days * DAY + rest)
}

pub(crate) fn months_since_year_zero(time: NaiveDateTime) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month0())
}

//! Implements the functions that construct, shift and subtract dates and timestamps.

use chrono::{NaiveDate, NaiveTime};
use logmill_formats::ColumnType;
use logmill_text::intervals::{Interval, NANOS_PER_DAY, Unit};

use super::intervals::{in_range, nanos_in};
use super::same_timestamp;
use crate::calendar::{self, DAY, SECOND, add_months, civil, date_value, midnight, months_since_year_zero, shifted};
use crate::error::{Error, Result, quoted};
use crate::function::{Arguments, Library};
use crate::zone::{Zone, written_offset};
use crate::{Decimal, Operand, Value};

pub(super) fn add_to(library: &mut Library) {
    library.add("+(date, int) -> date", |a| date_value(i128::from(a[0].integer()) + i128::from(a[1].integer())));
    library.add("+(int, date) -> date", |a| date_value(i128::from(a[0].integer()) + i128::from(a[1].integer())));
    library.add("-(date, int) -> date", |a| date_value(i128::from(a[0].integer()) - i128::from(a[1].integer())));
    library.add("-(date, date) -> int", |a| Ok((a[0].integer() - a[1].integer()).into()));
    library.add("+(timestamp, interval) -> _", |a| moved(&a[0], 1, &a[1])).typed_by(moved_type);
    library.add("+(interval, timestamp) -> _", |a| moved(&a[1], 1, &a[0])).typed_by(moved_type);
    library.add("-(timestamp, interval) -> _", |a| moved(&a[0], -1, &a[1])).typed_by(moved_type);
    library.add("-(timestamp, timestamp) -> interval", |a| {
        let between = a[0].timestamp() - a[1].timestamp();
        in_range(Interval::new(0, between / DAY, between % DAY))
    });
    library.add("+(time, interval) -> time", |a| Ok(on_clock(&a[0], 1, &a[1])));
    library.add("+(interval, time) -> time", |a| Ok(on_clock(&a[1], 1, &a[0])));
    library.add("-(time, time) -> interval", |a| in_range(a[0].interval().plus(-1, a[1].interval())));
    library.add("-(time, interval) -> time", |a| Ok(on_clock(&a[0], -1, &a[1])));

    library
        .add("timezone(zone, timestamp) -> _", |a| {
            Zone::named(a.text(0))?.clock_time(a[1].timestamp()).map(Value::Timestamp)
        })
        .typed_by(same_timestamp);
    library
        .add("instant in(zone, timestamp) -> _", |a| {
            Zone::named(a.text(0))?.instant(a[1].timestamp()).map(Value::Timestamp)
        })
        .typed_by(same_timestamp);
    library.add("convert_tz(string, zone, zone) -> string", |a| {
        let (from, to) = (eastward_zone(a.text(1))?, eastward_zone(a.text(2))?);
        let time = super::java_patterns::standard(a.text(0))?;
        Ok(civil(to.clock_time(from.instant(time)?)?)?.format("%Y-%m-%d %H:%M:%S").to_string().into())
    });

    library.add("make_date(int, int, int) -> date", |a| make_date(&a).map(Value::Timestamp));
    library.add("make_time(int, int, double) -> time", |a| make_time(&a).map(Value::Timestamp));
    library.add("make_timestamp(int, int, int, int, int, double) -> timestamp", |a| {
        Ok(Value::Timestamp(make_date(&a)? + make_time(&a[3..])?))
    });
    library.add("make_timestamptz(int, int, int, int, int, double, zone?) -> timestamp", |a| {
        let name = a.text_or(6, "UTC");
        let zone = if name.starts_with(['+', '-']) { eastward_zone(name)? } else { Zone::named(name)? };
        zone.instant(make_date(&a)? + make_time(&a[3..])?).map(Value::Timestamp)
    });
    library.add("to_timestamp(decimal) -> timestamp", |a| since_1970(a[0].decimal(), 0));
    library.add("to_timestamp(double) -> timestamp", |a| {
        nanos_in(a[0].double()).map(Value::Timestamp).ok_or_else(calendar::out_of_range)
    });
    library.add("to_timestamp(string) -> timestamp", |a| Ok(a[0].clone()));
    library.add("to_timestamp(timestamp) -> _", |a| Ok(a[0].clone())).typed_by(same_timestamp);
    library.add("to_date(string) -> date", |a| Ok(a[0].clone()));
    library.add("to_date(timestamp) -> date", |a| Ok(a[0].clone()));
    library.add("to_timestamp_ltz(decimal, int?) -> timestamp(3)", |a| since_1970(a[0].decimal(), a.integer_or(1, 3)));
    library.add("to_timestamp_ltz(double, int?) -> timestamp(3)", |a| {
        let count = Decimal::parse_rounded(&a[0].double().to_string(), 9).ok_or_else(calendar::out_of_range)?;
        since_1970(count, a.integer_or(1, 3))
    });

    library.add("timestampadd(unit, int, timestamp) -> _", timestampadd).typed_by(|operands| {
        let unit = operands[0].constant.as_ref().and_then(|name| Unit::named(name.text()));
        match (unit, operands[2].kind) {
            (Some(Unit::Months(_) | Unit::Days(_)), ColumnType::Date) => Ok(ColumnType::Date),
            (Some(Unit::Nanos(..1_000_000)), ColumnType::Date | ColumnType::Timestamp { digits: ..6 }) => {
                Ok(ColumnType::Timestamp { digits: 6 })
            }
            _ => same_timestamp(operands),
        }
    });
    library.add("timestampdiff(unit, timestamp, timestamp) -> bigint", timestampdiff);
    library
        .add("date_bin(interval, timestamp, timestamp?) -> _", |a| {
            let (stride, time) = (a[0].interval(), a[1].timestamp());
            if stride.months != 0 || stride.length() <= 0 {
                return Err(Error::new("a bin must be longer than zero, and cannot be months or years"));
            }
            Ok(Value::Timestamp(time - (time - a.get(2).map_or(0, Value::timestamp)).rem_euclid(stride.length())))
        })
        .typed_by(moved_type);
}

/// Types a shifted timestamp. It keeps its precision if a constant interval needs no more, or else has at least 6.
fn moved_type(operands: &[Operand<'_>]) -> Result<ColumnType> {
    let digits = operands.iter().map(|operand| match (operand.kind, &operand.constant) {
        (_, Some(Value::Interval(it))) if it.nanos % 1_000_000 == 0 => 3,
        (_, Some(Value::Timestamp(nanos))) if nanos % 1_000_000 == 0 => 3,
        (ColumnType::Timestamp { digits }, _) => *digits,
        (ColumnType::Date, _) => 3,
        _ => 6,
    });
    Ok(ColumnType::Timestamp { digits: digits.max().unwrap_or(6) })
}

fn moved(time: &Value<'_>, sign: i128, interval: &Value<'_>) -> Result<Value<'static>> {
    shifted(time.timestamp(), sign, interval.interval()).map(Value::Timestamp)
}

fn on_clock(time: &Value<'_>, sign: i64, interval: &Value<'_>) -> Value<'static> {
    Value::Time((time.integer() + sign * (interval.interval().nanos % NANOS_PER_DAY)).rem_euclid(NANOS_PER_DAY))
}

/// Parses a zone whose numeric offset is east of UTC, as in Java and ISO 8601.
fn eastward_zone(name: &str) -> Result<Zone> {
    written_offset(name).map_or_else(|| Zone::named(name), |east| Ok(Zone::Fixed(east)))
}

/// Returns the midnight of a year, month and day. The year -1 is 1 BC.
fn make_date(parts: &[Value<'_>]) -> Result<i128> {
    let [year, month, day] = [0, 1, 2].map(|at| parts[at].integer());
    let astronomical = year + i64::from(year < 0);
    let date = || NaiveDate::from_ymd_opt(astronomical.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
    date().filter(|_| year != 0).map(midnight).ok_or_else(|| Error::new(format!("{year}-{month}-{day} is not a date")))
}

fn make_time(parts: &[Value<'_>]) -> Result<i128> {
    let (hour, minute, seconds) = (parts[0].integer(), parts[1].integer(), parts[2].double());
    let time = || {
        let start = NaiveTime::from_hms_opt(hour.try_into().ok()?, minute.try_into().ok()?, 0)? - NaiveTime::MIN;
        Some(i128::from(start.num_seconds()) * SECOND + nanos_in(seconds).filter(|_| (0.0..=60.0).contains(&seconds))?)
    };
    time()
        .filter(|nanos| *nanos < DAY)
        .ok_or_else(|| Error::new(format!("{hour}:{minute}:{seconds} is not a time of day")))
}

/// Converts an epoch count to a timestamp. `digits` is 0 for seconds, and 3 for milliseconds.
fn since_1970(count: Decimal, digits: i64) -> Result<Value<'static>> {
    if !(0..=9).contains(&digits) {
        return Err(Error::misuse("the precision is 0 for seconds, 3 for milliseconds, or another number up to 9"));
    }
    let nanos = count.rescaled(9 - digits as u8).filter(|nanos| nanos.fits(30));
    nanos.map(|nanos| Value::Timestamp(nanos.unscaled)).ok_or_else(calendar::out_of_range)
}

pub(super) fn unit_named(name: &str) -> Result<Unit> {
    Unit::named(name)
        .ok_or_else(|| Error::misuse(format!("{} is not a unit of time, such as 'hour' or 'month'", quoted(name))))
}

fn timestampadd(a: Arguments<'_>) -> Result<Value<'_>> {
    let (count, time) = (i128::from(a[1].integer()), a[2].timestamp());
    Ok(Value::Timestamp(match unit_named(a.text(0))? {
        Unit::Months(months) => add_months(time, count * i128::from(months))?,
        Unit::Days(days) => time + count * i128::from(days) * DAY,
        Unit::Nanos(nanos) => time + count * i128::from(nanos),
    }))
}

/// Returns the number of whole units between two timestamps.
fn timestampdiff(a: Arguments<'_>) -> Result<Value<'_>> {
    let (from, to) = (a[1].timestamp(), a[2].timestamp());
    let count = match unit_named(a.text(0))? {
        Unit::Months(unit) => {
            let (earlier, later) = (from.min(to), from.max(to));
            let months = i128::from(months_since_year_zero(civil(later)?) - months_since_year_zero(civil(earlier)?));
            (months - i128::from(add_months(earlier, months)? > later)) * (to - from).signum() / i128::from(unit)
        }
        Unit::Days(days) => (to - from) / (i128::from(days) * DAY),
        Unit::Nanos(nanos) => (to - from) / i128::from(nanos),
    };
    Ok(Decimal::whole(count).into())
}

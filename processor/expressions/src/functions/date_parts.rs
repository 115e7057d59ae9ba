//! The fields of dates, times and intervals: EXTRACT, `date_trunc`, and Flink's functions for single fields.

use chrono::Datelike;
use logmill_formats::ColumnType;
use logmill_text::intervals::{DAYS_PER_MONTH, Interval, NANOS_PER_HOUR, NANOS_PER_MINUTE, Unit};

use super::dates::unit_named;
use super::same_timestamp;
use crate::calendar::{
    DAY, SECOND, civil, counted_year, divide, first_of_month, midnight, months_since_year_zero, shifted, time_of_day,
};
use crate::coercion::decimal_type;
use crate::error::{Error, Result, quoted};
use crate::function::{Arguments, Library};
use crate::zone::Zone;
use crate::{Decimal, Operand, Value};

/// The Julian day of 1 January 1970.
pub(super) const JULIAN_1970: i128 = 2_440_588;

pub(super) fn add_to(library: &mut Library) {
    library.add("extract(unit, timestamp) -> _", |a| of_timestamp(a.text(0), a[1].timestamp())).typed_by(field_type);
    library.add("extract(unit, interval) -> _", |a| of_interval(a.text(0), a[1].interval())).typed_by(field_type);

    library.add("year(timestamp) -> int", |a| of_timestamp("year", a[0].timestamp()));
    library.add("quarter(timestamp) -> int", |a| of_timestamp("quarter", a[0].timestamp()));
    library.add("month(timestamp) -> int", |a| of_timestamp("month", a[0].timestamp()));
    library.add("week(timestamp) -> int", |a| of_timestamp("week", a[0].timestamp()));
    library.add("dayofmonth(timestamp) -> int", |a| of_timestamp("day", a[0].timestamp()));
    library.add("dayofyear(timestamp) -> int", |a| of_timestamp("doy", a[0].timestamp()));
    library.add("dayofweek(timestamp) -> int", |a| Ok(civil(a[0].timestamp())?.weekday().number_from_sunday().into()));
    library.add("hour(timestamp) -> int", |a| Ok(sixtieths(a, NANOS_PER_HOUR)));
    library.add("hour(time) -> int", |a| Ok(sixtieths(a, NANOS_PER_HOUR)));
    library.add("minute(timestamp) -> int", |a| Ok(sixtieths(a, NANOS_PER_MINUTE)));
    library.add("minute(time) -> int", |a| Ok(sixtieths(a, NANOS_PER_MINUTE)));
    library.add("second(timestamp) -> int", |a| Ok(sixtieths(a, SECOND as i64)));
    library.add("second(time) -> int", |a| Ok(sixtieths(a, SECOND as i64)));

    library
        .add("date_trunc(unit, timestamp) -> _", |a| {
            truncated(unit_named(a.text(0))?, a[1].timestamp()).map(Value::Timestamp)
        })
        .typed_by(same_timestamp);
    library
        .add("date_trunc(unit, timestamp, zone) -> _", |a| {
            let (unit, zone, time) = (unit_named(a.text(0))?, Zone::named(a.text(2))?, a[1].timestamp());
            let (clock, start) = zone.clock_time(time).and_then(|clock| Ok((clock, truncated(unit, clock)?)))?;
            // A time in a repeated hour keeps its own UTC offset.
            if let Unit::Nanos(_) = unit { Ok(time - (clock - start)) } else { zone.instant(start) }
                .map(Value::Timestamp)
        })
        .typed_by(same_timestamp);
    library.add("date_trunc(unit, interval) -> interval", |a| match unit_named(a.text(0))? {
        Unit::Days(7) => Err(Error::misuse("an interval has no weeks, since a month is no whole number of them")),
        unit => Ok(a[1].interval().truncated(unit).into()),
    });
    library
        .add("ceil to(unit, timestamp) -> _", |a| {
            let (unit, time) = (unit_named(a.text(0))?, a[1].timestamp());
            let next = match unit {
                Unit::Months(months) => Interval { months, ..Interval::default() },
                Unit::Days(days) => Interval { days, ..Interval::default() },
                Unit::Nanos(nanos) => Interval { nanos, ..Interval::default() },
            };
            let start = truncated(unit, time)?;
            shifted(start, (start < time).into(), next).map(Value::Timestamp)
        })
        .typed_by(same_timestamp);
}

/// Returns the type of an extracted field. It is a DECIMAL, so that dividing it gives a fraction.
fn field_type(operands: &[Operand<'_>]) -> Result<ColumnType> {
    let digits = match operands[1].kind {
        ColumnType::Timestamp { digits: 7.. } => 9,
        ColumnType::Date => 0,
        _ => 6u8,
    };
    let field = operands[0].constant.as_ref().map(|field| field.text().to_ascii_lowercase());
    let scale = match field.as_deref().map(|field| (field, Unit::named(field))) {
        None | Some(("epoch", _) | (_, Some(Unit::SECOND))) => digits,
        Some(("julian", _)) => 2 * digits,
        Some((_, Some(Unit::Nanos(1_000_000)))) => digits.saturating_sub(3),
        Some((_, Some(Unit::Nanos(1000)))) => digits.saturating_sub(6),
        Some(_) => 0,
    };
    Ok(decimal_type(18, scale))
}

#[inline(always)]
fn sixtieths(a: Arguments<'_>, unit: i64) -> Value<'_> {
    let clock = if let Value::Time(nanos) = a[0] { nanos } else { time_of_day(a[0].timestamp()) };
    (clock / unit % 60).into()
}

fn no_field(name: &str, of: &str) -> Error {
    Error::misuse(format!("{} is not a field of {of}", quoted(name)))
}

/// Extracts a time-of-day field. Seconds include their fraction, and smaller units include the seconds.
fn of_clock(unit: i64, nanos: i64) -> Value<'static> {
    match unit {
        NANOS_PER_HOUR => (nanos / unit).into(),
        NANOS_PER_MINUTE => (nanos / unit % 60).into(),
        _ => Decimal { unscaled: (nanos % NANOS_PER_MINUTE).into(), scale: unit.ilog10() as u8 }.into(),
    }
}

fn of_timestamp(name: &str, nanos: i128) -> Result<Value<'static>> {
    let time = civil(nanos)?;
    let year = i64::from(time.year());
    // The first century began with the year 1, and the one before it is -1.
    let counted = |length: i64| counted_year(((year - 1).div_euclid(length) + 1) as i32);
    Ok(match Unit::named(name) {
        Some(Unit::Nanos(unit)) => of_clock(unit, time_of_day(nanos)),
        Some(Unit::Days(1)) => time.day().into(),
        Some(Unit::Days(_)) => time.iso_week().week().into(),
        Some(Unit::Months(1)) => time.month().into(),
        Some(Unit::Months(3)) => time.quarter().into(),
        Some(Unit::Months(120)) => year.div_euclid(10).into(),
        Some(Unit::Months(months)) => counted(i64::from(months) / 12).into(),
        None => match &*logmill_text::ascii_lowercase(name) {
            "epoch" => Decimal { unscaled: nanos, scale: 9 }.into(),
            "dow" => time.weekday().num_days_from_sunday().into(),
            "isodow" => time.weekday().number_from_monday().into(),
            "doy" => time.ordinal().into(),
            "isoyear" => counted_year(time.iso_week().year()).into(),
            "julian" => Decimal::whole(nanos + JULIAN_1970 * DAY).divided_by(Decimal::whole(DAY), 18).into(),
            "timezone" | "timezone_hour" | "timezone_minute" => 0.into(),
            _ => return Err(no_field(name, "a timestamp")),
        },
    })
}

fn of_interval(name: &str, interval: Interval) -> Result<Value<'static>> {
    Ok(match Unit::named(name) {
        Some(Unit::Nanos(unit)) => of_clock(unit, interval.nanos),
        Some(Unit::Days(1)) => interval.days.into(),
        Some(Unit::Months(1)) => (interval.months % 12).into(),
        Some(Unit::Months(3)) => (interval.months % 12 / 3 + 1).into(),
        Some(Unit::Months(unit)) => (interval.months / unit).into(),
        // A year counts as 365.25 days.
        None if name.eq_ignore_ascii_case("epoch") => {
            let [months, days, nanos] = interval.parts();
            let quarter_days = months / 12 * 1461 + 4 * (months % 12 * i128::from(DAYS_PER_MONTH) + days);
            Decimal { unscaled: quarter_days * DAY / 4 + nanos, scale: 9 }.into()
        }
        _ => return Err(no_field(name, "an interval or a time")),
    })
}

/// Truncates a time to a unit. A week begins on Monday, and a century with a year that ends in 1.
fn truncated(unit: Unit, nanos: i128) -> Result<i128> {
    const FIRST_MONDAY: i128 = 4 * DAY;
    Ok(match unit {
        Unit::Nanos(unit) => nanos - i128::from(divide(nanos, unit).1),
        Unit::Days(days) => nanos - (nanos - FIRST_MONDAY).rem_euclid(i128::from(days) * DAY),
        Unit::Months(unit) => {
            let (months, first) = (months_since_year_zero(civil(nanos)?), if unit > 120 { 12 } else { 0 });
            midnight(first_of_month(0, months - (months - first).rem_euclid(unit.into()))?)
        }
    })
}

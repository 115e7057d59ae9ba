//! Arithmetic on intervals.

use chrono::Datelike;
use logmill_text::intervals::{DAYS_PER_MONTH, Interval, NANOS_PER_HOUR, NANOS_PER_MINUTE};

use crate::Value;
use crate::calendar::{DAY, civil, months_since_year_zero};
use crate::error::{Error, Result};
use crate::function::{Arguments, Library};

const MONTH: i128 = DAYS_PER_MONTH as i128;

pub(super) fn add_to(library: &mut Library) {
    library.add("+(interval, interval) -> interval", |a| in_range(a[0].interval().plus(1, a[1].interval())));
    library.add("-(interval, interval) -> interval", |a| in_range(a[0].interval().plus(-1, a[1].interval())));
    library.add("-(interval) -> interval", |a| in_range(Interval::default().plus(-1, a[0].interval())));
    library.add("*(interval, double) -> interval", |a| scaled(a[0].interval(), |part| part * a[1].double()));
    library.add("*(double, interval) -> interval", |a| scaled(a[1].interval(), |part| part * a[0].double()));
    library.add("/(interval, double) -> interval", |a| {
        let divisor = Some(a[1].double()).filter(|it| *it != 0.0).ok_or_else(Error::division_by_zero)?;
        scaled(a[0].interval(), |part| part / divisor)
    });
    library.add("make_interval(int?, int?, int?, int?, int?, int?, double?) -> interval", |a| {
        let [years, months, weeks, days, hours, minutes] = [0, 1, 2, 3, 4, 5].map(|at| i128::from(a.integer_or(at, 0)));
        let nanos = hours * i128::from(NANOS_PER_HOUR) + minutes * i128::from(NANOS_PER_MINUTE);
        let seconds = nanos_in(a.get(6).map_or(0.0, Value::double)).ok_or_else(out_of_range)?;
        in_range(Interval::new(years * 12 + months, weeks * 7 + days, nanos + seconds))
    });
    // These functions let an aggregate sum intervals as three separate sums.
    library.add("interval part(interval, int) -> decimal(19)", |a| {
        Ok(crate::Decimal::whole(a[0].interval().parts()[a[1].integer() as usize]).into())
    });
    library.add("interval of(decimal, decimal, decimal) -> interval", |a| {
        let [months, days, nanos] = [0, 1, 2].map(|at| a[at].decimal().unscaled);
        in_range(Interval::new(months, days, nanos).or_else(|| Interval::new(months, days + nanos / DAY, nanos % DAY)))
    });

    library.add("justify_hours(interval) -> interval", |a| {
        let [months, days, nanos] = a[0].interval().parts();
        let length = days * DAY + nanos;
        in_range(Interval::new(months, length / DAY, length % DAY))
    });
    library.add("justify_days(interval) -> interval", |a| {
        let [months, days, nanos] = a[0].interval().parts();
        let days = months * MONTH + days;
        in_range(Interval::new(days / MONTH, days % MONTH, nanos))
    });
    library.add("justify_interval(interval) -> interval", |a| {
        let length = a[0].interval().length();
        in_range(Interval::new(length / DAY / MONTH, length / DAY % MONTH, length % DAY))
    });
    library.add("age(timestamp, timestamp) -> interval", age);
}

fn out_of_range() -> Error {
    Error::out_of_range("an interval")
}

pub(super) fn in_range(interval: Option<Interval>) -> Result<Value<'static>> {
    interval.map(Value::from).ok_or_else(out_of_range)
}

/// Converts seconds to nanoseconds, rounded to whole microseconds.
pub(super) fn nanos_in(seconds: f64) -> Option<i128> {
    (seconds.abs() < 1e15).then(|| (seconds * 1e6).round_ties_even() as i128 * 1000)
}

/// Scales an interval. Fractional months become days, and fractional days become hours. Nothing carries upward.
fn scaled(interval: Interval, scale: impl Fn(f64) -> f64) -> Result<Value<'static>> {
    const SECONDS_PER_DAY: f64 = 86_400.0;
    let to_micros = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let [months, days, micros] =
        [interval.months.into(), interval.days.into(), interval.nanos as f64 / 1000.0].map(scale);
    let spilled_days = to_micros(months.fract() * f64::from(DAYS_PER_MONTH));
    let seconds = to_micros((days.fract() + spilled_days.fract()) * SECONDS_PER_DAY);
    let whole_days = days.trunc() + spilled_days.trunc() + (seconds / SECONDS_PER_DAY).trunc();
    let micros = (micros + seconds % SECONDS_PER_DAY * 1e6).round_ties_even();
    let is_finite = micros.abs() < 1e18;
    in_range(is_finite.then(|| Interval::new(months as i128, whole_days as i128, micros as i128 * 1000)).flatten())
}

/// Subtracts two timestamps field by field. Days are borrowed from the month of the earlier time.
fn age(a: Arguments<'_>) -> Result<Value<'_>> {
    let (first, second) = (a[0].timestamp(), a[1].timestamp());
    let (later, earlier) = (civil(first.max(second))?, civil(first.min(second))?);
    let mut months = i128::from(months_since_year_zero(later) - months_since_year_zero(earlier));
    let clock = first.max(second).rem_euclid(DAY) - first.min(second).rem_euclid(DAY);
    let mut days = i128::from(later.day()) - i128::from(earlier.day()) + clock.div_euclid(DAY);
    while days < 0 {
        (months, days) = (months - 1, days + i128::from(earlier.num_days_in_month()));
    }
    let sign = (first - second).signum();
    in_range(Interval::new(sign * months, sign * days, sign * clock.rem_euclid(DAY)))
}

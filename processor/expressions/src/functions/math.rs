//! Rounding, powers, logarithms and angles.

use std::f64::consts::{E, LN_2, PI};

use logmill_formats::ColumnType;

use super::arithmetic::{common, exact, finite, not_lost};
use crate::coercion::{decimal_type, digits_of};
use crate::error::{Error, Result};
use crate::function::{Arguments, Library};
use crate::{Decimal, MAX_PRECISION, Operand, Value};

/// Past this, the standard library's `asinh` and `acosh` overflow on the way to a result that is small.
const HUGE: f64 = 1e150;

pub(super) fn add_to(library: &mut Library) {
    add_rounding(library);
    library.add("abs(int) -> same", |a| exact(a, Some(Decimal::whole(a[0].integer().unsigned_abs()))));
    library.add("abs(decimal) -> same", |a| {
        Ok(Decimal { unscaled: a[0].decimal().unscaled.abs(), ..a[0].decimal() }.into())
    });
    library.add("abs(double) -> same", |a| Ok(a[0].double().abs().into()));
    library.add("sign(decimal) -> decimal", |a| Ok(Decimal::whole(a[0].decimal().unscaled.signum()).into()));
    library.add("sign(double) -> double", |a| {
        Ok((i32::from(a[0].double() > 0.0) - i32::from(a[0].double() < 0.0)).into())
    });
    library.add("gcd(int, int) -> _", |a| exact(a, Some(Decimal::whole(gcd(a))))).typed_by(common);
    library
        .add("lcm(int, int) -> _", |a| {
            let product = i128::from(a[0].integer()) * i128::from(a[1].integer());
            exact(a, Some(Decimal::whole(product.abs() / gcd(a).max(1))))
        })
        .typed_by(common);
    library.add("factorial(int) -> decimal(38)", |a| {
        let count = domain(a[0].integer(), a[0].integer() >= 0, "a negative number has no factorial")?;
        let product = (1..=count).try_fold(1i128, |product, factor| product.checked_mul(factor.into()));
        exact(a, product.map(Decimal::whole))
    });
    library.add("width_bucket(decimal, decimal, decimal, int) -> int", exact_bucket);
    library.add("width_bucket(double, double, double, int) -> int", float_bucket);

    library.add("power(double, double) -> double", power);
    library.add("sqrt(double) -> double", |a| {
        let value = a[0].double();
        domain(value.sqrt().into(), value >= 0.0 || value.is_nan(), "a negative number has no square root")
    });
    library.add("cbrt(double) -> double", |a| Ok(a[0].double().cbrt().into()));
    library.add("exp(double) -> double", |a| not_lost(a, a[0].double().exp()));
    library.add("ln(double) -> double", |a| Ok(positive(&a[0])?.ln().into()));
    library.add("log(double) -> double", |a| Ok(positive(&a[0])?.log10().into()));
    library.add("log10(double) -> double", |a| Ok(positive(&a[0])?.log10().into()));
    library.add("log2(double) -> double", |a| Ok(positive(&a[0])?.log2().into()));
    library.add("log(double, double) -> double", logarithm);
    library.add("e() -> double", |_| Ok(E.into()));

    library.add("pi() -> double", |_| Ok(PI.into()));
    library.add("degrees(double) -> double", |a| not_lost(a, a[0].double() / (PI / 180.0)));
    library.add("radians(double) -> double", |a| not_lost(a, a[0].double() * (PI / 180.0)));
    library.add("sin(double) -> double", |a| defined(a, f64::sin));
    library.add("cos(double) -> double", |a| defined(a, f64::cos));
    library.add("tan(double) -> double", |a| defined(a, f64::tan));
    library.add("cot(double) -> double", |a| defined(a, |angle| 1.0 / angle.tan()));
    library.add("asin(double) -> double", |a| defined(a, f64::asin));
    library.add("acos(double) -> double", |a| defined(a, f64::acos));
    library.add("atan(double) -> double", |a| defined(a, f64::atan));
    library.add("atan2(double, double) -> double", |a| Ok(a[0].double().atan2(a[1].double()).into()));
    library.add("sinh(double) -> double", |a| defined(a, f64::sinh));
    library.add("cosh(double) -> double", |a| defined(a, f64::cosh));
    library.add("tanh(double) -> double", |a| defined(a, f64::tanh));
    library.add("asinh(double) -> double", |a| {
        defined(a, |x| if x.abs() > HUGE { (x.abs().ln() + LN_2).copysign(x) } else { x.asinh() })
    });
    library.add("acosh(double) -> double", |a| defined(a, |x| if x > HUGE { x.ln() + LN_2 } else { x.acosh() }));
    library.add("atanh(double) -> double", |a| defined(a, f64::atanh));
}

/// Adds the rounding functions. A rounded integer stays a whole number, and so stays exact.
fn add_rounding(library: &mut Library) {
    library
        .add("round(decimal, int?) -> _", |a| exact(a, a[0].decimal().rounded(a.integer_or(1, 0))))
        .typed_by(rounded_type);
    library
        .add("trunc(decimal, int?) -> _", |a| exact(a, a[0].decimal().cut(a.integer_or(1, 0), |_, _| 0)))
        .typed_by(rounded_type);
    library
        .add("ceil(decimal) -> _", |a| exact(a, a[0].decimal().cut(0, |rest, _| (rest > 0).into())))
        .typed_by(rounded_type);
    library
        .add("floor(decimal) -> _", |a| exact(a, a[0].decimal().cut(0, |rest, _| -i128::from(rest < 0))))
        .typed_by(rounded_type);
    library.add("round(double) -> double", |a| Ok(a[0].double().round_ties_even().into()));
    library.add("trunc(double) -> double", |a| Ok(a[0].double().trunc().into()));
    library.add("ceil(double) -> double", |a| Ok(a[0].double().ceil().into()));
    library.add("floor(double) -> double", |a| Ok(a[0].double().floor().into()));
    library.add("round(double, int) -> same", |a| by_digits(a, Decimal::rounded));
    library.add("trunc(double, int) -> same", |a| by_digits(a, |number, digits| number.cut(digits, |_, _| 0)));
}

/// A whole number stays a DECIMAL without a fraction, so that dividing it gives a fraction, as in PostgreSQL.
fn rounded_type(operands: &[Operand<'_>]) -> Result<ColumnType> {
    let (whole, own) = digits_of(operands[0].kind).unwrap_or_default();
    let digits = operands.get(1).map_or(Some(0), |digits| digits.constant.as_ref().map(Value::integer));
    let most = own.max(MAX_PRECISION - whole);
    Ok(decimal_type(whole + 1, digits.map_or(own, |digits| digits.clamp(0, most.into()) as u8)))
}

/// Rounds a float's decimal representation, as Flink does, so 2.675 becomes 2.68.
fn by_digits(a: Arguments<'_>, round: fn(Decimal, i64) -> Option<Decimal>) -> Result<Value<'_>> {
    let text = if let Value::Float(value) = a[0] { format!("{value:e}") } else { format!("{:e}", a[0].double()) };
    let parts = text.split_once('e').and_then(|(digits, power)| Decimal::parse(digits).zip(power.parse::<i64>().ok()));
    let Some((digits, power)) = parts else { return Ok(a[0].clone()) };
    let rounded = round(digits, a[1].integer().saturating_add(power));
    finite(a, rounded.and_then(|digits| format!("{digits}e{power}").parse().ok()).unwrap_or(f64::INFINITY))
}

fn domain<T>(result: T, is_defined: bool, otherwise: &str) -> Result<T> {
    if is_defined { Ok(result) } else { Err(Error::new(otherwise)) }
}

fn defined(a: Arguments<'_>, function: fn(f64) -> f64) -> Result<Value<'_>> {
    let (argument, result) = (a[0].double(), function(a[0].double()));
    domain(result.into(), argument.is_nan() || !result.is_nan(), "the function is not defined for this number")
}

fn positive(value: &Value<'_>) -> Result<f64> {
    domain(value.double(), value.double() > 0.0 || value.double().is_nan(), "only a positive number has a logarithm")
}

/// Computes a logarithm. An exact power of the base gives an exact result, which a quotient of logarithms can miss.
fn logarithm(a: Arguments<'_>) -> Result<Value<'_>> {
    let (base, value) = (positive(&a[0])?, positive(&a[1])?);
    let result = domain(value.ln() / base.ln(), base != 1.0, "division by zero")?;
    Ok(if base.powf(result.round()) == value { result.round() } else { result }.into())
}

fn power(a: Arguments<'_>) -> Result<Value<'_>> {
    let (base, exponent) = (a[0].double(), a[1].double());
    domain((), !(base == 0.0 && exponent < 0.0), "zero has no negative power")?;
    domain((), !(base < 0.0 && exponent.fract().abs() > 0.0), "a negative number has only whole powers")?;
    not_lost(a, base.powf(exponent))
}

fn gcd(a: Arguments<'_>) -> i128 {
    let (mut larger, mut smaller) = (a[0].integer().unsigned_abs(), a[1].integer().unsigned_abs());
    while smaller != 0 {
        (larger, smaller) = (smaller, larger % smaller);
    }
    larger.into()
}

const NO_BUCKETS: &str = "buckets need a count above zero, two different finite bounds, and a value that is a number";

fn exact_bucket(a: Arguments<'_>) -> Result<Value<'_>> {
    let (start, count) = (a[1].decimal().negated(), a[3].integer());
    let (offset, width) =
        a[0].decimal().plus(start).zip(a[2].decimal().plus(start)).ok_or_else(|| Error::too_large("DECIMAL"))?;
    domain((), count > 0 && width.unscaled != 0, NO_BUCKETS)?;
    if offset.unscaled.signum() == -width.unscaled.signum() {
        return Ok(0.into());
    } else if offset.plus(width.negated()).is_some_and(|past| past.unscaled.signum() == width.unscaled.signum()) {
        return exact(a, Some(Decimal::whole(i128::from(count) + 1)));
    }
    let passed = offset.times(Decimal::whole(count), offset.scale).and_then(|scaled| scaled.whole_quotient(width));
    exact(a, passed.map(|passed| Decimal::whole(passed.unscaled.min(count.into()) + 1)))
}

fn float_bucket(a: Arguments<'_>) -> Result<Value<'_>> {
    let ([value, start, end], count) = ([0, 1, 2].map(|at| a[at].double()), a[3].double());
    domain((), count > 0.0 && start != end && (end - start).is_finite() && !value.is_nan(), NO_BUCKETS)?;
    let is_before = if start < end { value < start } else { value > start };
    Ok(if is_before { 0.0 } else { (count * (value - start) / (end - start)).floor().min(count) + 1.0 }.into())
}

//! Implements numeric operators. The planner leaves integer `+`, `-`, `*`, `/` and `%` to Arrow's checked kernels.

use logmill_formats::ColumnType;

use crate::coercion::{common_type, decimal_type, digits_of};
use crate::error::{Error, Result};
use crate::function::{Arguments, Library};
use crate::{Decimal, MAX_PRECISION, Operand, Value};

/// A quotient has this many digits after the point, unless an operand has more.
const QUOTIENT_SCALE: u8 = 16;

/// A product that may not fit in 38 digits keeps at least this many after the point, or all that it has.
const ROUNDED_PRODUCT_SCALE: u8 = 18;

/// The least scale of a mean, even if its inputs are too wide to leave room for `QUOTIENT_SCALE`.
const LEAST_MEAN_SCALE: u8 = 6;

pub(super) fn add_to(library: &mut Library) {
    library.add("+(decimal, decimal) -> _", |a| exact(a, a[0].decimal().plus(a[1].decimal()))).typed_by(sum_type);
    library
        .add("-(decimal, decimal) -> _", |a| exact(a, a[0].decimal().plus(a[1].decimal().negated())))
        .typed_by(sum_type);
    library
        .add("*(decimal, decimal) -> _", |a| exact(a, a[0].decimal().times(a[1].decimal(), scale(a))))
        .typed_by(product_type);
    library.add("/(decimal, decimal) -> _", quotient).typed_by(|operands| {
        let [(whole, own), (_, theirs)] = digits(operands);
        Ok(decimal_type(whole + theirs, own.max(theirs).max(QUOTIENT_SCALE)))
    });
    library.add("%(decimal, decimal) -> _", |a| exact(a, a[0].decimal().remainder(divisor(a)?))).typed_by(common);
    library.add("-(decimal) -> same", |a| Ok(a[0].decimal().negated().into()));
    library.add("div(decimal, decimal) -> _", |a| exact(a, a[0].decimal().whole_quotient(divisor(a)?))).typed_by(
        |operands| {
            let [(whole, _), (_, theirs)] = digits(operands);
            Ok(decimal_type(whole + theirs, 0))
        },
    );
    // The arguments are the sum, the count, and a NULL of the values' type.
    library
        .add("mean of(decimal, int, any) -> _", |a| if a[0].is_null() { Ok(Value::Null) } else { quotient(a) })
        .taking_nulls()
        .typed_by(|operands| {
            let (whole, own) = digits_of(operands[2].kind).unwrap_or_default();
            Ok(decimal_type(whole, own.max((MAX_PRECISION - whole).clamp(LEAST_MEAN_SCALE, QUOTIENT_SCALE))))
        });

    // The result of two FLOATs is computed as a DOUBLE, which rounds to the same FLOAT.
    library.add("+(double, double) -> _", |a| finite(a, a[0].double() + a[1].double())).typed_by(float_type);
    library.add("-(double, double) -> _", |a| finite(a, a[0].double() - a[1].double())).typed_by(float_type);
    library.add("*(double, double) -> _", |a| not_lost(a, a[0].double() * a[1].double())).typed_by(float_type);
    library.add("/(double, double) -> _", |a| not_lost(a, a[0].double() / float_divisor(a)?)).typed_by(float_type);
    library.add("%(double, double) -> _", |a| Ok((a[0].double() % float_divisor(a)?).into())).typed_by(float_type);
    library.add("-(double) -> same", |a| Ok((-a[0].double()).into()));

    library.add("&(int, int) -> _", |a| Ok((a[0].integer() & a[1].integer()).into())).typed_by(common);
    library.add("|(int, int) -> _", |a| Ok((a[0].integer() | a[1].integer()).into())).typed_by(common);
    library.add("#(int, int) -> _", |a| Ok((a[0].integer() ^ a[1].integer()).into())).typed_by(common);
    library.add("~(int) -> same", |a| Ok((!a[0].integer()).into()));
    library.add(">>(int, int) -> same", |a| Ok((a[0].integer() >> shift(a)).into()));
    library.add("<<(int, int) -> same", |a| {
        let unused = 64 - bits(a.returns);
        Ok((a[0].integer() << shift(a) << unused >> unused).into())
    });
}

fn digits(operands: &[Operand<'_>]) -> [(u8, u8); 2] {
    [0, 1].map(|at| {
        match &operands[at].constant {
            Some(constant) => digits_of(&constant.decimal().kind())
                .zip(digits_of(operands[at].kind))
                .map(|(own, kind)| (own.0, kind.1)),
            None => digits_of(operands[at].kind),
        }
        .unwrap_or_default()
    })
}

pub(super) fn common(operands: &[Operand<'_>]) -> Result<ColumnType> {
    Ok(common_type(operands[0].kind, operands[1].kind).unwrap_or(ColumnType::BigInt))
}

fn sum_type(operands: &[Operand<'_>]) -> Result<ColumnType> {
    let [a, b] = digits(operands);
    Ok(decimal_type(a.0.max(b.0) + 1, a.1.max(b.1)))
}

fn product_type(operands: &[Operand<'_>]) -> Result<ColumnType> {
    let [a, b] = digits(operands);
    let room = MAX_PRECISION.saturating_sub(a.0 + b.0).max(ROUNDED_PRODUCT_SCALE).max(a.1).max(b.1);
    Ok(decimal_type(a.0 + b.0, room.min(a.1 + b.1)))
}

fn float_type(operands: &[Operand<'_>]) -> Result<ColumnType> {
    Ok(if operands.iter().all(|it| *it.kind == ColumnType::Float) { ColumnType::Float } else { ColumnType::Double })
}

fn scale(a: Arguments<'_>) -> u8 {
    digits_of(a.returns).unwrap_or_default().1
}

pub(super) fn exact(a: Arguments<'_>, result: Option<Decimal>) -> Result<Value<'static>> {
    result.map(Value::from).ok_or_else(|| Error::too_large(a.returns))
}

fn divisor(a: Arguments<'_>) -> Result<Decimal> {
    Some(a[1].decimal()).filter(|it| it.unscaled != 0).ok_or_else(Error::division_by_zero)
}

fn quotient(a: Arguments<'_>) -> Result<Value<'_>> {
    exact(a, a[0].decimal().divided_by(divisor(a)?, scale(a)))
}

fn float_divisor(a: Arguments<'_>) -> Result<f64> {
    Some(a[1].double()).filter(|it| *it != 0.0 || a[0].double().is_nan()).ok_or_else(Error::division_by_zero)
}

/// Fails if finite arguments have given an infinite result.
pub(super) fn finite(a: Arguments<'_>, result: f64) -> Result<Value<'static>> {
    let overflows = result.is_infinite() && a.iter().all(|it| it.double().is_finite());
    if overflows { Err(Error::too_large(a.returns)) } else { Ok(result.into()) }
}

/// Like `finite`, but also fails if the result has underflowed to zero.
pub(super) fn not_lost(a: Arguments<'_>, result: f64) -> Result<Value<'static>> {
    if result == 0.0 && a.iter().all(|it| it.double() != 0.0 && it.double().is_finite()) {
        return Err(Error::new(format!("a number is too near to zero for {}", a.returns)));
    }
    finite(a, result)
}

fn bits(kind: &ColumnType) -> usize {
    kind.arrow().primitive_width().unwrap_or(8) * 8
}

/// Returns a shift count. As in C, a narrow number is shifted as an INT, and only the count's low bits are used.
fn shift(a: Arguments<'_>) -> i64 {
    a[1].integer() & (bits(a.returns).max(32) as i64 - 1)
}

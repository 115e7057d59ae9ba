//! Arithmetic on integers, and other functions whose values are numbers.

use logmill_types::Result;

use super::{Call, Function, function};
use crate::convert::number_of;
use crate::error::bad_value;
use crate::limits::check_value_size;
use crate::types::*;
use crate::value::Value;

macro_rules! functions {
    ($($operator:literal: $apply:expr),*; $($other:expr,)*) => {
        &[
            $(
                function($operator, &[INT2, INT2], INT2, |call| arithmetic(call, $apply)),
                function($operator, &[INT4, INT4], INT4, |call| arithmetic(call, $apply)),
                function($operator, &[INT8, INT8], INT8, |call| arithmetic(call, $apply)),
            )*
            $($other),*
        ]
    };
}

pub static FUNCTIONS: &[Function] = functions! {
    "+": i64::checked_add,
    "-": i64::checked_sub,
    "*": i64::checked_mul,
    "/": i64::checked_div,
    "%": i64::checked_rem,
    "&": |left, right| Some(left & right),
    "|": |left, right| Some(left | right),
    ">>": |left, right| left.checked_shr(right.try_into().ok()?);
    function("generate_series", &[INT4, INT4, INT4], INT4, series).optional(1).returning_set(),
    function("generate_series", &[INT8, INT8, INT8], INT8, series).optional(1).returning_set(),
    function("pg_size_pretty", &[NUMERIC], TEXT, |call| Ok(pretty_size(call.integer(0)).into())),
    function("now", &[], TIMESTAMPTZ, |call| Ok(call.catalog.started.into())),
    function("current_timestamp", &[], TIMESTAMPTZ, |call| Ok(call.catalog.started.into())),
};

fn arithmetic(call: &Call, apply: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    match (apply(call.integer(0), call.integer(1)), call.integer(1)) {
        (Some(result), _) => number_of(result, call.kinds[0]),
        (None, 0) => Err(bad_value("division by zero")),
        (None, _) => Err(bad_value("an integer is out of range")),
    }
}

fn series(call: &Call) -> Result<Value> {
    let (start, end) = (i128::from(call.integer(0)), i128::from(call.integer(1)));
    let step = i128::from(call.value(2).integer().unwrap_or(1));
    if step == 0 {
        return Err(bad_value("the step of a series cannot be zero"));
    }
    let count = ((end - start + step) / step).max(0);
    check_value_size(usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(size_of::<Value>()))?;
    Ok(Value::array((0..count).map(|index| (start + index * step) as i64)))
}

/// Uses the smallest unit in which the rounded size is under 10,240.
fn pretty_size(bytes: i64) -> String {
    let magnitude = bytes.unsigned_abs();
    let mut sizes = ["bytes", "kB", "MB", "GB", "TB", "PB"].into_iter().zip((0..).step_by(10)).map(|(unit, shift)| {
        let half = (1_u64 << shift) / 2;
        ((magnitude + half) >> shift, unit)
    });
    let (size, unit) = sizes.find(|(size, unit)| *size < 10_240 || *unit == "PB").unwrap_or_default();
    format!("{}{size} {unit}", if bytes < 0 { "-" } else { "" })
}

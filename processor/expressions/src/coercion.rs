//! Finds the common type of two types, as needed by a comparison, a CASE or a UNION.

use logmill_formats::{Column, ColumnType};

use crate::MAX_PRECISION;

/// How many digits an exact number's type has before the point and after it.
pub fn digits_of(kind: &ColumnType) -> Option<(u8, u8)> {
    match *kind {
        ColumnType::TinyInt => Some((3, 0)),
        ColumnType::SmallInt => Some((5, 0)),
        ColumnType::Int => Some((10, 0)),
        ColumnType::BigInt => Some((19, 0)),
        ColumnType::Decimal { precision, scale } => Some((precision - scale, scale)),
        _ => None,
    }
}

/// Returns a decimal type with `whole_digits` digits before the point, or with as many as fit.
pub(crate) fn decimal_type(whole_digits: u8, scale: u8) -> ColumnType {
    let scale = scale.min(MAX_PRECISION);
    ColumnType::Decimal { precision: (whole_digits + scale).clamp(1, MAX_PRECISION), scale }
}

/// Returns the type that both convert to implicitly, or `None` if an explicit cast is needed.
pub fn common_type(a: &ColumnType, b: &ColumnType) -> Option<ColumnType> {
    use ColumnType::*;
    Some(match (a, b) {
        (Array(a), Array(b)) => Array(common_type(a, b)?.into()),
        (Map(a_key, a), Map(b_key, b)) => Map(common_type(a_key, b_key)?.into(), common_type(a, b)?.into()),
        (Row(a), Row(b)) if a.len() == b.len() => {
            let field = |(a, b): (&Column, &Column)| Some(Column::new(&a.name, common_type(&a.kind, &b.kind)?));
            Row(a.iter().zip(b.iter()).map(field).collect::<Option<_>>()?)
        }
        _ if a == b => a.clone(),
        (Timestamp { digits: a }, Timestamp { digits: b }) => Timestamp { digits: *a.max(b) },
        (Date, Timestamp { digits }) | (Timestamp { digits }, Date) => Timestamp { digits: *digits },
        (Double, other) | (other, Double) if other.is_number() => Double,
        (Float, other) | (other, Float) if other.is_number() => Float,
        _ if a.is_integer() && b.is_integer() => std::cmp::max_by_key(a, b, |kind| digits_of(kind)).clone(),
        _ => {
            let (a, b) = (digits_of(a)?, digits_of(b)?);
            decimal_type(a.0.max(b.0), a.1.max(b.1))
        }
    })
}

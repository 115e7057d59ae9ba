//! Writes values in PostgreSQL's binary form.

use logmill_engine::connection::SqlValue;

use super::{DAYS_BEFORE_2000, Format, NANOS_BEFORE_2000, Scalar, Type, numeric, text, time_out_of_range};
use crate::failure::{Failure, Outcome, state};

fn narrow<T: TryFrom<i64>>(value: i64) -> Outcome<T> {
    let problem = || format!("{value} does not fit the type of its column");
    T::try_from(value).map_err(|_| Failure::new(state::NUMERIC_VALUE_OUT_OF_RANGE, problem()))
}

pub(super) fn write(out: &mut Vec<u8>, kind: Type, value: &SqlValue) -> Outcome {
    if kind.element.is_some() {
        let SqlValue::Array(items) = value else { return Err(kind.mismatch()) };
        return write_array(out, kind.of_elements(), items, 1);
    }
    match (kind.scalar, &*kind.coerce(value)) {
        (Scalar::Bool, SqlValue::Boolean(it)) => out.push((*it).into()),
        (Scalar::Int2, SqlValue::Integer(it)) => out.extend(narrow::<i16>(*it)?.to_be_bytes()),
        (Scalar::Int4, SqlValue::Integer(it)) => out.extend(narrow::<i32>(*it)?.to_be_bytes()),
        (Scalar::Int8, SqlValue::Integer(it)) => out.extend(it.to_be_bytes()),
        (Scalar::Oid | Scalar::Reference(_), SqlValue::Integer(it)) => out.extend(narrow::<u32>(*it)?.to_be_bytes()),
        (Scalar::Float4, SqlValue::Float(it)) => out.extend(it.to_be_bytes()),
        (Scalar::Float8, SqlValue::Double(it)) => out.extend(it.to_be_bytes()),
        (Scalar::Numeric, SqlValue::Decimal { unscaled, scale }) => {
            numeric::write_binary(out, *unscaled, *scale, kind.modifier);
        }
        (Scalar::Text | Scalar::Json, value) => text::write(out, kind, value, 1000)?,
        (Scalar::Jsonb, SqlValue::Text(it)) => {
            out.push(1);
            out.extend_from_slice(it.as_bytes());
        }
        (Scalar::Char, SqlValue::Text(it)) => out.push(it.bytes().next().unwrap_or_default()),
        (Scalar::Bytea, SqlValue::Bytes(it)) => out.extend_from_slice(it),
        (Scalar::Uuid, SqlValue::Uuid(it)) => out.extend_from_slice(it),
        (Scalar::Date, SqlValue::Date(days)) => {
            out.extend(days.checked_sub(DAYS_BEFORE_2000).ok_or_else(time_out_of_range)?.to_be_bytes());
        }
        (Scalar::Time, SqlValue::Time(nanos)) => out.extend((nanos / 1000).to_be_bytes()),
        (Scalar::Timestamp | Scalar::TimestampTz, SqlValue::Timestamp(nanos)) => {
            let micros = i64::try_from(nanos.saturating_sub(NANOS_BEFORE_2000).div_euclid(1000));
            out.extend(micros.map_err(|_| time_out_of_range())?.to_be_bytes());
        }
        (Scalar::Interval, SqlValue::Interval { months, days, nanos }) => {
            out.extend((nanos / 1000).to_be_bytes());
            out.extend([days, months].into_iter().flat_map(|part| part.to_be_bytes()));
        }
        (Scalar::Vector(element), SqlValue::Text(numbers)) => {
            let items: Result<Vec<_>, _> =
                numbers.split_whitespace().map(|it| it.parse().map(SqlValue::Integer)).collect();
            write_array(out, Type::new(element), &items.map_err(|_| kind.mismatch())?, 0)?;
        }
        _ => return Err(kind.mismatch()),
    }
    Ok(())
}

/// Appends an array whose first index is `first`. An empty array has no dimension, but an empty vector has one.
fn write_array(out: &mut Vec<u8>, element: Type, items: &[SqlValue], first: u32) -> Outcome {
    let (has_dimension, has_null) = (!items.is_empty() || first == 0, items.contains(&SqlValue::Null));
    let header = [has_dimension.into(), has_null.into(), element.oid, items.len() as u32, first];
    out.extend(header[..if has_dimension { 5 } else { 3 }].iter().flat_map(|word| word.to_be_bytes()));
    items.iter().try_for_each(|item| element.write_field(out, item, Format::Binary))
}

//! Reads values from Arrow's arrays, and adds them to new ones.

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use logmill_formats::{ColumnBuilder, ColumnType};
use logmill_text::intervals::Interval;
use logmill_text::timestamps::NANOS_PER_SECOND;

use crate::calendar::divide;
use crate::error::{Error, Result};
use crate::{Decimal, Value};

pub const TOO_MUCH_TEXT: &str = "it makes more than 64 MiB of text for one batch of rows";

/// Gives the value of a row.
pub type Reader<'a> = Box<dyn Fn(usize) -> Value<'a> + 'a>;

/// Puts the value of a row in place. That is faster than returning it, and then moving it there.
pub(crate) type Filler<'a> = Box<dyn Fn(usize, &mut Value<'a>) + 'a>;

fn filling<'a>(read: impl Fn(usize) -> Value<'a> + 'a) -> Filler<'a> {
    Box::new(move |row, place| {
        *place = Value::Null;
        // Forgetting the NULL lets the value be built where it belongs.
        std::mem::forget(std::mem::replace(place, read(row)));
    })
}

fn primitive<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    value: impl Fn(T::Native) -> Value<'a> + 'a,
) -> Filler<'a> {
    let values = array.as_primitive::<T>().values();
    filling(move |row| value(values[row]))
}

/// Returns a reader for `array`, which must have the type that `ColumnType::arrow` gives for `kind`.
pub fn reader<'a>(array: &'a dyn Array, kind: &'a ColumnType) -> Reader<'a> {
    let fill = filler(array, kind);
    Box::new(move |row| {
        let mut value = Value::Null;
        fill(row, &mut value);
        value
    })
}

pub(crate) fn filler<'a>(array: &'a dyn Array, kind: &'a ColumnType) -> Filler<'a> {
    let instant = |unit: i128| move |count: i64| Value::Timestamp(i128::from(count) * unit);
    let present: Filler<'a> = match kind {
        ColumnType::Boolean => filling(|row| array.as_boolean().value(row).into()),
        ColumnType::TinyInt => primitive::<Int8Type>(array, |value| Value::Integer(value.into())),
        ColumnType::SmallInt => primitive::<Int16Type>(array, |value| Value::Integer(value.into())),
        ColumnType::Int => primitive::<Int32Type>(array, Value::from),
        ColumnType::BigInt => primitive::<Int64Type>(array, Value::Integer),
        ColumnType::Float => primitive::<Float32Type>(array, Value::Float),
        ColumnType::Double => primitive::<Float64Type>(array, Value::Double),
        &ColumnType::Decimal { scale, .. } => {
            primitive::<Decimal128Type>(array, move |unscaled| Decimal { unscaled, scale }.into())
        }
        ColumnType::String => {
            let strings = array.as_string::<i32>();
            filling(move |row| strings.value(row).into())
        }
        ColumnType::Json => filling(|row| Value::Json(array.as_string::<i64>().value(row).into())),
        ColumnType::Bytes => filling(|row| array.as_binary::<i32>().value(row).into()),
        ColumnType::Uuid => {
            filling(|row| Value::Uuid(array.as_fixed_size_binary().value(row).try_into().unwrap_or_default()))
        }
        ColumnType::Date => primitive::<Date32Type>(array, Value::Date),
        ColumnType::Time => primitive::<Time64NanosecondType>(array, Value::Time),
        ColumnType::Timestamp { digits: 0..=3 } => primitive::<TimestampMillisecondType>(array, instant(1_000_000)),
        ColumnType::Timestamp { digits: 4..=6 } => primitive::<TimestampMicrosecondType>(array, instant(1000)),
        ColumnType::Timestamp { .. } => primitive::<TimestampNanosecondType>(array, instant(1)),
        ColumnType::Interval => primitive::<IntervalMonthDayNanoType>(array, |it| {
            Interval { months: it.months, days: it.days, nanos: it.nanoseconds }.into()
        }),
        ColumnType::Array(item) => {
            let list = array.as_list::<i32>();
            let (ends, item) = (list.value_offsets(), reader(list.values().as_ref(), item));
            filling(move |row| (ends[row]..ends[row + 1]).map(|at| item(at as usize)).collect())
        }
        ColumnType::Map(key, value) => {
            let map = array.as_map();
            let (ends, key, value) =
                (map.value_offsets(), reader(map.keys().as_ref(), key), reader(map.values().as_ref(), value));
            let entry = move |at: i32| (key(at as usize), value(at as usize));
            filling(move |row| Value::Map((ends[row]..ends[row + 1]).map(&entry).collect()))
        }
        ColumnType::Row(fields) => {
            let arrays = array.as_struct().columns().iter().zip(fields.iter());
            let readers: Vec<_> = arrays.map(|(array, field)| reader(array.as_ref(), &field.kind)).collect();
            filling(move |row| Value::Row(fields, readers.iter().map(|field| field(row)).collect()))
        }
    };
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            Box::new(move |row, place| if nulls.is_null(row) { *place = Value::Null } else { present(row, place) })
        }
        None => present,
    }
}

/// The value in an array of one row, whose type is that of `kind`.
pub fn constant_of<'a>(array: &'a dyn Array, kind: &'a ColumnType) -> Value<'a> {
    reader(array, kind)(0)
}

/// Appends a value that has been cast to the builder's type. Any text is deducted from `text_room`.
#[inline(always)]
pub(crate) fn push(builder: &mut ColumnBuilder, value: &Value<'_>, text_room: &mut usize) -> Result<()> {
    match value {
        Value::Null => builder.push_null(),
        Value::Boolean(value) => builder.push_integer((*value).into()),
        Value::Integer(_) | Value::Date(_) | Value::Time(_) => builder.push_integer(value.integer().into()),
        Value::Decimal(value) => builder.push_integer(value.unscaled),
        // A NaN with a sign would sort first, and differ from other NaNs.
        Value::Float(_) | Value::Double(_) if value.double().is_nan() => builder.push_float(f64::NAN),
        Value::Float(_) | Value::Double(_) => builder.push_float(value.double()),
        Value::Text(_) | Value::Json(_) | Value::Bytes(_) => {
            *text_room = text_room.checked_sub(value.bytes().len()).ok_or_else(|| Error::new(TOO_MUCH_TEXT))?;
            builder.push_bytes(value.bytes());
        }
        Value::Uuid(bytes) => builder.push_bytes(bytes),
        Value::Timestamp(nanos) => {
            builder.push_integer(divide(*nanos, NANOS_PER_SECOND / builder.kind().units_per_second()).0)
        }
        Value::Interval(value) => builder.push_interval(*value),
        Value::Array(_) | Value::Map(_) | Value::Row(..) => push_nested(builder, value, text_room)?,
    }
    Ok(())
}

#[inline(never)]
fn push_nested(builder: &mut ColumnBuilder, value: &Value<'_>, text_room: &mut usize) -> Result<()> {
    match value {
        Value::Array(items) => {
            builder.push_nested(|_, parts| items.iter().try_for_each(|item| push(&mut parts[0], item, text_room)))
        }
        Value::Map(entries) => builder.push_nested(|_, parts| {
            entries.iter().try_for_each(|(key, value)| {
                push(&mut parts[0], key, text_room).and_then(|()| push(&mut parts[1], value, text_room))
            })
        }),
        Value::Row(_, values) => builder.push_nested(|_, parts| {
            parts.iter_mut().zip(values).try_for_each(|(part, value)| push(part, value, text_room))
        }),
        plain => push(builder, plain, text_room),
    }
}

//! Builds one Arrow column from the text of its values, whatever format they came in.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array, NullBufferBuilder,
};
use arrow::array::{ListArray, PrimitiveArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::*;

use crate::numbers::{self, NumberError};
use crate::timestamps::{self, TimeOptions};
use crate::{ColumnType, map_array};

/// The first so many values say how much room the others will need.
const SAMPLED_TEXTS: usize = 16;

enum Values {
    /// Booleans, integers, dates and times.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    Text {
        ends: Vec<i32>,
        bytes: Vec<u8>,
    },
    /// An array has one part, and a map has its keys and its values.
    Repeated {
        ends: Vec<i32>,
        parts: Vec<ColumnBuilder>,
    },
    Row(Vec<ColumnBuilder>),
}

pub(crate) struct ColumnBuilder {
    kind: ColumnType,
    values: Values,
    valid: NullBufferBuilder,
}

impl ColumnBuilder {
    pub fn new(kind: &ColumnType, rows: usize) -> Self {
        let repeated = |parts: &[&ColumnType]| Values::Repeated {
            ends: vec![0],
            parts: parts.iter().map(|part| Self::new(part, rows)).collect(),
        };
        let values = match kind {
            ColumnType::Float | ColumnType::Double => Values::Floats(Vec::with_capacity(rows)),
            ColumnType::Decimal { .. } => Values::Decimals(Vec::with_capacity(rows)),
            ColumnType::String => {
                let mut ends = Vec::with_capacity(rows + 1);
                ends.push(0);
                Values::Text { ends, bytes: Vec::new() }
            }
            ColumnType::Array(item) => repeated(&[item]),
            ColumnType::Map(key, value) => repeated(&[key, value]),
            ColumnType::Row(fields) => Values::Row(fields.iter().map(|field| Self::new(&field.kind, rows)).collect()),
            _ => Values::Integers(Vec::with_capacity(rows)),
        };
        Self { kind: kind.clone(), values, valid: NullBufferBuilder::new(rows) }
    }

    pub fn kind(&self) -> &ColumnType {
        &self.kind
    }

    /// Adds a nested value, whose parts `fill` adds. If that fails, the builder must be truncated.
    pub fn push_nested<E>(&mut self, fill: impl FnOnce(&ColumnType, &mut [Self]) -> Result<(), E>) -> Result<(), E> {
        match &mut self.values {
            Values::Repeated { ends, parts } => {
                fill(&self.kind, parts).map(|()| ends.push(parts[0].valid.len() as i32))?
            }
            Values::Row(fields) => fill(&self.kind, fields)?,
            _ => fill(&self.kind, &mut [])?,
        }
        self.valid.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Integers(values) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Decimals(values) => values.push(0),
            Values::Text { ends, bytes } => ends.push(bytes.len() as i32),
            Values::Repeated { ends, parts } => ends.push(parts[0].valid.len() as i32),
            Values::Row(fields) => fields.iter_mut().for_each(Self::push_null),
        }
        self.valid.append_null();
    }

    /// On failure it adds nothing, and says what is wrong with the value.
    #[inline]
    pub fn push(&mut self, text: &[u8], time: &TimeOptions) -> Result<(), String> {
        let (kind, trimmed) = (&self.kind, text.trim_ascii());
        match &mut self.values {
            Values::Integers(values) => values.push(integer(kind, trimmed, time)?),
            Values::Floats(values) => values.push(float(kind, trimmed)?),
            Values::Decimals(values) => values.push(decimal(kind, trimmed)?),
            Values::Text { .. } if !text.is_ascii() && str::from_utf8(text).is_err() => {
                return Err("is not UTF-8".to_owned());
            }
            Values::Text { ends, bytes } => {
                bytes.extend_from_slice(text);
                ends.push(bytes.len() as i32);
                if ends.len() == SAMPLED_TEXTS {
                    bytes.reserve((bytes.len() * 5 / 4 * ends.capacity() / SAMPLED_TEXTS).min(1 << 20));
                }
            }
            Values::Repeated { .. } | Values::Row(_) => return Err(format!("is not {kind}")),
        }
        self.valid.append_non_null();
        Ok(())
    }

    pub fn truncate(&mut self, rows: usize) {
        match &mut self.values {
            Values::Integers(values) => values.truncate(rows),
            Values::Floats(values) => values.truncate(rows),
            Values::Decimals(values) => values.truncate(rows),
            Values::Text { ends, bytes } => {
                ends.truncate(rows + 1);
                bytes.truncate(ends.last().map_or(0, |end| *end as usize));
            }
            Values::Repeated { ends, parts } => {
                ends.truncate(rows + 1);
                parts.iter_mut().for_each(|part| part.truncate(ends.last().map_or(0, |end| *end as usize)));
            }
            Values::Row(fields) => fields.iter_mut().for_each(|field| field.truncate(rows)),
        }
        self.valid.truncate(rows);
    }

    pub fn finish(mut self) -> ArrayRef {
        let nulls = self.valid.finish();
        match (self.values, self.kind.arrow()) {
            (Values::Integers(values), data_type) => integers(values, nulls, &data_type),
            (Values::Floats(values), DataType::Float32) => {
                Arc::new(Float32Array::new(values.into_iter().map(|value| value as f32).collect(), nulls))
            }
            (Values::Floats(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (Values::Decimals(values), data_type) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type))
            }
            (Values::Text { ends, bytes }, _) => {
                Arc::new(StringArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls))
            }
            (Values::Repeated { ends, mut parts }, _) => {
                let (offsets, first) = (OffsetBuffer::new(ends.into()), parts.remove(0).finish());
                match parts.pop() {
                    Some(values) => map_array(offsets, first, values.finish(), nulls).expect("no key is NULL"),
                    None => Arc::new(ListArray::new(
                        Field::new_list_field(first.data_type().clone(), true).into(),
                        offsets,
                        first,
                        nulls,
                    )),
                }
            }
            (Values::Row(fields), DataType::Struct(names)) => {
                Arc::new(StructArray::new(names, fields.into_iter().map(Self::finish).collect(), nulls))
            }
            (Values::Row(_), _) => unreachable!("only a ROW has fields"),
        }
    }
}

/// Each value has been checked to fit.
fn integers(values: Vec<i64>, nulls: Option<NullBuffer>, data_type: &DataType) -> ArrayRef {
    let wide = Int64Array::new(values.into(), nulls);
    fn same<T: ArrowPrimitiveType<Native = i64>>(wide: &Int64Array) -> Arc<PrimitiveArray<T>> {
        Arc::new(wide.reinterpret_cast())
    }
    match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from_unary(&wide, |value| value != 0)),
        DataType::Int8 => Arc::new(wide.unary::<_, Int8Type>(|value| value as i8)),
        DataType::Int16 => Arc::new(wide.unary::<_, Int16Type>(|value| value as i16)),
        DataType::Int32 => Arc::new(wide.unary::<_, Int32Type>(|value| value as i32)),
        DataType::Date32 => Arc::new(wide.unary::<_, Date32Type>(|value| value as i32)),
        DataType::Time64(_) => same::<Time64NanosecondType>(&wide),
        DataType::Timestamp(TimeUnit::Millisecond, _) => same::<TimestampMillisecondType>(&wide),
        DataType::Timestamp(TimeUnit::Microsecond, _) => same::<TimestampMicrosecondType>(&wide),
        DataType::Timestamp(..) => same::<TimestampNanosecondType>(&wide),
        _ => Arc::new(wide),
    }
}

fn does_not_fit(kind: &ColumnType) -> String {
    format!("does not fit {kind}")
}

fn exact_number(kind: &ColumnType, text: &[u8], scale: u8) -> Result<i128, String> {
    match numbers::scaled(text, scale.into()) {
        Ok(number) if number.exact => Ok(number.value),
        Ok(_) => Err(format!("has more digits after the point than {kind} holds")),
        Err(NumberError::TooLarge) => Err(does_not_fit(kind)),
        Err(NumberError::NotANumber) => Err(format!("is not a number, as {kind} needs")),
    }
}

#[inline]
fn integer(kind: &ColumnType, text: &[u8], time: &TimeOptions) -> Result<i64, String> {
    let max = match kind {
        ColumnType::TinyInt => i8::MAX.into(),
        ColumnType::SmallInt => i16::MAX.into(),
        ColumnType::Int => i32::MAX.into(),
        ColumnType::Boolean if text.eq_ignore_ascii_case(b"true") || text == b"1" => return Ok(1),
        ColumnType::Boolean if text.eq_ignore_ascii_case(b"false") || text == b"0" => return Ok(0),
        ColumnType::Boolean => return Err("is not true or false".to_owned()),
        ColumnType::Date => {
            return timestamps::parse_date(text)
                .map(i64::from)
                .ok_or_else(|| "is not a date such as 2024-03-10".to_owned());
        }
        ColumnType::Time => {
            return timestamps::parse_time_of_day(text).ok_or_else(|| "is not a time such as 14:00:00".to_owned());
        }
        ColumnType::Timestamp { digits } => {
            let ((seconds, nanos), units) = (timestamps::parse_instant(text, time)?, kind.units_per_second());
            let fraction = if nanos == 0 {
                0
            } else {
                i64::from(nanos - nanos % 10u32.pow(9 - u32::from(*digits))) / (1_000_000_000 / units)
            };
            return seconds
                .checked_mul(units)
                .and_then(|whole| whole.checked_add(fraction))
                .ok_or_else(|| does_not_fit(kind));
        }
        _ => i64::MAX,
    };
    let value = match numbers::small_integer(text) {
        Some(value) => Some(value),
        None => exact_number(kind, text, 0)?.try_into().ok(),
    };
    value.filter(|value| (-max - 1..=max).contains(value)).ok_or_else(|| does_not_fit(kind))
}

fn decimal(kind: &ColumnType, text: &[u8]) -> Result<i128, String> {
    let ColumnType::Decimal { precision, scale } = *kind else { return Err(does_not_fit(kind)) };
    let value = exact_number(kind, text, scale)?;
    if value.unsigned_abs() < 10u128.pow(precision.into()) { Ok(value) } else { Err(does_not_fit(kind)) }
}

fn float(kind: &ColumnType, text: &[u8]) -> Result<f64, String> {
    let parsed = str::from_utf8(text).ok().and_then(|text| match kind {
        ColumnType::Float => text.parse::<f32>().ok().map(f64::from),
        _ => text.parse().ok(),
    });
    match parsed {
        // Infinity is taken only when it is spelled out.
        Some(value) if value.is_infinite() && text.iter().any(u8::is_ascii_digit) => Err(does_not_fit(kind)),
        Some(value) => Ok(value),
        None => Err(format!("is not a number, as {kind} needs")),
    }
}

//! Builds one Arrow column from its values, whatever format they came in.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float32Array, Float64Array, Int64Array,
    IntervalMonthDayNanoArray, LargeStringArray, ListArray, NullBufferBuilder, PrimitiveArray, StringArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_schemas::Datum;
use logmill_text::intervals::{Interval, Unit};
use logmill_text::json::{self, Hint, Token};
use logmill_text::numbers;
use logmill_text::timestamps::{self, Instant, WRITABLE_SECONDS};

use crate::{ColumnType, Conventions, map_array};

/// The first this many strings are used to estimate how much space the rest will need.
const SAMPLED_TEXTS: usize = 16;

enum Values {
    /// Booleans, integers, dates and times.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    Intervals(Vec<IntervalMonthDayNano>),
    Uuids(Vec<[u8; 16]>),
    /// Strings, JSON and bytes.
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

pub struct ColumnBuilder {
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
            ColumnType::Interval => Values::Intervals(Vec::with_capacity(rows)),
            ColumnType::Uuid => Values::Uuids(Vec::with_capacity(rows)),
            ColumnType::String | ColumnType::Json | ColumnType::Bytes => {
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

    /// How many value slots each row occupies, not counting the items of arrays and maps.
    pub fn width(&self) -> usize {
        if let Values::Row(fields) = &self.values { fields.iter().map(Self::width).sum() } else { 1 }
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
            Values::Intervals(values) => values.push(IntervalMonthDayNano::ZERO),
            Values::Uuids(values) => values.push([0; 16]),
            Values::Text { ends, bytes } => ends.push(bytes.len() as i32),
            Values::Repeated { ends, parts } => ends.push(parts[0].valid.len() as i32),
            Values::Row(fields) => fields.iter_mut().for_each(Self::push_null),
        }
        self.valid.append_null();
    }

    /// Adds a boolean, a whole number, a date, a time, or the digits of a decimal, as Arrow stores it. It must fit.
    #[inline]
    pub fn push_integer(&mut self, value: i128) {
        match &mut self.values {
            Values::Integers(values) => values.push(value as i64),
            Values::Decimals(values) => values.push(value),
            _ => unreachable!("{} holds no integers", self.kind),
        }
        self.valid.append_non_null();
    }

    #[inline]
    pub fn push_float(&mut self, value: f64) {
        let Values::Floats(values) = &mut self.values else { unreachable!("{} holds no floats", self.kind) };
        values.push(value);
        self.valid.append_non_null();
    }

    pub fn push_interval(&mut self, Interval { months, days, nanos }: Interval) {
        let Values::Intervals(values) = &mut self.values else { unreachable!("{} holds no intervals", self.kind) };
        values.push(IntervalMonthDayNano::new(months, days, nanos));
        self.valid.append_non_null();
    }

    /// Adds a string, JSON, UUID or BYTES value. The bytes must be valid for the column's type.
    #[inline]
    pub fn push_bytes(&mut self, value: &[u8]) {
        match (&mut self.values, value.first_chunk()) {
            (Values::Uuids(values), Some(uuid)) => values.push(*uuid),
            (Values::Text { ends, bytes }, _) => append_text(ends, bytes, value),
            _ => unreachable!("{} holds no such bytes", self.kind),
        }
        self.valid.append_non_null();
    }

    /// Adds a BYTES, UUID, INTERVAL or JSON value from its text encoding. Returns `None` if the text is invalid.
    #[inline(never)]
    fn push_encoded(&mut self, text: &[u8]) -> Option<()> {
        match self.kind {
            ColumnType::Bytes => self.push_bytes(&BASE64_STANDARD.decode(text).ok()?),
            ColumnType::Uuid => self.push_bytes(uuid::Uuid::try_parse_ascii(text).ok()?.as_bytes()),
            ColumnType::Interval => self.push_interval(Interval::parse(str::from_utf8(text).ok()?, Unit::SECOND)?),
            _ => {
                let mut compact = Vec::with_capacity(text.len());
                str::from_utf8(text).ok().and(Token::parse(text)).map(|_| json::write_compact(&mut compact, text))?;
                self.push_bytes(&compact);
            }
        }
        Some(())
    }

    /// Adds a binary value if it fits without conversion. If this returns false, the caller converts it through text.
    #[inline]
    pub fn push_binary(&mut self, datum: &Datum<'_>) -> bool {
        let kind = &self.kind;
        match (&mut self.values, datum) {
            (Values::Integers(values), datum) if let Some(value) = binary_integer(kind, datum) => values.push(value),
            (Values::Floats(values), Datum::Float(value)) => values.push((*value).into()),
            (Values::Floats(values), Datum::Double(value)) if *kind == ColumnType::Double => values.push(*value),
            (Values::Decimals(values), Datum::Decimal { unscaled, scale })
                if let ColumnType::Decimal { precision, scale: own } = *kind
                    && *scale == i32::from(own)
                    && Decimal128Type::is_valid_decimal_precision(*unscaled, precision) =>
            {
                values.push(*unscaled)
            }
            _ => return false,
        }
        self.valid.append_non_null();
        true
    }

    /// Adds a JSON value if its hint shows that it fits. If this returns false, the caller converts it in full.
    #[inline(always)]
    pub(crate) fn push_hinted(&mut self, text: &[u8], hint: Hint, conventions: &Conventions) -> bool {
        match (&mut self.values, hint, &self.kind) {
            (Values::Integers(values), Hint::Integer(value), ColumnType::BigInt) => values.push(value),
            (Values::Integers(values), Hint::Integer(value), kind) if fits(kind, value) => values.push(value),
            (Values::Text { ends, bytes }, Hint::Ascii, ColumnType::String) => append_text(ends, bytes, text),
            (Values::Integers(values), Hint::Ascii, ColumnType::Timestamp { digits })
                if let Some(instant) = timestamps::parse_usual(text, conventions)
                    && let Some(value) = timestamp(instant, *digits) =>
            {
                values.push(value)
            }
            _ => return false,
        }
        self.valid.append_non_null();
        true
    }

    /// Adds a value that arrived as text, in which a number may use the table's `decimal_separator`.
    #[inline]
    pub fn push_text(&mut self, text: &[u8], conventions: &Conventions) -> Result<(), String> {
        match conventions.decimal_separator {
            Some(separator) if self.kind.is_number() => self.push_grouped(text.trim_ascii(), separator, conventions),
            // Text such as `12.000` could mean 12 or 12,000, and both fit an integer column.
            None if let [b'1'..=b'9' | b'-', .., b'.', b'0', b'0', b'0'] = text
                && greatest(&self.kind).is_some()
                && numbers::ungrouped(text, b',').is_some() =>
            {
                Err("may be in groups of digits: set the table's decimal_separator to '.' or ','".to_owned())
            }
            _ => self.push(text, conventions),
        }
    }

    #[inline(never)]
    fn push_grouped(&mut self, text: &[u8], separator: u8, conventions: &Conventions) -> Result<(), String> {
        match numbers::ungrouped(text, separator) {
            Some(plain) => self.push(&plain, conventions),
            None if text.iter().all(|byte| !b".,".contains(byte)) => self.push(text, conventions),
            None => Err(format!("is not a number with decimal_separator = '{}'", char::from(separator))),
        }
    }

    /// Parses and adds a value. On failure it adds nothing, and returns what is wrong with the value.
    #[inline]
    pub fn push(&mut self, text: &[u8], conventions: &Conventions) -> Result<(), String> {
        let (kind, trimmed) = (&self.kind, text.trim_ascii());
        match &mut self.values {
            Values::Intervals(_) => {
                return self
                    .push_encoded(trimmed)
                    .ok_or_else(|| "is not an interval such as P1DT2H or 1 day 02:00:00".to_owned());
            }
            Values::Uuids(_) => return self.push_encoded(trimmed).ok_or_else(|| "is not a UUID".to_owned()),
            Values::Text { .. } if !matches!(kind, ColumnType::String) => {
                let problem = if *kind == ColumnType::Json { "is not JSON" } else { "is not base64, as BYTES must be" };
                return self.push_encoded(trimmed).ok_or_else(|| problem.to_owned());
            }
            Values::Integers(values) => values.push(integer(kind, trimmed, conventions)?),
            Values::Floats(values) => values.push(numbers::float(trimmed, *kind == ColumnType::Float, kind)?),
            Values::Decimals(values) => values.push(decimal(kind, trimmed)?),
            Values::Text { .. } if !text.is_ascii() && str::from_utf8(text).is_err() => {
                return Err("is not UTF-8".to_owned());
            }
            Values::Text { ends, bytes } => append_text(ends, bytes, text),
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
            Values::Intervals(values) => values.truncate(rows),
            Values::Uuids(values) => values.truncate(rows),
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
            (Values::Intervals(values), _) => Arc::new(IntervalMonthDayNanoArray::new(values.into(), nulls)),
            (Values::Uuids(values), _) => {
                Arc::new(FixedSizeBinaryArray::new(16, values.into_flattened().into(), nulls))
            }
            (Values::Text { ends, bytes }, DataType::Binary) => {
                Arc::new(BinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls))
            }
            (Values::Text { ends, bytes }, DataType::LargeUtf8) => {
                let ends = OffsetBuffer::new(ends.into_iter().map(i64::from).collect());
                Arc::new(LargeStringArray::new(ends, bytes.into(), nulls))
            }
            (Values::Text { ends, bytes }, _) => {
                Arc::new(StringArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls))
            }
            (Values::Repeated { ends, mut parts }, _) => {
                let (offsets, first) = (OffsetBuffer::new(ends.into()), parts.remove(0).finish());
                match parts.pop() {
                    Some(values) => map_array(offsets, first, values.finish(), nulls).expect("no key is NULL"),
                    None => {
                        let item = Field::new_list_field(first.data_type().clone(), true);
                        Arc::new(ListArray::new(item.into(), offsets, first, nulls))
                    }
                }
            }
            (Values::Row(fields), DataType::Struct(names)) => {
                Arc::new(StructArray::new(names, fields.into_iter().map(Self::finish).collect(), nulls))
            }
            (Values::Row(_), _) => unreachable!("only a ROW has fields"),
        }
    }
}

#[inline(always)]
fn append_text(ends: &mut Vec<i32>, bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.extend_from_slice(text);
    ends.push(bytes.len() as i32);
    if ends.len() == SAMPLED_TEXTS {
        bytes.reserve((bytes.len() * 5 / 4 * ends.capacity() / SAMPLED_TEXTS).min(1 << 20));
    }
}

/// Narrows the values to `data_type`. Each has already been checked to fit.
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

/// The maximum value of an integer type, or `None` for any other type.
#[inline]
fn greatest(kind: &ColumnType) -> Option<i64> {
    match kind {
        ColumnType::TinyInt => Some(i8::MAX.into()),
        ColumnType::SmallInt => Some(i16::MAX.into()),
        ColumnType::Int => Some(i32::MAX.into()),
        ColumnType::BigInt => Some(i64::MAX),
        _ => None,
    }
}

#[inline]
fn fits(kind: &ColumnType, value: i64) -> bool {
    greatest(kind).is_some_and(|max| (-max - 1..=max).contains(&value))
}

/// Converts an instant, truncating to `digits`. Each arm divides by a constant, which is several times faster.
#[inline]
fn timestamp((seconds, nanos): Instant, digits: u8) -> Option<i64> {
    let nanos = if matches!(digits, 3 | 6 | 9) { nanos } else { nanos - nanos % 10u32.pow(9 - u32::from(digits)) };
    let (units, fraction) = match digits {
        0..=3 => (1000, nanos / 1_000_000),
        4..=6 => (1_000_000, nanos / 1000),
        _ => (1_000_000_000, nanos),
    };
    (i128::from(seconds) * units + i128::from(fraction)).try_into().ok()
}

#[inline]
fn binary_integer(kind: &ColumnType, datum: &Datum<'_>) -> Option<i64> {
    match (kind, datum) {
        (_, Datum::Integer(value)) => fits(kind, *value).then_some(*value),
        (ColumnType::Boolean, Datum::Boolean(value)) => Some((*value).into()),
        (ColumnType::Date, Datum::Date(days)) => {
            WRITABLE_SECONDS.contains(&days.checked_mul(timestamps::SECONDS_PER_DAY)?).then_some(*days)
        }
        (ColumnType::Time, Datum::Time(nanos)) => Some(*nanos),
        (ColumnType::Timestamp { digits }, Datum::Instant(instant)) if WRITABLE_SECONDS.contains(&instant.0) => {
            timestamp(*instant, *digits)
        }
        _ => None,
    }
}

#[inline]
fn integer(kind: &ColumnType, text: &[u8], conventions: &Conventions) -> Result<i64, String> {
    let value = match kind {
        ColumnType::Boolean if text.eq_ignore_ascii_case(b"true") || matches!(text, b"1" | b"t" | b"T") => Some(1),
        ColumnType::Boolean if text.eq_ignore_ascii_case(b"false") || matches!(text, b"0" | b"f" | b"F") => Some(0),
        ColumnType::Boolean => return Err("is not true or false".to_owned()),
        ColumnType::Date => Some(timestamps::parse_date(text, conventions)?.into()),
        ColumnType::Time => Some(timestamps::parse_time_of_day(text)?),
        ColumnType::Timestamp { digits } => timestamp(timestamps::parse_instant(text, conventions)?, *digits),
        _ => match numbers::small_integer(text) {
            Some(value) => Some(value),
            None => numbers::exact(text, 0, kind)?.try_into().ok(),
        }
        .filter(|value| fits(kind, *value)),
    };
    value.ok_or_else(|| does_not_fit(kind))
}

fn decimal(kind: &ColumnType, text: &[u8]) -> Result<i128, String> {
    let ColumnType::Decimal { precision, scale } = *kind else { return Err(does_not_fit(kind)) };
    let value = numbers::exact(text, scale, kind)?;
    if Decimal128Type::is_valid_decimal_precision(value, precision) { Ok(value) } else { Err(does_not_fit(kind)) }
}

//! Encodes Arrow rows as JSON.

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_text::intervals::Interval;
use logmill_text::json::write_string;
use logmill_text::numbers::write_float;
use logmill_text::timestamps;

use crate::ColumnType;

/// The reason why a value cannot be written in a form that could be read back.
#[derive(Debug, PartialEq, Eq)]
pub struct Unwritable(pub &'static str);

const OUT_OF_YEARS: Unwritable = Unwritable("is outside the years 0 to 9999");

enum Values {
    Boolean(BooleanArray),
    Integer(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Decimal(Decimal128Array),
    String(StringArray),
    Json(LargeStringArray),
    Bytes(BinaryArray),
    Uuid(FixedSizeBinaryArray),
    Interval(IntervalMonthDayNanoArray),
    Date(Date32Array),
    Time(Time64NanosecondArray),
    Timestamp {
        values: Int64Array,
        units_per_second: i64,
    },
    /// An array, or a map if it has `keys`.
    Repeated {
        offsets: OffsetBuffer<i32>,
        keys: Option<Box<ColumnWriter>>,
        values: Box<ColumnWriter>,
    },
    /// Each field's JSON prefix (comma, name and colon) and its writer.
    Row(Vec<(Vec<u8>, ColumnWriter)>),
}

/// Writes the values of one column.
pub struct ColumnWriter {
    nulls: Option<arrow::buffer::NullBuffer>,
    values: Values,
}

impl ColumnWriter {
    /// Creates a writer. An Arrow type that no table column can have is written as a string, as Arrow displays it.
    pub fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        let strict = CastOptions { safe: false, ..Default::default() };
        let cast = |array: &dyn Array, to: &DataType| cast_with_options(array, to, &strict);
        let Some(kind) = ColumnType::holding(array.data_type()) else {
            let formatter = arrow::util::display::ArrayFormatter::try_new(array, &Default::default())?;
            let text = (0..array.len()).map(|row| formatter.value(row).try_to_string().map(Some));
            return Ok(Self { nulls: array.logical_nulls(), values: Values::String(text.collect::<Result<_, _>>()?) });
        };
        let array = cast(array, &kind.arrow())?;
        let integers = || cast(&array, &DataType::Int64).map(|array| array.as_primitive().clone());
        let inner = |array: &ArrayRef| Self::new(array).map(Box::new);
        let values = match &kind {
            ColumnType::Array(_) => {
                let list = array.as_list::<i32>();
                Values::Repeated { offsets: list.offsets().clone(), keys: None, values: inner(list.values())? }
            }
            ColumnType::Map(..) => {
                let map = array.as_map();
                let (keys, values) = (Some(inner(map.keys())?), inner(map.values())?);
                Values::Repeated { offsets: map.offsets().clone(), keys, values }
            }
            ColumnType::Row(fields) => {
                let names = fields.iter().map(|field| field.name.as_str());
                let fields = RowWriter::new(names.zip(array.as_struct().columns()))?.fields;
                Values::Row(fields.into_iter().map(|(_, prefix, field)| (prefix, field)).collect())
            }
            ColumnType::Boolean => Values::Boolean(array.as_boolean().clone()),
            ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt => {
                Values::Integer(integers()?)
            }
            ColumnType::Float => Values::Float(array.as_primitive().clone()),
            ColumnType::Double => Values::Double(array.as_primitive().clone()),
            ColumnType::Decimal { .. } => Values::Decimal(array.as_primitive().clone()),
            ColumnType::String => Values::String(array.as_string().clone()),
            ColumnType::Json => Values::Json(array.as_string().clone()),
            ColumnType::Bytes => Values::Bytes(array.as_binary().clone()),
            ColumnType::Uuid => Values::Uuid(array.as_fixed_size_binary().clone()),
            ColumnType::Interval => Values::Interval(array.as_primitive().clone()),
            ColumnType::Date => Values::Date(array.as_primitive().clone()),
            ColumnType::Time => Values::Time(array.as_primitive().clone()),
            ColumnType::Timestamp { .. } => {
                Values::Timestamp { values: integers()?, units_per_second: kind.units_per_second() }
            }
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Returns the raw value if the column is of type BYTES.
    pub fn bytes(&self, row: usize) -> Option<&[u8]> {
        if let Values::Bytes(values) = &self.values { Some(values.value(row)) } else { None }
    }

    /// Writes the text of a value that is not NULL, without quotes or escapes.
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Unwritable> {
        match &self.values {
            Values::Boolean(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Values::Integer(values) => out.extend_from_slice(itoa::Buffer::new().format(values.value(row)).as_bytes()),
            Values::Float(values) => write_float(out, values.value(row)),
            Values::Double(values) => write_float(out, values.value(row)),
            Values::Decimal(values) => {
                if !Decimal128Type::is_valid_decimal_precision(values.value(row), values.precision()) {
                    return Err(Unwritable("has more digits than its DECIMAL type holds"));
                }
                out.extend_from_slice(values.value_as_string(row).as_bytes());
            }
            Values::String(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Json(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Bytes(values) => out.extend_from_slice(BASE64_STANDARD.encode(values.value(row)).as_bytes()),
            Values::Uuid(values) => {
                let uuid = uuid::Uuid::from_slice(values.value(row)).map_err(|_| Unwritable("is not a UUID"))?;
                out.extend_from_slice(uuid.to_string().as_bytes());
            }
            Values::Interval(values) => {
                let IntervalMonthDayNano { months, days, nanoseconds: nanos } = values.value(row);
                out.extend_from_slice(Interval { months, days, nanos }.to_iso().as_bytes());
            }
            Values::Date(values) => timestamps::write_date(out, values.value(row).into()).ok_or(OUT_OF_YEARS)?,
            Values::Time(values) => timestamps::write_time_of_day(out, values.value(row)),
            Values::Timestamp { values, units_per_second } => {
                timestamps::write_instant(out, values.value(row), *units_per_second).ok_or(OUT_OF_YEARS)?;
            }
            Values::Repeated { offsets, keys, values } => {
                let ([opener, closer], first) = (if keys.is_some() { *b"{}" } else { *b"[]" }, offsets[row] as usize);
                out.push(opener);
                for item in first..offsets[row + 1] as usize {
                    out.extend((item > first).then_some(b','));
                    if let Some(keys) = keys {
                        let mut key = Vec::new();
                        keys.write_text(item, &mut key)?;
                        write_string(out, &String::from_utf8_lossy(&key));
                        out.push(b':');
                    }
                    values.write_json(item, out)?;
                }
                out.push(closer);
            }
            Values::Row(fields) => {
                out.push(b'{');
                for (prefix, field) in fields {
                    out.extend_from_slice(prefix);
                    field.write_json(row, out)?;
                }
                out.push(b'}');
            }
        }
        Ok(())
    }

    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Unwritable> {
        match &self.values {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Values::String(values) => write_string(out, values.value(row)),
            Values::Json(values) => super::embedded::write(values.value(row).as_bytes(), out),
            Values::Boolean(_) | Values::Integer(_) | Values::Decimal(_) => self.write_text(row, out)?,
            Values::Repeated { .. } | Values::Row(_) => self.write_text(row, out)?,
            // JSON has no number for NaN or infinity.
            Values::Float(values) if values.value(row).is_finite() => self.write_text(row, out)?,
            Values::Double(values) if values.value(row).is_finite() => self.write_text(row, out)?,
            _ => {
                out.push(b'"');
                self.write_text(row, out)?;
                out.push(b'"');
            }
        }
        Ok(())
    }
}

/// Writes rows as compact objects.
pub struct RowWriter<'a> {
    /// Each column's name, its JSON prefix (comma, name and colon) and its writer.
    fields: Vec<(&'a str, Vec<u8>, ColumnWriter)>,
}

impl<'a> RowWriter<'a> {
    pub fn new<'b>(columns: impl IntoIterator<Item = (&'a str, &'b ArrayRef)>) -> Result<Self, ArrowError> {
        let fields = columns.into_iter().enumerate().map(|(at, (name, array))| {
            let mut prefix = if at == 0 { Vec::new() } else { vec![b','] };
            write_string(&mut prefix, name);
            prefix.push(b':');
            Ok((name, prefix, ColumnWriter::new(array)?))
        });
        Ok(Self { fields: fields.collect::<Result<_, ArrowError>>()? })
    }

    /// Appends to `out`. On failure, says which column is at fault and why.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        out.push(b'{');
        for (name, prefix, column) in &self.fields {
            out.extend_from_slice(prefix);
            column.write_json(row, out).map_err(|Unwritable(why)| format!("`{name}` {why}"))?;
        }
        out.push(b'}');
        Ok(())
    }

    pub(crate) fn only_column(&self) -> Option<(&str, &ColumnWriter)> {
        if let [(name, _, column)] = &self.fields[..] { Some((name, column)) } else { None }
    }
}

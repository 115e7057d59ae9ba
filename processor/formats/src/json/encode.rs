//! Encodes Arrow rows as JSON.

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_schemas::PartNames;
use logmill_text::intervals::Interval;
use logmill_text::json::{is_plain, write_string};
use logmill_text::numbers::{write_decimal, write_float, write_integer};
use logmill_text::{append_first, timestamps};

use crate::ColumnType;

/// The reason why a value cannot be written in a form that could be read back.
#[derive(Debug, PartialEq, Eq)]
pub struct Unwritable(pub &'static str);

const OUT_OF_YEARS: Unwritable = Unwritable("is outside the years 0 to 9999");

pub(super) enum Values {
    Boolean(BooleanArray),
    Integer(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Decimal(Decimal128Array),
    String {
        values: StringArray,
        /// Whether no value needs an escape.
        is_plain: bool,
    },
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
    Row(Vec<Member>, PartNames),
}

impl Values {
    fn strings(values: StringArray) -> Self {
        let offsets = values.value_offsets();
        let is_plain = is_plain(&values.value_data()[offsets[0] as usize..offsets[values.len()] as usize]);
        Self::String { values, is_plain }
    }
}

/// A prefix up to this long is copied as one block.
const PREFIX_BLOCK_BYTES: usize = 32;

/// One field of an object.
pub(super) struct Member {
    /// The comma, the name and the colon, padded to `PREFIX_BLOCK_BYTES` if they are shorter.
    prefix: Vec<u8>,
    prefix_length: usize,
    column: ColumnWriter,
}

impl Member {
    fn new(at: usize, name: &str, array: &ArrayRef) -> Result<Self, ArrowError> {
        let mut prefix = Vec::with_capacity(PREFIX_BLOCK_BYTES);
        prefix.extend((at > 0).then_some(b','));
        write_string(&mut prefix, name);
        prefix.push(b':');
        let prefix_length = prefix.len();
        prefix.resize(prefix_length.max(PREFIX_BLOCK_BYTES), 0);
        Ok(Self { prefix, prefix_length, column: ColumnWriter::new(array)? })
    }
}

/// Appends one row as an object. On failure, gives the position of the member at fault.
fn write_object(members: &[Member], row: usize, out: &mut Vec<u8>) -> Result<(), (usize, Unwritable)> {
    out.push(b'{');
    for (at, Member { prefix, prefix_length, column }) in members.iter().enumerate() {
        match prefix.as_array::<PREFIX_BLOCK_BYTES>() {
            Some(block) => append_first(out, block, *prefix_length),
            None => out.extend_from_slice(prefix),
        }
        column.write_json_inline(row, out).map_err(|why| (at, why))?;
    }
    out.push(b'}');
    Ok(())
}

/// Writes the values of one column.
pub struct ColumnWriter {
    nulls: Option<arrow::buffer::NullBuffer>,
    pub(super) values: Values,
}

impl ColumnWriter {
    /// Creates a writer. An Arrow type that no table column can have is written as a string, as Arrow displays it.
    pub fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        let strict = CastOptions { safe: false, ..Default::default() };
        let cast = |array: &ArrayRef, to: &DataType| match array.data_type() == to {
            true => Ok(array.clone()),
            false => cast_with_options(array, to, &strict),
        };
        let Some(kind) = ColumnType::holding(array.data_type()) else {
            let formatter = arrow::util::display::ArrayFormatter::try_new(array, &Default::default())?;
            let text = (0..array.len()).map(|row| formatter.value(row).try_to_string().map(Some));
            return Ok(Self { nulls: array.logical_nulls(), values: Values::strings(text.collect::<Result<_, _>>()?) });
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
                Self::of_fields(names.zip(array.as_struct().columns()).collect())?.values
            }
            ColumnType::Boolean => Values::Boolean(array.as_boolean().clone()),
            ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt => {
                Values::Integer(integers()?)
            }
            ColumnType::Float => Values::Float(array.as_primitive().clone()),
            ColumnType::Double => Values::Double(array.as_primitive().clone()),
            ColumnType::Decimal { .. } => Values::Decimal(array.as_primitive().clone()),
            ColumnType::String => Values::strings(array.as_string().clone()),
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

    /// Creates a writer for a ROW that has these fields and is never NULL.
    pub(crate) fn of_fields(fields: Vec<(&str, &ArrayRef)>) -> Result<Self, ArrowError> {
        let names = PartNames::new(fields.iter().map(|(name, _)| (*name).to_owned()).collect());
        Ok(Self { nulls: None, values: Values::Row(RowWriter::new(fields)?.members, names) })
    }

    /// Returns the writer of an array's items, of a map's keys (0) or values (1), or of one field of a row.
    #[inline]
    pub(crate) fn part(&self, at: usize) -> &Self {
        match &self.values {
            Values::Row(members, _) => &members[at].column,
            Values::Repeated { keys: Some(keys), .. } if at == 0 => keys,
            Values::Repeated { values, .. } => values,
            _ => unreachable!("only a nested column has parts"),
        }
    }

    /// Whether the values are numbers that can have a decimal point.
    pub(crate) fn has_fractions(&self) -> bool {
        matches!(self.values, Values::Float(_) | Values::Double(_) | Values::Decimal(_))
    }

    #[inline]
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
            Values::Integer(values) => write_integer(out, values.value(row)),
            Values::Float(values) => write_float(out, values.value(row)),
            Values::Double(values) => write_float(out, values.value(row)),
            Values::Decimal(values) => {
                if !Decimal128Type::is_valid_decimal_precision(values.value(row), values.precision()) {
                    return Err(Unwritable("has more digits than its DECIMAL type holds"));
                }
                write_decimal(out, values.value(row), values.scale().into());
            }
            Values::String { values, .. } => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Json(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Bytes(values) => out.extend_from_slice(BASE64_STANDARD.encode(values.value(row)).as_bytes()),
            Values::Uuid(values) => {
                let uuid = uuid::Uuid::from_slice(values.value(row)).map_err(|_| Unwritable("is not a UUID"))?;
                out.extend_from_slice(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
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
            Values::Row(members, _) => write_object(members, row, out).map_err(|(_, why)| why)?,
        }
        Ok(())
    }

    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Unwritable> {
        self.write_json_inline(row, out)
    }

    #[inline(always)]
    fn write_json_inline(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Unwritable> {
        match &self.values {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Values::Integer(values) => write_integer(out, values.value(row)),
            Values::String { values, is_plain: false } => write_string(out, values.value(row)),
            Values::String { values, is_plain: true } => {
                out.push(b'"');
                out.extend_from_slice(values.value(row).as_bytes());
                out.push(b'"');
            }
            Values::Json(values) => super::embedded::write(values.value(row).as_bytes(), out),
            Values::Boolean(_) | Values::Decimal(_) => self.write_text(row, out)?,
            Values::Repeated { .. } | Values::Row(..) => self.write_text(row, out)?,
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
    names: Vec<&'a str>,
    members: Vec<Member>,
}

impl<'a> RowWriter<'a> {
    pub fn new<'b>(columns: impl IntoIterator<Item = (&'a str, &'b ArrayRef)>) -> Result<Self, ArrowError> {
        let named =
            columns.into_iter().enumerate().map(|(at, (name, array))| Ok((name, Member::new(at, name, array)?)));
        let (names, members) = named.collect::<Result<_, ArrowError>>()?;
        Ok(Self { names, members })
    }

    /// Appends to `out`. On failure, says which column is at fault and why.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        write_object(&self.members, row, out).map_err(|(at, Unwritable(why))| format!("`{}` {why}", self.names[at]))
    }

    pub(crate) fn only_column(&self) -> Option<(&str, &ColumnWriter)> {
        if let [member] = &self.members[..] { Some((self.names[0], &member.column)) } else { None }
    }
}

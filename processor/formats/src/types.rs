//! The types that a table's or a view's column can have.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnType {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Date,
    Time,
    /// An instant, with up to 9 fractional-second digits.
    Timestamp {
        digits: u8,
    },
    Array(Arc<ColumnType>),
    /// A map, whose key type must not be nested.
    Map(Arc<ColumnType>, Arc<ColumnType>),
    Row(Arc<[Column]>),
    Bytes,
    /// Text that is valid JSON, with no white space between its tokens.
    Json,
    Interval,
    Uuid,
}

fn map_entries(key: DataType, value: DataType) -> Fields {
    vec![Field::new("key", key, false), Field::new("value", value, true)].into()
}

fn map_field(entries: Fields) -> FieldRef {
    Arc::new(Field::new("entries", DataType::Struct(entries), false))
}

/// Builds a column of maps with the Arrow type that [`ColumnType::arrow`] gives.
pub fn map_array(
    offsets: OffsetBuffer<i32>,
    keys: ArrayRef,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let fields = map_entries(keys.data_type().clone(), values.data_type().clone());
    let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
    Ok(Arc::new(MapArray::try_new(map_field(fields), offsets, entries, nulls, false)?))
}

impl ColumnType {
    /// The limit on nesting. Types are walked recursively, including when a job's plan is read.
    pub const MAX_DEPTH: usize = 16;

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Row(_))
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// Whether this type, or any that is nested in it, passes the test.
    pub fn contains(&self, test: fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(item) => item.contains(test),
                Self::Map(key, value) => key.contains(test) || value.contains(test),
                Self::Row(fields) => fields.iter().any(|field| field.kind.contains(test)),
                _ => false,
            }
    }

    pub fn is_number(&self) -> bool {
        use ColumnType::*;
        matches!(self, TinyInt | SmallInt | Int | BigInt | Float | Double | Decimal { .. })
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Json => DataType::LargeUtf8,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Nanosecond),
            Self::Timestamp { digits: 0..=3 } => DataType::Timestamp(TimeUnit::Millisecond, None),
            Self::Timestamp { digits: 4..=6 } => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamp { .. } => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::Array(item) => DataType::new_list(item.arrow(), true),
            Self::Map(key, value) => DataType::Map(map_field(map_entries(key.arrow(), value.arrow())), false),
            Self::Row(fields) => {
                DataType::Struct(fields.iter().map(|field| Field::new(&field.name, field.kind.arrow(), true)).collect())
            }
        }
    }

    /// The column type that can hold values of this Arrow type, if there is one.
    pub fn holding(data_type: &DataType) -> Option<Self> {
        Self::holding_within(data_type, Self::MAX_DEPTH)
    }

    fn holding_within(data_type: &DataType, depth: usize) -> Option<Self> {
        let inner = |field: &FieldRef| Self::holding_within(field.data_type(), depth.checked_sub(1)?);
        Some(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int8 => Self::TinyInt,
            DataType::Int16 | DataType::UInt8 => Self::SmallInt,
            DataType::Int32 | DataType::UInt16 => Self::Int,
            DataType::Int64 | DataType::UInt32 => Self::BigInt,
            DataType::UInt64 => Self::Decimal { precision: 20, scale: 0 },
            DataType::Float16 | DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Decimal128(precision, scale) => {
                Self::Decimal { precision: *precision, scale: (*scale).try_into().ok()? }
            }
            DataType::Null | DataType::Utf8 | DataType::Utf8View => Self::String,
            DataType::LargeUtf8 => Self::Json,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Bytes,
            DataType::FixedSizeBinary(16) => Self::Uuid,
            DataType::Interval(_) | DataType::Duration(_) => Self::Interval,
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _) => Self::Timestamp { digits: 3 },
            DataType::Timestamp(TimeUnit::Microsecond, _) => Self::Timestamp { digits: 6 },
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Self::Timestamp { digits: 9 },
            DataType::Dictionary(_, values) => Self::holding_within(values, depth)?,
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Self::Array(inner(item)?.into())
            }
            DataType::Map(entries, _)
                if let DataType::Struct(parts) = entries.data_type()
                    && let [key, value] = &parts[..] =>
            {
                Self::Map(inner(key).filter(|key| !key.is_nested())?.into(), inner(value)?.into())
            }
            DataType::Struct(fields) if !fields.is_empty() => Self::Row(
                fields.iter().map(|field| Some(Column::new(field.name(), inner(field)?))).collect::<Option<_>>()?,
            ),
            _ => return None,
        })
    }

    /// How many of a timestamp's stored units make a second.
    pub fn units_per_second(&self) -> i64 {
        match self {
            Self::Timestamp { digits: 0..=3 } => 1_000,
            Self::Timestamp { digits: 4..=6 } => 1_000_000,
            _ => 1_000_000_000,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::Timestamp { digits } => write!(f, "TIMESTAMP({digits})"),
            Self::Array(item) => write!(f, "ARRAY<{item}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Row(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{} {}", field.name, field.kind)).collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
            plain => f.write_str(&format!("{plain:?}").to_uppercase()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    /// The column's name, as it was declared.
    pub name: String,
    pub kind: ColumnType,
    /// Whether the column is NOT NULL, so that a record without a value for it is refused.
    pub required: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, required: false }
    }

    pub fn schema(columns: &[Self]) -> SchemaRef {
        let field = |column: &Self| Field::new(&column.name, column.kind.arrow(), true);
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }
}

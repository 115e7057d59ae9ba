//! The stored types and constants of expressions. They use our own names, so an Arrow upgrade cannot change them.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use logmill_formats::ColumnType;
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::error::SqlResult;
use crate::functions::sql_cast;

const UNITS: [TimeUnit; 4] = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

const NAMED: [(&str, DataType); 30] = [
    ("null", DataType::Null),
    ("boolean", DataType::Boolean),
    ("i8", DataType::Int8),
    ("i16", DataType::Int16),
    ("i32", DataType::Int32),
    ("i64", DataType::Int64),
    ("u8", DataType::UInt8),
    ("u16", DataType::UInt16),
    ("u32", DataType::UInt32),
    ("u64", DataType::UInt64),
    ("f32", DataType::Float32),
    ("f64", DataType::Float64),
    ("text", DataType::Utf8),
    ("text view", DataType::Utf8View),
    ("large text", DataType::LargeUtf8),
    ("bytes", DataType::Binary),
    ("bytes view", DataType::BinaryView),
    ("large bytes", DataType::LargeBinary),
    ("uuid", DataType::FixedSizeBinary(16)),
    ("date", DataType::Date32),
    ("date ms", DataType::Date64),
    ("time s", DataType::Time32(TimeUnit::Second)),
    ("time ms", DataType::Time32(TimeUnit::Millisecond)),
    ("time us", DataType::Time64(TimeUnit::Microsecond)),
    ("time ns", DataType::Time64(TimeUnit::Nanosecond)),
    ("duration s", DataType::Duration(TimeUnit::Second)),
    ("duration ms", DataType::Duration(TimeUnit::Millisecond)),
    ("duration us", DataType::Duration(TimeUnit::Microsecond)),
    ("duration ns", DataType::Duration(TimeUnit::Nanosecond)),
    ("interval", DataType::Interval(IntervalUnit::MonthDayNano)),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Type {
    Named(String),
    Decimal { precision: u8, scale: i8 },
    Timestamp { digits: u8, zone: Option<String> },
    Nested(ColumnType),
}

impl Type {
    pub fn of(data_type: &DataType) -> Result<Self> {
        Ok(match data_type {
            DataType::Decimal128(precision, scale) => Self::Decimal { precision: *precision, scale: *scale },
            DataType::Timestamp(unit, zone) => {
                let digits = 3 * UNITS.iter().take_while(|known| *known != unit).count() as u8;
                Self::Timestamp { digits, zone: zone.as_deref().map(str::to_owned) }
            }
            nested if let Some(kind) = ColumnType::holding(nested).filter(ColumnType::is_nested) => Self::Nested(kind),
            other if let Some((name, _)) = NAMED.iter().find(|(_, known)| known == other) => {
                Self::Named((*name).to_owned())
            }
            other => return Err(Error::invalid(format!("a job cannot compute with the type {other}"))),
        })
    }

    pub fn arrow(&self) -> Result<DataType> {
        let known = match self {
            Self::Nested(kind) => Some(kind.arrow()),
            Self::Named(name) => NAMED.iter().find(|(known, _)| known == name).map(|(_, data_type)| data_type.clone()),
            Self::Decimal { precision, scale } => Some(DataType::Decimal128(*precision, *scale)),
            Self::Timestamp { digits, zone } => UNITS
                .get(usize::from(digits / 3))
                .map(|unit| DataType::Timestamp(*unit, zone.as_deref().map(Into::into))),
        };
        known.ok_or_else(|| Error::internal(format!("the plan has an unknown type, {self:?}")))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Constant {
    Null(Type),
    Interval {
        months: i32,
        days: i32,
        nanos: i64,
    },
    /// Text that casts to exactly the value.
    Text(String, Type),
    /// Like `Text`, for a value that only our SQL cast can parse.
    Written(String, ColumnType),
}

impl Constant {
    pub fn of(value: &ScalarValue) -> Result<Self> {
        let kind = Type::of(&value.data_type())?;
        let constant = match value {
            _ if value.is_null() => Some(Self::Null(kind)),
            ScalarValue::IntervalMonthDayNano(Some(interval)) => {
                Some(Self::Interval { months: interval.months, days: interval.days, nanos: interval.nanoseconds })
            }
            _ => value.cast_to(&DataType::Utf8).ok().map(|text| Self::Text(text.to_string(), kind)),
        };
        let written = || {
            let text = cast_constant(value, &ColumnType::String).ok()?.to_string();
            Some(Self::Written(text, ColumnType::holding(&value.data_type())?))
        };
        let is_exact = |constant: &Self| constant.scalar().is_ok_and(|back| back == *value);
        let exact = constant.filter(is_exact).or_else(|| written().filter(is_exact));
        exact.ok_or_else(|| Error::invalid(format!("a job cannot hold the constant {value}")))
    }

    pub fn scalar(&self) -> Result<ScalarValue> {
        match self {
            Self::Null(kind) => ScalarValue::try_new_null(&kind.arrow()?).sql(),
            Self::Interval { months, days, nanos } => Ok(ScalarValue::new_interval_mdn(*months, *days, *nanos)),
            Self::Text(text, kind) => ScalarValue::from(text.as_str()).cast_to(&kind.arrow()?).sql(),
            Self::Written(text, kind) => cast_constant(&text.as_str().into(), kind),
        }
    }
}

fn cast_constant(value: &ScalarValue, to: &ColumnType) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&sql_cast(&value.to_array().sql()?, to)?, 0).sql()
}

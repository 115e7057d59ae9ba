//! Values as keys and accumulators hold them. The encoding is ours, so no upgrade of Arrow can change stored state.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StringArray};
use arrow::datatypes::DataType;
use logmill_formats::ColumnType;
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::functions::strict_cast;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Value<'a> {
    Null,
    /// Also a boolean, a date, a time or a timestamp.
    Int(i64),
    Float(f64),
    /// Without its scale, which the plan has.
    Decimal(i128),
    Text(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Text(text) => Value::Text(text.into_owned().into()),
        }
    }

    /// NaN is the greatest number. Values of different kinds have no order.
    #[inline]
    pub fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Int(own), Value::Int(other)) => own.cmp(other),
            (Self::Float(own), Value::Float(other)) => own.total_cmp(other),
            (Self::Decimal(own), Value::Decimal(other)) => own.cmp(other),
            (Self::Text(own), Value::Text(other)) => own.cmp(other),
            _ => return None,
        })
    }

    /// Equal values have equal bytes, and no value's bytes begin another's.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |tag: u8, bytes: &[u8]| {
            out.push(tag);
            out.extend_from_slice(bytes);
        };
        match self {
            Self::Null => put(0, &[]),
            Self::Int(value) => put(1, &value.to_be_bytes()),
            // Adding zero turns -0.0 into 0.0.
            Self::Float(value) => put(2, &(value + 0.0).to_be_bytes()),
            Self::Decimal(value) => put(3, &value.to_be_bytes()),
            Self::Text(text) => {
                put(4, text.as_bytes());
                out.push(END_OF_TEXT);
            }
        }
    }

    /// Takes one encoded value from the front of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Result<Self> {
        fn fixed<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let mut take = || match bytes.split_off_first()? {
            0 => Some(Self::Null),
            1 => fixed(bytes).map(i64::from_be_bytes).map(Self::Int),
            2 => fixed(bytes).map(f64::from_be_bytes).map(Self::Float),
            3 => fixed(bytes).map(i128::from_be_bytes).map(Self::Decimal),
            4 => {
                let end = memchr::memchr(END_OF_TEXT, bytes)?;
                str::from_utf8(&bytes.split_off(..=end)?[..end]).ok().map(|text| Self::Text(text.into()))
            }
            _ => None,
        };
        take().ok_or_else(|| Error::internal("the job's state has a malformed value"))
    }
}

/// No UTF-8 text has this byte.
const END_OF_TEXT: u8 = 0xff;

/// A column, in the form that gives [`Value`]s.
pub(super) enum Values {
    Int(Int64Array),
    Float(Float64Array),
    Decimal(Decimal128Array),
    Text(StringArray),
}

impl Values {
    pub fn new(array: &ArrayRef, kind: &ColumnType) -> Result<Self> {
        let array = strict_cast(array, &kind.arrow())?;
        Ok(match kind {
            ColumnType::String => Self::Text(array.as_string().clone()),
            ColumnType::Decimal { .. } => Self::Decimal(array.as_primitive().clone()),
            ColumnType::Float | ColumnType::Double => {
                Self::Float(strict_cast(&array, &DataType::Float64)?.as_primitive().clone())
            }
            _ => Self::Int(strict_cast(&array, &DataType::Int64)?.as_primitive().clone()),
        })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value<'_> {
        let one_nan = |value: f64| if value.is_nan() { f64::NAN } else { value };
        match self {
            Self::Int(values) if values.is_valid(row) => Value::Int(values.value(row)),
            Self::Float(values) if values.is_valid(row) => Value::Float(one_nan(values.value(row))),
            Self::Decimal(values) if values.is_valid(row) => Value::Decimal(values.value(row)),
            Self::Text(values) if values.is_valid(row) => Value::Text(values.value(row).into()),
            _ => Value::Null,
        }
    }
}

pub(super) fn to_array(values: &[Value<'_>], kind: &ColumnType) -> Result<ArrayRef> {
    macro_rules! collect {
        ($array:ty, $variant:path, $value:ident => $item:expr) => {
            values.iter().map(|value| if let $variant($value) = value { Some($item) } else { None }).collect::<$array>()
        };
    }
    match kind {
        ColumnType::String => Ok(Arc::new(collect!(StringArray, Value::Text, text => text))),
        ColumnType::Decimal { .. } => {
            Ok(Arc::new(collect!(Decimal128Array, Value::Decimal, value => *value).with_data_type(kind.arrow())))
        }
        ColumnType::Float | ColumnType::Double => {
            strict_cast(&collect!(Float64Array, Value::Float, value => *value), &kind.arrow())
        }
        _ => strict_cast(&collect!(Int64Array, Value::Int, value => *value), &kind.arrow()),
    }
}

/// Turns encoded keys back into one array for each of their columns.
pub(super) fn key_arrays<'a>(keys: impl Iterator<Item = &'a [u8]>, kinds: &[ColumnType]) -> Result<Vec<ArrayRef>> {
    let mut columns = vec![Vec::new(); kinds.len()];
    for mut key in keys {
        for column in &mut columns {
            column.push(Value::decode(&mut key)?);
        }
    }
    columns.iter().zip(kinds).map(|(values, kind)| to_array(values, kind)).collect()
}

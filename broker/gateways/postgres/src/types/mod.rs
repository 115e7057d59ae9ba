//! PostgreSQL's types, and their values in text and in binary.

mod binary;
mod numeric;
mod parameters;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;

use logmill_engine::connection::{ResultColumn, SqlType, SqlValue};
use logmill_pg_catalog::{Oid, type_of};

pub(crate) use self::numeric::decimal_for;
pub(crate) use self::parameters::{MAX_TEXT_BYTES, read_value, too_much_text};
use crate::failure::{Failure, Outcome, state};

pub(crate) const TEXT: Oid = 25;
pub(crate) const UNKNOWN: Oid = 705;

/// PostgreSQL counts dates and instants from the year 2000.
const DAYS_BEFORE_2000: i32 = 10_957;
const NANOS_BEFORE_2000: i128 = DAYS_BEFORE_2000 as i128 * 86_400 * 1_000_000_000;

/// A way of encoding values. Several types can share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    /// A name in text and an id in binary, with the name of the type.
    Reference(&'static str),
    Float4,
    Float8,
    Numeric,
    Text,
    /// The one-byte type `"char"`.
    Char,
    Bytea,
    Json,
    Jsonb,
    Uuid,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    /// Numbers with spaces between them in text, and an array of this type in binary.
    Vector(Oid),
}

/// Each type's id, the id of its array, its size in bytes and its encoding.
const TYPES: &[(Oid, Option<Oid>, i16, Scalar)] = &[
    (16, Some(1000), 1, Scalar::Bool),
    (17, Some(1001), -1, Scalar::Bytea),
    (18, Some(1002), 1, Scalar::Char),
    (19, Some(1003), 64, Scalar::Text), // name
    (20, Some(1016), 8, Scalar::Int8),
    (21, Some(1005), 2, Scalar::Int2),
    (22, Some(1006), -1, Scalar::Vector(21)),
    (23, Some(1007), 4, Scalar::Int4),
    (24, Some(1008), 4, Scalar::Reference("regproc")),
    (TEXT, Some(1009), -1, Scalar::Text),
    (26, Some(1028), 4, Scalar::Oid),
    (28, Some(1011), 4, Scalar::Oid), // xid
    (30, Some(1013), -1, Scalar::Vector(26)),
    (114, Some(199), -1, Scalar::Json),
    (194, None, -1, Scalar::Text), // pg_node_tree
    (700, Some(1021), 4, Scalar::Float4),
    (701, Some(1022), 8, Scalar::Float8),
    (UNKNOWN, None, -2, Scalar::Text),
    (1042, Some(1014), -1, Scalar::Text), // bpchar
    (1043, Some(1015), -1, Scalar::Text), // varchar
    (1082, Some(1182), 4, Scalar::Date),
    (1083, Some(1183), 8, Scalar::Time),
    (1114, Some(1115), 8, Scalar::Timestamp),
    (1184, Some(1185), 8, Scalar::TimestampTz),
    (1186, Some(1187), 16, Scalar::Interval),
    (1700, Some(1231), -1, Scalar::Numeric),
    (2205, Some(2210), 4, Scalar::Reference("regclass")),
    (2206, Some(2211), 4, Scalar::Reference("regtype")),
    (2278, None, 4, Scalar::Text), // void
    (2950, Some(2951), 16, Scalar::Uuid),
    (3802, Some(3807), -1, Scalar::Jsonb),
    (4089, Some(4090), 4, Scalar::Reference("regnamespace")),
    (4096, Some(4097), 4, Scalar::Reference("regrole")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub oid: Oid,
    pub modifier: i32,
    pub size: i16,
    /// The encoding of a value, or of each element if this is an array.
    pub scalar: Scalar,
    /// The type of an array's elements.
    pub element: Option<Oid>,
}

impl Type {
    pub fn known(oid: Oid) -> Option<Self> {
        let &(own, _, size, scalar) = TYPES.iter().find(|(own, array, ..)| *own == oid || *array == Some(oid))?;
        let element = (own != oid).then_some(own);
        Some(Self { oid, modifier: -1, size: if element.is_some() { -1 } else { size }, scalar, element })
    }

    /// A type that is not listed is written as its text, in both formats.
    pub fn new(oid: Oid) -> Self {
        Self::known(oid).unwrap_or(Self { oid, modifier: -1, size: -1, scalar: Scalar::Text, element: None })
    }

    pub fn of(kind: &SqlType) -> Self {
        let (oid, modifier) = type_of(kind);
        Self { modifier, ..Self::new(oid) }
    }

    /// Returns the engine's type for a parameter. A decimal's digits are not known until it has a value.
    pub fn for_engine(self) -> SqlType {
        let scalar = match self.scalar {
            Scalar::Bool => SqlType::Boolean,
            Scalar::Int2 => SqlType::SmallInt,
            Scalar::Int4 => SqlType::Int,
            Scalar::Int8 | Scalar::Oid => SqlType::BigInt,
            Scalar::Float4 => SqlType::Float,
            Scalar::Float8 => SqlType::Double,
            Scalar::Numeric => decimal_for(""),
            Scalar::Text | Scalar::Char | Scalar::Reference(_) | Scalar::Vector(_) => SqlType::String,
            Scalar::Bytea => SqlType::Bytes,
            Scalar::Json | Scalar::Jsonb => SqlType::Json,
            Scalar::Uuid => SqlType::Uuid,
            Scalar::Date => SqlType::Date,
            Scalar::Time => SqlType::Time,
            Scalar::Timestamp | Scalar::TimestampTz => SqlType::Timestamp { digits: 6 },
            Scalar::Interval => SqlType::Interval,
        };
        if self.element.is_some() { SqlType::Array(Box::new(scalar)) } else { scalar }
    }

    fn of_elements(self) -> Self {
        Self { oid: self.element.unwrap_or(self.oid), element: None, ..self }
    }

    /// Converts a value of a neighbouring type to the variant that this type is written from.
    fn coerce(self, value: &SqlValue) -> Cow<'_, SqlValue> {
        let as_double = |unscaled: i128, scale: u8| format!("{unscaled}e-{scale}").parse().unwrap_or(f64::NAN);
        Cow::Owned(match (self.scalar, value) {
            (Scalar::Numeric, SqlValue::Integer(it)) => SqlValue::Decimal { unscaled: (*it).into(), scale: 0 },
            (Scalar::Float4, SqlValue::Integer(it)) => SqlValue::Float(*it as f32),
            (Scalar::Float4, SqlValue::Double(it)) => SqlValue::Float(*it as f32),
            (Scalar::Float4, SqlValue::Decimal { unscaled, scale }) => {
                SqlValue::Float(as_double(*unscaled, *scale) as f32)
            }
            (Scalar::Float8, SqlValue::Integer(it)) => SqlValue::Double(*it as f64),
            (Scalar::Float8, SqlValue::Float(it)) => SqlValue::Double((*it).into()),
            (Scalar::Float8, SqlValue::Decimal { unscaled, scale }) => SqlValue::Double(as_double(*unscaled, *scale)),
            (Scalar::Int2 | Scalar::Int4 | Scalar::Int8, SqlValue::Decimal { unscaled, scale: 0 }) => {
                let Ok(integer) = i64::try_from(*unscaled) else { return Cow::Borrowed(value) };
                SqlValue::Integer(integer)
            }
            (Scalar::Timestamp | Scalar::TimestampTz, SqlValue::Date(days)) => {
                SqlValue::Timestamp(i128::from(*days) * 86_400 * 1_000_000_000)
            }
            _ => return Cow::Borrowed(value),
        })
    }

    /// Appends a value that is not NULL.
    pub fn write(self, out: &mut Vec<u8>, value: &SqlValue, format: Format) -> Outcome {
        match format {
            Format::Text => text::write(out, self, value, 1000),
            Format::ExactText => text::write(out, self, value, 1),
            Format::Binary => binary::write(out, self, value),
        }
    }

    /// Appends a value after its length, as a row or a binary array holds it.
    pub fn write_field(self, out: &mut Vec<u8>, value: &SqlValue, format: Format) -> Outcome {
        let start = out.len();
        out.extend_from_slice(&(-1i32).to_be_bytes());
        if !matches!(value, SqlValue::Null) {
            self.write(out, value, format)?;
            let length = (out.len() - start - 4) as u32;
            out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }

    fn mismatch(self) -> Failure {
        Failure::new(state::DATATYPE_MISMATCH, format!("a value cannot be written as the type with id {}", self.oid))
            .with_hint("prepare the statement again, or cast the column to text")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// Times are cut to microseconds, since drivers can read no more.
    Text,
    /// Times keep their nanoseconds, so that COPY loses nothing.
    ExactText,
    Binary,
}

impl Format {
    /// Returns the format of one column. No codes mean text, and a single code applies to every column.
    pub fn at(codes: &[i16], column: usize) -> Self {
        if codes.get(column).or(codes.first()) == Some(&1) { Self::Binary } else { Self::Text }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    pub kind: Type,
}

impl From<&ResultColumn> for Column {
    fn from(column: &ResultColumn) -> Self {
        Self { name: column.name.clone(), kind: Type::of(&column.kind) }
    }
}

fn time_out_of_range() -> Failure {
    Failure::new(state::DATETIME_FIELD_OVERFLOW, "a date, a time or an interval is out of range")
}

//! The parameters of a function, and how well an argument fits one.

use logmill_formats::ColumnType;

use crate::Decimal;

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    /// Accepts this type in any size, or a type that SQL converts to it implicitly.
    Of(ColumnType),
    /// Text that says what the function does, such as a pattern, a unit or a zone.
    Setting,
    Any,
    AnyMap,
    /// A `T` parameter. All `T` arguments of a call, and the elements of its `T[]` arguments, are cast to one type.
    Element,
    Elements,
}

/// The type that has this name in a signature.
pub(crate) fn type_named(name: &str) -> Option<ColumnType> {
    Some(match name {
        "boolean" => ColumnType::Boolean,
        "int" => ColumnType::Int,
        "bigint" => ColumnType::BigInt,
        "decimal" => Decimal::whole(0).kind(),
        "decimal(19)" => ColumnType::Decimal { precision: 19, scale: 0 },
        "decimal(38)" => ColumnType::Decimal { precision: 38, scale: 0 },
        "float" => ColumnType::Float,
        "double" => ColumnType::Double,
        "string" => ColumnType::String,
        "json" => ColumnType::Json,
        "bytes" => ColumnType::Bytes,
        "uuid" => ColumnType::Uuid,
        "date" => ColumnType::Date,
        "time" => ColumnType::Time,
        "timestamp" => ColumnType::Timestamp { digits: 6 },
        "timestamp(3)" => ColumnType::Timestamp { digits: 3 },
        "interval" => ColumnType::Interval,
        _ => ColumnType::Array(type_named(name.strip_suffix("[]")?)?.into()),
    })
}

impl Parameter {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pattern" | "unit" | "zone" | "path" | "format" | "flags" => Self::Setting,
            "any" => Self::Any,
            "map" => Self::AnyMap,
            "T" => Self::Element,
            "T[]" => Self::Elements,
            "int" => Self::Of(ColumnType::BigInt),
            _ => Self::Of(type_named(name)?),
        })
    }

    /// Returns the conversion cost of an argument of this type, or `None` if it needs an explicit cast.
    pub(crate) fn cost(&self, given: &ColumnType) -> Option<u32> {
        use ColumnType::*;
        let wanted = match self {
            Self::Of(wanted) => wanted,
            Self::Setting => &String,
            Self::Any | Self::Element => return Some(1),
            Self::Elements => return matches!(given, Array(_)).then_some(0),
            Self::AnyMap => return matches!(given, Map(..)).then_some(0),
        };
        match (given, wanted) {
            (Decimal { .. }, Decimal { .. }) | (Timestamp { .. }, Timestamp { .. }) => Some(0),
            (_, BigInt) if given.is_integer() => Some(0),
            (_, Decimal { .. }) if given.is_integer() => Some(1),
            (Float, Double) | (Date, Timestamp { .. }) | (Time, Interval) | (String, Json) => Some(1),
            (_, Double) if given != wanted && given.is_number() => Some(2),
            (Decimal { scale: 0, .. }, BigInt) => Some(5),
            _ => (given == wanted).then_some(0),
        }
    }

    /// Like `cost`, for an untyped string literal or NULL. It prefers text, and then another argument's type.
    pub(crate) fn cost_of_literal<'a>(&self, mut others: impl Iterator<Item = &'a ColumnType>) -> u32 {
        match self {
            Self::Setting | Self::Of(ColumnType::String) => 0,
            Self::Of(_) | Self::Elements if others.any(|other| self.cost(other) == Some(0)) => 1,
            _ => 3,
        }
    }
}

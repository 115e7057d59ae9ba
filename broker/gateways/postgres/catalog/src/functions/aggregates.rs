//! Aggregate functions.

use logmill_types::Result;

use crate::Oid;
use crate::error::bad_value;
use crate::types::*;
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum AggregateKind {
    Count,
    Sum,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    ArrayAgg,
    StringAgg,
}

impl AggregateKind {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "count" => Self::Count,
            "sum" => Self::Sum,
            "min" => Self::Min,
            "max" => Self::Max,
            "bool_and" | "every" => Self::BoolAnd,
            "bool_or" => Self::BoolOr,
            "array_agg" => Self::ArrayAgg,
            "string_agg" => Self::StringAgg,
            _ => return None,
        })
    }

    /// Returns the type of the result, or `None` if the arguments do not fit.
    pub fn result(self, arguments: &[Oid]) -> Option<Oid> {
        match (self, arguments) {
            (Self::Count, [_]) | (Self::Sum, [INT2 | INT4]) => Some(INT8),
            (Self::Sum, [INT8 | NUMERIC]) => Some(NUMERIC),
            (Self::Min | Self::Max, &[kind]) => Some(if is_string(kind) { TEXT } else { kind }),
            (Self::BoolAnd | Self::BoolOr, [BOOL]) => Some(BOOL),
            (Self::ArrayAgg, &[kind]) => array_of(kind),
            (Self::StringAgg, &[value, separator]) if is_string(value) && is_string(separator) => Some(TEXT),
            _ => None,
        }
    }

    /// Computes the result from each row's arguments.
    pub fn apply(self, rows: &[Vec<Value>]) -> Result<Value> {
        let present = rows.iter().filter(|row| !row[0].is_null());
        let values = present.clone().map(|row| &row[0]);
        Ok(match self {
            Self::Count => values.count().into(),
            Self::ArrayAgg if !rows.is_empty() => Value::array(rows.iter().map(|row| row[0].clone())),
            Self::Min | Self::BoolAnd => values.min().cloned().into(),
            Self::Max | Self::BoolOr => values.max().cloned().into(),
            Self::Sum if values.clone().next().is_some() => {
                let sum = values.filter_map(Value::integer).try_fold(0, i64::checked_add);
                sum.ok_or_else(|| bad_value("a sum is out of range"))?.into()
            }
            Self::StringAgg if values.clone().next().is_some() => {
                let pieces = present.flat_map(|row| [&row[1], &row[0]]).skip(1);
                pieces.filter_map(Value::text).collect::<String>().into()
            }
            Self::ArrayAgg | Self::Sum | Self::StringAgg => Value::Null,
        })
    }
}

//! Derives a table's columns from a registry schema.

use std::collections::BTreeSet;

use logmill_schemas::Shape;
use logmill_types::names::fold_case;

use crate::{Column, ColumnType};

/// Every column is nullable, since a later version may drop its field. A non-record schema gives one, `lone_name`.
pub fn columns_of(shape: &Shape, lone_name: &str) -> Result<Vec<Column>, String> {
    let Shape::Row(fields) = shape else { return Ok(vec![Column::new(lone_name, kind(shape)?)]) };
    let mut names = BTreeSet::new();
    let column = |(name, shape): &(String, Shape)| match names.insert(fold_case(name)) {
        true => Ok(Column::new(name, kind(shape)?)),
        false => Err(format!("it has `{name}` in two letter cases")),
    };
    fields.iter().map(column).collect()
}

fn kind(shape: &Shape) -> Result<ColumnType, String> {
    Ok(match shape {
        Shape::Boolean => ColumnType::Boolean,
        Shape::Int => ColumnType::Int,
        Shape::BigInt => ColumnType::BigInt,
        Shape::Float => ColumnType::Float,
        Shape::Double => ColumnType::Double,
        &Shape::Decimal { precision, scale } => ColumnType::Decimal { precision, scale },
        Shape::String => ColumnType::String,
        Shape::Date => ColumnType::Date,
        Shape::Time => ColumnType::Time,
        &Shape::Timestamp { digits } => ColumnType::Timestamp { digits },
        Shape::Array(item) => ColumnType::Array(kind(item)?.into()),
        Shape::Map(key, value) => ColumnType::Map(kind(key)?.into(), kind(value)?.into()),
        Shape::Row(_) => ColumnType::Row(columns_of(shape, "")?.into()),
    })
}

//! The types that a query's values have in rows and in topics.

use arrow::datatypes::DataType;
use logmill_formats::ColumnType;
use logmill_types::{Error, Result};

/// The type that holds an expression's values in a topic or in state.
pub(super) fn storable(name: &str, data_type: &DataType) -> Result<ColumnType> {
    ColumnType::holding(data_type).ok_or_else(|| {
        Error::invalid(format!("`{name}` has the type {data_type}, which a topic cannot hold"))
            .with_help("CAST it to a number or a string")
    })
}

/// Whether different values are still different after the cast, as those of a key must be.
pub(super) fn keeps_values_apart(from: &ColumnType, to: &ColumnType) -> bool {
    match (from, to) {
        (ColumnType::Timestamp { digits: from }, ColumnType::Timestamp { digits: to }) => from <= to,
        (ColumnType::Float, ColumnType::Double) => true,
        (_, ColumnType::Float | ColumnType::Double) => from == to,
        _ => true,
    }
}

//! Converts between the engine's types and columns, and the types and values that a client sees.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use logmill_engine::connection::{ResultColumn, SqlType, SqlValue, TextValue};
use logmill_expressions::{Value, values_of};
use logmill_formats::{Column, ColumnType, KeyWriter};
use logmill_types::{Error, Result};

use crate::error::SqlResult;
use crate::functions::{sql_cast, strict_cast};

pub(super) fn sql_type(kind: &ColumnType) -> SqlType {
    match kind {
        ColumnType::Boolean => SqlType::Boolean,
        ColumnType::TinyInt | ColumnType::SmallInt => SqlType::SmallInt,
        ColumnType::Int => SqlType::Int,
        ColumnType::BigInt => SqlType::BigInt,
        ColumnType::Float => SqlType::Float,
        ColumnType::Double => SqlType::Double,
        &ColumnType::Decimal { precision, scale } => SqlType::Decimal { precision, scale },
        ColumnType::String => SqlType::String,
        ColumnType::Bytes => SqlType::Bytes,
        ColumnType::Uuid => SqlType::Uuid,
        ColumnType::Date => SqlType::Date,
        ColumnType::Time => SqlType::Time,
        &ColumnType::Timestamp { digits } => SqlType::Timestamp { digits },
        ColumnType::Interval => SqlType::Interval,
        ColumnType::Array(item) if !item.is_nested() => SqlType::Array(sql_type(item).into()),
        ColumnType::Json | ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Row(_) => SqlType::Json,
    }
}

pub(super) fn column_type(kind: &SqlType) -> ColumnType {
    match kind {
        SqlType::Boolean => ColumnType::Boolean,
        SqlType::SmallInt => ColumnType::SmallInt,
        SqlType::Int => ColumnType::Int,
        SqlType::BigInt => ColumnType::BigInt,
        SqlType::Float => ColumnType::Float,
        SqlType::Double => ColumnType::Double,
        &SqlType::Decimal { precision, scale } => ColumnType::Decimal { precision, scale },
        SqlType::String => ColumnType::String,
        SqlType::Bytes => ColumnType::Bytes,
        SqlType::Json => ColumnType::Json,
        SqlType::Uuid => ColumnType::Uuid,
        SqlType::Date => ColumnType::Date,
        SqlType::Time => ColumnType::Time,
        &SqlType::Timestamp { digits } => ColumnType::Timestamp { digits },
        SqlType::Interval => ColumnType::Interval,
        SqlType::Array(item) => ColumnType::Array(column_type(item).into()),
    }
}

pub(super) fn result_columns(columns: &[Column]) -> Vec<ResultColumn> {
    columns.iter().map(|column| ResultColumn { name: column.name.clone(), kind: sql_type(&column.kind) }).collect()
}

fn sql_value(value: Value<'_>) -> SqlValue {
    match value {
        Value::Boolean(value) => SqlValue::Boolean(value),
        Value::Integer(value) => SqlValue::Integer(value),
        Value::Float(value) => SqlValue::Float(value),
        Value::Double(value) => SqlValue::Double(value),
        Value::Decimal(value) => SqlValue::Decimal { unscaled: value.unscaled, scale: value.scale },
        Value::Text(text) | Value::Json(text) => SqlValue::Text(text.into_owned()),
        Value::Bytes(bytes) => SqlValue::Bytes(bytes.into_owned()),
        Value::Uuid(bytes) => SqlValue::Uuid(bytes),
        Value::Date(days) => SqlValue::Date(days),
        Value::Time(nanos) => SqlValue::Time(nanos),
        Value::Timestamp(nanos) => SqlValue::Timestamp(nanos),
        Value::Interval(it) => SqlValue::Interval { months: it.months, days: it.days, nanos: it.nanos },
        Value::Array(items) => SqlValue::Array(items.into_iter().map(sql_value).collect()),
        // Maps and rows are written as JSON before they come here.
        Value::Null | Value::Map(_) | Value::Row(..) => SqlValue::Null,
    }
}

/// Returns the rows of `arrays`, which have the types of `columns`.
pub(super) fn rows_of<'a>(
    arrays: impl IntoIterator<Item = (&'a ArrayRef, &'a Column)>,
    count: usize,
) -> Result<Vec<Vec<SqlValue>>> {
    let mut rows = vec![Vec::new(); count];
    for (array, Column { name, kind, .. }) in arrays {
        let plain = kind.arrow();
        let array = if *array.data_type() == plain { array.clone() } else { strict_cast(array, &plain)? };
        if !kind.is_nested() || sql_type(kind) != SqlType::Json {
            let value = values_of(&array, kind);
            rows.iter_mut().enumerate().for_each(|(at, row)| row.push(sql_value(value(at))));
            continue;
        }
        // The text of a nested value is its JSON.
        let writer = KeyWriter::new([(name.as_str(), &array)]).sql()?;
        for (at, row) in rows.iter_mut().enumerate() {
            let mut json = Vec::new();
            writer.write(at, &mut json).map_err(Error::invalid)?;
            let text = String::from_utf8(json).ok().filter(|_| array.is_valid(at));
            row.push(text.map_or(SqlValue::Null, SqlValue::Text));
        }
    }
    Ok(rows)
}

/// Reads rows in PostgreSQL's text form. Times and decimals stay text, which the table then reads as it does in INSERT.
pub(super) fn batch_of_texts(rows: &[Vec<TextValue>], columns: &[Column]) -> Result<RecordBatch> {
    if rows.iter().any(|row| row.len() != columns.len()) {
        return Err(Error::invalid(format!("each row must have {} values", columns.len())));
    }
    let array = |(at, column): (usize, &Column)| {
        let texts: ArrayRef = Arc::new(rows.iter().map(|row| row[at].as_deref()).collect::<StringArray>());
        let values = match column_type(&sql_type(&column.kind)) {
            ColumnType::String | ColumnType::Decimal { .. } | ColumnType::Date | ColumnType::Timestamp { .. } => texts,
            kind => sql_cast(&texts, &kind).map_err(|error| error.context(format!("column `{}`", column.name)))?,
        };
        Ok((column.name.clone(), values))
    };
    RecordBatch::try_from_iter(columns.iter().enumerate().map(array).collect::<Result<Vec<_>>>()?).sql()
}

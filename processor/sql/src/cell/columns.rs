//! Arrow's columns to cells, and back.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use logmill_formats::json::RowWriter;
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;

use crate::cell::{self, NULL};
use crate::error::SqlResult;
use crate::functions::{sql_cast, strict_cast};

pub(crate) struct CellWriter {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Int(Int64Array),
    Float(Float64Array),
    Decimal(Decimal128Array),
    Text(StringArray),
    /// An array has one part, and a map has its keys and its values.
    Repeated(OffsetBuffer<i32>, Vec<CellWriter>),
    Row(Vec<CellWriter>),
}

impl CellWriter {
    pub fn new(array: &ArrayRef, kind: &ColumnType) -> Result<Self> {
        let array = strict_cast(array, &kind.arrow())?;
        let values = match kind {
            ColumnType::String => Values::Text(array.as_string().clone()),
            ColumnType::Json => Values::Text(strict_cast(&array, &DataType::Utf8)?.as_string().clone()),
            // Hex digits sort as the bytes do.
            ColumnType::Bytes | ColumnType::Uuid => {
                Self::new(&sql_cast(&array, &ColumnType::String)?, &ColumnType::String)?.values
            }
            ColumnType::Interval => {
                let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
                let part = |part: fn(IntervalMonthDayNano) -> i64| Self {
                    nulls: None,
                    values: Values::Int(intervals.unary(part)),
                };
                Values::Row(vec![part(|it| it.months.into()), part(|it| it.days.into()), part(|it| it.nanoseconds)])
            }
            ColumnType::Decimal { .. } => Values::Decimal(array.as_primitive().clone()),
            ColumnType::Float | ColumnType::Double => {
                Values::Float(strict_cast(&array, &DataType::Float64)?.as_primitive().clone())
            }
            ColumnType::Array(item) => {
                let list = array.as_list::<i32>();
                Values::Repeated(list.offsets().clone(), vec![Self::new(list.values(), item)?])
            }
            ColumnType::Map(key, value) => {
                let map = array.as_map();
                let parts = vec![Self::new(map.keys(), key)?, Self::new(map.values(), value)?];
                Values::Repeated(map.offsets().clone(), parts)
            }
            ColumnType::Row(fields) => Values::Row(Self::all(array.as_struct().columns(), fields.iter())?),
            _ => Values::Int(strict_cast(&array, &DataType::Int64)?.as_primitive().clone()),
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    pub fn all<'a>(arrays: &[ArrayRef], columns: impl IntoIterator<Item = &'a Column>) -> Result<Vec<Self>> {
        arrays.iter().zip(columns).map(|(array, column)| Self::new(array, &column.kind)).collect()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub fn is_true(&self, row: usize) -> bool {
        !self.is_null(row) && self.wide(row) != 0
    }

    /// The value of a whole number, a decimal, a boolean or a time that is not NULL.
    #[inline]
    pub fn wide(&self, row: usize) -> i128 {
        match &self.values {
            Values::Int(values) => values.value(row).into(),
            Values::Decimal(values) => values.value(row),
            _ => 0,
        }
    }

    /// The value of a floating-point number that is not NULL.
    #[inline]
    pub fn float(&self, row: usize) -> f64 {
        if let Values::Float(values) = &self.values { values.value(row) } else { 0.0 }
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            _ if self.is_null(row) => out.extend_from_slice(NULL),
            Values::Int(values) => cell::put_int(out, values.value(row)),
            Values::Float(values) => cell::put_float(out, values.value(row)),
            Values::Decimal(values) => cell::put_int(out, values.value(row)),
            Values::Text(values) => cell::put_text(out, values.value(row).as_bytes()),
            Values::Repeated(offsets, parts) => {
                write_nested(parts, offsets[row] as usize..offsets[row + 1] as usize, out)
            }
            Values::Row(fields) => write_nested(fields, row..row + 1, out),
        }
    }
}

fn write_nested(parts: &[CellWriter], rows: std::ops::Range<usize>, out: &mut Vec<u8>) {
    cell::put_nested(out, |out| rows.for_each(|row| parts.iter().for_each(|part| part.write(row, out))));
}

/// The columns at `wanted`, which is in order, of rows that have the columns `over`.
pub(crate) fn to_arrays(rows: &[&[u8]], over: &[Column], wanted: &[usize]) -> Result<Vec<ArrayRef>> {
    let mut columns: Vec<_> = wanted.iter().map(|_| Vec::with_capacity(rows.len())).collect();
    for row in rows {
        let (mut cells, mut next) = (cell::cells(row), 0);
        for (at, column) in wanted.iter().zip(&mut columns) {
            column.push(cells.nth(at - next).unwrap_or(NULL));
            next = at + 1;
        }
    }
    columns.iter().zip(wanted).map(|(cells, at)| to_array(cells, &over[*at].kind)).collect()
}

pub(crate) fn to_all_arrays(rows: &[&[u8]], columns: &[Column]) -> Result<Vec<ArrayRef>> {
    to_arrays(rows, columns, &Vec::from_iter(0..columns.len()))
}

fn to_array(cells: &[&[u8]], kind: &ColumnType) -> Result<ArrayRef> {
    let nulls = cells.contains(&NULL).then(|| cells.iter().map(|cell| *cell != NULL).collect::<NullBuffer>());
    let items = || cells.iter().flat_map(|cell| cell::cells(cell::inside(cell)));
    let offsets = |parts: usize| {
        OffsetBuffer::from_lengths(cells.iter().map(|cell| cell::cells(cell::inside(cell)).count() / parts))
    };
    Ok(match (kind, kind.arrow()) {
        (ColumnType::String, _) => {
            let ends = OffsetBuffer::from_lengths(cells.iter().map(|cell| cell::inside(cell).len()));
            let mut bytes = Vec::with_capacity(ends[cells.len()] as usize);
            cells.iter().for_each(|cell| bytes.extend(cell::text(cell)));
            Arc::new(StringArray::try_new(ends, bytes.into(), nulls).sql()?)
        }
        (ColumnType::Json, exact) => strict_cast(&to_array(cells, &ColumnType::String)?, &exact)?,
        (ColumnType::Bytes | ColumnType::Uuid, _) => sql_cast(&to_array(cells, &ColumnType::String)?, kind)?,
        (ColumnType::Interval, _) => {
            let interval = |cell: &&[u8]| {
                let [months, days, nanos] = [0, 1, 2].map(|at| cell::int(cell::nth(cell::inside(cell), at)));
                IntervalMonthDayNano::new(months as i32, days as i32, nanos)
            };
            Arc::new(IntervalMonthDayNanoArray::new(cells.iter().map(interval).collect(), nulls))
        }
        (ColumnType::Decimal { .. }, exact) => Arc::new(
            Decimal128Array::new(cells.iter().map(|cell| cell::wide(cell)).collect(), nulls).with_data_type(exact),
        ),
        (ColumnType::Float | ColumnType::Double, exact) => {
            let values = cells.iter().map(|cell| if *cell == NULL { 0.0 } else { cell::float(cell) });
            strict_cast(&Float64Array::new(values.collect(), nulls), &exact)?
        }
        (ColumnType::Array(item), DataType::List(field)) => {
            let values = to_array(&items().collect::<Vec<_>>(), item)?;
            Arc::new(ListArray::try_new(field, offsets(1), values, nulls).sql()?)
        }
        (ColumnType::Map(key, value), _) => {
            let part = |first, kind| to_array(&items().skip(first).step_by(2).collect::<Vec<_>>(), kind);
            logmill_formats::map_array(offsets(2), part(0, key)?, part(1, value)?, nulls).sql()?
        }
        (ColumnType::Row(columns), DataType::Struct(fields)) => {
            let rows: Vec<_> = cells.iter().map(|cell| cell::inside(cell)).collect();
            Arc::new(StructArray::try_new(fields, to_all_arrays(&rows, columns)?, nulls).sql()?)
        }
        (_, exact) => strict_cast(&Int64Array::new(cells.iter().map(|cell| cell::int(cell)).collect(), nulls), &exact)?,
    })
}

/// A row as JSON, for a person to read. Columns that are NULL are left out, since most such are not used.
pub(crate) fn show(row: &[u8], columns: &[Column]) -> Result<Vec<u8>> {
    let shown: Vec<_> = (0..columns.len()).filter(|at| cell::nth(row, *at) != NULL).collect();
    let (arrays, mut object) = (to_arrays(&[row], columns, &shown)?, Vec::new());
    let writer = RowWriter::new(shown.iter().map(|at| columns[*at].name.as_str()).zip(&arrays)).sql()?;
    Ok(writer.write(0, &mut object).map_or_else(|_| b"{}".to_vec(), |()| object))
}

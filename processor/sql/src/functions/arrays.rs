//! Measures, casts and batches Arrow arrays.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use logmill_types::Result;
use logmill_types::units::format_size;

use crate::error::SqlResult;

/// The most text that the rows of one call may hold. The caller takes fewer rows at a time until they fit.
pub(crate) const MAX_TEXT_BYTES: usize = 32 << 20;

pub(crate) fn too_much_text() -> String {
    format!("it makes more than {} of text", format_size(MAX_TEXT_BYTES as u64))
}

pub(crate) fn text_bytes(columns: &[ArrayRef]) -> usize {
    let offsets = columns.iter().filter_map(|column| Some(column.as_string_opt::<i32>()?.value_offsets()));
    let has_bytes = |kind: &DataType| kind.is_nested() || matches!(kind, DataType::Binary | DataType::LargeUtf8);
    let nested = columns.iter().filter(|column| has_bytes(column.data_type()));
    let nested = nested.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
    offsets.map(|offsets| (offsets[offsets.len() - 1] - offsets[0]) as usize).chain(nested).sum()
}

/// Builds a batch that has `rows` rows, even if it has no columns.
pub(crate) fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows))).sql()
}

pub(crate) fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    // Arrow would take the array apart and build it again.
    if array.data_type() == to {
        return Ok(array.slice(0, array.len()));
    }
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).sql()
}

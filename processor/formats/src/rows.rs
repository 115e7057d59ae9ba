//! Builds a batch of rows, a record at a time, in any format.

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use logmill_schemas::Fault;

use crate::column::ColumnBuilder;
use crate::{Column, Conventions, FieldNames};

/// Limits the values per record byte. Omitted nested fields still take space, so a small record could exhaust memory.
const VALUES_PER_BYTE: usize = 64;
const SPARE_VALUES: usize = 4096;
const MAX_VALUES: usize = 1 << 24;

/// Limits text in the same way, since a binary record gets names, symbols and defaults from its schema.
const TEXT_PER_BYTE: usize = 64;
const SPARE_TEXT_BYTES: usize = 16 << 10;

pub struct Decoded {
    /// One row for each record. The row is all NULL if the record was absent, refused or a delete.
    pub rows: RecordBatch,
    /// The index of each refused row with the reason, in order.
    pub refused: Vec<(usize, String)>,
    /// The indexes of the change events that delete a row, in order.
    pub deletes: Vec<usize>,
    /// Empty unless the decoder was set up with `with_event_notes`.
    pub events: EventNotes,
}

/// The information in change events besides their rows.
#[derive(Default)]
pub struct EventNotes {
    /// For each record, the connector's timestamp in nanoseconds, or zero if the record has none.
    pub made_at: Vec<i64>,
    /// The records that truncate the table, in order. They count among the deletes too.
    pub truncations: Vec<usize>,
    /// Pairs of a record and a column that its update left unchanged, in order. That column is NULL in the row.
    pub unchanged: Vec<(usize, String)>,
}

impl EventNotes {
    pub fn is_truncation(&self, record: usize) -> bool {
        self.truncations.binary_search(&record).is_ok()
    }

    pub fn unchanged_in(&self, record: usize) -> impl Iterator<Item = &str> {
        let from = self.unchanged.partition_point(|(other, _)| *other < record);
        self.unchanged[from..].iter().take_while(move |(other, _)| *other == record).map(|(_, name)| name.as_str())
    }
}

/// The settings and remaining budgets for converting one record's values.
pub(crate) struct Context {
    pub conventions: Conventions,
    pub names: Option<FieldNames>,
    pub scratch: Vec<u8>,
    values_left: usize,
    text_left: usize,
}

impl Context {
    #[inline]
    pub fn count_text(&mut self, text: &[u8]) -> Result<(), Fault> {
        let left = self.text_left.checked_sub(text.len());
        self.text_left = left.ok_or_else(|| Fault::new("makes far more text than its record has bytes"))?;
        Ok(())
    }

    /// Accounts for one more item of an array or a map.
    pub fn count_item(&mut self, parts: &[ColumnBuilder]) -> Result<(), Fault> {
        let left = self.values_left.checked_sub(parts.iter().map(ColumnBuilder::width).sum());
        self.values_left = left.ok_or_else(|| Fault::new("makes far more values than its record has bytes"))?;
        Ok(())
    }
}

pub(crate) struct Rows {
    pub columns: Vec<Column>,
    pub conventions: Conventions,
    pub names: Option<FieldNames>,
    schema: SchemaRef,
}

impl Rows {
    pub fn new(columns: Vec<Column>, conventions: Conventions) -> Self {
        Self { schema: Column::schema(&columns), columns, conventions, names: None }
    }

    pub fn with_names(self, names: Option<FieldNames>) -> Self {
        Self { names, ..self }
    }

    /// Builds one row per record. `read` must add one value to each column, or return why it cannot.
    #[inline]
    pub fn build<'a>(
        &self,
        records: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
        mut read: impl FnMut(&'a [u8], &mut [ColumnBuilder], &mut Context) -> Result<(), String>,
    ) -> Decoded {
        let (row_count, mut refused) = (records.len(), Vec::new());
        let mut builders: Vec<_> =
            self.columns.iter().map(|column| ColumnBuilder::new(&column.kind, row_count)).collect();
        let (conventions, names) = (self.conventions, self.names.clone());
        let mut context = Context { conventions, names, scratch: Vec::new(), values_left: 0, text_left: 0 };
        for (row, record) in records.enumerate() {
            let Some(record) = record else {
                builders.iter_mut().for_each(ColumnBuilder::push_null);
                continue;
            };
            context.values_left = (record.len() * VALUES_PER_BYTE + SPARE_VALUES).min(MAX_VALUES);
            context.text_left = record.len() * TEXT_PER_BYTE + SPARE_TEXT_BYTES;
            if let Err(reason) = read(record, &mut builders, &mut context) {
                for builder in &mut builders {
                    builder.truncate(row);
                    builder.push_null();
                }
                refused.push((row, reason));
            }
        }
        let arrays = builders.into_iter().map(ColumnBuilder::finish).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(row_count));
        let rows = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options);
        let rows = rows.expect("each builder has its column's type, and one value for each record");
        Decoded { rows, refused, deletes: Vec::new(), events: EventNotes::default() }
    }
}

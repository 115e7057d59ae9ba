//! Decodes a table's records into rows. The SQL engine supplies the decoder, since only it can read table definitions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array, Int64Array, TimestampMillisecondArray};
use logmill_engine::Stop;
use logmill_formats::{Column, ColumnType};
use logmill_runtime::{InputRecord, RecordRange, SinkTask};
use logmill_types::registry::Registry;
use logmill_types::time::Millis;
use logmill_types::{Error, Offset, Result};

pub type OpenRows = fn(&str) -> Result<Box<dyn RowDecoder>>;

#[derive(Clone, Debug)]
pub struct RowSchema {
    /// The row's columns, followed by those that only the key has.
    pub columns: Vec<Column>,
    /// The indexes of the key's columns in `columns`.
    pub key: Vec<usize>,
    /// Whether a later record can replace or delete a row.
    pub rows_change: bool,
    /// Whether one key's records may be in several partitions, as in a table that producers write.
    pub keys_can_move: bool,
    pub event_time: Option<usize>,
    pub names_schemas: bool,
    pub has_change_events: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowOutcome {
    Write,
    /// The row is deleted. Only the key's columns have values.
    Delete,
    /// The record is a tombstone in a table without a key, so nothing is written.
    Skip,
    Refused(String),
}

/// Decoded rows, one for each record.
pub struct Rows {
    pub columns: Vec<ArrayRef>,
    pub fates: Vec<RowOutcome>,
}

pub trait RowDecoder: Send {
    fn shape(&self) -> &RowSchema;

    fn decode(&mut self, records: &[InputRecord<'_>], partition: u32, registry: &Registry) -> Result<Rows>;
}

pub(crate) fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("rows cannot be written: {cause}"))
}

/// A `RecordRange` with its decoded rows.
pub(crate) struct RowBatch {
    pub range: RecordRange,
    pub rows: Rows,
    /// Each row's offset. `stored_at` also has one entry per row.
    pub offsets: Vec<Offset>,
    pub stored_at: Vec<Millis>,
}

impl RowBatch {
    /// Reads and decodes a range. If the sink stops at unreadable records, the batch ends before the first of them.
    pub async fn read(
        sink_task: &mut SinkTask,
        decoder: &mut dyn RowDecoder,
        (partition, offsets): (u32, Range<Offset>),
        max_bytes: usize,
    ) -> Result<Self, Stop> {
        let mut range = sink_task.read(partition, offsets, max_bytes).await?;
        if decoder.shape().names_schemas {
            sink_task.find_schemas(&mut range).await?;
        }
        loop {
            let records = range.records()?;
            let rows = decoder.decode(&records, partition, &range.registry)?;
            let offsets: Vec<_> = records.iter().map(|input| input.record.offset).collect();
            let stored_at = records.iter().map(|input| input.stored_at).collect();
            let failure = offsets.iter().zip(&rows.fates).find_map(|(offset, fate)| match fate {
                RowOutcome::Refused(reason) => Some((*offset, sink_task.failure_at(partition, *offset, reason)?)),
                _ => None,
            });
            match failure {
                None => return Ok(Self { offsets, stored_at, rows, range }),
                Some((offset, _)) if offset > offsets[0] => range.offsets.end = offset,
                Some((_, failure)) => return sink_task.settle().await.map_err(Stop::from).and(Err(failure)),
            }
        }
    }

    /// The indexes of the rows to write or delete.
    pub fn live(&self) -> Vec<usize> {
        (0..self.offsets.len())
            .filter(|row| matches!(self.rows.fates[*row], RowOutcome::Write | RowOutcome::Delete))
            .collect()
    }

    /// The columns for a file or a request. If rows can change, extra columns mark deletions and give the order.
    pub fn as_changes(&self, shape: &RowSchema) -> Vec<ArrayRef> {
        let deleted = self.rows.fates.iter().map(|fate| Some(*fate == RowOutcome::Delete));
        let stored_at = self.stored_at.iter().copied().map(logmill_types::stamps::time_of);
        let added: [ArrayRef; 4] = [
            Arc::new(BooleanArray::from_iter(deleted)),
            Arc::new(Int32Array::from_value(self.range.partition as i32, self.offsets.len())),
            Arc::new(Int64Array::from_iter_values(self.offsets.iter().map(|offset| *offset as i64))),
            Arc::new(TimestampMillisecondArray::from_iter_values(stored_at)),
        ];
        self.rows.columns.iter().cloned().chain(added.into_iter().take(shape.added_columns())).collect()
    }

    /// Counts the batch as delivered, so that the next commit moves the position past it.
    pub fn account(&self, sink_task: &mut SinkTask) -> Result<(), Stop> {
        let reasons = self.offsets.iter().zip(&self.rows.fates).filter_map(|(offset, fate)| match fate {
            RowOutcome::Refused(reason) => Some((*offset, reason.clone())),
            _ => None,
        });
        let skipped = self.rows.fates.iter().filter(|fate| **fate == RowOutcome::Skip).count();
        sink_task.account(&self.range, skipped, &BTreeMap::from_iter(reasons))
    }
}

impl RowSchema {
    fn added_columns(&self) -> usize {
        if self.rows_change { 3 + usize::from(self.keys_can_move) } else { 0 }
    }

    /// The names and types of the columns that `RowBatch::as_changes` returns.
    pub(crate) fn change_columns(&self) -> Vec<Column> {
        let added = [
            ("_deleted", ColumnType::Boolean),
            ("_partition", ColumnType::Int),
            ("_offset", ColumnType::BigInt),
            ("_stored_at", ColumnType::Timestamp { digits: 3 }),
        ];
        let added = added.into_iter().take(self.added_columns()).map(|(name, kind)| Column::new(name, kind));
        let mut columns: Vec<_> = self.columns.iter().cloned().chain(added).collect();
        // Rename clashing columns. The key of a join with a stream has its own `_partition` and `_offset`.
        for at in 0..self.columns.len() {
            while columns.iter().filter(|other| other.name.eq_ignore_ascii_case(&columns[at].name)).count() > 1 {
                columns[at].name += "_key";
            }
        }
        columns
    }
}

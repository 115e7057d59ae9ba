//! A table's records as rows. The SQL engine, which alone reads a table's definition, gives the decoder.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array, Int64Array, TimestampMillisecondArray};
use logmill_formats::{Column, ColumnType};
use logmill_proto::registry::Registry;
use logmill_proto::time::Millis;
use logmill_proto::{Error, Offset, Result};
use logmill_runtime::{Courier, InputRecord, Stop, Stretch};

pub type OpenRows = fn(&str) -> Result<Box<dyn RowDecoder>>;

#[derive(Clone, Debug)]
pub struct Shape {
    /// Those of the rows, and then those that only the key has.
    pub columns: Vec<Column>,
    /// Positions among them.
    pub key: Vec<usize>,
    /// A later record can replace or delete a row.
    pub rows_change: bool,
    /// A key's records may lie in several partitions, as in a table that producers write.
    pub keys_can_move: bool,
    pub event_time: Option<usize>,
    pub names_schemas: bool,
    pub has_change_events: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Write,
    /// Only the key's columns have values.
    Delete,
    /// A null value, in a table without a key.
    Skip,
    Refused(String),
}

/// One for each record.
pub struct Rows {
    pub columns: Vec<ArrayRef>,
    pub fates: Vec<Fate>,
}

pub trait RowDecoder: Send {
    fn shape(&self) -> &Shape;

    fn decode(&mut self, records: &[InputRecord<'_>], partition: u32, registry: &Registry) -> Result<Rows>;
}

pub(crate) fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("rows cannot be written: {cause}"))
}

/// A stretch, decoded.
pub(crate) struct Parcel {
    pub stretch: Stretch,
    pub rows: Rows,
    /// These two are of each row.
    pub offsets: Vec<Offset>,
    pub stored_at: Vec<Millis>,
}

impl Parcel {
    /// For a sink that stops at a record which it cannot read, the parcel ends before that record.
    pub async fn read(
        courier: &mut Courier,
        decoder: &mut dyn RowDecoder,
        (partition, offsets): (u32, Range<Offset>),
        max_bytes: usize,
    ) -> Result<Self, Stop> {
        let mut stretch = courier.read(partition, offsets, max_bytes).await?;
        if decoder.shape().names_schemas {
            courier.find_schemas(&mut stretch).await?;
        }
        loop {
            let records = stretch.records()?;
            let rows = decoder.decode(&records, partition, &stretch.registry)?;
            let offsets: Vec<_> = records.iter().map(|input| input.record.offset).collect();
            let stored_at = records.iter().map(|input| input.stored_at).collect();
            let failure = offsets.iter().zip(&rows.fates).find_map(|(offset, fate)| match fate {
                Fate::Refused(reason) => Some((*offset, courier.failure_at(partition, *offset, reason)?)),
                _ => None,
            });
            match failure {
                None => return Ok(Self { offsets, stored_at, rows, stretch }),
                Some((offset, _)) if offset > offsets[0] => stretch.offsets.end = offset,
                Some((_, failure)) => return courier.settle().await.map_err(Stop::from).and(Err(failure)),
            }
        }
    }

    /// The positions of the rows to write or delete.
    pub fn live(&self) -> Vec<usize> {
        (0..self.offsets.len()).filter(|row| matches!(self.rows.fates[*row], Fate::Write | Fate::Delete)).collect()
    }

    /// The columns that a file or a request has. For rows that change, more say what each does, and in what order.
    pub fn as_changes(&self, shape: &Shape) -> Vec<ArrayRef> {
        let deleted = self.rows.fates.iter().map(|fate| Some(*fate == Fate::Delete));
        let added: [ArrayRef; 4] = [
            Arc::new(BooleanArray::from_iter(deleted)),
            Arc::new(Int32Array::from_value(self.stretch.partition as i32, self.offsets.len())),
            Arc::new(Int64Array::from_iter_values(self.offsets.iter().map(|offset| *offset as i64))),
            Arc::new(TimestampMillisecondArray::from_iter_values(
                self.stored_at.iter().copied().map(logmill_proto::stamps::time_of),
            )),
        ];
        self.rows.columns.iter().cloned().chain(added.into_iter().take(shape.added_columns())).collect()
    }

    /// Has the next commit move past it.
    pub fn account(&self, courier: &mut Courier) -> Result<(), Stop> {
        let reasons = self.offsets.iter().zip(&self.rows.fates).filter_map(|(offset, fate)| match fate {
            Fate::Refused(reason) => Some((*offset, reason.clone())),
            _ => None,
        });
        let skipped = self.rows.fates.iter().filter(|fate| **fate == Fate::Skip).count();
        courier.account(&self.stretch, skipped, &BTreeMap::from_iter(reasons))
    }
}

impl Shape {
    fn added_columns(&self) -> usize {
        if self.rows_change { 3 + usize::from(self.keys_can_move) } else { 0 }
    }

    /// As [`Parcel::as_changes`] has them.
    pub(crate) fn change_columns(&self) -> Vec<Column> {
        let added = [
            ("_deleted", ColumnType::Boolean),
            ("_partition", ColumnType::Int),
            ("_offset", ColumnType::BigInt),
            ("_stored_at", ColumnType::Timestamp { digits: 3 }),
        ];
        let added = added.into_iter().take(self.added_columns()).map(|(name, kind)| Column::new(name, kind));
        let mut columns: Vec<_> = self.columns.iter().cloned().chain(added).collect();
        // The key of a join with a stream has a `_partition` and an `_offset` too.
        for at in 0..self.columns.len() {
            while columns.iter().filter(|other| other.name.eq_ignore_ascii_case(&columns[at].name)).count() > 1 {
                columns[at].name += "_key";
            }
        }
        columns
    }
}

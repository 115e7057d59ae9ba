//! Turns a statement's rows into the records of a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use logmill_catalog::Topic;
use logmill_formats::json::{Decoder, RowWriter};
use logmill_formats::{Column, Conventions, Encoder, KeyWriter};
use logmill_types::batch::NewRecord;
use logmill_types::partitioner::partition_for;
use logmill_types::stamps::time_of;
use logmill_types::time::Millis;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorCode, ErrorKind, Result};

use super::schemas;
use crate::error::SqlResult;
use crate::held::{Batches, Writes};
use crate::session::Session;
use crate::syntax::Verb;
use crate::table::{BoundTable, find_column};

/// The size limit of a statement or a transaction. Every row is checked before any is stored, so all are held in memory.
const MAX_WRITE_BYTES: usize = 64 << 20;

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_WRITE_BYTES {
        return Ok(());
    }
    let problem = format!("the rows are over {}", format_size(MAX_WRITE_BYTES as u64));
    Err(Error::new(ErrorKind::TooLarge, problem)
        .with_help("write fewer at a time, or copy them with CREATE JOB … AS INSERT INTO"))
}

/// A row in its table's format.
pub(super) struct NewRow {
    /// The text of the row's primary key, if the table has one.
    pub key_text: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

pub(crate) struct RowEncoder {
    /// The table, with only the columns that its records hold.
    table: BoundTable,
    pub topic: Arc<Topic>,
    encoder: Option<Encoder>,
    now: Millis,
    /// A time after that of every statement that the session holds.
    order: Millis,
    batches: Batches,
    count: usize,
    bytes: usize,
}

impl RowEncoder {
    pub async fn new(session: &Session, table: &BoundTable) -> Result<Self> {
        let (mut table, now) = (table.clone(), session.broker.now());
        table.def.columns = table.def.stored_columns();
        let topic = session.catalog.topic(&table.entry.topic)?.clone();
        let encoder = match schemas::encoding(session, &table.entry.name, &table.def, false).await? {
            Some(encoding) => Some(encoding.encoder(&*session.registry_for(&table).await?)?),
            None => None,
        };
        let last_held = session.held.iter().rev().find_map(|writes| writes.batches.first());
        let order = last_held.map_or(now, |(_, held)| now.max(time_of(held.stored_at) + 1));
        Ok(Self { table, topic, encoder, now, order, batches: Batches::default(), count: 0, bytes: 0 })
    }

    /// Adds rows whose columns are those at `positions` in the table.
    pub fn insert(&mut self, rows: &RecordBatch, positions: &[usize]) -> Result<()> {
        for NewRow { key, value, .. } in self.encode(rows, positions, None)? {
            // Rows without a key go to one partition, so that they keep their order from statement to statement.
            let partition = key.as_ref().map_or(0, |key| partition_for(key, self.topic.partition_count()));
            self.push(partition, key.as_deref(), value.as_deref())?;
        }
        Ok(())
    }

    /// Values go through the table's own decoder, so a statement takes exactly what a produced record may hold.
    ///
    /// `verb` is `None` for INSERT, which refuses a NULL in the key. UPDATE and DELETE allow one, because a producer
    /// may have written such a row.
    pub(super) fn encode(&self, rows: &RecordBatch, positions: &[usize], verb: Option<Verb>) -> Result<Vec<NewRow>> {
        let (def, first, deletes) = (&self.table.def, self.count + 1, verb.is_some_and(|verb| verb != Verb::Update));
        let at_row = |row: usize| {
            move |reason: String| {
                Error::invalid(format!("row {}: {reason}", first + row)).with_code(ErrorCode::BadValue)
            }
        };
        let given = positions.iter().map(|at| def.columns[*at].name.as_str()).zip(rows.columns());
        let given = RowWriter::new(given).sql()?;
        let object = |row| {
            let mut object = Vec::new();
            given.write(row, &mut object).map(|()| object).map_err(at_row(row))
        };
        let objects = (0..rows.num_rows()).map(object).collect::<Result<Vec<_>>>()?;

        let is_event_time = |column: &Column| def.event_time.as_ref().is_some_and(|time| time.column == column.name);
        let is_key = |column: &Column| def.key.iter().flat_map(|key| &key.columns).any(|it| it.name == column.name);
        let strict = |column: &Column| Column {
            required: !deletes && (column.required || is_event_time(column) || verb.is_none() && is_key(column)),
            ..column.clone()
        };
        let columns: Vec<_> = def.columns.iter().map(strict).collect();
        // SQL numbers use a decimal point, whatever separator the table's records use.
        let conventions = Conventions { decimal_separator: None, ..def.reading.conventions()? };
        let decoded = Decoder::new(columns.clone(), conventions).decode(objects.iter().map(|it| Some(it.as_slice())));
        if let Some((row, reason)) = decoded.refused.into_iter().next() {
            let has_value = |at| positions.iter().zip(rows.columns()).any(|(own, it)| *own == at && it.is_valid(row));
            let lacks_value = (0..columns.len()).any(|at| columns[at].required && !has_value(at));
            return Err(at_row(row)(reason).with_code(if lacks_value {
                ErrorCode::NullValue
            } else {
                ErrorCode::BadValue
            }));
        }

        let values = RowWriter::new(columns.iter().map(|it| it.name.as_str()).zip(decoded.rows.columns())).sql()?;
        let key_column = |column: &Column| {
            let at = find_column(&def.columns, &column.name)?;
            Ok((def.columns[at].name.as_str(), decoded.rows.column(at)))
        };
        let key_columns = def.key.as_ref().map(|key| key.columns.iter().map(key_column).collect::<Result<Vec<_>>>());
        let keys = key_columns.transpose()?.map(KeyWriter::new).transpose().sql()?;
        let new_row = |row| {
            let (mut text, mut value) = (Vec::new(), Vec::new());
            values.write(row, &mut value)?;
            keys.iter().try_for_each(|keys| keys.write(row, &mut text))?;
            let (key_text, value) = (keys.as_ref().map(|_| text), Some(value).filter(|_| !deletes));
            let Some(encoder) = &self.encoder else { return Ok(NewRow { key: key_text.clone(), key_text, value }) };
            let key = encoder.key(key_text.as_deref(), value.as_deref())?;
            Ok(NewRow { key_text, key, value: value.map(|value| encoder.value(&value)).transpose()? })
        };
        (0..rows.num_rows()).map(|row| new_row(row).map_err(at_row(row))).collect()
    }

    pub(super) fn push(&mut self, partition: u32, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let record = NewRecord { timestamp: self.now, key, value, headers: &[] };
        (self.count, self.bytes) = (self.count + 1, self.bytes + record.max_size());
        check_size(self.bytes).map(|()| self.batches.push(&self.topic, partition, &record))
    }

    pub fn finish(self) -> Writes {
        Writes::new(self.table, self.topic, self.batches, self.order)
    }
}

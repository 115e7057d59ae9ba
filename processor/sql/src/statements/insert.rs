//! Runs INSERT INTO, which appends the rows of a bounded query.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use logmill_catalog::Topic;
use logmill_formats::json::{Decoder, RowWriter};
use logmill_formats::{Column, ColumnType, Conventions, Encoder, KeyWriter};
use logmill_types::admin::SqlReply;
use logmill_types::batch::{BatchBuilder, NewRecord};
use logmill_types::partitioner::partition_for;
use logmill_types::time::Millis;
use logmill_types::units::{counted, format_size};
use logmill_types::{Error, ErrorKind, Result};

use super::{notice, schemas};
use crate::binder::Settings;
use crate::error::SqlResult;
use crate::query::PlannedQuery;
use crate::session::Session;
use crate::syntax::Insert;
use crate::table::{BoundTable, find_column};

/// The size limit of an INSERT. Every row is checked before any is stored, so all are held in memory.
const MAX_INSERT_BYTES: usize = 64 << 20;
const BATCH_BYTES: u64 = 512 << 10;

/// The table that rows go into, with only the columns that its records hold, and the position there of each of the query's columns.
pub(super) fn target_of(
    session: &Session,
    name: &str,
    columns: &[String],
    query: &PlannedQuery,
) -> Result<(BoundTable, Vec<usize>)> {
    let mut table = session.table(name)?;
    table.def.columns = table.def.stored_columns();
    if table.entry.is_view {
        return Err(Error::invalid(format!("`{name}` is a view, and only its own job writes it"))
            .with_help("insert into the table that it reads"));
    }
    let positions = positions(&table.def.columns, columns)?;
    let given = query.plan.schema().fields().len();
    if given != positions.len() {
        let (given, wanted) = (counted(given as u64, "value"), counted(positions.len() as u64, "column"));
        return Err(Error::invalid(format!("each row has {given}, for {wanted} of `{name}`"))
            .with_help(format!("name the columns that it gives: INSERT INTO {name} (a, b) …")));
    }
    let is_left_out = |(at, column): &(usize, &Column)| column.required && !positions.contains(at);
    match table.def.columns.iter().enumerate().find(is_left_out) {
        Some((_, column)) => Err(Error::invalid(format!("`{}` is NOT NULL, and is given no value", column.name))),
        None => Ok((table.clone(), positions)),
    }
}

fn positions(columns: &[Column], names: &[String]) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        match find_column(columns, name)? {
            at if positions.contains(&at) => return Err(Error::invalid(format!("column `{name}` is named twice"))),
            at => positions.push(at),
        }
    }
    Ok(if names.is_empty() { (0..columns.len()).collect() } else { positions })
}

/// The types of the columns that the query's values go into.
pub(super) fn destination(session: &Session, insert: &Insert) -> Result<Vec<ColumnType>> {
    let columns = session.table(&insert.table)?.def.stored_columns();
    Ok(positions(&columns, &insert.columns)?.into_iter().map(|at| columns[at].kind.clone()).collect())
}

pub(super) async fn run(session: &Session, insert: Insert) -> Result<SqlReply> {
    let settings = Settings { destination: destination(session, &insert)?, ..Settings::default() };
    let query = session.plan(&insert.query, settings).await?;
    let (table, positions) = target_of(session, &insert.table, &insert.columns, &query)?;
    let topic = session.catalog.topic(&table.entry.topic)?;

    let encoder = match schemas::encoding(session, &table.entry.name, &table.def, false).await? {
        Some(encoding) => Some(encoding.encoder(&*session.broker.fresh_registry().await?)?),
        None => None,
    };
    let now = session.broker.now();
    let mut records = Records { table: &table, topic, encoder, now, batches: BTreeMap::new(), count: 0, bytes: 0 };
    let mut rows = crate::batch::in_pieces(query.execute().await?);
    while let Some(batch) = rows.try_next().await? {
        records.add(&batch, &positions).map_err(|error| error.context("nothing was inserted"))?;
    }
    let mut stored = 0;
    for (index, builders) in records.batches {
        for builder in builders {
            let count = u64::from(builder.count());
            let appended = session.broker.append(topic.partition(index), builder.finish(None)).await;
            appended.map_err(|error| {
                // A client takes `Unavailable` to mean that nothing was done, and sends the statement again.
                let kind = if stored > 0 && error.is_retriable() { ErrorKind::UnknownOutcome } else { error.kind() };
                error.with_kind(kind).context(format!("after {} had been stored", counted(stored, "row")))
            })?;
            stored += count;
        }
    }
    let mut reply = notice(format!("inserted {} into `{}`", counted(stored, "row"), table.entry.name));
    reply.notices.extend(query.findings.notices());
    Ok(reply)
}

struct Records<'a> {
    table: &'a BoundTable,
    topic: &'a Topic,
    encoder: Option<Encoder>,
    now: Millis,
    /// The batches for each partition.
    batches: BTreeMap<u32, Vec<BatchBuilder>>,
    count: usize,
    bytes: usize,
}

impl Records<'_> {
    /// Values go through the table's own decoder, so an INSERT takes exactly what a produced record may hold.
    fn add(&mut self, rows: &RecordBatch, positions: &[usize]) -> Result<()> {
        let (def, first) = (&self.table.def, self.count + 1);
        let at_row = |row: usize| move |reason: String| Error::invalid(format!("row {}: {reason}", first + row));
        let names = || def.columns.iter().map(|column| column.name.as_str());
        let given = positions.iter().map(|at| def.columns[*at].name.as_str()).zip(rows.columns());
        let given = RowWriter::new(given).sql()?;
        let object = |row| {
            let mut object = Vec::new();
            given.write(row, &mut object).map(|()| object).map_err(at_row(row))
        };
        let objects = (0..rows.num_rows()).map(object).collect::<Result<Vec<_>>>()?;

        let is_event_time = |column: &Column| def.event_time.as_ref().is_some_and(|time| time.column == column.name);
        let strict = |column: &Column| Column { required: column.required || is_event_time(column), ..column.clone() };
        // SQL numbers use a decimal point, whatever separator the table's records use.
        let conventions = Conventions { decimal_separator: None, ..def.reading.conventions()? };
        let mut decoder = Decoder::new(def.columns.iter().map(strict).collect(), conventions);
        let decoded = decoder.decode(objects.iter().map(|object| Some(object.as_slice())));
        if let Some((row, reason)) = decoded.refused.into_iter().next() {
            return Err(at_row(row)(reason));
        }

        let values = RowWriter::new(names().zip(decoded.rows.columns())).sql()?;
        let key_column = |column: &Column| {
            let at = find_column(&def.columns, &column.name)?;
            Ok((def.columns[at].name.as_str(), decoded.rows.column(at)))
        };
        let key_columns = def.key.as_ref().map(|key| key.columns.iter().map(key_column).collect::<Result<Vec<_>>>());
        let keys = key_columns.transpose()?.map(KeyWriter::new).transpose().sql()?;
        for row in 0..rows.num_rows() {
            let (mut key, mut value) = (Vec::new(), Vec::new());
            values.write(row, &mut value).map_err(at_row(row))?;
            keys.iter().try_for_each(|keys| keys.write(row, &mut key)).map_err(at_row(row))?;
            let mut key = keys.as_ref().map(|_| key);
            if let Some(encoder) = &self.encoder {
                key = encoder.key(key.as_deref(), Some(&value)).map_err(at_row(row))?;
                value = encoder.value(&value).map_err(at_row(row))?;
            }
            self.push(key.as_deref(), &value)?;
        }
        Ok(())
    }

    fn push(&mut self, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        let record = NewRecord { timestamp: self.now, key, value: Some(value), headers: &[] };
        (self.count, self.bytes) = (self.count + 1, self.bytes + record.max_size());
        if self.bytes > MAX_INSERT_BYTES {
            let problem = format!("the rows are over {}", format_size(MAX_INSERT_BYTES as u64));
            return Err(
                Error::new(ErrorKind::TooLarge, problem).with_help("copy them with CREATE JOB … AS INSERT INTO")
            );
        }
        // Rows without a key go to one partition, so that they keep their order from statement to statement.
        let partition = key.map_or(0, |key| partition_for(key, self.topic.partition_count()));
        let (builders, limit) =
            (self.batches.entry(partition).or_default(), BATCH_BYTES.min(self.topic.max_batch_bytes()));
        match builders.last_mut().filter(|last| last.has_room(&record, limit as usize)) {
            Some(builder) => builder.push(&record),
            None => builders.push_mut(BatchBuilder::default()).push(&record),
        }
        Ok(())
    }
}

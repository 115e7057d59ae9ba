//! Runs UPDATE, DELETE and TRUNCATE. Each is a query for the rows to change, from which it makes their new records.
//!
//! A new record goes to the partition of the row's latest record, under that record's key. Compaction and the order of
//! a row's records then work as they do for the row's producer.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, SelectItem, SetExpr};
use futures::TryStreamExt;
use logmill_formats::{Column, ColumnType, Format};
use logmill_schemas::Shape;
use logmill_text::json;
use logmill_types::access::{Action, Resource};
use logmill_types::registry::{Registry, unframe};
use logmill_types::{Error, ErrorCode, Offset, PartitionId, Result};
use tokio::time::Instant;

use super::commit::commit;
use super::encode::{NewRow, RowEncoder};
use super::schemas;
use crate::batch::in_pieces;
use crate::binder::Settings;
use crate::error::SqlResult;
use crate::held::Writes;
use crate::query::PlannedQuery;
use crate::session::{Session, TARGET};
use crate::syntax::{self, Modify, Statement, Verb};
use crate::table::{BoundTable, Derivation, KeyReader, Metadata, Record, RowVersion, find_column};

/// How long a statement outside a transaction is tried again, while other writers keep changing its rows first.
const RETRY_TIME: Duration = Duration::from_secs(5);
const LONGEST_PAUSE_MILLIS: u64 = 20;

/// The columns that the query selects first, from a row's latest record. No user's column can have these names.
const OF_RECORD: [(&str, Metadata, ColumnType); 3] = [
    ("\0partition", Metadata::Partition, ColumnType::Int),
    ("\0key", Metadata::Key, ColumnType::Bytes),
    ("\0value", Metadata::Value, ColumnType::Bytes),
];

/// The query for the rows to change.
pub(crate) struct Planned {
    table: BoundTable,
    pub query: PlannedQuery,
    /// The position among the table's stored columns of each column that follows those of `OF_RECORD`.
    positions: Vec<usize>,
    assigned: Vec<String>,
}

fn unsupported(problem: String, help: &str) -> Error {
    Error::invalid(problem).with_code(ErrorCode::Unsupported).with_help(help)
}

/// If the statement truncates a table that has no key, returns the offset to which each of its partitions is trimmed.
pub(crate) async fn trim(session: &Session, modify: &Modify) -> Result<Option<Vec<(PartitionId, Offset)>>> {
    if !is_trim(session, modify)? {
        return Ok(None);
    }
    let (name, topic) = (&modify.table, session.access(&session.table(&modify.table)?)?.topic);
    session.broker.require(Action::Delete, Resource::Topic, &topic.name)?;
    let refusal = match session.catalog.jobs_reading(&topic.name).next() {
        Some(job) => format!("job `{}` could not take back its rows", job.name),
        None if !topic.may_be_trimmed() => "its topic is compacted".to_owned(),
        None if session.held.iter().any(|writes| writes.topic.id == topic.id) => {
            "the transaction has written to it".to_owned()
        }
        None => {
            let ends = topic.partitions().zip(session.broker.bounds(&topic).await?);
            return Ok(Some(ends.map(|((id, _), bounds)| (id, bounds.stable)).collect()));
        }
    };
    let problem = format!("`{name}` has no primary key, and cannot be truncated since {refusal}");
    Err(unsupported(problem, "drop it with CASCADE, and create it again"))
}

pub(crate) fn is_trim(session: &Session, modify: &Modify) -> Result<bool> {
    let is_stream = |table: BoundTable| table.def.key.is_none() && !table.entry.is_view;
    Ok(modify.verb == Verb::Truncate && is_stream(session.table(&modify.table)?))
}

pub(crate) async fn plan(session: &Session, modify: &Modify) -> Result<Planned> {
    let (table, name) = (session.table(&modify.table)?, &modify.table);
    let Some(key) = table.def.key.as_ref().filter(|_| !table.entry.is_view) else {
        return Err(match table.entry.is_view {
            true => unsupported(
                format!("`{name}` is a view, and only its own job writes it"),
                "change the table that it reads",
            ),
            false => unsupported(
                format!("`{name}` has no primary key, so its rows cannot be changed"),
                "TRUNCATE deletes all of its records, `logmill topic trim` the oldest, and `logmill erase` any",
            ),
        });
    };
    session.broker.require(Action::Write, Resource::Topic, &table.entry.topic)?;
    let stored = table.def.stored_columns();
    let is_key = |column: &Column| key.columns.iter().any(|own| own.name == column.name);
    let column = |name: &str| Expr::Identifier(Ident::with_quote('"', name));
    let (mut values, mut assigned): (Vec<_>, Vec<String>) =
        (stored.iter().map(|it| column(&it.name)).collect(), Vec::new());
    for (name, value) in &modify.assignments {
        let at = find_column(&stored, name)?;
        if is_key(&stored[at]) {
            return Err(unsupported(
                format!("`{name}` is in the primary key, so it cannot be set"),
                "insert the new row and delete the old one, in one transaction",
            ));
        } else if assigned.contains(&stored[at].name) {
            return Err(Error::invalid(format!("column `{name}` is set twice")).with_code(ErrorCode::Syntax));
        }
        values[at] = value.clone();
        assigned.push(stored[at].name.clone());
    }
    let positions: Vec<_> =
        (0..stored.len()).filter(|at| modify.verb == Verb::Update || is_key(&stored[*at])).collect();

    let mut target = table.clone();
    for (name, metadata, kind) in OF_RECORD {
        target.def.columns.push(Column::new(name, kind));
        target.def.reading.derived.push((name.to_owned(), Derivation::Metadata(metadata)));
    }
    let selected =
        OF_RECORD.iter().map(|(name, ..)| column(name)).chain(positions.iter().map(|at| values[*at].clone()));
    let query = query_of(selected, modify.alias.as_ref().unwrap_or(name), modify.condition.as_deref().cloned())?;
    let kinds = OF_RECORD.into_iter().map(|(.., kind)| kind).chain(positions.iter().map(|at| stored[*at].kind.clone()));
    let settings = Settings { destination: kinds.collect(), is_row_by_row: true, ..Settings::default() };
    let query = Session { target: Some(target), ..session.clone() }.plan(&query, settings).await?;
    Ok(Planned { table, query, positions, assigned })
}

pub(super) fn query_of(
    selected: impl Iterator<Item = Expr>,
    alias: &str,
    condition: Option<Expr>,
) -> Result<Box<Query>> {
    let template = format!("SELECT 1 FROM \"{TARGET}\" AS \"{}\"", alias.replace('"', "\"\""));
    if let Statement::Select(mut query) = syntax::parse(&template)?
        && let SetExpr::Select(select) = &mut *query.body
    {
        (select.projection, select.selection) = (selected.map(SelectItem::UnnamedExpr).collect(), condition);
        return Ok(query);
    }
    Err(Error::internal("the query for the rows to change cannot be built"))
}

/// Computes the statement's records, and the notices of its query.
pub(crate) async fn writes(session: &Session, modify: &Modify) -> Result<(Writes, Vec<String>)> {
    let Planned { table, query, positions, assigned } = plan(session, modify).await?;
    let mut encoder = RowEncoder::new(session, &table).await?;
    // Deleting every row needs no check, because it does not depend on what the rows hold.
    let depends_on_rows = modify.verb == Verb::Update || modify.condition.is_some();
    let read_after = session.broker.bounds(&encoder.topic).await?.iter().map(|bounds| bounds.stable).collect();
    let mut rows = in_pieces(query.execute().await?);
    let mut changer =
        Changer { table: &table, assigned, registry: session.registry_for(&table).await?, whole_schemas: Vec::new() };
    while let Some(batch) = rows.try_next().await? {
        changer.add(&batch, &positions, &mut encoder).map_err(|error| error.context("nothing was changed"))?;
    }
    let mut writes = encoder.finish();
    (writes.read_after, writes.follows_rows) = (depends_on_rows.then_some(read_after), true);
    Ok((writes, query.findings.notices()))
}

/// Runs the statement and stores its records. If another writer changes one of its rows first, it begins again.
pub(crate) async fn run(session: &Session, modify: &Modify) -> Result<(u64, Vec<String>)> {
    if let Some(starts) = trim(session, modify).await? {
        let bounds = session.broker.bounds(session.catalog.topic(&session.table(&modify.table)?.entry.topic)?).await?;
        let count = bounds.iter().zip(&starts).map(|(bounds, (_, end))| end.saturating_sub(bounds.start)).sum();
        return session.broker.trim(starts).await.map(|()| (count, Vec::new()));
    }
    let (mut turn, mut tries) = (None::<(_, Instant)>, 0);
    loop {
        let (writes, notices) = writes(session, modify).await?;
        let (count, topic) = (writes.count(), writes.topic.id);
        tries += 1;
        match commit(session, &[Arc::new(writes)]).await {
            Err(error)
                if error.code() == Some(ErrorCode::WriteConflict)
                    && turn.as_ref().is_none_or(|(_, since)| since.elapsed() < RETRY_TIME) => {}
            outcome => return outcome.map(|()| (count, notices)),
        }
        // Statements that have met a conflict take turns, or they would keep meeting each other.
        match turn {
            None => turn = Some((session.engine.retry_lock(topic).lock().await, Instant::now())),
            Some(_) => tokio::time::sleep(Duration::from_millis((tries / 4).min(LONGEST_PAUSE_MILLIS))).await,
        }
    }
}

struct Changer<'a> {
    table: &'a BoundTable,
    /// The columns that UPDATE sets. DELETE sets none.
    assigned: Vec<String>,
    registry: Arc<Registry>,
    /// The schemas that are known to have no field that the table lacks.
    whole_schemas: Vec<logmill_types::registry::SchemaId>,
}

impl Changer<'_> {
    fn add(&mut self, batch: &RecordBatch, positions: &[usize], encoder: &mut RowEncoder) -> Result<()> {
        let partitions = batch.column(0).as_primitive::<Int32Type>().values().iter().map(|it| *it as u32);
        let [keys, values] = [1, 2].map(|at| batch.column(at).as_binary::<i32>());
        let own = batch.project(&Vec::from_iter(OF_RECORD.len()..batch.num_columns())).sql()?;
        let verb = if self.assigned.is_empty() { Verb::Delete } else { Verb::Update };
        let new_rows = encoder.encode(&own, positions, Some(verb))?;
        let named = self.rows_named_by(keys.iter())?;
        for (row, ((partition, new), named)) in partitions.zip(new_rows).zip(named).enumerate() {
            let NewRow { key_text, key, value } = new;
            let is_own_key = named.is_some() && named == key_text;
            let value = value.map(|value| self.with_other_fields(value, values.value(row))).transpose()?;
            encoder.push(
                partition,
                if is_own_key { Some(keys.value(row)) } else { key.as_deref() },
                value.as_deref(),
            )?;
        }
        Ok(())
    }

    /// Returns the text of the key of the row that a tombstone with each of these record keys would delete.
    fn rows_named_by<'k>(&self, keys: impl Iterator<Item = Option<&'k [u8]>>) -> Result<Vec<Option<Vec<u8>>>> {
        let (def, version) = (&self.table.def, RowVersion { stored_at: 0, partition: 0, offset: 0 });
        let key = def.key.as_ref().ok_or_else(|| Error::internal("the table has no key"))?;
        let tombstones = keys.map(|key| Record { key, value: None, timestamp: 0, version });
        Ok(KeyReader::new(key, &def.reading)?.keys(tombstones, &self.registry)?.into_iter().map(Result::ok).collect())
    }

    /// Returns the new value with whatever else the old one held, since a table need not declare every field.
    fn with_other_fields(&mut self, new: Vec<u8>, old: &[u8]) -> Result<Vec<u8>> {
        let (def, name) = (&self.table.def, &self.table.entry.name);
        let stored = def.stored_columns();
        if let (Format::Framed(framing), Some((id, _))) = (&def.reading.layout.value, unframe(old))
            && !self.whole_schemas.contains(&id)
        {
            if let Shape::Row(fields) = schemas::shape(&self.registry, framing, id)?
                && let Some((field, _)) =
                    fields.iter().find(|(it, _)| !stored.iter().any(|own| json::is_like(&own.name, it)))
            {
                let problem = format!("a record has the field `{field}`, which `{name}` lacks and UPDATE would lose");
                return Err(unsupported(problem, "add the column with ALTER TABLE"));
            }
            self.whole_schemas.push(id);
        }
        let is_json = def.reading.layout.value == Format::Json;
        let (true, Some(mut members), Some(given)) = (is_json, json::members(old, true), json::members(&new, true))
        else {
            return Ok(new);
        };
        // A record that is wrapped in Kafka Connect's envelope has no field of the key at its top, and is replaced whole.
        let has = |column: &Column| json::find_field(&members, &column.name).is_some();
        let is_in_key = |column: &Column| def.reading.layout.is_only_in_key(column);
        if def.key.iter().flat_map(|key| &key.columns).any(|it| !has(it) && !is_in_key(it)) || !stored.iter().any(has) {
            return Ok(new);
        }
        let is_set = |(name, _): &json::Member<'_>| {
            name.to_str().is_some_and(|name| self.assigned.iter().any(|column| json::is_like(column, &name)))
        };
        members.retain(|member| !is_set(member));
        let mut merged = Vec::with_capacity(old.len());
        json::write_members(&mut merged, members.into_iter().chain(given.into_iter().filter(is_set)));
        Ok(merged)
    }
}

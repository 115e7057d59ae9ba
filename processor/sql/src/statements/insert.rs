//! Runs INSERT INTO, which appends the rows of a bounded query.

use futures::TryStreamExt;
use logmill_formats::{Column, ColumnType};
use logmill_types::access::{Action, Resource};
use logmill_types::admin::SqlReply;
use logmill_types::units::counted;
use logmill_types::{Error, ErrorCode, ErrorKind, Result};

use super::encode::RowEncoder;
use super::notice;
use crate::binder::Settings;
use crate::held::Writes;
use crate::query::PlannedQuery;
use crate::session::Session;
use crate::syntax::Insert;
use crate::table::{BoundTable, find_column};

/// Returns the table that rows go into, with only the columns that its records hold, and the positions of `columns` there.
pub(crate) fn target_columns(session: &Session, name: &str, columns: &[String]) -> Result<(BoundTable, Vec<usize>)> {
    let mut table = session.table(name)?;
    table.def.columns = table.def.stored_columns();
    if table.entry.is_view {
        return Err(Error::invalid(format!("`{name}` is a view, and only its own job writes it"))
            .with_help("insert into the table that it reads"));
    }
    let positions = positions(&table.def.columns, columns)?;
    Ok((table, positions))
}

/// Like `target_columns`, but it also checks that the query gives each column a value.
pub(super) fn target_of(
    session: &Session,
    name: &str,
    columns: &[String],
    query: &PlannedQuery,
) -> Result<(BoundTable, Vec<usize>)> {
    let (table, positions) = target_columns(session, name, columns)?;
    let given = query.plan.schema().fields().len();
    if given != positions.len() {
        let (given, wanted) = (counted(given as u64, "value"), counted(positions.len() as u64, "column"));
        return Err(Error::invalid(format!("each row has {given}, for {wanted} of `{name}`"))
            .with_help(format!("name the columns that it gives: INSERT INTO {name} (a, b) …")));
    }
    let is_left_out = |(at, column): &(usize, &Column)| column.required && !positions.contains(at);
    match table.def.columns.iter().enumerate().find(is_left_out) {
        Some((_, column)) => Err(Error::invalid(format!("`{}` is NOT NULL, and is given no value", column.name))
            .with_code(ErrorCode::NullValue)),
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

/// Returns the query, the table, and the position there of each of the query's columns.
pub(crate) async fn plan(session: &Session, insert: &Insert) -> Result<(PlannedQuery, BoundTable, Vec<usize>)> {
    let settings = Settings { destination: destination(session, insert)?, ..Settings::default() };
    let query = session.plan(&insert.query, settings).await?;
    let (table, positions) = target_of(session, &insert.table, &insert.columns, &query)?;
    session.broker.require(Action::Write, Resource::Topic, &table.entry.topic)?;
    Ok((query, table, positions))
}

/// Computes the statement's records, and the notices of its query.
pub(crate) async fn writes(session: &Session, insert: &Insert) -> Result<(Writes, Vec<String>)> {
    let (query, table, positions) = plan(session, insert).await?;
    let mut encoder = RowEncoder::new(session, &table).await?;
    let mut rows = crate::batch::in_pieces(query.execute().await?);
    while let Some(batch) = rows.try_next().await? {
        encoder.insert(&batch, &positions).map_err(|error| error.context("nothing was inserted"))?;
    }
    Ok((encoder.finish(), query.findings.notices()))
}

/// Appends the rows a batch at a time. It needs no transaction, so the records' offsets have no gaps.
pub(super) async fn run(session: &Session, insert: &Insert) -> Result<SqlReply> {
    let (Writes { table, mut batches, .. }, notices) = writes(session, insert).await?;
    batches.sort_by_key(|(partition, _)| *partition);
    let mut stored = 0;
    for (partition, held) in batches {
        let count = u64::from(held.batch.record_count());
        session.broker.append(partition, held.batch).await.map_err(|error| {
            // A client takes `Unavailable` to mean that nothing was done, and sends the statement again.
            let kind = if stored > 0 && error.is_retriable() { ErrorKind::UnknownOutcome } else { error.kind() };
            error.with_kind(kind).context(format!("after {} had been stored", counted(stored, "row")))
        })?;
        stored += count;
    }
    let mut reply = notice(format!("inserted {} into `{}`", counted(stored, "row"), table.entry.name));
    reply.notices.extend(notices);
    Ok(reply)
}

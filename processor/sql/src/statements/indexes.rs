//! Runs CREATE INDEX, DROP INDEX and WAIT.

use logmill_catalog::{Change, Index};
use logmill_types::admin::SqlReply;
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorCode, ErrorKind, Result};

use super::notice;
use crate::index::{IndexLayout, IndexScan, Restriction, Selection, is_indexable};
use crate::session::Session;
use crate::syntax::CreateIndex;
use crate::table::{BoundTable, find_column};

const MAX_INDEXES: usize = 16;
const MAX_INDEX_COLUMNS: usize = 16;

pub(crate) fn name_of(create: &CreateIndex) -> String {
    let plain = |name: &String| name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let usual = || format!("{}_{}_idx", create.table, create.columns.iter().map(plain).collect::<Vec<_>>().join("_"));
    create.name.clone().unwrap_or_else(usual)
}

/// Returns the change that creates the index. The error says `AlreadyExists` only if the very same index does.
pub(crate) fn change(session: &Session, create: &CreateIndex) -> Result<Change> {
    let table = session.table(&create.table)?;
    let (BoundTable { entry, def }, topic) = (&table, session.access(&table)?.topic);
    let unsupported = |problem: String| Error::invalid(problem).with_code(ErrorCode::Unsupported);
    if IndexLayout::of(entry, &topic).is_none() {
        return Err(unsupported(format!("`{}` has no key that an index could refer to its rows by", entry.name))
            .with_help("index a table or a view whose key has no FLOAT, DOUBLE, JSON, INTERVAL or nested column"));
    }
    let mut columns = Vec::new();
    for name in &create.columns {
        let column = &def.columns[find_column(&def.columns, name)?];
        if !is_indexable(&column.kind) {
            return Err(unsupported(format!("`{}` is {}, which cannot be indexed", column.name, column.kind))
                .with_help("select it in a view as a DECIMAL or a STRING, and index that"));
        }
        columns.push(column.name.clone());
    }
    if entry.indexes.len() >= MAX_INDEXES || columns.len() > MAX_INDEX_COLUMNS {
        let problem = format!("a table has at most {MAX_INDEXES} indexes, each of at most {MAX_INDEX_COLUMNS} columns");
        return Err(Error::new(ErrorKind::TooLarge, problem).with_help("drop an index, or name fewer columns"));
    }
    let index = Index { name: name_of(create), columns };
    if entry.indexes.iter().any(|it| fold_case(&it.name) == fold_case(&index.name) && it.columns == index.columns) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("index `{}` already exists", index.name)));
    }
    Ok(Change::SetIndexes { before: entry.clone(), indexes: entry.indexes.iter().cloned().chain([index]).collect() })
}

pub(super) fn drop(session: &Session, name: &str) -> Result<Change> {
    let is_named = |index: &Index| fold_case(&index.name) == fold_case(name);
    let table = session.tables().find(|table| table.indexes.iter().any(is_named)).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("index `{name}` does not exist")).with_help("`SHOW INDEXES` lists them")
    })?;
    let indexes = table.indexes.iter().filter(|index| !is_named(index)).cloned().collect();
    Ok(Change::SetIndexes { before: table.clone(), indexes })
}

pub(super) fn show(session: &Session) -> SqlReply {
    let rows = session.tables().flat_map(|table| {
        table.indexes.iter().map(|index| [index.name.clone(), table.name.clone(), index.columns.join(", ")])
    });
    super::text_rows(["name", "table", "columns"], rows)
}

/// Waits for a job, or for the jobs that write a table or a view and then for its indexes.
pub(super) async fn wait(session: Session, name: String) -> Result<SqlReply> {
    let done = notice(format!("`{name}` has caught up"));
    if session.catalog.table(&name).is_err() && session.job(&name).is_ok() {
        return session.broker.catch_up(&name).await.map(|()| done);
    }
    if let Some(view) =
        session.catalog.view(&name).filter(|view| session.sees(logmill_types::access::Resource::Topic, &view.name))
    {
        for source in view.reads.clone() {
            Box::pin(wait(session.clone(), source)).await?;
        }
        return Ok(done);
    }
    let table = session.table(&name)?;
    let topic = session.access(&table)?.topic;
    for job in session.catalog.jobs_writing(&topic.name).map(|job| job.name.clone()).collect::<Vec<_>>() {
        session.broker.catch_up(&job).await?;
    }
    let may_read =
        session.broker.may(logmill_types::access::Action::Read, logmill_types::access::Resource::Topic, &topic.name);
    if let Some(layout) = IndexLayout::of(&table.entry, &topic).filter(|_| may_read) {
        // A read of no keys returns once the index has reached the end of each partition.
        let all = Selection::new(&layout, &Restriction::none(), None);
        let nothing = Selection { ranges: Vec::new(), is_secondary: true, ..all };
        IndexScan::begin((session.broker.clone(), session.catalog.version), (layout, topic), nothing, 0).await?;
    }
    Ok(done)
}

//! Lists the tables and views for a client that reads PostgreSQL's system tables.

use logmill_engine::connection::{TableKind, TableSchema};
use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::access::Resource;
use logmill_types::names::fold_case;

use super::values::result_columns;
use crate::session::Session;
use crate::table::{BoundTable, find_column};

fn with_columns(session: &Session, name: &str, columns: &[Column]) -> TableSchema {
    let all = session.catalog.annotations.get(&fold_case(name));
    let of_columns = (1..).zip(columns).filter_map(|(number, it)| Some((number, all?.columns.get(&it.name)?)));
    let comments = all.map(|all| (0, &all.own)).into_iter().chain(of_columns).filter(|(_, it)| !it.comment.is_empty());
    let comments = comments.map(|(number, it)| (number, it.comment.clone())).collect();
    TableSchema { name: name.to_owned(), columns: result_columns(columns), comments, ..TableSchema::default() }
}

fn of_table(session: &Session, BoundTable { entry, def }: BoundTable) -> TableSchema {
    let positions = |names: &mut dyn Iterator<Item = Option<&String>>| -> Option<Vec<usize>> {
        names.map(|name| find_column(&def.columns, name?).ok()).collect()
    };
    let key = def.key.as_ref().and_then(|key| positions(&mut key.selected_as.iter().map(Option::as_ref)));
    let indexes =
        entry.indexes.iter().filter_map(|it| Some((it.name.clone(), positions(&mut it.columns.iter().map(Some))?)));
    let job =
        session.catalog.job(&entry.name).ok().filter(|job| entry.is_view && session.sees(Resource::Job, &job.name));
    TableSchema {
        kind: if entry.is_view { TableKind::MaterializedView } else { TableKind::Table },
        required: (0..def.columns.len()).filter(|at| def.columns[*at].required).collect(),
        primary_key: key.unwrap_or_default(),
        indexes: indexes.collect(),
        statement: job.map(|job| job.program.source.clone()),
        reads: job.iter().flat_map(|job| job.tables.iter().chain(&job.program.requirements.views)).cloned().collect(),
        ..with_columns(session, &entry.name, &def.columns)
    }
}

pub(super) async fn all(session: &Session) -> Result<Vec<TableSchema>> {
    let tables = session.tables().map(|entry| Ok(of_table(session, BoundTable::new(entry.clone())?)));
    let mut schemas = tables.collect::<Result<Vec<_>>>()?;
    for view in session.views() {
        // A view whose query the user cannot plan is listed without columns.
        let columns = session.columns(&view.name).await.unwrap_or_default();
        let (statement, reads) = (Some(view.source.clone()), view.reads.clone());
        schemas.push(TableSchema {
            kind: TableKind::View,
            statement,
            reads,
            ..with_columns(session, &view.name, &columns)
        });
    }
    schemas.sort_by_cached_key(|schema| fold_case(&schema.name));
    Ok(schemas)
}

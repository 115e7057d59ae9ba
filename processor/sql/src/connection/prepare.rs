//! Prepares a statement: it finds the types of its parameters and its result, without running it.

use std::sync::Arc;

use futures::TryStreamExt;
use logmill_engine::connection::{Prepared, ResultColumn, SqlType, StatementKind};
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;
use parking_lot::Mutex;

use super::look_up::LookUp;
use super::values::{column_type, result_columns, sql_type};
use crate::binder::Settings;
use crate::session::{Parameters, Session};
use crate::statements::{self, analyze, erase, insert, modify, select, subscribe};
use crate::syntax::{self, Explain, Kind, Statement, Verb};

/// The engine's part of a [`Prepared`].
pub(super) struct Plan {
    pub text: String,
    pub statement: Statement,
    /// The type that each parameter's text is read as. One without a type is read as a literal in its place would be.
    pub types: Vec<Option<ColumnType>>,
    /// The way to answer a look-up by key. It is made again when its table has changed.
    pub look_up: Mutex<Option<Arc<LookUp>>>,
}

impl Plan {
    pub fn plan_look_up(&self, session: &Session, parameters: &[SqlType]) -> Option<Arc<LookUp>> {
        let Statement::Select(query) = &self.statement else { return None };
        let types: Vec<_> = parameters.iter().map(column_type).collect();
        let look_up = (!types.is_empty()).then(|| LookUp::of(session, query, &types)).flatten().map(Arc::new);
        self.look_up.lock().clone_from(&look_up);
        look_up
    }
}

/// The names that PostgreSQL's protocol reports for changes of definitions.
const TITLES: &str = "CREATE TABLE, CREATE VIEW, CREATE MATERIALIZED VIEW, CREATE JOB, CREATE FUNCTION, CREATE SINK, \
    CREATE SECRET, CREATE INDEX, ALTER TABLE, ALTER VIEW, ALTER MATERIALIZED VIEW, DROP TABLE, DROP VIEW, \
    DROP MATERIALIZED VIEW, DROP JOB, DROP FUNCTION, DROP SINK, DROP SECRET, DROP INDEX";

fn kind_of(statement: &Statement) -> StatementKind {
    let title = |verb: &str, kind: Kind| {
        let is_it = |title: &&str| title.split_once(' ') == Some((verb, kind.phrase()));
        StatementKind::Definition(TITLES.split(", ").find(is_it).unwrap_or_default())
    };
    let create = |kind| title("CREATE", kind);
    match statement {
        Statement::Select(_)
        | Statement::Explain(_)
        | Statement::Show(_)
        | Statement::ShowCreate(..)
        | Statement::ShowLineage { .. }
        | Statement::Describe(_) => StatementKind::Query,
        Statement::Subscribe { .. } => StatementKind::Subscribe,
        Statement::Insert(_) => StatementKind::Insert,
        Statement::Modify(modify) if modify.verb == Verb::Update => StatementKind::Update,
        Statement::Modify(modify) if modify.verb == Verb::Delete => StatementKind::Delete,
        Statement::Modify(_) => StatementKind::Truncate,
        Statement::Wait(_) => StatementKind::Wait,
        Statement::CreateTable(_) | Statement::CreateTableAs(_) => create(Kind::Table),
        Statement::CreateJob(job) => create(job.kind()),
        Statement::CreateFunction(_) => create(Kind::Function),
        Statement::CreateSink(_) => create(Kind::Sink),
        Statement::CreateSecret { .. } => create(Kind::Secret),
        Statement::CreateIndex(_) => create(Kind::Index),
        Statement::CreateView(_) => create(Kind::View),
        Statement::SetOptions(set) if set.is_comment => StatementKind::Definition("COMMENT"),
        Statement::AddColumns { .. } | Statement::SetOptions(_) => title("ALTER", Kind::Table),
        Statement::Rename { kind, .. } => title("ALTER", *kind),
        Statement::Swap { .. } => title("ALTER", Kind::MaterializedView),
        Statement::Erase { .. } => StatementKind::Definition("ERASE"),
        Statement::Drop { kind, .. } => title("DROP", *kind),
    }
}

/// Returns the statement's columns, and the types that it gives its parameters.
pub(super) async fn describe(
    session: &Session,
    statement: &Statement,
    text: &str,
) -> Result<(Vec<ResultColumn>, Vec<Option<ColumnType>>)> {
    let texts =
        |names: &[&str]| (names.iter().map(|name| Column::new(*name, ColumnType::String)).collect(), Vec::new());
    let (columns, inferred) = match statement {
        Statement::Select(query) => {
            let query = session.plan(query, Settings::default()).await?;
            (select::result_columns(&query.column_names, query.plan.schema().fields()), query.parameter_types)
        }
        Statement::Insert(insert) => (Vec::new(), insert::plan(session, insert).await?.0.parameter_types),
        Statement::Modify(modify) if modify::is_trim(session, modify)? => Default::default(),
        Statement::Modify(modify) => (Vec::new(), modify::plan(session, modify).await?.query.parameter_types),
        Statement::Subscribe { table, .. } => (subscribe::columns(&session.table(table)?)?.0, Vec::new()),
        Statement::Explain(Explain::AnalyzeJob(_) | Explain::AnalyzeQuery(_)) => texts(&analyze::COLUMNS),
        Statement::Erase { .. } => texts(&erase::COLUMNS),
        // These change nothing, and all their columns are text.
        Statement::Explain(_)
        | Statement::Show(_)
        | Statement::ShowCreate(..)
        | Statement::ShowLineage { .. }
        | Statement::Describe(_) => {
            let session = Session { parameters: Arc::default(), ..session.clone() };
            let header = statements::run(session, text, Default::default()).await?.try_next().await?;
            let names = header.into_iter().flat_map(|header| header.columns);
            (names.map(|column| Column::new(column.name, ColumnType::String)).collect(), Vec::new())
        }
        _ => Default::default(),
    };
    Ok((result_columns(&columns), inferred))
}

pub(super) async fn prepare(
    mut session: Session,
    text: String,
    declared: Vec<Option<SqlType>>,
) -> Result<Arc<Prepared>> {
    let statement = syntax::parse(&text)?;
    let mut types: Vec<_> = declared.iter().map(|kind| kind.as_ref().map(column_type)).collect();
    session.parameters = Arc::new(Parameters { types: types.clone(), values: None });
    let (columns, mut inferred) = describe(&session, &statement, &text).await?;
    let count = types.len().max(inferred.len());
    types.resize(count, None);
    inferred.resize(count, None);
    let mut parameters = Vec::new();
    for (kind, inferred) in types.iter_mut().zip(inferred) {
        let shown = parameters.push_mut(sql_type(kind.as_ref().or(inferred.as_ref()).unwrap_or(&ColumnType::String)));
        // A table reads a time that has no offset by its own options, and a text may turn out to be of any type.
        if !matches!(shown, SqlType::String | SqlType::Date | SqlType::Timestamp { .. }) {
            kind.get_or_insert(column_type(shown));
        }
    }
    let (kind, plan) = (kind_of(&statement), Plan { text, statement, types, look_up: Mutex::default() });
    plan.plan_look_up(&session, &parameters);
    Ok(Arc::new(Prepared { kind, parameters, columns, plan: Box::new(plan) }))
}

//! Runs CREATE VIEW. A materialized view has its own copy of each plain view that it reads, so it is built again.

use std::sync::Arc;

use logmill_catalog::{Change, Job, PlainView};
use logmill_engine::Caller;
use logmill_formats::Column;
use logmill_types::access::{Action, Resource};
use logmill_types::admin::SqlReply;
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};

use super::select::result_columns;
use super::{create_job, replace, unless_it_exists};
use crate::binder::{Settings, name_columns};
use crate::session::Session;
use crate::syntax::{self, Definition, NamedQuery, Statement, tables_read};

/// Returns the columns of a view or a new table. Their names must differ, so that a query can choose each.
pub(super) async fn columns_of(session: &Session, create: &NamedQuery) -> Result<Vec<Column>> {
    let mut query = session.plan(&create.query, Settings::default()).await?;
    name_columns(query.column_names.iter_mut(), &create.columns)?;
    let names = &query.column_names;
    if let Some(twice) = (1..names.len()).find(|at| names[..*at].contains(&names[*at])) {
        return Err(Error::invalid(format!("two columns have the name `{}`", names[twice]))
            .with_help("give them different names with AS"));
    }
    Ok(result_columns(names, query.plan.schema().fields()))
}

fn statement_of(view: &PlainView) -> Result<NamedQuery> {
    match syntax::parse(&view.source)? {
        Statement::CreateView(create) => Ok(create),
        _ => Err(Error::internal("a view's definition is no query")),
    }
}

impl Session {
    /// Returns the columns of a table or of either kind of view.
    pub async fn columns(&self, name: &str) -> Result<Vec<Column>> {
        let Some(view) = self.catalog.view(name) else { return Ok(self.table(name)?.def.columns) };
        self.broker.require(Action::Describe, Resource::Topic, &view.name)?;
        columns_of(&Self { has_postgres_names: false, ..self.clone() }, &statement_of(view)?).await
    }
}

/// Returns the change that creates or replaces the view. It fails if a view that reads this one would then be invalid.
pub(super) async fn change(session: &Session, create: &NamedQuery, text: &str) -> Result<Change> {
    create.options.allow_only(if create.or_replace { &["rebuild"] } else { &[] })?;
    columns_of(session, create).await?;
    let (catalog, definition) = (&session.catalog, Definition::parse(text)?);
    let before = catalog.view(&create.name).filter(|_| create.or_replace).cloned();
    let revision = match &before {
        Some(before) => before.revision + u64::from(!Definition::parse(&before.source)?.is_same(&definition)),
        None => 0,
    };
    let name = before.as_ref().map_or(&create.name, |before| &before.name).clone();
    let reads = tables_read(&create.query).iter().filter_map(|name| catalog.relation_name(name).cloned()).collect();
    let view = PlainView { name: name.clone(), source: definition.statement(false), reads, revision };
    Ok(Change::SetView { view, before })
}

/// Fails if a plain view that reads this one is not valid in the session.
pub(super) async fn check_readers(session: &Session, name: &str) -> Result<()> {
    for reader in session.catalog.views_over(session.catalog.relation_name(name).into_iter().cloned().collect()) {
        let refusal = |error: Error| {
            error.context(format!("view `{reader}` reads it")).with_kind(logmill_types::ErrorKind::Conflict)
        };
        session.columns(&reader).await.map_err(|error| refusal(error).with_help("change or drop that view first"))?;
    }
    Ok(())
}

pub(super) async fn create(session: Session, create: NamedQuery, text: &str, caller: &Caller) -> Result<SqlReply> {
    let (name, change) = (&create.name, change(&session, &create, text).await);
    let Ok(change @ Change::SetView { before: Some(_), .. }) = change else {
        let created = async { session.broker.change(caller.request, change?).await }.await;
        let exists = create.if_not_exists && session.catalog.relation_name(name).is_some();
        return unless_it_exists(created, exists, "view", name);
    };
    let context = |error: Error| error.context(format!("`{name}` cannot be replaced"));
    let draft = session.after(change.clone()).map_err(context)?;
    check_readers(&draft, name).await.map_err(context)?;
    let uses = |job: &&Arc<Job>| job.program.requirements.views.iter().any(|view| fold_case(view) == fold_case(name));
    let rebuilds = create_job::rebuild_option(&create.options)? != Some(false);
    let mut stale = Vec::new();
    for job in session.catalog.jobs.values().filter(uses).filter(|_| rebuilds) {
        if replace::has_stale_views(&draft, job)? {
            let checked = replace::verdict(&draft, job, &replace::with_replace(job)?.0).await;
            checked.map_err(|error| context(error.context(format!("`{}` reads it", job.name))))?;
            stale.push(job.name.clone());
        }
    }
    session.broker.change(caller.request, change).await.map_err(context)?;
    let mut notices = vec![format!("replaced view `{name}`")];
    for job in stale {
        let rebuilt = async {
            let session = session.refreshed().await?;
            let (create, text) = replace::with_replace(session.job(&job)?)?;
            session.broker.outcome(replace::begin(&session, create, &text, &session.broker.new_caller()).await?).await
        };
        let problem = format!("view `{name}` was replaced, but `{job}` still has its old query");
        notices.push(rebuilt.await.map_err(|error| error.context(problem))?);
    }
    Ok(SqlReply { notices, ..SqlReply::default() })
}

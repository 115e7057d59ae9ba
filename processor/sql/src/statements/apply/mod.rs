//! Runs EXPLAIN APPLY, which lists the statements that bring the catalog in line with a script of definitions.
//!
//! Each step is tried on a copy of the catalog, so a script is checked as a whole before `logmill apply` runs any of it.
//! A step that the copy refuses is tried again after the others, which puts the steps in an order that works.

mod jobs;
mod prune;
mod tables;

use std::sync::Arc;

use logmill_catalog::Change;
use logmill_types::admin::SqlReply;
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorKind, Result, statements};

use super::{drop, indexes, set_options, text_rows};
use crate::session::Session;
use crate::syntax::{self, Kind, Statement, TopicFate, quote_name, tables_read};

const MAX_STATEMENTS: usize = 5000;

/// One thing that the script wants, or that `--prune` drops.
struct Wanted {
    /// The statement's position in the script, from 1. One that `--prune` adds has none.
    number: Option<usize>,
    text: String,
    statement: Statement,
    kind: Kind,
    name: String,
    /// Whether the statement defines `name`. Otherwise it adds to it or drops it.
    defines: bool,
    /// The names that must be as the script wants them first.
    needs: Vec<String>,
}

/// What a statement comes to.
struct Step {
    action: &'static str,
    detail: String,
    /// The statements to run, in order.
    statements: Vec<String>,
    /// The catalog as it would be afterwards.
    after: Session,
}

impl Step {
    fn unchanged(session: &Session) -> Self {
        Self { action: "unchanged", detail: String::new(), statements: Vec::new(), after: session.clone() }
    }

    fn new(action: &'static str, statement: impl Into<String>, after: Session) -> Self {
        Self { action, detail: String::new(), statements: vec![statement.into()], after }
    }
}

fn kind_of(session: &Session, name: &str) -> Kind {
    match session.catalog.table(name) {
        Ok(table) if table.is_view => Kind::MaterializedView,
        Err(_) if session.catalog.view(name).is_some() => Kind::View,
        _ => Kind::Table,
    }
}

impl Wanted {
    fn parse(number: Option<usize>, text: &str) -> Result<Self> {
        let statement = syntax::parse(text)?;
        let mut needs = statement.defining_query().map(tables_read).unwrap_or_default();
        let (kind, name, defines) = match &statement {
            Statement::CreateTable(create) => (Kind::Table, create.name.clone(), true),
            Statement::CreateView(create) => (Kind::View, create.name.clone(), true),
            Statement::CreateJob(create) => {
                if let syntax::JobBody::Insert(insert) = &create.body {
                    needs.push(insert.table.clone());
                }
                (create.kind(), create.name.clone(), true)
            }
            Statement::CreateSink(create) => {
                needs.push(create.table.clone());
                (Kind::Sink, create.name.clone(), true)
            }
            Statement::CreateIndex(create) => {
                needs.push(create.table.clone());
                (Kind::Index, indexes::name_of(create), true)
            }
            Statement::SetOptions(set) => (Kind::Table, needs.push_mut(set.table.clone()).clone(), false),
            Statement::Drop { kind, name, .. } if number.is_none() => (*kind, name.clone(), false),
            _ => {
                return Err(Error::invalid(
                    "this statement does not say how something should be, so it cannot be applied",
                )
                .with_help(
                    "a script can have CREATE of a table, a view, a job, a sink or an index, ALTER … SET and \
                         COMMENT ON. Run any other statement with `logmill sql`",
                ));
            }
        };
        let needs = needs.iter().map(|name| fold_case(name)).collect();
        Ok(Self { number, text: text.to_owned(), statement, kind, name, defines, needs })
    }

    /// Indexes have names of their own. All else shares one set of names here.
    fn identity(&self) -> (bool, String) {
        (self.kind == Kind::Index, fold_case(&self.name))
    }

    async fn step(&self, session: &Session) -> Result<Step> {
        if let Some(operation) = session.catalog.operation_on(&self.name).filter(|_| self.kind != Kind::Index) {
            return Ok(Step { action: "wait", detail: operation.describe(), ..Step::unchanged(session) });
        }
        let is_relation = matches!(self.kind, Kind::Table | Kind::View | Kind::MaterializedView);
        let present = kind_of(session, &self.name);
        if self.defines && is_relation && present != self.kind && session.catalog.relation_name(&self.name).is_some() {
            let problem = format!("it exists as a {}", present.phrase().to_lowercase());
            return Err(Error::new(ErrorKind::Conflict, problem).with_help("drop or rename that first"));
        }
        let simply = |action, changes: Vec<Change>| match changes.is_empty() {
            true => Ok(Step::unchanged(session)),
            false => Ok(Step::new(action, &self.text, session.after(Change::All(changes))?)),
        };
        match &self.statement {
            Statement::CreateTable(create) => tables::step(session, create, &self.text),
            Statement::CreateView(create) => jobs::view_step(session, create, &self.text).await,
            Statement::CreateJob(create) => jobs::job_step(session, create, &self.text).await,
            Statement::CreateSink(create) => jobs::sink_step(session, create, &self.text),
            Statement::CreateIndex(create) => match indexes::change(session, create) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Step::unchanged(session)),
                change => match indexes::drop(session, &self.name) {
                    Ok(dropping) => {
                        let without = session.after(dropping)?;
                        let statements = vec![format!("DROP INDEX {}", quote_name(&self.name)), self.text.clone()];
                        Ok(Step {
                            statements,
                            ..Step::new("replace", "", without.after(indexes::change(&without, create)?)?)
                        })
                    }
                    Err(_) => simply("create", vec![change?]),
                },
            },
            Statement::SetOptions(set) => {
                let step = simply("alter", set_options::changes(session, set).await?)?;
                let names: Vec<_> = set.options.iter().map(|(name, _)| name.as_str()).collect();
                let of = set.column.as_ref().map(|column| format!(" of `{column}`")).unwrap_or_default();
                let verb = if self.number.is_none() { "reset " } else { "" };
                Ok(Step { detail: format!("{verb}{}{of}", names.join(", ")), ..step })
            }
            _ => {
                let (change, _) = drop::change(session, self.kind, &self.name, false, Some(TopicFate::Keep))?;
                let detail = if self.kind == Kind::Table { "its topic is kept" } else { "" };
                Ok(Step { detail: detail.to_owned(), ..simply("drop", vec![change])? })
            }
        }
    }
}

type Row = [String; 6];

fn row(number: Option<usize>, action: &str, (kind, name): (&str, &str), detail: String, sql: String) -> Row {
    [
        number.map(|it| it.to_string()).unwrap_or_default(),
        action.to_owned(),
        kind.to_lowercase(),
        name.to_owned(),
        detail,
        sql,
    ]
}

fn refusal(wanted: &Wanted, error: &Error) -> Row {
    row(wanted.number, "refused", (wanted.kind.phrase(), &wanted.name), error.to_string(), String::new())
}

async fn plan(session: &Session, script: &str, prunes: bool) -> Result<Vec<Row>> {
    let (statements, mut pending, mut rows) = (statements::split(script), Vec::<Wanted>::new(), Vec::new());
    if statements.len() > MAX_STATEMENTS {
        return Err(Error::new(ErrorKind::TooLarge, format!("a script has at most {MAX_STATEMENTS} statements")));
    }
    for (number, statement) in (1..).zip(&statements) {
        match Wanted::parse(Some(number), statement.text) {
            Ok(new) if new.defines && pending.iter().any(|it| it.defines && it.identity() == new.identity()) => {
                rows.push(refusal(&new, &Error::invalid("it is defined twice")));
            }
            Ok(new) => pending.push(new),
            Err(error) => rows.push(row(Some(number), "refused", ("", ""), error.to_string(), String::new())),
        }
    }
    if !rows.is_empty() {
        return Ok(rows);
    }
    if prunes {
        for statement in [prune::drops(session, &pending), prune::resets(session, &pending)].concat() {
            pending.push(Wanted::parse(None, &statement)?);
        }
    }

    let mut session = Session { parameters: Arc::default(), ..session.clone() };
    let mut refused: Vec<(Wanted, Error)> = Vec::new();
    loop {
        let defines = |other: &Wanted, name: &String| other.defines && other.identity() == (false, name.clone());
        let is_ready = |it: &Wanted| !it.needs.iter().any(|name| pending.iter().any(|other| defines(other, name)));
        // Names that need each other are tried as they come, and then fail with the name that is missing.
        let Some(at) = pending.iter().position(is_ready).or((!pending.is_empty()).then_some(0)) else { break };
        let wanted = pending.remove(at);
        match wanted.step(&session).await {
            Ok(Step { action, detail, statements, after }) => {
                let kind = if !matches!(wanted.statement, Statement::SetOptions(_)) {
                    wanted.kind
                } else {
                    kind_of(&session, &wanted.name)
                };
                if !statements.is_empty() {
                    pending.extend(refused.drain(..).map(|(wanted, _)| wanted));
                    pending.sort_by_key(|it| it.number.unwrap_or(usize::MAX));
                }
                rows.push(row(wanted.number, action, (kind.phrase(), &wanted.name), detail, statements.join("\n;\n")));
                session = after;
            }
            Err(error) if error.is_retriable() => return Err(error),
            Err(error) => refused.push((wanted, error)),
        }
        tokio::task::yield_now().await;
    }
    rows.extend(refused.iter().map(|(wanted, error)| refusal(wanted, error)));
    Ok(rows)
}

pub(super) const COLUMNS: [&str; 6] = ["statement", "action", "kind", "name", "detail", "sql"];

pub(super) async fn explain(session: &Session, script: &str, prunes: bool) -> Result<SqlReply> {
    Ok(text_rows(COLUMNS, plan(session, script, prunes).await?))
}

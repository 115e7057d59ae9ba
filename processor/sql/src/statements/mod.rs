//! Runs one statement.

mod alter_table;
pub(crate) mod commit;
mod create_job;
mod create_table;
mod derived;
pub(crate) mod drop;
pub(crate) mod encode;
mod functions;
mod indexes;
pub(crate) mod insert;
mod inspect;
mod layout;
pub(crate) mod modify;
mod rebuild;
mod replace;
pub(crate) mod rows;
mod schemas;
pub(crate) mod select;
mod sinks;
pub(crate) mod subscribe;

use std::sync::Arc;

use futures::{StreamExt, stream};
use logmill_catalog::Secret;
use logmill_engine::{Broker, Caller, SqlReplies};
use logmill_types::access::{Action, CLUSTER, Resource};
use logmill_types::admin::{SqlColumn, SqlReply};
use logmill_types::units::counted;
use logmill_types::{ErrorKind, RequestId, Result};

use crate::session::Session;
use crate::syntax::{self, Kind, Statement, TopicFate, Verb};

pub(crate) async fn execute(session: Session, text: &str, caller: Caller) -> Result<SqlReplies> {
    let (broker, request) = (session.broker.clone(), caller.request);
    if let Some(replies) = earlier_outcome(&broker, request) {
        return Ok(replies);
    }
    // An earlier attempt of the same request may take effect while this one is planned, and make this one fail.
    run(session, text, caller).await.or_else(|error| earlier_outcome(&broker, request).ok_or(error))
}

/// Returns the reply to a request that an earlier attempt has already completed, or has begun as an operation.
fn earlier_outcome(broker: &Arc<dyn Broker>, request: RequestId) -> Option<SqlReplies> {
    if broker.catalog().operations.contains_key(&request) {
        return Some(outcome(broker, request));
    }
    broker.was_done(request).then(|| only(notice("the statement had already taken effect".to_owned())))
}

pub(crate) async fn run(mut session: Session, text: &str, caller: Caller) -> Result<SqlReplies> {
    let request = caller.request;
    let statement = syntax::parse(text)?;
    if !matches!(statement, Statement::Select(_) | Statement::Insert(_) | Statement::Modify(_)) {
        // A definition is stored as its text, which would not have their values.
        session.parameters = Arc::default();
    }
    let reply = match statement {
        Statement::Select(query) => return Ok(select::run(&session, &query).await?.into_replies()),
        Statement::Subscribe { table, after } => {
            return Ok(subscribe::run(&session, &table, after.as_deref())?.into_replies());
        }
        Statement::Wait(name) => return Ok(stream::once(indexes::wait(session, name)).boxed()),
        Statement::CreateIndex(create) => indexes::create(&session, create, request).await?,
        Statement::Show(Kind::Index) => indexes::show(&session),
        Statement::Modify(modify) => {
            let (count, notices) = modify::run(&session, &modify).await?;
            let verb = if modify.verb == Verb::Update { "updated" } else { "deleted" };
            let done = format!("{verb} {} of `{}`", counted(count, "row"), modify.table);
            SqlReply { notices: [vec![done], notices].concat(), ..Default::default() }
        }
        Statement::CreateTable { name, if_not_exists, body, options } => {
            let created = create_table::run(&session, &name, body, &options, request).await;
            unless_it_exists(created, if_not_exists, "table", &name)?
        }
        Statement::AddColumns { table, if_not_exists, body } => {
            alter_table::add_columns(&session, &table, if_not_exists, body, request).await?
        }
        Statement::CreateJob(create) if create.or_replace && session.catalog.job(&create.name).is_ok() => {
            return Ok(outcome(&session.broker, replace::begin(&session, create, text, &caller).await?));
        }
        Statement::SetOptions { table, options } => {
            alter_table::set_options(&session, &table, &options, request).await?
        }
        Statement::Swap { view, with, is_forced } => {
            let operation = rebuild::begin_swap(&session, [&view, &with], is_forced, &caller).await?;
            return Ok(outcome(&session.broker, operation));
        }
        Statement::CreateJob(create) => {
            let (noun, name, if_not_exists) = (create.kind().noun(), create.name.clone(), create.if_not_exists);
            let created = create_job::run(&session, create, text, &caller).await;
            let warnings = created.clone().unwrap_or_default();
            let mut reply = unless_it_exists(created.map(drop), if_not_exists, noun, &name)?;
            reply.notices.extend(warnings);
            reply
        }
        Statement::CreateFunction(create) => {
            let (name, if_not_exists) = (create.name.clone(), create.if_not_exists);
            unless_it_exists(functions::create(&session, create, &caller).await, if_not_exists, "function", &name)?
        }
        Statement::CreateSink(create) => {
            // This waits for the destination, and meanwhile the caller is told that the statement is still running.
            let text = text.to_owned();
            let creating = async move {
                if create.or_replace && session.catalog.job(&create.name).is_ok() {
                    let begun = sinks::replace(&session, &create, &text, &caller).await;
                    let operation =
                        begun.map_err(|error| error.context(format!("`{}` cannot be replaced", create.name)))?;
                    return session.broker.outcome(operation).await.map(notice);
                }
                let created = sinks::create(&session, &create, &text, &caller).await;
                unless_it_exists(created, create.if_not_exists, "sink", &create.name)
            };
            return Ok(stream::once(creating).boxed());
        }
        Statement::CreateSecret { name, value, if_not_exists, replaces } => {
            let secret = Secret { name: name.clone(), value, encrypted: None };
            let created = sinks::create_secret(&session, secret, replaces, request).await;
            unless_it_exists(created, if_not_exists, "secret", &name)?
        }
        Statement::Show(Kind::Secret) => {
            session.broker.require(Action::Describe, Resource::Cluster, CLUSTER)?;
            text_rows(["name"], session.catalog.secrets.values().map(|it| [it.name.clone()]))
        }
        Statement::Show(Kind::Function) => functions::show(&session)?,
        Statement::Insert(insert) => insert::run(&session, &insert).await?,
        Statement::Explain(what) => inspect::explain(&session, what).await?,
        Statement::Show(kind) => inspect::show(&session, kind),
        Statement::Describe(name) => inspect::describe(&session, &name)?,
        Statement::Drop { kind, name, if_exists, cascade, topic } => {
            let dropped = match topic {
                Some(TopicFate::Delete) => drop::with_topic(&session, &name, cascade, request).await,
                _ => drop::run(&session, kind, &name, cascade, request).await,
            };
            match dropped {
                Err(error) if if_exists && error.kind() == ErrorKind::NotFound => notice(error.message().to_owned()),
                dropped => dropped?,
            }
        }
    };
    Ok(only(reply))
}

fn only(reply: SqlReply) -> SqlReplies {
    stream::iter([Ok(reply)]).boxed()
}

/// The operation's report, once it has ended.
fn outcome(broker: &Arc<dyn Broker>, operation: RequestId) -> SqlReplies {
    let broker = broker.clone();
    stream::once(async move { broker.outcome(operation).await.map(notice) }).boxed()
}

fn notice(text: String) -> SqlReply {
    SqlReply { notices: vec![text], ..Default::default() }
}

/// Rows whose columns are all text.
fn text_rows<const N: usize>(names: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> SqlReply {
    let columns = names.map(|name| SqlColumn { name: name.to_owned(), sql_type: "STRING".to_owned(), is_key: false });
    let object = |row: [String; N]| serde_json::Value::from_iter(names.into_iter().zip(row)).to_string();
    SqlReply { columns: columns.into(), rows: rows.into_iter().map(object).collect(), ..Default::default() }
}

fn unless_it_exists(created: Result<()>, if_not_exists: bool, noun: &str, name: &str) -> Result<SqlReply> {
    match created {
        Ok(()) => Ok(notice(format!("created {noun} `{name}`"))),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error.context(format!("{noun} `{name}` cannot be created")))
        }
        Err(error) if if_not_exists => Ok(notice(error.message().to_owned())),
        Err(error) if !["view", "job", "sink", "secret"].contains(&noun) => {
            Err(error.with_help("drop it first, choose another name, or add IF NOT EXISTS"))
        }
        Err(error) => Err(error.with_help("write CREATE OR REPLACE, choose another name, or add IF NOT EXISTS")),
    }
}

//! Runs one statement.

mod alter_table;
pub(crate) mod analyze;
mod apply;
pub(crate) mod commit;
mod create_job;
mod create_table;
mod create_table_as;
mod derived;
pub(crate) mod drop;
pub(crate) mod encode;
pub(crate) mod erase;
mod functions;
pub(crate) mod indexes;
pub(crate) mod insert;
mod inspect;
mod layout;
pub(crate) mod modify;
mod rebuild;
pub(crate) mod rename;
mod replace;
pub(crate) mod rows;
mod schemas;
pub(crate) mod select;
mod set_options;
mod show_create;
mod sinks;
pub(crate) mod subscribe;
mod views;

use std::sync::Arc;

use futures::{StreamExt, stream};
use logmill_catalog::Secret;
use logmill_engine::{Broker, Caller, SqlReplies};
use logmill_types::access::{Action, CLUSTER, Resource};
use logmill_types::admin::{SqlColumn, SqlReply};
use logmill_types::units::counted;
use logmill_types::{ErrorKind, RequestId, Result};

use crate::session::Session;
use crate::syntax::{self, Kind, Statement, Verb};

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
        Statement::Wait(name) => return Ok(later(indexes::wait(session, name))),
        Statement::CreateIndex(create) => {
            let created = async { session.broker.change(request, indexes::change(&session, &create)?).await }.await;
            unless_it_exists(created, create.if_not_exists, "index", &indexes::name_of(&create))?
        }
        Statement::Show(Kind::Index) => indexes::show(&session),
        Statement::Modify(modify) => {
            let (count, notices) = modify::run(&session, &modify).await?;
            let verb = if modify.verb == Verb::Update { "updated" } else { "deleted" };
            let done = format!("{verb} {} of `{}`", counted(count, "row"), modify.table);
            SqlReply { notices: [vec![done], notices].concat(), ..Default::default() }
        }
        Statement::CreateTable(create) => {
            let created =
                async { session.broker.change(request, create_table::change(&session, &create)?).await }.await;
            unless_it_exists(created, create.if_not_exists, "table", &create.name)?
        }
        // These may take long, and meanwhile the caller is told that the statement is still running.
        Statement::CreateTableAs(create) => {
            return Ok(later(async move {
                let created = create_table_as::run(&session, &create, request).await;
                with_notices(created, create.if_not_exists, "table", &create.name)
            }));
        }
        Statement::CreateView(create) => {
            let text = text.to_owned();
            return Ok(later(async move { views::create(session, create, &text, &caller).await }));
        }
        Statement::Erase { table, condition } => return Ok(later(erase::run(session, table, condition))),
        Statement::Rename { from, to, .. } => rename::run(&session, &from, &to, request, |_| true).await?,
        Statement::AddColumns { table, if_not_exists, body } => {
            let (change, done) = alter_table::add_columns(&session, &table, if_not_exists, body)?;
            session.broker.change(request, change).await.map(|()| notice(done))?
        }
        Statement::CreateJob(create) if create.or_replace && session.catalog.job(&create.name).is_ok() => {
            return Ok(outcome(&session.broker, replace::begin(&session, create, text, &caller).await?));
        }
        Statement::SetOptions(set) => return set_options::run(&session, &set, &caller).await,
        Statement::Swap { view, with, is_forced } => {
            let operation = rebuild::begin_swap(&session, [&view, &with], is_forced, &caller).await?;
            return Ok(outcome(&session.broker, operation));
        }
        Statement::CreateJob(create) => {
            let (noun, name, if_not_exists) = (create.kind().noun(), create.name.clone(), create.if_not_exists);
            with_notices(create_job::run(&session, create, text, &caller).await, if_not_exists, noun, &name)?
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
            return Ok(later(creating));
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
        Statement::Describe(name) => inspect::describe(&session, &name).await?,
        Statement::ShowCreate(kind, name) => show_create::run(&session, kind, &name)?,
        Statement::ShowLineage { of, is_downstream } => inspect::lineage(&session, of, is_downstream).await?,
        Statement::Drop { kind, name, if_exists, cascade, topic } => {
            let dropped = async {
                let (change, done) = drop::change(&session, kind, &name, cascade, topic)?;
                session.broker.change(request, change).await.map(|()| notice(done))
            };
            match dropped.await {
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

fn later(reply: impl Future<Output = Result<SqlReply>> + Send + 'static) -> SqlReplies {
    stream::once(reply).boxed()
}

/// The operation's report, once it has ended.
fn outcome(broker: &Arc<dyn Broker>, operation: RequestId) -> SqlReplies {
    let broker = broker.clone();
    later(async move { broker.outcome(operation).await.map(notice) })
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

fn with_notices(created: Result<Vec<String>>, if_not_exists: bool, noun: &str, name: &str) -> Result<SqlReply> {
    let notices = created.clone().unwrap_or_default();
    let mut reply = unless_it_exists(created.map(|_| ()), if_not_exists, noun, name)?;
    reply.notices.extend(notices);
    Ok(reply)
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

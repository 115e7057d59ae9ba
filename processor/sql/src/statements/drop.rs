//! Runs DROP.

use logmill_catalog::Change;
use logmill_types::access::{Action, Resource};
use logmill_types::admin::SqlReply;
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::{indexes, notice};
use crate::session::Session;
use crate::syntax::Kind;

pub(super) async fn run(
    session: &Session,
    kind: Kind,
    name: &str,
    cascade: bool,
    request: RequestId,
) -> Result<SqlReply> {
    let (change, note) = match kind {
        Kind::Index => return indexes::drop(session, name, request).await,
        Kind::Secret => (Change::DropSecret { name: session.catalog.secret(name)?.name.clone() }, String::new()),
        Kind::Sink if !session.catalog.job(name)?.is_sink() => {
            return Err(Error::invalid(format!("`{name}` is no sink")).with_help(format!("write DROP JOB {name}")));
        }
        Kind::Job | Kind::Sink => (Change::DropJob { name: name.to_owned(), cascade }, String::new()),
        Kind::Function => (Change::DropFunction { name: session.catalog.function(name)?.name.clone() }, String::new()),
        Kind::Table | Kind::View => {
            let table = session.catalog.table(name)?;
            let (name, topic) = (table.name.clone(), &table.topic);
            let wrong = |is: &str, word: &str| {
                Err(Error::invalid(format!("`{name}` is a {is}")).with_help(format!("write DROP {word} {name}")))
            };
            match (kind, table.is_view) {
                (Kind::View, false) => return wrong("table", "TABLE"),
                (Kind::Table, true) => return wrong("view", "MATERIALIZED VIEW"),
                (_, true) => (Change::DropJob { name, cascade }, ", and its topic".to_owned()),
                (_, false) => (Change::DropTable { name, cascade }, format!(". Topic `{topic}` is kept")),
            }
        }
    };
    session.broker.change(request, change).await?;
    Ok(notice(format!("dropped {} `{name}`{note}", kind.noun())))
}

/// Drops a table, and then deletes its topic.
pub(super) async fn with_topic(session: &Session, name: &str, cascade: bool, request: RequestId) -> Result<SqlReply> {
    let table = session.table(name)?.entry;
    let (name, topic) = (&table.name, &table.topic);
    session.broker.require(Action::Delete, Resource::Topic, topic)?;
    if session.catalog.tables.values().any(|other| other.topic == *topic && other.name != *name) {
        return Err(Error::new(ErrorKind::Conflict, format!("another table or a view has the topic `{topic}` too"))
            .with_help("drop that first, or write KEEP TOPIC"));
    }
    run(session, Kind::Table, name, cascade, session.broker.new_caller().request).await?;
    if session.catalog.topic(topic).is_ok() {
        let deleted = session.broker.change(request, Change::DeleteTopic { name: topic.clone() }).await;
        deleted.map_err(|error| error.context(format!("table `{name}` was dropped, but its topic was not")))?;
    }
    Ok(notice(format!("dropped table `{name}`, and its topic")))
}

/// Fails if a new table of the same name would have the dropped table's rows, which no PostgreSQL client expects.
pub(crate) async fn require_no_rows_left(session: &Session, name: &str) -> Result<()> {
    let Ok(table) = session.table(name).map(|table| table.entry) else { return Ok(()) };
    let Ok(topic) = session.catalog.topic(&table.topic) else { return Ok(()) };
    let is_droppable = !table.is_view && session.broker.may(Action::Delete, Resource::Topic, &topic.name);
    if !is_droppable
        || fold_case(&topic.name) != fold_case(&table.name)
        || session.broker.bounds(topic).await?.iter().all(|bounds| bounds.start == bounds.end)
    {
        return Ok(());
    }
    let name = &table.name;
    let problem = format!("the rows of `{name}` would stay in its topic, and a new table `{name}` would have them");
    Err(Error::new(ErrorKind::Conflict, problem)
        .with_help(format!("write DROP TABLE {name} DELETE TOPIC, or DROP TABLE {name} KEEP TOPIC")))
}

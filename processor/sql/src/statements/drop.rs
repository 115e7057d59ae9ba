//! Runs DROP.

use logmill_catalog::Change;
use logmill_types::access::{Action, Resource};
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorKind, Result};

use super::indexes;
use crate::session::Session;
use crate::syntax::{Kind, TopicFate};

/// Returns the change that drops something, and the notice that says what it has done.
pub(crate) fn change(
    session: &Session,
    kind: Kind,
    name: &str,
    cascade: bool,
    fate: Option<TopicFate>,
) -> Result<(Change, String)> {
    let catalog = &session.catalog;
    let wrong = |is: &str, word: &str| {
        Error::invalid(format!("`{name}` is a {is}")).with_help(format!("write DROP {word} {name}"))
    };
    let (change, note) = match kind {
        Kind::Index => (indexes::drop(session, name)?, String::new()),
        Kind::Secret => (Change::DropSecret { name: catalog.secret(name)?.name.clone() }, String::new()),
        Kind::Sink if !catalog.job(name)?.is_sink() => {
            return Err(Error::invalid(format!("`{name}` is no sink")).with_help(format!("write DROP JOB {name}")));
        }
        Kind::Job | Kind::Sink => (Change::DropJob { name: name.to_owned(), cascade }, String::new()),
        Kind::Function => (Change::DropFunction { name: catalog.function(name)?.name.clone() }, String::new()),
        Kind::View if catalog.view(name).is_some() => {
            (Change::DropView { name: name.to_owned(), cascade }, String::new())
        }
        _ if catalog.view(name).is_some() => return Err(wrong("plain view", "VIEW")),
        Kind::Table if catalog.table(name)?.is_view => return Err(wrong("view", "MATERIALIZED VIEW")),
        Kind::Table => drop_table(session, name, cascade, fate)?,
        _ if !catalog.table(name)?.is_view => return Err(wrong("table", "TABLE")),
        _ => (Change::DropJob { name: name.to_owned(), cascade }, ", and its topic".to_owned()),
    };
    Ok((change, format!("dropped {} `{name}`{note}", kind.noun())))
}

fn owns_topic(session: &Session, name: &str) -> bool {
    session.table(name).is_ok_and(|table| table.def.owns_topic)
}

fn drop_table(session: &Session, name: &str, cascade: bool, fate: Option<TopicFate>) -> Result<(Change, String)> {
    let (catalog, table) = (&session.catalog, session.catalog.table(name)?);
    let (name, topic) = (&table.name, &table.topic);
    let change = Change::DropTable { name: name.clone(), cascade };
    let is_shared = catalog.tables.values().any(|other| other.topic == *topic && other.name != *name);
    if fate != Some(TopicFate::Delete) && (fate.is_some() || is_shared || !owns_topic(session, name)) {
        return Ok((change, format!(". Topic `{topic}` is kept")));
    }
    session.broker.require(Action::Delete, Resource::Topic, topic)?;
    if is_shared {
        return Err(Error::new(ErrorKind::Conflict, format!("another table or a view has the topic `{topic}` too"))
            .with_help("drop that first, or write KEEP TOPIC"));
    }
    let deletion = catalog.topic(topic).ok().map(|_| Change::DeleteTopic { name: topic.clone() });
    Ok((Change::All([change].into_iter().chain(deletion).collect()), ", and its topic".to_owned()))
}

/// Fails if a new table of the same name would have the dropped table's rows, which no PostgreSQL client expects.
pub(crate) async fn require_no_rows_left(session: &Session, name: &str) -> Result<()> {
    let Ok(table) = session.table(name).map(|table| table.entry) else { return Ok(()) };
    let Ok(topic) = session.catalog.topic(&table.topic) else { return Ok(()) };
    let is_droppable = !table.is_view && session.broker.may(Action::Delete, Resource::Topic, &topic.name);
    if !is_droppable
        || owns_topic(session, name)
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

//! Runs ALTER … SET and COMMENT ON: a topic's settings, a view's options, and comments, owners and labels.

use std::collections::{BTreeMap, BTreeSet};

use logmill_catalog::{Annotate, Change};
use logmill_engine::{Caller, SqlReplies};
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorKind, Result, topic_config};

use super::{alter_table, create_job, create_table, notice, only, outcome, replace};
use crate::session::Session;
use crate::syntax::{Definition, Options, SetOptions};
use crate::table::find_column;

pub(super) const ANNOTATIONS: [&str; 3] = ["comment", "owner", "labels"];

const MAX_COMMENT_BYTES: usize = 8 << 10;
const MAX_LABELS_BYTES: usize = 1 << 10;

pub(super) fn is_topic_setting(name: &str) -> bool {
    name.contains('.') || topic_config::find(name).is_ok()
}

fn short_text(options: &Options, name: &str, limit: usize) -> Result<Option<String>> {
    options.parsed(name, |text| match text.len() > limit {
        true => Err(Error::new(ErrorKind::TooLarge, format!("it is longer than {limit} bytes"))),
        false => Ok(text.to_owned()),
    })
}

/// Returns the change that sets these annotations, unless they are already so.
pub(super) fn annotate(
    session: &Session,
    table: &str,
    column: Option<&str>,
    options: &Options,
) -> Result<Option<Change>> {
    let split = |text: String| {
        text.split(',').map(|label| label.trim().to_owned()).filter(|label| !label.is_empty()).collect::<BTreeSet<_>>()
    };
    let change = Annotate {
        table: table.to_owned(),
        column: column.map(str::to_owned),
        comment: short_text(options, "comment", MAX_COMMENT_BYTES)?,
        owner: short_text(options, "owner", MAX_LABELS_BYTES)?,
        labels: short_text(options, "labels", MAX_LABELS_BYTES)?.map(split),
    };
    let before = session.catalog.annotation(table, column);
    Ok((change.applied_to(before.clone()) != before).then(|| Change::Annotate(Box::new(change))))
}

pub(super) fn comment(session: &Session, table: &str, column: &str, comment: &str) -> Result<Option<Change>> {
    annotate(session, table, Some(column), &Options::from_iter([("comment".to_owned(), comment.to_owned())]))
}

/// Returns the change that gives a topic these settings and this number of partitions, unless it has them.
pub(super) fn alter_topic(session: &Session, name: &str, options: &Options) -> Result<Option<Change>> {
    let (topic, mut config) = (session.catalog.topics.get(name), BTreeMap::new());
    for (setting, value) in options.iter().filter(|(name, _)| is_topic_setting(name)) {
        topic_config::find(setting)?;
        let value = Some(value).filter(|value| !value.is_empty());
        if topic.and_then(|topic| topic.config.get(setting)) != value {
            config.insert(setting.clone(), value.cloned());
        }
    }
    let partitions =
        create_table::partitions(options)?.filter(|count| topic.is_some_and(|it| it.partition_count() != *count));
    Ok((partitions.is_some() || !config.is_empty()).then(|| Change::AlterTopic {
        name: name.to_owned(),
        partitions,
        config,
    }))
}

/// Returns the changes that the statement makes in the catalog. There are none if everything is already so.
pub(super) async fn changes(session: &Session, set: &SetOptions) -> Result<Vec<Change>> {
    let (columns, options) = (session.columns(&set.table).await?, &set.options);
    let name = session.catalog.relation_name(&set.table).unwrap_or(&set.table);
    let column = set.column.as_ref().map(|column| find_column(&columns, column).map(|at| columns[at].name.as_str()));
    let annotation = annotate(session, name, column.transpose()?, options)?;
    let (None, Ok(table)) = (&set.column, session.catalog.table(name)) else {
        return options.allow_only(&ANNOTATIONS).map(|()| annotation.into_iter().collect());
    };
    let own: &[&str] = if table.is_view { &[] } else { &["idle_timeout", "partitions"] };
    if table.is_view && options.text("idle_timeout").is_some() {
        return Err(alter_table::no_watermark(name));
    }
    options.without(is_topic_setting).allow_only(&[&ANNOTATIONS[..], own].concat())?;
    let timeout = alter_table::set_idle_timeout(session, name, options)?;
    Ok(timeout.into_iter().chain(alter_topic(session, &table.topic, options)?).chain(annotation).collect())
}

pub(super) async fn run(session: &Session, set: &SetOptions, caller: &Caller) -> Result<SqlReplies> {
    let is_of_job = |name: &str| create_job::OPTIONS.contains(&name);
    let view = session.catalog.table(&set.table).ok().filter(|table| table.is_view && set.column.is_none());
    if let Some(view) = view.filter(|_| set.options.iter().any(|(name, _)| is_of_job(name))) {
        if let Some((other, _)) = set.options.without(is_of_job).iter().next() {
            return Err(Error::invalid(format!("`{}` cannot be set together with the job's options", excerpt(other)))
                .with_help("set it in a statement of its own"));
        }
        let mut definition =
            Definition { name: view.name.clone(), ..Definition::parse(&session.job(&view.name)?.program.source)? };
        set.options.iter().for_each(|(name, value)| definition.options.set(name, value));
        let text = definition.statement(true);
        return Ok(outcome(&session.broker, replace::begin(session, replace::parse_job(&text)?, &text, caller).await?));
    }
    let changes = changes(session, set).await?;
    let jobs =
        changes.iter().find_map(|it| if let Change::SetTableOptions(it) = it { Some(it.programs.len()) } else { None });
    let jobs = jobs.map(|count| format!(", and {} over it", logmill_types::units::counted(count as u64, "job")));
    let kind = if session.catalog.table(&set.table).is_ok_and(|table| !table.is_view) { "table" } else { "view" };
    let name = session.catalog.relation_name(&set.table).unwrap_or(&set.table);
    if !changes.is_empty() {
        session.broker.change(caller.request, Change::All(changes)).await?;
    }
    Ok(only(notice(format!("altered {kind} `{name}`{}", jobs.unwrap_or_default()))))
}

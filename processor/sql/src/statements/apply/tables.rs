//! Compares a table with the CREATE TABLE that a script has for it.

use logmill_catalog::Change;
use logmill_types::{Error, ErrorKind, Result};

use super::Step;
use crate::plan::explain::list;
use crate::session::Session;
use crate::statements::show_create::{column_text, constraints, reading_options};
use crate::statements::{alter_table, create_table, set_options};
use crate::syntax::{self, CreateTable, Options, Statement, quote_name, quote_text};
use crate::table::{BoundTable, TableDef};

fn cannot_change(what: String) -> Error {
    Error::new(ErrorKind::Conflict, format!("a table can only gain columns at its end, and {what}"))
        .with_help("define another table over the same topic, or drop this one with KEEP TOPIC and apply again")
}

/// Returns the columns that `new` adds. It fails if the tables differ in any other way.
fn added_columns(old: &BoundTable, new: &TableDef, topic: &str) -> Result<Vec<String>> {
    let texts = |def: &TableDef| def.columns.iter().map(|column| column_text(def, column)).collect::<Result<Vec<_>>>();
    let (had, mut has) = (texts(&old.def)?, texts(new)?);
    // A computed column is the same if it computes the same, however it is written.
    let is_same = |at: usize| {
        let [was, is] = [&old.def, new].map(|def| def.columns.get(at).map(|it| (it, def.reading.derivation(it))));
        was == is
    };
    if let Some(at) = (0..had.len()).find(|at| !is_same(*at)) {
        let instead = has.get(at).map_or("nothing".to_owned(), |text| format!("`{text}`"));
        return Err(cannot_change(format!("the script has {instead} in place of `{}`", had[at])));
    }
    let form = |def: &TableDef, topic: &str| {
        let options =
            reading_options(def, topic).sorted().into_iter().map(|(name, it)| format!("{name} = {}", quote_text(&it)));
        constraints(def).into_iter().chain(options).chain([format!("topic = '{topic}'")]).collect::<Vec<_>>()
    };
    let (was, is) = (form(&old.def, &old.entry.topic), form(new, topic));
    if let Some(part) = is.iter().find(|part| !was.contains(part)) {
        return Err(cannot_change(format!("it was created without `{part}`")));
    } else if let Some(part) = was.iter().find(|part| !is.contains(part)) {
        return Err(cannot_change(format!("the script lacks its `{part}`")));
    }
    Ok(has.split_off(had.len()))
}

pub(super) fn step(session: &Session, create: &CreateTable, text: &str) -> Result<Step> {
    if session.catalog.table(&create.name).is_err() {
        return Ok(Step::new("create", text, session.after(create_table::change(session, create)?)?));
    }
    let (old, new) = (session.table(&create.name)?, create_table::table(session, create)?);
    let (name, mut step, mut details) = (quote_name(&old.entry.name), Step::unchanged(session), Vec::new());
    let new_def = TableDef::decode(&new.name, &new.definition)?;
    let added = added_columns(&old, &new_def, &new.topic)?;
    if !added.is_empty() {
        let statement = format!("ALTER TABLE {name} ADD ({})", added.join(", "));
        if let Statement::AddColumns { table, body, .. } = syntax::parse(&statement)? {
            step.after = step.after.after(alter_table::add_columns(&step.after, &table, false, body)?.0)?;
        }
        step.statements.push(statement);
        details.push(format!("add {}", added.join(", ")));
    }

    let mut options =
        create.options.without(|it| !set_options::is_topic_setting(it) && !create_table::ALTERABLE.contains(&it));
    let timeout = |def: &TableDef| def.event_time.as_ref().and_then(|time| time.idle_timeout);
    let wanted = create.options.text("idle_timeout").unwrap_or("never");
    options.set("idle_timeout", if timeout(&old.def) == timeout(&new_def) { "" } else { wanted });
    let comment = |(column, text): &(String, String)| {
        (Some(column.clone()), Options::from_iter([("comment".to_owned(), text.clone())]))
    };
    for (column, options) in [(None, options)].into_iter().chain(create.body.comments.iter().map(comment)) {
        let (session, table) = (&step.after, &old.entry.name);
        let mut changes = Vec::from_iter(alter_table::set_idle_timeout(session, table, &options)?);
        changes.extend(set_options::alter_topic(session, &old.entry.topic, &options)?);
        changes.extend(set_options::annotate(session, table, column.as_deref(), &options)?);
        if !changes.is_empty() {
            step.after = session.after(Change::All(changes))?;
            let of_column =
                column.as_ref().map(|column| format!(" ALTER COLUMN {}", quote_name(column))).unwrap_or_default();
            step.statements.push(format!("ALTER TABLE {name}{of_column} SET {options}"));
            details.push(column.map_or_else(
                || format!("set {}", list(options.iter().map(|(name, _)| name))),
                |it| format!("comment of `{it}`"),
            ));
        }
    }
    let action = if step.statements.is_empty() { step.action } else { "alter" };
    Ok(Step { action, detail: details.join("; "), ..step })
}

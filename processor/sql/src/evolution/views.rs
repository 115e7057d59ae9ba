//! Checks that a view's new definition is compatible with its topic and its readers.

use std::collections::BTreeSet;

use logmill_catalog::operation::{Rows, Takeover};
use logmill_catalog::{Catalog, Job};
use logmill_formats::{Column, ColumnType, Format};
use logmill_types::Result;
use logmill_types::jobs::EngineKind;
use logmill_types::names::fold_case;

use super::{Spread, misfit};
use crate::plan::Plan;
use crate::table::{BoundTable, TableDef, find_column};

/// Whether each value that was written as one type can be read as the other.
fn is_readable(written: &ColumnType, read: &ColumnType) -> bool {
    use ColumnType::*;
    let rank = |kind| [TinyInt, SmallInt, Int, BigInt].iter().position(|integer| integer == kind);
    match (written, read) {
        (Decimal { precision, scale }, Decimal { precision: wider, scale: finer }) => {
            scale <= finer && precision - scale <= wider - finer
        }
        (Timestamp { digits }, Timestamp { digits: finer }) => digits <= finer,
        (Float, Double) => true,
        _ => written == read || rank(written).zip(rank(read)).is_some_and(|(written, read)| written <= read),
    }
}

/// Whether one decoder reads the records of both. With `by_position`, a CSV record must also have the same fields.
fn check_formats(old: &TableDef, new: &TableDef, by_position: bool) -> Result<()> {
    let formats = |def: &TableDef| [Some(def.reading.layout.value.clone()), def.reading.layout.key.clone()];
    for (old, new) in formats(old).into_iter().zip(formats(new)) {
        let [was, is] = [&old, &new].map(|format| format.as_ref().map_or("text", Format::name));
        if was != is {
            return Err(misfit(format!("its topic holds {was}, and the new version writes {is}")));
        }
        if by_position && matches!(old, Some(Format::Csv { .. })) && old != new {
            return Err(misfit(
                "its topic holds CSV, whose fields are known by position, and the new version writes others",
            ));
        }
    }
    Ok(())
}

/// The key's columns as far as they show in a record's key.
fn key_form(def: &TableDef) -> Option<Vec<(&str, &ColumnType)>> {
    let columns = &def.key.as_ref()?.columns;
    let is_named = columns.len() > 1 || def.reading.layout.key.is_some();
    Some(columns.iter().map(|column| (if is_named { column.name.as_str() } else { "" }, &column.kind)).collect())
}

fn rows_change(def: &TableDef) -> bool {
    def.key.as_ref().is_some_and(|key| key.rows_change)
}

/// Marks the view's rows as changing, for a topic in which one record may replace another.
fn may_change(mut view: TableDef) -> TableDef {
    if let Some(key) = view.key.as_mut().filter(|key| !key.rows_change) {
        (key.rows_change, view.event_time) = (true, None);
    }
    view
}

/// Returns the definition that reads both the rows that `old` has written and those that `new` will append.
pub(crate) fn follow_on(old: &TableDef, new: TableDef) -> Result<TableDef> {
    check_formats(old, &new, true)?;
    if key_form(old) != key_form(&new) {
        return Err(misfit("the rows have another key"));
    }
    for Column { name, kind, .. } in &new.columns {
        if let Some(was) =
            find_column(&old.columns, name).ok().map(|at| &old.columns[at].kind).filter(|was| !is_readable(was, kind))
        {
            return Err(misfit(format!("`{name}` has been written as {was}, which cannot be read as {kind}")));
        }
    }
    Ok(if rows_change(old) { may_change(new) } else { new })
}

/// Checks that each job that reads the view still finds what it was planned for. Jobs are never planned again.
pub(crate) fn check_readers(catalog: &Catalog, old: &BoundTable, new: &TableDef) -> Result<()> {
    let (view, old) = (&old.entry.name, &old.def);
    for sink in catalog.jobs_reading(view).filter(|reader| reader.is_sink()) {
        let plan = logmill_connectors::Plan::decode(&sink.program.plan)?;
        let known = TableDef::decode(view, &plan.table)?;
        if rows_change(new) && !rows_change(&known) && !(plan.writes_a_table() && known.key.is_some()) {
            let why = format!("sink `{}` has delivered rows of `{view}` that it cannot take back", sink.name);
            return Err(misfit(why));
        }
        let is_kept = |it: &Column| {
            find_column(&new.columns, &it.name).is_ok_and(|at| is_readable(&new.columns[at].kind, &it.kind))
        };
        let keeps_key = key_form(&known) == key_form(new);
        if !known.columns.iter().all(is_kept) || !keeps_key || check_formats(&known, new, true).is_err() {
            let why = "needs its columns, its key and its format as they are";
            return Err(misfit(format!("sink `{}` reads `{view}`, and {why}", sink.name)));
        }
    }
    for reader in catalog.jobs_reading(view).filter(|reader| reader.program.engine == EngineKind::Sql) {
        let refuse = |why: String| Err(misfit(format!("job `{}` reads `{view}`, and {why}", reader.name)));
        let plan = Plan::decode(&reader.program.plan)?;
        for source in plan.sources().into_iter().filter(|source| fold_case(&source.table) == fold_case(view)) {
            for column in source.columns.iter().filter(|column| source.reading.derivation(column).is_none()) {
                let Column { name, kind, .. } = column;
                match find_column(&new.columns, name).map(|at| &new.columns[at].kind) {
                    Ok(written) if is_readable(written, kind) => {}
                    Ok(written) => return refuse(format!("takes `{name}` for {kind}, which would be {written}")),
                    Err(_) => return refuse(format!("needs its column `{name}`")),
                }
            }
            if rows_change(new) && !rows_change(old) {
                return refuse("takes its rows for ones that never change".to_owned());
            }
            if rows_change(old) && key_form(old) != key_form(new) {
                return refuse("needs its key as it is".to_owned());
            }
            if plan.followed_views().contains(&view.as_str()) && old.event_time != new.event_time {
                return refuse("follows the watermark of its windows".to_owned());
            }
            check_formats(old, new, true).or_else(|error| refuse(error.message().to_owned()))?;
        }
    }
    Ok(())
}

/// Whether both read the same topics, and neither reads one by key.
fn read_the_same_records(one: &Plan, other: &Plan, catalog: &Catalog) -> Result<bool> {
    let (mut topics, mut has_key) = ([BTreeSet::new(), BTreeSet::new()], false);
    for (plan, topics) in [one, other].into_iter().zip(&mut topics) {
        for source in plan.sources() {
            // A restore creates the tables that are missing.
            let Ok(entry) = catalog.table(&source.table) else { return Ok(false) };
            has_key |= BoundTable::new(entry.clone())?.changing_key().is_some();
            topics.insert(&entry.topic);
        }
    }
    Ok(topics[0] == topics[1] && !has_key)
}

/// Returns the definition for a view's new topic. Fails with the reason `why` if a job has read the old topic.
fn with_new_topic(catalog: &Catalog, view: &str, new: &TableDef, why: &str) -> Result<String> {
    let Some(reader) = catalog.jobs_reading(view).next() else { return Ok(new.encode()) };
    Err(misfit(format!("job `{}` has read the rows of `{view}`, which cannot be corrected, since {why}", reader.name))
        .with_help(
            "drop the jobs that read it, and create them again afterwards. \
             Or change it from now on, with CREATE OR REPLACE … WITH (rebuild = false)",
        ))
}

pub(crate) fn take_over(catalog: &Catalog, outgoing: &Job, incoming: &Plan, view: Option<&str>) -> Result<Takeover> {
    let Some(view) = view else {
        let changes = incoming.write().is_some_and(|write| write.rows_change);
        let rows = if changes { Rows::AreShared } else { Rows::Stay };
        return Ok(Takeover { view: None, rows, if_rewritten: None, needs_each_record: false });
    };
    let (name, old_plan) = (&outgoing.name, Plan::decode(&outgoing.program.plan)?);
    let (old, new) = (BoundTable::new(catalog.table(name)?.clone())?, TableDef::decode(name, view)?);
    let theirs = match &outgoing.routing {
        Some(routing) => Some(Spread::decode(routing)?),
        None => Spread::of(&old_plan, &old.def),
    };
    let needs_each_record = read_the_same_records(&old_plan, incoming, catalog)?;
    let in_same_topic = match (theirs, Spread::of(incoming, &new)) {
        (None, None) => follow_on(&old.def, new.clone()).map(|new| (Rows::AreReplaced, new)),
        (Some(theirs), Some(own)) => check_formats(&old.def, &new, false).map(|()| {
            let spread = if theirs.shares_keys(&own) { &theirs } else { &own };
            let respells_keys = old.def.reading.layout.key != new.reading.layout.key;
            let rows = Rows::Follow { routing: spread.encode(), is_own_routing: spread.is_same(&own), respells_keys };
            (rows, if rows_change(&old.def) { may_change(new.clone()) } else { new.clone() })
        }),
        _ => Err(misfit("the rows of one version have a key, and those of the other have none")),
    };
    let (rows, new) = match in_same_topic {
        Ok(fitted) => fitted,
        Err(why) => {
            let view = Some(with_new_topic(catalog, name, &new, why.message())?);
            return Ok(Takeover { view, rows: Rows::AreReplaced, if_rewritten: None, needs_each_record });
        }
    };
    let help = "change or drop that job first";
    check_readers(catalog, &old, &new).map_err(|error| error.with_help(help))?;
    let if_rewritten = (!rows_change(&new)).then(|| {
        if new.key.is_none() {
            return with_new_topic(catalog, name, &new, "they have no key");
        }
        let changing = may_change(new.clone());
        let refusal = |error: logmill_types::Error| error.context("rows that have been written differ").with_help(help);
        check_readers(catalog, &old, &changing).map(|()| changing.encode()).map_err(refusal)
    });
    Ok(Takeover { view: Some(new.encode()), rows, if_rewritten, needs_each_record })
}

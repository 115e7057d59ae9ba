//! Plans the changes of ALTER TABLE that go into the table's definition.

use std::collections::BTreeMap;

use logmill_catalog::{Change, Program, TableOptions};
use logmill_formats::{Column, Format};
use logmill_types::jobs::EngineKind;
use logmill_types::{Error, ErrorKind, Result};

use super::derived::{computed_texts, resolve_columns};
use super::{create_job, create_table, set_options};
use crate::plan::Plan;
use crate::session::Session;
use crate::syntax::{Declared, MAX_COLUMNS, Options, TableBody};
use crate::table::{BoundTable, Derivation, RecordDecoder, TableDef, find_column};

pub(super) fn no_watermark(table: &str) -> Error {
    Error::invalid(format!("option `idle_timeout` has no effect, since `{table}` declares no watermark"))
        .with_help("name the table that has WATERMARK FOR")
}

/// Returns the change that sets `idle_timeout` in the table, and in the jobs and views that inherit its watermark.
pub(super) fn set_idle_timeout(session: &Session, name: &str, options: &Options) -> Result<Option<Change>> {
    let (timeout, catalog, BoundTable { entry, def }) =
        (create_table::idle_timeout(options)?, &session.catalog, session.table(name)?);
    match (options.text("idle_timeout"), &def.event_time) {
        (None, _) => return Ok(None),
        (_, None) => return Err(no_watermark(&entry.name)),
        (_, Some(time)) if time.idle_timeout == timeout => return Ok(None),
        _ => {}
    }
    let (mut pending, mut definitions, mut plans) = (vec![entry.clone()], Vec::new(), BTreeMap::new());
    while let Some(table) = pending.pop() {
        let mut def = TableDef::decode(&table.name, &table.definition)?;
        let Some(time) = def.event_time.as_mut().filter(|time| !time.from_view) else { continue };
        time.idle_timeout = timeout;
        definitions.push((table.name.clone(), def.encode()));
        for job in catalog.jobs_reading(&table.topic).filter(|job| job.program.engine == EngineKind::Sql) {
            let mut plan =
                plans.get(&job.name).map_or_else(|| Plan::of(job), |known: &Program| Plan::decode(&known.plan))?;
            if plan.set_idle_timeout(&table.name, timeout) {
                plans.insert(job.name.clone(), create_job::program(&plan, &job.program.source));
                pending.extend(catalog.table(&job.name).ok().filter(|view| view.is_view).cloned());
            }
        }
    }
    let (table, programs) = (entry.name.clone(), plans.into_iter().collect());
    let options = TableOptions { table, planned_at: catalog.version, definitions, programs };
    Ok(Some(Change::SetTableOptions(Box::new(options))))
}

/// Returns the change that adds columns, and its notice. A running job keeps the columns that it was planned with.
pub(super) fn add_columns(
    session: &Session,
    name: &str,
    if_not_exists: bool,
    mut body: TableBody,
) -> Result<(Change, String)> {
    let BoundTable { entry, mut def } = session.table(name)?;
    let (name, another) = (&entry.name, format!("create another table WITH (topic = '{}')", entry.topic));
    if entry.is_view {
        return Err(Error::invalid(format!("`{name}` is a view"))
            .with_help("select the column in CREATE OR REPLACE MATERIALIZED VIEW"));
    }
    if !body.primary_key.is_empty() || body.watermark.is_some() {
        return Err(Error::invalid("a table's primary key and watermark cannot change").with_help(another));
    }
    body.columns.retain(|(column, _)| !if_not_exists || find_column(&def.columns, column).is_err());
    for (column, declared) in &body.columns {
        if find_column(&def.columns, column).is_ok() {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("table `{name}` has a column `{column}`"))
                .with_help("choose another name, or add IF NOT EXISTS"));
        }
        let Declared::Field(field) = declared else { continue };
        if field.required {
            return Err(Error::invalid(format!("`{column}` cannot be NOT NULL, since earlier records lack it"))
                .with_help("leave that out"));
        }
        if matches!(def.reading.layout.value, Format::Csv { .. }) {
            let problem = format!("each record of `{name}` must have the same number of fields, since they are CSV");
            return Err(Error::invalid(problem).with_help("send the wider records to another topic"));
        }
    }
    if def.columns.len() + body.columns.len() > MAX_COLUMNS {
        return Err(Error::invalid(format!("a table has at most {MAX_COLUMNS} columns")));
    }
    if body.columns.is_empty() {
        return Ok((Change::All(Vec::new()), format!("table `{name}` has that already")));
    }
    let is_computed = |column: &Column| matches!(def.reading.derivation(column), Some(Derivation::Computed { .. }));
    let plain = def.columns.iter().filter(|column| !is_computed(column));
    let mut declared: Vec<_> = plain.map(|column| (column.name.clone(), Declared::Field(column.clone()))).collect();
    let known = declared.len();
    def.computed.extend(computed_texts(&body.columns));
    declared.extend(body.columns);
    let (columns, derived) = resolve_columns(session, declared)?;
    let added: Vec<_> = columns[known..].iter().map(|column| format!("`{}`", column.name)).collect();
    def.columns.extend_from_slice(&columns[known..]);
    def.reading.derived.extend(derived);
    RecordDecoder::new(&def.reading, def.columns.clone())?;

    let mut changes = vec![Change::AlterTable { before: entry.clone(), definition: def.encode() }];
    for (column, comment) in &body.comments {
        changes.extend(set_options::comment(session, name, column, comment)?);
    }
    Ok((Change::All(changes), format!("added {} to table `{name}`", added.join(", "))))
}

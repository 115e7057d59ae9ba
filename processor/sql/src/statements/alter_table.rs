//! Runs ALTER TABLE.

use std::collections::BTreeMap;

use logmill_catalog::{Change, Program, TableOptions};
use logmill_formats::{Column, Format};
use logmill_types::admin::SqlReply;
use logmill_types::jobs::EngineKind;
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::derived::resolve_columns;
use super::{create_job, create_table, notice};
use crate::plan::Plan;
use crate::session::Session;
use crate::syntax::{Declared, MAX_COLUMNS, Options, TableBody};
use crate::table::{BoundTable, Derivation, RecordDecoder, TableDef, find_column};

/// Sets table options. They take effect in the jobs that read the table, or a view that inherits its watermark.
pub(super) async fn set_options(
    session: &Session,
    name: &str,
    options: &Options,
    request: RequestId,
) -> Result<SqlReply> {
    options.allow_only(&["idle_timeout"])?;
    let (timeout, catalog, BoundTable { entry, def }) =
        (create_table::idle_timeout(options)?, &session.catalog, session.table(name)?);
    if entry.is_view || def.event_time.is_none() {
        let problem = format!("option `idle_timeout` has no effect, since `{}` declares no watermark", entry.name);
        return Err(Error::invalid(problem).with_help("name the table that has WATERMARK FOR"));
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
    let done = notice(format!("altered table `{}`, and {} over it", entry.name, counted(plans.len() as u64, "job")));
    let (table, programs) = (entry.name.clone(), plans.into_iter().collect());
    let options = TableOptions { table, planned_at: catalog.version, definitions, programs };
    session.broker.change(request, Change::SetTableOptions(Box::new(options))).await.map(|()| done)
}

/// Adds columns to a table. Running jobs are unaffected, because each keeps the columns that it was planned with.
pub(super) async fn add_columns(
    session: &Session,
    name: &str,
    if_not_exists: bool,
    mut body: TableBody,
    request: RequestId,
) -> Result<SqlReply> {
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
        return Ok(notice(format!("table `{name}` has that already")));
    }
    let is_computed = |column: &Column| matches!(def.reading.derivation(column), Some(Derivation::Computed { .. }));
    let plain = def.columns.iter().filter(|column| !is_computed(column));
    let mut declared: Vec<_> = plain.map(|column| (column.name.clone(), Declared::Field(column.clone()))).collect();
    let known = declared.len();
    declared.extend(body.columns);
    let (columns, derived) = resolve_columns(session, declared)?;
    let added: Vec<_> = columns[known..].iter().map(|column| format!("`{}`", column.name)).collect();
    def.columns.extend_from_slice(&columns[known..]);
    def.reading.derived.extend(derived);
    RecordDecoder::new(&def.reading, def.columns.clone())?;

    let done = notice(format!("added {} to table `{name}`", added.join(", ")));
    session.broker.change(request, Change::AlterTable { before: entry, definition: def.encode() }).await.map(|()| done)
}

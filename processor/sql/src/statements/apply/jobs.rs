//! Compares a view, a job or a sink with the statement that a script has for it.

use std::sync::Arc;

use logmill_catalog::history::Signature;
use logmill_catalog::{Catalog, Change, Job, JobInput};
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};

use super::Step;
use crate::planner::PlannedJob;
use crate::session::Session;
use crate::statements::replace::{self, Verdict};
use crate::statements::{create_job, sinks, views};
use crate::syntax::{CreateJob, CreateSink, Definition, NamedQuery};
use crate::table::BoundTable;

pub(super) async fn view_step(session: &Session, create: &NamedQuery, text: &str) -> Result<Step> {
    let mut definition = Definition::parse(text)?;
    let Some(old) = session.catalog.view(&create.name) else {
        return Ok(Step::new("create", text, session.after(views::change(session, create, text).await?)?));
    };
    if Definition::parse(&old.source)?.is_same(&definition) {
        return session.columns(&create.name).await.map(|_| Step::unchanged(session));
    }
    let after =
        session.after(views::change(session, &NamedQuery { or_replace: true, ..create.clone() }, text).await?)?;
    views::check_readers(&after, &create.name).await?;
    // The jobs that read it have steps of their own.
    definition.options.set("rebuild", "false");
    Ok(Step::new("replace", definition.statement(true), after))
}

/// Returns the job's inputs without their offsets, which a trial does not need.
fn inputs(planned: &PlannedJob) -> Vec<JobInput> {
    replace::input_topics(planned).into_iter().map(|topic| JobInput { topic, start: Vec::new(), stop: None }).collect()
}

/// Returns the session in which the job has been replaced.
fn replaced(
    session: &Session,
    job: &Job,
    (planned, target): (&PlannedJob, Option<&BoundTable>),
    text: &str,
) -> Result<Session> {
    let tables = create_job::tables_used(session, planned, target)?.iter().map(|table| table.name.clone()).collect();
    let new = Job { program: create_job::program(&planned.plan, text), inputs: inputs(planned), tables, ..job.clone() };
    let (mut catalog, key) = (Catalog::clone(&session.catalog), fold_case(&job.name));
    if let Some(view) = catalog.tables.get_mut(&key).filter(|table| table.is_view) {
        Arc::make_mut(view).definition = planned.view.encode();
    }
    catalog.jobs.insert(key, Arc::new(new));
    Ok(Session { catalog: Arc::new(catalog), ..session.clone() })
}

pub(super) async fn job_step(session: &Session, create: &CreateJob, text: &str) -> Result<Step> {
    let mut definition = Definition::parse(text)?;
    if session.catalog.job(&create.name).is_err() {
        let statement = definition.statement(false);
        let planned = create_job::plan(session, replace::parse_job(&statement)?, None).await?;
        let (inputs, warnings) = (inputs(&planned.0), planned.0.warnings.join("; "));
        let job = create_job::new_job(session, create.name.clone(), planned, inputs, text)?;
        let after = session.after(Change::CreateJob(Box::new(job), Signature::default()))?;
        return Ok(Step { detail: warnings, ..Step::new("create", statement, after) });
    }
    let job = session.job(&create.name)?;
    let is_same = Definition::parse(&job.program.source).is_ok_and(|old| old.is_same(&definition));
    if is_same && !replace::has_stale_views(session, job)? {
        return Ok(Step::unchanged(session));
    }
    definition.options.set("rebuild", create.options.text("rebuild").unwrap_or_default());
    let statement = definition.statement(true);
    let (action, after) = match replace::verdict(session, job, &replace::parse_job(&statement)?).await? {
        Verdict::Keep(fitted) => {
            ("keep state", replaced(session, job, (&fitted.planned, fitted.target.as_ref()), text)?)
        }
        Verdict::Rebuild(planned, _) => ("rebuild", replaced(session, job, (&planned, None), text)?),
    };
    views::check_readers(&after, &create.name).await?;
    let detail = if is_same { "a view that it reads has changed" } else { "" };
    Ok(Step { detail: detail.to_owned(), ..Step::new(action, statement, after) })
}

pub(super) fn sink_step(session: &Session, create: &CreateSink, text: &str) -> Result<Step> {
    let (definition, old) = (Definition::parse(text)?, session.catalog.job(&create.name).ok());
    sinks::explain_new(session, create)?;
    Ok(match old {
        None => Step::new("create", definition.statement(false), session.clone()),
        Some(old)
            if !old.is_sink()
                || old
                    .inputs
                    .iter()
                    .any(|it| session.table(&create.table).is_ok_and(|table| table.entry.topic != it.topic)) =>
        {
            return Err(
                Error::invalid(format!("it exists, and is no sink of `{}`", create.table)).with_help("drop it first")
            );
        }
        Some(old) if Definition::parse(&old.program.source)?.is_same(&definition) => Step::unchanged(session),
        Some(_) => Step::new("keep state", definition.statement(true), session.clone()),
    })
}

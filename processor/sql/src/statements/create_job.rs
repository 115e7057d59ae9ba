//! CREATE MATERIALIZED VIEW and CREATE JOB.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_proto::access::{Action, Resource};
use logmill_proto::catalog::{Change, JobInput, JobOutput, NewJob, Program, Table};
use logmill_proto::engine::Caller;
use logmill_proto::operation::Signature;
use logmill_proto::time::Millis;
use logmill_proto::units::parse_duration;
use logmill_proto::{Error, ErrorKind, Result};

use super::insert::{destination, target_of};
use super::{layout, schemas};
use crate::ENGINE_NAME;
use crate::binder::{Purpose, Settings};
use crate::plan::{Emit, JobOptions, JobSettings, Plan, PlannedJob, Start, Target, plan_job};
use crate::session::Session;
use crate::syntax::{CreateJob, JobBody, Options};
use crate::table::{BoundTable, Encoding};
use crate::window::Zone;

pub(super) async fn run(session: &Session, create: CreateJob, text: &str, caller: &Caller) -> Result<()> {
    let name = create.name.clone();
    session.broker.require(Action::Create, Resource::Job, &name)?;
    if let Ok(job) = session.catalog.job(&name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("job or view `{}` already exists", job.name)));
    }
    let (mut planned, target) = plan(session, create).await?;
    let mut taken = vec![format!("{name}.late"), format!("{name}.rejected")];
    if target.is_none() && session.catalog.table(&name).is_err() {
        taken.push(name.clone());
    }
    for topic in &taken {
        session.broker.require_empty(topic).await?;
    }
    register_schemas(session, &name, &mut planned, target.as_ref()).await?;
    let (used, PlannedJob { plan, tables, view }) = (tables_used(session, &planned, target.as_ref())?, planned);
    let as_seen = |name: &String| (name.clone(), session.catalog.topics.get(name).map(|topic| topic.id));

    let mut inputs: Vec<JobInput> = Vec::new();
    for table in &tables {
        if inputs.iter().all(|input| input.topic != table.topic.name) {
            let is_keyed =
                tables.iter().any(|other| other.topic == table.topic && other.table.changing_key().is_some());
            let start = if is_keyed { Start::Earliest } else { plan.options().start };
            inputs.push(session.broker.input(&table.topic, start).await?);
        }
    }
    let job = NewJob {
        name,
        topics: taken.iter().chain(inputs.iter().map(|input| &input.topic)).map(as_seen).collect(),
        inputs,
        program: program(&plan, text),
        tables: used,
        output: match &target {
            Some(table) => JobOutput::Topic(table.entry.topic.clone()),
            None => JobOutput::View { definition: view.encode(), keyed: view.key.is_some() },
        },
    };
    let signature = Signature::new(&caller.author, session.broker.now());
    session.broker.change(caller.request, Change::CreateJob(Box::new(job), signature)).await
}

pub(super) fn program(plan: &Plan, text: &str) -> Program {
    Program {
        engine: ENGINE_NAME.to_owned(),
        plan: plan.encode(),
        source: text.to_owned(),
        settings: plan.settings(),
        follows_watermark: plan.follows_watermark(),
    }
}

pub(super) fn tables_used(
    session: &Session,
    planned: &PlannedJob,
    target: Option<&BoundTable>,
) -> Result<Vec<Arc<Table>>> {
    let names: BTreeSet<_> =
        planned.tables.iter().map(|source| &source.table).chain(target).map(|it| &it.entry.name).collect();
    names.into_iter().map(|name| session.catalog.table(name).cloned()).collect()
}

/// Gives the plan the schemas that its rows are written with.
pub(super) async fn register_schemas(
    session: &Session,
    name: &str,
    planned: &mut PlannedJob,
    target: Option<&BoundTable>,
) -> Result<()> {
    let PlannedJob { plan, view, .. } = planned;
    if let Some(table) = target {
        plan.set_encoding(schemas::encoding(session, &table.entry.name, &table.def, false).await?);
    } else if let Some(encoding) = schemas::encoding(session, name, view, true).await? {
        view.reading = encoding.reading.clone();
        plan.set_encoding(Some(encoding));
    }
    Ok(())
}

/// The job's plan, and the table that it inserts into unless it is a view.
pub(super) async fn plan(session: &Session, create: CreateJob) -> Result<(PlannedJob, Option<BoundTable>)> {
    let given = &create.options;
    let (options, zone) = (job_options(given, session.broker.now())?, given.parsed("window_timezone", Zone::parse)?);
    let ttl = |text: &str| {
        Some(parse_duration(text)?)
            .filter(|ttl| *ttl > 0)
            .ok_or_else(|| Error::invalid("it must be at least a millisecond"))
    };
    let settings = JobSettings { options, state_ttl: given.parsed("state_ttl", ttl)? };
    let binding = |destination| Settings { purpose: Purpose::Job, zone, destination };
    let (mut planned, target) = match create.body {
        JobBody::View(query) => (plan_job(&session.plan(&query, binding(Vec::new())).await?, &settings, None)?, None),
        JobBody::Insert(insert) => {
            let query = session.plan(&insert.query, binding(destination(session, &insert)?)).await?;
            let (table, positions) = target_of(session, &insert.table, &insert.columns, &query)?;
            (plan_job(&query, &settings, Some(Target { table: &table, positions: &positions }))?, Some(table))
        }
    };
    // A change that is set aside would leave a stale row.
    if given.text("on_error").is_none() && planned.tables.iter().any(|it| it.table.def.reading.has_change_events()) {
        planned.plan.options_mut().fail_on_error = true;
    }
    if target.is_none() {
        let (view, mut formats) = (&mut planned.view, layout::formats(given, &create.name, &session.catalog.registry)?);
        layout::complete(&mut formats, &view.columns, view.key.as_ref().map_or(&[], |key| &key.columns))?;
        view.reading.layout = formats;
    } else if let Some(option) = layout::VIEW_OPTIONS.iter().find(|option| given.text(option).is_some()) {
        return Err(Error::invalid(format!("option `{option}` belongs to the table that the job inserts into")));
    }
    planned.plan.set_encoding(Encoding::of(target.as_ref().map_or(&planned.view, |table| &table.def)));
    let (has_windows, waits) = (!planned.plan.windows().is_empty(), planned.plan.follows_watermark());
    let needs = [
        ("grace", has_windows || waits, "waits for no watermark"),
        ("idle_advance", waits, "waits for no watermark"),
        ("window_timezone", has_windows, "has no TUMBLE, HOP or CUMULATE"),
    ];
    if let Some((option, _, lack)) =
        needs.into_iter().find(|(option, is_met, _)| !is_met && given.text(option).is_some())
    {
        return Err(Error::invalid(format!("option `{option}` has no effect, since the query {lack}"))
            .with_help("read from a window and group by window_start and window_end, or leave the option out"));
    }
    // What cannot be compiled is refused now, and not by a job that fails a moment later.
    planned.plan.pipeline()?;
    Ok((planned, target))
}

fn job_options(options: &Options, now: Millis) -> Result<JobOptions> {
    let own = ["start", "grace", "emit", "idle_advance", "window_timezone", "state_ttl", "on_error"];
    options.allow_only(&[&own[..], &layout::VIEW_OPTIONS].concat())?;
    let emits = [("close", Emit::Close), ("update", Emit::Update), ("final", Emit::Final)];
    Ok(JobOptions {
        start: options.parsed("start", |text| Start::parse(text, now))?.unwrap_or_default(),
        grace: options.parsed("grace", parse_duration)?.unwrap_or(0),
        emit: options.choice("emit", &emits)?.unwrap_or_default(),
        idle_advance: options.choice("idle_advance", &[("true", true), ("false", false)])?.unwrap_or(false),
        fail_on_error: options.choice("on_error", &[("reject", false), ("fail", true)])?.unwrap_or(false),
        closed_until: None,
    })
}

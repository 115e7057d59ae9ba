//! Runs CREATE MATERIALIZED VIEW and CREATE JOB.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_catalog::history::Signature;
use logmill_catalog::{Change, JobInput, JobOutput, NewJob, Program, Table};
use logmill_engine::Caller;
use logmill_types::access::{Action, Resource};
use logmill_types::jobs::EngineKind;
use logmill_types::time::Millis;
use logmill_types::units::parse_duration;
use logmill_types::{Error, ErrorKind, Result};

use super::insert::{destination, target_of};
use super::{layout, schemas};
use crate::binder::{Purpose, Settings};
use crate::optimizer::{Sizes, scanned_tables};
use crate::pipeline;
use crate::plan::{Emit, JobOptions, Plan, Start};
use crate::planner::{JobSettings, PlannedJob, Target, plan_job};
use crate::query::PlannedQuery;
use crate::session::Session;
use crate::syntax::{CreateJob, JobBody, Options};
use crate::table::{BoundTable, Encoding};
use crate::window::Zone;

pub(super) const OPTIONS: [&str; 8] =
    ["start", "grace", "emit", "idle_advance", "window_timezone", "state_ttl", "on_error", "rebuild"];

/// Creates the job, and returns the warnings about its plan.
pub(super) async fn run(session: &Session, create: CreateJob, text: &str, caller: &Caller) -> Result<Vec<String>> {
    let name = create.name.clone();
    session.broker.require(Action::Create, Resource::Job, &name)?;
    if let Ok(job) = session.catalog.job(&name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("job or view `{}` already exists", job.name)));
    }
    if let Some(view) = session.catalog.view(&name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("plain view `{}` already exists", view.name)));
    }
    let (mut planned, target) = plan(session, create, None).await?;
    require_free_topics(session, &name, target.is_none()).await?;
    register_schemas(session, &name, &mut planned, target.as_ref()).await?;
    let inputs = inputs(session, &planned).await?;
    let warnings = planned.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    let job = new_job(session, name, (planned, target), inputs, text)?;
    let signature = Signature::new(&caller.author, session.broker.now());
    session.broker.change(caller.request, Change::CreateJob(Box::new(job), signature)).await.map(|()| warnings)
}

/// Returns the topics that a job of this name would own.
pub(super) fn own_topics(session: &Session, name: &str, is_view: bool) -> Vec<String> {
    let view = (is_view && session.catalog.table(name).is_err()).then(|| name.to_owned());
    [format!("{name}.late"), format!("{name}.rejected")].into_iter().chain(view).collect()
}

pub(super) async fn require_free_topics(session: &Session, name: &str, is_view: bool) -> Result<()> {
    for topic in own_topics(session, name, is_view) {
        session.broker.require_empty(&topic).await?;
    }
    Ok(())
}

/// Where a new job would start in each of its topics. A keyed table is read whole.
pub(super) async fn inputs(session: &Session, PlannedJob { plan, tables, .. }: &PlannedJob) -> Result<Vec<JobInput>> {
    let mut inputs: Vec<JobInput> = Vec::new();
    for table in tables {
        if inputs.iter().all(|input| input.topic != table.topic.name) {
            let is_keyed =
                tables.iter().any(|other| other.topic == table.topic && other.table.changing_key().is_some());
            let start = if is_keyed { Start::Earliest } else { plan.options.start };
            inputs.push(session.broker.input(&table.topic, start).await?);
        }
    }
    Ok(inputs)
}

pub(super) fn new_job(
    session: &Session,
    name: String,
    (planned, target): (PlannedJob, Option<BoundTable>),
    inputs: Vec<JobInput>,
    text: &str,
) -> Result<NewJob> {
    let as_seen = |name: &String| (name.clone(), session.catalog.topics.get(name).map(|topic| topic.id));
    let own = own_topics(session, &name, target.is_none());
    let topics = own.iter().chain(inputs.iter().map(|input| &input.topic)).map(as_seen).collect();
    let program = program(&planned.plan, text);
    let tables = tables_used(session, &planned, target.as_ref())?;
    let output = match &target {
        Some(table) => JobOutput::Topic(table.entry.topic.clone()),
        None => JobOutput::View { definition: planned.view.encode(), keyed: planned.view.key.is_some() },
    };
    Ok(NewJob { name, topics, inputs, program, tables, output })
}

pub(super) fn program(plan: &Plan, text: &str) -> Program {
    Program {
        engine: EngineKind::Sql,
        plan: plan.encode(),
        source: text.to_owned(),
        settings: plan.settings(),
        requirements: plan.requirements(),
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

/// Registers the schemas that the job's rows are written with, and adds them to the plan.
pub(super) async fn register_schemas(
    session: &Session,
    name: &str,
    planned: &mut PlannedJob,
    target: Option<&BoundTable>,
) -> Result<()> {
    let PlannedJob { plan, view, .. } = planned;
    if let Some(table) = target {
        plan.encoding = schemas::encoding(session, &table.entry.name, &table.def, false).await?;
    } else if let Some(encoding) = schemas::encoding(session, name, view, true).await? {
        view.reading = encoding.reading.clone();
        plan.encoding = Some(encoding);
    }
    Ok(())
}

/// Returns the sizes by which a query's joins are ordered. Those that `old` went by stay, so that the order does.
pub(super) async fn sizes(session: &Session, query: &PlannedQuery, old: Option<&Plan>) -> Result<Sizes> {
    let (tables, mut sizes) = (scanned_tables(&query.plan), Sizes::new());
    for topic in tables.iter().map(|table| &table.topic).filter(|_| tables.len() > 2) {
        // A topic that a trial of `logmill apply` has made up is empty. One that the user cannot read is taken to be.
        let is_real = session.broker.catalog().topics.get(&topic.name).is_some_and(|real| real.id == topic.id);
        let is_readable = is_real && session.broker.may(Action::Read, Resource::Topic, &topic.name);
        let records = match old.map_or(&sizes, |old| &old.sizes).get(&topic.name) {
            Some(records) => *records,
            None if !is_readable => 0,
            None => session.broker.bounds(topic).await?.iter().map(|bounds| bounds.end - bounds.start).sum(),
        };
        sizes.insert(topic.name.clone(), records);
    }
    Ok(sizes)
}

/// The job's plan, and the table that it inserts into unless it is a view. With `old`, the planner makes the choices
/// that it made for that plan, so that the new one can take over its state.
pub(super) async fn plan(
    session: &Session,
    create: CreateJob,
    old: Option<&Plan>,
) -> Result<(PlannedJob, Option<BoundTable>)> {
    let given = &create.options;
    if rebuild_option(given)?.is_some() && !create.or_replace {
        return Err(Error::invalid("option `rebuild` has no effect without OR REPLACE").with_help("leave it out"));
    }
    let (options, zone) = (job_options(given, session.broker.now())?, given.parsed("window_timezone", Zone::parse)?);
    let too_short = || Error::invalid("it must be at least a millisecond");
    let ttl = |text: &str| Some(parse_duration(text)?).filter(|ttl| *ttl > 0).ok_or_else(too_short);
    let (state_ttl, is_optimized) = (given.parsed("state_ttl", ttl)?, old.is_none_or(|old| old.is_optimized));
    let settings = |sizes| JobSettings { options, state_ttl, is_optimized, sizes };
    let binding = |destination| Settings { purpose: Purpose::Job, zone, destination, is_row_by_row: false };
    let (mut planned, target) = match create.body {
        JobBody::View(query) => {
            let query = session.plan(&query, binding(Vec::new())).await?;
            (plan_job(&query, &settings(sizes(session, &query, old).await?), None)?, None)
        }
        JobBody::Insert(insert) => {
            let query = session.plan(&insert.query, binding(destination(session, &insert)?)).await?;
            let (table, positions) = target_of(session, &insert.table, &insert.columns, &query)?;
            let settings = settings(sizes(session, &query, old).await?);
            (plan_job(&query, &settings, Some(Target { table: &table, positions: &positions }))?, Some(table))
        }
    };
    // Skipping a bad change event would leave a stale row, so the default is to fail.
    if given.text("on_error").is_none() && planned.tables.iter().any(|it| it.table.def.reading.has_change_events()) {
        planned.plan.options.fail_on_error = true;
    }
    if target.is_none() {
        let (view, mut formats) = (&mut planned.view, layout::formats(given, &create.name, &session.catalog.registry)?);
        layout::complete(&mut formats, &view.columns, view.key.as_ref().map_or(&[], |key| &key.columns))?;
        view.reading.layout = formats;
    } else if let Some(option) = layout::VIEW_OPTIONS.iter().find(|option| given.text(option).is_some()) {
        return Err(Error::invalid(format!("option `{option}` belongs to the table that the job inserts into")));
    }
    planned.plan.encoding = Encoding::of(target.as_ref().map_or(&planned.view, |table| &table.def));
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
    if let Some(operator) = planned.plan.wrong_under_ttl()? {
        return Err(Error::invalid(format!(
            "`state_ttl` would make \"{operator}\" wrong, since its rows can change after their key has been forgotten"
        ))
        .with_help("leave the option out, or let rows leave by a filter such as `at > now() - INTERVAL '1' DAY`"));
    }
    planned.plan.complete_idle_timeouts();
    // Compile the plan now, so that the statement fails rather than the job a moment later.
    pipeline::of_plan(&planned.plan)?;
    Ok((planned, target))
}

pub(super) fn rebuild_option(options: &Options) -> Result<Option<bool>> {
    options.choice("rebuild", &[("true", true), ("false", false)])
}

fn job_options(options: &Options, now: Millis) -> Result<JobOptions> {
    options.allow_only(&[&OPTIONS[..], &layout::VIEW_OPTIONS].concat())?;
    let emits = [("close", Emit::Close), ("update", Emit::Update), ("final", Emit::Final)];
    let start = options.parsed("start", |text| Start::parse(text, now))?.unwrap_or_default();
    let grace = options.parsed("grace", parse_duration)?.unwrap_or(0);
    let emit = options.choice("emit", &emits)?.unwrap_or_default();
    let idle_advance = options.choice("idle_advance", &[("true", true), ("false", false)])?.unwrap_or(false);
    let fail_on_error = options.choice("on_error", &[("reject", false), ("fail", true)])?.unwrap_or(false);
    Ok(JobOptions { start, grace, emit, idle_advance, fail_on_error, closed_until: None })
}

//! Runs CREATE SINK and CREATE SECRET, and describes the delivery guarantee of each hop for EXPLAIN.

use std::hash::{BuildHasher, RandomState};

use logmill_catalog::history::Signature;
use logmill_catalog::operation::{Goal, Replacement};
use logmill_catalog::{Catalog, Change, Job, JobOutput, NewJob, Program, Requirements, Secret, Start};
use logmill_connectors::{Options, Plan, Setting, SinkEngine};
use logmill_engine::Caller;
use logmill_types::access::{Action, CLUSTER, Resource};
use logmill_types::jobs::EngineKind;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::create_job;
use crate::session::Session;
use crate::syntax::CreateSink;
use crate::table::{BoundTable, table_rows};

const MAX_SECRET_BYTES: usize = 64 << 10;
/// The option that lets a sink start on a destination that still has an earlier sink's rows.
const KEEP_ROWS: &str = "keep_existing_rows";

pub(super) async fn create_secret(session: &Session, secret: Secret, replaces: bool, request: RequestId) -> Result<()> {
    if secret.value.len() > MAX_SECRET_BYTES {
        return Err(Error::new(ErrorKind::TooLarge, "its value is over 64 KiB"));
    }
    session.broker.change(request, Change::SetSecret { secret, replaces }).await
}

/// A sink's plan with its table, where it starts, and the settings that `job show` lists.
type Planned = (Plan, BoundTable, Start, Vec<(String, String)>);

/// Plans a sink. Its id is the request's id, which is random.
fn plan(session: &Session, create: &CreateSink, request: RequestId) -> Result<Planned> {
    let (table, mut options) = (session.table(&create.table)?, Options::new(create.options.clone()));
    let (definition, now) = (&table.entry.definition, session.broker.now());
    let id = Some(request.0).filter(|id| *id != 0).unwrap_or_else(|| RandomState::new().hash_one(0));
    let plan = Plan::new(definition.clone(), table_rows(definition)?.shape(), &mut options, id)?;
    let start = options.parsed("start", "earliest", |text| Start::parse(text, now))?;
    if create.options.contains_key(KEEP_ROWS) {
        let only_true = |text: &str| {
            text.eq_ignore_ascii_case("true").then_some(()).ok_or_else(|| Error::invalid("it can only be true"))
        };
        options.parsed(KEEP_ROWS, "true", only_true)?;
    }
    options.finish()?;
    options.shown.extend(secrets(create).map(|name| ("secret".to_owned(), name)));
    Ok((plan, table, start, options.shown))
}

fn secrets(create: &CreateSink) -> impl Iterator<Item = String> {
    create.options.values().filter_map(|it| if let Setting::Secret(name) = it { Some(name.clone()) } else { None })
}

fn program(plan: &Plan, create: &CreateSink, settings: Vec<(String, String)>, text: &str) -> Program {
    let option = |name| create.options.get(name).map(Setting::to_string);
    let destination = option("connector").zip(option("table").or_else(|| option("url")));
    let requirements = Requirements { secrets: secrets(create).collect(), destination, ..Requirements::default() };
    let (engine, source) = (EngineKind::Sink, text.to_owned());
    Program { engine, plan: plan.encode(), source, settings, requirements, follows_watermark: false }
}

fn engine(session: &Session) -> Result<&SinkEngine> {
    session.broker.require(Action::Alter, Resource::Cluster, CLUSTER)?;
    session.engine.sinks.as_deref().ok_or_else(|| Error::invalid("this node runs no sinks"))
}

/// Whether a current or dropped sink has delivered the topic to the same destination.
fn has_been_delivered(catalog: &Catalog, program: &Program, topic: &str) -> bool {
    let route = program.sink_route(topic);
    let mut sinks = catalog.jobs_reading(topic).filter(|job| job.is_sink());
    catalog.dropped_sinks.contains(&route) || sinks.any(|sink| sink.program.sink_route(topic) == route)
}

/// Begins replacing a sink, and returns the id of that operation.
pub(super) async fn replace(session: &Session, create: &CreateSink, text: &str, caller: &Caller) -> Result<RequestId> {
    let (sinks, job) = (engine(session)?, session.job(&create.name)?);
    let (mut plan, table, _, mut settings) = plan(session, create, caller.request)?;
    if !job.is_sink() || job.inputs.iter().any(|input| input.topic != table.entry.topic) {
        return Err(
            Error::invalid(format!("it is no sink of topic `{}`", table.entry.topic)).with_help("drop it first")
        );
    }
    let old = Plan::decode(&job.program.plan)?;
    let known = table_rows(&old.table)?.shape().columns.clone();
    let added = table.def.columns.iter().filter(|column| known.iter().all(|it| it.name != column.name));
    let added: Vec<_> = added.map(|column| format!("`{}`", column.name)).collect();
    let notes = (!added.is_empty()).then(|| format!("The rows that it has delivered lack {}", added.join(", ")));
    let notes =
        notes.into_iter().chain(create.options.get("start").map(|_| "Its `start` stays what it was".to_owned()));
    settings.retain(|(name, _)| name != "start");
    settings.extend(job.program.settings.iter().filter(|(name, _)| name == "start").cloned());
    plan.go_on_from(old)?;
    let program = program(&plan, create, settings, text);
    let (inputs, tables) = (vec![table.entry.topic.clone()], vec![table.entry.clone()]);
    let replacement =
        Replacement { program, inputs, tables, view: None, changes_results: false, notes: notes.collect() };
    sinks
        .prepare(&plan, &*session.broker.with_secrets(session.catalog.clone(), &replacement.program).await?, false)
        .await?;
    session.broker.begin(caller, &job.name, Goal::Replace(Box::new(replacement)), Some(job.revision), Vec::new()).await
}

pub(super) async fn create(session: &Session, create: &CreateSink, text: &str, caller: &Caller) -> Result<()> {
    let (name, broker, catalog) = (&create.name, &session.broker, &session.catalog);
    let sinks = engine(session)?;
    if let Ok(job) = catalog.job(name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("job, view or sink `{}` already exists", job.name)));
    }
    let (plan, table, start, settings) = plan(session, create, caller.request)?;
    let (topic, own) = (catalog.topic(&table.entry.topic)?, create_job::own_topics(session, name, false));
    create_job::require_free_topics(session, name, false).await?;
    let as_seen = |name: &String| (name.clone(), catalog.topics.get(name).map(|topic| topic.id));
    let program = program(&plan, create, settings, text);
    let follows_another = has_been_delivered(catalog, &program, &topic.name) && !create.options.contains_key(KEEP_ROWS);
    // The view may have been rebuilt or recreated since an earlier sink wrote its rows.
    let may_mix = table.entry.is_view && plan.writes_a_table() && start == Start::Earliest;
    let inputs = vec![broker.input(topic, start).await?];
    let topics = own.iter().chain([&topic.name]).map(as_seen).collect();
    let tables = vec![table.entry];
    let job =
        NewJob { name: name.clone(), program: program.clone(), inputs, topics, tables, output: JobOutput::Outside };
    let change = Change::CreateJob(Box::new(job), Signature::new(&caller.author, broker.now()));
    // Validate the change before anything is created at the destination.
    broker.try_change(change.clone()).await?;
    let may_have_rows = sinks.prepare(&plan, &*broker.with_secrets(catalog.clone(), &program).await?, true).await?;
    if follows_another && may_have_rows && may_mix {
        let problem = format!(
            "its table has rows that another sink has carried there from `{}`, which may be out of date",
            topic.name
        );
        return Err(Error::new(ErrorKind::Conflict, problem).with_help(format!(
            "empty the table first, or add start = 'latest' for new rows alone. Add {KEEP_ROWS} = true if those rows are others'"
        )));
    } else if follows_another && may_have_rows && !create.options.contains_key("start") {
        let problem = format!("another sink has carried `{}` there, so rows could be delivered twice", topic.name);
        return Err(Error::new(ErrorKind::Conflict, problem).with_help(
            "add start = 'earliest' to deliver all rows, or start = 'latest' for new ones alone. \
             CREATE OR REPLACE SINK changes a sink and keeps its position",
        ));
    }
    broker.change(caller.request, change).await
}

pub(super) fn explain_new(session: &Session, create: &CreateSink) -> Result<Vec<String>> {
    let (plan, table, ..) = plan(session, create, RequestId::default())?;
    explain_plan(&session.catalog, &create.name, &table.entry.topic, &plan)
}

/// Explains a job that does not run a query, such as a sink.
pub(super) fn explain(catalog: &Catalog, job: &Job) -> Result<Vec<String>> {
    if let Some(input) = job.inputs.first().filter(|_| job.is_sink()) {
        return explain_plan(catalog, &job.name, &input.topic, &Plan::decode(&job.program.plan)?);
    }
    let mut lines = Vec::new();
    hops_through(catalog, job, &job.output_topic, &mut lines);
    Ok(lines)
}

fn explain_plan(catalog: &Catalog, sink: &str, topic: &str, plan: &Plan) -> Result<Vec<String>> {
    let (mut lines, rows) = (Vec::new(), table_rows(&plan.table)?);
    hops_to(catalog, topic, &mut lines);
    let (destination, promise) = plan.last_hop(rows.shape());
    lines.push(format!("topic {topic} → sink {sink} → {destination}: {promise}"));
    Ok(lines)
}

fn hops_to(catalog: &Catalog, topic: &str, lines: &mut Vec<String>) {
    let promise = "exactly once from an idempotent or transactional producer, and at least once from any other";
    let from_producers = format!("producers → topic {topic}: {promise}");
    if catalog.topic(topic).is_ok_and(|topic| topic.owner.is_none()) && !lines.contains(&from_producers) {
        lines.push(from_producers);
    }
    catalog.jobs_writing(topic).for_each(|job| hops_through(catalog, job, topic, lines));
}

fn hops_through(catalog: &Catalog, job: &Job, output: &str, lines: &mut Vec<String>) {
    let inputs: Vec<_> = job.inputs.iter().map(|input| input.topic.as_str()).collect();
    let promise = "exactly once: what it read, its state and what it wrote are one log entry";
    let line = format!("topic {} → job {} → topic {output}: {promise}", inputs.join(", "), job.name);
    if !lines.contains(&line) {
        inputs.into_iter().for_each(|input| hops_to(catalog, input, lines));
        lines.push(line);
    }
}

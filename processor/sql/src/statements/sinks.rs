//! CREATE SINK, CREATE SECRET, and what EXPLAIN promises of each hop.

use std::hash::{BuildHasher, RandomState};

use logmill_connectors::{Options, Plan, Setting};
use logmill_proto::access::{Action, CLUSTER, Resource};
use logmill_proto::catalog::{Catalog, Change, Job, JobOutput, NewJob, Program, Secret, Start};
use logmill_proto::engine::Caller;
use logmill_proto::operation::Signature;
use logmill_proto::{Error, ErrorKind, RequestId, Result};

use crate::session::Session;
use crate::syntax::CreateSink;
use crate::table::{BoundTable, table_rows};

const MAX_SECRET_BYTES: usize = 64 << 10;

pub(super) async fn create_secret(session: &Session, secret: Secret, replaces: bool, request: RequestId) -> Result<()> {
    if secret.value.len() > MAX_SECRET_BYTES {
        return Err(Error::new(ErrorKind::TooLarge, "its value is over 64 KiB"));
    }
    session.broker.change(request, Change::SetSecret { secret, replaces }).await
}

/// With its table, where it starts, and its settings.
type Planned = (Plan, BoundTable, Start, Vec<(String, String)>);

fn plan(session: &Session, create: &CreateSink) -> Result<Planned> {
    let (table, mut options) = (session.table(&create.table)?, Options::new(create.options.clone()));
    let (definition, now) = (&table.entry.definition, session.broker.now());
    let plan =
        Plan::new(definition.clone(), table_rows(definition)?.shape(), &mut options, RandomState::new().hash_one(0))?;
    let start = options.parsed("start", "earliest", |text| Start::parse(text, now))?;
    options.finish()?;
    let secrets =
        create.options.values().filter_map(|it| if let Setting::Secret(name) = it { Some(name) } else { None });
    options.shown.extend(secrets.map(|name| (Program::SECRET.to_owned(), name.clone())));
    Ok((plan, table, start, options.shown))
}

pub(super) async fn create(session: &Session, create: &CreateSink, text: &str, caller: &Caller) -> Result<()> {
    let (name, broker, catalog) = (&create.name, &session.broker, &session.catalog);
    broker.require(Action::Alter, Resource::Cluster, CLUSTER)?;
    if let Ok(job) = catalog.job(name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("job, view or sink `{}` already exists", job.name)));
    }
    let sinks = session.engine.sinks.as_ref().ok_or_else(|| Error::invalid("this node runs no sinks"))?;
    let (plan, table, start, settings) = plan(session, create)?;
    let (topic, own) = (catalog.topic(&table.entry.topic)?, [format!("{name}.late"), format!("{name}.rejected")]);
    for topic in &own {
        broker.require_empty(topic).await?;
    }
    let as_seen = |name: &String| (name.clone(), catalog.topics.get(name).map(|topic| topic.id));
    let (engine, source) = (Program::SINK_ENGINE.to_owned(), text.to_owned());
    let job = NewJob {
        name: name.clone(),
        program: Program { engine, plan: plan.encode(), source, settings, follows_watermark: false },
        inputs: vec![broker.input(topic, start).await?],
        topics: own.iter().chain([&topic.name]).map(as_seen).collect(),
        tables: vec![table.entry],
        output: JobOutput::Outside,
    };
    let change = Change::CreateJob(Box::new(job), Signature::new(&caller.author, broker.now()));
    // Before anything is made at the destination.
    broker.try_change(change.clone()).await?;
    sinks.prepare(&plan, catalog).await?;
    broker.change(caller.request, change).await
}

pub(super) fn explain_new(session: &Session, create: &CreateSink) -> Result<Vec<String>> {
    let (plan, table, ..) = plan(session, create)?;
    explain_plan(&session.catalog, &create.name, &table.entry.topic, &plan)
}

/// Of a job that is no query.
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
    if rows.shape().rows_change && catalog.topic(topic).is_ok_and(|it| it.owner.is_none() && it.partition_count() > 1) {
        lines.push(
            "A key's changes keep their order only within a partition. If keys move, read a view of the table"
                .to_owned(),
        );
    }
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

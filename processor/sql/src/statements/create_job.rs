//! CREATE MATERIALIZED VIEW and CREATE JOB.

use futures::future::try_join_all;
use logmill_proto::catalog::{Change, JobInput, JobOutput, NewJob, Program};
use logmill_proto::time::{Millis, parse_time};
use logmill_proto::units::{counted, parse_duration};
use logmill_proto::{Error, ErrorKind, RequestId, Result};

use super::insert::target_of;
use crate::ENGINE_NAME;
use crate::operators::SqlPipeline;
use crate::plan::{Emit, JobOptions, PlannedJob, Start, Target, plan_job};
use crate::session::Session;
use crate::syntax::{CreateJob, JobBody, Options};
use crate::table::BoundTable;

pub(super) async fn run(session: &Session, create: CreateJob, text: &str, request: RequestId) -> Result<()> {
    let name = create.name.clone();
    if let Ok(job) = session.catalog.job(&name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("job or view `{}` already exists", job.name)));
    }
    let (PlannedJob { plan, source, view }, target) = plan(session, create).await?;
    let mut taken = vec![format!("{name}.late"), format!("{name}.rejected")];
    if target.is_none() && session.catalog.table(&name).is_err() {
        taken.push(name.clone());
    }
    for topic in &taken {
        require_empty(session, topic).await?;
    }
    let as_seen = |name: &String| (name.clone(), session.catalog.topics.get(name).map(|topic| topic.id));

    let start = match plan.options.start {
        Start::Earliest => vec![0; source.topic.placement.len()],
        Start::Latest(_) => session.broker.bounds(&source.topic).await?.iter().map(|bounds| bounds.stable).collect(),
        Start::At(time) => {
            let finding: Vec<_> = source.topic.partitions().map(|(id, _)| session.broker.offset_at(id, time)).collect();
            try_join_all(finding).await?
        }
    };
    let job = NewJob {
        name,
        topics: taken.iter().chain([&source.topic.name]).map(as_seen).collect(),
        input: JobInput { topic: source.topic.name.clone(), start, stop: None },
        program: Program {
            engine: ENGINE_NAME.to_owned(),
            plan: plan.encode(),
            source: text.to_owned(),
            settings: plan.settings(),
            follows_watermark: plan.follows_watermark(),
        },
        tables: [&source.table].into_iter().chain(&target).map(|table| table.entry.clone()).collect(),
        output: match &target {
            Some(table) => JobOutput::Topic(table.entry.topic.clone()),
            None => JobOutput::View { definition: view.encode(), keyed: view.key.is_some() },
        },
    };
    session.broker.change(request, Change::CreateJob(Box::new(job))).await
}

/// The job's plan, and the table that it inserts into unless it is a view.
pub(super) async fn plan(session: &Session, create: CreateJob) -> Result<(PlannedJob, Option<BoundTable>)> {
    let options = job_options(&create.options, session.broker.now())?;
    let (planned, target) = match create.body {
        JobBody::View(query) => (plan_job(&session.plan(query).await?, options, None)?, None),
        JobBody::Insert(insert) => {
            let query = session.plan(insert.query).await?;
            let (table, positions) = target_of(session, &insert.table, &insert.columns, &query)?;
            (plan_job(&query, options, Some(Target { table: &table, positions: &positions }))?, Some(table))
        }
    };
    let has_no_effect = |option| match option {
        "grace" => planned.plan.source.window.is_none(),
        _ => !planned.plan.follows_watermark(),
    };
    let idle =
        ["grace", "idle_advance"].into_iter().find(|name| create.options.text(name).is_some() && has_no_effect(*name));
    if let Some(option) = idle {
        return Err(Error::invalid(format!(
            "option `{option}` has no effect, since the query does not group by a window"
        ))
        .with_help("read from TUMBLE or HOP and group by window_start and window_end, or leave the option out"));
    }
    // What cannot be compiled is refused now, and not by a job that fails a moment later.
    SqlPipeline::new(&planned.plan)?;
    Ok((planned, target))
}

fn job_options(options: &Options, now: Millis) -> Result<JobOptions> {
    if let Some(option) = ["state_ttl", "window_timezone"].into_iter().find(|name| options.text(name).is_some()) {
        return Err(
            Error::invalid(format!("this version does not have the option `{option}`")).with_help("leave it out")
        );
    }
    options.allow_only(&["start", "grace", "emit", "idle_advance", "on_error"])?;
    let start = |text: &str| match text.to_ascii_lowercase().as_str() {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest(now)),
        _ => parse_time(text, now).map(Start::At),
    };
    let emits = [("close", Emit::Close), ("update", Emit::Update), ("final", Emit::Final)];
    Ok(JobOptions {
        start: options.parsed("start", start)?.unwrap_or_default(),
        grace: options.parsed("grace", parse_duration)?.unwrap_or(0),
        emit: options.choice("emit", &emits)?.unwrap_or_default(),
        idle_advance: options.choice("idle_advance", &[("true", true), ("false", false)])?.unwrap_or(false),
        fail_on_error: options.choice("on_error", &[("reject", false), ("fail", true)])?.unwrap_or(false),
    })
}

/// A job owns its topics and deletes them when it is dropped, so it must not take over someone's records.
async fn require_empty(session: &Session, name: &str) -> Result<()> {
    let Ok(topic) = session.catalog.topic(name) else { return Ok(()) };
    match session.broker.bounds(topic).await?.iter().map(|bounds| bounds.end - bounds.start).sum() {
        0 => Ok(()),
        records => Err(Error::new(ErrorKind::Conflict, format!("topic `{name}` has {}", counted(records, "record")))
            .with_help(format!("choose another name, or run `logmill topic delete {name}`"))),
    }
}

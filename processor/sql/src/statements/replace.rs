//! CREATE OR REPLACE, and ALTER MATERIALIZED VIEW … SWAP WITH. Each is checked here, and then runs as an operation.

use std::collections::BTreeSet;

use logmill_proto::catalog::Job;
use logmill_proto::engine::Caller;
use logmill_proto::operation::{Goal, Replacement};
use logmill_proto::{Error, ErrorKind, RequestId, Result};

use super::create_job;
use crate::plan::change::{self, misfit};
use crate::plan::{Plan, PlannedJob, changed_meaning};
use crate::session::Session;
use crate::syntax::{self, CreateJob, Statement};
use crate::table::BoundTable;

/// A new version that goes on from the old one's state.
struct Fitted {
    planned: PlannedJob,
    target: Option<BoundTable>,
    /// The aggregates that start empty.
    added: Vec<String>,
}

/// In order of their first use.
fn input_topics(planned: &PlannedJob) -> Vec<String> {
    let mut seen = BTreeSet::new();
    planned.tables.iter().map(|table| table.topic.name.clone()).filter(|topic| seen.insert(topic.clone())).collect()
}

fn fit(
    session: &Session,
    job: &Job,
    old: &Plan,
    (mut planned, target): (PlannedJob, Option<BoundTable>),
) -> Result<Fitted> {
    let topics = input_topics(&planned);
    if let Some(topic) = topics.iter().find(|topic| job.inputs.iter().all(|input| input.topic != **topic)) {
        return Err(misfit(format!("it has no position in `{topic}`, which the old query does not read")));
    }
    if let Some(input) = job.inputs.iter().find(|input| !topics.contains(&input.topic)) {
        return Err(misfit(format!("the new query does not read `{}`", input.topic)));
    }
    if let Some(cause) = changed_meaning(&job.program).filter(|_| target.is_none()) {
        return Err(misfit(format!("it needs a rebuild: {cause}")));
    }
    let added = planned.plan.adopt_state(old)?;
    if target.is_none() {
        let view = session.table(&job.name)?;
        planned.view = change::follow_on(&view.def, planned.view)?;
        change::check_readers(&session.catalog, &view, &planned.view)?;
    }
    planned.plan.pipeline()?;
    Ok(Fitted { planned, target, added })
}

/// The inner error says why the state cannot be kept.
async fn judge(session: &Session, job: &Job, create: &CreateJob) -> Result<Result<Fitted>> {
    let (old, (planned, target)) = (Plan::of(job)?, create_job::plan(session, create.clone()).await?);
    let is_view = session.catalog.topic(&job.output_topic)?.owner.is_some();
    if target.as_ref().map_or(!is_view, |target| target.entry.topic != job.output_topic || is_view) {
        let is = if is_view { "a view".to_owned() } else { format!("a job that writes `{}`", job.output_topic) };
        return Err(Error::invalid(format!("`{}` is {is}, and so must its replacement be", job.name))
            .with_help("drop it first"));
    }
    let columns = planned.plan.columns().to_vec();
    let refusal = match fit(session, job, &old, (planned, target)) {
        Err(refusal) if refusal.kind() == ErrorKind::Conflict => refusal,
        fitted => return fitted.map(Ok),
    };
    // The rows in the state have no place for a column that was added to a table later, and the query may need none.
    let narrower = create_job::plan(&session.as_of(&old)?, create.clone()).await.ok();
    let narrower = narrower.filter(|(planned, _)| planned.plan.columns() == columns);
    let name = &job.name;
    let help = match is_view {
        true => format!("create it as another view, and then run ALTER MATERIALIZED VIEW {name} SWAP WITH that"),
        false => "drop the job, and create it again".to_owned(),
    };
    Ok(narrower
        .map_or(Err(refusal), |narrower| fit(session, job, &old, narrower))
        .map_err(|refusal| refusal.with_help(help)))
}

fn starts_empty(added: &[String]) -> impl Iterator<Item = String> {
    added.iter().map(|call| format!("`{call}` starts empty"))
}

pub(super) async fn preview(session: &Session, create: CreateJob) -> Result<Vec<String>> {
    let (mut lines, verdict) = match judge(session, session.job(&create.name)?, &create).await? {
        Ok(Fitted { planned, added, .. }) => {
            let kept = std::iter::once("keeps position and state".to_owned());
            (planned.plan.explain()?, kept.chain(starts_empty(&added)).collect::<Vec<_>>().join(", and "))
        }
        Err(refusal) => {
            (create_job::plan(session, create).await?.0.plan.explain()?, format!("refused: {}", refusal.message()))
        }
    };
    lines.push(format!("replacement: {verdict}"));
    Ok(lines)
}

/// Whether both compute the same from the same records.
fn is_same(job: &Job, create: &CreateJob, new: &Plan) -> Result<bool> {
    let (old, Statement::CreateJob(before)) = (Plan::decode(&job.program.plan)?, syntax::parse(&job.program.source)?)
    else {
        return Ok(false);
    };
    let form = |create: &CreateJob, plan: &Plan| {
        (create.query().to_string(), plan.columns().to_vec(), plan.windows(), plan.state_ttl())
    };
    Ok(form(&before, &old) == form(create, new))
}

pub(super) async fn begin(session: &Session, create: CreateJob, text: &str, caller: &Caller) -> Result<RequestId> {
    let job = session.job(&create.name)?;
    let context = |error: Error| error.context(format!("`{}` cannot be replaced", job.name));
    let Fitted { mut planned, target, added } = judge(session, job, &create).await.flatten().map_err(context)?;
    create_job::register_schemas(session, &job.name, &mut planned, target.as_ref()).await.map_err(context)?;

    let changes_results = !is_same(job, &create, &planned.plan)?;
    let mut notes: Vec<_> = starts_empty(&added).collect();
    notes.extend(
        changes_results.then(|| "A row that has been written stays as it is, until it next changes".to_owned()),
    );
    notes.extend(create.options.text("start").map(|_| "Its `start` stays what it was".to_owned()));
    let replacement = Replacement {
        program: create_job::program(&planned.plan, text),
        inputs: input_topics(&planned),
        tables: create_job::tables_used(session, &planned, target.as_ref())?,
        view: target.is_none().then(|| planned.view.encode()),
        changes_results,
        notes,
    };
    session
        .broker
        .begin(caller, &job.name, Goal::Replace(Box::new(replacement)), Some(job.revision), Vec::new())
        .await
        .map_err(context)
}

pub(super) async fn begin_swap(session: &Session, view: &str, with: &str, caller: &Caller) -> Result<RequestId> {
    let job = |name: &str| match session.table(name)?.entry {
        table if table.is_view => Ok((session.job(name)?, table)),
        table => Err(Error::invalid(format!("`{}` is a table, and only views can be swapped", table.name))),
    };
    let ((outgoing, _), (incoming, theirs)) = (job(view)?, job(with)?);
    let context = |error: Error| error.context(format!("`{}` cannot take over `{}`", incoming.name, outgoing.name));
    let plan = Plan::decode(&incoming.program.plan)?;
    change::take_over(&session.catalog, outgoing, &plan, Some(&theirs.definition)).map_err(context)?;
    session
        .broker
        .begin(caller, &outgoing.name, Goal::Swap { with: incoming.name.clone() }, None, Vec::new())
        .await
        .map_err(context)
}

//! Runs CREATE OR REPLACE of a view or a job. The statement is checked here, and then runs as an operation.

use std::collections::BTreeSet;

use logmill_catalog::Job;
use logmill_catalog::operation::{Goal, Replacement};
use logmill_engine::Caller;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::{create_job, rebuild};
use crate::evolution::{self, changed_meaning, misfit};
use crate::pipeline;
use crate::plan::{Plan, Start};
use crate::planner::PlannedJob;
use crate::session::Session;
use crate::syntax::{self, CreateJob, Definition, Kind, Statement};
use crate::table::BoundTable;

/// A new version of a job that has been adapted to reuse the old version's state.
pub(super) struct Fitted {
    pub planned: PlannedJob,
    pub target: Option<BoundTable>,
    /// The aggregates that start empty.
    added: Vec<String>,
    /// Whether the new version can write something that the old one would not have.
    changes_results: bool,
}

pub(super) enum Verdict {
    Keep(Box<Fitted>),
    /// The job is rebuilt. The flag says whether its `start` is that of the old version.
    Rebuild(Box<PlannedJob>, bool),
}

/// Returns the job's input topics in order of first use.
pub(super) fn input_topics(planned: &PlannedJob) -> Vec<String> {
    let mut seen = BTreeSet::new();
    planned.tables.iter().map(|table| table.topic.name.clone()).filter(|topic| seen.insert(topic.clone())).collect()
}

fn fit(
    session: &Session,
    job: &Job,
    (old, create): (&Plan, &CreateJob),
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
        planned.view = evolution::follow_on(&view.def, planned.view)?;
        evolution::check_readers(&session.catalog, &view, &planned.view)?;
    }
    pipeline::of_plan(&planned.plan)?;
    Ok(Fitted { changes_results: !added.is_empty() || !is_same(job, create, &planned.plan)?, planned, target, added })
}

/// Plans a new version that reuses the job's state. The inner error says why the state cannot be kept.
async fn try_to_keep(session: &Session, job: &Job, create: &CreateJob) -> Result<Result<Fitted>> {
    let old = Plan::of(job)?;
    let model = Some(&old).filter(|old| old.keeps_state());
    let (planned, target) = create_job::plan(session, create.clone(), model).await?;
    let is_view = session.catalog.topic(&job.output_topic)?.owner.is_some();
    if target.as_ref().map_or(!is_view, |target| target.entry.topic != job.output_topic || is_view) {
        let is = if is_view { "a view".to_owned() } else { format!("a job that writes `{}`", job.output_topic) };
        return Err(Error::invalid(format!("`{}` is {is}, and so must its replacement be", job.name))
            .with_help("drop it first"));
    }
    let columns = planned.plan.columns().to_vec();
    let refusal = match fit(session, job, (&old, create), (planned, target)) {
        Err(refusal) if refusal.kind() == ErrorKind::Conflict => refusal,
        fitted => return fitted.map(Ok),
    };
    // Stored rows have no slot for a column that was added to a table later, so try planning without such columns.
    let narrower = create_job::plan(&session.as_of(&old)?, create.clone(), model).await.ok();
    let narrower = narrower.filter(|(planned, _)| planned.plan.columns() == columns);
    let help = if is_view { "leave out `rebuild = false`" } else { "drop the job, and create it again" };
    Ok(narrower
        .map_or(Err(refusal), |narrower| fit(session, job, (&old, create), narrower))
        .map_err(|refusal| refusal.with_help(help)))
}

/// Decides whether to keep the state. By default a view keeps it only if it then has the rows that a new view would.
async fn judge(session: &Session, job: &Job, create: &CreateJob) -> Result<Verdict> {
    let (kept, old) = (try_to_keep(session, job, create).await?, Plan::of(job)?);
    match (create_job::rebuild_option(&create.options)?, create.kind()) {
        (Some(false), _) => return kept.map(Box::new).map(Verdict::Keep),
        (Some(true), Kind::Job) => {
            return Err(Error::invalid(
                "a job that inserts into a table cannot be rebuilt, since others may write there",
            )
            .with_help("drop the job, and create it again"));
        }
        (None, Kind::Job) if kept.as_ref().is_ok_and(|kept| kept.changes_results) && old.keeps_state() => {
            return Err(misfit("its state comes from the old query, so its rows would be a mixture of the two")
                .with_help(
                    "add WITH (rebuild = false) to change it from now on, or drop the job and create it again",
                ));
        }
        (None, Kind::Job) => return kept.map(Box::new).map(Verdict::Keep),
        _ => {}
    }
    let (planned, _) = create_job::plan(session, create.clone(), None).await?;
    let (before, after) = (old.options, planned.plan.options);
    let keeps_start = match (before.start, after.start) {
        (Start::Earliest, _) | (_, Start::Earliest) => before.start == after.start,
        _ => parse_job(&job.program.source)?.options.text("start") == create.options.text("start"),
    };
    let is_unchanged = keeps_start && (before.grace, before.emit) == (after.grace, after.emit);
    let may_keep = is_unchanged && job.mixed_until.is_none() && create.options.text("rebuild").is_none();
    Ok(match kept {
        Ok(kept) if may_keep && !kept.changes_results => Verdict::Keep(Box::new(kept)),
        _ => Verdict::Rebuild(Box::new(planned), keeps_start),
    })
}

fn starts_empty(added: &[String]) -> impl Iterator<Item = String> {
    added.iter().map(|call| format!("`{call}` starts empty"))
}

pub(super) async fn preview(session: &Session, create: CreateJob) -> Result<Vec<String>> {
    let job = session.job(&create.name)?;
    let verdict = verdict(session, job, &create).await.and_then(|verdict| match verdict {
        Verdict::Keep(fitted) => {
            let Fitted { planned, added, .. } = *fitted;
            let kept = std::iter::once("keeps position and state".to_owned());
            Ok((planned.plan.explain()?, kept.chain(starts_empty(&added)).collect::<Vec<_>>().join(", and ")))
        }
        Verdict::Rebuild(planned, _) => {
            Ok((planned.plan.explain()?, "builds the new version from the input, and swaps it in".to_owned()))
        }
    });
    let (mut lines, verdict) = match verdict {
        Err(refusal) if refusal.kind() == ErrorKind::Conflict => (
            create_job::plan(session, create, None).await?.0.plan.explain()?,
            format!("refused: {}", refusal.message()),
        ),
        verdict => verdict?,
    };
    lines.push(format!("replacement: {verdict}"));
    Ok(lines)
}

/// Returns what a replacement would do. It fails if the replacement would be refused as things stand.
pub(super) async fn verdict(session: &Session, job: &Job, create: &CreateJob) -> Result<Verdict> {
    let verdict = judge(session, job, create).await?;
    if let Verdict::Rebuild(planned, _) = &verdict {
        rebuild::check(session, job, planned)?;
    }
    Ok(verdict)
}

/// Whether a plain view that the job reads has been given another query since the job was planned.
pub(super) fn has_stale_views(session: &Session, job: &Job) -> Result<bool> {
    let is_stale =
        |(name, revision): &(String, u64)| session.catalog.view(name).is_none_or(|it| it.revision != *revision);
    Ok(!job.program.requirements.views.is_empty() && Plan::of(job)?.views.iter().any(is_stale))
}

/// Returns the job's own statement as a CREATE OR REPLACE, parsed and as text.
pub(super) fn with_replace(job: &Job) -> Result<(CreateJob, String)> {
    let text = Definition { name: job.name.clone(), ..Definition::parse(&job.program.source)? }.statement(true);
    Ok((parse_job(&text)?, text))
}

pub(super) fn parse_job(text: &str) -> Result<CreateJob> {
    match syntax::parse(text)? {
        Statement::CreateJob(create) => Ok(create),
        _ => Err(Error::internal("the job's definition is no query")),
    }
}

/// Whether the old and the new version compute the same results from the same records.
fn is_same(job: &Job, create: &CreateJob, new: &Plan) -> Result<bool> {
    let (old, before) = (Plan::decode(&job.program.plan)?, parse_job(&job.program.source)?);
    let form = |create: &CreateJob, plan: &Plan| {
        (create.query().to_string(), plan.columns().to_vec(), plan.windows(), plan.state_ttl, plan.views.clone())
    };
    Ok(form(&before, &old) == form(create, new))
}

pub(super) async fn begin(session: &Session, create: CreateJob, text: &str, caller: &Caller) -> Result<RequestId> {
    let job = session.job(&create.name)?;
    let context = |error: Error| error.context(format!("`{}` cannot be replaced", job.name));
    let Fitted { mut planned, target, added, changes_results } =
        match judge(session, job, &create).await.map_err(context)? {
            Verdict::Keep(fitted) => *fitted,
            Verdict::Rebuild(planned, keeps_start) => {
                let rebuilding = rebuild::Rebuild { planned: *planned, keeps_start, may_read_less: !keeps_start };
                return rebuild::begin(session, job, rebuilding, text, caller).await.map_err(context);
            }
        };
    create_job::register_schemas(session, &job.name, &mut planned, target.as_ref()).await.map_err(context)?;

    let mut notes: Vec<_> = starts_empty(&added).collect();
    notes.extend(
        changes_results.then(|| "A row that has been written stays as it is, until it next changes".to_owned()),
    );
    notes.extend(create.options.text("start").map(|_| "Its `start` stays what it was".to_owned()));
    let program = create_job::program(&planned.plan, text);
    let inputs = input_topics(&planned);
    let tables = create_job::tables_used(session, &planned, target.as_ref())?;
    let view = target.is_none().then(|| planned.view.encode());
    let replacement = Replacement { program, inputs, tables, view, changes_results, notes };
    let goal = Goal::Replace(Box::new(replacement));
    session.broker.begin(caller, &job.name, goal, Some(job.revision), Vec::new()).await.map_err(context)
}

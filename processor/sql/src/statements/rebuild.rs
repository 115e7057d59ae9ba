//! Replaces a view with another version, which is either rebuilt for the purpose or was created by the user.

use logmill_catalog::Job;
use logmill_catalog::operation::{Goal, Takeover};
use logmill_engine::Caller;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::create_job;
use crate::evolution;
use crate::plan::{Plan, Start};
use crate::planner::PlannedJob;
use crate::session::Session;

fn lost_input(topic: &str, what: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("records of `{topic}` that it has counted {what}"))
        .with_help(Takeover::LOST_INPUT_HELP)
}

/// Fails if the new version could not take over as things stand.
pub(super) fn check(session: &Session, job: &Job, planned: &PlannedJob) -> Result<()> {
    evolution::take_over(&session.catalog, job, &planned.plan, Some(&planned.view.encode())).map(drop)
}

pub(super) struct Rebuild {
    pub planned: PlannedJob,
    /// Whether the new version starts reading where the old one did.
    pub keeps_start: bool,
    /// Whether the new version may take over although it has read fewer records.
    pub may_read_less: bool,
}

pub(super) async fn begin(
    session: &Session,
    job: &Job,
    Rebuild { mut planned, keeps_start, may_read_less }: Rebuild,
    text: &str,
    caller: &Caller,
) -> Result<RequestId> {
    check(session, job, &planned)?;
    let start = Plan::of(job)?.options.start;
    if keeps_start {
        planned.plan.options.start = start;
    }
    let mut inputs = create_job::inputs(session, &planned).await?;
    for input in &mut inputs {
        let Some(old) = job.inputs.iter().find(|old| old.topic == input.topic) else { continue };
        if keeps_start && start != Start::Earliest {
            input.start.clone_from(&old.start);
        }
        let bounds = session.broker.bounds(session.catalog.topic(&input.topic)?).await?;
        let mut starts = bounds.iter().map(|bounds| bounds.start).zip(old.start.iter().zip(&input.start));
        if starts.any(|(first, (old, new))| first > *old && first >= *new) {
            return Err(lost_input(&input.topic, "have been trimmed"));
        }
    }
    let name = format!("{}.rebuilding", job.name);
    create_job::require_free_topics(session, &name, true).await?;
    create_job::register_schemas(session, &job.name, &mut planned, None).await?;
    let version = Box::new(create_job::new_job(session, name, (planned, None), inputs, text)?);
    let goal = Goal::Rebuild { version, is_forced: may_read_less };
    session.broker.begin(caller, &job.name, goal, Some(job.revision), Vec::new()).await
}

pub(super) async fn begin_swap(
    session: &Session,
    [view, with]: [&str; 2],
    is_forced: bool,
    caller: &Caller,
) -> Result<RequestId> {
    let job = |name: &str| match session.table(name)?.entry {
        table if table.is_view => Ok((session.job(name)?, table)),
        table => Err(Error::invalid(format!("`{}` is a table, and only views can be swapped", table.name))),
    };
    let ((outgoing, _), (incoming, theirs)) = (job(view)?, job(with)?);
    let context = |error: Error| error.context(format!("`{}` cannot take over `{}`", incoming.name, outgoing.name));
    let plan = Plan::decode(&incoming.program.plan)?;
    evolution::take_over(&session.catalog, outgoing, &plan, Some(&theirs.definition)).map_err(context)?;
    for input in incoming.inputs.iter().filter(|_| !is_forced) {
        let old = outgoing.inputs.iter().filter(|old| old.topic == input.topic).flat_map(|old| &old.start);
        if old.zip(&input.start).any(|(old, new)| new > old) {
            return Err(context(lost_input(&input.topic, "lie before the new version's start, or had been trimmed")));
        }
    }
    let goal = Goal::Swap { with: incoming.name.clone(), is_forced };
    session.broker.begin(caller, &outgoing.name, goal, None, Vec::new()).await.map_err(context)
}

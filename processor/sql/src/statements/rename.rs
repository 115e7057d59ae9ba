//! Runs ALTER … RENAME TO. The views and jobs that use the old name go on under the new one, with their state.

use std::time::Duration;

use logmill_catalog::{Change, Job, PlainView, Program, Rename};
use logmill_types::access::{Action, Resource};
use logmill_types::admin::SqlReply;
use logmill_types::jobs::EngineKind;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::{create_job, notice};
use crate::plan::{Op, Plan};
use crate::session::Session;
use crate::syntax::{Definition, with_table_renamed};

/// How often a rename is planned, while other changes of the catalog keep coming first.
const TRIES: u32 = 40;
const RETRY_STEP: Duration = Duration::from_millis(5);

struct Names<'a> {
    from: &'a str,
    to: &'a str,
    topics: Vec<(String, String)>,
}

impl Names<'_> {
    fn table(&self, name: &mut String) {
        if name == self.from {
            self.to.clone_into(name);
        }
    }

    fn topic(&self, name: &str) -> String {
        self.topics.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).to_owned()
    }

    /// `is_own` says whether the statement defines what is being renamed.
    fn statement(&self, source: &str, is_own: bool) -> Result<String> {
        match is_own {
            true => Ok(Definition { name: self.to.to_owned(), ..Definition::parse(source)? }.statement(false)),
            false => with_table_renamed(source, self.from, self.to),
        }
    }

    fn program(&self, job: &Job, is_own: bool) -> Result<Program> {
        if job.program.engine != EngineKind::Sql {
            let problem = format!("it is a {}, which cannot follow a rename", job.program.engine);
            return Err(Error::new(ErrorKind::Conflict, problem).with_help("drop it first"));
        }
        let mut plan = Plan::of(job)?;
        for node in &mut plan.nodes {
            if let Op::Scan(scan) = &mut node.op {
                self.table(&mut scan.source.table);
            }
        }
        let names = plan.tables.iter_mut().map(|(name, _)| name).chain(plan.views.iter_mut().map(|(name, _)| name));
        names.for_each(|name| self.table(name));
        plan.inputs.iter_mut().for_each(|input| input.topic = self.topic(&input.topic));
        plan.sizes = plan.sizes.iter().map(|(topic, size)| (self.topic(topic), *size)).collect();
        Ok(create_job::program(&plan, &self.statement(&job.program.source, is_own)?))
    }
}

fn plan(session: &Session, from: &str, to: &str) -> Result<Rename> {
    let catalog = &session.catalog;
    let from = match catalog.view(from) {
        Some(view) => {
            session.broker.require(Action::Describe, Resource::Topic, &view.name).map(|()| view.name.clone())?
        }
        None => session.table(from)?.entry.name.clone(),
    };
    let names = Names { from: &from, to, topics: catalog.renamed_topics(&from, to) };
    let is_materialized = catalog.table(&from).is_ok_and(|table| table.is_view);
    let (mut programs, mut views) = (Vec::new(), Vec::new());
    for job in catalog.jobs.values() {
        let mut topics = job.inputs.iter().map(|input| input.topic.clone()).chain(job.topics_written());
        if job.tables.iter().chain(&job.program.requirements.views).any(|name| *name == from)
            || topics.any(|topic| names.topic(&topic) != topic)
        {
            let program = names.program(job, is_materialized && job.name == from);
            programs
                .push((job.name.clone(), program.map_err(|error| error.context(format!("`{}` uses it", job.name)))?));
        }
    }
    for view in catalog.views.values().filter(|view| view.name == from || view.reads.contains(&from)) {
        let source = names.statement(&view.source, view.name == from);
        let source = source.map_err(|error| error.context(format!("`{}` uses it", view.name)))?;
        let PlainView { name, reads, .. } = views.push_mut(PlainView { source, ..PlainView::clone(view) });
        reads.iter_mut().chain([name]).for_each(|name| names.table(name));
    }
    Ok(Rename { from: from.clone(), to: to.to_owned(), planned_at: catalog.version, programs, views })
}

/// Renames a table or a view, provided that `is_intended` holds for the catalog that the rename is planned with.
pub(crate) async fn run(
    session: &Session,
    from: &str,
    to: &str,
    request: RequestId,
    is_intended: impl Fn(&Session) -> bool,
) -> Result<SqlReply> {
    let (mut session, mut tries) = (session.clone(), 0);
    loop {
        if !is_intended(&session) {
            return Err(Error::new(ErrorKind::Conflict, format!("another statement has replaced `{from}` meanwhile")));
        }
        let renamed =
            async { session.broker.change(request, Change::Rename(Box::new(plan(&session, from, to)?))).await };
        tries += 1;
        match renamed.await {
            Ok(()) if session.catalog.renamed_topics(from, to).is_empty() => {
                return Ok(notice(format!("renamed `{from}` to `{to}`")));
            }
            Ok(()) => return Ok(notice(format!("renamed `{from}`, and its topic, to `{to}`"))),
            Err(error) if error.kind() == ErrorKind::Unavailable && tries < TRIES => {}
            Err(error) => return Err(error.context(format!("`{from}` cannot be renamed"))),
        }
        tokio::time::sleep(RETRY_STEP * tries).await;
        session = session.refreshed().await?;
    }
}

//! Runs ERASE, which removes a table's records, and all that was made from them, from every file of the cluster.
//!
//! The records go first and the views follow in the order in which data flows. Every step is done whether or not a
//! record matches, so running the statement again completes an erasure that was interrupted.

mod records;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use logmill_catalog::{Catalog, Job, JobState};
use logmill_engine::tables::Erasure;
use logmill_types::access::{Action, CLUSTER, Resource};
use logmill_types::admin::SqlReply;
use logmill_types::jobs::EngineKind;
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, Result, TopicId};

use self::records::Places;
use super::{create_job, modify, rebuild, replace, text_rows};
use crate::binder::{Purpose, Settings};
use crate::plan::Plan;
use crate::session::Session;
use crate::syntax::{Modify, Verb};
use crate::table::BoundTable;
use crate::verify;

pub(crate) const COLUMNS: [&str; 4] = ["result", "kind", "name", "detail"];

const ERASED: &str = "erased";
/// The cluster may still have the data.
const NOT_REACHED: &str = "not reached";
/// The data may have left the cluster.
const OUTSIDE: &str = "outside";

/// Returns the jobs that read a topic or what is made from it. Each comes after the jobs that feed it.
fn downstream(catalog: &Catalog, topic: &str) -> Vec<Arc<Job>> {
    fn visit(catalog: &Catalog, topic: &str, done: &mut Vec<Arc<Job>>) {
        for job in catalog.jobs_reading(topic) {
            if done.iter().all(|other| other.id != job.id) {
                job.topics_written().iter().for_each(|written| visit(catalog, written, done));
                done.push(job.clone());
            }
        }
    }
    let mut jobs = Vec::new();
    visit(catalog, topic, &mut jobs);
    jobs.reverse();
    jobs
}

fn is_view(catalog: &Catalog, job: &Job) -> bool {
    catalog.table(&job.name).is_ok_and(|table| table.is_view)
}

/// Fails unless the view's query gives the rows that the view has, when it is run again over the same records.
async fn require_repeatable(session: &Session, job: &Job) -> Result<()> {
    let refuse = |why: &str| Err(Error::new(ErrorKind::Conflict, why));
    let (plan, create) = (Plan::of(job)?, replace::parse_job(&job.program.source)?);
    if job.mixed_until.is_some() || replace::has_stale_views(session, job)? {
        return refuse("some of its rows come from an earlier definition");
    } else if crate::evolution::changed_meaning(&job.program).is_some() {
        return refuse("its query may now give other rows than when it was created");
    } else if plan.state_ttl.is_some() || plan.inputs.iter().any(|input| input.is_preloaded) {
        return refuse("its rows depend on when its records were read");
    }
    let query = session.plan(create.query(), Settings { purpose: Purpose::Job, ..Settings::default() }).await?;
    let follows_clock = plan.nodes.iter().any(|node| node.op.follows_clock());
    if follows_clock { Ok(()) } else { verify::require_deterministic(&query.plan) }
}

struct Eraser {
    session: Session,
    /// The records to erase, by topic.
    erased: HashMap<String, Places>,
    rewritten: Vec<TopicId>,
    /// The topics that jobs write, and that may still have the data.
    unreached: HashSet<String>,
    report: Vec<[String; 4]>,
}

impl Eraser {
    fn note(&mut self, result: &str, kind: &str, name: &str, detail: impl Into<String>) {
        self.report.push([result.to_owned(), kind.to_owned(), name.to_owned(), detail.into()]);
    }

    async fn catch_up(&self, jobs: &[Arc<Job>]) -> Result<()> {
        for job in jobs {
            self.session.broker.catch_up(&job.name).await?;
        }
        Ok(())
    }

    /// Rewrites a topic without its erased records. With `compacts`, only the present row of each key stays.
    async fn rewrite(&mut self, name: &str, compacts: bool) -> Result<()> {
        let (topic, places) = (self.session.catalog.topic(name)?.clone(), self.erased.get(name));
        for (partition, _) in topic.partitions() {
            let offsets = places.into_iter().flatten().filter(|(at, _)| *at == partition.index).map(|(_, it)| *it);
            self.session.broker.erase(Erasure { partition, offsets: offsets.collect(), compacts }).await?;
        }
        self.rewritten.push(topic.id);
        Ok(())
    }

    /// Finds the table's records, and deletes its present rows among them so that every reader retracts those.
    async fn find_in_table(&mut self, table: &BoundTable, condition: &Expr, jobs: &[Arc<Job>]) -> Result<()> {
        let (session, name) = (&self.session, &table.entry.name);
        let (mut found, unreadable) = records::matching(session, table, condition).await?;
        let ([deletes, updates], mut tombstones) = (records::matching_before(session, table, condition).await?, 0);
        found.extend(deletes);
        if table.def.key.is_some() && !table.def.reading.has_change_events() {
            let condition = Some(Box::new(condition.clone()));
            let delete =
                Modify { verb: Verb::Delete, table: name.clone(), alias: None, assignments: Vec::new(), condition };
            tombstones = modify::run(session, &delete).await?.0;
        }
        let matched = found.len();
        let kept = records::add_histories(session, table, updates, &mut found).await?;
        self.catch_up(jobs).await?;
        let others = ((found.len() - matched) as u64).saturating_sub(tombstones);
        let with = format!(", with {} of the same keys", counted(others, "other record"));
        self.note(ERASED, "table", name, counted(matched as u64, "record") + if others > 0 { &with } else { "" });
        if kept > 0 {
            let events = counted(kept as u64, "change event");
            let detail = format!(
                "it is still in the `before` of {events} with a present row. Update that row again in the source, and \
                 then run the erasure again"
            );
            self.note(NOT_REACHED, "table", name, detail);
        }
        if let Some(first) = unreadable {
            let detail = format!("some records, such as {first}, cannot be decoded and were not tested");
            self.note(NOT_REACHED, "table", name, detail);
        }
        self.erased.insert(table.entry.topic.clone(), found);
        Ok(())
    }

    /// Finds the copies that a job has made of erased records, while those are still there to be read.
    async fn find_copies(&mut self, job: &Job) -> Result<()> {
        let session = &self.session;
        for name in [job.late_topic(), job.rejected_topic()] {
            let found = records::set_aside(session, session.catalog.topic(&name)?, &self.erased).await?;
            self.erased.insert(name, found);
        }
        let only_copies = is_view(&session.catalog, job) && !Plan::of(job)?.keeps_state();
        if only_copies && require_repeatable(session, job).await.is_ok() {
            // If this fails, the rebuild finds the rows that differ.
            let found = records::derived(session, job, &self.erased).await.unwrap_or_default();
            self.erased.insert(job.output_topic.clone(), found);
        }
        Ok(())
    }

    /// Builds a view again from the records that are left, and has it correct its rows.
    async fn rebuild(&self, name: &str) -> Result<()> {
        let (session, broker) = (&self.session, &self.session.broker);
        let job = session.job(name)?;
        require_repeatable(session, job).await?;
        for table in job.tables.iter().map(|table| session.table(table)) {
            let BoundTable { entry, def } = table?;
            if def.key.is_none() && session.catalog.topic(&entry.topic)?.is_compacted() {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("compaction removes records of `{}` that it has counted", entry.name),
                ));
            }
        }
        let (session, create) = (session.as_of(&Plan::of(job)?)?, replace::with_replace(job)?.0);
        let (planned, _) = create_job::plan(&session, create, None).await?;
        // The new version reads fewer records than the old one did, which is the purpose here.
        let rebuilding = rebuild::Rebuild { planned, keeps_start: true, may_read_less: true };
        let session = Session { catalog: self.session.catalog.clone(), ..session };
        let operation = rebuild::begin(&session, job, rebuilding, &job.program.source, &broker.new_caller()).await?;
        broker.outcome(operation).await.map(drop)
    }

    async fn erase_from_job(&mut self, job: &Job) -> Result<()> {
        for topic in job.topics_written().iter().take(3).skip(usize::from(!is_view(&self.session.catalog, job))) {
            if self.erased.get(topic).is_some_and(|places| !places.is_empty()) {
                self.rewrite(topic, false).await?;
            }
        }
        let name = &job.name;
        if job.is_sink() {
            let destination = job.program.requirements.destination.as_ref().map_or("", |(connector, _)| connector);
            self.note(OUTSIDE, "sink", name, format!("check what it has delivered to its `{destination}` destination"));
        } else if job.program.engine != EngineKind::Sql {
            self.note(NOT_REACHED, "processor", name, "its state and what it has written may have the data");
        } else if !is_view(&self.session.catalog, job) {
            let state = if Plan::of(job)?.keeps_state() { ", and create the job again to clear its state" } else { "" };
            self.note(NOT_REACHED, "job", name, format!("erase from `{}`, which it writes{state}", job.output_topic));
        } else {
            self.erase_from_view(job).await?;
        }
        if self.report.last().is_some_and(|[result, ..]| result == NOT_REACHED) {
            self.unreached.extend(job.topics_written());
        }
        for event in &job.history {
            if let Some(url) = String::from(event.action.clone()).strip_prefix("saved to ") {
                self.note(OUTSIDE, "savepoint", name, format!("delete {url} if it is older than this erasure"));
            }
        }
        Ok(())
    }

    async fn erase_from_view(&mut self, job: &Job) -> Result<()> {
        let (name, in_place) = (&job.name, self.erased.remove(&job.output_topic).map_or(0, |places| places.len()));
        let rebuilt = self.rebuild(name).await;
        self.session = self.session.refreshed().await?;
        let readers: Vec<_> = self.session.catalog.jobs_reading(&job.output_topic).cloned().collect();
        self.catch_up(&readers).await?;
        self.rewrite(&job.output_topic, self.session.table(name)?.def.key.is_some()).await?;
        let removed = format!("{} removed", counted(in_place as u64, "row"));
        let unreached = job.inputs.iter().find(|input| self.unreached.contains(&input.topic));
        match rebuilt {
            Ok(()) if let Some(input) = unreached => {
                let why = format!("it reads `{}`, which may still have the data", input.topic);
                self.note(NOT_REACHED, "materialized view", name, why);
            }
            Ok(()) if in_place > 0 => self.note(ERASED, "materialized view", name, removed),
            Ok(()) => self.note(ERASED, "materialized view", name, "rebuilt from the records that are left"),
            Err(error) if error.is_retriable() => return Err(error),
            Err(error) => {
                let why = format!("it cannot be rebuilt: {}. Drop it, and create it again", error.message());
                self.note(NOT_REACHED, "materialized view", name, why);
            }
        }
        Ok(())
    }
}

pub(crate) async fn run(session: Session, name: String, condition: Box<Expr>) -> Result<SqlReply> {
    session.broker.require(Action::Alter, Resource::Cluster, CLUSTER)?;
    if session.catalog.view(&name).is_some() || session.table(&name)?.entry.is_view {
        return Err(Error::invalid(format!("`{name}` is a view, whose rows come from the tables that it reads"))
            .with_help(format!("erase from those, which `logmill lineage {name}` lists")));
    }
    // An earlier erasure may have left a rebuild running.
    let topic = session.table(&name)?.entry.topic.clone();
    for job in downstream(&session.catalog, &topic) {
        if let Some(operation) = session.catalog.operation_on(&job.name) {
            let _ = session.broker.outcome(operation.id).await;
        }
    }
    let session = session.refreshed().await?;
    let (table, jobs) = (session.table(&name)?, downstream(&session.catalog, &topic));
    if let Some(job) = jobs.iter().find(|job| job.state != JobState::Running) {
        return Err(Error::new(
            ErrorKind::Conflict,
            format!("job `{}` has stopped, so it could not retract anything", job.name),
        )
        .with_help("resume it or drop it first"));
    }
    let (erased, rewritten, unreached, report) = Default::default();
    let mut eraser = Eraser { session, erased, rewritten, unreached, report };
    eraser.find_in_table(&table, &condition, &jobs).await?;
    for job in &jobs {
        eraser.find_copies(job).await?;
    }
    eraser.rewrite(&topic, false).await?;
    for job in &jobs {
        eraser.erase_from_job(job).await?;
    }
    for writer in eraser.session.catalog.clone().jobs_writing(&topic) {
        let inputs = crate::plan::explain::list(writer.inputs.iter().map(|input| format!("`{}`", input.topic)));
        eraser.note(
            NOT_REACHED,
            "job",
            &writer.name,
            format!("it writes this table from {inputs}, which may have the data too"),
        );
    }
    for (node, error) in eraser.session.broker.purge(eraser.rewritten.clone()).await? {
        let detail = format!("its files may still have the data: {}. Run the erasure again", error.message());
        eraser.note(NOT_REACHED, "node", &node.to_string(), detail);
    }
    eraser.note(OUTSIDE, "copies", "", "earlier exports, backups of data directories, and what clients have read");
    Ok(text_rows(COLUMNS, eraser.report))
}

//! Sinks: jobs that deliver a table or a view to PostgreSQL, to files, or to an HTTP endpoint.

mod files;
mod http;
mod options;
mod postgres;
mod rows;
mod tls;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use logmill_catalog::operation::{Cut, Replacement, Takeover};
use logmill_catalog::{Catalog, Job, Program};
use logmill_engine::host::TaskHost;
use logmill_engine::migration::{Entry, Migrator, Router, StateMover};
use logmill_engine::{JobEngine, Stop, TaskSpec};
use logmill_runtime::SinkTask;
use logmill_types::jobs::EngineKind;
use logmill_types::memory::Account;
use logmill_types::registry::SchemaId;
use logmill_types::storage::{Reach, Storage};
use logmill_types::{Error, ErrorKind, Offset, Result};
use serde::{Deserialize, Serialize};

use self::options::Secrets;
pub use self::options::{Options, Setting};
pub use self::rows::{OpenRows, RowDecoder, RowOutcome, RowSchema, Rows};

/// The plan that the catalog stores for a sink. It refers to secrets by name and never holds their values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Distinguishes this sink's positions, files and requests from those of any other sink, in any cluster.
    id: String,
    /// Set by an import: the exported sink's id, and per partition the offset below which both have the same records.
    inherits: Option<(String, Vec<Offset>)>,
    /// The definition of the source table or view at the time the plan was made.
    pub table: String,
    destination: Destination,
    /// Whether the sink rejects a change event that it cannot apply and continues, which leaves a stale row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    rejects_changes: bool,
    /// Whether files and requests add `_stored_at` to a keyed table's changes. Sinks from the first release do not.
    #[serde(default)]
    has_stored_at: bool,
    /// The earlier versions of a file sink, newest first. Each may have left files that are yet to be published.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<Plan>,
}

/// How many replaced versions are kept. Pending files of an older one are published with the current settings.
const REPLACED_VERSIONS_KEPT: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Destination {
    Postgres(postgres::Settings),
    Files(files::Settings),
    Http(http::Settings),
}

impl Plan {
    /// Builds a plan, consuming the options that it recognises.
    pub fn new(table: String, shape: &RowSchema, options: &mut Options, random: u64) -> Result<Self> {
        let destination = match options.require_text("connector")?.to_ascii_lowercase().as_str() {
            "postgres" => Destination::Postgres(postgres::Settings::new(options)?),
            "filesystem" => Destination::Files(files::Settings::new(options, shape)?),
            "http" => Destination::Http(http::Settings::new(options)?),
            _ => {
                return Err(
                    Error::invalid("there is no such connector").with_help("use 'postgres', 'filesystem' or 'http'")
                );
            }
        };
        let choice = |text: &str| options::one_of(text, &[("fail", false), ("reject", true)]);
        let rejects_changes = shape.has_change_events && options.parsed("on_error", "fail", choice)?;
        let (id, replaced) = (format!("{random:016x}"), Vec::new());
        Ok(Self { id, inherits: None, table, destination, rejects_changes, has_stored_at: true, replaced })
    }

    /// Makes this plan the replacement of `old`, so that it resumes from the same position.
    pub fn go_on_from(&mut self, mut old: Self) -> Result<()> {
        match (&self.destination, &old.destination) {
            (Destination::Files(_), Destination::Files(_)) => {
                self.replaced = std::mem::take(&mut old.replaced);
                self.replaced.truncate(REPLACED_VERSIONS_KEPT - 1);
                self.replaced.insert(0, old);
            }
            (Destination::Postgres(_), Destination::Postgres(_)) | (Destination::Http(_), Destination::Http(_)) => {
                (self.id, self.inherits) = (old.id, old.inherits);
            }
            _ => return Err(Error::invalid("it has another connector").with_help("drop it, and create it again")),
        }
        Ok(())
    }

    /// Whether the destination is a table whose rows are replaced and deleted by key, rather than a list of changes.
    pub fn writes_a_table(&self) -> bool {
        matches!(self.destination, Destination::Postgres(_))
    }

    /// The schema of the rows in a file or a request.
    fn sent_shape(&self, rows: &dyn RowDecoder) -> RowSchema {
        RowSchema { keys_can_move: rows.shape().keys_can_move && self.has_stored_at, ..rows.shape().clone() }
    }

    pub fn decode(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|cause| {
            Error::new(ErrorKind::Storage, format!("the sink's plan cannot be read: {cause}"))
                .with_help("run the Logmill that created it, or a later one")
        })
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a plan has no maps")
    }

    /// Describes the destination and its delivery guarantee.
    pub fn last_hop(&self, shape: &RowSchema) -> (String, &'static str) {
        match &self.destination {
            Destination::Postgres(settings) => settings.hop(shape),
            Destination::Files(settings) => settings.hop(),
            Destination::Http(settings) => settings.hop(),
        }
    }
}

/// Runs sinks, with the storage, network access and memory that the node lets them use.
#[derive(Clone)]
pub struct SinkEngine {
    storage: Arc<dyn Storage>,
    reach: Reach,
    /// The memory account for files that are being built.
    memory: Account,
    open_rows: OpenRows,
}

impl SinkEngine {
    pub fn new(storage: Arc<dyn Storage>, reach: Reach, memory: Account, open_rows: OpenRows) -> Self {
        Self { storage, reach, memory, open_rows }
    }

    /// Checks that the destination can accept the rows. It creates a missing folder, and a missing table if the sink
    /// `is_new`. Returns whether the destination may have rows already.
    pub async fn prepare(&self, plan: &Plan, catalog: &Catalog, is_new: bool) -> Result<bool> {
        let (mut secrets, rows) = (Secrets::of(catalog), (self.open_rows)(&plan.table)?);
        let prepared = match &plan.destination {
            Destination::Postgres(it) => {
                postgres::prepare(it.target(&self.reach, &mut secrets)?, rows.shape(), is_new).await
            }
            Destination::Files(it) => it.prepare(self, &plan.id).await.map(|()| true),
            Destination::Http(it) => it.endpoint(&self.reach, &mut secrets).map(|_| true),
        };
        prepared.map_err(|error| secrets.hide_in(error))
    }

    async fn run_task(self, host: Arc<dyn TaskHost>, spec: TaskSpec, mut secrets: Secrets) -> Result<(), Stop> {
        let plan = Plan::decode(&spec.job.program.plan)?;
        let Some(mut sink_task) = SinkTask::start(host, spec).await? else { return Ok(()) };
        let rows = (self.open_rows)(&plan.table)?;
        sink_task.stops_at_bad_records = rows.shape().has_change_events && !plan.rejects_changes;
        match &plan.destination {
            Destination::Postgres(it) => {
                postgres::run(&mut sink_task, &plan, it.target(&self.reach, &mut secrets)?, rows, &secrets).await
            }
            Destination::Files(it) => files::run(&mut sink_task, &plan, it, &self).await,
            Destination::Http(it) => {
                http::run(&mut sink_task, &plan, it.endpoint(&self.reach, &mut secrets)?, rows, &secrets).await
            }
        }?;
        Ok(sink_task.settle().await?)
    }
}

impl JobEngine for SinkEngine {
    fn run(&self, host: Arc<dyn TaskHost>, spec: TaskSpec, catalog: &Catalog) -> BoxFuture<'static, Result<(), Stop>> {
        Box::pin(self.clone().run_task(host, spec, Secrets::of(catalog)))
    }
}

fn unchangeable() -> Error {
    Error::new(ErrorKind::Conflict, "a sink cannot be swapped").with_help("use CREATE OR REPLACE SINK")
}

impl Migrator for SinkEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Sink
    }

    fn mover(&self, _: &Program) -> Result<Box<dyn StateMover>> {
        Ok(Box::new(ToEveryTask))
    }

    fn redact(&self, definition: &str) -> String {
        definition.split('\'').map(http::without_token).collect::<Vec<_>>().join("'")
    }

    fn router(&self, _: &str) -> Result<Arc<dyn Router>> {
        Err(unchangeable())
    }

    fn replace(&self, _: &Catalog, _: &Job, replacement: &Replacement, _: &Cut) -> Result<Program> {
        Ok(replacement.program.clone())
    }

    fn take_over(&self, _: &Catalog, _: &Job, _: &Job, _: Option<&str>) -> Result<Takeover> {
        Err(unchangeable())
    }

    fn schemas(&self, _: &Program) -> Result<Vec<SchemaId>> {
        Ok(Vec::new())
    }

    /// Gives an imported sink a new id, because past `ends` the two clusters may have different records at an offset.
    fn imported(&self, program: &Program, ends: &[Offset], random: u64) -> Result<Program> {
        let mut plan = Plan::decode(&program.plan)?;
        plan.inherits = Some((std::mem::replace(&mut plan.id, format!("{random:016x}")), ends.to_vec()));
        Ok(Program { plan: plan.encode(), ..program.clone() })
    }
}

/// Copies a sink's state, at most one entry per partition, to every task. Each task drops the entries of the others.
struct ToEveryTask;

impl StateMover for ToEveryTask {
    fn split(&mut self, _: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()> {
        pieces.extend(entry);
        Ok(())
    }

    fn merge(&self, _: &[u8], one: Bytes, _: Bytes) -> Bytes {
        one
    }

    fn place(&self, _: &[u8]) -> Result<Option<u32>> {
        Ok(None)
    }

    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()> {
        self.split(task, piece, entries)
    }
}

//! Sinks: jobs that carry a table or a view to PostgreSQL, to files, or to an HTTP endpoint.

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

/// What a node lets its sinks use.
#[derive(Clone)]
pub struct SinkEnv {
    storage: Arc<dyn Storage>,
    reach: Reach,
    /// For the files that are being made.
    memory: Account,
}

impl SinkEnv {
    pub fn new(storage: Arc<dyn Storage>, reach: Reach, memory: Account) -> Self {
        Self { storage, reach, memory }
    }
}

/// What the catalog keeps of a sink. It names its secrets, and holds none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Tells its positions, files and requests from those of any other sink, in any cluster.
    id: String,
    /// After an import: the exported sink's id, and for each partition the offset before which both have the same records.
    inherits: Option<(String, Vec<Offset>)>,
    /// The definition of its table or view, as it was then.
    pub table: String,
    destination: Destination,
    /// It goes on past a change event that it cannot apply, which leaves a stale row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    rejects_changes: bool,
    /// A change of a keyed table has `_stored_at` in a file or a request. The first release's sinks keep their columns.
    #[serde(default)]
    has_stored_at: bool,
    /// The versions of a sink to files that this one has replaced, newest first. Each may have left files to publish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<Plan>,
}

/// A sink that publishes nothing through more replacements than this publishes its last files in a later form.
const REPLACED_VERSIONS_KEPT: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Destination {
    Postgres(postgres::Settings),
    Files(files::Settings),
    Http(http::Settings),
}

impl Plan {
    /// It takes the options that it knows.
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

    /// Makes this the plan that replaces `old`, and goes on from its position.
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

    /// Whether its destination holds rows that it replaces and deletes by key, and not a list of changes.
    pub fn writes_a_table(&self) -> bool {
        matches!(self.destination, Destination::Postgres(_))
    }

    /// The shape of its rows in a file or a request.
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

    /// Where the rows go, and what is promised on the way.
    pub fn last_hop(&self, shape: &RowSchema) -> (String, &'static str) {
        match &self.destination {
            Destination::Postgres(settings) => settings.hop(shape),
            Destination::Files(settings) => settings.hop(),
            Destination::Http(settings) => settings.hop(),
        }
    }
}

#[derive(Clone)]
pub struct SinkEngine {
    env: SinkEnv,
    open_rows: OpenRows,
}

impl SinkEngine {
    pub fn new(env: SinkEnv, open_rows: OpenRows) -> Self {
        Self { env, open_rows }
    }

    /// Fails unless the destination can take the rows. A missing folder is created, and a missing table if the sink
    /// `is_new`. Returns whether the destination may have rows already.
    pub async fn prepare(&self, plan: &Plan, catalog: &Catalog, is_new: bool) -> Result<bool> {
        let (mut secrets, rows) = (Secrets::of(catalog), (self.open_rows)(&plan.table)?);
        let prepared = match &plan.destination {
            Destination::Postgres(it) => {
                postgres::prepare(it.target(&self.env, &mut secrets)?, rows.shape(), is_new).await
            }
            Destination::Files(it) => it.prepare(&self.env, &plan.id).await.map(|()| true),
            Destination::Http(it) => it.endpoint(&self.env, &mut secrets).map(|_| true),
        };
        prepared.map_err(|error| secrets.hide_in(error))
    }

    async fn carry(self, host: Arc<dyn TaskHost>, spec: TaskSpec, mut secrets: Secrets) -> Result<(), Stop> {
        let plan = Plan::decode(&spec.job.program.plan)?;
        let Some(mut sink_task) = SinkTask::start(host, spec).await? else { return Ok(()) };
        let (rows, env) = ((self.open_rows)(&plan.table)?, &self.env);
        sink_task.stops_at_bad_records = rows.shape().has_change_events && !plan.rejects_changes;
        match &plan.destination {
            Destination::Postgres(it) => {
                postgres::run(&mut sink_task, &plan, it.target(env, &mut secrets)?, rows, &secrets).await
            }
            Destination::Files(it) => files::run(&mut sink_task, &plan, it, (env, self.open_rows)).await,
            Destination::Http(it) => {
                http::run(&mut sink_task, &plan, it.endpoint(env, &mut secrets)?, rows, &secrets).await
            }
        }?;
        Ok(sink_task.settle().await?)
    }
}

impl JobEngine for SinkEngine {
    fn run(&self, host: Arc<dyn TaskHost>, spec: TaskSpec, catalog: &Catalog) -> BoxFuture<'static, Result<(), Stop>> {
        Box::pin(self.clone().carry(host, spec, Secrets::of(catalog)))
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

    /// Past the export's ends, the two clusters may have other records at the same offsets.
    fn imported(&self, program: &Program, ends: &[Offset], random: u64) -> Result<Program> {
        let mut plan = Plan::decode(&program.plan)?;
        plan.inherits = Some((std::mem::replace(&mut plan.id, format!("{random:016x}")), ends.to_vec()));
        Ok(Program { plan: plan.encode(), ..program.clone() })
    }
}

/// A sink's state is an entry or none for each partition. Each task drops those of the others.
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

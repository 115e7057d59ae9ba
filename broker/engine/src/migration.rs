//! What an operation on a job needs of the job's engine, which alone knows its state and its rows.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use logmill_catalog::operation::{Cut, Replacement, Takeover};
use logmill_catalog::{Catalog, Job, Program};
use logmill_types::batch::StoredBatch;
use logmill_types::jobs::EngineKind;
use logmill_types::registry::{Registry, SchemaId};
use logmill_types::time::Millis;
use logmill_types::{Offset, Result};

/// A key and its value.
pub type Entry = (Bytes, Bytes);

/// The binary gives a node one for each kind of job.
pub trait Migrator: Send + Sync {
    fn kind(&self) -> EngineKind;

    fn mover(&self, program: &Program) -> Result<Box<dyn StateMover>>;

    fn router(&self, routing: &str) -> Result<Arc<dyn Router>>;

    /// The program that is to run from `cut` on. It fails if the replacement no longer suits the catalog.
    fn replace(&self, catalog: &Catalog, job: &Job, replacement: &Replacement, cut: &Cut) -> Result<Program>;

    /// `view` is the definition of what `incoming` writes, if it is a view. It fails if that cannot take over.
    fn take_over(&self, catalog: &Catalog, outgoing: &Job, incoming: &Job, view: Option<&str>) -> Result<Takeover>;

    /// Those that the program names.
    fn schemas(&self, program: &Program) -> Result<Vec<SchemaId>>;

    /// The program that is to run in the cluster that imports it. `ends` are those of its first input in the export.
    fn imported(&self, program: &Program, _ends: &[Offset], _random: u64) -> Result<Program> {
        Ok(program.clone())
    }

    /// `None` if its state is not for users to read.
    fn state_layout(&self) -> Option<&dyn StateLayout> {
        None
    }

    /// A definition of one of its jobs, without the credentials that were written into it.
    fn redact(&self, definition: &str) -> String {
        definition.to_owned()
    }

    /// Why the job's statement may now give other rows than its stored plan does.
    fn changed_meaning(&self, _: &Program) -> Option<String> {
        None
    }

    /// The inputs whose silence holds the job's watermark for ever: each one's topic, and the statement that ends that.
    fn inputs_without_idle_timeout(&self, _: &Catalog, _: &Job) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// One for each table that the job reads, with the position of its topic among the job's inputs.
    fn field_checks(&self, _: &Program) -> Result<Vec<(usize, Box<dyn FieldCheck>)>> {
        Ok(Vec::new())
    }
}

/// Looks through an input's records for the fields that a job reads.
pub trait FieldCheck: Send {
    /// Says whether each field has now been found.
    fn take(&mut self, partition: u32, batch: &StoredBatch, registry: &Registry) -> Result<bool>;

    /// Names those that have not.
    fn warning(&self, has_read_all: bool) -> Option<String>;
}

/// Where an engine keeps what users may read of a job's state.
pub trait StateLayout: Sync {
    /// Of a key's entries, or without one of those that every task has.
    fn range(&self, key: Option<&[u8]>) -> Range<Bytes>;

    /// As a JSON object.
    fn show(&self, entries: &[Entry], now: Millis) -> Result<String>;

    fn metrics_range(&self) -> Range<Bytes>;

    /// One task's share of a metric.
    fn metric(&self, entry: &Entry) -> (String, i64);
}

/// Takes the state of drained tasks apart into pieces that depend on no parallelism, and builds other tasks' from them.
///
/// Tasks are told apart by any numbers. All entries and pieces come and go in order of key.
pub trait StateMover: Send {
    /// Adds the pieces that follow from a task's next entry. `None` is the end of that task's state.
    fn split(&mut self, task: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()>;

    /// The value of a piece that two tasks have.
    fn merge(&self, key: &[u8], one: Bytes, other: Bytes) -> Bytes;

    /// The hash of the key that a piece belongs to. `None` if every task needs it.
    fn place(&self, key: &[u8]) -> Result<Option<u32>>;

    /// Adds the entries that follow from a task's next piece, which need not be in order. `None` is the end.
    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()>;
}

/// Finds the partition of a view's record from its key alone.
pub trait Router: Debug + Send + Sync {
    /// For each key, the hash that chooses its lane.
    fn hashes(&self, keys: &[&[u8]], registry: &Registry) -> Result<Vec<u32>>;
}

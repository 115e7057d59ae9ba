//! The engine's side of operations such as rescale and swap. Only the engine understands a job's state and rows.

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

/// An engine's support for operations on its jobs. The binary gives a node one for each kind of job.
pub trait Migrator: Send + Sync {
    fn kind(&self) -> EngineKind;

    fn mover(&self, program: &Program) -> Result<Box<dyn StateMover>>;

    fn router(&self, routing: &str) -> Result<Arc<dyn Router>>;

    /// Returns the program to run from `cut` on. It fails if the replacement no longer fits the catalog.
    fn replace(&self, catalog: &Catalog, job: &Job, replacement: &Replacement, cut: &Cut) -> Result<Program>;

    /// Plans how `incoming` takes over, or fails if it cannot. `view` is its definition, if it is a view.
    fn take_over(&self, catalog: &Catalog, outgoing: &Job, incoming: &Job, view: Option<&str>) -> Result<Takeover>;

    /// Returns the ids of the schemas that the program uses.
    fn schemas(&self, program: &Program) -> Result<Vec<SchemaId>>;

    /// Adapts a program to the cluster that imports it. `ends` are the exported end offsets of its first input.
    fn imported(&self, program: &Program, _ends: &[Offset], _random: u64) -> Result<Program> {
        Ok(program.clone())
    }

    /// Lists a program's operators, in the order in which its tasks report their work.
    fn operators(&self, _: &Program) -> Result<Vec<Operator>> {
        Ok(Vec::new())
    }

    /// Returns `None` if users cannot read this engine's state.
    fn state_layout(&self) -> Option<&dyn StateLayout> {
        None
    }

    /// Returns a job's definition without any credentials that it contains.
    fn redact(&self, definition: &str) -> String {
        definition.to_owned()
    }

    /// Returns a reason if the job's statement may now produce different rows than its stored plan.
    fn changed_meaning(&self, _: &Program) -> Option<String> {
        None
    }

    /// Returns each input topic that can stall the watermark forever when idle, with the statement that fixes that.
    fn inputs_without_idle_timeout(&self, _: &Catalog, _: &Job) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// Returns a check for each table that the job reads, with the index of its topic among the job's inputs.
    fn field_checks(&self, _: &Program) -> Result<Vec<(usize, Box<dyn FieldCheck>)>> {
        Ok(Vec::new())
    }
}

pub struct Operator {
    /// What the operator does. One without a name is not shown.
    pub name: String,
    /// The ranges of its state. Each has the keys that begin with its start.
    pub state: Vec<Range<Bytes>>,
}

/// Looks through an input's records for the fields that a job reads.
pub trait FieldCheck: Send {
    /// Inspects a batch, and returns whether every field has now been found.
    fn take(&mut self, partition: u32, batch: &StoredBatch, registry: &Registry) -> Result<bool>;

    /// Returns a warning that names the fields that were not found.
    fn warning(&self, has_read_all: bool) -> Option<String>;
}

/// Describes where an engine stores the parts of a job's state that users may read.
pub trait StateLayout: Sync {
    /// Returns the ranges of a key's entries or, without a key, of the broadcast state. They must be read in order.
    fn ranges(&self, key: Option<&[u8]>) -> Vec<Range<Bytes>>;

    /// Formats the entries as a JSON object.
    fn show(&self, entries: &[Entry], now: Millis) -> Result<String>;

    fn metrics_range(&self) -> Range<Bytes>;

    /// Decodes a metric's name and one task's contribution to its value.
    fn metric(&self, entry: &Entry) -> (String, i64);
}

/// Splits drained tasks' state into pieces that are independent of parallelism, and builds new tasks' state from them.
///
/// `task` is any number that identifies a task. Entries and pieces are passed in key order.
pub trait StateMover: Send {
    /// Converts a task's next entry and appends the result to `pieces`. `None` marks the end of that task's state.
    fn split(&mut self, task: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()>;

    /// Merges the values of a piece that two tasks both have.
    fn merge(&self, key: &[u8], one: Bytes, other: Bytes) -> Bytes;

    /// Returns the hash of the key that a piece belongs to, or `None` if every task needs the piece.
    fn place(&self, key: &[u8]) -> Result<Option<u32>>;

    /// Converts a task's next piece and appends the result to `entries`, in any order. `None` marks the end.
    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()>;
}

/// Finds the partition of a view's record from its key alone.
pub trait Router: Debug + Send + Sync {
    /// Returns the hash of each key, which selects its key group.
    fn hashes(&self, keys: &[&[u8]], registry: &Registry) -> Result<Vec<u32>>;
}

//! The changes that a caller can make to the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_types::access::UserChange;
use logmill_types::registry::Edit;
use logmill_types::time::Millis;
use logmill_types::{CatalogVersion, JobId, Offset};
use serde::{Deserialize, Serialize};

use crate::history::Signature;
use crate::nodes::NodeChange;
use crate::operation::OperationChange;
use crate::transfer::TransferChange;
use crate::{Annotate, Function, Index, JobFailure, NewJob, PlainView, Program, Secret, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    CreateTopic {
        name: String,
        partitions: u32,
        config: BTreeMap<String, String>,
    },
    DeleteTopic {
        name: String,
    },
    /// Also creates the table's topic if it is missing. An existing topic must match `partitions`, if given.
    CreateTable {
        table: Table,
        partitions: Option<u32>,
    },
    DropTable {
        name: String,
        cascade: bool,
    },
    /// The signature goes into the first event of the job's history.
    CreateJob(Box<NewJob>, Signature),
    /// Drops a job or a view, with the topics that it owns.
    DropJob {
        name: String,
        cascade: bool,
    },
    PauseJob {
        name: String,
    },
    ResumeJob {
        name: String,
        skip: bool,
    },
    /// Marks a job as failed. The change is ignored if the job has been revised since `revision`.
    FailJob {
        name: String,
        revision: CatalogVersion,
        failure: JobFailure,
    },
    /// Sets the stop offsets of each input that has none yet.
    FinishJob {
        name: String,
        id: JobId,
        stop: Vec<Vec<Offset>>,
    },
    Nodes(NodeChange),
    AlterTopic {
        name: String,
        /// The new partition count, which cannot be lower than the current one.
        partitions: Option<u32>,
        /// The settings to change. A value of `None` resets a setting to its default.
        config: BTreeMap<String, Option<String>>,
    },
    /// Edits the schema registry. It fails with a conflict if the registry has changed since the edit was prepared.
    Registry(Box<Edit>),
    Operation(Box<OperationChange>),
    /// Replaces a table's definition. It fails if the table no longer equals `before`.
    AlterTable {
        before: Arc<Table>,
        definition: String,
    },
    /// Applies the changes in order and atomically: if one fails, none takes effect.
    All(Vec<Change>),
    /// Stores a Wasm module. The catalog keeps it only while a job or a function refers to it.
    AddModule(Bytes),
    /// Creates the topic if it does not exist.
    EnsureTopic {
        name: String,
        partitions: u32,
    },
    CreateFunction(Function),
    DropFunction {
        name: String,
    },
    SetSecret {
        secret: Secret,
        replaces: bool,
    },
    DropSecret {
        name: String,
    },
    Transfer(Box<TransferChange>),
    User(String, Box<UserChange>),
    RunAs {
        job: String,
        user: Option<String>,
    },
    SetTableOptions(Box<TableOptions>),
    /// Replaces a plaintext secret with its encrypted form. It ignores a missing or already encrypted secret.
    EncryptSecret(Secret),
    /// Records that the clock was set back, which ends clock era `era`. It is ignored if that era has already ended.
    CorrectClock {
        era: usize,
        now: Millis,
    },
    /// Replaces a table's secondary indexes. It fails if the table no longer equals `before`.
    SetIndexes {
        before: Arc<Table>,
        indexes: Vec<Index>,
    },
    /// Creates a plain view, or replaces `before`. It fails if the view no longer equals that.
    SetView {
        view: PlainView,
        before: Option<Arc<PlainView>>,
    },
    DropView {
        name: String,
        cascade: bool,
    },
    Annotate(Box<Annotate>),
    Rename(Box<Rename>),
}

/// A new name for a table or a view, with the new form of every definition that has the old name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rename {
    pub from: String,
    pub to: String,
    /// The change is refused unless the catalog still has this version.
    pub planned_at: CatalogVersion,
    /// The new program of each job that uses it or one of its topics, by the job's old name.
    pub programs: Vec<(String, Program)>,
    pub views: Vec<PlainView>,
}

/// A change to a table's options, including every view and job that holds a copy of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableOptions {
    pub table: String,
    /// The change is refused unless the catalog still has this version.
    pub planned_at: CatalogVersion,
    /// The new definitions of the table and of each view that inherits its options, by name.
    pub definitions: Vec<(String, String)>,
    /// The new program of each job that reads the table or one of those views, by job name.
    pub programs: Vec<(String, Program)>,
}

//! The changes that can be asked of the catalog.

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
use crate::{Function, JobFailure, NewJob, Program, Secret, Table};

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
    /// Creates the table's topic if it is missing. If it is there, `partitions` must agree with it.
    CreateTable {
        table: Table,
        partitions: Option<u32>,
    },
    DropTable {
        name: String,
        cascade: bool,
    },
    /// The signature is for the first line of its history.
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
    /// Does nothing if the job has changed since `revision`.
    FailJob {
        name: String,
        revision: CatalogVersion,
        failure: JobFailure,
    },
    /// Sets the stop offsets of each input, unless they are set.
    FinishJob {
        name: String,
        id: JobId,
        stop: Vec<Vec<Offset>>,
    },
    Nodes(NodeChange),
    AlterTopic {
        name: String,
        /// The new number, which cannot be lower.
        partitions: Option<u32>,
        /// `None` takes a setting back to its default.
        config: BTreeMap<String, Option<String>>,
    },
    /// Fails as a conflict if the registry has changed since the edit was made.
    Registry(Box<Edit>),
    Operation(Box<OperationChange>),
    /// Gives a table another definition, unless it is no longer `before`.
    AlterTable {
        before: Arc<Table>,
        definition: String,
    },
    /// Each in turn, or none of them.
    All(Vec<Change>),
    /// It is kept only while a job or a function names it.
    AddModule(Bytes),
    /// Creates it if it is missing.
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
    /// Does nothing unless the secret is there, and is not encrypted.
    EncryptSecret(Secret),
    /// Ends this era of the clock, unless it has ended.
    CorrectClock {
        era: usize,
        now: Millis,
    },
}

/// New options of a table, with all that has a copy of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableOptions {
    pub table: String,
    /// The change is refused unless the catalog still has this version.
    pub planned_at: CatalogVersion,
    /// By the name of the table, and of each view that takes the options from it.
    pub definitions: Vec<(String, String)>,
    /// By the name of each job that reads one of those.
    pub programs: Vec<(String, Program)>,
}

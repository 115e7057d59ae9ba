//! The catalog: the definitions of nodes, topics, tables, jobs and users, and the rules for changing them.
//!
//! Entries are stored as JSON, so a later version can add a field that has a default. This crate does no I/O.
//! `logmill-cluster` replicates the entries.

mod acls;
mod change;
pub mod history;
mod job;
pub mod nodes;
pub mod operation;
mod program;
pub mod rows;
mod rules;
mod topic;
pub mod transfer;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_types::access::User;
use logmill_types::names::fold_case;
use logmill_types::registry::Registry;
use logmill_types::time::Millis;
use logmill_types::{CatalogVersion, Error, ErrorKind, NodeId, RequestId, Result, units};
use serde::{Deserialize, Serialize};

pub use self::change::{Change, Rename, TableOptions};
pub use self::job::{Hold, Job, JobFailure, JobInput, JobOutput, JobState, NewJob, ReadTarget, Start};
pub use self::program::{Program, Requirements};
pub use self::rows::CatalogState;
pub use self::rules::Draft;
pub use self::topic::{AUDIT_TOPIC, Index, Table, Topic};
pub use self::view::{Annotate, Annotation, Annotations, PlainView};
use crate::nodes::{Node, NodeEndpoints};
use crate::operation::Operation;
use crate::transfer::Transfer;

/// The catalog at one version.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub version: CatalogVersion,
    /// The highest id assigned to a topic or a job. A lower id that is not in the catalog has been deleted.
    pub last_id: u64,
    pub topics: BTreeMap<String, Arc<Topic>>,
    /// Tables and materialized views, keyed by the `fold_case` of their names.
    pub tables: BTreeMap<String, Arc<Table>>,
    /// Plain views, keyed like `tables`. No name is in both.
    pub views: BTreeMap<String, Arc<PlainView>>,
    /// The annotations of tables and views, under the same keys.
    pub annotations: BTreeMap<String, Arc<Annotations>>,
    /// Jobs, keyed by the `fold_case` of their names.
    pub jobs: BTreeMap<String, Arc<Job>>,
    /// An operation stays here for a while after it ends, so that callers can read its outcome.
    pub operations: BTreeMap<RequestId, Arc<Operation>>,
    pub nodes: BTreeMap<NodeId, Arc<Node>>,
    /// For each shard, the nodes that should hold a replica. The first is the preferred leader.
    pub replicas: Vec<Vec<NodeId>>,
    /// The endpoints of each node that has announced them.
    pub abilities: BTreeMap<NodeId, Arc<NodeEndpoints>>,
    pub registry: Arc<Registry>,
    /// The Wasm modules that jobs and functions refer to, keyed by `digest`.
    pub modules: BTreeMap<String, Bytes>,
    /// User-defined functions, keyed by the `fold_case` of their names.
    pub functions: BTreeMap<String, Arc<Function>>,
    /// Secrets, keyed by the `fold_case` of their names.
    pub secrets: BTreeMap<String, Arc<Secret>>,
    pub transfer: Option<Transfer>,
    pub users: BTreeMap<String, Arc<User>>,
    /// The `Program::sink_route` of each recently dropped sink, oldest first.
    pub dropped_sinks: Vec<String>,
    /// A hash of the name of each recently deleted topic, oldest first.
    pub deleted_topics: Vec<u32>,
    /// When the clock was found to have been set back. Each correction ends an era of [`logmill_types::stamps`].
    pub clock_corrections: Vec<Millis>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    /// The plaintext, which is empty while the secret is encrypted.
    pub value: String,
    /// In the catalog, this is `None` only for a secret that the first release stored and that is not yet encrypted.
    #[serde(default)]
    pub encrypted: Option<Encrypted>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Encrypted {
    /// The id of the encryption key.
    pub key: u64,
    pub bytes: Vec<u8>,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SECRET {}", self.name)
    }
}

/// Returns the BLAKE3 hash of `bytes` in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

/// A user-defined scalar function for SQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub module: String,
    /// The function's signature, which only the SQL engine reads.
    pub definition: String,
}

fn not_found(what: &str, name: &str, help: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("{what} `{}` does not exist", units::excerpt(name))).with_help(help)
}

impl Catalog {
    pub fn topic(&self, name: &str) -> Result<&Arc<Topic>> {
        self.topics.get(name).ok_or_else(|| not_found("topic", name, "`logmill topic list` shows the topics"))
    }

    pub fn table(&self, name: &str) -> Result<&Arc<Table>> {
        let help = "`SHOW TABLES` lists the tables and views";
        self.tables.get(&fold_case(name)).ok_or_else(|| not_found("table or view", name, help))
    }

    pub fn view(&self, name: &str) -> Option<&Arc<PlainView>> {
        self.views.get(&fold_case(name))
    }

    /// Returns the name of a table or of either kind of view, as it was declared.
    pub fn relation_name(&self, name: &str) -> Option<&String> {
        self.view(name).map(|view| &view.name).or_else(|| Some(&self.tables.get(&fold_case(name))?.name))
    }

    /// Returns the plain views that read any of these tables or views, directly or through each other.
    pub fn views_over(&self, mut names: Vec<String>) -> Vec<String> {
        let given = names.len();
        while let Some(reader) =
            self.views.values().find(|it| !names.contains(&it.name) && it.reads.iter().any(|name| names.contains(name)))
        {
            names.push(reader.name.clone());
        }
        names.split_off(given)
    }

    pub fn annotation(&self, table: &str, column: Option<&str>) -> Annotation {
        let all = self.annotations.get(&fold_case(table));
        all.and_then(|all| column.map_or(Some(&all.own), |column| all.columns.get(column))).cloned().unwrap_or_default()
    }

    pub fn job(&self, name: &str) -> Result<&Arc<Job>> {
        self.jobs.get(&fold_case(name)).ok_or_else(|| not_found("job", name, "`logmill job list` shows the jobs"))
    }

    pub fn function(&self, name: &str) -> Result<&Arc<Function>> {
        self.functions.get(&fold_case(name)).ok_or_else(|| not_found("function", name, "`SHOW FUNCTIONS` lists them"))
    }

    pub fn secret(&self, name: &str) -> Result<&Arc<Secret>> {
        self.secrets.get(&fold_case(name)).ok_or_else(|| not_found("secret", name, "make it with CREATE SECRET"))
    }

    pub fn module(&self, digest: &str) -> Result<&Bytes> {
        self.modules.get(digest).ok_or_else(|| not_found("module", digest, "create the job or the function again"))
    }

    pub fn operations_under_way(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.operations.values().filter(|operation| !operation.has_ended())
    }

    /// Returns the operation in progress that involves the job.
    pub fn operation_on(&self, job: &str) -> Option<&Arc<Operation>> {
        self.operations_under_way().find(|operation| operation.involves(job))
    }

    /// Returns an operation in progress on any job that reads or writes the topic.
    pub fn operation_over(&self, topic: &str) -> Option<&Arc<Operation>> {
        self.operations_under_way().next()?;
        self.jobs_reading(topic).chain(self.jobs_writing(topic)).find_map(|job| self.operation_on(&job.name))
    }

    /// Returns the topic with exactly this name, or else the only topic that matches it when case is ignored.
    pub fn topic_in_any_case(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name).or_else(|| {
            let mut alike = self.topics.values().filter(|topic| topic.name.eq_ignore_ascii_case(name));
            alike.next().filter(|_| alike.next().is_none())
        })
    }

    pub fn jobs_reading<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<Job>> {
        self.jobs.values().filter(move |job| job.inputs.iter().any(|input| input.topic == topic))
    }

    pub fn jobs_writing<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<Job>> {
        self.jobs.values().filter(move |job| job.topics_written().iter().any(|written| written == topic))
    }
}

//! SQL: statements, the planner of jobs, and the operators that run them.
//!
//! The binder turns a query into DataFusion's logical plan. A typed `SELECT` runs on DataFusion's batch engine. A job
//! stores a plan in our own form and runs on our own operators, so the two engines can check each other.

mod batch;
mod binder;
mod error;
mod flow;
mod functions;
mod migrator;
mod operators;
mod plan;
mod session;
mod statements;
mod streaming;
mod syntax;
mod table;
mod user_functions;
mod verify;
mod window;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::memory_pool::MemoryPool;
use logmill_connectors::SinkEngine;
use logmill_functions::{Code, Sandbox};
use logmill_proto::admin::VerifyReply;
use logmill_proto::catalog::{Job, Program};
use logmill_proto::engine::{Broker, Caller, Period, QueryEngine, SqlReplies};
use logmill_proto::memory::Account;
use logmill_proto::operation::Cut;
use logmill_proto::{Error, Result};
use logmill_runtime::{JobEngine, Pipeline};

use self::batch::{Cancellation, QueryMemory};
pub use self::binder::function_names;
use self::session::Session;
pub use self::table::{PrimaryKeys, table_rows};
use self::user_functions::Paced;

const ENGINE_NAME: &str = "sql";

/// A statement of this length may take long to plan, so it is planned where it can be stopped.
const LONG_STATEMENT_BYTES: usize = 1024;

#[derive(Clone)]
pub struct SqlEngine {
    query_memory: Arc<dyn MemoryPool>,
    query_bytes: usize,
    spill_folder: Option<PathBuf>,
    sandbox: Option<Arc<dyn Sandbox>>,
    sinks: Option<Arc<SinkEngine>>,
}

impl SqlEngine {
    /// Typed queries share the account. One that finds no room in it fails.
    pub fn new(memory: &Account) -> Self {
        let (query_memory, query_bytes) = (Arc::new(QueryMemory::new(memory)), memory.ceiling());
        Self { query_memory, query_bytes, spill_folder: None, sandbox: None, sinks: None }
    }

    /// Without one, the sorts and aggregates of a verification must fit in memory.
    pub fn with_spill_folder(self, folder: PathBuf) -> Self {
        Self { spill_folder: Some(folder), ..self }
    }

    /// What a sort of our own holds before it writes to disk.
    fn sort_bytes(&self) -> usize {
        (self.query_bytes / 16).min(32 << 20)
    }

    /// Without one, there are no users' functions.
    pub fn with_sandbox(self, sandbox: Arc<dyn Sandbox>) -> Self {
        Self { sandbox: Some(sandbox), ..self }
    }

    /// Without them, there is no CREATE SINK.
    pub fn with_sinks(self, sinks: Arc<SinkEngine>) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// It blocks.
    fn compile(&self, digest: &str, module: &[u8]) -> Result<Arc<dyn Code>> {
        let sandbox = self.sandbox.as_deref().ok_or_else(|| Error::invalid("this node runs no Wasm"))?;
        logmill_functions::load(sandbox, digest, module)
    }
}

#[async_trait]
impl QueryEngine for SqlEngine {
    async fn execute(&self, broker: Arc<dyn Broker>, statement: &str, caller: Caller) -> Result<SqlReplies> {
        let session = Session::new(broker, self.clone());
        if statement.len() < LONG_STATEMENT_BYTES {
            return statements::execute(session, statement, caller).await;
        }
        let statement = statement.to_owned();
        let execute = |flag| async move {
            statements::execute(Session { cancelled: Some(flag), ..session }, &statement, caller).await
        };
        Cancellation::plan_apart(execute).await
    }

    async fn verify(&self, broker: Arc<dyn Broker>, job: &Job, cut: &Cut, period: Period) -> Result<Vec<VerifyReply>> {
        let verified = verify::run(Session::new(broker, self.clone()), job, cut, period).await;
        verified.map_err(|error| error.context(format!("`{}` cannot be verified", job.name)))
    }
}

impl JobEngine for SqlEngine {
    fn pipeline(&self, program: &Program) -> Result<Box<dyn Pipeline>> {
        let pipeline = plan::Plan::decode(&program.plan)?.pipeline()?;
        Ok(if program.modules().next().is_some() { Box::new(Paced::new(pipeline)) } else { pipeline })
    }

    fn load(&self, digest: &str, module: &[u8]) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.compile(digest, module)?))
    }
}

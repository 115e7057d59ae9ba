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
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use logmill_connectors::SinkEngine;
use logmill_functions::{Code, Sandbox};
use logmill_proto::admin::VerifyReply;
use logmill_proto::catalog::{Job, Program};
use logmill_proto::engine::{Broker, Caller, Period, QueryEngine, SqlReplies};
use logmill_proto::operation::Cut;
use logmill_proto::{Error, Result};
use logmill_runtime::{JobEngine, Pipeline};

pub use self::binder::function_names;
use self::session::Session;
pub use self::table::{PrimaryKeys, table_rows};
use self::user_functions::Paced;

const ENGINE_NAME: &str = "sql";

#[derive(Clone)]
pub struct SqlEngine {
    query_memory: Arc<dyn MemoryPool>,
    query_bytes: usize,
    spill_folder: Option<PathBuf>,
    sandbox: Option<Arc<dyn Sandbox>>,
    sinks: Option<Arc<SinkEngine>>,
}

impl SqlEngine {
    /// Typed queries share `query_bytes`. One that needs more fails.
    pub fn new(query_bytes: usize) -> Self {
        let query_memory = Arc::new(GreedyMemoryPool::new(query_bytes));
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
        statements::execute(Session::new(broker, self.clone()), statement, caller).await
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

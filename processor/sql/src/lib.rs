//! SQL: statements, the planner of jobs, and the operators that run them.
//!
//! DataFusion parses and plans, evaluates expressions, and runs a typed `SELECT` on its own batch engine. A job stores
//! a plan in our own form and runs on our own operators, so the two engines can check each other.

mod batch;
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
mod verify;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use logmill_proto::Result;
use logmill_proto::admin::VerifyReply;
use logmill_proto::catalog::{Job, Program};
use logmill_proto::engine::{Broker, Caller, Period, QueryEngine, SqlReplies};
use logmill_proto::operation::Cut;
use logmill_runtime::{JobEngine, Pipeline};

use self::session::Session;

const ENGINE_NAME: &str = "sql";

pub struct SqlEngine {
    query_memory: Arc<dyn MemoryPool>,
}

impl SqlEngine {
    /// Typed queries share `query_bytes`. One that needs more fails.
    pub fn new(query_bytes: usize) -> Self {
        Self { query_memory: Arc::new(GreedyMemoryPool::new(query_bytes)) }
    }
}

#[async_trait]
impl QueryEngine for SqlEngine {
    async fn execute(&self, broker: Arc<dyn Broker>, statement: &str, caller: Caller) -> Result<SqlReplies> {
        statements::execute(Session::new(broker, self.query_memory.clone()), statement, caller).await
    }

    async fn verify(&self, broker: Arc<dyn Broker>, job: &Job, cut: &Cut, period: Period) -> Result<Vec<VerifyReply>> {
        let verified = verify::run(Session::new(broker, self.query_memory.clone()), job, cut, period).await;
        verified.map_err(|error| error.context(format!("`{}` cannot be verified", job.name)))
    }
}

impl JobEngine for SqlEngine {
    fn pipeline(&self, program: &Program) -> Result<Box<dyn Pipeline>> {
        plan::Plan::decode(&program.plan)?.pipeline()
    }
}

//! SQL: statements, the planner of jobs, and the operators that run them.
//!
//! An ad hoc `SELECT` runs on DataFusion's batch engine. A job stores a plan in our own form and runs on our own
//! operators, so the two engines can check each other. Each layer imports only those before it:
//!
//! 1. `syntax` parses a statement.
//! 2. `functions`, `expr`, `cell`, `strings` and `table` evaluate expressions, and decode and encode records. `index`
//!    finds them by key, and `held` has those that a transaction has yet to commit.
//! 3. `binder` turns a query into DataFusion's logical plan, with the nodes of `streaming` and the scans of `batch`.
//!    `optimizer` rewrites such a plan, and `query` runs it.
//! 4. `plan` is the form that a job stores, and `planner` makes it from the logical plan.
//! 5. `flow` runs a stored plan.
//! 6. `evolution` decides whether a new plan can take over from an old one.
//! 7. `statements`, `connection`, `lineage`, `verify` and `migrator` do what users and the broker ask.

mod batch;
mod binder;
mod cell;
mod connection;
mod engine;
mod error;
mod evolution;
mod expr;
mod flow;
mod functions;
mod held;
mod index;
mod lineage;
mod migrator;
mod optimizer;
mod paced;
mod pipeline;
mod plan;
mod planner;
mod query;
mod session;
mod statements;
mod streaming;
mod strings;
mod syntax;
mod table;
mod user_functions;
mod verify;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use logmill_catalog::operation::Cut;
use logmill_catalog::{Catalog, Job, Table, Topic};
use logmill_engine::connection::{SqlConnection, TextValue};
use logmill_engine::host::TaskHost;
use logmill_engine::tables::PrimaryKeyTexts;
use logmill_engine::tables::{Indexer, TableIndex};
use logmill_engine::{Broker, Caller, JobEngine, Period, QueryEngine, SqlReplies, Stop, TaskSpec};
use logmill_types::Result;
use logmill_types::admin::VerifyReply;

use self::batch::{Cancellation, QueryMemory};
pub use self::binder::function_names;
use self::connection::Connection;
pub use self::engine::SqlEngine;
use self::index::{IndexLayout, IndexWriter};
use self::session::{Parameters, Session};
pub use self::table::{PrimaryKeys, table_rows};

impl Indexer for SqlEngine {
    fn index(&self, table: &Table, topic: &Topic) -> Option<Arc<dyn TableIndex>> {
        Some(Arc::new(IndexWriter::new(IndexLayout::of(table, topic)?)))
    }
}

#[async_trait]
impl QueryEngine for SqlEngine {
    async fn execute(
        &self,
        broker: Arc<dyn Broker>,
        statement: &str,
        parameters: Vec<TextValue>,
        caller: Caller,
    ) -> Result<SqlReplies> {
        let (length, text) =
            (statement.len() + parameters.iter().flatten().map(String::len).sum::<usize>(), statement.to_owned());
        let parameters = Arc::new(Parameters { types: Vec::new(), values: Some(parameters) });
        let session = Session { parameters, ..Session::new(broker, self.clone()) };
        session.plan_statement(length, |session| async move { statements::execute(session, &text, caller).await }).await
    }

    fn connect(&self, broker: Arc<dyn Broker>) -> Box<dyn SqlConnection> {
        Box::new(Connection::new(broker, self.clone()))
    }

    fn primary_keys(&self, definition: &str, values: &[Vec<u8>]) -> Result<Option<PrimaryKeyTexts>> {
        let Some(mut reader) = PrimaryKeys::of(definition, false)? else { return Ok(None) };
        let keys = reader.find(values.iter().map(Vec::as_slice))?;
        Ok(Some(PrimaryKeyTexts { keys, are_record_keys: reader.are_record_keys }))
    }

    async fn verify(&self, broker: Arc<dyn Broker>, job: &Job, cut: &Cut, period: Period) -> Result<Vec<VerifyReply>> {
        let verified = verify::run(Session::new(broker, self.clone()), job, cut, period).await;
        verified.map_err(|error| error.context(format!("`{}` cannot be verified", job.name)))
    }
}

impl JobEngine for SqlEngine {
    fn run(&self, host: Arc<dyn TaskHost>, spec: TaskSpec, _: &Catalog) -> BoxFuture<'static, Result<(), Stop>> {
        let pipeline = pipeline::of_program(&spec.job.program);
        Box::pin(logmill_runtime::run(host, spec, pipeline))
    }

    fn load(&self, digest: &str, module: &[u8]) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.compile(digest, module)?))
    }
}

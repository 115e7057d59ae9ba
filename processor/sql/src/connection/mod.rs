//! A client's session: its prepared statements, and the writes that it holds until it commits.

mod definitions;
mod execute;
mod look_up;
mod prepare;
mod schemas;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::future::OptionFuture;
use logmill_engine::Broker;
use logmill_engine::connection::{Chunks, Prepared, ResultColumn, SqlConnection, SqlType, TableSchema, TextValue};
use logmill_engine::tables::StatementPermit;
use logmill_formats::Column;
use logmill_types::access::{Action, Resource};
use logmill_types::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use self::definitions::Step;
use self::values::{batch_of_texts, result_columns};
use crate::engine::SqlEngine;
use crate::error::SqlResult;
use crate::held::Writes;
use crate::session::Session;
use crate::statements::commit::commit;
use crate::statements::encode::{RowEncoder, check_size};
use crate::statements::insert;
use crate::table::BoundTable;

/// What a held statement costs in memory beyond its records.
const STATEMENT_OVERHEAD: usize = 2 << 10;

/// The low bits of a savepoint count the transaction's steps, and the others its held writes.
const STEP_BITS: u32 = 32;

pub(crate) struct Connection {
    broker: Arc<dyn Broker>,
    engine: SqlEngine,
    held: Arc<Vec<Arc<Writes>>>,
    held_bytes: usize,
    held_memory: MemoryReservation,
    is_in_transaction: bool,
    /// Whether an implicit transaction is known to have several statements.
    is_batch: bool,
    has_committed_early: bool,
    /// What the transaction's changes of definitions leave for its commit or its rollback.
    steps: Vec<Step>,
    /// The work of the last rollback, which goes on even if the client has gone.
    rolling_back: Option<JoinHandle<()>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.undo_steps(0);
    }
}

impl Connection {
    pub fn new(broker: Arc<dyn Broker>, engine: SqlEngine) -> Self {
        let held_memory = MemoryConsumer::new("a transaction's records").register(&engine.query_memory);
        let (held, held_bytes, is_in_transaction, is_batch, has_committed_early, steps, rolling_back) =
            Default::default();
        Self {
            broker,
            engine,
            held,
            held_bytes,
            held_memory,
            is_in_transaction,
            is_batch,
            has_committed_early,
            steps,
            rolling_back,
        }
    }

    fn undo_steps(&mut self, kept: usize) {
        if let (true, Ok(runtime)) = (kept < self.steps.len(), Handle::try_current()) {
            let (session, earlier) = (Session::new(self.broker.clone(), self.engine.clone()), self.rolling_back.take());
            let undoing = definitions::roll_back(session, self.steps.split_off(kept));
            self.rolling_back = Some(runtime.spawn(async move {
                OptionFuture::from(earlier).await;
                undoing.await;
            }));
        }
    }

    async fn await_rollback(&mut self) {
        OptionFuture::from(self.rolling_back.as_mut()).await;
        self.rolling_back = None;
    }

    /// Returns the session of a statement that is about to run. It sees the held writes.
    fn session(&self) -> Session {
        let session = Session::new(self.broker.clone(), self.engine.clone());
        Session {
            held: self.held.clone(),
            has_postgres_names: true,
            is_in_transaction: self.is_in_transaction,
            ..session
        }
    }

    async fn admit(&mut self) -> Result<(Session, StatementPermit)> {
        self.await_rollback().await;
        let (_, permit) = self.broker.admit_statement().await?;
        Ok((self.session(), permit))
    }

    fn hold(&mut self, writes: Writes) -> Result<()> {
        check_size(self.held_bytes + writes.size())?;
        self.held_memory.try_grow(writes.size() + STATEMENT_OVERHEAD).sql()?;
        self.held_bytes += writes.size();
        Arc::make_mut(&mut self.held).push(Arc::new(writes));
        Ok(())
    }

    async fn store_held(&mut self) -> Result<()> {
        if !self.held.is_empty() {
            // They are taken first, so that they are not stored twice if the caller gives up and commits again.
            let (held, _memory) = (std::mem::take(&mut self.held), self.held_memory.take());
            self.held_bytes = 0;
            // A write whose outcome is unknown may be there, so its table must not be dropped.
            let stored = commit(&self.session(), &held).await;
            stored.inspect_err(|error| self.steps.retain(|_| error.kind() != ErrorKind::UnknownOutcome))?;
        }
        if self.steps.is_empty() {
            return Ok(());
        }
        self.has_committed_early = true;
        Box::pin(definitions::commit(&self.session(), std::mem::take(&mut self.steps))).await
    }

    /// Returns the table, and the positions and definitions of the columns that COPY fills.
    fn copy_target(session: &Session, name: &str, names: &[String]) -> Result<(BoundTable, Vec<usize>, Vec<Column>)> {
        let (table, positions) = insert::target_columns(session, name, names)?;
        session.broker.require(Action::Write, Resource::Topic, &table.entry.topic)?;
        let columns = positions.iter().map(|at| table.def.columns[*at].clone()).collect();
        Ok((table, positions, columns))
    }
}

#[async_trait]
impl SqlConnection for Connection {
    async fn prepare(&mut self, text: &str, declared: &[Option<SqlType>]) -> Result<Arc<Prepared>> {
        let ((session, _permit), owned, declared) = (self.admit().await?, text.to_owned(), declared.to_vec());
        let prepared = session.plan_statement(text.len(), |session| prepare::prepare(session, owned, declared)).await;
        prepared.map_err(|error| self.broker.redact(error, text))
    }

    async fn execute(&mut self, statement: &Arc<Prepared>, parameters: Vec<TextValue>) -> Result<Chunks> {
        if parameters.len() != statement.parameters.len() {
            let (given, wanted) = (parameters.len(), statement.parameters.len());
            return Err(Error::invalid(format!("the statement has {wanted} parameters, and is given {given}")));
        }
        let outcome = self.run(statement, parameters).await;
        outcome.map_err(|error| self.broker.redact(error, &execute::plan_of(statement).text))
    }

    async fn copy_columns(&mut self, table: &str, columns: &[String]) -> Result<Vec<ResultColumn>> {
        let (session, _permit) = self.admit().await?;
        Ok(result_columns(&Self::copy_target(&session, table, columns)?.2))
    }

    async fn copy(&mut self, table: &str, columns: &[String], rows: Vec<Vec<TextValue>>) -> Result<()> {
        let (session, _permit) = self.admit().await?;
        definitions::require_not_dropped(&session, &self.steps, table)?;
        let (table, positions, columns) = Self::copy_target(&session, table, columns)?;
        let mut encoder = RowEncoder::new(&session, &table).await?;
        encoder.insert(&batch_of_texts(&rows, &columns)?, &positions)?;
        drop(session);
        self.hold(encoder.finish())
    }

    async fn tables(&mut self) -> Result<Vec<TableSchema>> {
        let (session, _permit) = self.admit().await?;
        schemas::all(&session).await
    }

    fn begin(&mut self) {
        self.is_in_transaction = true;
    }

    fn expect_more(&mut self) {
        self.is_batch = true;
    }

    async fn commit(&mut self) -> Result<()> {
        (self.is_in_transaction, self.is_batch) = (false, false);
        self.store_held().await?;
        self.has_committed_early = false;
        Ok(())
    }

    fn rollback(&mut self) {
        self.rollback_to(0);
        (self.is_in_transaction, self.is_batch, self.has_committed_early) = (false, false, false);
    }

    fn savepoint(&self) -> usize {
        self.held.len() << STEP_BITS | self.steps.len()
    }

    fn rollback_to(&mut self, savepoint: usize) {
        self.undo_steps(savepoint % (1 << STEP_BITS));
        let savepoint = savepoint >> STEP_BITS;
        if savepoint < self.held.len() {
            Arc::make_mut(&mut self.held).truncate(savepoint);
            self.held_bytes = self.held.iter().map(|writes| writes.size()).sum();
            self.held_memory.resize(self.held_bytes + savepoint * STATEMENT_OVERHEAD);
        }
    }

    fn has_committed_early(&self) -> bool {
        self.has_committed_early
    }
}

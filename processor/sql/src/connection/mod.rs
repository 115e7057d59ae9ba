//! A client's session: its prepared statements, and the writes that it holds until it commits.

mod execute;
mod look_up;
mod prepare;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use logmill_engine::Broker;
use logmill_engine::connection::{Chunks, Prepared, ResultColumn, SqlConnection, SqlType, TableSchema, TextValue};
use logmill_engine::tables::StatementPermit;
use logmill_formats::Column;
use logmill_types::access::{Action, Resource};
use logmill_types::{Error, Result};

use self::values::{batch_of_texts, result_columns};
use crate::engine::SqlEngine;
use crate::error::SqlResult;
use crate::held::Writes;
use crate::session::Session;
use crate::statements::commit::commit;
use crate::statements::encode::{RowEncoder, check_size};
use crate::statements::insert;
use crate::table::{BoundTable, find_column};

/// What a held statement costs in memory beyond its records.
const STATEMENT_OVERHEAD: usize = 2 << 10;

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
}

impl Connection {
    pub fn new(broker: Arc<dyn Broker>, engine: SqlEngine) -> Self {
        let held_memory = MemoryConsumer::new("a transaction's records").register(&engine.query_memory);
        let (held, held_bytes, is_in_transaction, is_batch, has_committed_early) = Default::default();
        Self { broker, engine, held, held_bytes, held_memory, is_in_transaction, is_batch, has_committed_early }
    }

    /// Returns the session of a statement that is about to run. It sees the held writes.
    fn session(&self) -> Session {
        let session = Session::new(self.broker.clone(), self.engine.clone());
        Session { held: self.held.clone(), has_postgres_names: true, ..session }
    }

    async fn admit(&self) -> Result<(Session, StatementPermit)> {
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
        if self.held.is_empty() {
            return Ok(());
        }
        // They are taken first, so that they are not stored twice if the caller gives up and commits again.
        let (held, _memory) = (std::mem::take(&mut self.held), self.held_memory.take());
        self.held_bytes = 0;
        commit(&self.session(), &held).await
    }

    /// Returns the table, and the positions and definitions of the columns that COPY fills.
    fn copy_target(session: &Session, name: &str, names: &[String]) -> Result<(BoundTable, Vec<usize>, Vec<Column>)> {
        let (table, positions) = insert::target_columns(session, name, names)?;
        session.broker.require(Action::Write, Resource::Topic, &table.entry.topic)?;
        let columns = positions.iter().map(|at| table.def.columns[*at].clone()).collect();
        Ok((table, positions, columns))
    }
}

fn schema_of(session: &Session, BoundTable { entry, def }: BoundTable) -> TableSchema {
    let positions = |names: &mut dyn Iterator<Item = Option<&String>>| -> Option<Vec<usize>> {
        names.map(|name| find_column(&def.columns, name?).ok()).collect()
    };
    let key = def.key.as_ref().and_then(|key| positions(&mut key.selected_as.iter().map(Option::as_ref)));
    let indexes =
        entry.indexes.iter().filter_map(|it| Some((it.name.clone(), positions(&mut it.columns.iter().map(Some))?)));
    let job =
        session.catalog.job(&entry.name).ok().filter(|job| entry.is_view && session.sees(Resource::Job, &job.name));
    TableSchema {
        name: entry.name.clone(),
        is_view: entry.is_view,
        columns: result_columns(&def.columns),
        required: (0..def.columns.len()).filter(|at| def.columns[*at].required).collect(),
        primary_key: key.unwrap_or_default(),
        indexes: indexes.collect(),
        statement: job.map(|job| job.program.source.clone()),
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
        let (table, positions, columns) = Self::copy_target(&session, table, columns)?;
        let mut encoder = RowEncoder::new(&session, &table).await?;
        encoder.insert(&batch_of_texts(&rows, &columns)?, &positions)?;
        drop(session);
        self.hold(encoder.finish())
    }

    async fn tables(&mut self) -> Result<Vec<TableSchema>> {
        let (session, _permit) = self.admit().await?;
        session.tables().map(|entry| Ok(schema_of(&session, BoundTable::new(entry.clone())?))).collect()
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
        self.held.len()
    }

    fn rollback_to(&mut self, savepoint: usize) {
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

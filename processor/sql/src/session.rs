//! Holds one statement's snapshot of the catalog, and a DataFusion session that plans against it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryPool;
use logmill_catalog::{Catalog, Change, Draft, Job, PlainView, Table};
use logmill_engine::Broker;
use logmill_engine::connection::TextValue;
use logmill_formats::ColumnType;
use logmill_functions::Code;
use logmill_types::access::{Action, Resource};
use logmill_types::registry::Registry;
use logmill_types::{Error, Result, TopicId};

use crate::batch::{Cancellation, Flag, Pinned, TopicAccess};
use crate::engine::SqlEngine;
use crate::error::did_you_mean;
use crate::held::Writes;
use crate::table::BoundTable;

/// A statement of this length may take long to plan, so it is planned where it can be stopped.
const LONG_STATEMENT_BYTES: usize = 1024;

/// The name under which a query reads [`Session::target`]. No table can have it.
pub(crate) const TARGET: &str = "the rows to change";

/// The `$1`, `$2` and so on of a statement.
pub(crate) struct Parameters {
    /// The types of the first parameters, where the client has declared them.
    pub types: Vec<Option<ColumnType>>,
    /// `None` while the statement is being prepared.
    pub values: Option<Vec<TextValue>>,
}

impl Default for Parameters {
    fn default() -> Self {
        Self { types: Vec::new(), values: Some(Vec::new()) }
    }
}

#[derive(Clone)]
pub(crate) struct Session {
    pub broker: Arc<dyn Broker>,
    pub catalog: Arc<Catalog>,
    pub memory: Arc<dyn MemoryPool>,
    pub engine: SqlEngine,
    /// The flag that is set when the caller stops waiting for the statement. A short statement has none.
    pub cancelled: Option<Flag>,
    /// The topics that are read at fixed offsets. Any other topic is read as it is now.
    pub pinned: HashMap<TopicId, Arc<Pinned>>,
    pub parameters: Arc<Parameters>,
    /// The writes of the transaction's earlier statements.
    pub held: Arc<Vec<Arc<Writes>>>,
    /// The table that UPDATE or DELETE changes, with further columns from its records.
    pub target: Option<BoundTable>,
    /// Whether a result's column is named after its function, as `count(*)` is `count` in PostgreSQL.
    pub has_postgres_names: bool,
    /// Whether the statement follows a PostgreSQL client's BEGIN.
    pub is_in_transaction: bool,
}

impl Session {
    pub fn new(broker: Arc<dyn Broker>, engine: SqlEngine) -> Self {
        let (catalog, memory) = (broker.catalog(), engine.query_memory.clone());
        let (cancelled, pinned, parameters, held, target, has_postgres_names, is_in_transaction) = Default::default();
        Self {
            broker,
            catalog,
            memory,
            engine,
            cancelled,
            pinned,
            parameters,
            held,
            target,
            has_postgres_names,
            is_in_transaction,
        }
    }

    /// Returns this session with a catalog that has every change so far.
    pub async fn refreshed(&self) -> Result<Self> {
        Ok(Self { catalog: self.broker.fresh_catalog().await?, ..self.clone() })
    }

    /// Returns this session with the catalog that the change would give. Nothing is stored, and no right is checked.
    pub fn after(&self, change: Change) -> Result<Self> {
        let mut draft = Draft::after(&self.catalog, self.catalog.replicas.len().max(1) as u32, usize::MAX);
        draft.apply(change)?;
        Ok(Self { catalog: Arc::new(draft.catalog), ..self.clone() })
    }

    /// Runs `work` for a statement of this length. A long one is stopped if its caller stops waiting.
    pub async fn plan_statement<F: Future<Output: Send> + Send + 'static>(
        self,
        length: usize,
        work: impl FnOnce(Self) -> F,
    ) -> F::Output {
        if length < LONG_STATEMENT_BYTES {
            return work(self).await;
        }
        Cancellation::plan_apart(|flag| work(Self { cancelled: Some(flag), ..self })).await
    }

    /// Returns a registry with the schema of every record that the table has so far.
    pub fn registry_for(&self, table: &BoundTable) -> impl Future<Output = Result<Arc<Registry>>> + use<> {
        let broker = table.def.reading.layout.names_schemas().then(|| self.broker.clone());
        let known = self.catalog.registry.clone();
        async move { if let Some(broker) = broker { broker.fresh_registry().await } else { Ok(known) } }
    }

    pub async fn compile(&self, digest: String, module: Bytes) -> Result<Arc<dyn Code>> {
        let engine = self.engine.clone();
        let compiled = tokio::task::spawn_blocking(move || engine.compile(&digest, &module)).await;
        compiled.unwrap_or_else(|_| Err(Error::internal("compiling it panicked")))
    }

    pub fn access(&self, table: &BoundTable) -> Result<TopicAccess> {
        let topic = self.catalog.topic(&table.entry.topic).map_err(|error| {
            let context = format!("table `{}` cannot be read", table.entry.name);
            error.context(context).with_help("create the topic, or produce to it")
        })?;
        let (row_bytes, sort_bytes) = (self.engine.query_bytes / 2, self.engine.sort_bytes());
        let (broker, pinned) = (self.broker.clone(), self.pinned.get(&topic.id).cloned());
        let (held, catalog) =
            (self.held.iter().filter(|it| it.topic.id == topic.id).cloned().collect(), self.catalog.version);
        Ok(TopicAccess { topic: topic.clone(), broker, catalog, pinned, held, row_bytes, sort_bytes })
    }

    pub fn sees(&self, resource: Resource, name: &str) -> bool {
        self.broker.may(Action::Describe, resource, name)
    }

    /// Returns the tables whose topics the user may describe.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.catalog.tables.values().filter(|table| self.sees(Resource::Topic, &table.topic))
    }

    pub fn views(&self) -> impl Iterator<Item = &Arc<PlainView>> {
        self.catalog.views.values().filter(|view| self.sees(Resource::Topic, &view.name))
    }

    pub fn job(&self, name: &str) -> Result<&Arc<Job>> {
        self.broker.require(Action::Describe, Resource::Job, name)?;
        self.catalog.job(name)
    }

    pub fn table(&self, name: &str) -> Result<BoundTable> {
        if let Some(target) = self.target.as_ref().filter(|_| name == TARGET) {
            return Ok(target.clone());
        }
        let entry = self.catalog.table(name).map_err(|error| {
            // Check the permission first, or the error would reveal which tables exist.
            if let Err(refusal) = self.broker.require(Action::Describe, Resource::Topic, name) {
                return refusal;
            }
            if self.catalog.view(name).is_some() {
                return Error::invalid(format!("`{name}` is a plain view, which has no rows of its own"))
                    .with_help("name a table or a materialized view");
            }
            let names =
                self.tables().map(|table| table.name.as_str()).chain(self.views().map(|view| view.name.as_str()));
            let similar = did_you_mean(name, names);
            let topic = self.catalog.topic_in_any_case(name).filter(|topic| self.sees(Resource::Topic, &topic.name));
            let declare = topic.map(|topic| {
                format!("there is a topic of that name. Give it columns with CREATE TABLE \"{}\" (…)", topic.name)
            });
            declare.or(similar).into_iter().fold(error, |error, help| error.with_help(help))
        })?;
        self.broker.require(Action::Describe, Resource::Topic, &entry.topic)?;
        BoundTable::new(entry.clone())
    }
}

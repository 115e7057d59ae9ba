//! Holds one statement's snapshot of the catalog, and a DataFusion session that plans against it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryPool;
use logmill_catalog::{Catalog, Job, Table};
use logmill_engine::Broker;
use logmill_functions::Code;
use logmill_types::access::{Action, Resource};
use logmill_types::{Error, Result, TopicId};

use crate::batch::{Flag, Pinned, TopicAccess};
use crate::engine::SqlEngine;
use crate::error::did_you_mean;
use crate::table::BoundTable;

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
}

impl Session {
    pub fn new(broker: Arc<dyn Broker>, engine: SqlEngine) -> Self {
        let (catalog, memory) = (broker.catalog(), engine.query_memory.clone());
        Self { broker, catalog, memory, engine, cancelled: None, pinned: HashMap::new() }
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
        Ok(TopicAccess { topic: topic.clone(), broker, pinned, row_bytes, sort_bytes })
    }

    pub fn sees(&self, resource: Resource, name: &str) -> bool {
        self.broker.may(Action::Describe, resource, name)
    }

    /// Returns the tables whose topics the user may describe.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.catalog.tables.values().filter(|table| self.sees(Resource::Topic, &table.topic))
    }

    pub fn job(&self, name: &str) -> Result<&Arc<Job>> {
        self.broker.require(Action::Describe, Resource::Job, name)?;
        self.catalog.job(name)
    }

    pub fn table(&self, name: &str) -> Result<BoundTable> {
        let entry = self.catalog.table(name).map_err(|error| {
            // Check the permission first, or the error would reveal which tables exist.
            if let Err(refusal) = self.broker.require(Action::Describe, Resource::Topic, name) {
                return refusal;
            }
            let similar = did_you_mean(name, self.tables().map(|table| table.name.as_str()));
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

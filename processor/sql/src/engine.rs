//! Holds the SQL engine's settings, and the resources that its statements share.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use logmill_connectors::SinkEngine;
use logmill_functions::{Code, Sandbox};
use logmill_types::memory::Account;
use logmill_types::{Error, Result, TopicId};
use tokio::sync::Mutex;

use crate::QueryMemory;

const RETRY_LOCKS: usize = 32;

#[derive(Clone)]
pub struct SqlEngine {
    pub(crate) query_memory: Arc<dyn MemoryPool>,
    pub(crate) query_bytes: usize,
    pub(crate) spill_folder: Option<PathBuf>,
    pub(crate) sandbox: Option<Arc<dyn Sandbox>>,
    pub(crate) sinks: Option<Arc<SinkEngine>>,
    retry_locks: Arc<[Mutex<()>; RETRY_LOCKS]>,
}

impl SqlEngine {
    /// Creates an engine whose ad hoc queries share `memory`. A query fails if the account has no room for it.
    pub fn new(memory: &Account) -> Self {
        let (query_memory, query_bytes) = (Arc::new(QueryMemory::new(memory)), memory.ceiling());
        Self { query_memory, query_bytes, spill_folder: None, sandbox: None, sinks: None, retry_locks: Arc::default() }
    }

    /// Sets the folder for spill files. Without one, sorts and aggregates must fit in memory.
    pub fn with_spill_folder(self, folder: PathBuf) -> Self {
        Self { spill_folder: Some(folder), ..self }
    }

    /// The number of bytes that our own sorter buffers before it spills to disk.
    pub(crate) fn sort_bytes(&self) -> usize {
        (self.query_bytes / 16).min(32 << 20)
    }

    /// Returns the lock for the statements that try again to change rows of the topic. Topics may share one.
    pub(crate) fn retry_lock(&self, topic: TopicId) -> &Mutex<()> {
        &self.retry_locks[topic.0 as usize % RETRY_LOCKS]
    }

    /// Sets the Wasm sandbox. Without one, user-defined functions are unavailable.
    pub fn with_sandbox(self, sandbox: Arc<dyn Sandbox>) -> Self {
        Self { sandbox: Some(sandbox), ..self }
    }

    /// Sets the sink engine. Without one, CREATE SINK is unavailable.
    pub fn with_sinks(self, sinks: Arc<SinkEngine>) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// Compiles a Wasm module. This blocks the calling thread.
    pub(crate) fn compile(&self, digest: &str, module: &[u8]) -> Result<Arc<dyn Code>> {
        let sandbox = self.sandbox.as_deref().ok_or_else(|| Error::invalid("this node runs no Wasm"))?;
        logmill_functions::load(sandbox, digest, module)
    }
}

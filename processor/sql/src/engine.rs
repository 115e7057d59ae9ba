//! The SQL engine's settings, and what its statements share.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use logmill_connectors::SinkEngine;
use logmill_functions::{Code, Sandbox};
use logmill_types::memory::Account;
use logmill_types::{Error, Result};

use crate::QueryMemory;

#[derive(Clone)]
pub struct SqlEngine {
    pub(crate) query_memory: Arc<dyn MemoryPool>,
    pub(crate) query_bytes: usize,
    pub(crate) spill_folder: Option<PathBuf>,
    pub(crate) sandbox: Option<Arc<dyn Sandbox>>,
    pub(crate) sinks: Option<Arc<SinkEngine>>,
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
    pub(crate) fn sort_bytes(&self) -> usize {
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
    pub(crate) fn compile(&self, digest: &str, module: &[u8]) -> Result<Arc<dyn Code>> {
        let sandbox = self.sandbox.as_deref().ok_or_else(|| Error::invalid("this node runs no Wasm"))?;
        logmill_functions::load(sandbox, digest, module)
    }
}

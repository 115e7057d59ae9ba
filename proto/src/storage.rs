//! Files outside the cluster. The binary gives a node its way to them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;

/// Opens folders by their URL.
pub trait Storage: Send + Sync {
    fn open(&self, url: &str) -> Result<Arc<dyn Folder>>;
}

#[async_trait]
pub trait Folder: Send + Sync {
    /// The file appears whole or not at all, and is durable once this returns.
    async fn put(&self, name: &str, content: Bytes) -> Result<()>;

    /// `None` if there is no such file. It fails for one of more than `max_bytes`.
    async fn get(&self, name: &str, max_bytes: u64) -> Result<Option<Bytes>>;

    async fn has(&self, name: &str) -> Result<bool>;
}

/// Folders that last as long as the process, for throwaway nodes.
#[derive(Clone, Debug, Default)]
pub struct MemoryStorage {
    url: String,
    files: Arc<Mutex<BTreeMap<String, Bytes>>>,
}

impl MemoryStorage {
    /// Of all folders, by `URL/NAME`.
    pub fn files(&self) -> MutexGuard<'_, BTreeMap<String, Bytes>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Storage for MemoryStorage {
    fn open(&self, url: &str) -> Result<Arc<dyn Folder>> {
        Ok(Arc::new(Self { url: url.to_owned(), ..self.clone() }))
    }
}

#[async_trait]
impl Folder for MemoryStorage {
    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        self.files().insert(format!("{}/{name}", self.url), content);
        Ok(())
    }

    async fn get(&self, name: &str, _: u64) -> Result<Option<Bytes>> {
        Ok(self.files().get(&format!("{}/{name}", self.url)).cloned())
    }

    async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.get(name, u64::MAX).await?.is_some())
    }
}

//! The interface to files outside the cluster. The binary supplies the implementation.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Error, Result};

/// The external hosts and folders that a node may access. An empty list allows all.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// The allowed hosts, each as `HOST`, `HOST:PORT` or `*.DOMAIN`.
    pub hosts: Vec<String>,
    /// The allowed folders, each as an absolute path or a `file` or `s3` URL.
    pub folders: Vec<String>,
}

impl Reach {
    /// Fails unless the host is allowed. The error does not name the host, because it may come from a secret.
    pub fn check_host(&self, host: &str, port: u16) -> Result<()> {
        let forms = [host.to_ascii_lowercase(), format!("{}:{port}", host.to_ascii_lowercase())];
        let allows = |rule: &String| {
            let rule = rule.to_ascii_lowercase();
            let domain = rule.strip_prefix('*').filter(|domain| domain.starts_with('.'));
            forms.iter().any(|form| *form == rule || domain.is_some_and(|domain| form.ends_with(domain)))
        };
        if self.hosts.is_empty() || self.hosts.iter().any(allows) {
            return Ok(());
        }
        Err(Error::invalid("its host is not one that this node may reach")
            .with_help(format!("add it with --allow-host. The node has: {}", self.hosts.join(", "))))
    }
}

/// Opens folders by their URL.
pub trait Storage: Send + Sync {
    fn open(&self, url: &str) -> Result<Arc<dyn Folder>>;
}

#[async_trait]
pub trait Folder: Send + Sync {
    /// Writes a file atomically. The file is durable once this returns.
    async fn put(&self, name: &str, content: Bytes) -> Result<()>;

    /// Reads a file, or returns `None` if it does not exist. Fails if the file is larger than `max_bytes`.
    async fn get(&self, name: &str, max_bytes: u64) -> Result<Option<Bytes>>;

    async fn has(&self, name: &str) -> Result<bool>;

    /// Like [`Folder::put`], but the incomplete file is hidden under a name that begins with `.` and `writer`.
    async fn publish(&self, _writer: &str, name: &str, content: Bytes) -> Result<()> {
        self.put(name, content).await
    }

    /// Deletes the incomplete files that `writer` has left. Fails if the folder cannot be reached.
    async fn clean(&self, _writer: &str) -> Result<()> {
        Ok(())
    }
}

/// In-memory storage for throwaway nodes. Its files last only as long as the process.
#[derive(Clone, Debug, Default)]
pub struct MemoryStorage {
    url: String,
    files: Arc<Mutex<BTreeMap<String, Bytes>>>,
}

impl MemoryStorage {
    /// Returns the files of all folders, keyed by `URL/NAME`.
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

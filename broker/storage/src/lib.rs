//! Folders outside the cluster: on a node's own file system, or in S3.

mod local;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use logmill_types::storage::{Folder, Reach, Storage};
use logmill_types::units::{excerpt, format_size};
use logmill_types::{Error, ErrorKind, Result};
use logmill_wire::transport;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};

const MAX_URL_BYTES: usize = 2048;

/// Retries are limited because a job may be held meanwhile. An unreachable store fails the operation.
const RETRIES: usize = 5;
const RETRY_TIME: Duration = Duration::from_secs(30);

/// S3's minimum part size. Each request has a time limit, so a larger object is uploaded in parts of this size.
const PART_BYTES: usize = 5 << 20;

/// Opens local and S3 folders. S3 is configured by the node's `AWS_*` environment variables.
pub struct ObjectStorage(pub Reach);

struct StoredFolder {
    url: String,
    store: Box<dyn ObjectStore>,
    path: Path,
    /// The folder's path on the local file system, or `None` if it is in S3.
    local: Option<PathBuf>,
}

fn failure(url: &str, cause: impl std::fmt::Display) -> Error {
    let help = match url.starts_with("s3://") {
        true => "check the bucket, and the AWS_* variables that the nodes were started with",
        false => "check that the nodes may read and write there",
    };
    Error::new(ErrorKind::Storage, format!("{url} cannot be used: {cause}")).with_help(help)
}

impl Storage for ObjectStorage {
    fn open(&self, url: &str) -> Result<Arc<dyn Folder>> {
        let wrong = |why: &str| {
            Error::invalid(format!("`{}` is not a folder: {why}", excerpt(url).escape_debug()))
                .with_help("write an absolute path, file:///PATH or s3://BUCKET/PATH")
        };
        let (store, path): (Box<dyn ObjectStore>, _) = match url.split_once("://").unwrap_or(("file", url)) {
            _ if url.len() > MAX_URL_BYTES => return Err(wrong("it is too long")),
            ("file", path) if path.starts_with('/') => (Box::new(LocalFileSystem::new().with_fsync(true)), path),
            ("file", _) => return Err(wrong("it is not absolute")),
            ("s3", rest) => {
                let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
                let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
                if bucket.is_empty() || !bucket.bytes().all(is_allowed) {
                    return Err(wrong("no bucket has such a name"));
                }
                // This fails only if the process already has a default crypto provider.
                let _ = Arc::unwrap_or_clone(transport::crypto()).install_default();
                let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
                let store = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build();
                (Box::new(store.map_err(|cause| failure(url, cause))?), path)
            }
            _ => return Err(wrong("its scheme is unknown")),
        };
        let path = Path::parse(path).map_err(|_| wrong("it has an empty part, `.`, `..` or a control character"))?;
        let local = local_path(url);
        if !self.0.folders.is_empty() && !self.0.folders.iter().any(|allowed| contains(allowed, url)) {
            return Err(Error::invalid(format!("{} is not a folder that this node may use", excerpt(url)))
                .with_help(format!("add it with --allow-folder. The node has: {}", self.0.folders.join(", "))));
        }
        Ok(Arc::new(StoredFolder { url: url.to_owned(), store, path, local }))
    }
}

fn local_path(url: &str) -> Option<PathBuf> {
    Some(url.strip_prefix("file://").unwrap_or(url)).filter(|path| path.starts_with('/')).map(PathBuf::from)
}

fn contains(outer: &str, inner: &str) -> bool {
    match [outer, inner].map(local_path) {
        [Some(outer), Some(inner)] => local::resolved(&inner).starts_with(local::resolved(&outer)),
        _ => {
            format!("{inner}/").starts_with(&format!("{}/", outer.trim_end_matches('/'))) && outer.starts_with("s3://")
        }
    }
}

impl StoredFolder {
    fn file(&self, name: &str) -> Path {
        self.path.parts().chain(name.split('/').map(Into::into)).collect()
    }

    async fn off_thread(&self, work: impl FnOnce() -> std::io::Result<()> + Send + 'static) -> Result<()> {
        let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(cause.into()));
        outcome.map_err(|cause| failure(&self.url, cause))
    }

    async fn put_in_parts(&self, path: &Path, mut content: Bytes) -> object_store::Result<()> {
        let mut upload = self.store.put_multipart(path).await?;
        let sending = async {
            while !content.is_empty() {
                upload.put_part(content.split_to(PART_BYTES.min(content.len())).into()).await?;
            }
            upload.complete().await.map(drop)
        };
        let sent = sending.await;
        if sent.is_err() {
            // Abort, or the store keeps the parts invisibly. If the abort fails too, the first error says why.
            let _ = upload.abort().await;
        }
        sent
    }

    fn unless_missing<T>(&self, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|cause| failure(&self.url, cause)),
        }
    }
}

#[async_trait]
impl Folder for StoredFolder {
    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        let stored = match self.local.is_none() && content.len() > PART_BYTES {
            true => self.put_in_parts(&self.file(name), content).await,
            false => self.store.put(&self.file(name), content.into()).await.map(drop),
        };
        stored.map_err(|cause| failure(&self.url, cause))
    }

    async fn get(&self, name: &str, max_bytes: u64) -> Result<Option<Bytes>> {
        let Some(found) = self.unless_missing(self.store.get(&self.file(name)).await)? else { return Ok(None) };
        if found.meta.size > max_bytes {
            return Err(failure(&self.url, format!("{name} is over {}", format_size(max_bytes))));
        }
        self.unless_missing(found.bytes().await)
    }

    async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.unless_missing(self.store.head(&self.file(name)).await)?.is_some())
    }

    async fn publish(&self, writer: &str, name: &str, content: Bytes) -> Result<()> {
        // An S3 object appears only once it is complete, so a plain put is atomic.
        let Some(root) = self.local.clone() else { return self.put(name, content).await };
        let (writer, name) = (writer.to_owned(), name.to_owned());
        self.off_thread(move || local::publish(&root, &writer, &name, &content)).await
    }

    async fn clean(&self, writer: &str) -> Result<()> {
        let (Some(root), writer) = (self.local.clone(), writer.to_owned()) else {
            let listed = self.store.list_with_delimiter(Some(&self.file(".absent"))).await;
            return listed.map(drop).map_err(|cause| failure(&self.url, cause));
        };
        self.off_thread(move || local::clean(&root, &writer)).await
    }
}

//! The files of a savepoint or an export: parts that are named by their checksums, and a manifest that is written last.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use logmill_catalog::digest as checksum;
use logmill_types::limits::MAX_ENTRY_BYTES;
use logmill_types::storage::Folder;
use logmill_types::{Error, ErrorKind, Result, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::state_transfer::{Pieces, size};
use crate::Operations;

const FORMAT: u32 = 1;

/// A part is closed once it reaches this size, which bounds the memory for saving and restoring.
pub(crate) const PART_BYTES: usize = 2 << 20;

/// A manifest. Its file `NOUN.json` has the fields `format`, `checksum` and `NOUN`, which is the checksummed text.
pub(crate) trait Contents: Serialize + DeserializeOwned {
    const NOUN: &str;

    /// The parts that `publish` checks for, since another node may have written them to a folder that only it sees.
    fn early_parts(&self) -> &[String] {
        &[]
    }
}

fn part_name(checksum: &str) -> String {
    format!("parts/{checksum}")
}

pub(crate) struct Archive<M> {
    url: String,
    folder: Arc<dyn Folder>,
    contents: PhantomData<fn() -> M>,
}

impl<M: Contents> Archive<M> {
    pub fn at(service: &Operations, url: &str) -> Result<Self> {
        Ok(Self { url: url.to_owned(), folder: service.storage.open(url)?, contents: PhantomData })
    }

    pub fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Storage, format!("the {} at {} is damaged: {why}", M::NOUN, self.url))
            .with_help("use another copy of it. A folder must be one that every node sees")
    }

    /// Writes a file and returns its checksum.
    pub async fn put_file(&self, name: &str, content: Bytes) -> Result<String> {
        let checksum = checksum(&content);
        self.folder.put(name, content).await.map(|()| checksum)
    }

    pub async fn file(&self, name: &str, wanted: &str) -> Result<Bytes> {
        let content = self.folder.get(name, MAX_ENTRY_BYTES as u64).await?;
        let content = content.ok_or_else(|| self.damaged(format!("{name} is missing")))?;
        (checksum(&content) == wanted)
            .then_some(content)
            .ok_or_else(|| self.damaged(format!("{name} fails its checksum")))
    }

    pub async fn put_bytes(&self, content: Bytes) -> Result<String> {
        self.put_file(&part_name(&checksum(&content)), content).await
    }

    pub async fn get_bytes(&self, wanted: &str) -> Result<Bytes> {
        blake3::Hash::from_hex(wanted).map_err(|_| self.damaged("it names no part"))?;
        self.file(&part_name(wanted), wanted).await
    }

    pub fn put_part(&self, part: &impl Serialize) -> impl Future<Output = Result<String>> {
        self.put_bytes(codec::encode(part).into())
    }

    pub async fn part<T: DeserializeOwned>(&self, checksum: &str) -> Result<T> {
        codec::decode(&self.get_bytes(checksum).await?)
            .map_err(|cause| self.damaged(format!("part {checksum}: {cause}")))
    }

    fn to_json(manifest: &M) -> Result<String> {
        serde_json::to_string(manifest)
            .map_err(|cause| Error::internal(format!("a manifest cannot be written: {cause}")))
    }

    /// Stores an incomplete manifest as a part, and returns its checksum.
    pub async fn put_draft(&self, manifest: &M) -> Result<String> {
        self.put_bytes(Self::to_json(manifest)?.into()).await
    }

    pub async fn draft(&self, checksum: &str) -> Result<M> {
        serde_json::from_slice(&self.get_bytes(checksum).await?).map_err(|cause| self.damaged(cause))
    }

    pub async fn publish(&self, manifest: &M) -> Result<()> {
        for name in manifest.early_parts().iter().map(|part| part_name(part)).collect::<Vec<_>>() {
            self.folder.has(&name).await?.then_some(()).ok_or_else(|| self.damaged(format!("{name} is missing")))?;
        }
        let (noun, text) = (M::NOUN, Self::to_json(manifest)?);
        let envelope = format!(r#"{{"format":{FORMAT},"checksum":"{}","{noun}":{text}}}"#, checksum(text.as_bytes()));
        self.folder.put(&format!("{noun}.json"), (envelope + "\n").into()).await
    }

    /// Returns the manifest and its checksum, or `None` if none has been published here.
    pub async fn manifest(&self) -> Result<Option<(M, String)>> {
        let (noun, name) = (M::NOUN, format!("{}.json", M::NOUN));
        let Some(text) = self.folder.get(&name, MAX_ENTRY_BYTES as u64).await? else { return Ok(None) };
        let unreadable = |cause| self.damaged(format!("{name} cannot be read: {cause}"));
        let envelope: BTreeMap<String, &RawValue> = serde_json::from_slice(&text).map_err(unreadable)?;
        let field = |name| envelope.get(name).map_or("null", |field| field.get());
        let format: u32 = serde_json::from_str(field("format")).map_err(unreadable)?;
        if format != FORMAT {
            let problem = format!("the {noun} at {} has format {format}, and this Logmill reads {FORMAT}", self.url);
            let help = "run the Logmill that wrote it, or a later one";
            return Err(Error::new(ErrorKind::Storage, problem).with_help(help));
        }
        let wanted: String = serde_json::from_str(field("checksum")).map_err(unreadable)?;
        if checksum(field(noun).as_bytes()) != wanted {
            return Err(self.damaged(format!("{name} fails its checksum")));
        }
        Ok(Some((serde_json::from_str(field(noun)).map_err(unreadable)?, wanted)))
    }

    /// Like `manifest`, but fails if there is none.
    pub async fn require_manifest(&self) -> Result<(M, String)> {
        let (noun, url) = (M::NOUN, &self.url);
        let help = format!("name the folder that has {noun}.json. A folder must be one that every node sees");
        let missing = Error::new(ErrorKind::NotFound, format!("there is no {noun} at {url}")).with_help(help);
        match self.manifest().await {
            // The URL names the manifest instead of its folder. A file system then fails, while S3 finds nothing.
            Err(_) if url.ends_with(&format!("/{noun}.json")) => Err(missing),
            found => found?.ok_or(missing),
        }
    }

    /// Writes the state of a frozen job, and returns its parts in order.
    pub async fn put_state(&self, mut source: Pieces<'_>) -> Result<Vec<String>> {
        let (mut parts, mut part) = (Vec::new(), Vec::new());
        loop {
            let pieces = source.next().await?;
            let is_last = pieces.is_empty();
            part.extend(pieces);
            if size(&part) >= PART_BYTES || is_last && !part.is_empty() {
                parts.push(self.put_part(&std::mem::take(&mut part)).await?);
            }
            if is_last {
                return Ok(parts);
            }
        }
    }
}

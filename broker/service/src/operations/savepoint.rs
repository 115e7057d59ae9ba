//! A savepoint's files: parts that are named by their checksums, and a manifest that is written last.

use std::sync::Arc;

use bytes::Bytes;
use logmill_proto::batch::Batch;
use logmill_proto::catalog::{Job, Table, digest as checksum};
use logmill_proto::limits::MAX_ENTRY_BYTES;
use logmill_proto::operation::Cut;
use logmill_proto::registry::SchemaId;
use logmill_proto::storage::Folder;
use logmill_proto::time::Millis;
use logmill_proto::topic_config::Config;
use logmill_proto::{Error, ErrorKind, Offset, PartitionId, RequestId, Result, codec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::records::TopicReader;
use crate::Service;

const MANIFEST: &str = "savepoint.json";
const FORMAT: u32 = 1;

/// A part ends once it has this much, so saving and restoring hold little.
pub(super) const PART_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub operation: RequestId,
    pub saved_at: Millis,
    pub job: Job,
    pub tables: Vec<Arc<Table>>,
    /// The definition and the topic's settings, if it is a view.
    pub view: Option<(String, Config)>,
    /// Of its output if it is a view, and else of its late records.
    pub partitions: u32,
    /// Each with its fingerprint.
    pub schemas: Vec<(SchemaId, String)>,
    pub cut: Cut,
    /// For each input, by partition.
    pub marks: Vec<Vec<Option<Mark>>>,
    /// Each part has pieces of state, in order.
    pub state: Vec<String>,
    /// For each of the topics that the job writes. Each part is a [`RowPart`].
    pub rows: [Vec<String>; 3],
}

/// Batches, each with its partition.
pub(super) type RowPart = Vec<(u32, Batch)>;

/// The offset and the checksum of the last record that was read, by which another cluster's topic is recognised.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Mark(Offset, String);

impl Service {
    /// `None` if there is no record just before `position`, or no longer one.
    pub(super) async fn mark(&self, partition: PartitionId, start: Offset, position: Offset) -> Result<Option<Mark>> {
        let last = position.saturating_sub(1).max(start);
        let Some(stretch) = TopicReader::of_range(self, partition, last..position).next().await? else {
            return Ok(None);
        };
        Ok(stretch
            .records()?
            .last()
            .map(|record| Mark(record.offset, checksum(&codec::encode(&(record.key, record.value))))))
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    /// Of the text of `savepoint`.
    checksum: String,
    savepoint: Box<RawValue>,
}

fn part_name(checksum: &str) -> String {
    format!("parts/{checksum}")
}

fn to_json(value: &impl Serialize) -> Result<Box<RawValue>> {
    serde_json::value::to_raw_value(value)
        .map_err(|cause| Error::internal(format!("a savepoint cannot be written: {cause}")))
}

pub(super) struct Savepoint {
    url: String,
    folder: Arc<dyn Folder>,
}

impl Savepoint {
    pub fn at(service: &Service, url: &str) -> Result<Self> {
        Ok(Self { url: url.to_owned(), folder: service.helpers.storage.open(url)? })
    }

    fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Storage, format!("the savepoint at {} is damaged: {why}", self.url))
            .with_help("use another copy of it. A folder must be one that every node sees")
    }

    pub async fn put_bytes(&self, content: Bytes) -> Result<String> {
        let checksum = checksum(&content);
        self.folder.put(&part_name(&checksum), content).await.map(|()| checksum)
    }

    pub async fn get_bytes(&self, wanted: &str) -> Result<Bytes> {
        let name =
            blake3::Hash::from_hex(wanted).map(|_| part_name(wanted)).map_err(|_| self.damaged("it names no part"))?;
        let content = self.folder.get(&name, MAX_ENTRY_BYTES as u64).await?;
        let content = content.ok_or_else(|| self.damaged(format!("{name} is missing")))?;
        (checksum(&content) == wanted)
            .then_some(content)
            .ok_or_else(|| self.damaged(format!("{name} fails its checksum")))
    }

    pub fn put_part(&self, part: &impl Serialize) -> impl Future<Output = Result<String>> {
        self.put_bytes(codec::encode(part).into())
    }

    pub async fn part<T: DeserializeOwned>(&self, checksum: &str) -> Result<T> {
        codec::decode(&self.get_bytes(checksum).await?)
            .map_err(|cause| self.damaged(format!("part {checksum}: {cause}")))
    }

    /// Keeps a manifest that is not complete, as a part.
    pub async fn put_draft(&self, manifest: &Manifest) -> Result<String> {
        self.put_bytes(to_json(manifest)?.get().to_owned().into()).await
    }

    pub async fn draft(&self, checksum: &str) -> Result<Manifest> {
        serde_json::from_slice(&self.get_bytes(checksum).await?).map_err(|cause| self.damaged(cause))
    }

    pub async fn publish(&self, manifest: &Manifest) -> Result<()> {
        // Another node may have written some, to a folder that only it sees.
        for name in manifest.state.iter().map(|part| part_name(part)) {
            self.folder.has(&name).await?.then_some(()).ok_or_else(|| self.damaged(format!("{name} is missing")))?;
        }
        let savepoint = to_json(manifest)?;
        let envelope = Envelope { format: FORMAT, checksum: checksum(savepoint.get().as_bytes()), savepoint };
        self.folder.put(MANIFEST, format!("{}\n", to_json(&envelope)?).into()).await
    }

    /// With its checksum. `None` if no savepoint has been completed here.
    pub async fn manifest(&self) -> Result<Option<(Manifest, String)>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Some(text) = self.folder.get(MANIFEST, MAX_ENTRY_BYTES as u64).await? else { return Ok(None) };
        let unreadable = |cause| self.damaged(format!("{MANIFEST} cannot be read: {cause}"));
        let Versioned { format } = serde_json::from_slice(&text).map_err(unreadable)?;
        if format != FORMAT {
            let problem = format!("the savepoint at {} has format {format}, and this Logmill reads {FORMAT}", self.url);
            return Err(
                Error::new(ErrorKind::Storage, problem).with_help("run the Logmill that wrote it, or a later one")
            );
        }
        let envelope: Envelope = serde_json::from_slice(&text).map_err(unreadable)?;
        if checksum(envelope.savepoint.get().as_bytes()) != envelope.checksum {
            return Err(self.damaged(format!("{MANIFEST} fails its checksum")));
        }
        Ok(Some((serde_json::from_str(envelope.savepoint.get()).map_err(unreadable)?, envelope.checksum)))
    }
}

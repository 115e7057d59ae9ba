//! What the SQL engine needs from the broker to serve tables: indexes, subscriptions and atomic writes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use logmill_catalog::{Catalog, Table, Topic};
use logmill_types::admin::JobInfo;
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::registry::Registry;
use logmill_types::{CatalogVersion, Error, NodeId, Offset, PartitionId, Result, TopicId};
use serde::{Deserialize, Serialize};

use crate::Caller;

/// Identifies what an index holds. An index that was built under another signature is not used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexSignature {
    /// A hash of how the table reads its records.
    pub table: u64,
    /// A hash of the table's secondary indexes.
    pub secondary: u64,
}

/// What an index has met in its records. Each flag stays set until the index is built again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexFlags {
    /// Some record could not be decoded, or left values out.
    pub is_irregular: bool,
    /// Some record affects rows in a way that an index cannot show, as a truncation does.
    pub is_unusable: bool,
    /// Compaction can change the table's rows, so the index is only valid until the next compaction.
    pub depends_on_compaction: bool,
    /// The index is only valid for this revision of the schema registry.
    pub registry_revision: Option<u64>,
    /// The index keeps tombstones, which a new build drops once compaction has.
    pub has_tombstones: bool,
}

/// Keys and their new values, in order of key. `None` deletes the entry.
pub type IndexChanges = Vec<(Vec<u8>, Option<Bytes>)>;

/// The records that an index has yet to reflect.
pub struct IndexInput<'a> {
    pub partition: u32,
    /// Plain, committed batches. Records before `from` must be ignored.
    pub batches: &'a [StoredBatch],
    pub from: Offset,
    pub registry: &'a Registry,
    /// Reads an entry as it was before these records.
    pub stored: &'a dyn Fn(&[u8]) -> Result<Option<Bytes>>,
}

/// Turns one table's records into the entries of its index. The broker stores them, and does not interpret them.
pub trait TableIndex: Send + Sync {
    fn signature(&self) -> IndexSignature;

    fn update(&self, input: IndexInput<'_>, flags: &mut IndexFlags) -> Result<IndexChanges>;
}

pub trait Indexer: Send + Sync {
    /// Returns the table's index, or `None` if the table has no key that can be indexed.
    fn index(&self, table: &Table, topic: &Topic) -> Option<Arc<dyn TableIndex>>;
}

/// The indexer of a broker that runs without SQL.
pub struct NoIndexes;

impl Indexer for NoIndexes {
    fn index(&self, _: &Table, _: &Topic) -> Option<Arc<dyn TableIndex>> {
        None
    }
}

/// One key of an index, or the keys from `from` up to but not including `to`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyRange {
    pub from: Bytes,
    pub to: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexRead {
    pub table: String,
    /// The catalog version that the reader has planned with.
    pub catalog: CatalogVersion,
    pub signature: IndexSignature,
    /// Ranges that do not overlap, in ascending order.
    pub ranges: Vec<KeyRange>,
    /// Whether the ranges hold a secondary index. Each value there is a key, whose value is returned in its place.
    pub is_secondary: bool,
    pub is_descending: bool,
    pub max_entries: usize,
    /// The limit on the entries' size. The last entry may exceed it.
    pub max_bytes: usize,
}

/// Entries that reflect exactly the partition's records from `start` up to `position`, and perhaps some before `start`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexPage {
    pub start: Offset,
    pub position: Offset,
    pub is_irregular: bool,
    pub entries: Vec<(Bytes, Bytes)>,
    /// Whether a limit ended the page, so that more entries may follow.
    pub is_cut: bool,
}

/// What a wait for a partition's next records has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Polled {
    pub batches: Vec<StoredBatch>,
    pub start: Offset,
    pub end: Offset,
    /// Compaction may have removed records before this offset.
    pub compacted_until: Offset,
}

/// Says whether these batches, from this offset on, change a row that a write was computed from.
pub type ConflictCheck = Box<dyn FnMut(PartitionId, &[StoredBatch], Offset) -> Result<bool> + Send>;

/// Batches that are stored all together or not at all.
pub struct AtomicWrite {
    pub batches: Vec<(PartitionId, Batch)>,
    /// The partitions that the write was computed from, and how far each had been read.
    pub read: Vec<(PartitionId, Offset)>,
    pub conflicts: ConflictCheck,
}

/// The text of the primary key of each of some values, or `None` where a value has none.
pub struct PrimaryKeyTexts {
    pub keys: Vec<Option<Vec<u8>>>,
    /// Whether the table reads a record's key as this text. If not, the text only chooses the record's partition.
    pub are_record_keys: bool,
}

/// The records to erase from one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Erasure {
    pub partition: PartitionId,
    pub offsets: Vec<Offset>,
    /// Whether to erase all replaced records and tombstones too, as far as every job has read the partition.
    pub compacts: bool,
}

/// Counts a statement against its user's quota for as long as it is held.
pub type StatementPermit = Option<Arc<()>>;

#[async_trait]
pub trait TableAccess: Send + Sync {
    /// Checks the user's login and quota, and returns a catalog with every change that was acknowledged before.
    async fn admit_statement(&self) -> Result<(Arc<Catalog>, StatementPermit)>;

    /// Returns the author of a new statement.
    fn new_caller(&self) -> Caller;

    /// Removes from an error what the user may not see. `request` is the statement.
    fn redact(&self, error: Error, request: &str) -> Error;

    /// Returns how many bytes of temporary files the disk has room for.
    fn spare_disk_bytes(&self) -> u64;

    /// Reads each partition's index, once that reflects every record that was acknowledged before the call.
    ///
    /// Returns `None` if an index cannot answer. The caller must then read the topic.
    async fn read_index(&self, topic: &Topic, read: IndexRead) -> Result<Option<Vec<IndexPage>>>;

    /// Whether the records before these ends have all of each SQL transaction that they have some of.
    async fn is_consistent(&self, ends: &[(PartitionId, Offset)]) -> Result<bool>;

    /// Makes the SQL transactions that are about to write these topics wait for this long, or a second at most.
    async fn hold_transactions(&self, topics: &[TopicId], duration: Duration) -> Result<()>;

    /// Reads as [`crate::Broker::read`] does, and waits up to a second if there is nothing to read yet.
    async fn poll(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Polled>;

    /// Stores the batches, unless a conflicting record came first. Then it fails with `ErrorCode::WriteConflict`.
    async fn write_atomically(&self, write: AtomicWrite) -> Result<()>;

    /// Waits until a job, and the jobs upstream of it, have processed all that was stored before the call.
    async fn catch_up(&self, job: &str) -> Result<()>;

    /// Returns what `job show` reports.
    async fn job_info(&self, job: &str) -> Result<JobInfo>;

    /// Deletes the records before each offset.
    async fn trim(&self, starts: Vec<(PartitionId, Offset)>) -> Result<()>;

    /// Rewrites a partition on all its replicas, without some of its records.
    async fn erase(&self, erasure: Erasure) -> Result<()>;

    /// Makes every node remove deleted data from its files, and build the indexes of these topics again.
    ///
    /// Returns each node that could not, with the reason.
    async fn purge(&self, topics: Vec<TopicId>) -> Result<Vec<(NodeId, Error)>>;
}

//! Reads a partition at its shard's leader, either as stored batches or as committed records only.

mod offsets;
mod poll;
mod stats;

use std::sync::Arc;

use async_trait::async_trait;
use logmill_catalog::Topic;
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{Cluster, LeaderRpc, Leadership, RpcService, topic_deleted};
use logmill_engine::host::BoundedRead;
use logmill_log::segments::PartitionLog;
use logmill_log::{StorageResult, compression};
use logmill_shard::Partition;
use logmill_shard::commands::Aborted;
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::{Bounds, Error, ErrorKind, Offset, PartitionId, Result, ShardId};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::offsets::FindOffset;
pub use self::offsets::{FoundOffset, OffsetSpec};
use self::poll::Poll;
use self::stats::GetPartitionStats;
use crate::errors::not_ready;

/// Limits concurrent disk reads, because each one holds a thread and a few open files.
const READS_AT_ONCE: usize = 16;

/// Reads committed records from whichever node leads their partition.
#[async_trait]
pub trait PartitionReader: Send + Sync {
    /// Returns the offsets of each partition of the topic.
    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>>;

    /// Returns batches as [`logmill_engine::Broker::read`] does.
    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>>;
}

#[async_trait]
impl PartitionReader for Fetcher {
    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>> {
        Ok(self.measure(topic, true).await?.into_iter().map(|stats| stats.bounds).collect())
    }

    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
        self.ask_partition_leader(partition, Read { partition, from, max_bytes }).await
    }
}

pub fn partition(leadership: &Leadership, id: PartitionId) -> Result<Arc<Partition>> {
    leadership.shard().partition(id).ok_or_else(not_ready)
}

pub fn bounds(leadership: &Leadership, id: PartitionId) -> Result<Bounds> {
    partition(leadership, id)?.bounds().ok_or_else(not_ready)
}

/// Waits until the SQL transactions that have records in the partition have ended.
///
/// A query reads up to the first open transaction. Without this wait, another session's commit would hide from it the
/// records that were acknowledged in the meantime.
pub(crate) async fn await_commits(leadership: &Leadership, id: PartitionId) -> Result<()> {
    let (mut applied, Bounds { stable, end, .. }) = (leadership.shard().watch_applied(), bounds(leadership, id)?);
    while stable < end && leadership.shard().has_open_sql_transaction(id, end) {
        applied.changed().await.map_err(|_| not_ready())?;
    }
    Ok(())
}

/// Whether a reader sees the records of transactions that are open or aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
    /// Reads to the end of the log, and also reports the transactions that have been aborted so far.
    Unaborted,
}

impl Isolation {
    /// Returns the offset at which a reader with this isolation level stops.
    pub fn end(self, bounds: Bounds) -> Offset {
        if self == Self::Committed { bounds.stable } else { bounds.end }
    }
}

/// Consecutive batches, as they are stored.
pub struct FetchResult {
    pub bounds: Bounds,
    pub batches: Vec<StoredBatch>,
    /// The aborted transactions that overlap `batches`. It is empty for `Isolation::Uncommitted`.
    pub aborted: Vec<Aborted>,
    /// The size of the first batch, if it was left out because it exceeds `ReadLimit::batch_bytes`.
    pub too_large: Option<usize>,
}

/// The size limits of one read.
#[derive(Clone, Copy)]
pub struct ReadLimit {
    /// The limit on the total size. The first batch may exceed it, so that a reader always makes progress.
    pub max_bytes: usize,
    /// The hard limit on the first batch. A larger one is not returned.
    pub batch_bytes: usize,
}

impl FetchResult {
    pub fn empty(bounds: Bounds) -> Self {
        Self { bounds, batches: Vec::new(), aborted: Vec::new(), too_large: None }
    }

    /// Whether the batch is a transaction marker or was aborted, so that an application must not see it.
    pub fn is_void(&self, batch: &Batch) -> bool {
        batch.is_marker() || self.aborted.iter().any(|aborted| aborted.holds(batch))
    }

    /// Decompresses the batches and drops markers and aborted records, as [`logmill_engine::Broker::read`] does.
    pub fn into_committed(self, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
        let start = self.bounds.start;
        if from >= start
            && self.batches.iter().all(|stored| stored.batch.is_plain() && stored.batch.base_offset() >= start)
        {
            return Ok(self.batches);
        }
        let (mut shown, mut bytes, mut reached) = (Vec::new(), 0, from.max(start));
        for StoredBatch { batch, stored_at } in &self.batches {
            reached = batch.end_offset();
            if !self.is_void(batch) {
                let mut batch = compression::plain(batch)?;
                if batch.base_offset() < start {
                    batch = batch.filtered(|record| record.offset >= start)?;
                }
                bytes += batch.size();
                shown.push(StoredBatch { batch, stored_at: *stored_at });
            }
            if bytes > max_bytes {
                break;
            }
        }
        let gap = shown.last().map_or(from, |last| last.batch.end_offset())..reached;
        shown.extend((!gap.is_empty()).then(|| StoredBatch { batch: Batch::gap(gap, 0), stored_at: 0 }));
        Ok(shown)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Read {
    pub partition: PartitionId,
    pub from: Offset,
    pub max_bytes: usize,
}

impl LeaderRpc for Read {
    type Answer = Vec<StoredBatch>;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Fetcher, leadership: &Leadership) -> Result<Self::Answer> {
        let Self { partition: id, from, max_bytes } = self;
        if from >= bounds(leadership, id)?.stable {
            // Confirm leadership before reporting no records, because a newer leader may have more.
            leadership.confirm().await?;
        }
        service.fetch(leadership, id, from, max_bytes, Isolation::Committed).await?.into_committed(from, max_bytes)
    }
}

/// Reads records and offsets from the partitions.
pub struct Fetcher {
    cluster: Arc<Cluster>,
    cold_reads: Semaphore,
}

logmill_cluster::rpc_service!(Fetcher: Read, FindOffset, GetPartitionStats, Poll);

impl Fetcher {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cold_reads: Semaphore::new(READS_AT_ONCE), cluster }
    }

    /// Runs a read on a blocking thread, because it may wait for the disk.
    pub async fn read_cold<T: Send + 'static>(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        read: impl FnOnce(&PartitionLog) -> StorageResult<T> + Send + 'static,
    ) -> Result<T> {
        let (found, _turn) = (partition(leadership, id)?, self.cold_reads.acquire().await);
        let outcome = self.cluster.env().blocking(move || read(&found.log)).await;
        // If the partition was deleted meanwhile, its missing files must not be reported as damage.
        outcome.or_else(|error| partition(leadership, id).and_then(|_| Err(leadership.unreadable(error))))
    }

    /// Reads whole batches up to `max_bytes`, from the first that ends after `from`. The first may exceed the limit.
    pub async fn fetch(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        from: Offset,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<FetchResult> {
        self.fetch_within(leadership, id, from, ReadLimit { max_bytes, batch_bytes: usize::MAX }, isolation).await
    }

    /// Reads like [`logmill_engine::Broker::read`], but stops at a batch that is too large, stored or decompressed.
    pub async fn read_bounded(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<BoundedRead> {
        let fetched = self.fetch_within(leadership, id, from, limit, Isolation::Committed).await?;
        if let Some(size) = fetched.too_large {
            return Ok(BoundedRead::TooLarge(size));
        }
        let mut batches = fetched.into_committed(from, limit.max_bytes)?;
        Ok(match batches.iter().position(|stored| stored.batch.size() > limit.batch_bytes) {
            Some(0) => BoundedRead::TooLarge(batches[0].batch.size()),
            too_large => {
                batches.truncate(too_large.unwrap_or(usize::MAX));
                BoundedRead::Batches(batches)
            }
        })
    }

    async fn fetch_within(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        from: Offset,
        ReadLimit { max_bytes, batch_bytes }: ReadLimit,
        isolation: Isolation,
    ) -> Result<FetchResult> {
        let read = move |log: &PartitionLog| match batch_bytes < usize::MAX {
            true if let size = log.batch_size(from)?
                && size > batch_bytes =>
            {
                Ok(Err(size))
            }
            _ => log.read(from, max_bytes).map(Ok),
        };
        // Retry whenever a trim or a compaction changes the partition during the read.
        loop {
            let partition = partition(leadership, id)?;
            let (revision, bounds) = (partition.revision(), partition.bounds().ok_or_else(not_ready)?);
            let wanted = from.max(bounds.start)..isolation.end(bounds);
            if wanted.is_empty() {
                return Ok(FetchResult::empty(bounds));
            }
            let found = match partition.log.read_recent(from, max_bytes) {
                Some(batches) => Ok(batches),
                None => self.read_cold(leadership, id, read).await?,
            };
            let too_large = |size| Ok(FetchResult { too_large: Some(size), ..FetchResult::empty(bounds) });
            let mut batches = match found {
                Ok(batches) => batches,
                Err(size) => return too_large(size),
            };
            if let Some(size) = batches.first().map(|first| first.batch.size()).filter(|size| *size > batch_bytes) {
                return too_large(size);
            }
            batches.retain(|stored| stored.batch.base_offset() < wanted.end);
            let Some(end) = batches.last().map(|last| last.batch.end_offset()) else {
                leadership.confirm().await?;
                continue;
            };
            let aborted =
                match isolation != Isolation::Uncommitted && batches.iter().any(|s| s.batch.is_transactional()) {
                    true => leadership.shard().aborted(id, wanted.start..end, revision),
                    false => Ok(Some(Vec::new())),
                };
            let aborted = aborted.map_err(|error| leadership.unreadable(error))?;
            if let Some(aborted) = aborted.filter(|_| partition.log.start_offset() == bounds.start) {
                return Ok(FetchResult { bounds, batches, aborted, too_large: None });
            }
        }
    }

    /// Fails unless this node leads the partition, and `offset` lies within its bounds.
    pub async fn check_offset(&self, id: PartitionId, offset: Offset) -> Result<Bounds> {
        let leadership = self.cluster.leadership_of(id)?;
        if offset > bounds(&leadership, id)?.end {
            // Confirm leadership first, because a false "out of range" makes a consumer skip or repeat records.
            leadership.confirm().await?;
        }
        let problem = match bounds(&leadership, id)? {
            Bounds { start, .. } if offset < start => {
                format!("has been deleted: partition {} starts at {start}", id.index)
            }
            Bounds { end, .. } if offset > end => format!("is past the end of partition {}, which is {end}", id.index),
            bounds => return Ok(bounds),
        };
        Err(Error::new(ErrorKind::OutOfRange, format!("offset {offset} {problem}"))
            .with_help("`logmill topic show` gives the offsets"))
    }

    /// Reads batches as stored, for a client that decompresses them and skips aborted records itself. It fails in the
    /// same cases as [`Fetcher::check_offset`].
    pub async fn read_stored(
        &self,
        id: PartitionId,
        from: Offset,
        limit: ReadLimit,
        isolation: Isolation,
    ) -> Result<FetchResult> {
        let bounds = self.check_offset(id, from).await?;
        if from >= isolation.end(bounds) {
            return Ok(FetchResult::empty(bounds));
        }
        let leadership = self.cluster.leadership_of(id)?;
        let mut fetched = self.fetch_within(&leadership, id, from, limit, isolation).await?;
        // Read on, because some clients get stuck on a reply that has only the empty batches left by compaction.
        while let Some(end) = fetched.batches.last().map(|last| last.batch.end_offset())
            && end < isolation.end(fetched.bounds)
            && fetched.batches.iter().all(|stored| stored.batch.record_count() == 0)
        {
            fetched = self.fetch_within(&leadership, id, end, limit, isolation).await?;
        }
        if from < fetched.bounds.start { self.check_offset(id, from).await.and(Ok(fetched)) } else { Ok(fetched) }
    }

    /// Returns the size on disk of this node's replica of a partition, if it has one.
    pub fn stored_bytes(&self, shard: ShardId, id: PartitionId) -> Option<u64> {
        Some(self.cluster.group(shard).ok()?.shard()?.partition(id)?.log.size())
    }

    /// Waits until there is something to read at `offset`. It fails as [`Fetcher::check_offset`] does.
    pub async fn wait_for_record(&self, id: PartitionId, offset: Offset, isolation: Isolation) -> Result<()> {
        self.check_offset(id, offset).await?;
        let leadership = self.cluster.leadership_of(id)?;
        let partition = partition(&leadership, id)?;
        let appended = partition.wait_for(|bounds| isolation.end(bounds) > offset);
        leadership.during(async { if appended.await { Ok(()) } else { Err(topic_deleted()) } }).await
    }
}

//! Stores the writes of a SQL transaction, all or none, unless a row that they were computed from has changed.
//!
//! The writer reads what has been appended since its query, and looks there for a conflict. It then appends on the
//! condition that the partition still ends where that check did. Several batches go into one Kafka transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use logmill_cluster::network::TrafficClass;
use logmill_cluster::{Cluster, LeaderRpc, Leadership, RpcService};
use logmill_engine::tables::{AtomicWrite, ConflictCheck};
use logmill_shard::Command;
use logmill_types::batch::{Batch, Sequence, StoredBatch, sequence_after};
use logmill_types::time::Millis;
use logmill_types::transactions::{EndTxn, InitProducerId, Participant, SQL_TRANSACTION_PREFIX, Writer};
use logmill_types::{Error, ErrorCode, ErrorKind, Offset, PartitionId, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Appender, Fetcher, Isolation, Snapshots, TransactionCoordinator};

const TAIL_BYTES: usize = 1 << 20;

/// After this many appends have come between the check and the write, the partition's producers are made to wait.
const TRIES_BEFORE_PAUSE: usize = 2;
const MAX_TRIES: usize = 100;

/// If the writer's node dies, readers of its partitions wait this long, and a further time for each batch.
const TRANSACTION_TIMEOUT: Millis = 10_000;
const TIMEOUT_PER_BATCH: Millis = 500;

/// Reads from an offset on, including open transactions. The answer also has the partition's end.
#[derive(Clone, Serialize, Deserialize)]
struct ReadTail {
    partition: PartitionId,
    from: Offset,
    pauses_producers: bool,
}

impl LeaderRpc for ReadTail {
    type Answer = (Vec<StoredBatch>, Offset);
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &AtomicWriter, leadership: &Leadership) -> Result<Self::Answer> {
        let Self { partition, from, pauses_producers } = self;
        if pauses_producers {
            service.appender.pause(partition);
            // Once this entry is applied, so are the appends that were under way.
            leadership.propose(Command::ReadTime).await?;
        } else {
            leadership.confirm().await?;
        }
        let fetched = service.fetcher.fetch(leadership, partition, from, TAIL_BYTES, Isolation::Unaborted).await?;
        let end = fetched.bounds.end;
        Ok((fetched.into_committed(from, TAIL_BYTES)?, end))
    }
}

pub struct AtomicWriter {
    cluster: Arc<Cluster>,
    appender: Arc<Appender>,
    fetcher: Arc<Fetcher>,
    transactions: Arc<TransactionCoordinator>,
    snapshots: Arc<Snapshots>,
    /// The transactional ids of this node that are not in use, and how many it has made.
    idle_ids: Mutex<Vec<String>>,
    id_count: AtomicU32,
}

logmill_cluster::rpc_service!(AtomicWriter: ReadTail);

/// How far each partition that a write depends on is known to have no conflicting record.
struct Checked {
    until: BTreeMap<PartitionId, Offset>,
    conflicts: ConflictCheck,
}

impl AtomicWriter {
    pub fn new(
        cluster: Arc<Cluster>,
        appender: Arc<Appender>,
        fetcher: Arc<Fetcher>,
        transactions: Arc<TransactionCoordinator>,
        snapshots: Arc<Snapshots>,
    ) -> Self {
        Self {
            cluster,
            appender,
            fetcher,
            transactions,
            snapshots,
            idle_ids: Mutex::default(),
            id_count: AtomicU32::new(0),
        }
    }

    /// Stores the write. It goes on if the caller stops waiting, so that no transaction is left open.
    pub async fn write(self: &Arc<Self>, write: AtomicWrite) -> Result<()> {
        let (writer, (sender, outcome)) = (self.clone(), tokio::sync::oneshot::channel());
        self.cluster.lifecycle().spawn(async move { _ = sender.send(Box::pin(writer.store(write)).await) });
        outcome.await.map_err(|_| Error::new(ErrorKind::UnknownOutcome, "the node is stopping"))?
    }

    async fn store(&self, AtomicWrite { mut batches, read, conflicts }: AtomicWrite) -> Result<()> {
        if batches.len() > 1 {
            for topic in BTreeSet::from_iter(batches.iter().map(|(partition, _)| partition.topic)) {
                self.snapshots.await_queries(topic).await.map_err(Error::without_effect)?;
            }
        }
        let mut checked = Checked { until: read.iter().copied().collect(), conflicts };
        // A lone batch checks its own partition. A transaction checks all first, since an abort leaves records behind.
        let lone = batches.first().map(|(partition, _)| *partition).filter(|_| batches.len() == 1);
        for (partition, _) in read.into_iter().filter(|(partition, _)| Some(*partition) != lone) {
            self.check(&mut checked, partition, false).await.map_err(Error::without_effect)?;
        }
        if batches.len() > 1 {
            let new_id = || {
                format!(
                    "{SQL_TRANSACTION_PREFIX}{}-{}",
                    self.cluster.node(),
                    self.id_count.fetch_add(1, Ordering::Relaxed)
                )
            };
            let id = self.idle_ids.lock().pop().unwrap_or_else(new_id);
            let outcome = self.store_in_transaction(id.clone(), batches, &mut checked).await;
            self.idle_ids.lock().push(id);
            return outcome;
        }
        let Some((partition, batch)) = batches.pop() else { return Ok(()) };
        let mut producer = self.appender.take_producer().await?;
        let count = batch.offset_count();
        let outcome = self.append(&mut checked, partition, batch.numbered(producer.next_sequence(partition))).await;
        match &outcome {
            Ok(()) => producer.note_appended(partition, count),
            Err(error) if error.code() == Some(ErrorCode::WriteConflict) => {}
            Err(_) => return outcome,
        }
        self.appender.return_producer(producer);
        outcome
    }

    async fn store_in_transaction(
        &self,
        id: String,
        batches: Vec<(PartitionId, Batch)>,
        checked: &mut Checked,
    ) -> Result<()> {
        let timeout = TRANSACTION_TIMEOUT + TIMEOUT_PER_BATCH * batches.len() as Millis;
        let claim = InitProducerId { id: id.clone(), timeout, held: None };
        let epoch = self.transactions.init_producer_id(claim).await.map_err(Error::without_effect)?;
        let writer = Writer { id, epoch };
        let appending = async {
            let mut sequences: BTreeMap<_, _> = batches.iter().map(|(partition, _)| (*partition, 0)).collect();
            let participants = sequences.keys().copied().map(Participant::Partition).collect();
            self.transactions.add_to_transaction(&writer, participants).await?;
            for (partition, batch) in batches {
                let next = sequences.entry(partition).or_default();
                let first = std::mem::replace(next, sequence_after(*next, batch.offset_count()));
                let sequence = Sequence { producer: epoch.producer, epoch: epoch.number, first };
                self.append(checked, partition, batch.numbered(sequence).transactional()).await?;
            }
            Ok(())
        };
        let appended: Result<()> = appending.await;
        let ending = EndTxn { writer, commit: appended.is_ok(), renews_epoch: false };
        let ended = self.transactions.end_transaction(ending).await;
        // If the abort has failed too, the transaction's timeout aborts it.
        appended.map_err(Error::without_effect).and(ended.map(drop))
    }

    async fn append(&self, checked: &mut Checked, partition: PartitionId, batch: Batch) -> Result<()> {
        let Some(mut end) = checked.until.get(&partition).copied() else {
            return self.appender.append(partition, batch).await.map(drop);
        };
        for tries in 1..=MAX_TRIES {
            if self.appender.append_at(partition, batch.clone(), end).await? {
                checked.until.insert(partition, end + Offset::from(batch.offset_count()));
                return Ok(());
            }
            end = self.check(checked, partition, tries >= TRIES_BEFORE_PAUSE).await.map_err(Error::without_effect)?;
        }
        Err(ErrorCode::WriteConflict.into())
    }

    /// Fails if the partition has a conflicting record. Otherwise returns the offset up to which it has none.
    async fn check(&self, checked: &mut Checked, partition: PartitionId, pauses_producers: bool) -> Result<Offset> {
        let (from, mut first_end) = (checked.until.entry(partition).or_default(), None);
        while first_end.is_none_or(|end| *from < end) {
            let read = ReadTail { partition, from: *from, pauses_producers };
            let (batches, end) = self.ask_partition_leader(partition, read).await?;
            if (checked.conflicts)(partition, &batches, *from)? {
                return Err(ErrorCode::WriteConflict.into());
            }
            *from = batches.last().map_or(end, |last| last.batch.end_offset());
            first_end.get_or_insert(end);
        }
        Ok(*from)
    }
}

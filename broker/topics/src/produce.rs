//! The produce path. A client's batch is validated, proposed to its shard, and acknowledged once it is committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{Cluster, LeaderRpc, Leadership, Propose, RpcService};
use logmill_engine::host::Pending;
use logmill_shard::{Command, Outcome, ProducerView, Refusal};
use logmill_types::batch::{Batch, Sequence, sequence_after};
use logmill_types::limits::MAX_PARTITIONS_PER_TOPIC;
use logmill_types::time::Millis;
use logmill_types::{Error, ErrorCode, ErrorKind, Offset, PartitionId, ProducerId, Result, ShardId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::errors::{not_ready, unexpected};
use crate::{Admission, BatchValidator, Permit};

/// The longest that a partition's producers wait for a conditional append that they keep overtaking.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Puts an append in its shard's log. The task runner implements this, so that jobs' steps can join the same entry.
#[async_trait]
pub trait AppendSubmitter: Send + Sync {
    /// Queues the append, and holds the permit until its outcome. The returned future resolves to that outcome.
    async fn submit(
        &self,
        leadership: &Leadership,
        partition: PartitionId,
        batch: Batch,
        permit: Permit,
    ) -> Result<Pending<Outcome>>;
}

/// An idempotent producer for the node's own writes, one at a time. It is reused, as partitions keep each id for days.
pub(crate) struct OwnProducer {
    id: ProducerId,
    next_sequences: BTreeMap<PartitionId, i32>,
}

impl OwnProducer {
    pub fn next_sequence(&self, partition: PartitionId) -> Sequence {
        Sequence { producer: self.id, epoch: 0, first: self.next_sequences.get(&partition).copied().unwrap_or(0) }
    }

    pub fn note_appended(&mut self, partition: PartitionId, count: u32) {
        self.next_sequences.insert(partition, sequence_after(self.next_sequence(partition).first, count));
    }
}

/// Appends a batch at the partition's leader. The batch has a sequence number, so a retry is safe.
#[derive(Clone, Serialize, Deserialize)]
struct Append(PartitionId, Batch);

impl LeaderRpc for Append {
    type Answer = Offset;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Appender, _: &Leadership) -> Result<Offset> {
        let permit = service.admission.admit(self.1.size()).await;
        service.submit(self.0, self.1, permit).await?.0.await
    }
}

/// Like `Append`, but only if the partition ends at the offset. The answer says whether it did.
#[derive(Clone, Serialize, Deserialize)]
struct AppendAt(PartitionId, Batch, Offset);

impl LeaderRpc for AppendAt {
    type Answer = bool;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Appender, leadership: &Leadership) -> Result<bool> {
        let Self(partition, batch, end) = self;
        let (topic, shard) = service.cluster.route(partition)?;
        let batch = service.validator.validate(&topic, batch).await?;
        service.admission.check_disks(shard)?;
        let outcome = service.admission.propose(leadership, Command::AppendAt { partition, batch, end }).await?;
        if outcome == Outcome::Refused(Refusal::EndMoved) {
            return Ok(false);
        }
        if service.paused_until.lock().remove(&partition).is_some() {
            service.resumed.notify_waiters();
        }
        offset_of(outcome).map(|_| true)
    }
}

fn offset_of(outcome: Outcome) -> Result<Offset> {
    match outcome {
        Outcome::Appended(offset) | Outcome::Rode { offset, .. } => Ok(offset),
        Outcome::Refused(Refusal::UnknownPartition) => Err(not_ready()),
        Outcome::Refused(Refusal::OutOfSequence { expected }) => {
            let problem = format!("a producer's batch is out of order: its sequence should be {expected}");
            Err(Error::new(ErrorKind::OutOfSequence, problem))
        }
        Outcome::Refused(Refusal::StaleProducerEpoch) => Err(ErrorCode::ProducerFenced.into()),
        other => Err(unexpected(other)),
    }
}

/// Validates producers' batches and appends them to their partitions.
pub struct Appender {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) validator: Arc<BatchValidator>,
    pub(crate) submitter: Arc<dyn AppendSubmitter>,
    pub(crate) idle_producers: Mutex<Vec<OwnProducer>>,
    pub(crate) paused_until: Mutex<BTreeMap<PartitionId, Instant>>,
    pub(crate) resumed: Notify,
}

logmill_cluster::rpc_service!(Appender: Append, AppendAt);

impl Appender {
    pub async fn new_producer(&self) -> Result<ProducerId> {
        let nearest = |shard: &ShardId| {
            let leader = self.cluster.view().leader(*shard);
            (leader != Some(self.cluster.node()), leader.is_none())
        };
        let shard = self.cluster.groups().iter().map(|group| group.id()).min_by_key(nearest).unwrap_or_default();
        match self.cluster.ask(shard, Propose(Command::NewProducer)).await? {
            Outcome::Producer(id) => Ok(id),
            other => Err(unexpected(other)),
        }
    }

    /// Appends a batch exactly once, even across leader changes, and returns its first offset.
    pub async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset> {
        let (_, shard) = self.cluster.route(partition)?;
        if batch.sequence().is_some() {
            return self.ask(shard, Append(partition, batch)).await;
        }
        let (mut producer, count) = (self.take_producer().await?, batch.offset_count());
        let offset = self.ask(shard, Append(partition, batch.numbered(producer.next_sequence(partition)))).await?;
        producer.note_appended(partition, count);
        self.return_producer(producer);
        Ok(offset)
    }

    /// Appends a batch that has a sequence number, if the partition ends at `end`. Returns whether it did.
    pub(crate) async fn append_at(&self, partition: PartitionId, batch: Batch, end: Offset) -> Result<bool> {
        self.ask_partition_leader(partition, AppendAt(partition, batch, end)).await
    }

    pub(crate) async fn take_producer(&self) -> Result<OwnProducer> {
        if let Some(idle) = self.idle_producers.lock().pop() {
            return Ok(idle);
        }
        let id = self.new_producer().await.map_err(Error::without_effect)?;
        Ok(OwnProducer { id, next_sequences: BTreeMap::new() })
    }

    /// Keeps a producer for the next write. The outcome of each of its batches must be known.
    pub(crate) fn return_producer(&self, producer: OwnProducer) {
        if producer.next_sequences.len() <= MAX_PARTITIONS_PER_TOPIC as usize {
            self.idle_producers.lock().push(producer);
        }
    }

    /// Holds back the partition's plain appends until a conditional one has succeeded, or for `LONGEST_PAUSE`.
    pub(crate) fn pause(&self, partition: PartitionId) {
        self.paused_until.lock().insert(partition, Instant::now() + LONGEST_PAUSE);
    }

    async fn wait_while_paused(&self, partition: PartitionId) {
        let resumed = self.resumed.notified();
        let Some(until) = self.paused_until.lock().get(&partition).copied() else { return };
        if timeout_at(until, resumed).await.is_err() {
            self.paused_until.lock().retain(|_, later| *later > until);
        }
    }

    /// Queues a batch behind those submitted before it, if this node leads the partition.
    ///
    /// Returns a future of its first offset, which resolves once the batch is committed. If the topic has
    /// `LogAppendTime`, it also returns the time that the records were given.
    pub async fn submit(
        &self,
        partition: PartitionId,
        batch: Batch,
        permit: Permit,
    ) -> Result<(Pending<Offset>, Option<Millis>)> {
        let (topic, shard) = self.cluster.route(partition)?;
        let batch = self.validator.validate(&topic, batch).await?;
        self.wait_while_paused(partition).await;
        let (leadership, append_time) = (self.cluster.leadership(shard)?, batch.append_time());
        self.admission.check_disks(shard)?;

        let outcome = self.submitter.submit(&leadership, partition, batch, permit).await?;
        Ok((Box::pin(async move { offset_of(outcome.await?) }), append_time))
    }

    /// Returns the last 1,000 producers that wrote to a partition. Fails unless this node leads the partition.
    pub async fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerView>> {
        const MOST_SHOWN: usize = 1000;
        let leadership = self.cluster.leadership_of(partition)?;
        let shard = leadership.shard().clone();
        let found = self.cluster.env().blocking(move || shard.producers(partition, MOST_SHOWN)).await;
        found.map_err(|error| leadership.unreadable(error))
    }
}

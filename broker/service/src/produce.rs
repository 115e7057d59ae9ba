//! Appends from outside: checked, proposed, and answered once committed.

use std::collections::BTreeMap;

use logmill_cluster::Lead;
use logmill_cluster::network::Lane;
use logmill_log::compression;
use logmill_proto::batch::{Batch, Sequence, sequence_after};
use logmill_proto::catalog::Topic;
use logmill_proto::engine::Broker;
use logmill_proto::host::Pending;
use logmill_proto::limits::MAX_PARTITIONS_PER_TOPIC;
use logmill_proto::time::Millis;
use logmill_proto::topic_config::{Setting, TIMESTAMP_AHEAD, TIMESTAMP_BEHIND, TIMESTAMP_DISTANCE, TIMESTAMP_TYPE};
use logmill_proto::{Denial, Error, ErrorKind, Offset, PartitionId, ProducerId, Result, ShardId};
use logmill_shard::{Command, Outcome, Refusal};
use serde::{Deserialize, Serialize};

use crate::questions::{Propose, Question};
use crate::{Permit, ProducerView, Service, not_ready, unexpected};

/// Numbers the batches that the node itself writes, one at a time. It is reused, since a partition remembers each for days.
pub(crate) struct OwnProducer {
    id: ProducerId,
    next_sequences: BTreeMap<PartitionId, i32>,
}

/// The batch has a sequence.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Append(PartitionId, Batch);

impl Question for Append {
    type Answer = Offset;
    const LANE: Lane = Lane::Bulk;

    async fn answer(self, service: &Service, _: &Lead) -> Result<Offset> {
        let permit = service.admit(self.1.size()).await;
        service.submit_append(self.0, self.1, permit).await?.await
    }
}

impl Service {
    pub async fn new_producer(&self) -> Result<ProducerId> {
        let nearest = |shard: &ShardId| {
            let leader = self.cluster.view().leader(*shard);
            (leader != Some(self.cluster.node()), leader.is_none())
        };
        let shard = self.cluster.groups().iter().map(|group| group.id()).min_by_key(nearest).unwrap_or_default();
        match self.ask(shard, Propose(Command::NewProducer)).await? {
            Outcome::Producer(id) => Ok(id),
            other => Err(unexpected(other)),
        }
    }

    /// Stores a batch once, through any change of leader.
    pub(crate) async fn append_anywhere(&self, partition: PartitionId, batch: Batch) -> Result<Offset> {
        let (_, shard) = self.route(partition)?;
        if batch.sequence().is_some() {
            return self.ask(shard, Append(partition, batch)).await;
        }
        let idle = self.idle_producers.lock().pop();
        let mut producer = match idle {
            Some(idle) => idle,
            None => {
                let id = self.new_producer().await.map_err(Error::without_effect)?;
                OwnProducer { id, next_sequences: BTreeMap::new() }
            }
        };
        let next = producer.next_sequences.entry(partition).or_default();
        let first = std::mem::replace(next, sequence_after(*next, batch.offset_count()));
        let numbered = batch.numbered(Sequence { producer: producer.id, epoch: 0, first });
        let offset = self.ask(shard, Append(partition, numbered)).await?;
        if producer.next_sequences.len() <= MAX_PARTITIONS_PER_TOPIC as usize {
            self.idle_producers.lock().push(producer);
        }
        Ok(offset)
    }

    /// Checks a batch from outside, and gives it the form in which its topic stores it.
    pub(crate) fn accept(&self, topic: &Topic, batch: Batch) -> Result<Batch> {
        if let Some(job) = &topic.owner {
            return Err(Error::new(ErrorKind::Conflict, format!("only job `{job}` writes to topic `{}`", topic.name))
                .with_help("write to the job's input, or to another topic"));
        }
        let (size, limit) = (batch.size() as u64, topic.max_batch_bytes());
        if size > limit {
            let problem = format!("a batch of {size} bytes is over the limit of topic `{}`, {limit}", topic.name);
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("send smaller records"));
        }
        let batch = compression::accept(batch)?;
        let is_stamped = TIMESTAMP_TYPE.of(&topic.config) == "LogAppendTime";
        if is_stamped {
            return Ok(batch.with_max_timestamp(self.now(), true));
        }
        self.check_timestamps(topic, &batch).map(|()| batch)
    }

    fn check_timestamps(&self, topic: &Topic, batch: &Batch) -> Result<()> {
        let limit = |setting: &Setting| {
            let given = [setting, &TIMESTAMP_DISTANCE].into_iter().find(|it| topic.config.contains_key(it.name));
            given?.limit(&topic.config).filter(|limit| *limit < i64::MAX as u64)
        };
        let (ahead, behind) = (limit(&TIMESTAMP_AHEAD), limit(&TIMESTAMP_BEHIND));
        if ahead.or(behind).is_none() {
            return Ok(());
        }
        let now = self.now();
        let allowed = now.saturating_sub_unsigned(behind.unwrap_or(u64::MAX))
            ..=now.saturating_add_unsigned(ahead.unwrap_or(u64::MAX));
        // Kafka's -1 is no timestamp.
        let fits = |timestamp| timestamp == -1 || allowed.contains(&timestamp);
        let all_fit = compression::plain(batch)?.records().flatten().all(|record| fits(record.timestamp));
        if all_fit { Ok(()) } else { Err(Denial::BadTimestamp.into()) }
    }

    /// Queues a batch behind those submitted before it, if this node leads the partition. The result resolves to its
    /// first offset once it is committed.
    pub async fn submit_append(&self, partition: PartitionId, batch: Batch, permit: Permit) -> Result<Pending<Offset>> {
        Ok(self.submit_stamped(partition, batch, permit).await?.0)
    }

    /// Likewise, with the time that its records are given if the topic asks for that.
    pub async fn submit_stamped(
        &self,
        partition: PartitionId,
        batch: Batch,
        permit: Permit,
    ) -> Result<(Pending<Offset>, Option<Millis>)> {
        let (topic, shard) = self.route(partition)?;
        let batch = self.accept(&topic, batch)?;
        self.enforce_schemas(&topic, &batch).await?;
        let (lead, append_time) = (self.cluster.lead(shard)?, batch.append_time());
        self.check_disks(shard)?;
        self.turns.note_append(batch.size(), tokio::time::Instant::now());

        let outcome = permit.hold_until(self.submit_with_steps(&lead, partition, batch).await?);
        let offset = async move {
            match outcome.await? {
                Outcome::Appended(offset) => Ok(offset),
                Outcome::Refused(Refusal::UnknownPartition) => Err(not_ready()),
                Outcome::Refused(Refusal::OutOfSequence { expected }) => Err(Error::new(
                    ErrorKind::OutOfSequence,
                    format!("a producer's batch is out of order: its sequence should be {expected}"),
                )),
                Outcome::Refused(Refusal::StaleProducerEpoch) => Err(Denial::ProducerFenced.into()),
                other => Err(unexpected(other)),
            }
        };
        Ok((Box::pin(offset), append_time))
    }

    /// The thousand that have last written to a partition. It fails unless this node leads it.
    pub async fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerView>> {
        const MOST_SHOWN: usize = 1000;
        let lead = self.lead_of(partition)?;
        let shard = lead.shard().clone();
        let found = self.cluster.env().blocking(move || shard.producers(partition, MOST_SHOWN)).await;
        found.map_err(|error| lead.unreadable(error))
    }
}

//! Chooses a record's partition, and buffers records until a commit.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use logmill_types::admin::TopicInfo;
use logmill_types::batch::{self, BatchBuilder, HEADER_BYTES};
use logmill_types::partitioner::partition_for;
use logmill_types::time::{Clock, SystemClock};
use logmill_types::{Error, ErrorKind, PartitionId, Result, ShardId, TopicId};

use crate::consumer::no_such_partition;
use crate::{Client, NewRecord};

/// Large enough to hide the cost of a commit, small enough not to delay other writes on the shard.
const BATCH_BYTES: usize = 512 << 10;

/// Records without a key move on to the next partition after this much, as in Kafka.
const STICKY_BYTES: usize = 16 << 10;

/// A topic's metadata at the time it was looked up.
pub(crate) struct Destination {
    name: String,
    pub topic: TopicId,
    /// The shard of each partition.
    pub shards: Vec<ShardId>,
    max_batch_bytes: usize,
    keyless_bytes: AtomicUsize,
}

impl Destination {
    pub fn new(topic: TopicInfo) -> Self {
        let shards = topic.partitions.iter().map(|partition| ShardId(partition.shard)).collect();
        let max_batch_bytes = topic.max_batch_bytes as usize;
        Self { shards, topic: TopicId(topic.id), max_batch_bytes, name: topic.name, keyless_bytes: AtomicUsize::new(0) }
    }

    /// The size up to which a batch is filled.
    pub fn batch_bytes(&self) -> usize {
        self.max_batch_bytes.min(BATCH_BYTES)
    }

    /// Returns the record's partition, its batch representation, and an upper bound on its encoded size.
    pub fn place<'a>(&self, record: &'a NewRecord<'_>) -> Result<(u32, batch::NewRecord<'a>, usize)> {
        let timestamp = record.timestamp.unwrap_or_else(|| SystemClock.now());
        let encoded = batch::NewRecord { timestamp, key: record.key, value: record.value, headers: &record.headers };
        let (size, count) = (encoded.max_size(), self.shards.len());
        if HEADER_BYTES + size > self.max_batch_bytes {
            let (topic, limit) = (&self.name, self.max_batch_bytes);
            let problem = format!(
                "a record of {size} bytes does not fit in a batch of topic `{topic}`, which has at most {limit}"
            );
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("send smaller records"));
        }
        let partition = match (record.partition, record.key) {
            (Some(missing), _) if missing as usize >= count => {
                return Err(no_such_partition(&self.name, missing, count));
            }
            (Some(partition), _) => partition,
            (None, Some(key)) => partition_for(key, count as u32),
            (None, None) => (self.keyless_bytes.fetch_add(size, Ordering::Relaxed) / STICKY_BYTES % count) as u32,
        };
        Ok((partition, encoded, size))
    }
}

/// Buffered records for any number of topics, grouped into batches.
#[derive(Default)]
pub(crate) struct Held {
    destinations: BTreeMap<String, Destination>,
    pub batches: BTreeMap<(PartitionId, ShardId), Vec<BatchBuilder>>,
    pub bytes: usize,
}

impl Held {
    /// Buffers a record. Fails if that would take the total past `max_bytes`.
    pub async fn push(&mut self, client: &Client, topic: &str, record: &NewRecord<'_>, max_bytes: usize) -> Result<()> {
        if !self.destinations.contains_key(topic) {
            self.destinations.insert(topic.to_owned(), Destination::new(client.find_topic(topic).await?));
        }
        let destination = &self.destinations[topic];
        let (index, encoded, size) = destination.place(record)?;
        if self.bytes + size > max_bytes {
            let problem = format!("the records of one commit are over {max_bytes} bytes");
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("commit more often, or use a transaction"));
        }
        let place = (PartitionId { topic: destination.topic, index }, destination.shards[index as usize]);
        let builders = self.batches.entry(place).or_default();
        match builders.last_mut().filter(|last| last.has_room(&encoded, destination.batch_bytes())) {
            Some(builder) => builder.push(&encoded),
            None => builders.push_mut(BatchBuilder::default()).push(&encoded),
        }
        self.bytes += size;
        Ok(())
    }

    pub fn take(&mut self) -> BTreeMap<(PartitionId, ShardId), Vec<BatchBuilder>> {
        self.bytes = 0;
        std::mem::take(&mut self.batches)
    }
}

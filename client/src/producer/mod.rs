//! Writes to a topic: batched, pipelined and idempotent.
//!
//! No timer waits for a batch to fill. A quiet producer sends each record at once, and a busy one sends what has
//! piled up while earlier batches were on their way.

mod partition;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use logmill_types::{Error, ErrorKind, Offset, ProducerId, Result};
use logmill_wire::{Reply, Request};
use tokio::sync::{Semaphore, SetOnce};

use self::partition::PartitionSender;
use crate::destination::Destination;
use crate::link::Link;
use crate::stream::unexpected;
use crate::{Client, NewRecord};

/// `send` waits while this much is unacknowledged.
const BUFFER_BYTES: usize = 32 << 20;

/// A batch's first offset, or why it was not acknowledged.
type Outcome = Arc<SetOnce<Result<Offset>>>;

/// Writes to a topic. Each record is stored once, in call order within its partition, across lost connections, restarts
/// and leader changes. After any batch fails, every later call fails too, so a partition never has a gap.
///
/// Call [`Producer::flush`] before dropping it. Records that are unacknowledged at that point may or may not be stored.
pub struct Producer {
    shared: Arc<Shared>,
    senders: Vec<OnceLock<PartitionSender>>,
    runtime: tokio::runtime::Handle,
}

struct Shared {
    link: Link,
    id: ProducerId,
    destination: Destination,
    free_bytes: Semaphore,
    acknowledged: AtomicU64,
    failure: OnceLock<Error>,
}

impl Client {
    /// Creates a producer. Fails with [`ErrorKind::NotFound`] if there is no such topic.
    pub async fn producer(&self, topic: &str) -> Result<Producer> {
        let (topic, link) = (self.find_topic(topic).await?, Link::new(self.clone()));
        let id = match link.ask(None, &Request::NewProducer).await? {
            Reply::Producer(id) => id,
            other => return Err(unexpected(&other)),
        };
        let senders = topic.partitions.iter().map(|_| OnceLock::new()).collect();
        let (destination, free_bytes) = (Destination::new(topic), Semaphore::new(BUFFER_BYTES));
        let shared =
            Shared { link, id, destination, free_bytes, acknowledged: AtomicU64::new(0), failure: OnceLock::new() };
        Ok(Producer { shared: Arc::new(shared), senders, runtime: tokio::runtime::Handle::current() })
    }
}

impl Producer {
    /// Queues a record, waiting only if the buffer is full. Await the [`Ack`] to learn its offset, or drop it.
    ///
    /// A record that is too large, or names a partition that the topic lacks, is refused without failing the producer.
    pub async fn send(&self, record: NewRecord<'_>) -> Result<Ack> {
        let (partition, encoded, size) = self.shared.destination.place(&record)?;
        let partition_sender = &self.senders[partition as usize];
        let room = match self.shared.free_bytes.try_acquire_many(size as u32) {
            Ok(room) => room,
            Err(_) => self.shared.free_bytes.acquire_many(size as u32).await.map_err(|_| self.shared.failure())?,
        };
        room.forget();
        let partition_sender =
            partition_sender.get_or_init(|| PartitionSender::start(self.shared.clone(), partition, &self.runtime));
        let pushed = partition_sender.push(&encoded, size, self.shared.destination.batch_bytes());
        let (outcome, position) = pushed.ok_or_else(|| self.shared.failure())?;
        Ok(Ack { outcome, partition, position })
    }

    /// Waits until every record queued so far is on disk. If it fails, [`Producer::acknowledged`] is final.
    pub async fn flush(&self) -> Result<()> {
        let last: Vec<_> =
            self.senders.iter().filter_map(|partition_sender| partition_sender.get()?.last_outcome()).collect();
        let mut in_doubt = None;
        for outcome in last {
            let error = outcome.wait().await.clone().err();
            in_doubt = error.filter(|error| error.kind() == ErrorKind::UnknownOutcome).or(in_doubt);
        }
        in_doubt.or_else(|| self.shared.failure.get().cloned()).map_or(Ok(()), Err)
    }

    /// How many records are known to be stored.
    pub fn acknowledged(&self) -> u64 {
        self.shared.acknowledged.load(Ordering::Relaxed)
    }
}

impl Shared {
    fn failure(&self) -> Error {
        self.failure.get().cloned().unwrap_or_else(|| Error::new(ErrorKind::UnknownOutcome, "the producer was dropped"))
    }
}

/// Resolves once a record is on disk.
#[derive(Debug)]
pub struct Ack {
    outcome: Outcome,
    partition: u32,
    /// The record's index in its batch.
    position: u32,
}

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// The partition's number, from 0.
    pub partition: u32,
    /// The record's offset in that partition.
    pub offset: u64,
}

impl IntoFuture for Ack {
    type Output = Result<Stored>;
    type IntoFuture = BoxFuture<'static, Result<Stored>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let first = self.outcome.wait().await.clone()?;
            Ok(Stored { partition: self.partition, offset: first + u64::from(self.position) })
        })
    }
}

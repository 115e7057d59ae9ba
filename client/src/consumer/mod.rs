//! Reads a topic. The server pushes each batch as it commits, so nothing polls.

pub(crate) mod subscription;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, OptionFuture, try_join_all};
use futures::stream::FuturesUnordered;
use logmill_types::admin::{PartitionInfo, TopicInfo};
use logmill_types::batch::Batch;
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, Offset, PartitionId, Result, ShardId, TopicId};
use logmill_wire::{Reply, Request};
use tokio::time::Instant;

use self::subscription::{Shared, Subscription};
use crate::link::Link;
use crate::stream::unexpected;
use crate::{Client, Record};

/// How often a consumer that follows a topic, or a group's leader, looks for new partitions.
pub(crate) const TOPIC_INTERVAL: Duration = Duration::from_secs(5);

/// A position in each partition of a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The first record.
    #[default]
    Earliest,
    /// The end of the partition at the time the consumer is created.
    Latest,
    /// This offset, or the nearest that the partition has.
    Offset(u64),
    /// The first record with a timestamp at or after this one (milliseconds since 1970), or the end if there is none.
    Time(i64),
}

impl Position {
    /// Resolves the position to an offset. An explicit `Offset` is not clamped, so it may lie outside the partition.
    pub(crate) async fn resolve(self, link: &Link, topic: u64, info: &PartitionInfo) -> Result<Offset> {
        let partition = PartitionId { topic: TopicId(topic), index: info.id };
        match self {
            Self::Earliest => Ok(info.start_offset),
            Self::Latest => Ok(info.open_transaction_offset.unwrap_or(info.end_offset)),
            Self::Offset(offset) => Ok(offset),
            Self::Time(time) => {
                match link.ask(Some(ShardId(info.shard)), &Request::OffsetAt { partition, time }).await? {
                    Reply::Offset(offset) => Ok(offset),
                    other => Err(unexpected(&other)),
                }
            }
        }
    }
}

/// Selects the records to read. The default is everything that the topic holds when the consumer is created.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumerOptions {
    pub(crate) from: Position,
    pub(crate) until: Option<Position>,
    pub(crate) partition: Option<u32>,
    pub(crate) follow: bool,
}

impl ConsumerOptions {
    /// Sets the position to start from.
    pub fn from(self, from: Position) -> Self {
        Self { from, ..self }
    }

    /// Sets the position to stop at (exclusive).
    pub fn until(self, until: Position) -> Self {
        Self { until: Some(until), ..self }
    }

    /// Reads only this partition.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Waits for new records: for ever, or until the offset given to [`ConsumerOptions::until`]. Partitions that are
    /// added meanwhile are read from their start.
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }
}

/// Reads a topic. It delivers each committed record once, in partition order, across lost connections, restarts and
/// leader changes. It does not read past the start of an open transaction.
pub struct Consumer {
    fetches: FuturesUnordered<BoxFuture<'static, (Subscription, Result<Fetched>)>>,
    shared: Arc<Shared>,
    returned_at: Option<Instant>,
    growth: Option<Growth>,
}

/// Resolves when the topic gains partitions, to their subscriptions and to the next `Growth`.
struct Growth(BoxFuture<'static, (Vec<Subscription>, Growth)>);

impl Growth {
    fn of(shared: Arc<Shared>, known: TopicInfo, options: ConsumerOptions) -> Self {
        Self(Box::pin(async move {
            loop {
                tokio::time::sleep(TOPIC_INTERVAL).await;
                // Ignore errors here. The subscriptions already report an outage or a deleted topic.
                let found = shared.link.client.find_topic(&known.name).await.ok();
                let Some(topic) = found.filter(|it| it.id == known.id && it.partitions.len() > known.partitions.len())
                else {
                    continue;
                };
                let added = topic.partitions[known.partitions.len()..].iter();
                let added: Vec<_> =
                    added.map(|info| Subscription::new(shared.clone(), &topic, info, options)).collect();
                if let Ok(added) = try_join_all(added).await {
                    let added = added.into_iter().map(|it| it.among(topic.partitions.len())).collect();
                    return (added, Self::of(shared, topic, options));
                }
            }
        }))
    }
}

/// Consecutive records of one partition.
#[derive(Clone, Debug)]
pub struct Fetched {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: PartitionId,
    pub(crate) batches: Vec<Batch>,
    pub(crate) offsets: Range<Offset>,
}

impl Fetched {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records().next().is_none()
    }

    /// Iterates over the records in offset order.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let stored = self.batches.iter().flat_map(Batch::records).flatten();
        let wanted = stored.filter(|record| self.offsets.contains(&record.offset));
        wanted.map(|stored| Record { partition: self.partition.index, stored })
    }
}

impl Client {
    /// Creates a consumer. Fails with [`ErrorKind::NotFound`] if there is no such topic or partition.
    pub async fn consumer(&self, topic: &str, options: ConsumerOptions) -> Result<Consumer> {
        let (topic, shared) = (self.find_topic(topic).await?, Shared::new(self));
        let chosen = chosen_partitions(&topic, options.partition)?;
        if let Position::Offset(offset) = options.from
            && let Some(end) = chosen.iter().map(|partition| partition.end_offset).max().filter(|end| *end < offset)
        {
            let problem = format!("offset {offset} is past the end of topic `{}`, which is {end}", topic.name);
            return Err(Error::new(ErrorKind::OutOfRange, problem).with_help("`logmill topic show` gives the offsets"));
        }
        let subscriptions: Vec<_> =
            chosen.iter().map(|info| Subscription::new(shared.clone(), &topic, info, options)).collect();
        let consumer = Consumer::new(shared.clone(), try_join_all(subscriptions).await?);
        let follows_topic = options.follow && options.partition.is_none();
        let growth = follows_topic.then(|| Growth::of(shared, topic, options.from(Position::Earliest)));
        Ok(Consumer { growth, ..consumer })
    }
}

/// Selects the given partition of a topic, or all of them for `None`.
pub(crate) fn chosen_partitions(topic: &TopicInfo, partition: Option<u32>) -> Result<Vec<&PartitionInfo>> {
    let chosen: Vec<_> = topic.partitions.iter().filter(|info| partition.is_none_or(|id| id == info.id)).collect();
    match partition.filter(|_| chosen.is_empty()) {
        Some(missing) => Err(no_such_partition(&topic.name, missing, topic.partitions.len())),
        None => Ok(chosen),
    }
}

pub(crate) fn no_such_partition(topic: &str, partition: u32, count: usize) -> Error {
    Error::new(ErrorKind::NotFound, format!("topic `{topic}` has no partition {partition}"))
        .with_help(format!("it has {}, numbered from 0", counted(count as u64, "partition")))
}

impl Consumer {
    pub(crate) fn new(shared: Arc<Shared>, subscriptions: Vec<Subscription>) -> Self {
        let count = subscriptions.len();
        let fetches = subscriptions.into_iter().filter_map(|subscription| subscription.among(count).into_fetch());
        Self { fetches: fetches.collect(), shared, returned_at: None, growth: None }
    }

    /// The next records of any partition, or `None` once all have ended. Safe to cancel, and to call after an error.
    ///
    /// It fails with [`ErrorKind::OutOfRange`] if records were deleted before it could read them.
    pub async fn next(&mut self) -> Result<Option<Fetched>> {
        loop {
            match self.next_or_gap().await? {
                Some(gap) if gap.is_empty() => {}
                fetched => return Ok(fetched),
            }
        }
    }

    /// Like `next`, but also returns offset ranges that contain no visible record.
    pub(crate) async fn next_or_gap(&mut self) -> Result<Option<Fetched>> {
        *self.shared.time_away.lock() += self.returned_at.take().map(|at| at.elapsed()).unwrap_or_default();
        let (subscription, fetched) = loop {
            tokio::select! {
                biased;
                Some((added, growth)) = OptionFuture::from(self.growth.as_mut().map(|growth| &mut growth.0)) => {
                    self.fetches.extend(added.into_iter().filter_map(Subscription::into_fetch));
                    self.growth = Some(growth);
                }
                next = self.fetches.next() => if let Some(next) = next { break next } else { return Ok(None) },
            }
        };
        self.fetches.extend(subscription.into_fetch());
        self.returned_at = Some(Instant::now());
        fetched.map(Some)
    }
}

//! Reads a topic. The server pushes each batch as it commits, so nothing polls.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use logmill_proto::admin::PartitionInfo;
use logmill_proto::batch::Batch;
use logmill_proto::units::counted;
use logmill_proto::wire::{self, Reply, Request};
use logmill_proto::{Error, ErrorKind, Offset, PartitionId, Result, ShardId, TopicId};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::link::Link;
use crate::stream::{Stream, unexpected};
use crate::{Client, Record};

/// Shared by a consumer's partitions, within these bounds for each.
const FETCH_BYTES: usize = 8 << 20;
const PARTITION_FETCH_BYTES: Range<usize> = (16 << 10)..(512 << 10);

/// A subscription that lasts longer than this was accepted.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// A place in each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The first record.
    #[default]
    Earliest,
    /// The end, as it is when the consumer is made.
    Latest,
    /// This offset, or the end of a partition that is shorter.
    Offset(u64),
    /// The first record whose timestamp is at or after this, in milliseconds since 1970. Failing that, the end.
    Time(i64),
}

/// Which records to read. The default is all that a topic holds when the consumer is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumerOptions {
    from: Position,
    until: Option<Position>,
    partition: Option<u32>,
    follow: bool,
}

impl ConsumerOptions {
    /// Starts here.
    pub fn from(self, from: Position) -> Self {
        Self { from, ..self }
    }

    /// Stops before this.
    pub fn until(self, until: Position) -> Self {
        Self { until: Some(until), ..self }
    }

    /// Reads only this partition.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Waits for new records: for ever, or until the offset given to [`ConsumerOptions::until`].
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }
}

/// Gives each record once, in its partition's order, through lost connections, restarts and changes of leader.
pub struct Consumer {
    fetches: FuturesUnordered<BoxFuture<'static, (Subscription, Result<Fetched>)>>,
    shared: Arc<Shared>,
    returned_at: Option<Instant>,
}

struct Shared {
    link: Link,
    /// How long the caller has spent between calls. Nothing is read meanwhile, so that silence is no fault.
    time_away: Mutex<Duration>,
}

/// Consecutive records of one partition.
#[derive(Clone, Debug)]
pub struct Fetched {
    partition: u32,
    batches: Vec<Batch>,
    offsets: Range<Offset>,
}

impl Fetched {
    /// In order of offset.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let stored = self.batches.iter().flat_map(Batch::records).flatten();
        let wanted = stored.filter(|record| self.offsets.contains(&record.offset));
        wanted.map(|stored| Record { partition: self.partition, stored })
    }
}

impl Client {
    /// Fails with [`ErrorKind::NotFound`] if there is no such topic or partition.
    pub async fn consumer(&self, topic: &str, options: ConsumerOptions) -> Result<Consumer> {
        let topic = self.find_topic(topic).await?;
        let shared = Arc::new(Shared { link: Link::new(self.clone()), time_away: Mutex::default() });
        let chosen: Vec<_> =
            topic.partitions.iter().filter(|p| options.partition.is_none_or(|id| id == p.id)).collect();
        if let Some(missing) = options.partition.filter(|_| chosen.is_empty()) {
            return Err(no_such_partition(&topic.name, missing, topic.partitions.len()));
        }
        if let Position::Offset(offset) = options.from
            && let Some(end) = chosen.iter().map(|partition| partition.end_offset).max().filter(|end| *end < offset)
        {
            let problem = format!("offset {offset} is past the end of topic `{}`, which is {end}", topic.name);
            return Err(Error::new(ErrorKind::OutOfRange, problem).with_help("`logmill topic show` gives the offsets"));
        }
        let max_bytes =
            (FETCH_BYTES / chosen.len().max(1)).clamp(PARTITION_FETCH_BYTES.start, PARTITION_FETCH_BYTES.end);
        let id = TopicId(topic.id);
        let subscriptions: Vec<_> =
            chosen.into_iter().map(|info| Subscription::new(shared.clone(), id, *info, options, max_bytes)).collect();
        let subscriptions = try_join_all(subscriptions).await?.into_iter();
        Ok(Consumer {
            fetches: subscriptions.filter_map(Subscription::into_fetch).collect(),
            shared,
            returned_at: None,
        })
    }
}

pub(crate) fn no_such_partition(topic: &str, partition: u32, count: usize) -> Error {
    Error::new(ErrorKind::NotFound, format!("topic `{topic}` has no partition {partition}"))
        .with_help(format!("it has {}, numbered from 0", counted(count as u64, "partition")))
}

impl Consumer {
    /// The next records of any partition, or `None` once all have ended. Safe to cancel, and to call after an error.
    pub async fn next(&mut self) -> Result<Option<Fetched>> {
        *self.shared.time_away.lock() += self.returned_at.take().map(|at| at.elapsed()).unwrap_or_default();
        let Some((subscription, fetched)) = self.fetches.next().await else { return Ok(None) };
        self.fetches.extend(subscription.into_fetch());
        self.returned_at = Some(Instant::now());
        fetched.map(Some)
    }
}

struct Subscription {
    shared: Arc<Shared>,
    partition: PartitionId,
    shard: Option<ShardId>,
    unread: Range<Offset>,
    /// Records before this exist, so silence there is a fault.
    known_end: Offset,
    max_bytes: u32,
    stream: Option<Stream>,
}

impl Subscription {
    async fn new(
        shared: Arc<Shared>,
        topic: TopicId,
        info: PartitionInfo,
        options: ConsumerOptions,
        max_bytes: usize,
    ) -> Result<Self> {
        let (partition, end) = (PartitionId { topic, index: info.id }, info.end_offset);
        let shard = Some(ShardId(info.shard));
        let resolve = async |position| match position {
            Position::Earliest => Ok(info.start_offset),
            Position::Latest => Ok(end),
            Position::Offset(offset) => Ok(offset),
            Position::Time(time) => match shared.link.ask(shard, &Request::OffsetAt { partition, time }).await? {
                Reply::Offset(offset) => Ok(offset),
                other => Err(unexpected(&other)),
            },
        };
        let from = resolve(options.from).await?.min(end);
        let until = resolve(options.until.unwrap_or(Position::Offset(Offset::MAX))).await?;
        let unread = from..if options.follow { until } else { until.min(end) };
        Ok(Self { shared, partition, shard, unread, known_end: end, max_bytes: max_bytes as u32, stream: None })
    }

    fn into_fetch(mut self) -> Option<BoxFuture<'static, (Self, Result<Fetched>)>> {
        if self.unread.is_empty() {
            return None;
        }
        Some(Box::pin(async move {
            let fetched = self.fetch().await;
            (self, fetched)
        }))
    }

    async fn fetch(&mut self) -> Result<Fetched> {
        let (mut patience, mut time_away) = (self.shared.link.client.patience(), *self.shared.time_away.lock());
        loop {
            let reply = match self.stream.take() {
                None => patience.within(self.subscribe()).await.map(|stream| (stream, None)),
                Some(mut stream) if self.unread.start < self.known_end => {
                    patience.within(stream.receive()).await.map(|reply| (stream, Some(reply)))
                }
                Some(mut stream) => {
                    // A quiet topic is no fault. A dead connection is noticed by QUIC itself.
                    let (began, reply) = (Instant::now(), stream.receive().await);
                    if began.elapsed() > REFUSAL_TIME {
                        patience.note_progress();
                    }
                    reply.map(|reply| (stream, Some(reply)))
                }
            };
            match reply {
                Ok((stream, None)) => self.stream = Some(stream),
                Ok((stream, Some(Reply::Batches(batches)))) => {
                    batches.iter().try_for_each(Batch::check_readable)?;
                    let offsets = self.unread.clone();
                    self.unread.start = batches.last().map_or(offsets.start, Batch::end_offset);
                    self.stream = Some(stream);
                    return Ok(Fetched { partition: self.partition.index, batches, offsets });
                }
                Ok((_, Some(other))) => return Err(unexpected(&other)),
                Err(error) => {
                    let before = std::mem::replace(&mut time_away, *self.shared.time_away.lock());
                    patience.extend(time_away - before);
                    self.shared.link.after_failure(&mut patience, error).await?;
                }
            }
        }
    }

    async fn subscribe(&self) -> Result<Stream> {
        let (partition, from, until) = (self.partition, self.unread.start, Some(self.unread.end));
        let request = Request::Subscribe { partition, from, until, max_bytes: self.max_bytes };
        let mut stream = self.shared.link.open(self.shard).await?;
        stream.send(wire::encode_frame(&request).into()).await?;
        Ok(stream)
    }
}

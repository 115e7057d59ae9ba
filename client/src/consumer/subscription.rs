//! One partition of a consumer: a stream on which its leader pushes batches, opened again whenever it breaks.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use logmill_types::admin::{PartitionInfo, TopicInfo};
use logmill_types::batch::Batch;
use logmill_types::{ErrorKind, Offset, PartitionId, Result, ShardId, TopicId};
use logmill_wire::{Reply, Request};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::link::Link;
use crate::stream::{Stream, unexpected};
use crate::{Client, ConsumerOptions, Fetched, Position};

/// The fetch size that a consumer's partitions share. Each one's share stays within `PARTITION_FETCH_BYTES`.
const FETCH_BYTES: u32 = 8 << 20;
const PARTITION_FETCH_BYTES: Range<u32> = (16 << 10)..(512 << 10);

/// A subscription that stays open longer than this is taken as accepted, which counts as progress.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Shared {
    pub link: Link,
    /// The time that the caller has spent between calls. Nothing is read then, so it does not count towards a timeout.
    pub time_away: Mutex<Duration>,
}

impl Shared {
    pub fn new(client: &Client) -> Arc<Self> {
        Arc::new(Self { link: Link::new(client.clone()), time_away: Mutex::default() })
    }
}

pub(crate) struct Subscription {
    shared: Arc<Shared>,
    topic: Arc<str>,
    pub partition: PartitionId,
    shard: Option<ShardId>,
    pub unread: Range<Offset>,
    /// Records before this offset are known to exist, so a wait for them can time out.
    known_end: Offset,
    /// Whether to skip ahead if retention moves the partition's start. This holds only until the first read.
    wants_earliest: bool,
    max_bytes: u32,
    stream: Option<Stream>,
}

impl Subscription {
    pub async fn new(
        shared: Arc<Shared>,
        topic: &TopicInfo,
        info: &PartitionInfo,
        options: ConsumerOptions,
    ) -> Result<Self> {
        let resolve = |position: Position| position.resolve(&shared.link, topic.id, info);
        let from = resolve(options.from).await?.clamp(info.start_offset, info.end_offset);
        let (until, end) =
            (resolve(options.until.unwrap_or(Position::Offset(Offset::MAX))).await?, resolve(Position::Latest).await?);
        Ok(Self {
            topic: topic.name.as_str().into(),
            partition: PartitionId { topic: TopicId(topic.id), index: info.id },
            shard: Some(ShardId(info.shard)),
            unread: from..if options.follow { until } else { until.min(end) },
            known_end: end,
            wants_earliest: from == info.start_offset,
            max_bytes: PARTITION_FETCH_BYTES.end,
            stream: None,
            shared,
        })
    }

    /// Limits the fetch size to this partition's share, as one of `count` partitions.
    pub fn among(self, count: usize) -> Self {
        let max_bytes = (FETCH_BYTES / count as u32).clamp(PARTITION_FETCH_BYTES.start, PARTITION_FETCH_BYTES.end);
        Self { max_bytes, ..self }
    }

    pub fn into_fetch(mut self) -> Option<BoxFuture<'static, (Self, Result<Fetched>)>> {
        if self.unread.is_empty() {
            return None;
        }
        Some(Box::pin(async move {
            let fetched = self.fetch().await;
            (self, fetched)
        }))
    }

    async fn fetch(&mut self) -> Result<Fetched> {
        let (mut retry_policy, mut time_away) = (self.shared.link.client.retry_policy(), *self.shared.time_away.lock());
        loop {
            let reply = match self.stream.take() {
                None => retry_policy.within(self.subscribe()).await.map(|stream| (stream, None)),
                Some(mut stream) if self.unread.start < self.known_end => {
                    retry_policy.within(stream.receive()).await.map(|reply| (stream, Some(reply)))
                }
                Some(mut stream) => {
                    // A quiet topic is not an error, so wait without a timeout. QUIC detects a dead connection.
                    let (began, reply) = (Instant::now(), stream.receive().await);
                    if began.elapsed() > REFUSAL_TIME {
                        retry_policy.note_progress();
                    }
                    reply.map(|reply| (stream, Some(reply)))
                }
            };
            match reply {
                Ok((stream, None)) => self.stream = Some(stream),
                Ok((stream, Some(Reply::Batches(batches)))) => {
                    batches.iter().try_for_each(Batch::check_readable)?;
                    let end = batches.last().map_or(self.unread.start, Batch::end_offset).min(self.unread.end);
                    (self.stream, self.wants_earliest) = (Some(stream), false);
                    return Ok(self.advance(end, batches));
                }
                Err(error) if error.kind() == ErrorKind::OutOfRange && self.wants_earliest => {
                    let topic = self.shared.link.client.find_topic(&self.topic).await?;
                    let start = topic.partitions.get(self.partition.index as usize).map(|info| info.start_offset);
                    let start = start.filter(|start| *start > self.unread.start).ok_or(error)?.min(self.unread.end);
                    return Ok(self.advance(start, Vec::new()));
                }
                Ok((_, Some(other))) => return Err(unexpected(&other)),
                Err(error) => {
                    let before = std::mem::replace(&mut time_away, *self.shared.time_away.lock());
                    retry_policy.extend(time_away - before);
                    self.shared.link.after_failure(&mut retry_policy, error).await?;
                }
            }
        }
    }

    /// Marks the offsets before `end` as read, and returns them with their batches.
    fn advance(&mut self, end: Offset, batches: Vec<Batch>) -> Fetched {
        let offsets = std::mem::replace(&mut self.unread.start, end)..end;
        Fetched { topic: self.topic.clone(), partition: self.partition, batches, offsets }
    }

    async fn subscribe(&self) -> Result<Stream> {
        let (partition, from, until) = (self.partition, self.unread.start, Some(self.unread.end));
        let request = Request::Subscribe { partition, from, until, max_bytes: self.max_bytes };
        let mut stream = self.shared.link.open(self.shard).await?;
        stream.send(logmill_wire::encode_frame(&request).into()).await?;
        Ok(stream)
    }
}

//! A consumer that shares its topics with the other members of a group, and commits its offsets to the cluster.

mod membership;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use logmill_types::admin::TopicInfo;
use logmill_types::groups::{Commit, CommitScope, GroupOffset, Membership};
use logmill_types::{Error, ErrorCode, ErrorKind, Offset, PartitionId, Result, TopicId};
use logmill_wire::{Coordination, Reply};
use tokio::time::sleep;

use self::membership::Tenure;
use crate::consumer::subscription::{Shared, Subscription};
use crate::destination::Held;
use crate::link::Link;
use crate::stream::unexpected;
use crate::{Client, Consumer, ConsumerOptions, Fetched, NewRecord, Position, Record};

/// One commit is one request and one log entry.
const MAX_OUTPUT_BYTES: usize = 12 << 20;

/// One member of a consumer group. Kafka's consumers can be in the same group, if they offer the `range` assignor.
///
/// [`commit`](Self::commit) stores how far it has read. Records given to [`output`](Self::output) are written in the
/// same log entry, so each input has its effect exactly once, whatever fails:
///
/// ```no_run
/// use logmill_client::{Client, ConsumerOptions, ErrorKind, NewRecord};
///
/// # async fn example(client: Client) -> logmill_client::Result<()> {
/// let mut consumer = client.group_consumer("shouting", &["words"], ConsumerOptions::default().follow()).await?;
/// while let Some(fetched) = consumer.next().await? {
///     for record in fetched.records() {
///         let loud = record.value().unwrap_or_default().to_ascii_uppercase();
///         consumer.output("loud-words", NewRecord::new(&loud)).await?;
///     }
///     match consumer.commit().await {
///         // Nothing was written, and those records will be read again, here or by another member.
///         Err(error) if error.kind() == ErrorKind::Fenced => {}
///         committed => committed?,
///     }
/// }
/// # Ok(())
/// # }
/// ```
///
/// Partitions are reassigned only inside [`next`](Self::next). Records that are uncommitted by then are read again, and
/// the next commit with output is refused. A rebalance waits up to five minutes for a member to call `next`.
pub struct GroupConsumer {
    shared: Arc<Shared>,
    group: String,
    /// The topics' metadata at the time the consumer was created.
    topics: Vec<TopicInfo>,
    options: ConsumerOptions,
    member: String,
    tenure: Option<Tenure>,
    reading: Option<Reading>,
    output: Held,
    /// Whether records have been returned since the last commit.
    has_uncommitted: bool,
    /// Whether uncommitted records are being read again. If so, output derived from them must not be committed.
    has_rewound: bool,
}

/// The assigned partitions, and the consumer's progress in each since their committed offsets.
struct Reading {
    consumer: Option<Consumer>,
    places: BTreeMap<PartitionId, Place>,
}

struct Place {
    committed: Option<i64>,
    next: Offset,
}

impl Client {
    /// Creates a group member, which joins at the first [`GroupConsumer::next`]. `options` say where to start in a
    /// partition without a committed offset, and whether to stop at the topics' current ends.
    pub async fn group_consumer(
        &self,
        group: &str,
        topics: &[&str],
        options: ConsumerOptions,
    ) -> Result<GroupConsumer> {
        if options.partition.is_some() {
            return Err(Error::invalid("a group chooses its members' partitions").with_help("leave out the partition"));
        }
        let mut found = Vec::new();
        for topic in topics {
            found.push(self.find_topic(topic).await?);
        }
        Ok(GroupConsumer {
            shared: Shared::new(self),
            group: group.to_owned(),
            topics: found,
            options,
            member: String::new(),
            tenure: None,
            reading: None,
            output: Held::default(),
            has_uncommitted: false,
            has_rewound: false,
        })
    }
}

impl GroupConsumer {
    /// The next records of any of its partitions, or `None` once they have ended. Safe to cancel, and to call after an
    /// error. If records are deleted while it is reading up to them, it fails once with [`ErrorKind::OutOfRange`].
    pub async fn next(&mut self) -> Result<Option<Fetched>> {
        loop {
            let Some(ending) = self.tenure.as_ref().map(|tenure| tenure.ending.clone()).filter(|it| !it.is_cancelled())
            else {
                self.drop_progress();
                let topics: Vec<_> = self.topics.iter().map(|topic| topic.name.clone()).collect();
                self.tenure = Some(membership::join(&self.shared, &self.group, &topics, &mut self.member).await?);
                continue;
            };
            let Some(Reading { consumer: Some(consumer), places }) = &mut self.reading else {
                ending.run_until_cancelled(self.open()).await.transpose()?;
                continue;
            };
            let fetched = ending.run_until_cancelled(consumer.next_or_gap()).await.transpose();
            if fetched.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfRange) {
                self.reading.iter_mut().for_each(|reading| reading.consumer = None);
                return fetched.map(|_| None);
            }
            match fetched? {
                Some(Some(fetched)) => {
                    places.entry(fetched.partition).and_modify(|place| place.next = fetched.offsets.end);
                    if !fetched.is_empty() {
                        self.has_uncommitted = true;
                        return Ok(Some(fetched));
                    }
                }
                Some(None) if !self.options.follow || !places.is_empty() => return Ok(None),
                // This member has no partitions, so wait for the next rebalance.
                _ => ending.cancelled().await,
            }
        }
    }

    /// Subscribes to the assigned partitions, from the consumer's own positions or else from the group's offsets.
    async fn open(&mut self) -> Result<()> {
        let mut assigned = BTreeMap::new();
        for (name, indexes) in self.tenure.iter().flat_map(|tenure| &tenure.assignment) {
            let topic = Arc::new(self.shared.link.client.find_topic(name).await?);
            let known = indexes.iter().filter(|index| **index < topic.partitions.len() as u32);
            assigned
                .extend(known.map(|index| (PartitionId { topic: TopicId(topic.id), index: *index }, topic.clone())));
        }
        let offsets = settled_offsets(&self.shared.link, &self.group, |id| assigned.contains_key(id)).await?;
        let (mut places, mut subscriptions) = (BTreeMap::new(), Vec::new());
        for (id, topic) in assigned {
            let (info, own) =
                (&topic.partitions[id.index as usize], self.reading.as_ref().and_then(|it| it.places.get(&id)));
            let committed = own.map_or(offsets.get(&id).map(|at| at.offset), |own| own.committed);
            let first = self.topics.iter().find(|first| first.id == topic.id);
            let first = first.and_then(|first| first.partitions.get(id.index as usize));
            let at_first = async |position: Position| match first {
                Some(first) => position.resolve(&self.shared.link, topic.id, first).await,
                None => Ok(0),
            };
            let from = match own.map(|own| own.next).or(committed.and_then(|offset| offset.try_into().ok())) {
                Some(offset) => offset,
                None => at_first(self.options.from).await?,
            };
            let mut subscription =
                Subscription::new(self.shared.clone(), &topic, info, self.options.from(Position::Offset(from))).await?;
            if !self.options.follow {
                subscription.unread.end = subscription.unread.end.min(at_first(Position::Latest).await?);
            }
            places.insert(id, Place { committed, next: subscription.unread.start });
            subscriptions.push(subscription);
        }
        self.reading = Some(Reading { consumer: Some(Consumer::new(self.shared.clone(), subscriptions)), places });
        Ok(())
    }

    /// Returns to the group's committed offsets and drops the buffered output. Call it after aborting a transaction
    /// that held results of the records read.
    pub fn rewind(&mut self) {
        self.drop_progress();
        self.has_rewound = false;
    }

    fn drop_progress(&mut self) {
        self.has_rewound |= std::mem::take(&mut self.has_uncommitted);
        self.reading = None;
        self.output.take();
    }

    /// Treats a record of `fetched`, and all after it in its partition, as not yet read.
    pub fn put_back(&mut self, fetched: &Fetched, record: &Record<'_>) {
        if let Some(Reading { consumer, places }) = &mut self.reading
            && let Some(place) = places.get_mut(&fetched.partition)
        {
            (place.next, *consumer) = (place.next.min(record.offset()), None);
        }
    }

    /// Buffers a record until the next [`GroupConsumer::commit`]. One commit can hold up to 12 MiB of records.
    pub async fn output(&mut self, topic: &str, record: NewRecord<'_>) -> Result<()> {
        self.output.push(&self.shared.link.client, topic, &record, MAX_OUTPUT_BYTES).await
    }

    /// Atomically commits the buffered output and the offsets after everything that [`GroupConsumer::next`] returned.
    ///
    /// [`ErrorKind::Fenced`] means that the partitions went to another member and nothing was stored. After any error
    /// the consumer resumes from the group's offsets, so no output is lost or repeated.
    pub async fn commit(&mut self) -> Result<()> {
        let held = self.output.take().into_iter();
        let batches: Vec<_> =
            held.flat_map(|((id, _), all)| all.into_iter().map(move |it| (id, it.finish(None)))).collect();
        let previous = self.moved().map(|(_, place)| place.committed).collect();
        // The previous offsets are checked even without output, so that a delayed duplicate cannot move them back.
        let sent = self.send_offsets(CommitScope::Records { previous, batches }).await;
        sent.map(|suspended| self.note_committed(suspended)).inspect_err(|_| self.rewind())
    }

    pub(crate) fn has_moved(&self) -> bool {
        self.moved().next().is_some()
    }

    fn moved(&self) -> impl Iterator<Item = (&PartitionId, &Place)> {
        let places = self.reading.iter().flat_map(|reading| &reading.places);
        places.filter(|(_, place)| place.committed != Some(place.next as i64))
    }

    /// Sends the offsets. The consumer stays rewound, even on cancellation, unless the result goes to `note_committed`.
    pub(crate) async fn send_offsets(&mut self, scope: CommitScope) -> Result<Suspended> {
        let has_output = matches!(&scope, CommitScope::Records { batches, .. } if !batches.is_empty());
        if self.has_rewound && (has_output || matches!(scope, CommitScope::Transaction { .. })) {
            return Err(ErrorCode::StaleGeneration.into());
        }
        if self.output.bytes > 0 {
            return Err(Error::invalid("a consumer that holds output cannot commit in a transaction")
                .with_help("give those records to the transaction's producer"));
        }
        let offsets: Vec<_> = self.moved().map(|(id, place)| (*id, GroupOffset::at(place.next))).collect();
        let suspended = Suspended(self.reading.take());
        self.drop_progress();
        if offsets.is_empty() && !has_output {
            return Ok(suspended);
        }
        let by = self.tenure.as_ref().map_or_else(|| Membership::outsider(&self.group), |tenure| tenure.by.clone());
        let committed = self.shared.link.coordinate(Coordination::Commit(Commit { by, offsets, scope })).await;
        if committed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Fenced) {
            self.tenure.iter().for_each(|tenure| tenure.ending.cancel());
        }
        committed.map(|_| suspended)
    }

    pub(crate) fn note_committed(&mut self, Suspended(reading): Suspended) {
        (self.reading, self.has_rewound) = (reading, false);
        let places = self.reading.iter_mut().flat_map(|reading| reading.places.values_mut());
        places.for_each(|place| place.committed = Some(place.next as i64));
    }

    /// Leaves the group without committing. The others get its partitions at once, rather than after ten seconds.
    pub async fn leave(self) -> Result<()> {
        let by = Membership { member: self.member, ..Membership::outsider(&self.group) };
        match self.shared.link.coordinate(Coordination::Leave(by)).await {
            Err(error) if error.kind() != ErrorKind::Fenced => Err(error),
            _ => Ok(()),
        }
    }
}

/// A consumer's read progress, set aside while the outcome of its commit is unknown.
pub(crate) struct Suspended(Option<Reading>);

/// Fetches the group's offsets, waiting until no open transaction can change those of the `wanted` partitions.
async fn settled_offsets(
    link: &Link,
    group: &str,
    wanted: impl Fn(&PartitionId) -> bool,
) -> Result<BTreeMap<PartitionId, GroupOffset>> {
    loop {
        match link.coordinate(Coordination::Offsets { group: group.to_owned() }).await? {
            Reply::GroupOffsets(offsets) if offsets.unsettled.iter().any(&wanted) => {
                sleep(Duration::from_millis(50)).await
            }
            Reply::GroupOffsets(offsets) => return Ok(offsets.committed.into_iter().collect()),
            other => return Err(unexpected(&other)),
        }
    }
}

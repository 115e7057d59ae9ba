//! Makes the outgoing job's topic hold the incoming job's rows, by writing only those that differ.
//!
//! Keys are compared by their digests. If those do not fit in memory, the topics are read once for each part of them.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use logmill_proto::batch::{Batch, NewRecord, RecordRef};
use logmill_proto::catalog::{Job, Topic};
use logmill_proto::engine::Broker;
use logmill_proto::migration::Router;
use logmill_proto::operation::Rows;
use logmill_proto::partitioner::partition_for;
use logmill_proto::step::Output;
use logmill_proto::{Error, Offset, Result};

use super::deputy::{Deputy, STEP_BYTES};
use super::records::{Gathered, TopicReader};
use super::stages::Attempt;

type Digest = u128;
/// A partition and an offset.
type Place = (u32, Offset);

/// What a key takes, with its share of a table that has just grown.
const KEY_BYTES: usize = 256;

fn digest(bytes: &[u8]) -> Digest {
    let hash = blake3::hash(bytes);
    Digest::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

/// A key's last record in one topic: where it is, and its value unless it deletes.
type Last = Option<(Place, Option<Digest>)>;

/// For one part of the keys, the last records of the outgoing topic to delete, and those of the incoming one to copy.
#[derive(Default)]
struct Differences {
    gone: HashSet<Place>,
    changed: HashSet<Place>,
}

struct Comparison<'a> {
    attempt: &'a Attempt<'a>,
    topic: &'a Topic,
    /// The outgoing job's and the incoming one's.
    readers: [TopicReader<'a>; 2],
    /// `None` for a table's topic, which others write too.
    router: Option<Arc<dyn Router>>,
    /// The digests that are yet to be compared.
    parts: Vec<RangeInclusive<Digest>>,
}

impl<'a> Comparison<'a> {
    /// `None` if the rows stay.
    async fn new(attempt: &'a Attempt<'a>, incoming: &Job, rows: &Rows) -> Result<Option<Self>> {
        let Attempt { service, catalog, job, .. } = attempt;
        let router = match rows {
            Rows::Stay => return Ok(None),
            Rows::Follow { routing, .. } => Some(service.migrator(&incoming.program)?.router(routing)?),
            Rows::AreShared => None,
        };
        let (topic, theirs) = (catalog.topic(&job.output_topic)?, catalog.topic(&incoming.output_topic)?);
        let readers = [TopicReader::new(service, topic, None).await?, TopicReader::new(service, theirs, None).await?];
        Ok(Some(Self { attempt, topic, readers, router, parts: vec![0..=Digest::MAX] }))
    }

    /// Where each record belongs in the outgoing topic.
    fn partitions(&self, records: &[RecordRef<'_>]) -> Result<Vec<u32>> {
        let keys: Vec<_> = records.iter().map(|record| record.key.unwrap_or_default()).collect();
        let (count, lanes) = (self.topic.partition_count(), self.attempt.job.lanes());
        let Some(router) = &self.router else { return Ok(keys.iter().map(|key| partition_for(key, count)).collect()) };
        Ok(router.hashes(&keys, &self.attempt.catalog.registry)?.into_iter().map(|hash| hash % lanes % count).collect())
    }

    /// Compares as much of `part` as fits, and leaves the rest for later.
    async fn compare(&mut self, part: &mut RangeInclusive<Digest>) -> Result<Differences> {
        let max_keys = (self.attempt.service.limits.compaction_bytes / KEY_BYTES).max(16);
        let mut keys = HashMap::<(Digest, u32), [Last; 2]>::new();
        for (side, mut reader) in self.readers.clone().into_iter().enumerate() {
            while let Some(stretch) = reader.next().await? {
                let mut records = stretch.records()?;
                records.retain(|record| record.key.is_some_and(|key| part.contains(&digest(key))));
                let homes = if side == 0 { vec![stretch.partition; records.len()] } else { self.partitions(&records)? };
                for (record, home) in records.iter().zip(homes) {
                    let last = ((stretch.partition, record.offset), record.value.map(digest));
                    keys.entry((digest(record.key.unwrap_or_default()), home)).or_default()[side] = Some(last);
                }
                while keys.len() > max_keys && part.start() < part.end() {
                    let middle = part.start().midpoint(*part.end());
                    self.parts.push(middle + 1..=*part.end());
                    *part = *part.start()..=middle;
                    keys.retain(|(key, _), _| *key <= middle);
                }
            }
        }
        let mut found = Differences::default();
        for lasts in keys.into_values() {
            match lasts {
                [own, Some((place, value @ Some(_)))] if own.and_then(|(_, own)| own) != value => {
                    _ = found.changed.insert(place)
                }
                [Some((place, Some(_))), Some((_, None))] => _ = found.gone.insert(place),
                [Some((place, Some(_))), None] if self.router.is_some() => _ = found.gone.insert(place),
                _ => {}
            }
        }
        Ok(found)
    }

    /// Deletes the outgoing topic's keys at `places`, or with `copies` writes the incoming one's records there.
    async fn write(&self, places: &HashSet<Place>, copies: bool, deputy: &mut Deputy<'_>) -> Result<()> {
        let (mut reader, mut gathered) = (self.readers[usize::from(copies)].clone(), Gathered::default());
        let mut left = places.len();
        while left > 0 {
            let stretch = reader.next().await?.ok_or_else(|| Error::unavailable("a topic lost records meanwhile"))?;
            let mut records = stretch.records()?;
            records.retain(|record| places.contains(&(stretch.partition, record.offset)));
            let homes = if copies { self.partitions(&records)? } else { vec![stretch.partition; records.len()] };
            for (RecordRef { key, value, .. }, home) in records.iter().zip(homes) {
                let (timestamp, value) = (self.attempt.service.now(), value.filter(|_| copies));
                gathered.push(home, &NewRecord { timestamp, key: *key, value, headers: &[] });
            }
            left -= records.len();
            deputy.step.summary.counts.written += records.len() as u64;
            if gathered.bytes >= STEP_BYTES || left == 0 {
                deputy.step.outputs =
                    gathered.take().into_iter().map(|(home, batch)| output(self.topic, home, batch)).collect();
                deputy.commit().await?;
            }
        }
        Ok(())
    }
}

pub(super) fn output(topic: &Topic, partition: u32, batch: Batch) -> Output {
    let index = partition % topic.partition_count();
    Output { partition: topic.partition(index), shard: topic.placement[index as usize], batch }
}

impl Attempt<'_> {
    pub async fn rows_differ(&self, incoming: &Job, rows: &Rows) -> Result<bool> {
        let Some(mut comparison) = Comparison::new(self, incoming, rows).await? else { return Ok(false) };
        while let Some(mut part) = comparison.parts.pop() {
            let Differences { gone, changed } = comparison.compare(&mut part).await?;
            if !gone.is_empty() || !changed.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// After an interruption it finds what still differs.
    pub async fn mend(&self, incoming: &Job, rows: &Rows) -> Result<()> {
        // All goes through one task, so that once it is fenced and its outbox is empty, nothing else is on its way.
        let mut deputy = Deputy::start(self.service, &self.job, self.job.owners[0]).await?;
        let tasks = self.await_output(&self.job).await?;
        deputy.step.summary = tasks.get(&deputy.shard).map(|task| task.progress.summary.clone()).unwrap_or_default();
        let Some(mut comparison) = Comparison::new(self, incoming, rows).await? else { return Ok(()) };

        // A row whose key is now spelt in another way is deleted before it is written.
        let mut put_off = Vec::new();
        while let Some(mut part) = comparison.parts.pop() {
            let Differences { gone, changed } = comparison.compare(&mut part).await?;
            comparison.write(&gone, false, &mut deputy).await?;
            if comparison.parts.is_empty() {
                comparison.write(&changed, true, &mut deputy).await?;
            } else if !changed.is_empty() {
                put_off.push(part);
            }
        }
        comparison.parts = put_off;
        while let Some(mut part) = comparison.parts.pop() {
            let changed = comparison.compare(&mut part).await?.changed;
            comparison.write(&changed, true, &mut deputy).await?;
        }
        Ok(())
    }
}

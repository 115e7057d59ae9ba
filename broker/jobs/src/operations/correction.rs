//! Makes the outgoing job's topic hold the incoming job's rows, by writing only those that differ.
//!
//! The incoming job keeps running and its new rows are forwarded, so the output does not pause. A single writer
//! forwards and corrects. It skips the correction of a row that it has forwarded, since the forwarded row is newer.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use logmill_catalog::operation::{Correction, Rows};
use logmill_catalog::{Job, Topic};
use logmill_types::batch::{Batch, NewRecord, RecordRef};
use logmill_types::spill::Sorted;
use logmill_types::step::{InputProgress, Output};
use logmill_types::{Error, Offset, PartitionId, Result};
use tokio::sync::Mutex;

use super::Attempt;
use super::differences::{Digest, Placement, Side, place, row_id};
use super::records::{BatchCollector, TopicReader};
use super::step_writer::{STEP_BYTES, StepWriter};

/// The memory per forwarded row id, including the overhead of a hash table that has just grown.
const ROW_ID_BYTES: usize = 64;
const FORWARDING_PAUSE: Duration = Duration::from_millis(20);

pub(super) fn output(topic: &Topic, partition: u32, batch: Batch) -> Output {
    let index = partition % topic.partition_count();
    Output { partition: topic.partition(index), shard: topic.placement[index as usize], batch }
}

struct Writer<'a> {
    attempt: &'a Attempt<'a>,
    step_writer: StepWriter<'a>,
    /// Pairs of the incoming and the outgoing job's topics, for the output, the late records and the rejected records.
    topics: Vec<[&'a Topic; 2]>,
    placement: Placement,
    /// How far each of the incoming job's partitions has been forwarded. The steps store this with their records.
    positions: BTreeMap<PartitionId, Offset>,
    /// The ids of the rows forwarded so far, or `None` once no correction is left to write.
    forwarded: Option<HashSet<Digest>>,
    /// Whether forwarding must wait until the obsolete rows have been deleted.
    waits_for_deletes: bool,
}

impl<'a> Writer<'a> {
    /// Returns `None` if the takeover writes no rows.
    async fn start(attempt: &'a Attempt<'a>, incoming: &Job, correction: &Correction) -> Result<Option<Self>> {
        let Attempt { service, catalog, job, .. } = attempt;
        let (router, waits_for_deletes) = match &correction.takeover.rows {
            Rows::Stay | Rows::AreEqual | Rows::AreReplaced => return Ok(None),
            Rows::Follow { routing, respells_keys, .. } => {
                (Some(service.engines.get(&incoming.program)?.router(routing)?), *respells_keys)
            }
            Rows::AreShared => (None, false),
        };
        // All writes go through one task, so once it is fenced and its outbox is empty, no earlier write is in flight.
        let mut step_writer = StepWriter::start(service, job, job.owners[0]).await?;
        let progress = attempt.await_output(job).await?.remove(&step_writer.shard).map(|task| task.progress);
        let progress = progress.unwrap_or_default();
        step_writer.step.summary = progress.summary;

        let (mut topics, mut positions) = (Vec::new(), BTreeMap::new());
        for ((from, to), ends) in incoming.topics_written().iter().zip(&job.topics_written()).zip(&correction.ends) {
            let [from, _] = *topics.push_mut([&**catalog.topic(from)?, &**catalog.topic(to)?]);
            for ((id, _), bounds) in from.partitions().zip(service.reader.bounds(from).await?) {
                let at_cut = ends.get(id.index as usize).copied().unwrap_or(bounds.stable);
                positions.insert(id, progress.inputs.get(&id).map_or(at_cut, |stored| stored.position));
            }
        }
        let (registry, partitions) = (catalog.registry.clone(), topics[0][1].partition_count());
        let placement = Placement { router, registry, key_groups: job.key_groups(), partitions };
        Ok(Some(Self { attempt, step_writer, topics, placement, positions, forwarded: None, waits_for_deletes }))
    }

    fn positions_in(&self, topic: &Topic) -> Vec<Offset> {
        topic.partitions().map(|(id, _)| self.positions[&id]).collect()
    }

    fn may_forward(&self) -> bool {
        let most = self.attempt.service.sort_bytes / ROW_ID_BYTES;
        self.forwarded.as_ref().is_none_or(|rows| !self.waits_for_deletes && rows.len() < most)
    }

    async fn commit(&mut self, topic: &Topic, collector: &mut BatchCollector) -> Result<()> {
        self.step_writer.step.outputs =
            collector.take().into_iter().map(|(at, batch)| output(topic, at, batch)).collect();
        self.step_writer.commit().await
    }

    /// Copies what the incoming job has written since the last call. Returns how many bytes that was.
    async fn forward(&mut self) -> Result<usize> {
        let mut bytes = 0;
        for (number, [from, to]) in self.topics.clone().into_iter().enumerate() {
            let mut reader = TopicReader::after(&*self.attempt.service.reader, from, &self.positions_in(from)).await?;
            let mut collector = BatchCollector::default();
            while self.may_forward()
                && let Some(chunk) = reader.next().await?
            {
                let (records, is_output) = (chunk.records()?, number == 0);
                let homes = match is_output {
                    true => self.placement.partitions(&records)?,
                    false => vec![chunk.partition; records.len()],
                };
                for (record, home) in records.iter().zip(homes) {
                    let headers: Vec<_> = record.headers().flatten().collect();
                    let (timestamp, key, value) = (record.timestamp, record.key, record.value);
                    collector.push(home, &NewRecord { timestamp, key, value, headers: &headers });
                    if let Some(rows) = self.forwarded.as_mut().filter(|_| is_output) {
                        rows.insert(row_id(home, record));
                    }
                }
                let (id, end) = (from.partition(chunk.partition), chunk.end());
                self.positions.insert(id, end);
                self.step_writer.step.inputs.push((id, InputProgress::starting_at(end)));
                if collector.bytes >= STEP_BYTES {
                    bytes += collector.bytes;
                    self.commit(to, &mut collector).await?;
                }
            }
            if !self.step_writer.step.inputs.is_empty() {
                bytes += collector.bytes;
                self.commit(to, &mut collector).await?;
            }
        }
        Ok(bytes)
    }

    /// Deletes the outgoing side's records, or copies the incoming side's.
    async fn correct(&mut self, side: Side, partition: u32, records: &[RecordRef<'_>]) -> Result<()> {
        let (mut collector, timestamp) = (BatchCollector::default(), self.attempt.service.cluster.now());
        let homes = match side {
            Side::Outgoing => vec![partition; records.len()],
            Side::Incoming => self.placement.partitions(records)?,
        };
        for (record, home) in records.iter().zip(homes) {
            if self.forwarded.as_ref().is_none_or(|rows| !rows.contains(&row_id(home, record))) {
                let value = record.value.filter(|_| side == Side::Incoming);
                collector.push(home, &NewRecord { timestamp, key: record.key, value, headers: &[] });
            }
        }
        self.step_writer.step.summary.counts.written += records.len() as u64;
        self.commit(self.topics[0][1], &mut collector).await
    }
}

/// Writes the corrections for the entries of `places` that belong to `side`.
async fn correct_side(
    writer: &Mutex<Writer<'_>>,
    side: Side,
    mut reader: TopicReader<'_>,
    places: &mut Sorted,
) -> Result<()> {
    while places.peek().is_some_and(|next| next[0] == side as u8) {
        let chunk = reader.next().await?.ok_or_else(|| Error::unavailable("a topic lost records meanwhile"))?;
        let mut chosen = Vec::new();
        for record in chunk.records()? {
            if places.peek() == Some(&place(side, chunk.partition, record.offset)) {
                places.take()?;
                chosen.push(record);
            }
        }
        if !chosen.is_empty() {
            writer.lock().await.correct(side, chunk.partition, &chosen).await?;
        }
    }
    Ok(())
}

impl Attempt<'_> {
    /// Writes the rows that differ. After an interruption, it compares the topics again to find what is left.
    pub async fn correct_rows(&self, incoming: &Job, correction: &Correction) -> Result<()> {
        let Some(mut writer) = Writer::start(self, incoming, correction).await? else { return Ok(()) };
        let ([theirs, own], placement) = (writer.topics[0], writer.placement.clone());
        let sides = [
            TopicReader::new(&*self.service.reader, own, None).await?,
            TopicReader::new(&*self.service.reader, theirs, Some(&writer.positions_in(theirs))).await?,
        ];
        writer.forwarded = Some(HashSet::new());
        let writer = Mutex::new(writer);
        let correcting = async {
            let mut places = self.service.differences(sides.clone(), &placement).await?;
            let [outgoing, incoming] = sides;
            correct_side(&writer, Side::Outgoing, outgoing, &mut places).await?;
            writer.lock().await.waits_for_deletes = false;
            correct_side(&writer, Side::Incoming, incoming, &mut places).await?;
            writer.lock().await.forwarded = None;
            Ok(())
        };
        // Forwarding ends once little is left, or once it has stopped gaining on the incoming job.
        let forwarding = async {
            let mut before = usize::MAX;
            loop {
                let mut writer = writer.lock().await;
                let (is_corrected, bytes) = (writer.forwarded.is_none(), writer.forward().await?);
                drop(writer);
                if !is_corrected {
                    tokio::time::sleep(FORWARDING_PAUSE).await;
                } else if bytes < STEP_BYTES || bytes >= std::mem::replace(&mut before, bytes) {
                    return Ok(());
                }
            }
        };
        tokio::try_join!(biased; correcting, forwarding).map(drop)
    }

    /// Forwards all that is left, once the incoming job is frozen.
    pub async fn forward_rest(&self, incoming: &Job, correction: &Correction) -> Result<()> {
        let Some(mut writer) = Writer::start(self, incoming, correction).await? else { return Ok(()) };
        self.await_output(incoming).await?;
        writer.forward().await.map(drop)
    }
}

//! Makes the outgoing job's topic hold the incoming job's rows, by writing only those that differ.
//!
//! The incoming job runs meanwhile, and what it writes is forwarded, so the output does not pause. One writer does
//! both. It leaves out the correction of a row that it has forwarded, since that row is newer.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use logmill_proto::batch::{Batch, NewRecord, RecordRef};
use logmill_proto::catalog::{Job, Topic};
use logmill_proto::engine::Broker;
use logmill_proto::operation::{Mending, Rows};
use logmill_proto::spill::Sorted;
use logmill_proto::step::{InputProgress, Output};
use logmill_proto::{Error, Offset, PartitionId, Result};
use tokio::sync::Mutex;

use super::deputy::{Deputy, STEP_BYTES};
use super::differences::{Digest, Placement, Side, place, row_id};
use super::records::{Gathered, TopicReader};
use super::stages::Attempt;

/// What the id of a forwarded row takes, with its share of a table that has just grown.
const ROW_ID_BYTES: usize = 64;
const FORWARDING_PAUSE: Duration = Duration::from_millis(20);

pub(super) fn output(topic: &Topic, partition: u32, batch: Batch) -> Output {
    let index = partition % topic.partition_count();
    Output { partition: topic.partition(index), shard: topic.placement[index as usize], batch }
}

struct Writer<'a> {
    attempt: &'a Attempt<'a>,
    deputy: Deputy<'a>,
    /// The incoming job's topic and the outgoing one's: for the output, the late records and the rejected ones.
    topics: Vec<[&'a Topic; 2]>,
    placement: Placement,
    /// How far each of the incoming job's partitions has been forwarded. The steps store this with their records.
    positions: BTreeMap<PartitionId, Offset>,
    /// `None` once no correction is left to write.
    forwarded: Option<HashSet<Digest>>,
    /// Nothing may be forwarded before the rows that must go have been deleted.
    waits_for_deletes: bool,
}

impl<'a> Writer<'a> {
    /// `None` if no rows are to be written.
    async fn start(attempt: &'a Attempt<'a>, incoming: &Job, mending: &Mending) -> Result<Option<Self>> {
        let Attempt { service, catalog, job, .. } = attempt;
        let (router, waits_for_deletes) = match &mending.takeover.rows {
            Rows::Stay | Rows::AreEqual | Rows::AreReplaced => return Ok(None),
            Rows::Follow { routing, respells_keys, .. } => {
                (Some(service.migrator(&incoming.program)?.router(routing)?), *respells_keys)
            }
            Rows::AreShared => (None, false),
        };
        // All goes through one task, so that once it is fenced and its outbox is empty, nothing else is on its way.
        let mut deputy = Deputy::start(service, job, job.owners[0]).await?;
        let progress = attempt.await_output(job).await?.remove(&deputy.shard).map(|task| task.progress);
        let progress = progress.unwrap_or_default();
        deputy.step.summary = progress.summary;

        let (mut topics, mut positions) = (Vec::new(), BTreeMap::new());
        for ((from, to), ends) in incoming.topics_written().iter().zip(&job.topics_written()).zip(&mending.ends) {
            let [from, _] = *topics.push_mut([&**catalog.topic(from)?, &**catalog.topic(to)?]);
            for ((id, _), bounds) in from.partitions().zip(service.bounds(from).await?) {
                let at_cut = ends.get(id.index as usize).copied().unwrap_or(bounds.stable);
                positions.insert(id, progress.inputs.get(&id).map_or(at_cut, |stored| stored.position));
            }
        }
        let (registry, partitions) = (catalog.registry.clone(), topics[0][1].partition_count());
        let placement = Placement { router, registry, lanes: job.lanes(), partitions };
        Ok(Some(Self { attempt, deputy, topics, placement, positions, forwarded: None, waits_for_deletes }))
    }

    fn positions_in(&self, topic: &Topic) -> Vec<Offset> {
        topic.partitions().map(|(id, _)| self.positions[&id]).collect()
    }

    fn may_forward(&self) -> bool {
        let most = self.attempt.service.limits.compaction_bytes / ROW_ID_BYTES;
        self.forwarded.as_ref().is_none_or(|rows| !self.waits_for_deletes && rows.len() < most)
    }

    async fn commit(&mut self, topic: &Topic, gathered: &mut Gathered) -> Result<()> {
        self.deputy.step.outputs = gathered.take().into_iter().map(|(at, batch)| output(topic, at, batch)).collect();
        self.deputy.commit().await
    }

    /// Copies what the incoming job has written since the last call. Returns how many bytes that was.
    async fn forward(&mut self) -> Result<usize> {
        let mut bytes = 0;
        for (number, [from, to]) in self.topics.clone().into_iter().enumerate() {
            let mut reader = TopicReader::after(self.attempt.service, from, &self.positions_in(from)).await?;
            let mut gathered = Gathered::default();
            while self.may_forward()
                && let Some(stretch) = reader.next().await?
            {
                let (records, is_output) = (stretch.records()?, number == 0);
                let homes = match is_output {
                    true => self.placement.partitions(&records)?,
                    false => vec![stretch.partition; records.len()],
                };
                for (record, home) in records.iter().zip(homes) {
                    let headers: Vec<_> = record.headers().flatten().collect();
                    let (timestamp, key, value) = (record.timestamp, record.key, record.value);
                    gathered.push(home, &NewRecord { timestamp, key, value, headers: &headers });
                    if let Some(rows) = self.forwarded.as_mut().filter(|_| is_output) {
                        rows.insert(row_id(home, record));
                    }
                }
                let (id, end) = (from.partition(stretch.partition), stretch.end());
                self.positions.insert(id, end);
                self.deputy.step.inputs.push((id, InputProgress::starting_at(end)));
                if gathered.bytes >= STEP_BYTES {
                    bytes += gathered.bytes;
                    self.commit(to, &mut gathered).await?;
                }
            }
            if !self.deputy.step.inputs.is_empty() {
                bytes += gathered.bytes;
                self.commit(to, &mut gathered).await?;
            }
        }
        Ok(bytes)
    }

    /// Deletes the outgoing side's records, or copies the incoming side's.
    async fn correct(&mut self, side: Side, partition: u32, records: &[RecordRef<'_>]) -> Result<()> {
        let (mut gathered, timestamp) = (Gathered::default(), self.attempt.service.now());
        let homes = match side {
            Side::Outgoing => vec![partition; records.len()],
            Side::Incoming => self.placement.partitions(records)?,
        };
        for (record, home) in records.iter().zip(homes) {
            if self.forwarded.as_ref().is_none_or(|rows| !rows.contains(&row_id(home, record))) {
                let value = record.value.filter(|_| side == Side::Incoming);
                gathered.push(home, &NewRecord { timestamp, key: record.key, value, headers: &[] });
            }
        }
        self.deputy.step.summary.counts.written += records.len() as u64;
        self.commit(self.topics[0][1], &mut gathered).await
    }
}

/// Writes the corrections whose places are on one side.
async fn correct_side(
    writer: &Mutex<Writer<'_>>,
    side: Side,
    mut reader: TopicReader<'_>,
    places: &mut Sorted,
) -> Result<()> {
    while places.peek().is_some_and(|next| next[0] == side as u8) {
        let stretch = reader.next().await?.ok_or_else(|| Error::unavailable("a topic lost records meanwhile"))?;
        let mut chosen = Vec::new();
        for record in stretch.records()? {
            if places.peek() == Some(&place(side, stretch.partition, record.offset)) {
                places.take()?;
                chosen.push(record);
            }
        }
        if !chosen.is_empty() {
            writer.lock().await.correct(side, stretch.partition, &chosen).await?;
        }
    }
    Ok(())
}

impl Attempt<'_> {
    /// After an interruption it finds what still differs.
    pub async fn mend(&self, incoming: &Job, mending: &Mending) -> Result<()> {
        let Some(mut writer) = Writer::start(self, incoming, mending).await? else { return Ok(()) };
        let ([theirs, own], placement) = (writer.topics[0], writer.placement.clone());
        let sides = [
            TopicReader::new(self.service, own, None).await?,
            TopicReader::new(self.service, theirs, Some(&writer.positions_in(theirs))).await?,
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
        // It ends once little is left, or once it has stopped gaining on the incoming job.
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
    pub async fn forward_rest(&self, incoming: &Job, mending: &Mending) -> Result<()> {
        let Some(mut writer) = Writer::start(self, incoming, mending).await? else { return Ok(()) };
        self.await_output(incoming).await?;
        writer.forward().await.map(drop)
    }
}

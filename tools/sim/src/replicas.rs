//! Reads the replicas directly, bypassing the service. The checker works out for itself which records are committed.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use logmill_log::{StorageResult, compression};
use logmill_shard::{LogPosition, Shard};
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::time::Millis;
use logmill_types::{Offset, PartitionId, ShardId, TopicId};

use crate::history::{Verdict, ensure};

/// A record as text. A null key or value is an empty string.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Record {
    pub key: String,
    pub value: String,
}

pub fn text(bytes: Option<&[u8]>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
}

/// All that one replica holds.
#[derive(Default)]
pub struct Replica {
    pub(crate) shard: ShardId,
    pub(crate) applied: Option<LogPosition>,
    pub(crate) state: Vec<(Bytes, Bytes)>,
    pub(crate) batches: BTreeMap<PartitionId, Vec<Batch>>,
    /// The time at which each batch was stored, by its partition and first offset.
    pub(crate) stored_at: BTreeMap<(PartitionId, Offset), Millis>,
    /// The start of each partition that has been trimmed or compacted.
    pub(crate) cut: BTreeMap<PartitionId, Offset>,
    pub(crate) offsets: BTreeMap<(String, PartitionId), i64>,
}

impl Replica {
    pub fn read(shard: &Shard) -> StorageResult<Self> {
        let mut replica =
            Self { shard: shard.id(), applied: shard.applied(), state: shard.all_state()?, ..Self::default() };
        for (id, view) in shard.holdings().partitions.into_iter().filter_map(|id| Some((id, shard.partition_view(id)?)))
        {
            let (log, read) = (&view.partition.log, replica.batches.entry(id).or_default());
            while let Some(next) = Some(read.last().map_or(view.cleaner_state.start, Batch::end_offset))
                .filter(|next| *next < log.end_offset())
            {
                for StoredBatch { batch, stored_at } in log.read(next, 1 << 20)? {
                    replica.stored_at.insert((id, batch.base_offset()), stored_at);
                    read.push(batch);
                }
            }
            replica.cut.extend((view.cleaner_state.revision > 0).then_some((id, view.cleaner_state.start)));
        }
        for group in shard.pick_groups(|group_metadata| Some(group_metadata.group))? {
            let committed = shard.group_offsets(&group)?.committed.into_iter();
            replica.offsets.extend(committed.map(|(id, at)| ((group.clone(), id), at.offset)));
        }
        Ok(replica)
    }
}

/// What the replicas agree on.
#[derive(Debug, Default, Hash)]
pub struct Logs {
    /// Each record, and whether it is committed.
    records: BTreeMap<(PartitionId, Offset), (Record, bool)>,
    stored_at: BTreeMap<(PartitionId, Offset), Millis>,
    pub(crate) starts: BTreeMap<PartitionId, Offset>,
    /// The committed offsets of each consumer group.
    pub(crate) offsets: BTreeMap<(String, PartitionId), i64>,
    /// How many replicas were at the same index as their shard's most advanced one, and so were compared in full.
    pub twins: usize,
}

impl Logs {
    /// Returns all of a topic's records, including those of aborted transactions.
    pub(crate) fn stored(&self, topic: TopicId) -> impl Iterator<Item = (PartitionId, Offset, &Record)> {
        let of_topic = self.records.iter().filter(move |((id, _), _)| id.topic == topic);
        of_topic.map(|((id, offset), (record, _))| (*id, *offset, record))
    }

    pub(crate) fn committed(&self, topic: TopicId) -> impl Iterator<Item = (PartitionId, Offset, &Record)> {
        self.stored(topic).filter(|(id, offset, _)| self.value_at(*id, *offset).is_some())
    }

    /// Returns a topic's committed records, partition by partition.
    pub fn records(&self, topic: TopicId) -> impl Iterator<Item = &Record> {
        self.committed(topic).map(|(.., record)| record)
    }

    /// Returns the value at an offset, if that record is committed.
    pub(crate) fn value_at(&self, partition: PartitionId, offset: Offset) -> Option<&str> {
        let (record, is_committed) = self.records.get(&(partition, offset))?;
        is_committed.then_some(record.value.as_str())
    }

    pub(crate) fn stored_at(&self, partition: PartitionId, offset: Offset) -> Millis {
        self.stored_at.range(..=(partition, offset)).next_back().map_or(0, |(_, at)| *at)
    }

    fn take_in(&mut self, id: PartitionId, batches: &[Batch], is_cut: bool) -> Verdict {
        let (mut open, mut end) = (BTreeMap::<_, Vec<Offset>>::new(), 0);
        for batch in batches {
            let (base, bad) = (batch.base_offset(), |cause| format!("{id:?} has a bad batch: {cause}"));
            let is_next =
                if is_cut { base >= end } else { base == end && batch.record_count() == batch.offset_count() };
            ensure(is_next, || format!("{id:?} has a gap or an overlap at {end}"))?;
            end = batch.end_offset();
            let producer = batch.sequence().filter(|_| batch.is_transactional()).map(|sequence| sequence.producer);
            for record in compression::plain(batch).map_err(bad)?.records() {
                let record = record.map_err(bad)?;
                if batch.is_marker() {
                    for offset in open.remove(&producer).unwrap_or_default() {
                        let is_commit = record.key == Some(&[0, 0, 0, 1]);
                        self.records.entry((id, offset)).and_modify(|(_, is_committed)| *is_committed = is_commit);
                    }
                    continue;
                }
                let stored = Record { key: text(record.key), value: text(record.value) };
                self.records.insert((id, record.offset), (stored, producer.is_none()));
                producer.inspect(|_| open.entry(producer).or_default().push(record.offset));
            }
        }
        ensure(open.is_empty(), || format!("{id:?} has records that no marker follows: {open:?}"))
    }
}

/// Fails unless the replicas of each shard agree.
pub fn compare(replicas: &[Replica]) -> Verdict<Logs> {
    let mut logs = Logs::default();
    for shard in replicas.iter().map(|replica| replica.shard).collect::<BTreeSet<_>>() {
        let mut own: Vec<_> = replicas.iter().filter(|replica| replica.shard == shard).collect();
        own.sort_by_key(|replica| replica.applied);
        let Some((foremost, others)) = own.split_last() else { continue };
        for other in others {
            let is_twin = other.applied == foremost.applied;
            let starts_alike = |(id, batches): (_, &Vec<_>)| {
                foremost.cut.contains_key(id) || foremost.batches.get(id).is_none_or(|all| all.starts_with(batches))
            };
            let is_same = !is_twin || (&other.state, &other.batches) == (&foremost.state, &foremost.batches);
            ensure(is_same && other.batches.iter().all(starts_alike), || {
                format!("the replicas of shard {shard} differ")
            })?;
            logs.twins += usize::from(is_twin);
        }
        for (id, batches) in &foremost.batches {
            logs.take_in(*id, batches, foremost.cut.contains_key(id))?;
        }
        logs.stored_at.extend(foremost.stored_at.clone());
        logs.starts.extend(foremost.cut.clone());
        logs.offsets.extend(foremost.offsets.clone());
    }
    Ok(logs)
}

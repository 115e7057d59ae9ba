//! Reads a topic up to fixed ends, and gathers records into batches.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use logmill_catalog::Topic;
use logmill_topics::PartitionReader;
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, RecordRef, StoredBatch};
use logmill_types::{Offset, PartitionId, Result};

/// Readers fetch whole batches, so a batch stays within the size of one fetch.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(super) struct TopicReader<'a> {
    reader: &'a dyn PartitionReader,
    unread: VecDeque<(PartitionId, Range<Offset>)>,
}

/// Consecutive records of one partition.
pub(super) struct RecordChunk {
    pub partition: u32,
    pub offsets: Range<Offset>,
    pub batches: Vec<StoredBatch>,
}

impl RecordChunk {
    /// Returns the offset after the chunk's last record.
    pub fn end(&self) -> Offset {
        self.batches.last().map_or(self.offsets.end, |last| last.batch.end_offset().min(self.offsets.end))
    }

    pub fn records(&self) -> Result<Vec<RecordRef<'_>>> {
        let mut records =
            self.batches.iter().flat_map(|stored| stored.batch.records()).collect::<Result<Vec<_>, _>>()?;
        records.retain(|record| self.offsets.contains(&record.offset));
        Ok(records)
    }
}

impl<'a> TopicReader<'a> {
    /// Creates a reader that stops at `ends` or, without them, at the current stable offsets.
    pub async fn new(reader: &'a dyn PartitionReader, topic: &Topic, ends: Option<&[Offset]>) -> Result<Self> {
        let unread = topic.partitions().zip(reader.bounds(topic).await?).map(|((id, _), bounds)| {
            (id, bounds.start..ends.map_or(bounds.stable, |ends| ends.get(id.index as usize).copied().unwrap_or(0)))
        });
        Ok(Self { reader, unread: unread.collect() })
    }

    /// Creates a reader from `starts` to the current stable offsets. A partition with no start is read whole.
    pub async fn after(reader: &'a dyn PartitionReader, topic: &Topic, starts: &[Offset]) -> Result<Self> {
        let mut reader = Self::new(reader, topic, None).await?;
        reader.unread.iter_mut().zip(starts).for_each(|((_, offsets), start)| offsets.start = *start);
        Ok(reader)
    }

    /// Returns the offset at which the reader stops in each partition. Call it before `next`.
    pub fn ends(&self) -> Vec<Offset> {
        self.unread.iter().map(|(_, offsets)| offsets.end).collect()
    }

    pub fn of_range(reader: &'a dyn PartitionReader, partition: PartitionId, offsets: Range<Offset>) -> Self {
        Self { reader, unread: [(partition, offsets)].into() }
    }

    pub async fn next(&mut self) -> Result<Option<RecordChunk>> {
        while let Some((id, offsets)) = self.unread.pop_front() {
            if !offsets.is_empty() {
                let batches = self.reader.read(id, offsets.start, BATCH_BYTES).await?;
                let next = batches.last().map_or(offsets.end, |last| last.batch.end_offset());
                self.unread.push_front((id, next..offsets.end));
                // Reads from memory are always ready, so this loop would otherwise starve other futures.
                tokio::task::yield_now().await;
                return Ok(Some(RecordChunk { partition: id.index, offsets, batches }));
            }
        }
        Ok(None)
    }
}

/// Collects records into batches, by partition.
#[derive(Default)]
pub(super) struct BatchCollector {
    builders: BTreeMap<u32, Vec<BatchBuilder>>,
    pub bytes: usize,
}

impl BatchCollector {
    pub fn push(&mut self, partition: u32, record: &NewRecord<'_>) {
        let builders = self.builders.entry(partition).or_default();
        match builders.last_mut().filter(|last| last.has_room(record, BATCH_BYTES)) {
            Some(builder) => builder.push(record),
            None => builders.push_mut(BatchBuilder::default()).push(record),
        }
        self.bytes += record.max_size();
    }

    /// Takes the collected batches, each with its partition.
    pub fn take(&mut self) -> Vec<(u32, Batch)> {
        let each = std::mem::take(self).builders.into_iter();
        each.flat_map(|(partition, builders)| builders.into_iter().map(move |it| (partition, it.finish(None))))
            .collect()
    }
}

//! Compares the topics of two versions of a job in bounded memory, without pausing either job.

use std::sync::Arc;

use logmill_catalog::Topic;
use logmill_catalog::operation::Checksum;
use logmill_engine::migration::Router;
use logmill_types::batch::RecordRef;
use logmill_types::partitioner::partition_for;
use logmill_types::registry::Registry;
use logmill_types::spill::{Sorted, Sorter};
use logmill_types::{Offset, Result};

use super::records::{RecordChunk, TopicReader};
use crate::Operations;

pub(super) type Digest = [u8; 16];

/// How many rows one blocking call compares before it returns to the async runtime.
const ENTRIES_PER_CALL: usize = 1 << 16;

fn digest(parts: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    let hash = hasher.finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}

/// Returns a row's unique id: a digest of its key and of its partition in the outgoing job's topic.
pub(super) fn row_id(partition: u32, record: &RecordRef<'_>) -> Digest {
    digest(&[&partition.to_be_bytes(), record.key.unwrap_or_default()])
}

/// Says where the incoming job's records belong in the outgoing job's topic.
#[derive(Clone)]
pub(super) struct Placement {
    /// This is `None` for a table's topic, which has other writers too.
    pub router: Option<Arc<dyn Router>>,
    pub registry: Arc<Registry>,
    pub key_groups: u32,
    pub partitions: u32,
}

impl Placement {
    pub fn partitions(&self, records: &[RecordRef<'_>]) -> Result<Vec<u32>> {
        let keys: Vec<_> = records.iter().map(|record| record.key.unwrap_or_default()).collect();
        let Some(router) = &self.router else {
            return Ok(keys.iter().map(|key| partition_for(key, self.partitions)).collect());
        };
        let hashes = router.hashes(&keys, &self.registry)?;
        Ok(hashes.into_iter().map(|hash| hash % self.key_groups % self.partitions).collect())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Outgoing,
    Incoming,
}

/// Where a record is: its side, its partition and its offset. The bytes sort in that order.
type Place = [u8; 13];

pub(super) fn place(side: Side, partition: u32, offset: Offset) -> Place {
    let mut place = [side as u8; 13];
    place[1..5].copy_from_slice(&partition.to_be_bytes());
    place[5..].copy_from_slice(&offset.to_be_bytes());
    place
}

/// Adds an entry for each keyed record: its row id, its place and, unless it is a tombstone, its value's digest.
fn note_records(sorter: &mut Sorter, side: Side, chunk: &RecordChunk, placement: &Placement) -> Result<()> {
    let mut records = chunk.records()?;
    records.retain(|record| record.key.is_some());
    let homes = match side {
        Side::Outgoing => vec![chunk.partition; records.len()],
        Side::Incoming => placement.partitions(&records)?,
    };
    records.iter().zip(homes).try_for_each(|(record, home)| {
        let (value, place) = (record.value.map(|value| digest(&[value])), place(side, chunk.partition, record.offset));
        sorter.push(&[&row_id(home, record), &place, value.as_ref().map_or(&[], |value| value)])
    })
}

/// Consumes the next row's entries. If the two sides differ, it adds the place of the record to delete or copy.
fn compare_row(entries: &mut Sorted, is_shared: bool, differences: &mut Sorter) -> Result<()> {
    const PLACE: std::ops::Range<usize> = size_of::<Digest>()..size_of::<Digest>() + size_of::<Place>();
    const PARTITION_END: usize = PLACE.end - size_of::<Offset>();
    let mut lasts = [None, None];
    while let Some(entry) = entries.take()? {
        let next = entries.peek().filter(|next| next[..PLACE.start] == entry[..PLACE.start]);
        let is_last_in_partition = next.is_none_or(|next| next[..PARTITION_END] != entry[..PARTITION_END]);
        let last = &mut lasts[usize::from(entry[PLACE.start])];
        // An earlier swap may have moved the key and left a tombstone in its old partition.
        if is_last_in_partition && (last.is_none() || entry.len() > PLACE.end) {
            *last = Some(entry);
        }
        if next.is_none() {
            break;
        }
    }
    let [old, new] = lasts.each_ref().map(|last| last.as_ref().map(|entry| (&entry[PLACE], &entry[PLACE.end..])));
    match (old, new) {
        (_, Some((place, value @ [_, ..]))) if old.is_none_or(|(_, own)| own != value) => differences.push(&[place]),
        (Some((place, [_, ..])), Some((_, []))) => differences.push(&[place]),
        (Some((place, [_, ..])), None) if !is_shared => differences.push(&[place]),
        _ => Ok(()),
    }
}

impl Operations {
    /// Returns the sorted places of the outgoing rows to delete, followed by those of the incoming rows to copy.
    pub(super) async fn differences(&self, sides: [TopicReader<'_>; 2], placement: &Placement) -> Result<Sorted> {
        let (env, sorter) = (self.cluster.env(), || Sorter::new(self.admission.spill_files(), self.sort_bytes));
        let mut entries = sorter();
        for (side, mut reader) in [Side::Outgoing, Side::Incoming].into_iter().zip(sides) {
            while let Some(chunk) = reader.next().await? {
                let placement = placement.clone();
                let noting = move || note_records(&mut entries, side, &chunk, &placement).map(|()| entries);
                entries = env.blocking(noting).await?;
            }
        }
        let (mut entries, mut differences) = (env.blocking(|| entries.finish()).await?, sorter());
        while entries.peek().is_some() {
            let is_shared = placement.router.is_none();
            let comparing = move || {
                let compared =
                    (0..ENTRIES_PER_CALL).try_for_each(|_| compare_row(&mut entries, is_shared, &mut differences));
                compared.map(|()| (entries, differences))
            };
            (entries, differences) = env.blocking(comparing).await?;
        }
        env.blocking(|| differences.finish()).await
    }

    /// Adds the records that the topic has gained since `checksum` was taken.
    pub(super) async fn extend_checksum(&self, topic: &Topic, mut checksum: Checksum) -> Result<Checksum> {
        let mut reader = TopicReader::after(&*self.reader, topic, &checksum.ends).await?;
        checksum.ends = reader.ends();
        while let Some(chunk) = reader.next().await? {
            for RecordRef { key, value, .. } in chunk.records()? {
                let lengths = [key, value].map(|part| part.map_or(u64::MAX, |part| part.len() as u64).to_be_bytes());
                let parts = [lengths.as_flattened(), key.unwrap_or_default(), value.unwrap_or_default()];
                checksum.sum = checksum.sum.wrapping_add(u128::from_le_bytes(digest(&parts)));
            }
        }
        Ok(checksum)
    }
}

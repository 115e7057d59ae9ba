//! The records that a session's statements have made, and that wait for its commit.

use std::sync::{Arc, OnceLock};

use logmill_catalog::Topic;
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, StoredBatch};
use logmill_types::registry::Registry;
use logmill_types::stamps::stamp;
use logmill_types::time::Millis;
use logmill_types::{Offset, PartitionId, Result};

use crate::index::IndexLayout;
use crate::table::{BoundTable, Record};

const BATCH_BYTES: u64 = 512 << 10;

/// Held records are stamped with this era, so that they are newer than every stored record.
const LAST_ERA: usize = i16::MAX as usize;

/// Collects records into batches. They stay in the order in which they were begun.
#[derive(Default)]
pub(crate) struct Batches {
    all: Vec<(PartitionId, BatchBuilder)>,
    /// The position in `all` of each partition's last batch.
    last: hashbrown::HashMap<PartitionId, usize>,
}

impl Batches {
    pub fn push(&mut self, topic: &Topic, partition: u32, record: &NewRecord<'_>) {
        let (id, limit) = (topic.partition(partition), BATCH_BYTES.min(topic.max_batch_bytes()) as usize);
        let open = self.last.get(&id).copied().filter(|at| self.all[*at].1.has_room(record, limit));
        let at = open.unwrap_or_else(|| {
            self.last.insert(id, self.all.len());
            self.all.push((id, BatchBuilder::default()));
            self.all.len() - 1
        });
        self.all[at].1.push(record);
    }

    pub fn finish(self) -> Vec<(PartitionId, Batch)> {
        self.all.into_iter().map(|(id, builder)| (id, builder.finish(None))).collect()
    }
}

/// The records of one statement.
pub(crate) struct Writes {
    pub table: BoundTable,
    pub topic: Arc<Topic>,
    pub batches: Vec<(PartitionId, StoredBatch)>,
    /// If the records were computed from their own rows, an offset in each partition that those rows were read after.
    pub read_after: Option<Vec<Offset>>,
    /// Whether the records go to the partitions that their rows are in, which need not be those of their keys.
    pub follows_rows: bool,
    index_keys: OnceLock<Vec<Option<Vec<u8>>>>,
}

impl Writes {
    /// `order` must be greater than that of the session's earlier statements.
    pub fn new(table: BoundTable, topic: Arc<Topic>, batches: Batches, order: Millis) -> Self {
        let stored = |(id, batch)| (id, StoredBatch { batch, stored_at: stamp(LAST_ERA, order) });
        let batches = batches.finish().into_iter().map(stored).collect();
        Self { table, topic, batches, read_after: None, follows_rows: false, index_keys: OnceLock::new() }
    }

    pub fn count(&self) -> u64 {
        self.batches.iter().map(|(_, stored)| u64::from(stored.batch.record_count())).sum()
    }

    pub fn size(&self) -> usize {
        self.batches.iter().map(|(_, stored)| stored.batch.size()).sum()
    }

    /// Returns the records. Their offsets count from zero, across all partitions.
    pub fn records(&self) -> Result<Vec<Record<'_>>> {
        let mut records = Vec::new();
        for (id, stored) in &self.batches {
            records.extend(Record::all_in(std::slice::from_ref(stored), id.index, &(0..Offset::MAX))?);
        }
        (0..).zip(&mut records).for_each(|(offset, record)| record.version.offset = offset);
        Ok(records)
    }

    /// Returns the records whose keys meet a condition. `layout` must be that of the table that was written.
    pub fn records_where(
        &self,
        layout: &IndexLayout,
        registry: &Registry,
        condition: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<Record<'_>>> {
        if self.index_keys.get().is_none() {
            let _ = self.index_keys.set(layout.keys(&mut layout.key_reader()?, &self.records()?, registry)?);
        }
        let chosen = self.index_keys.get().into_iter().flatten().map(|key| key.as_deref().is_some_and(&condition));
        if !chosen.clone().any(|is_chosen| is_chosen) {
            return Ok(Vec::new());
        }
        Ok(self
            .records()?
            .into_iter()
            .zip(chosen)
            .filter_map(|(record, is_chosen)| is_chosen.then_some(record))
            .collect())
    }
}

//! Stores the records of one or more statements together, and tells the broker which rows they were computed from.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use logmill_engine::tables::AtomicWrite;
use logmill_types::batch::{NewRecord, StoredBatch};
use logmill_types::registry::Registry;
use logmill_types::{Offset, PartitionId, Result, TopicId};

use crate::held::{Batches, Writes};
use crate::session::Session;
use crate::table::{KeyReader, Record};

/// The rows of one table that must not have changed.
struct Watched {
    topic: TopicId,
    reader: KeyReader,
    registry: Arc<Registry>,
    /// For the text of each row's key, the offsets that the row was first read after.
    rows: HashMap<Vec<u8>, Arc<[Offset]>>,
}

impl Watched {
    fn is_changed_by(&mut self, partition: PartitionId, batches: &[StoredBatch], from: Offset) -> Result<bool> {
        let records = Record::all_in(batches, partition.index, &(from..Offset::MAX))?;
        let keys = self.reader.keys(records.iter().copied(), &self.registry)?;
        let changes = |(record, key): (&Record<'_>, Result<Vec<u8>, String>)| match key {
            Ok(key) => self
                .rows
                .get(&key)
                .is_some_and(|read| Some(&record.version.offset) >= read.get(partition.index as usize)),
            // The record may name a schema that was registered after the rows were read.
            Err(_) => record
                .value
                .and_then(logmill_types::registry::unframe)
                .is_some_and(|(id, _)| !self.registry.schemas.contains_key(&id)),
        };
        Ok(records.iter().zip(keys).any(changes))
    }
}

pub(crate) async fn commit(session: &Session, statements: &[Arc<Writes>]) -> Result<()> {
    let (mut batches, mut read) = (Batches::default(), BTreeMap::new());
    let mut watched = BTreeMap::<String, Watched>::new();
    // All of a row's records go to one partition, because only there do they keep their order.
    let mut row_partitions = HashMap::<TopicId, HashMap<Vec<u8>, u32>>::new();
    for writes in statements.iter().filter(|writes| !writes.batches.is_empty()) {
        let (Writes { table, topic, read_after, follows_rows, .. }, mut records) = (&**writes, writes.records()?);
        if *follows_rows && topic.partition_count() > 1 && statements.len() > 1 {
            row_partitions.entry(topic.id).or_default();
        }
        if let Some(key) =
            table.def.key.as_ref().filter(|_| read_after.is_some() || row_partitions.contains_key(&topic.id))
        {
            let (mut reader, registry) = (KeyReader::new(key, &table.def.reading)?, session.registry_for(table).await?);
            let keys = reader.keys(records.iter().copied(), &registry)?;
            if let Some(row_partitions) = row_partitions.get_mut(&topic.id) {
                for (key, Record { version, .. }) in keys.iter().zip(&mut records) {
                    let Ok(key) = key else { continue };
                    version.partition = *row_partitions.entry(key.clone()).or_insert(version.partition);
                }
            }
            if let Some(offsets) = read_after.as_deref().map(Arc::<[Offset]>::from) {
                topic.partitions().zip(&*offsets).for_each(|((id, _), offset)| _ = read.entry(id).or_insert(*offset));
                let new = Watched { topic: topic.id, reader, registry, rows: HashMap::new() };
                let rows = &mut watched.entry(table.entry.name.clone()).or_insert(new).rows;
                keys.into_iter().flatten().for_each(|key| _ = rows.entry(key).or_insert_with(|| offsets.clone()));
            }
        }
        for Record { key, value, timestamp, version } in records {
            batches.push(topic, version.partition, &NewRecord { timestamp, key, value, headers: &[] });
        }
    }
    let batches = batches.finish();
    if batches.is_empty() {
        return Ok(());
    }
    let conflicts = Box::new(move |partition: PartitionId, batches: &[StoredBatch], from| {
        let mut tables = watched.values_mut().filter(|table| table.topic == partition.topic);
        tables.try_fold(false, |found, table| Ok(found || table.is_changed_by(partition, batches, from)?))
    });
    session.broker.write_atomically(AtomicWrite { batches, read: read.into_iter().collect(), conflicts }).await
}

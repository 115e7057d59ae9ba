//! Stores the records that one HTTP request has posted to a topic, all or none.

use std::collections::BTreeMap;

use logmill_catalog::{Catalog, Topic};
use logmill_engine::Broker;
use logmill_engine::tables::{AtomicWrite, PrimaryKeyTexts, TableAccess};
use logmill_types::access::{Action, Resource};
use logmill_types::batch::{Batch, BatchBuilder, NewRecord};
use logmill_types::partitioner::partition_for;
use logmill_types::{Error, PartitionId, Result};

use crate::RequestContext;

pub struct PostedRecords {
    pub topic: String,
    pub values: Vec<Vec<u8>>,
    /// Each record's key, if the client has said where it is.
    pub keys: Option<Vec<Option<Vec<u8>>>>,
    pub idempotency_key: Option<Vec<u8>>,
}

impl RequestContext {
    /// Returns the keys of the values, according to the topic's first table that has a primary key.
    fn primary_keys(&self, catalog: &Catalog, posted: &PostedRecords) -> Result<PrimaryKeyTexts> {
        for table in catalog.tables.values().filter(|table| table.topic == posted.topic && !table.is_view) {
            let Some(found) = self.service.queries.primary_keys(&table.definition, &posted.values)? else { continue };
            if let Some(at) = found.keys.iter().position(Option::is_none) {
                return Err(Error::invalid(format!("record {} has no primary key that its table can read", at + 1))
                    .with_help("give it a value for each column of the key"));
            }
            return Ok(found);
        }
        Ok(PrimaryKeyTexts { keys: vec![None; posted.values.len()], are_record_keys: true })
    }

    fn batches(&self, topic: &Topic, posted: &PostedRecords, keys: &PrimaryKeyTexts) -> Vec<(PartitionId, Batch)> {
        let (count, timestamp) = (topic.partition_count(), self.cluster().now());
        // A retry waits for the same partitions as the first attempt.
        let any = || (self.cluster().env().random)() as u32 % count;
        let keyless = posted.idempotency_key.as_ref().map_or_else(any, |key| partition_for(key, count));
        let mut all = BTreeMap::<_, Vec<BatchBuilder>>::new();
        for (value, key) in posted.values.iter().zip(&keys.keys) {
            let builders = all.entry(key.as_ref().map_or(keyless, |key| partition_for(key, count))).or_default();
            let key = key.as_deref().filter(|_| keys.are_record_keys);
            let record = NewRecord { timestamp, key, value: Some(value), headers: &[] };
            match builders.last_mut().filter(|last| last.has_room(&record, topic.max_batch_bytes() as usize)) {
                Some(last) => last.push(&record),
                None => builders.push_mut(BatchBuilder::default()).push(&record),
            }
        }
        let finish = |(index, builders): (u32, Vec<BatchBuilder>)| {
            builders.into_iter().map(move |builder| (topic.partition(index), builder.finish(None)))
        };
        all.into_iter().flat_map(finish).collect()
    }

    pub async fn post_records(&self, mut posted: PostedRecords) -> Result<()> {
        self.require(Action::Write, Resource::Topic, &posted.topic)?;
        let catalog = self.cluster().fresh_catalog().await?;
        let (topic, has_own_keys) = (catalog.topic(&posted.topic)?, posted.keys.is_some());
        let keys = match posted.keys.take() {
            Some(keys) => PrimaryKeyTexts { keys, are_record_keys: true },
            None => self.primary_keys(&catalog, &posted)?,
        };
        let batches = self.batches(topic, &posted, &keys);
        let Some(key) = posted.idempotency_key else {
            let write = AtomicWrite { batches, read: Vec::new(), conflicts: Box::new(|_, _, _| Ok(false)) };
            return self.write_atomically(write).await;
        };
        self.pay(batches.iter().map(|(_, batch)| batch.size()).sum()).await;
        let own_keys = keys.keys.iter().filter(|_| has_own_keys).map(|key| key.as_deref().unwrap_or_default());
        let request: Vec<_> = posted.values.iter().map(Vec::as_slice).chain(own_keys).collect();
        let key = [self.user().unwrap_or_default().as_bytes(), &topic.id.0.to_be_bytes(), &key];
        self.service.topics.idempotent_writer.write(&key, &request, batches).await
    }
}

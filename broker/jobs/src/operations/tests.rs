//! How operations read and copy a topic's records.

use async_trait::async_trait;
use logmill_catalog::Topic;
use logmill_topics::PartitionReader;
use logmill_types::batch::{BatchBuilder, NewRecord, StoredBatch};
use logmill_types::{Bounds, Offset, PartitionId, Result, TopicId};

use super::records::{BatchCollector, TopicReader};

/// It stands for an endless partition whose batches have two records each.
struct Pairs;

#[async_trait]
impl PartitionReader for Pairs {
    async fn bounds(&self, _: &Topic) -> Result<Vec<Bounds>> {
        unreachable!("the range is given")
    }

    async fn read(&self, _: PartitionId, from: Offset, _: usize) -> Result<Vec<StoredBatch>> {
        let mut builder = BatchBuilder::default();
        builder.push(&NewRecord::default());
        builder.push(&NewRecord::default());
        Ok(vec![StoredBatch { batch: builder.finish(None).placed(from - from % 2, 0), stored_at: 0 }])
    }
}

#[tokio::test]
async fn a_reader_keeps_to_a_range_that_begins_and_ends_inside_batches() {
    let mut reader = TopicReader::of_range(&Pairs, PartitionId { topic: TopicId(1), index: 0 }, 1..5);
    let (mut offsets, mut ends) = (Vec::new(), Vec::new());
    while let Some(chunk) = reader.next().await.unwrap() {
        offsets.extend(chunk.records().unwrap().iter().map(|record| record.offset));
        ends.push(chunk.end());
    }
    assert_eq!(offsets, [1, 2, 3, 4]);
    assert_eq!(ends, [2, 4, 5]);
}

#[test]
fn a_collector_keeps_partitions_apart_and_closes_a_full_batch() {
    let (mut collector, value) = (BatchCollector::default(), vec![0_u8; 200 << 10]);
    for partition in [1, 0, 1, 1] {
        collector.push(partition, &NewRecord { value: Some(value.as_slice()), ..NewRecord::default() });
    }
    let counts: Vec<_> = collector.take().iter().map(|(partition, batch)| (*partition, batch.record_count())).collect();
    assert_eq!(counts, [(0, 1), (1, 2), (1, 1)]);
    assert_eq!(collector.bytes, 0);
}

//! Each part of this crate, without jobs or gateways, on a node that is alone.

use std::sync::Arc;

use async_trait::async_trait;
use logmill_catalog::{Change, Topic};
use logmill_cluster::{Cluster, Directory, Leadership, RpcServer, testing};
use logmill_engine::host::Pending;
use logmill_log::disk::SimulatedDisk;
use logmill_shard::commands::Transaction;
use logmill_shard::{Command, Outcome};
use logmill_topics::{
    Admission, AppendSubmitter, BatchValidator, GroupCoordinator, Limits, PartitionReader, Topics, Transactions,
};
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, Sequence, StoredBatch};
use logmill_types::time::SystemClock;
use logmill_types::transactions::{EndTxn, InitProducerId, Participant, Writer};
use logmill_types::{Bounds, ErrorCode, ErrorKind, Offset, PartitionId, RequestId, Result, ShardId};

struct PlainAppends;

#[async_trait]
impl AppendSubmitter for PlainAppends {
    async fn submit(
        &self,
        leadership: &Leadership,
        partition: PartitionId,
        batch: Batch,
        permit: logmill_topics::Permit,
    ) -> Result<Pending<Outcome>> {
        Ok(Box::pin(permit.submit(leadership, Command::Append { partition, batch }).await?))
    }
}

/// Starts a node that has one topic of one partition.
async fn start(config: &[(&str, &str)]) -> (Arc<Cluster>, Topics, Arc<Topic>) {
    let (env, options) = (testing::env(&SimulatedDisk::default(), Arc::new(SystemClock)), testing::options());
    let directory = Directory::claim(env.disk.clone(), &*env.random, &options).unwrap();
    let (cluster, incoming) = Cluster::open(env, directory, options).await.unwrap();
    let topics = Topics::start(
        &cluster,
        &Limits::small(),
        Arc::new(PlainAppends),
        Arc::new(logmill_engine::tables::NoIndexes),
        &mut RpcServer::new(incoming),
    );
    let config = config.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let create = Change::CreateTopic { name: "t".to_owned(), partitions: 1, config };
    cluster.apply_change(RequestId::default(), create).await.unwrap();
    let topic = cluster.catalog().topic("t").unwrap().clone();
    (cluster, topics, topic)
}

fn batch(values: &[&str], sequence: Option<Sequence>) -> Batch {
    let mut builder = BatchBuilder::default();
    for value in values {
        builder.push(&NewRecord { timestamp: 1000, value: Some(value.as_bytes()), ..NewRecord::default() });
    }
    builder.finish(sequence)
}

async fn values(topics: &Topics, partition: PartitionId) -> Vec<String> {
    let batches = topics.fetcher.read(partition, 0, 1 << 20).await.unwrap();
    let records = batches.iter().flat_map(|stored| stored.batch.records());
    records.map(|record| String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap()).collect()
}

#[tokio::test]
async fn the_appender_stores_a_retried_batch_once_and_refuses_a_gap() {
    let (_cluster, topics, topic) = start(&[]).await;
    let (partition, producer) = (topic.partition(0), topics.appender.new_producer().await.unwrap());
    let append =
        |values, first| topics.appender.append(partition, batch(values, Some(Sequence { producer, epoch: 0, first })));
    assert_eq!(
        [append(&["a", "b"], 0).await, append(&["a", "b"], 0).await, append(&["c"], 2).await],
        [Ok(0), Ok(0), Ok(2)]
    );
    assert_eq!(append(&["e"], 4).await.unwrap_err().kind(), ErrorKind::OutOfSequence);
    assert_eq!(values(&topics, partition).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn the_validator_applies_the_limits_of_the_topic() {
    let (cluster, topics, topic) =
        start(&[("max.message.bytes", "200"), ("message.timestamp.before.max.ms", "60000")]).await;
    let validator = BatchValidator::new(cluster, topics.registry.clone());
    let too_large = validator.validate(&topic, batch(&[&"x".repeat(200)], None)).await;
    assert_eq!(too_large.unwrap_err().kind(), ErrorKind::TooLarge);
    let from_1970 = validator.validate(&topic, batch(&["x"], None)).await;
    assert_eq!(from_1970.unwrap_err().code(), Some(ErrorCode::BadTimestamp));
}

#[tokio::test]
async fn admission_refuses_writes_that_would_use_the_reserve_of_the_disk() {
    let (cluster, ..) = start(&[]).await;
    let free = cluster.available_disk_bytes().unwrap();
    let with_reserve =
        |disk_reserve_bytes| Admission::new(cluster.clone(), &Limits { disk_reserve_bytes, ..Limits::small() });
    assert_eq!(with_reserve(0).check_disks(ShardId(0)), Ok(()));
    let admission = with_reserve(free - (1 << 20));
    let _admitted = admission.admit(1 << 20).await;
    assert_eq!(admission.check_disks(ShardId(0)).unwrap_err().kind(), ErrorKind::DiskFull);
}

#[tokio::test]
async fn the_fetcher_shows_a_transaction_only_once_its_coordinator_has_committed_it() {
    let (_cluster, topics, topic) = start(&[]).await;
    let (partition, id) = (topic.partition(0), "writer".to_owned());
    let init = InitProducerId { id: id.clone(), timeout: 60_000, held: None };
    let mut epoch = topics.transactions.init_producer_id(init).await.unwrap();
    for (value, commit) in [("aborted", false), ("committed", true)] {
        let writer = Writer { id: id.clone(), epoch };
        topics.transactions.add_to_transaction(&writer, vec![Participant::Partition(partition)]).await.unwrap();
        let sequence = Sequence { producer: epoch.producer, epoch: epoch.number, first: 0 };
        topics.appender.append(partition, batch(&[value], Some(sequence)).transactional()).await.unwrap();
        assert_eq!(values(&topics, partition).await, [""; 0]);
        epoch = topics.transactions.end_transaction(EndTxn { writer, commit, renews_epoch: true }).await.unwrap();
    }
    assert_eq!(values(&topics, partition).await, ["committed"]);
}

#[tokio::test]
async fn the_cleaner_trims_within_a_partition_and_not_past_its_end() {
    let (_cluster, topics, topic) = start(&[]).await;
    let partition = topic.partition(0);
    topics.appender.append(partition, batch(&["a", "b", "c"], None)).await.unwrap();
    assert_eq!(topics.cleaner.trim(vec![(partition, 4)]).await.unwrap_err().kind(), ErrorKind::OutOfRange);
    topics.cleaner.trim(vec![(partition, 2)]).await.unwrap();
    assert_eq!(values(&topics, partition).await, ["c"]);
}

/// It stands for a partition that has offsets 0 to 99, and for no transactions.
struct HundredRecords;

#[async_trait]
impl PartitionReader for HundredRecords {
    async fn bounds(&self, _: &Topic) -> Result<Vec<Bounds>> {
        Ok(vec![Bounds { start: 0, stable: 100, end: 100 }])
    }

    async fn read(&self, _: PartitionId, _: Offset, _: usize) -> Result<Vec<StoredBatch>> {
        unreachable!("a group's coordinator reads no records")
    }
}

#[async_trait]
impl Transactions for HundredRecords {
    async fn add_missing_to_transaction(&self, _: &Writer, _: Vec<Participant>) -> Result<()> {
        Err(ErrorCode::NoTransaction.into())
    }

    async fn transaction(&self, _: &str) -> Result<Option<Transaction>> {
        Ok(None)
    }
}

#[tokio::test]
async fn the_group_coordinator_keeps_offsets_and_reports_the_lag() {
    let (cluster, topics, topic) = start(&[]).await;
    let (validator, fake) =
        (Arc::new(BatchValidator::new(cluster.clone(), topics.registry.clone())), Arc::new(HundredRecords));
    let groups =
        GroupCoordinator::new(cluster, topics.admission.clone(), validator, fake.clone(), fake, &Limits::small());
    groups.reset_group("g", vec![(topic.partition(0), 30)]).await.unwrap();
    let partitions = groups.group_info("g").await.unwrap().partitions;
    assert_eq!(Vec::from_iter(partitions.iter().map(|it| (it.offset, it.lag))), [(Some(30), 70)]);
    groups.delete_group("g").await.unwrap();
    assert_eq!(groups.group_info("g").await.unwrap_err().kind(), ErrorKind::NotFound);
}

//! The real core of a node, with SQL, on a simulated disk and a stopped clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use logmill_cluster::network::NoNetwork;
use logmill_cluster::{ClusterOptions, Directory, Entrance, Env, SystemThreads};
use logmill_log::disk::SimulatedDisk;
use logmill_proto::admin::{JobInfo, SqlReply, VerifyReply};
use logmill_proto::batch::{Batch, BatchBuilder, NewRecord, Sequence};
use logmill_proto::catalog::Change;
use logmill_proto::engine::{Broker, Caller, Period, Upstream};
use logmill_proto::memory::MemoryPool;
use logmill_proto::storage::MemoryStorage;
use logmill_proto::time::{Clock, Millis};
use logmill_proto::transactions::{Claim, Decision, Participant, Writer};
use logmill_proto::units::{MAX_DURATION, counted, format_duration};
use logmill_proto::{Error, Offset, PartitionId, RequestId, Result};
use logmill_server::{Core, Engines};
use logmill_service::{Limits, Service};
use logmill_shard::store::MemoryStores;
use logmill_sql::SqlEngine;

/// 2025-01-01T00:00:00Z.
pub(crate) const NOW: Millis = 1_735_689_600_000;

/// It moves only when a test says so.
#[derive(Debug, Default)]
pub struct StoppedClock(AtomicI64);

impl StoppedClock {
    pub fn advance(&self, by: Millis) {
        self.0.update(Ordering::Relaxed, Ordering::Relaxed, |passed| passed.saturating_add(by).min(MAX_DURATION));
    }
}

impl Clock for StoppedClock {
    fn now(&self) -> Millis {
        NOW + self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub cluster: ClusterOptions,
    pub limits: Limits,
    pub clock: Arc<StoppedClock>,
    /// For savepoints.
    pub storage: MemoryStorage,
    /// Only a request that would otherwise hang takes this long.
    pub deadline: Duration,
    /// What typed queries share.
    pub query_bytes: usize,
}

/// Small enough that a short test rolls and purges the log, takes checkpoints, and reads from segments.
impl Default for Setup {
    fn default() -> Self {
        Self {
            cluster: ClusterOptions {
                dir: "/data".into(),
                node: None,
                address: "nowhere:1".to_owned(),
                kafka_address: None,
                rack: None,
                entrance: Entrance::Alone,
                cluster_id: None,
                secrets_keys: Vec::new(),
                shards: Some(3),
                max_partitions: 100_000,
                log_file_bytes: 16 << 10,
                log_files: 2,
                recent_batch_bytes: 2048,
                transfer_bytes_per_second: 1 << 20,
                scrub_interval: Duration::from_hours(1),
            },
            limits: Limits {
                proposal_bytes: 8 << 20,
                disk_reserve_bytes: 1 << 20,
                queue_bytes: 64 << 10,
                state_cache_bytes: 1 << 20,
                compaction_bytes: 1 << 20,
                group_bytes: 1 << 20,
                ride_bytes: 4096,
                threads: 2,
                clock_doubt: Duration::ZERO,
            },
            clock: Arc::default(),
            storage: MemoryStorage::default(),
            deadline: Duration::from_secs(120),
            query_bytes: 256 << 20,
        }
    }
}

impl Setup {
    /// With a log that holds large steps.
    pub fn roomy() -> Self {
        let mut setup = Self::default();
        setup.cluster.log_file_bytes = 4 << 20;
        setup
    }

    /// With room for whatever a real node takes, and an early end to a wait that cannot end.
    pub fn for_users() -> Self {
        let mut setup = Self { deadline: Duration::from_secs(10), ..Self::roomy() };
        (setup.cluster.log_file_bytes, setup.limits.queue_bytes) = (16 << 20, 4 << 20);
        setup
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = format_duration(self.deadline.as_millis() as Millis);
        let late = |_| Err(Error::invalid(format!("it had not happened after {limit}")));
        tokio::time::timeout(self.deadline, work).await.unwrap_or_else(late)
    }
}

pub struct Simulated {
    pub disk: SimulatedDisk,
    core: Core,
    pub setup: Setup,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Consumed {
    pub partition: u32,
    pub offset: Offset,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<String>,
}

pub fn batch<'a>(
    records: impl IntoIterator<Item = (Option<&'a str>, Option<&'a str>)>,
    sequence: Option<Sequence>,
) -> Batch {
    let mut builder = BatchBuilder::default();
    for (key, value) in records {
        builder.push(&NewRecord {
            timestamp: NOW,
            key: key.map(str::as_bytes),
            value: value.map(str::as_bytes),
            headers: &[],
        });
    }
    builder.finish(sequence)
}

impl Simulated {
    pub async fn open(disk: SimulatedDisk, setup: Setup) -> Result<Self> {
        static DRAWS: AtomicU64 = AtomicU64::new(1);
        let env = Env {
            disk: Arc::new(disk.clone()),
            stores: Arc::new(MemoryStores(Arc::new(disk.clone()))),
            memory: MemoryPool::new(1 << 30),
            network: Arc::new(NoNetwork),
            threads: Arc::new(SystemThreads),
            clock: setup.clock.clone(),
            random: Arc::new(|| DRAWS.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        };
        let sql = Arc::new(SqlEngine::new(&env.memory.account("queries", setup.query_bytes)));
        let directory = Directory::claim(env.disk.clone(), &*env.random, &setup.cluster)?;
        let opening = Core::open(
            env,
            directory,
            setup.cluster.clone(),
            setup.limits,
            Engines { queries: sql.clone(), jobs: vec![sql], deployer: None, storage: Arc::new(setup.storage.clone()) },
        );
        Ok(Self { core: setup.in_time(opening).await?, disk, setup })
    }

    pub async fn start(setup: Setup) -> Self {
        Self::open(SimulatedDisk::default(), setup).await.expect("an empty disk opens")
    }

    pub async fn close(self) -> Result<()> {
        self.setup.in_time(self.core.close()).await
    }

    /// Cuts the power, and returns the disk as it is found afterwards.
    pub async fn cut_power(self, seed: u64) -> SimulatedDisk {
        let found = self.disk.after_power_cut(seed);
        let _ = self.close().await;
        found
    }

    pub async fn restart_after_power_cut(self, seed: u64) -> Self {
        let setup = self.setup.clone();
        Self::open(self.cut_power(seed).await, setup).await.expect("a disk opens after a power cut")
    }

    pub fn service(&self) -> &Arc<Service> {
        self.core.service()
    }

    /// As for a client, a request ends when its node stops.
    pub(crate) fn request<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        let (lifecycle, work) = (self.core.lifecycle(), Box::pin(work));
        async move {
            tokio::select! {
                biased;
                outcome = self.setup.in_time(work) => outcome,
                () = lifecycle.stopping() => Err(lifecycle.fault().unwrap_or_else(|| Error::unavailable("the node stopped"))),
            }
        }
    }

    pub async fn change(&self, change: Change) -> Result<()> {
        self.request(self.service().change(RequestId::default(), change)).await
    }

    pub async fn replies(&self, statement: &str) -> Result<Vec<SqlReply>> {
        self.request(async {
            self.core.sql(&self.core.visitor(), statement, Caller::default()).await?.try_collect().await
        })
        .await
    }

    /// The statement's rows.
    pub async fn sql(&self, statement: &str) -> Result<Vec<String>> {
        Ok(self.replies(statement).await?.into_iter().flat_map(|reply| reply.rows).collect())
    }

    pub fn partition(&self, topic: &str, index: u32) -> Result<PartitionId> {
        let topic = self.service().catalog().topic(topic)?.clone();
        let count = counted(topic.partition_count().into(), "partition");
        let lacking = || Error::invalid(format!("topic `{}` has {count}, so none is number {index}", topic.name));
        (index < topic.partition_count()).then(|| topic.partition(index)).ok_or_else(lacking)
    }

    pub async fn append(&self, topic: &str, partition: u32, batch: Batch) -> Result<Offset> {
        self.request(self.service().append(self.partition(topic, partition)?, batch)).await
    }

    pub async fn produce(&self, topic: &str, partition: u32, values: &[String]) -> Result<Offset> {
        self.append(topic, partition, batch(values.iter().map(|value| (None, Some(value.as_str()))), None)).await
    }

    async fn writer(&self, id: &str) -> Result<Writer> {
        let epoch = match self.service().transaction(id).await? {
            Some(known) => known.epoch,
            None => self.service().claim(Claim { id: id.to_owned(), timeout: 60_000, held: None }).await?,
        };
        Ok(Writer { id: id.to_owned(), epoch })
    }

    /// Writes in the transaction of `id`, which may have been opened before a restart.
    pub async fn transact(&self, id: &str, topic: &str, partition: u32, batch: Batch) -> Result<Offset> {
        let (writer, place) = (self.writer(id).await?, self.partition(topic, partition)?);
        self.service().enlist(&writer, vec![Participant::Partition(place)]).await?;
        let known = self.service().producers(place).await?.into_iter().find(|known| known.epoch == writer.epoch);
        let first = known.and_then(|known| known.last_sequence).map_or(0, |last| last + 1);
        let sequence = Sequence { producer: writer.epoch.producer, epoch: writer.epoch.number, first };
        self.append(topic, partition, batch.numbered(sequence).transactional()).await
    }

    pub async fn decide(&self, id: &str, commit: bool) -> Result<()> {
        self.service().decide(Decision { writer: self.writer(id).await?, commit, renews_epoch: true }).await.map(drop)
    }

    /// Every committed record, partition by partition.
    pub async fn consume(&self, topic: &str) -> Result<Vec<Consumed>> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut records = Vec::new();
        let topic = self.service().catalog().topic(topic)?.clone();
        for ((id, _), bounds) in topic.partitions().zip(self.request(self.service().bounds(&topic)).await?) {
            let mut next = bounds.start;
            while next < bounds.stable {
                for stored in self.request(self.service().read(id, next, 1 << 20)).await? {
                    let found = stored.batch.records().collect::<Result<Vec<_>, _>>()?;
                    records.extend(found.into_iter().filter(|record| record.offset >= next).map(|record| Consumed {
                        partition: id.index,
                        offset: record.offset,
                        key: record.key.map(text),
                        value: record.value.map(text),
                        headers: record.headers().flatten().map(|(_, value)| text(value.unwrap_or_default())).collect(),
                    }));
                    next = stored.batch.end_offset();
                }
            }
        }
        Ok(records)
    }

    pub async fn job(&self, name: &str) -> Result<JobInfo> {
        let catalog = self.service().catalog();
        self.request(self.service().job_info(&catalog, catalog.job(name)?)).await
    }

    pub async fn wait(&self, job: &str) -> Result<()> {
        self.settle(job, None).await
    }

    /// Also finishes the jobs that feed it.
    pub async fn finish(&self, job: &str) -> Result<()> {
        self.settle(job, Some(Upstream::Finish)).await
    }

    pub async fn rescale(&self, job: &str, parallelism: u32) -> Result<String> {
        self.operate(self.service().begin_rescale(&Caller::default(), job, parallelism)).await
    }

    pub async fn save(&self, job: &str, url: &str) -> Result<String> {
        self.operate(self.service().begin_savepoint(&Caller::default(), job, url)).await
    }

    pub async fn restore(&self, job: &str, url: &str, parallelism: Option<u32>) -> Result<String> {
        self.operate(self.service().begin_restore(&Caller::default(), job, url, parallelism)).await
    }

    pub async fn verify(&self, job: &str, period: Period) -> Result<Vec<VerifyReply>> {
        self.request(self.core.verify(&self.core.visitor(), job, period)).await
    }

    async fn operate(&self, begin: impl Future<Output = Result<RequestId>>) -> Result<String> {
        self.request(async { self.service().await_outcome(begin.await?, drop).await }).await
    }

    pub(crate) async fn settle(&self, job: &str, finish: Option<Upstream>) -> Result<()> {
        let (progress, _reports) = tokio::sync::mpsc::channel(10_000);
        self.request(self.service().wait_for_job(job, finish, &progress)).await
    }
}

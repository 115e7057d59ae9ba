//! Runs the real core of a node, with SQL, on a simulated disk and a stopped clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use logmill_catalog::Change;
use logmill_cluster::{ClusterOptions, Directory, testing};
use logmill_engine::{Broker, Caller, Period};
use logmill_log::disk::SimulatedDisk;
use logmill_service::{Engines, RequestContext, Service};
use logmill_sql::SqlEngine;
use logmill_topics::Limits;
use logmill_types::admin::{JobInfo, SqlReply, VerifyReply};
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, Sequence};
use logmill_types::jobs::Upstream;
use logmill_types::storage::MemoryStorage;
use logmill_types::time::{Clock, Millis};
use logmill_types::transactions::{EndTxn, InitProducerId, Participant, Writer};
use logmill_types::units::{MAX_DURATION, counted, format_duration};
use logmill_types::{Error, Offset, PartitionId, RequestId, Result};

/// 2025-01-01T00:00:00Z.
pub(crate) const NOW: Millis = 1_735_689_600_000;

/// A clock that moves only when a test advances it.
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
    /// The storage for savepoints.
    pub storage: MemoryStorage,
    /// The request timeout. Only a request that would otherwise hang takes this long.
    pub deadline: Duration,
    /// The memory that ad hoc queries share.
    pub query_bytes: usize,
}

/// The default sizes are so small that a short test rolls and purges the log, takes checkpoints and reads segments.
impl Default for Setup {
    fn default() -> Self {
        Self {
            cluster: testing::options(),
            limits: Limits::small(),
            clock: Arc::default(),
            storage: MemoryStorage::default(),
            deadline: Duration::from_secs(120),
            query_bytes: 256 << 20,
        }
    }
}

impl Setup {
    /// Returns a setup whose log can hold large steps.
    pub fn roomy() -> Self {
        let mut setup = Self::default();
        setup.cluster.log_file_bytes = 4 << 20;
        setup
    }

    /// Returns a setup for users' stories. It accepts whatever a real node does, and times out early if a wait hangs.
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
    context: RequestContext,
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
        let (key, value) = (key.map(str::as_bytes), value.map(str::as_bytes));
        builder.push(&NewRecord { timestamp: NOW, key, value, headers: &[] });
    }
    builder.finish(sequence)
}

impl Simulated {
    pub async fn open(disk: SimulatedDisk, setup: Setup) -> Result<Self> {
        let env = testing::env(&disk, setup.clock.clone());
        let sql = Arc::new(SqlEngine::new(&env.memory.account("queries", setup.query_bytes)));
        let directory = Directory::claim(env.disk.clone(), &*env.random, &setup.cluster)?;
        let storage = Arc::new(setup.storage.clone());
        let engines = Engines { queries: sql.clone(), jobs: vec![sql], deployer: None, storage };
        let opening = Service::open(env, directory, setup.cluster.clone(), setup.limits, engines, None);
        Ok(Self { context: setup.in_time(opening).await?.embedded(), disk, setup })
    }

    pub async fn start(setup: Setup) -> Self {
        Self::open(SimulatedDisk::default(), setup).await.expect("an empty disk opens")
    }

    pub async fn close(self) -> Result<()> {
        self.setup.in_time(self.context.cluster().close()).await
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

    pub fn context(&self) -> &RequestContext {
        &self.context
    }

    /// Runs a request as a client would see it: it ends when the node stops.
    pub(crate) fn request<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        let (lifecycle, work) = (self.context.cluster().lifecycle(), Box::pin(work));
        async move {
            tokio::select! {
                biased;
                outcome = self.setup.in_time(work) => outcome,
                () = lifecycle.stopping() => Err(lifecycle.fault().unwrap_or_else(|| Error::unavailable("the node stopped"))),
            }
        }
    }

    pub async fn change(&self, change: Change) -> Result<()> {
        self.request(self.context().change(RequestId::default(), change)).await
    }

    /// Runs a statement and returns all of its replies. It refuses SUBSCRIBE, whose replies never end.
    pub async fn replies(&self, statement: &str) -> Result<Vec<SqlReply>> {
        let unless_endless = |reply: SqlReply| {
            std::future::ready(match reply.endless {
                true => Err(Error::invalid("SUBSCRIBE never ends, so a test cannot run it")
                    .with_help("`rows VIEW` prints a view's rows, and `records TOPIC` prints its changes")),
                false => Ok(reply),
            })
        };
        let collecting = async {
            let replies = self.context.sql(statement, Caller::default()).await?;
            replies.and_then(unless_endless).try_collect().await
        };
        self.request(collecting).await
    }

    /// Runs a statement and returns its rows.
    pub async fn sql(&self, statement: &str) -> Result<Vec<String>> {
        Ok(self.replies(statement).await?.into_iter().flat_map(|reply| reply.rows).collect())
    }

    pub fn partition(&self, topic: &str, index: u32) -> Result<PartitionId> {
        let topic = self.context().cluster().catalog().topic(topic)?.clone();
        let count = counted(topic.partition_count().into(), "partition");
        let lacking = || Error::invalid(format!("topic `{}` has {count}, so none is number {index}", topic.name));
        (index < topic.partition_count()).then(|| topic.partition(index)).ok_or_else(lacking)
    }

    pub async fn append(&self, topic: &str, partition: u32, batch: Batch) -> Result<Offset> {
        self.request(self.context().append(self.partition(topic, partition)?, batch)).await
    }

    pub async fn produce(&self, topic: &str, partition: u32, values: &[String]) -> Result<Offset> {
        self.append(topic, partition, batch(values.iter().map(|value| (None, Some(value.as_str()))), None)).await
    }

    async fn writer(&self, id: &str) -> Result<Writer> {
        let init = InitProducerId { id: id.to_owned(), timeout: 60_000, held: None };
        let epoch = match self.context().transaction(id).await? {
            Some(known) => known.epoch,
            None => self.context().init_producer_id(init).await?,
        };
        Ok(Writer { id: id.to_owned(), epoch })
    }

    /// Writes in the transaction of `id`, which may have been opened before a restart.
    pub async fn transact(&self, id: &str, topic: &str, partition: u32, batch: Batch) -> Result<Offset> {
        let (writer, place) = (self.writer(id).await?, self.partition(topic, partition)?);
        self.context().add_to_transaction(&writer, vec![Participant::Partition(place)]).await?;
        let producers = self.context.service.topics.appender.producers(place).await?;
        let known = producers.into_iter().find(|known| known.epoch == writer.epoch);
        let first = known.and_then(|known| known.last_sequence).map_or(0, |last| last + 1);
        let sequence = Sequence { producer: writer.epoch.producer, epoch: writer.epoch.number, first };
        self.append(topic, partition, batch.numbered(sequence).transactional()).await
    }

    pub async fn end_transaction(&self, id: &str, commit: bool) -> Result<()> {
        let writer = self.writer(id).await?;
        self.context().end_transaction(EndTxn { writer, commit, renews_epoch: true }).await.map(drop)
    }

    /// Every committed record, partition by partition.
    pub async fn consume(&self, topic: &str) -> Result<Vec<Consumed>> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut records = Vec::new();
        let topic = self.context().cluster().catalog().topic(topic)?.clone();
        for ((id, _), bounds) in topic.partitions().zip(self.request(self.context().bounds(&topic)).await?) {
            let mut next = bounds.start;
            while next < bounds.stable {
                for stored in self.request(self.context().read(id, next, 1 << 20)).await? {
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
        let catalog = self.context().cluster().catalog();
        self.request(self.context.service.jobs.monitor.job_info(&catalog, catalog.job(name)?)).await
    }

    pub async fn wait(&self, job: &str) -> Result<()> {
        self.settle(job, None).await
    }

    /// Finishes a job, and also the jobs that feed it.
    pub async fn finish(&self, job: &str) -> Result<()> {
        self.settle(job, Some(Upstream::Finish)).await
    }

    pub async fn rescale(&self, job: &str, parallelism: u32) -> Result<String> {
        self.operate(self.context().begin_rescale(&Caller::default(), job, parallelism)).await
    }

    pub async fn save(&self, job: &str, url: &str) -> Result<String> {
        self.operate(self.context().begin_savepoint(&Caller::default(), job, url)).await
    }

    pub async fn restore(&self, job: &str, url: &str, parallelism: Option<u32>) -> Result<String> {
        self.operate(self.context().begin_restore(&Caller::default(), job, url, parallelism)).await
    }

    pub async fn verify(&self, job: &str, period: Period) -> Result<Vec<VerifyReply>> {
        self.request(self.context.verify(job, period)).await
    }

    async fn operate(&self, begin: impl Future<Output = Result<RequestId>>) -> Result<String> {
        self.request(async { self.context.outcome(begin.await?).await }).await
    }

    pub(crate) async fn settle(&self, job: &str, finish: Option<Upstream>) -> Result<()> {
        let (progress, _reports) = tokio::sync::mpsc::channel(10_000);
        self.request(self.context().wait_for_job(job, finish, &progress)).await
    }
}

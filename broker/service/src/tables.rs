//! Serves tables to the SQL engine with the user's rights and quotas: indexes, subscriptions and atomic writes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use logmill_catalog::{Catalog, Topic};
use logmill_engine::Caller;
use logmill_engine::connection::SqlConnection;
use logmill_engine::tables::{AtomicWrite, Erasure, IndexPage, IndexRead, Polled, StatementPermit, TableAccess};
use logmill_types::access::{Action, Resource};
use logmill_types::admin::JobInfo;
use logmill_types::units::counted;
use logmill_types::{Error, NodeId, Offset, PartitionId, Result, TopicId};

use crate::RequestContext;

impl RequestContext {
    /// Opens a session with the SQL engine, for a client that prepares statements and has transactions.
    pub fn sql_connection(&self) -> Box<dyn SqlConnection> {
        self.service.queries.connect(Arc::new(self.clone()))
    }
}

#[async_trait]
impl TableAccess for RequestContext {
    async fn admit_statement(&self) -> Result<(Arc<Catalog>, StatementPermit)> {
        self.require_login()?;
        let (permit, cluster) = (self.begin_statement()?, self.cluster());
        // A single node has applied every change that it has acknowledged.
        let catalog = if cluster.is_alone() { Ok(cluster.catalog()) } else { cluster.fresh_catalog().await };
        Ok((catalog.map_err(Error::without_effect)?, permit))
    }

    fn new_caller(&self) -> Caller {
        self.caller((self.cluster().env().random)(), String::new())
    }

    fn redact(&self, error: Error, request: &str) -> Error {
        self.conceal(error, request)
    }

    fn spare_disk_bytes(&self) -> u64 {
        self.service.topics.admission.spare_disk_bytes()
    }

    async fn read_index(&self, topic: &Topic, read: IndexRead) -> Result<Option<Vec<IndexPage>>> {
        self.throttle().await;
        self.require(Action::Read, Resource::Topic, &topic.name)?;
        let pages = self.service.topics.indexes.read(topic, read).await.map_err(Error::without_effect)?;
        self.charge(pages.iter().flatten().flat_map(|page| &page.entries).map(|(_, value)| value.len()).sum());
        Ok(pages)
    }

    async fn is_consistent(&self, ends: &[(PartitionId, Offset)]) -> Result<bool> {
        self.service.topics.snapshots.is_consistent(ends).await.map_err(Error::without_effect)
    }

    async fn hold_transactions(&self, topics: &[TopicId], duration: Duration) -> Result<()> {
        self.service.topics.snapshots.hold_transactions(topics, duration).await.map_err(Error::without_effect)
    }

    async fn poll(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Polled> {
        self.throttle().await;
        let polled = self.service.topics.fetcher.poll(partition, from, max_bytes).await;
        // The right is checked after the wait, so that no record is shown that came after it was revoked.
        self.require_on_partition(Action::Read, partition)?;
        let polled = polled.map_err(Error::without_effect)?;
        self.charge(polled.batches.iter().map(|stored| stored.batch.size()).sum());
        Ok(polled)
    }

    async fn write_atomically(&self, write: AtomicWrite) -> Result<()> {
        write.read.iter().try_for_each(|(partition, _)| self.require_on_partition(Action::Read, *partition))?;
        write.batches.iter().try_for_each(|(partition, _)| self.require_on_partition(Action::Write, *partition))?;
        self.pay(write.batches.iter().map(|(_, batch)| batch.size()).sum()).await;
        self.service.topics.atomic_writer.write(write).await
    }

    async fn catch_up(&self, job: &str) -> Result<()> {
        let (progress, mut reports) = tokio::sync::mpsc::channel(1);
        let waiting = async move { self.wait_for_job(job, None, &progress).await };
        futures::join!(waiting, async { while reports.recv().await.is_some() {} }).0
    }

    async fn job_info(&self, job: &str) -> Result<JobInfo> {
        self.job(job).await
    }

    async fn trim(&self, starts: Vec<(PartitionId, Offset)>) -> Result<()> {
        RequestContext::trim(self, starts).await
    }

    async fn erase(&self, erasure: Erasure) -> Result<()> {
        let (topic, records) =
            (self.cluster().route(erasure.partition)?.0, counted(erasure.offsets.len() as u64, "record"));
        let what = format!("erase {records} of `{}`/{}", topic.name, erasure.partition.index);
        self.administer(&what, self.service.topics.cleaner.erase(erasure)).await
    }

    async fn purge(&self, topics: Vec<TopicId>) -> Result<Vec<(NodeId, Error)>> {
        self.administer("purge erased records from the nodes' files", self.cluster().purge(topics)).await
    }
}

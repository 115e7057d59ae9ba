//! The service as a query engine is given it.

use std::sync::Arc;

use async_trait::async_trait;
use logmill_proto::batch::{Batch, StoredBatch};
use logmill_proto::catalog::{Catalog, Change};
use logmill_proto::engine::Broker;
use logmill_proto::time::Millis;
use logmill_proto::{Offset, PartitionId, RequestId, Result};

use crate::{Service, fetch};

#[async_trait]
impl Broker for Service {
    fn now(&self) -> Millis {
        self.cluster.now()
    }

    fn catalog(&self) -> Arc<Catalog> {
        Service::catalog(self)
    }

    fn was_done(&self, request: RequestId) -> bool {
        self.cluster.catalog().was_done(request)
    }

    async fn change(&self, request: RequestId, change: Change) -> Result<()> {
        let version = self.cluster.change_catalog(request, change).await?;
        self.shards_know(version).await;
        Ok(())
    }

    fn end_offset(&self, partition: PartitionId) -> Result<Offset> {
        Ok(self.partition(partition)?.log.end_offset())
    }

    async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset> {
        self.find_offset(partition, time).await
    }

    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
        fetch::read(self.partition(partition)?, from, max_bytes).await
    }

    async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset> {
        let permit = self.admit(batch.size()).await;
        self.submit_append(partition, batch, permit).await?.await
    }
}

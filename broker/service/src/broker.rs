//! The service as a query engine is given it. Each call goes to the shard's leader, wherever that is.

use std::sync::Arc;

use async_trait::async_trait;
use logmill_proto::batch::{Batch, StoredBatch};
use logmill_proto::catalog::{Catalog, Change, Program, Topic, fold_case};
use logmill_proto::engine::{Broker, Caller};
use logmill_proto::operation::Goal;
use logmill_proto::registry::{Registry, SchemaId, SchemaKind};
use logmill_proto::spill::SpillFiles;
use logmill_proto::time::Millis;
use logmill_proto::{Bounds, CatalogVersion, Offset, PartitionId, RequestId, Result};
use logmill_schemas::registry::{Offer, register};

use crate::Service;
use crate::fetch::Read;
use crate::lookup::FindOffset;
use crate::operations::Beginning;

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

    async fn with_secrets(&self, mut catalog: Arc<Catalog>, program: &Program) -> Result<Arc<Catalog>> {
        for name in program.values_of(Program::SECRET).map(fold_case).collect::<Vec<_>>() {
            if let Some(secret) = catalog.secrets.get(&name) {
                let secret = self.cluster.decrypt_secret(secret).await?;
                Arc::make_mut(&mut catalog).secrets.insert(name, Arc::new(secret));
            }
        }
        Ok(catalog)
    }

    async fn change(&self, request: RequestId, change: Change) -> Result<()> {
        let change = match change {
            Change::SetSecret { secret, replaces } => {
                Change::SetSecret { secret: self.cluster.encrypt_secret(secret).await?, replaces }
            }
            other => other,
        };
        self.await_effect(self.cluster.change_catalog(request, change).await?).await
    }

    async fn try_change(&self, change: Change) -> Result<()> {
        self.cluster.try_change(change).await
    }

    async fn begin(
        &self,
        caller: &Caller,
        job: &str,
        goal: Goal,
        planned_at: Option<CatalogVersion>,
        first: Vec<Change>,
    ) -> Result<RequestId> {
        self.begin_operation(caller, job, goal, Beginning { planned_at, first, ..Beginning::default() }).await
    }

    async fn outcome(&self, operation: RequestId) -> Result<String> {
        self.await_outcome(operation, |_| {}).await
    }

    async fn fresh_registry(&self) -> Result<Arc<Registry>> {
        Service::fresh_registry(self).await
    }

    async fn register_schema(&self, subject: &str, kind: SchemaKind, text: String) -> Result<SchemaId> {
        let offer = Offer::new(kind, text);
        Ok(self.edit_registry(RequestId::default(), |registry| register(registry, subject, &offer)).await??.id)
    }

    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>> {
        Ok(self.measure(topic).await?.into_iter().map(|measured| measured.bounds).collect())
    }

    async fn silence_warnings(&self, topic: &str) -> Vec<String> {
        self.silence_upstream(topic, |_| true).await
    }

    /// They give way well before producers would be refused.
    fn spill_files(&self) -> SpillFiles {
        self.cluster.spill_files(2 * self.limits.disk_reserve_bytes)
    }

    async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset> {
        self.ask_about(partition, FindOffset(partition, time)).await
    }

    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
        self.ask_about(partition, Read { partition, from, max_bytes }).await
    }

    async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset> {
        self.append_anywhere(partition, batch).await
    }
}

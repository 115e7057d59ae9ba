//! Implements `AuthBackend` on top of the node's cluster and appender.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use logmill_auth::AuthBackend;
use logmill_catalog::{AUDIT_TOPIC, Catalog, Change};
use logmill_cluster::Cluster;
use logmill_topics::Appender;
use logmill_types::batch::Batch;
use logmill_types::time::Millis;
use logmill_types::{NodeId, RequestId, Result};

/// The audit topic's `retention.bytes`, until an administrator changes it.
const RETENTION_BYTES: u64 = 1 << 30;

pub(crate) struct NodeBackend {
    pub cluster: Arc<Cluster>,
    pub appender: Arc<Appender>,
}

#[async_trait]
impl AuthBackend for NodeBackend {
    fn now(&self) -> Millis {
        self.cluster.now()
    }

    fn node(&self) -> NodeId {
        self.cluster.node()
    }

    fn cluster_id(&self) -> u64 {
        self.cluster.id()
    }

    fn is_alone(&self) -> bool {
        self.cluster.is_alone()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.cluster.catalog()
    }

    async fn fresh_catalog(&self) -> Result<Arc<Catalog>> {
        self.cluster.fresh_catalog().await
    }

    async fn append_audit(&self, batch: Batch) -> Result<()> {
        if !self.cluster.catalog().topics.contains_key(AUDIT_TOPIC) {
            let config = [("retention.bytes".to_owned(), RETENTION_BYTES.to_string())].into();
            // Another node may create the topic first, so an error matters only if the topic is still missing.
            let creation = Change::CreateTopic { name: AUDIT_TOPIC.to_owned(), partitions: 1, config };
            let created = self.cluster.apply_change(RequestId::default(), creation).await;
            if !self.cluster.fresh_catalog().await?.topics.contains_key(AUDIT_TOPIC) {
                created?;
            }
        }
        let partition = self.cluster.catalog().topic(AUDIT_TOPIC)?.partition(0);
        self.appender.append(partition, batch).await.map(drop)
    }

    fn spawn(&self, what: &'static str, work: BoxFuture<'static, ()>) {
        self.cluster.lifecycle().spawn_endless(what, work);
    }
}

//! The schema registry. The receiving node decides an edit, and the catalog applies it only if no other came first.

use std::sync::Arc;

use logmill_catalog::Change;
use logmill_cluster::Cluster;
use logmill_schemas::registry::{Decision, Refusal};
use logmill_types::registry::Registry;
use logmill_types::{ErrorKind, RequestId, Result};
use tokio::sync::Mutex;

/// Looks up and edits the schemas in the catalog.
pub struct SchemaRegistry {
    cluster: Arc<Cluster>,
    /// Serializes this node's edits, because only one of several concurrent edits could succeed.
    editing: Mutex<()>,
}

impl SchemaRegistry {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { editing: Mutex::default(), cluster }
    }

    /// Tries `find` on the local registry before asking the leader, so immutable data is readable without a quorum.
    pub async fn find_in_registry<T, E>(&self, find: impl Fn(&Registry) -> Result<T, E>) -> Result<Result<T, E>> {
        if let Ok(found) = find(&self.cluster.registry()) {
            return Ok(Ok(found));
        }
        Ok(find(&*self.cluster.fresh_registry().await?))
    }

    pub async fn edit_registry<T>(
        &self,
        request: RequestId,
        decide: impl Fn(&Registry) -> Decision<T>,
    ) -> Result<Result<T, Refusal>> {
        let _turn = self.editing.lock().await;
        loop {
            let (answer, edit) = match decide(&*self.cluster.fresh_registry().await?) {
                Ok((answer, Some(edit))) => (answer, edit),
                unchanged => return Ok(unchanged.map(|(answer, _)| answer)),
            };
            match self.cluster.change_catalog(request, Change::Registry(edit.into())).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                changed => return changed.map(|_| Ok(answer)),
            }
        }
    }
}

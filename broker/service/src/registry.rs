//! The schema registry. An edit is decided on the node that was asked, and the catalog makes it if nothing came between.

use std::sync::Arc;

use logmill_proto::catalog::Change;
use logmill_proto::registry::Registry;
use logmill_proto::{ErrorKind, RequestId, Result};
use logmill_schemas::registry::{Decision, Refusal};

use crate::Service;

impl Service {
    /// As this node last heard it.
    pub fn registry(&self) -> Arc<Registry> {
        self.cluster.catalog().catalog.registry.clone()
    }

    /// With every edit that was acknowledged before the call.
    pub async fn fresh_registry(&self) -> Result<Arc<Registry>> {
        Ok(self.fresh_catalog().await?.registry.clone())
    }

    /// Asks the catalog's leader only if `find` fails here, so what never changes can be had without a quorum.
    pub async fn find_in_registry<T, E>(&self, find: impl Fn(&Registry) -> Result<T, E>) -> Result<Result<T, E>> {
        if let Ok(found) = find(&self.registry()) {
            return Ok(Ok(found));
        }
        Ok(find(&*self.fresh_registry().await?))
    }

    pub async fn edit_registry<T>(
        &self,
        request: RequestId,
        decide: impl Fn(&Registry) -> Decision<T>,
    ) -> Result<Result<T, Refusal>> {
        let _turn = self.editing.lock().await;
        loop {
            let (answer, edit) = match decide(&*self.fresh_registry().await?) {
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

//! Schema registry requests with permission checks. The resource name in a schema ACL is a subject.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use logmill_schemas::registry::{Decision, Offer, Refusal, all_versions};
use logmill_types::access::Action::{self, Alter, Read};
use logmill_types::access::Resource::Schema;
use logmill_types::registry::{Registry, SchemaId};
use logmill_types::{RequestId, Result};

use crate::RequestContext;

impl RequestContext {
    /// Checks an action on one subject, and returns the current registry.
    pub async fn registry_for(&self, action: Action, subject: &str) -> Result<Arc<Registry>> {
        self.require(action, Schema, subject)?;
        self.cluster().fresh_registry().await
    }

    /// Returns the current registry with only the subjects on which the user may perform `action`.
    pub async fn registry_within(&self, action: Action) -> Result<Arc<Registry>> {
        self.require_login()?;
        let mut registry = self.cluster().fresh_registry().await?;
        if self.limited_user().is_some() {
            Arc::make_mut(&mut registry).subjects.retain(|subject, _| self.may(action, Schema, subject));
        }
        Ok(registry)
    }

    /// Looks up a schema by its id. The user must be allowed to read at least one subject that contains it.
    pub async fn find_schema<T>(
        &self,
        id: SchemaId,
        find: impl Fn(&Registry) -> Result<T, Refusal>,
    ) -> Result<Result<T, Refusal>> {
        self.require_login()?;
        let is_readable = |registry: &Registry| {
            self.limited_user().is_none()
                || all_versions(registry, true).any(|(subject, it)| it.id == id && self.may(Read, Schema, subject))
        };
        let schemas = &self.service.topics.registry;
        let found = schemas.find_in_registry(|registry| Ok((find(registry)?, is_readable(registry)))).await?;
        if let Ok((_, false)) = found {
            let registry = self.cluster().registry();
            let subject = all_versions(&registry, true).find(|(_, it)| it.id == id).map(|(subject, _)| subject);
            self.require(Read, Schema, subject.unwrap_or_default())?;
        }
        Ok(found.map(|(found, _)| found))
    }

    /// Requires read access to the subjects that `offer` references, because replies about it can quote them.
    pub fn require_references(&self, offer: &Offer) -> Result<()> {
        offer.references.iter().try_for_each(|(_, subject, _)| self.require(Read, Schema, subject))
    }

    /// Edits the registry. An edit without a subject is global, so it requires `Alter` on the cluster.
    pub async fn edit_registry<T>(
        &self,
        request: RequestId,
        (action, subject): (Action, Option<&str>),
        decide: impl Fn(&Registry) -> Decision<T>,
    ) -> Result<Result<T, Refusal>> {
        match subject {
            Some(subject) => self.require(action, Schema, subject)?,
            None => self.require_on_cluster(Alter)?,
        }
        // Only real edits are audited, because serializers register their existing schema again at every start.
        let changes = AtomicBool::new(false);
        let deciding = |registry: &Registry| {
            let decision = decide(registry);
            changes.store(matches!(decision, Ok((_, Some(_)))), Ordering::Relaxed);
            decision
        };
        let outcome = self.service.topics.registry.edit_registry(request, deciding).await;
        let what = format!("{action} {}", Schema.named(subject.unwrap_or("*")));
        if changes.into_inner() { self.record(&what, outcome) } else { outcome }
    }
}

//! The service with one user's rights. SQL is given nothing else, so it is no way around an ACL.

use std::sync::Arc;

use async_trait::async_trait;
use logmill_proto::access::{Action, Resource};
use logmill_proto::batch::{Batch, StoredBatch};
use logmill_proto::catalog::{Catalog, Change, Program, Topic};
use logmill_proto::engine::{Broker, Caller};
use logmill_proto::operation::Goal;
use logmill_proto::registry::{Registry, SchemaId, SchemaKind};
use logmill_proto::spill::SpillFiles;
use logmill_proto::time::Millis;
use logmill_proto::{Bounds, CatalogVersion, Offset, PartitionId, RequestId, Result};

use super::Actor;
use super::changes::{created_job, describe, quoted_names};
use crate::operations::Beginning;

impl Actor {
    /// Gives a job this user's rights, in place of those of `before`.
    fn run_as(&self, job: &str, before: Option<&str>) -> Option<Change> {
        let user = self.limited_user();
        (user != before).then(|| Change::RunAs { job: job.to_owned(), user: user.map(str::to_owned) })
    }

    /// What a change needs depends on what exists, so that must not be old news.
    async fn check_change(&self, change: &Change) -> Result<()> {
        self.require_login()?;
        let catalog = match self.limited_user() {
            Some(_) => self.service.fresh_catalog().await.map_err(logmill_proto::Error::without_effect)?,
            None => self.service.catalog(),
        };
        self.may_make(&catalog, change)
    }
}

#[async_trait]
impl Broker for Actor {
    fn now(&self) -> Millis {
        self.service.now()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.service.catalog()
    }

    fn may(&self, action: Action, resource: Resource, name: &str) -> bool {
        Actor::may(self, action, resource, name)
    }

    fn require(&self, action: Action, resource: Resource, name: &str) -> Result<()> {
        Actor::require(self, action, resource, name)
    }

    fn was_done(&self, request: RequestId) -> bool {
        self.service.was_done(request)
    }

    async fn with_secrets(&self, catalog: Arc<Catalog>, program: &Program) -> Result<Arc<Catalog>> {
        self.require_on_cluster(Action::Alter)?;
        self.service.with_secrets(catalog, program).await
    }

    async fn change(&self, request: RequestId, change: Change) -> Result<()> {
        let (what, run_as) = (describe(&change), created_job(&change).and_then(|job| self.run_as(job, None)));
        let names = quoted_names(&change);
        self.check_change(&change).await.map_err(|error| self.conceal(error, &names))?;
        let change = match run_as {
            Some(run_as) => Change::All(vec![change, run_as]),
            None => change,
        };
        self.record(&what, self.service.change(request, change).await).map_err(|error| self.conceal(error, &names))
    }

    async fn try_change(&self, change: Change) -> Result<()> {
        let names = quoted_names(&change);
        let trying = async { self.check_change(&change).await.map(|()| self.service.try_change(change))?.await };
        trying.await.map_err(|error| self.conceal(error, &names))
    }

    async fn begin(
        &self,
        caller: &Caller,
        job: &str,
        goal: Goal,
        planned_at: Option<CatalogVersion>,
        mut first: Vec<Change>,
    ) -> Result<RequestId> {
        self.require(Action::Alter, Resource::Job, job)?;
        let catalog = self.service.catalog();
        first.iter().try_for_each(|change| self.may_make(&catalog, change))?;
        let output = catalog.topic(&catalog.job(job)?.output_topic)?;
        if output.owner.is_none() {
            self.require(Action::Write, Resource::Topic, &output.name)?;
        }
        let mut then = Vec::new();
        let what = match &goal {
            Goal::Replace(replacement) => {
                self.may_run(&replacement.program, replacement.inputs.iter())?;
                first.extend(self.run_as(job, catalog.job(job)?.runs_as.as_deref()));
                format!("replace job `{job}`")
            }
            Goal::Rebuild { version, .. } => {
                self.may_run(&version.program, version.inputs.iter().map(|input| &input.topic))?;
                then.extend(self.run_as(&version.name, None));
                format!("rebuild job `{job}`")
            }
            Goal::Swap { with, .. } => {
                // Its rows will show under the other's name.
                self.require(Action::Delete, Resource::Job, with)?;
                self.require(Action::Read, Resource::Topic, &catalog.job(with)?.output_topic)?;
                format!("swap job `{job}` with `{with}`")
            }
            _ => self.require_on_cluster(Action::Alter).map(|()| format!("operate on job `{job}`"))?,
        };
        let beginning = Beginning { planned_at, restored: None, first, then };
        self.record(&what, self.service.begin_operation(caller, job, goal, beginning).await)
    }

    async fn outcome(&self, operation: RequestId) -> Result<String> {
        self.service.outcome(operation).await
    }

    /// To decode records with, which needs only the right to read them.
    async fn fresh_registry(&self) -> Result<Arc<Registry>> {
        self.service.fresh_registry().await
    }

    async fn register_schema(&self, subject: &str, kind: SchemaKind, text: String) -> Result<SchemaId> {
        let registering = self.service.register_schema(subject, kind, text);
        self.perform("register", (Action::Write, Resource::Schema, subject), registering).await
    }

    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>> {
        self.require(Action::Read, Resource::Topic, &topic.name)?;
        Broker::bounds(&*self.service, topic).await
    }

    async fn require_empty(&self, name: &str) -> Result<()> {
        if self.service.catalog().topics.contains_key(name) {
            self.require(Action::Delete, Resource::Topic, name)?;
        }
        self.service.require_empty(name).await
    }

    async fn silence_warnings(&self, topic: &str) -> Vec<String> {
        self.service.silence_upstream(topic, |job| self.may(Action::Describe, Resource::Job, &job.name)).await
    }

    fn spill_files(&self) -> SpillFiles {
        self.service.spill_files()
    }

    async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset> {
        self.require_on_partition(Action::Describe, partition)?;
        self.service.offset_at(partition, time).await
    }

    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
        self.throttle().await;
        self.require_on_partition(Action::Read, partition)?;
        let batches = self.service.read(partition, from, max_bytes).await?;
        self.charge(batches.iter().map(|stored| stored.batch.size()).sum());
        Ok(batches)
    }

    async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset> {
        self.require_on_partition(Action::Write, partition)?;
        self.pay(batch.size()).await;
        self.service.append(partition, batch).await
    }
}

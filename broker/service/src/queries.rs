//! Runs statements and deployments. Engines call the broker with the user's permissions, so SQL obeys the ACLs.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use logmill_auth::{created_job, describe, given_names};
use logmill_catalog::operation::Goal;
use logmill_catalog::{Catalog, Change, Program, Topic};
use logmill_engine::connection::TextValue;
use logmill_engine::{Broker, Caller, Deployed, Period, SqlReplies};
use logmill_jobs::{OperationStart, await_outcome};
use logmill_schemas::registry::{Offer, register};
use logmill_topics::PartitionReader;
use logmill_types::access::{Action, Resource};
use logmill_types::admin::{DeployJobRequest, VerifyReply};
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::registry::{Registry, SchemaId, SchemaKind};
use logmill_types::spill::SpillFiles;
use logmill_types::time::Millis;
use logmill_types::units::counted;
use logmill_types::{Bounds, CatalogVersion, Error, ErrorKind, Offset, PartitionId, RequestId, Result};

use crate::RequestContext;

impl RequestContext {
    pub async fn sql(&self, statement: &str, caller: Caller) -> Result<SqlReplies> {
        self.sql_with(statement, Vec::new(), caller).await
    }

    /// Runs a statement with the values of `$1`, `$2` and so on.
    pub async fn sql_with(&self, statement: &str, parameters: Vec<TextValue>, caller: Caller) -> Result<SqlReplies> {
        self.require_login()?;
        self.cluster().fresh_catalog().await.map_err(Error::without_effect)?;
        let (actor, text) = (Arc::new(self.clone()), statement.to_owned());
        let replies = self.service.queries.execute(actor.clone(), statement, parameters, caller).await;
        let conceal = move |error| actor.conceal(error, &text);
        let replies = replies.map_err(&conceal)?;
        Ok(replies.map_err(conceal).boxed())
    }

    pub async fn deploy(&self, request: DeployJobRequest, caller: Caller) -> Result<Deployed> {
        // Check the permission first, before any work is spent on the module.
        self.require(if request.replace { Action::Alter } else { Action::Create }, Resource::Job, &request.name)?;
        let deployer = self.service.deployer.as_ref().ok_or_else(|| Error::invalid("this node runs no processors"))?;
        self.cluster().fresh_catalog().await.map_err(Error::without_effect)?;
        deployer.deploy(Arc::new(self.clone()), request, caller).await
    }

    /// Verifies a job's output for `period`. The last reply holds the verdict.
    pub async fn verify(&self, name: &str, period: Period) -> Result<Vec<VerifyReply>> {
        let pin = self.pin(name).await?;
        let (job, cut) = pin.cut().await?;
        let replies = self.service.queries.verify(Arc::new(self.clone()), &job, &cut, period).await;
        pin.release().await.and(replies).map_err(|error| self.conceal(error, name))
    }

    /// Returns the change that makes a job run as this user, or `None` if `before` is already that user.
    fn run_as(&self, job: &str, before: Option<&str>) -> Option<Change> {
        let user = self.limited_user();
        (user != before).then(|| Change::RunAs { job: job.to_owned(), user: user.map(str::to_owned) })
    }

    /// Checks the permissions for a change. They depend on what exists, so ACLs are checked against a fresh catalog.
    async fn check_change(&self, change: &Change) -> Result<()> {
        self.require_login()?;
        let catalog = match self.limited_user() {
            Some(_) => self.cluster().fresh_catalog().await.map_err(Error::without_effect)?,
            None => self.cluster().catalog(),
        };
        self.may_make(&catalog, change)
    }
}

#[async_trait]
impl Broker for RequestContext {
    fn now(&self) -> Millis {
        self.cluster().now()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.cluster().catalog()
    }

    async fn fresh_catalog(&self) -> Result<Arc<Catalog>> {
        self.cluster().fresh_catalog().await
    }

    fn may(&self, action: Action, resource: Resource, name: &str) -> bool {
        self.principal.may(action, resource, name)
    }

    fn require(&self, action: Action, resource: Resource, name: &str) -> Result<()> {
        self.principal.require(action, resource, name)
    }

    fn was_done(&self, request: RequestId) -> bool {
        self.cluster().catalog_state().was_done(request)
    }

    async fn with_secrets(&self, catalog: Arc<Catalog>, program: &Program) -> Result<Arc<Catalog>> {
        self.require_on_cluster(Action::Alter)?;
        self.cluster().with_secrets(catalog, program).await
    }

    async fn change(&self, request: RequestId, change: Change) -> Result<()> {
        let (what, run_as) = (describe(&change), created_job(&change).and_then(|job| self.run_as(job, None)));
        let names = given_names(&change);
        self.check_change(&change).await.map_err(|error| self.conceal(error, &names))?;
        let change = match run_as {
            Some(run_as) => Change::All(vec![change, run_as]),
            None => change,
        };
        self.record(&what, self.cluster().apply_change(request, change).await)
            .map_err(|error| self.conceal(error, &names))
    }

    async fn try_change(&self, change: Change) -> Result<()> {
        let names = given_names(&change);
        let trying = async { self.check_change(&change).await.map(|()| self.cluster().try_change(change))?.await };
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
        let catalog = self.cluster().catalog();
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
                // The rows of `with` will become visible under the name of `job`.
                self.require(Action::Delete, Resource::Job, with)?;
                self.require(Action::Read, Resource::Topic, &catalog.job(with)?.output_topic)?;
                format!("swap job `{job}` with `{with}`")
            }
            _ => self.require_on_cluster(Action::Alter).map(|()| format!("operate on job `{job}`"))?,
        };
        let beginning = OperationStart { planned_at, restored: None, first, then };
        self.record(&what, self.service.jobs.operations.begin_operation(caller, job, goal, beginning).await)
    }

    async fn outcome(&self, operation: RequestId) -> Result<String> {
        await_outcome(self.cluster(), operation, drop).await
    }

    /// Needs no schema permission, because engines use it to decode records that the user is allowed to read.
    async fn fresh_registry(&self) -> Result<Arc<Registry>> {
        self.cluster().fresh_registry().await
    }

    async fn register_schema(&self, subject: &str, kind: SchemaKind, text: String) -> Result<SchemaId> {
        let (offer, schemas) = (Offer::new(kind, text), &self.service.topics.registry);
        let decide = |registry: &Registry| register(registry, subject, &offer);
        let registering = async { Ok(schemas.edit_registry(RequestId::default(), decide).await??.id) };
        self.perform("register", (Action::Write, Resource::Schema, subject), registering).await
    }

    async fn bounds(&self, topic: &Topic) -> Result<Vec<Bounds>> {
        self.require(Action::Read, Resource::Topic, &topic.name)?;
        self.service.topics.fetcher.bounds(topic).await
    }

    async fn require_empty(&self, name: &str) -> Result<()> {
        let Ok(topic) = self.catalog().topic(name).cloned() else { return Ok(()) };
        self.require(Action::Delete, Resource::Topic, name)?;
        match self.service.topics.fetcher.bounds(&topic).await?.iter().map(|bounds| bounds.end - bounds.start).sum() {
            0 => Ok(()),
            records => {
                Err(Error::new(ErrorKind::Conflict, format!("topic `{name}` has {}", counted(records, "record")))
                    .with_help(format!("choose another name, or run `logmill topic delete {name}`")))
            }
        }
    }

    async fn silence_warnings(&self, topic: &str) -> Vec<String> {
        let monitor = &self.service.jobs.monitor;
        monitor.silence_upstream(topic, |job| self.may(Action::Describe, Resource::Job, &job.name)).await
    }

    fn spill_files(&self) -> SpillFiles {
        self.service.topics.admission.spill_files()
    }

    async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset> {
        self.require_on_partition(Action::Describe, partition)?;
        self.service.topics.fetcher.offset_at(partition, time).await
    }

    async fn read(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Vec<StoredBatch>> {
        self.throttle().await;
        self.require_on_partition(Action::Read, partition)?;
        let batches = self.service.topics.fetcher.read(partition, from, max_bytes).await?;
        self.charge(batches.iter().map(|stored| stored.batch.size()).sum());
        Ok(batches)
    }

    async fn append(&self, partition: PartitionId, batch: Batch) -> Result<Offset> {
        self.require_on_partition(Action::Write, partition)?;
        self.pay(batch.size()).await;
        self.service.topics.appender.append(partition, batch).await
    }
}

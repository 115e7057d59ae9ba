//! Operations on jobs and on the cluster. Those that access the nodes' files or S3 require an administrator.

use logmill_auth::hash_password;
use logmill_catalog::Change;
use logmill_catalog::nodes::Role;
use logmill_engine::{Broker, Caller};
use logmill_jobs::{Pin, with_upstream};
use logmill_types::access::Action::{Alter, Describe, Read};
use logmill_types::access::{Resource, UserChange};
use logmill_types::admin::{SetUserRequest, WaitProgress};
use logmill_types::jobs::Upstream;
use logmill_types::{NodeId, RequestId, Result};
use tokio::sync::mpsc;

use crate::RequestContext;

impl RequestContext {
    /// Identifies the author of a request. A logged-in user's name overrides the `author` that the client sent.
    pub fn caller(&self, request: u64, author: String) -> Caller {
        Caller { request: RequestId(request), author: self.user().map_or(author, str::to_owned), attachment: None }
    }

    /// Waits for a job and reports progress, including that of upstream jobs. With `finish`, it may finish them too.
    pub async fn wait_for_job(
        &self,
        name: &str,
        finish: Option<Upstream>,
        progress: &mpsc::Sender<Result<WaitProgress>>,
    ) -> Result<()> {
        self.require(if finish.is_some() { Alter } else { Describe }, Resource::Job, name)?;
        let (catalog, mut jobs) = (self.cluster().fresh_catalog().await?, Vec::new());
        with_upstream(&catalog, catalog.job(name)?, &mut jobs);
        let is_cascade = finish == Some(Upstream::Finish);
        let action = if is_cascade { Alter } else { Describe };
        let conceal = |error| self.conceal(error, name);
        jobs.iter().try_for_each(|job| self.require(action, Resource::Job, &job.name)).map_err(conceal)?;
        if finish.is_some() {
            let others = if is_cascade { ", and those that feed it" } else { "" };
            self.note("change", &format!("finish job `{name}`{others}"));
        }
        let monitor = &self.service.jobs.monitor;
        let waited = monitor.wait_for_jobs(jobs, finish, progress, &|job, info| self.without_values(job, info)).await;
        waited.map_err(conceal)
    }

    pub async fn begin_rescale(&self, caller: &Caller, name: &str, parallelism: u32) -> Result<RequestId> {
        let beginning = self.service.jobs.operations.begin_rescale(caller, name, parallelism);
        self.perform(&format!("rescale to {parallelism}"), (Alter, Resource::Job, name), beginning).await
    }

    pub async fn cancel_operation(&self, request: RequestId, name: &str) -> Result<()> {
        let cancelling = self.service.jobs.operations.cancel_operation(request, name);
        self.perform("cancel an operation", (Alter, Resource::Job, name), cancelling).await
    }

    /// Pins a job for verification. The user must be allowed to read the job and each topic that it reads or writes.
    pub async fn pin(&self, name: &str) -> Result<Pin> {
        self.require(Read, Resource::Job, name)?;
        let catalog = self.cluster().fresh_catalog().await?;
        let job = catalog.job(name)?;
        let mut topics = job.inputs.iter().map(|input| input.topic.clone()).chain(job.topics_written());
        topics.try_for_each(|topic| self.require(Read, Resource::Topic, &topic))?;
        self.service.jobs.operations.pin(name).await
    }

    pub async fn begin_savepoint(&self, caller: &Caller, name: &str, url: &str) -> Result<RequestId> {
        let beginning = self.service.jobs.operations.begin_savepoint(caller, name, url);
        self.administer(&format!("save job `{name}` to {url}"), beginning).await
    }

    pub async fn begin_restore(
        &self,
        caller: &Caller,
        name: &str,
        url: &str,
        parallelism: Option<u32>,
    ) -> Result<RequestId> {
        let beginning = self.service.jobs.operations.begin_restore(caller, name, url, parallelism);
        self.administer(&format!("restore job `{name}` from {url}"), beginning).await
    }

    pub async fn export(&self, caller: &Caller, url: &str, progress: impl Fn(String)) -> Result<String> {
        self.administer(&format!("export to {url}"), self.service.jobs.exporter.export(caller, url, progress)).await
    }

    pub async fn import(&self, caller: &Caller, url: &str, progress: impl Fn(String)) -> Result<String> {
        self.administer(&format!("import from {url}"), self.service.jobs.exporter.import(caller, url, progress)).await
    }

    pub async fn set_role(&self, node: NodeId, role: Role) -> Result<()> {
        let setting = self.cluster().set_role(node, role);
        self.administer(&format!("set the role of node {node} to {role:?}"), setting).await
    }

    pub async fn recover(&self) -> Result<Vec<String>> {
        self.administer("recover the cluster", self.service.topics.outbox.recover()).await
    }

    pub async fn change_user(&self, request: RequestId, name: String, change: UserChange) -> Result<()> {
        self.change(request, Change::User(name, Box::new(change))).await
    }

    pub async fn set_user(&self, request: SetUserRequest) -> Result<()> {
        let SetUserRequest { name, request_id, create, password, bytes_per_second, statements } = request;
        self.require_on_cluster(Alter)?;
        let hashing = move || password.as_deref().map(hash_password).transpose();
        let password = self.cluster().env().blocking(hashing).await?;
        let change = UserChange::Set { password, bytes_per_second, statements, is_new: create };
        self.change_user(RequestId(request_id), name, change).await
    }
}

//! Jobs that run a user's processor.

use logmill_types::admin::{DeployJobRequest, JobStateRequest};
use logmill_types::limits::MAX_MODULE_BYTES;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorKind, Result};

use crate::Client;
use crate::admin::new_request_id;

/// A processor, with its topics and its settings.
#[derive(Clone, Debug)]
pub struct FunctionJob(DeployJobRequest);

impl FunctionJob {
    /// Runs a Wasm module. `label`, such as its file name, identifies the module in messages and the job's history.
    pub fn wasm(label: &str, module: Vec<u8>) -> Self {
        Self(DeployJobRequest { module, module_name: label.to_owned(), ..Default::default() })
    }

    /// Runs a processor that is built into every node under this name.
    pub fn native(processor: &str) -> Self {
        Self(DeployJobRequest { native: processor.to_owned(), ..Default::default() })
    }

    /// Assigns a topic to the next input, or to a named input if written as `INPUT=TOPIC`.
    pub fn from_topic(mut self, topic: &str) -> Self {
        self.0.from_topics.push(topic.to_owned());
        self
    }

    /// Sets the output topic, which is created if it is missing.
    pub fn to_topic(mut self, topic: &str) -> Self {
        self.0.to_topic = topic.to_owned();
        self
    }

    /// Sets the topic of a side output. The default is `JOB.NAME`.
    pub fn side_output(mut self, name: &str, topic: &str) -> Self {
        self.0.side_outputs.insert(name.to_owned(), topic.to_owned());
        self
    }

    /// Passes a setting to the processor.
    pub fn config(mut self, name: &str, value: &str) -> Self {
        self.0.config.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Sets a job option, such as `on_error` or `cpu_budget`.
    pub fn option(mut self, name: &str, value: &str) -> Self {
        self.0.options.insert(name.to_owned(), value.to_owned());
        self
    }
}

pub(crate) fn check_module(label: &str, module: &[u8]) -> Result<()> {
    if module.len() <= MAX_MODULE_BYTES {
        return Ok(());
    }
    Err(Error::new(ErrorKind::TooLarge, format!("{label} is over {}", format_size(MAX_MODULE_BYTES as u64)))
        .with_help("build it with --release"))
}

impl Client {
    /// Creates a job and returns a human-readable report. If it fails, nothing has been created.
    pub async fn create_job(&self, name: &str, job: FunctionJob) -> Result<String> {
        self.deploy(name, job, false).await
    }

    /// Replaces a job's processor. The job keeps its position, state, topics, and any settings that are not given.
    pub async fn replace_job(&self, name: &str, job: FunctionJob) -> Result<String> {
        self.deploy(name, job, true).await
    }

    async fn deploy(&self, name: &str, FunctionJob(request): FunctionJob, replace: bool) -> Result<String> {
        check_module(&request.module_name, &request.module)?;
        let (name, author) = (name.to_owned(), self.author.to_string());
        let request = DeployJobRequest { name, author, replace, request_id: new_request_id(), ..request };
        self.operate(request, |mut admin, request| async move { admin.deploy_job(request).await }, |_| {}).await
    }

    /// Returns a processor job's committed state for a key, or its broadcast state for `None`. The result is a JSON
    /// object with a field for each non-empty state.
    pub async fn job_state(&self, name: &str, key: Option<&[u8]>) -> Result<String> {
        let request = JobStateRequest { name: name.to_owned(), key: key.map(<[u8]>::to_vec) };
        Ok(self.call(request, |mut admin, request| async move { admin.get_job_state(request).await }).await?.json)
    }
}

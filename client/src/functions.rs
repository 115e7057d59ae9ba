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
    /// `label` is what messages and the job's history call the module, such as its file's name.
    pub fn wasm(label: &str, module: Vec<u8>) -> Self {
        Self(DeployJobRequest { module, module_name: label.to_owned(), ..Default::default() })
    }

    /// A processor that every node has built in under this name.
    pub fn native(processor: &str) -> Self {
        Self(DeployJobRequest { native: processor.to_owned(), ..Default::default() })
    }

    /// Gives the next input its topic. `INPUT=TOPIC` names the input.
    pub fn from_topic(mut self, topic: &str) -> Self {
        self.0.from_topics.push(topic.to_owned());
        self
    }

    /// It is created if it is missing.
    pub fn to_topic(mut self, topic: &str) -> Self {
        self.0.to_topic = topic.to_owned();
        self
    }

    /// The default is `JOB.NAME`.
    pub fn side_output(mut self, name: &str, topic: &str) -> Self {
        self.0.side_outputs.insert(name.to_owned(), topic.to_owned());
        self
    }

    /// A setting for the processor.
    pub fn config(mut self, name: &str, value: &str) -> Self {
        self.0.config.insert(name.to_owned(), value.to_owned());
        self
    }

    /// An option of the job, such as `on_error` or `cpu_budget`.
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
    /// Returns a report for a person to read. If it fails, nothing has been created.
    pub async fn create_job(&self, name: &str, job: FunctionJob) -> Result<String> {
        self.deploy(name, job, false).await
    }

    /// Gives a job another processor. It keeps its position, its state, its topics and the settings that are not given.
    pub async fn replace_job(&self, name: &str, job: FunctionJob) -> Result<String> {
        self.deploy(name, job, true).await
    }

    async fn deploy(&self, name: &str, FunctionJob(request): FunctionJob, replace: bool) -> Result<String> {
        check_module(&request.module_name, &request.module)?;
        let (name, author) = (name.to_owned(), self.author.to_string());
        let request = DeployJobRequest { name, author, replace, request_id: new_request_id(), ..request };
        self.operate(request, |mut admin, request| async move { admin.deploy_job(request).await }, |_| {}).await
    }

    /// What a processor's job has committed for a key, or without one its broadcast state. It is a JSON object with a
    /// field for each state that holds something.
    pub async fn job_state(&self, name: &str, key: Option<&[u8]>) -> Result<String> {
        let request = JobStateRequest { name: name.to_owned(), key: key.map(<[u8]>::to_vec) };
        Ok(self.call(request, |mut admin, request| async move { admin.get_job_state(request).await }).await?.json)
    }
}

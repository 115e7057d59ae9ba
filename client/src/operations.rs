//! Rescaling, saving, restoring and verifying jobs, and their history.

use std::collections::BTreeMap;

use logmill_types::admin::{self as wire, NameRequest, OperationProgress, TopicOffsets};
use logmill_types::{Error, ErrorKind, Result};
use logmill_wire::grpc::from_status;
use serde::Serialize;
use tonic::{Response, Status, Streaming};

use crate::Client;
use crate::admin::{change, new_request_id};
use crate::info::as_rfc_3339;
use crate::servers::Admin;

/// A line of a job's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobEvent {
    /// When the event happened, in milliseconds since 1970, or `None` if that was not recorded.
    #[serde(serialize_with = "as_rfc_3339")]
    pub time: Option<i64>,
    /// Who asked for the change, as reported by their client. See [`Client::with_author`].
    pub author: Option<String>,
    /// What happened, such as `created`, `replaced` or `rescaled from 4 to 8`.
    pub action: String,
    /// For each input topic, the next offset to be read in each partition.
    pub offsets: BTreeMap<String, Vec<u64>>,
    /// The statement that the job ran from then on, if that was set.
    pub definition: Option<String>,
}

/// How a view compares with the batch engine's answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// How many of the view's rows are right.
    pub matched: u64,
    /// The rows that the view lacks, each a JSON object.
    pub missing: Vec<String>,
    /// The rows that the view has and should not, each a JSON object.
    pub unexpected: Vec<String>,
    /// For each input topic, the offset in each partition up to which it was recomputed.
    pub offsets: BTreeMap<String, Vec<u64>>,
    /// Notes on what could not be compared, or may explain a difference.
    pub notes: Vec<String>,
    /// The job's counts. The comparison leaves out its late and rejected records.
    pub records: crate::RecordCounts,
    /// How many input records the job had yet to read.
    pub unread: u64,
}

fn by_topic(offsets: Vec<TopicOffsets>) -> BTreeMap<String, Vec<u64>> {
    offsets.into_iter().map(|each| (each.topic, each.offsets)).collect()
}

fn event(wire::JobEvent { time, author, action, definition, offsets }: wire::JobEvent) -> JobEvent {
    JobEvent { time, author, action, offsets: by_topic(offsets), definition }
}

fn ended_early() -> Error {
    Error::new(ErrorKind::UnknownOutcome, "the server ended its report early")
}

impl Client {
    /// Spreads a job's keys among `parallelism` owners, and returns a report for a person to read.
    ///
    /// Like a savepoint or a restore, a rescale continues if this call is dropped. `progress` receives status updates.
    pub async fn rescale_job(&self, name: &str, parallelism: u32, progress: impl FnMut(&str)) -> Result<String> {
        let (name, author) = (name.to_owned(), self.author.to_string());
        let request = wire::RescaleJobRequest { name, request_id: new_request_id(), author, parallelism };
        self.operate(request, |mut admin, request| async move { admin.rescale_job(request).await }, progress).await
    }

    /// Writes a savepoint to a folder that every node reaches: an absolute path, or `s3://BUCKET/PATH`.
    pub async fn save_job(&self, name: &str, url: &str, progress: impl FnMut(&str)) -> Result<String> {
        let request = self.savepoint_request(name, url, None);
        self.operate(request, |mut admin, request| async move { admin.save_job(request).await }, progress).await
    }

    /// Restores a job from a savepoint, creating it or replacing the existing job of that name.
    pub async fn restore_job(
        &self,
        name: &str,
        url: &str,
        parallelism: Option<u32>,
        progress: impl FnMut(&str),
    ) -> Result<String> {
        let request = self.savepoint_request(name, url, parallelism);
        self.operate(request, |mut admin, request| async move { admin.restore_job(request).await }, progress).await
    }

    fn savepoint_request(&self, name: &str, url: &str, parallelism: Option<u32>) -> wire::SavepointRequest {
        let (name, url, author) = (name.to_owned(), url.to_owned(), self.author.to_string());
        wire::SavepointRequest { name, request_id: new_request_id(), author, url, parallelism }
    }

    /// Writes all topics, group offsets, schemas, users, definitions and job state to a folder that the nodes reach.
    pub async fn export(&self, url: &str, progress: impl FnMut(&str)) -> Result<String> {
        let request = wire::TransferRequest { url: url.to_owned(), request_id: new_request_id() };
        self.operate(request, |mut admin, request| async move { admin.export(request).await }, progress).await
    }

    /// Fills an empty cluster from an export. If it is interrupted, the next call resumes where it stopped.
    pub async fn import(&self, url: &str, progress: impl FnMut(&str)) -> Result<String> {
        let request = wire::TransferRequest { url: url.to_owned(), request_id: new_request_id() };
        self.operate(request, |mut admin, request| async move { admin.import(request).await }, progress).await
    }

    /// Ends the replacement, swap, rescale, savepoint or restore that is under way, and leaves the job as it was.
    pub async fn cancel_job_operation(&self, name: &str) -> Result<()> {
        self.call(change(name), |mut admin, request| async move { admin.cancel_operation(request).await })
            .await
            .map(drop)
    }

    /// Returns a job's history, oldest event first.
    pub async fn job_history(&self, name: &str) -> Result<Vec<JobEvent>> {
        let request = NameRequest { name: name.to_owned() };
        let history =
            self.call(request, |mut admin, request| async move { admin.get_job_history(request).await }).await?;
        Ok(history.events.into_iter().map(event).collect())
    }

    /// Recomputes a view in batch, and compares the rows whose time is in `from..until`, in milliseconds since 1970.
    /// Fails with [`ErrorKind::Conflict`] if the comparison cannot be made.
    pub async fn verify_job(&self, name: &str, from: Option<i64>, until: Option<i64>) -> Result<Verification> {
        let mut retry_policy = self.retry_policy();
        loop {
            let attempt = async {
                let request = wire::VerifyRequest { name: name.to_owned(), from, until };
                let start = async { self.servers.admin().await?.verify_job(request).await.map_err(from_status) };
                let (mut replies, mut found) =
                    (retry_policy.within(start).await?.into_inner(), Verification::default());
                retry_policy.begin_long_try();
                while let Some(reply) = self.next_message(&mut replies).await? {
                    retry_policy.note_heartbeat();
                    for wire::RowDifference { missing, row } in reply.differences {
                        if missing { &mut found.missing } else { &mut found.unexpected }.push(row);
                    }
                    if let Some(wire::Verdict { matched, offsets, notes, records, unread }) = reply.verdict {
                        let (offsets, records) = (by_topic(offsets), crate::info::counts(records));
                        return Ok(Verification { matched, offsets, notes, records, unread, ..found });
                    }
                }
                Err(ended_early())
            };
            match attempt.await {
                Ok(found) => return Ok(found),
                Err(error) => self.after_failure(&mut retry_policy, error).await?,
            }
        }
    }

    /// Starts an operation and follows it to its end. A retry has the same request id, so it follows the same one.
    pub(crate) async fn operate<
        Q: Clone,
        F: Future<Output = Result<Response<Streaming<OperationProgress>>, Status>>,
    >(
        &self,
        request: Q,
        send: impl Fn(Admin, Q) -> F,
        mut progress: impl FnMut(&str),
    ) -> Result<String> {
        let mut retry_policy = self.retry_policy();
        loop {
            let attempt = async {
                let admin = retry_policy.within(self.servers.admin()).await?;
                let sent = send(admin, request.clone());
                let mut reports = retry_policy.within(async { sent.await.map_err(from_status) }).await?.into_inner();
                while let Some(OperationProgress { text, done }) = self.next_message(&mut reports).await? {
                    if done {
                        return Ok(text);
                    } else if !text.is_empty() {
                        retry_policy.note_progress();
                        progress(&text);
                    }
                }
                Err(ended_early())
            };
            match attempt.await {
                Ok(report) => return Ok(report),
                Err(error) => self.after_failure(&mut retry_policy, error).await?,
            }
        }
    }
}

//! gRPC admin calls, including those for jobs. Each change has a random request id, so a retry applies it only once.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use logmill_types::admin::{self as wire, ChangeRequest, Empty, NameRequest};
use logmill_types::jobs::WaitReason;
use logmill_types::{Error, ErrorKind, Result};
use logmill_wire::grpc::from_status;
use tonic::{Response, Status, Streaming};

use crate::retry::RetryPolicy;
use crate::servers::Admin;
use crate::{Client, JobInfo, Upstream, info};

/// A node that reports no quorum for longer than an election takes may be cut off, so the client asks another.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);

pub(crate) fn new_request_id() -> u64 {
    RandomState::new().hash_one(0).max(1)
}

pub(crate) fn change(name: &str) -> ChangeRequest {
    ChangeRequest { name: name.to_owned(), request_id: new_request_id() }
}

impl Client {
    pub(crate) async fn after_failure(&self, retry_policy: &mut RetryPolicy, error: Error) -> Result<()> {
        if error.is_retriable() {
            self.servers.forget_connection();
        }
        retry_policy.after_failure(error, std::future::pending()).await
    }

    pub(crate) async fn call<Q: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        request: Q,
        send: impl Fn(Admin, Q) -> F,
    ) -> Result<T> {
        let mut retry_policy = self.retry_policy();
        loop {
            let admin = retry_policy.within(self.servers.admin()).await;
            let sent = admin.map(|admin| send(admin, request.clone()));
            match retry_policy.within(async { sent?.await.map_err(from_status) }).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(error) => self.after_failure(&mut retry_policy, error).await?,
            }
        }
    }

    /// Receives the next message. The server sends on a timer, so this has its own timeout, independent of progress.
    pub(crate) async fn next_message<T>(&self, stream: &mut Streaming<T>) -> Result<Option<T>> {
        self.retry_policy().within(async { stream.message().await.map_err(from_status) }).await
    }

    /// Every job and view, in order of name.
    pub async fn jobs(&self) -> Result<Vec<JobInfo>> {
        let list = self.call(Empty {}, |mut admin, request| async move { admin.list_jobs(request).await }).await?;
        Ok(list.jobs.into_iter().map(info::job).collect())
    }

    /// Describes a job or a view. Fails with [`ErrorKind::NotFound`] if there is none of that name.
    pub async fn job(&self, name: &str) -> Result<JobInfo> {
        let request = NameRequest { name: name.to_owned() };
        self.call(request, |mut admin, request| async move { admin.get_job(request).await }).await.map(info::job)
    }

    /// Pauses a job. Once this returns, the job commits nothing until it is resumed.
    pub async fn pause_job(&self, name: &str) -> Result<()> {
        self.call(change(name), |mut admin, request| async move { admin.pause_job(request).await }).await.map(drop)
    }

    /// Resumes a paused or failed job from where it stopped.
    pub async fn resume_job(&self, name: &str) -> Result<()> {
        self.resume(name, false).await
    }

    /// Resumes a job that failed at a record, and rejects that record.
    pub async fn skip_and_resume_job(&self, name: &str) -> Result<()> {
        self.resume(name, true).await
    }

    async fn resume(&self, name: &str, skip: bool) -> Result<()> {
        let request = wire::ResumeJobRequest { name: name.to_owned(), request_id: new_request_id(), skip };
        self.call(request, |mut admin, request| async move { admin.resume_job(request).await }).await.map(drop)
    }

    /// Deletes a job or a view, with its state and the topics that it owns.
    pub async fn delete_job(&self, name: &str) -> Result<()> {
        self.call(change(name), |mut admin, request| async move { admin.delete_job(request).await }).await.map(drop)
    }

    /// Waits until the job and its upstream jobs have processed all current input and their output is readable. Returns
    /// each of those jobs as it was at that point, this one last. `progress` is called along the way.
    pub async fn wait_for_job(&self, name: &str, progress: impl FnMut(&JobInfo)) -> Result<Vec<JobInfo>> {
        self.wait(name, None, progress).await
    }

    /// Like [`Client::wait_for_job`], but also closes every window and ends the job. It fails with
    /// [`ErrorKind::Conflict`] if a job that feeds it has not finished.
    pub async fn finish_job(&self, name: &str, progress: impl FnMut(&JobInfo)) -> Result<Vec<JobInfo>> {
        self.finish_job_with(name, Upstream::Refuse, progress).await
    }

    /// Like [`Client::finish_job`], but `upstream` chooses what happens to the jobs that feed this one.
    pub async fn finish_job_with(
        &self,
        name: &str,
        upstream: Upstream,
        progress: impl FnMut(&JobInfo),
    ) -> Result<Vec<JobInfo>> {
        self.wait(name, Some(upstream), progress).await
    }

    async fn wait(
        &self,
        name: &str,
        finish: Option<Upstream>,
        mut progress: impl FnMut(&JobInfo),
    ) -> Result<Vec<JobInfo>> {
        let (mut retry_policy, mut seen) = (self.retry_policy(), BTreeMap::new());
        loop {
            let attempt = async {
                let (cascade, alone) = (finish == Some(Upstream::Finish), finish == Some(Upstream::Leave));
                let request = wire::WaitJobRequest { name: name.to_owned(), finish: finish.is_some(), cascade, alone };
                let start = async { self.servers.admin().await?.wait_job(request).await.map_err(from_status) };
                let (mut reports, mut settled) = (retry_policy.within(start).await?.into_inner(), Vec::new());
                let mut had_quorum_at = Instant::now();
                while let Some(report) = self.next_message(&mut reports).await? {
                    let job = info::job(report.job.unwrap_or_default());
                    progress(&job);
                    if job.wait_reason() != Some(WaitReason::Quorum) {
                        had_quorum_at = Instant::now();
                    }
                    let mark = (job.records, job.state_bytes);
                    if seen.insert(job.name.clone(), mark) != Some(mark)
                        || job.wait_reason() == Some(WaitReason::Operation)
                        || job.operation.is_some() && job.wait_reason() != Some(WaitReason::Quorum)
                    {
                        retry_policy.note_progress();
                    } else if (retry_policy.has_run_out() || had_quorum_at.elapsed() > CUT_OFF_AFTER)
                        && !report.job_done
                    {
                        return Err(Error::unavailable(format!("job `{}`: {}", job.name, job.explanation))
                            .with_help(format!("see `logmill job show {}`", job.name)));
                    }
                    settled.extend(report.job_done.then_some(job));
                    if report.done {
                        return Ok(settled);
                    }
                }
                Err(Error::new(ErrorKind::UnknownOutcome, "the server ended the wait"))
            };
            match attempt.await {
                Ok(settled) => return Ok(settled),
                Err(error) => self.after_failure(&mut retry_policy, error).await?,
            }
        }
    }
}

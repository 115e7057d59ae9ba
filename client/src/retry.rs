//! Retries requests until there has been no progress for the client's timeout.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use logmill_types::backoff::Backoff;
use logmill_types::units::{MAX_DURATION, format_duration};
use logmill_types::{Error, ErrorCode, ErrorKind, Result};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Long enough to try a few nodes that do not answer.
pub(crate) const ROUND_OF_NODES: Duration = Duration::from_secs(10);

pub(crate) struct RetryPolicy {
    timeout: Duration,
    deadline: Instant,
    backoff: Backoff,
    last_cause: Option<Error>,
    no_quorum_at: Option<Instant>,
    /// Whether an earlier try may have taken effect, whatever a later one reports.
    is_in_doubt: bool,
    long_try_began: Option<Instant>,
}

impl RetryPolicy {
    pub fn new(timeout: Duration) -> Self {
        let timeout = timeout.min(Duration::from_millis(MAX_DURATION as u64));
        Self {
            timeout,
            deadline: Instant::now() + timeout,
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE, RandomState::new().hash_one(0)),
            last_cause: None,
            no_quorum_at: None,
            is_in_doubt: false,
            long_try_began: None,
        }
    }

    pub fn note_progress(&mut self) {
        *self = Self::new(self.timeout);
    }

    /// Starts a try in which the server sends only heartbeats, however long the work takes.
    pub fn begin_long_try(&mut self) {
        self.long_try_began = Some(Instant::now());
    }

    /// Counts a heartbeat as progress once the try is old enough. A node without a quorum fails a try within seconds.
    pub fn note_heartbeat(&mut self) {
        if let Some(began) = self.long_try_began.filter(|began| began.elapsed() > ROUND_OF_NODES) {
            *self = Self { long_try_began: Some(began), ..Self::new(self.timeout) };
        }
    }

    /// Extends the deadline by time that the cluster is not to blame for.
    pub fn extend(&mut self, by: Duration) {
        self.deadline += by;
    }

    pub fn has_run_out(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Runs `work` until the deadline.
    pub fn within<T, F: Future<Output = Result<T>>>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F> {
        let (deadline, cause) = (self.deadline, self.last_cause.clone());
        let silence = || Error::new(ErrorKind::UnknownOutcome, "the server did not answer");
        // A try that times out may still take effect. The previous failure best explains why it is slow.
        let cut_short = move |_| Err(cause.unwrap_or_else(silence).with_kind(ErrorKind::UnknownOutcome));
        async move { tokio::time::timeout_at(deadline, work).await.unwrap_or_else(cut_short) }
    }

    /// Backs off before a retry, or fails if there is to be none. The pause ends early when `news` resolves.
    pub async fn after_failure(&mut self, cause: Error, news: impl Future<Output = ()>) -> Result<()> {
        if !cause.is_retriable() {
            return Err(cause);
        }
        self.is_in_doubt |= cause.kind() == ErrorKind::UnknownOutcome;
        let has_no_quorum = cause.code() == Some(ErrorCode::NoQuorum);
        // A lost quorum also explains why other nodes are unreachable, so their errors do not replace it at once.
        self.no_quorum_at = if has_no_quorum { Some(Instant::now()) } else { self.no_quorum_at };
        let is_explained = !has_no_quorum && self.no_quorum_at.is_some_and(|at| at.elapsed() < ROUND_OF_NODES);
        let cause = self.last_cause.take().filter(|_| is_explained).unwrap_or(cause);
        let _ = tokio::time::timeout_at(self.deadline.min(Instant::now() + self.backoff.next_pause()), news).await;
        if self.has_run_out() {
            return Err(self.give_up(cause));
        }
        self.last_cause = Some(cause);
        Ok(())
    }

    pub fn give_up(&self, cause: Error) -> Error {
        let help = cause.help().unwrap_or("check that the node is running at that address, or allow a longer timeout");
        let waited = format_duration(self.timeout.as_millis() as i64);
        let kind = if self.is_in_doubt { ErrorKind::UnknownOutcome } else { cause.kind() };
        Error::new(kind, format!("no progress for {waited}: {}", cause.message())).with_help(help)
    }
}

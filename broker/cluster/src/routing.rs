//! Routes a request to a group's leader, and retries it when the leader changes.

use std::time::Duration;

use futures::future::BoxFuture;
use logmill_types::routes::Routes;
use logmill_types::{Error, ErrorKind, NodeId, Result, ShardId};
use tokio::time::{Instant, timeout};

use crate::cluster::LEADER_TIMEOUT;
use crate::status::group_name;
use crate::{Cluster, Leadership};

const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub enum Leader {
    Here(Leadership),
    Elsewhere(NodeId),
}

impl Cluster {
    /// Runs an idempotent request against the leader, with retries. It fails after `LEADER_TIMEOUT` of failures.
    pub fn with_leader<'a, T: Send + 'a, F: Future<Output = Result<T>> + Send + 'a>(
        &'a self,
        shard: ShardId,
        attempt: impl Fn(Leader) -> F + Send + 'a,
    ) -> BoxFuture<'a, Result<T>> {
        // The future is boxed so that the retry state does not enlarge every caller's future.
        Box::pin(self.retry_at_leader(shard, attempt))
    }

    async fn retry_at_leader<T, F: Future<Output = Result<T>>>(
        &self,
        shard: ShardId,
        attempt: impl Fn(Leader) -> F,
    ) -> Result<T> {
        let (group, mut view) = (self.group(shard)?, self.watch_view());
        let (mut failing_since, mut kind) = (None, ErrorKind::Unavailable);
        loop {
            let (leader, began) = (view.borrow_and_update().leader(shard), Instant::now());
            let outcome = match (leader, group.leadership()) {
                (Some(node), _) if node != self.node() => {
                    let mut view = view.clone();
                    let moved = async move { drop(view.wait_for(|view| view.leader(shard) != leader).await) };
                    tokio::select! {
                        biased;
                        outcome = attempt(Leader::Elsewhere(node)) => outcome,
                        () = moved => Err(self.not_led_here(shard).with_kind(ErrorKind::UnknownOutcome)),
                    }
                }
                (_, Some(leadership)) => leadership.during(attempt(Leader::Here(leadership.clone()))).await,
                (_, None) => Err(self.not_led_here(shard)),
            };
            let error = match outcome {
                Err(error) if error.is_retriable() => error,
                // An earlier attempt may have succeeded, so the outcome stays unknown despite this refusal.
                Err(error) if error.kind() == ErrorKind::DiskFull && kind == ErrorKind::UnknownOutcome => {
                    return Err(error.with_kind(kind));
                }
                done => return done,
            };
            kind = if error.kind() == ErrorKind::UnknownOutcome { error.kind() } else { kind };
            // A long attempt, such as a long poll, was not failing all that time, so it restarts the timeout.
            let since = failing_since.filter(|_| began.elapsed() < LEADER_TIMEOUT).unwrap_or_else(Instant::now);
            // Without a quorum no leader will come, so fail at once, unless a retry could resolve an unknown outcome.
            let is_hopeless =
                leader.is_none() && kind == ErrorKind::Unavailable && self.missing_quorum(shard).is_some();
            if is_hopeless || failing_since.insert(since).elapsed() >= LEADER_TIMEOUT {
                return Err(error.with_kind(kind));
            }
            let _ = timeout(RETRY_PAUSE, view.changed()).await;
        }
    }

    /// Fails, with the reason, unless this node leads the shard.
    pub fn leadership(&self, shard: ShardId) -> Result<Leadership> {
        self.group(shard)?.leadership().ok_or_else(|| self.not_led_here(shard))
    }

    pub fn not_led_here(&self, shard: ShardId) -> Error {
        let leader = self.view().leader(shard);
        match leader {
            Some(leader) => Error::unavailable(format!("{} is now led by node {leader}", group_name(shard))),
            None => self
                .why_leaderless(shard)
                .with_help("`logmill cluster health` shows what is wrong. Nothing that was acknowledged is lost"),
        }
    }

    pub fn routes(&self) -> Routes {
        let (addresses, view) = (self.addresses().into_iter().collect(), self.view());
        let leaders = self.groups().iter().map(|group| view.leader(group.id())).collect();
        Routes { node: self.node(), addresses, leaders }
    }
}

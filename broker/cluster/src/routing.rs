//! Takes a request to a group's leader, wherever that is and however it changes.

use std::time::Duration;

use futures::future::BoxFuture;
use logmill_proto::wire::Routes;
use logmill_proto::{Error, ErrorKind, NodeId, Result, ShardId, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::network::Lane;
use crate::protocol::Call;
use crate::status::group_name;
use crate::{Cluster, Lead};

/// Long enough for an election, and for a second one after a split vote.
pub(crate) const LEADER_PATIENCE: Duration = Duration::from_secs(3);

const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub enum Leader {
    Here(Lead),
    Elsewhere(NodeId),
}

impl Cluster {
    /// Makes a request that is harmless to repeat. It fails once the group has gone some seconds without taking it.
    pub fn with_leader<'a, T: Send + 'a, F: Future<Output = Result<T>> + Send + 'a>(
        &'a self,
        shard: ShardId,
        attempt: impl Fn(Leader) -> F + Send + 'a,
    ) -> BoxFuture<'a, Result<T>> {
        // Boxed, or each caller's future would have room for all that a retry needs.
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
            let outcome = match (leader, group.lead()) {
                (Some(node), _) if node != self.node() => {
                    let mut view = view.clone();
                    let moved = async move { drop(view.wait_for(|view| view.leader(shard) != leader).await) };
                    tokio::select! {
                        biased;
                        outcome = attempt(Leader::Elsewhere(node)) => outcome,
                        () = moved => Err(self.not_led_here(shard).with_kind(ErrorKind::UnknownOutcome)),
                    }
                }
                (_, Some(lead)) => lead.during(attempt(Leader::Here(lead.clone()))).await,
                (_, None) => Err(self.not_led_here(shard)),
            };
            let error = match outcome {
                Err(error) if error.is_retriable() => error,
                // This refusal does not undo an earlier try.
                Err(error) if error.kind() == ErrorKind::DiskFull && kind == ErrorKind::UnknownOutcome => {
                    return Err(error.with_kind(kind));
                }
                done => return done,
            };
            kind = if error.kind() == ErrorKind::UnknownOutcome { error.kind() } else { kind };
            // A request that waited long for something to happen was not failing all that time.
            let since = failing_since.filter(|_| began.elapsed() < LEADER_PATIENCE).unwrap_or_else(Instant::now);
            // No election will come, so the caller hears why at once, unless a later try could clear up a doubt.
            let is_hopeless =
                leader.is_none() && kind == ErrorKind::Unavailable && self.missing_quorum(shard).is_some();
            if is_hopeless || failing_since.insert(since).elapsed() >= LEADER_PATIENCE {
                return Err(error.with_kind(kind));
            }
            let _ = timeout(RETRY_PAUSE, view.changed()).await;
        }
    }

    /// Sends a question to the service on the node that leads `shard`.
    pub fn ask<'a, Q: Serialize, A: DeserializeOwned + 'a>(
        &'a self,
        node: NodeId,
        shard: ShardId,
        lane: Lane,
        question: &Q,
    ) -> impl Future<Output = Result<A>> + use<'a, Q, A> {
        self.local.peers.call(node, lane, Call::Question(shard, codec::encode(question).into()))
    }

    /// Fails, with the reason, unless this node leads the shard.
    pub fn lead(&self, shard: ShardId) -> Result<Lead> {
        self.group(shard)?.lead().ok_or_else(|| self.not_led_here(shard))
    }

    pub fn not_led_here(&self, shard: ShardId) -> Error {
        let leader = self.view().leader(shard);
        match leader {
            Some(leader) => Error::unavailable(format!("{} is now led by node {leader}", group_name(shard))),
            None => Error::unavailable(self.why_leaderless(shard))
                .with_help("`logmill cluster health` shows what is wrong. Nothing that was acknowledged is lost"),
        }
    }

    pub fn routes(&self) -> Routes {
        let (addresses, view) = (self.addresses().into_iter().collect(), self.view());
        Routes {
            node: self.node(),
            addresses,
            leaders: self.groups().iter().map(|group| view.leader(group.id())).collect(),
        }
    }
}

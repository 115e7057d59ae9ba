//! `Leadership` is one term in which this node leads a group. Proposals and authoritative reads go through it.

use std::sync::Arc;

use logmill_log::StorageError;
use logmill_shard::{Command, Outcome, Proposal, Shard};
use logmill_types::{Error, ErrorKind, NodeId, Result};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::proposals::Proposals;
use crate::raft::{Request, Types};
use crate::replica::Replica;
use crate::status::{Condition, Member};

#[derive(Clone)]
pub struct Leadership(Arc<Term>);

/// What the clones of a [`Leadership`] share.
pub struct Term {
    pub(crate) replica: Arc<Replica>,
    pub(crate) term: u64,
    pub(crate) since: Instant,
    ended: CancellationToken,
    proposals: Arc<Proposals>,
}

impl std::ops::Deref for Leadership {
    type Target = Term;

    fn deref(&self) -> &Term {
        &self.0
    }
}

impl Leadership {
    pub(crate) fn begin(replica: Arc<Replica>, term: u64) -> Self {
        let (ended, proposals) = Default::default();
        Self(Arc::new(Term { replica, term, since: Instant::now(), ended, proposals }))
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
        self.proposals.end();
    }

    pub fn shard(&self) -> &Arc<Shard> {
        &self.replica.shard
    }

    /// The Raft term, which also serves as Kafka's leader epoch.
    pub fn term(&self) -> u64 {
        self.term
    }

    fn lost(&self, kind: ErrorKind) -> Error {
        Error::new(kind, format!("{} lost its leader or its quorum", self.replica.name()))
    }

    /// Runs `work`, and cancels it with an `UnknownOutcome` error if the leadership ends first.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match self.ended.run_until_cancelled(work).await {
            Some(Ok(done)) => Ok(done),
            // After the leadership ends, an error may only mean that the replica was closed during the request.
            Some(Err(error)) if !self.ended.is_cancelled() => Err(error),
            _ => Err(self.lost(ErrorKind::UnknownOutcome)),
        }
    }

    /// Queues a command behind those submitted before it, to enter the log only in this term. An error here means that
    /// it was not proposed. The returned future resolves once the command is applied on this node.
    ///
    /// Apply calls `on_applied`, whether or not that future is polled. It must be quick. If the outcome will never be
    /// known, it is dropped instead.
    pub async fn submit<F: FnOnce(Outcome) + Send + 'static>(
        &self,
        command: Command,
        on_applied: F,
    ) -> Result<impl Future<Output = Result<Outcome>> + use<F>> {
        let (sender, answer) = oneshot::channel();
        let responder = self.proposals.add(Box::new(move |outcome| {
            on_applied(outcome);
            let _ = sender.send(outcome);
        }));
        let responder = responder.ok_or_else(|| self.lost(ErrorKind::Unavailable))?;
        let request = Request(Proposal { time: self.replica.local.peers.clock.stamp(), command });
        let write = self.replica.raft.write(request).responder(responder);
        let queued = write.with_leader(CommittedLeaderIdOf::<Types>::new(self.term)).await;
        queued.map_err(|_| self.lost(ErrorKind::Unavailable))?;
        let leadership = self.clone();
        Ok(async move { answer.await.map_err(|_| leadership.lost(ErrorKind::UnknownOutcome)) })
    }

    /// How many entries of the leader's log each other replica lacks.
    pub fn replica_lags(&self) -> Vec<(NodeId, u64)> {
        let data = self.replica.raft.data_metrics().borrow_watched().clone();
        let length = |last: Option<u64>| last.map_or(0, |index| index + 1);
        let own = length(data.last_log.map(|id| id.index));
        let others = data.replication.into_iter().flatten().filter(|(id, _)| *id != self.replica.member.0);
        others.map(|(id, last)| (Member(id).node(), own.saturating_sub(length(last.map(|id| id.index))))).collect()
    }

    pub async fn propose(&self, command: Command) -> Result<Outcome> {
        self.submit(command, drop).await?.await
    }

    /// Returns once the shard here holds every write that was acknowledged before the call, by any node.
    pub async fn confirm(&self) -> Result<()> {
        let confirming = self.replica.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        let confirmed = self.ended.run_until_cancelled(confirming).await.and_then(Result::ok);
        confirmed.map(drop).ok_or_else(|| self.lost(ErrorKind::Unavailable))
    }

    /// Turns a failed read into the reader's error, which is retriable if an undamaged replica can take over.
    pub fn unreadable(&self, error: StorageError) -> Error {
        if self.ended.is_cancelled() {
            return self.lost(ErrorKind::Unavailable);
        }
        self.replica.note_unreadable(&error);
        let (slots, view) = (self.replica.status().slots, self.replica.local.peers.view());
        let others = slots.iter().filter(|slot| slot.votes && slot.member != self.replica.member);
        let mut statuses = others.map(|slot| view.member(self.shard().id(), slot.member));
        match error.is_damage() && statuses.any(|other| other.is_none_or(|other| other.condition == Condition::Sound)) {
            true => Error::unavailable(format!("{error}. Another replica is to take over")),
            false => error.into(),
        }
    }
}

//! One Raft group on this node: its shard replica, whether it leads, and the way to propose to it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use logmill_log::wal::Wal;
use logmill_proto::time::Clock;
use logmill_proto::{Error, ErrorKind, NodeId, Result};
use logmill_shard::{Command, Outcome, Proposal, Shard};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::watch;

use crate::Lifecycle;
use crate::raft::{self, LogStore, NoPeers, Raft, Request, StateMachine, Types};

/// A time during which this node leads a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(u64);

pub struct Group {
    shard: Arc<Shard>,
    raft: Raft,
    clock: Arc<dyn Clock>,
    /// Set once this node leads and has applied all that earlier leaders committed.
    leading: watch::Sender<Option<Term>>,
}

fn raft_fault(cause: impl Display) -> Error {
    Error::internal(format!("a Raft group has stopped: {cause}"))
}

impl Group {
    pub(crate) async fn start(
        node: NodeId,
        shard: Arc<Shard>,
        wal: Arc<Wal>,
        clock: Arc<dyn Clock>,
        lifecycle: &Lifecycle,
    ) -> Result<Arc<Self>> {
        let log = LogStore::new(shard.id(), wal, lifecycle.clone());
        let machine = StateMachine { shard: shard.clone(), log: log.clone(), lifecycle: lifecycle.clone() };
        let config = Arc::new(raft::config().validate().map_err(raft_fault)?);
        let raft = Raft::new(node.0, config, NoPeers, log, machine).await.map_err(raft_fault)?;
        if raft.is_initialized().await.map_err(raft_fault)? {
            // The only voter has nobody to wait for.
            raft.trigger().elect(false).await.map_err(raft_fault)?;
        } else {
            raft.initialize(BTreeSet::from([node.0])).await.map_err(raft_fault)?;
        }
        let group = Arc::new(Self { shard, raft, clock, leading: watch::Sender::new(None) });
        lifecycle.spawn_vital("following a group's leadership", group.clone().follow_leadership());
        Ok(group)
    }

    async fn follow_leadership(self: Arc<Self>) -> Result<()> {
        let (mut metrics, mut applied) = (self.raft.server_metrics(), self.shard.watch_applied());
        loop {
            let (state, term) = {
                let metrics = metrics.borrow_watched();
                (metrics.state, metrics.vote.leader_id.term)
            };
            if state == ServerState::Shutdown {
                return Err(raft_fault(format!("that of shard {}", self.shard.id())));
            }
            let wanted = (state == ServerState::Leader).then_some(Term(term));
            self.leading.send_if_modified(|leading| leading.take_if(|leading| Some(*leading) != wanted).is_some());
            let catching_up = wanted.is_some() && self.leading.borrow().is_none();
            tokio::select! {
                changed = metrics.changed() => changed.map_err(raft_fault)?,
                _ = applied.wait_for(|position| position.is_some_and(|position| position.term >= term)), if catching_up => {
                    self.leading.send_replace(wanted);
                }
            }
        }
    }

    pub fn shard(&self) -> &Arc<Shard> {
        &self.shard
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.raft.server_metrics().borrow_watched().current_leader.map(NodeId)
    }

    pub fn replicas(&self) -> Vec<NodeId> {
        self.raft.server_metrics().borrow_watched().membership_config.voter_ids().map(NodeId).collect()
    }

    /// The present term, if this node leads and is up to date. Only then can it say what the shard holds.
    pub fn term(&self) -> Result<Term> {
        let unready = || Error::unavailable(format!("shard {} has no leader that is up to date", self.shard.id()));
        self.leading.borrow().ok_or_else(unready)
    }

    /// Waits until [`Group::term`] has an answer.
    pub async fn leading(&self) -> Term {
        let mut leading = self.leading.subscribe();
        loop {
            if let Ok(Some(term)) = leading.wait_for(Option::is_some).await.map(|term| *term) {
                return term;
            }
        }
    }

    /// Queues a command behind those submitted before it, to enter the log only in `term`. An error here means that
    /// it was not proposed. The returned future resolves once the command is applied on this node.
    pub async fn submit(&self, term: Term, command: Command) -> Result<impl Future<Output = Result<Outcome>> + use<>> {
        let (responder, answer) = ProgressResponder::complete_only();
        let request = Request(Proposal { time: self.clock.now(), command });
        let write =
            self.raft.write(request).responder(responder).with_leader(CommittedLeaderIdOf::<Types>::new(term.0));
        write.await.map_err(|_| Error::unavailable("the node is stopping"))?;
        Ok(async move {
            // Even "forward to the leader" can come back for an entry that did commit.
            let unknown = || Error::new(ErrorKind::UnknownOutcome, "the shard lost its leader during a write");
            Ok(answer.await.map_err(|_| unknown())?.map_err(|_| unknown())?.data)
        })
    }

    pub async fn propose(&self, command: Command) -> Result<Outcome> {
        self.submit(self.term()?, command).await?.await
    }

    /// Checkpoints the shard, and then lets the log drop what the checkpoint holds.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let Some(applied) = *self.shard.watch_applied().borrow() else { return Ok(()) };
        let mut progress = self.raft.watch_snapshot_progress();
        if progress.get().is_none_or(|taken| taken.index < applied.index) {
            self.raft.trigger().snapshot().await.map_err(raft_fault)?;
        }
        let covers =
            |taken: &Option<openraft::LogId<_>>| taken.as_ref().is_some_and(|taken| taken.index >= applied.index);
        let taken = progress.wait_until(covers).await.map_err(raft_fault)?;
        self.raft.trigger().purge_log(taken.map_or(applied.index, |taken| taken.index)).await.map_err(raft_fault)
    }

    pub(crate) async fn shutdown(&self) {
        self.leading.send_replace(None);
        // An error says only that the group had stopped already.
        let _ = self.raft.shutdown().await;
    }
}

//! One running replica: a shard, and the Raft member that feeds it.

mod log_store;
mod network;
mod serve;
mod snapshots;
mod state_machine;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use logmill_log::StorageError;
use logmill_shard::Shard;
use logmill_types::{Error, Result};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::log_store::LogStore;
use self::network::Followers;
use self::state_machine::StateMachine;
use crate::local::Local;
use crate::network::{Pipe, TrafficClass};
use crate::protocol::Call;
use crate::raft::{self, RaftCall, Types};
use crate::status::{Condition, Member, MemberSlot, ReplicaStatus, group_name};

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

/// A cut-off leader stays "leader" for Raft. After this long without a quorum's answer it stops acting as one.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(1);

/// A replica is caught up if it has the commit index from this many ticks ago. Each tick calls `note_pace`.
const PACE_MARKS: usize = 3;

/// How long a follower has, after the last bytes of a snapshot, to get through the entries that came meanwhile.
const CATCH_UP_TIME: Duration = Duration::from_secs(20);

/// The part of a replica that openraft's own tasks use too.
pub(crate) struct Store {
    pub local: Arc<Local>,
    pub shard: Arc<Shard>,
    pub stopped: CancellationToken,
    pub status_changed: Notify,
    /// The damage that stopped the replica.
    pub fault: OnceLock<String>,
    /// The first damage found that did not stop the replica.
    damage: OnceLock<String>,
    /// The log index of a snapshot being sent, and the time until which later entries are kept for its receiver.
    sent_snapshot: Mutex<Option<(u64, Instant)>>,
    is_writing_segments: AtomicBool,
}

impl Store {
    /// Opens a call to another member of this replica's group.
    async fn call(&self, member: Member, class: TrafficClass, call: RaftCall) -> Result<Pipe> {
        self.local.peers.open(member.node(), class, Call::Raft { shard: self.shard.id(), member, call }).await
    }

    pub fn new(local: Arc<Local>, shard: Arc<Shard>) -> Arc<Self> {
        let (stopped, status_changed, fault, damage, sent_snapshot, is_writing_segments) = Default::default();
        Arc::new(Self { local, shard, stopped, status_changed, fault, damage, sent_snapshot, is_writing_segments })
    }

    /// Stops the replica, and the node too unless the replica can be rebuilt.
    pub fn fail(&self, error: StorageError) -> std::io::Error {
        if self.local.can_repair(&error) {
            self.fault.get_or_init(|| error.to_string());
        } else if !self.stopped.is_cancelled() {
            self.local.lifecycle.fail(error.clone().into());
        }
        std::io::Error::other(error)
    }

    /// Keeps the entries after a snapshot in transit. A busy log would otherwise be purged past it before it arrived.
    pub fn note_sending(&self, index: u64) {
        *self.sent_snapshot.lock() = Some((index, Instant::now() + CATCH_UP_TIME));
    }

    pub fn wanted_after(&self) -> Option<u64> {
        self.sent_snapshot.lock().filter(|(_, until)| Instant::now() < *until).map(|(index, _)| index)
    }

    /// Reports a failed read. If the cause is damage, the replica is replaced once another can take over.
    pub fn note_unreadable(&self, error: &StorageError) {
        if !self.stopped.is_cancelled() {
            tracing::error!("{error}");
            if error.is_damage() && self.damage.set(error.to_string()).is_ok() {
                self.status_changed.notify_one();
            }
            // A read may have had to write the partition's tail first.
            if let Some(failure) = self.shard.write_failure() {
                self.fail(failure);
            }
        }
    }
}

pub(crate) struct Replica {
    pub member: Member,
    pub raft: Raft,
    store: Arc<Store>,
    /// Held while the replica receives a snapshot.
    pub receiving: tokio::sync::Mutex<()>,
    /// The term in which this replica asked another member to take over as leader.
    handed_over: Mutex<Option<u64>>,
    /// The commit index at each of the last `PACE_MARKS` ticks.
    pace: Mutex<VecDeque<Option<u64>>>,
}

impl std::ops::Deref for Replica {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

pub(crate) fn raft_fault(cause: impl Display) -> Error {
    Error::unavailable(format!("a Raft group has stopped: {cause}"))
}

impl Replica {
    pub async fn start(local: Arc<Local>, member: Member, shard: Arc<Shard>) -> Result<Arc<Self>> {
        local.purge_behind(&shard).await?;
        let store = Store::new(local.clone(), shard);
        let log = LogStore::new(store.shard.id(), local.wal.clone(), local.lifecycle.clone());
        let machine = StateMachine { store: store.clone(), log: log.clone(), applying: Default::default() };
        let config = Arc::new(raft::config().validate().map_err(raft_fault)?);
        let starting = Box::pin(Raft::new(member.0, config, Followers(store.clone()), log, machine));
        let raft = raft::seeded((local.env.random)(), starting).await.map_err(raft_fault)?;
        let (receiving, handed_over, pace) = Default::default();
        let replica = Arc::new(Self { member, raft, store, receiving, handed_over, pace });
        let is_only_voter =
            replica.raft.with_raft_state(move |state| state.membership_state.effective().voter_ids().eq([member.0]));
        if is_only_voter.await.map_err(raft_fault)? {
            replica.raft.trigger().elect(false).await.map_err(raft_fault)?;
        }
        Ok(replica)
    }

    /// Stops the Raft member. Afterwards the replica writes nothing, unless its shard is asked for a checkpoint.
    pub async fn stop(&self) {
        self.stopped.cancel();
        // An error says only that the group had stopped already. So does a panic: openraft poisons a lock if a call is
        // dropped while it collects the reason, as happens when a failed disk stops the group and the node at once.
        let _ = std::panic::AssertUnwindSafe(self.raft.shutdown()).catch_unwind().await;
        drop(self.receiving.lock().await);
    }

    pub fn name(&self) -> String {
        group_name(self.shard.id())
    }

    pub fn is_alone(&self) -> bool {
        self.raft.server_metrics().borrow_watched().membership_config.nodes().count() == 1
    }

    /// Returns the term if Raft considers this replica the elected leader.
    pub fn elected_term(&self) -> Option<u64> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.state == ServerState::Leader && metrics.vote.committed).then_some(metrics.vote.leader_id.term)
    }

    pub fn note_pace(&self) {
        let committed = self.raft.data_metrics().borrow_watched().cluster_committed.map(|id| id.index);
        let mut pace = self.pace.lock();
        if pace.len() == PACE_MARKS {
            pace.pop_front();
        }
        pace.push_back(committed);
    }

    pub fn status(&self) -> ReplicaStatus {
        let (elected, applied) = (self.elected_term(), self.shard.applied());
        let (server, data) = (self.raft.server_metrics().borrow_watched().clone(), self.raft.data_metrics());
        let (data, mark) = (data.borrow_watched().clone(), self.pace.lock().front().copied().flatten());
        let members = server.membership_config.membership();
        let slot = |id: u64| {
            let matched = data.replication.as_ref().and_then(|matched| *matched.get(&id)?).map(|id| id.index);
            let has_log = elected.is_some() && (id == self.member.0 || mark.is_some() && matched >= mark);
            MemberSlot { member: Member(id), votes: members.voter_ids().any(|voter| voter == id), has_log }
        };
        let has_quorum = members.voter_ids().eq([self.member.0])
            || data.last_quorum_acked.is_some_and(|acked| acked.elapsed() < QUORUM_TIMEOUT);
        let is_ready =
            |term| applied.is_some_and(|applied| applied.term >= term) && *self.handed_over.lock() != Some(term);
        let leads = has_quorum && elected.is_some_and(is_ready);
        ReplicaStatus {
            member: self.member,
            condition: self.store.damage.get().cloned().map_or(Condition::Sound, Condition::Damaged),
            catalog_version: *self.shard.watch_catalog_version().borrow(),
            term: elected.unwrap_or(server.vote.leader_id.term),
            is_caught_up: leads || mark.is_some() && applied.map(|applied| applied.index) >= mark,
            slots: members.nodes().map(|(id, _)| slot(*id)).collect(),
            is_changing: members.get_joint_config().len() > 1
                || server.membership_config != server.committed_membership_config,
            leads,
        }
    }

    /// Takes no more writes in `term`, and has `successor` elected as soon as it has every entry.
    pub async fn hand_over(&self, term: u64, successor: Member) -> Result<()> {
        if self.elected_term() != Some(term) || self.handed_over.lock().replace(term) == Some(term) {
            return Ok(());
        }
        tracing::info!("handing {} over to node {}", self.name(), successor.node());
        self.status_changed.notify_one();
        self.raft.trigger().transfer_leader(successor.0).await.map_err(raft_fault)
    }

    /// Makes sure that a checkpoint holds entry `checkpoint`, and then lets the log drop the entries through `purge`.
    pub async fn shorten_log(&self, checkpoint: u64, purge: Option<u64>) -> Result<()> {
        let covers = |taken: &Option<openraft::LogId<_>>| taken.as_ref().is_some_and(|taken| taken.index >= checkpoint);
        let mut progress = self.raft.watch_snapshot_progress();
        if !covers(&progress.get()) || self.shard.has_deleted_files() {
            self.raft.trigger().snapshot().await.map_err(raft_fault)?;
            // A checkpoint that was already running may not include the entry. The caller then asks again.
            let _ = tokio::time::timeout(Duration::from_secs(10), progress.wait_until(covers)).await;
        }
        match purge {
            Some(through) => self.raft.trigger().purge_log(through).await.map_err(raft_fault),
            None => Ok(()),
        }
    }
}

//! This node's part in one Raft group: its replica and its leadership, if it has them.

use std::sync::Arc;
use std::time::Duration;

use logmill_log::{StorageError, StorageResult};
use logmill_shard::Shard;
use logmill_types::{Error, Result, ShardId};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;

use crate::Leadership;
use crate::local::Local;
use crate::log::log_dir;
use crate::replica::Replica;
use crate::status::{Member, ReplicaStatus, group_name};

/// How often a replica checks its quorum, and how far it and its followers lag.
const TICK: Duration = Duration::from_millis(100);
const SOLITARY_TICK: Duration = Duration::from_millis(500);

pub struct Group {
    id: ShardId,
    local: Arc<Local>,
    /// The lock is held while leadership and status are published, so that a stopped replica changes neither.
    replica: Mutex<Option<Arc<Replica>>>,
    leadership: watch::Sender<Option<Leadership>>,
}

impl Group {
    pub(crate) fn new(id: ShardId, local: Arc<Local>) -> Arc<Self> {
        Arc::new(Self { id, local, replica: Mutex::default(), leadership: watch::Sender::new(None) })
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    /// This node's replica, which may be behind.
    pub fn shard(&self) -> Option<Arc<Shard>> {
        self.replica().map(|replica| replica.shard.clone())
    }

    pub(crate) fn replica(&self) -> Option<Arc<Replica>> {
        self.replica.lock().clone()
    }

    pub(crate) fn member(&self, member: Member) -> Result<Arc<Replica>> {
        let absent = || Error::unavailable(format!("that replica of {} does not run here", group_name(self.id)));
        self.replica().filter(|replica| replica.member == member).ok_or_else(absent)
    }

    pub fn leadership(&self) -> Option<Leadership> {
        self.leadership.borrow().clone()
    }

    /// Waits until this node leads.
    pub async fn leading(&self) -> Leadership {
        let mut leadership = self.leadership.subscribe();
        let led = leadership.wait_for(Option::is_some).await.ok().and_then(|led| Option::clone(&led));
        led.expect("the group holds the sender")
    }

    /// Recovers a replica that writes to log number `log`. In a cluster, a damaged replica waits to be replaced.
    pub(crate) async fn open(self: &Arc<Self>, member: Member, log: u32) -> Result<()> {
        let (group, local) = (self.clone(), &self.local);
        match local.env.blocking(move || group.open_shard(log)).await {
            Ok(shard) => {
                let replica = Replica::start(local.clone(), member, Arc::new(shard)).await?;
                *self.replica.lock() = Some(replica.clone());
                self.publish(&replica);
                local.lifecycle.spawn_vital("running a replica", self.clone().supervise(replica));
            }
            Err(error) if local.can_repair(&error) => self.mark_broken(member, error.to_string()),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn open_shard(&self, log: u32) -> StorageResult<Shard> {
        let (local, state) = (&self.local, self.local.wal.state(self.id));
        let (purged, damaged) = (state.purged.map(|(index, _)| index), log_dir(&local.options, log));
        if log != local.directory.read(|identity| identity.log) {
            return Err(StorageError::damaged(&damaged, 0, "this write-ahead log has been given up"));
        }
        if state.entries.start > purged.map_or(0, |index| index + 1) {
            return Err(StorageError::damaged(&damaged, 0, "its oldest file is missing"));
        }
        Shard::open(self.id, local.shard_env.clone(), &local.options.shard_dir(self.id), purged)
    }

    fn mark_broken(&self, member: Member, why: String) {
        tracing::error!("the replica of {} has stopped, and waits to be rebuilt: {why}", group_name(self.id));
        let broken = ReplicaStatus::broken(member, why);
        self.local.peers.update_own_status(|status| drop(status.replicas.insert(self.id, broken)));
    }

    /// Stops the replica, if there is one. Its shard is still open.
    pub(crate) async fn stop(&self) -> Option<Arc<Shard>> {
        let replica = self.replica.lock().take()?;
        self.set_lead(None);
        replica.stop().await;
        Some(replica.shard.clone())
    }

    /// Stops the replica, if there is one, and closes its files.
    pub(crate) async fn close(&self) {
        if let Some(shard) = self.stop().await {
            self.local.env.blocking(move || shard.close()).await;
        }
    }

    async fn supervise(self: Arc<Self>, replica: Arc<Replica>) -> Result<()> {
        let Some(cause) = replica.stopped.run_until_cancelled(self.follow(&replica)).await else { return Ok(()) };
        let _changing = self.local.changing_replicas.lock().await;
        if !replica.stopped.is_cancelled() {
            let why = replica.fault.get().ok_or(cause)?;
            self.close().await;
            self.mark_broken(replica.member, why.clone());
        }
        Ok(())
    }

    /// Keeps leadership and status up to date. It returns only if the Raft member has died, which nothing else reports.
    async fn follow(&self, replica: &Arc<Replica>) -> Error {
        let (mut metrics, mut applied) = (replica.raft.server_metrics(), replica.shard.watch_applied());
        let (mut version, mut ticks) = (replica.shard.watch_catalog_version(), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut has_tidied, mut was_solitary) = (false, false);
        loop {
            applied.mark_unchanged();
            let status = self.publish(replica);
            if status.is_caught_up && !has_tidied && replica.receiving.try_lock().is_ok() {
                has_tidied = true;
                replica.shard.remove_incoming().unwrap_or_else(|error| drop(replica.fail(error)));
            }
            // The leader of a one-member group needs no heartbeats or election timer, so an idle node can sleep.
            let is_solitary = status.leads && status.slots.len() == 1 && !status.is_changing;
            if std::mem::replace(&mut was_solitary, is_solitary) != is_solitary {
                replica.raft.runtime_config().tick(!is_solitary);
                ticks.reset();
            }
            let is_taking_over = !status.leads && replica.elected_term().is_some();
            tokio::select! {
                changed = metrics.changed() => if changed.is_err() {
                    let state = replica.raft.metrics().borrow_watched().running_state.clone();
                    let cause = state.err().map_or("it panicked".to_owned(), |cause| cause.to_string());
                    return Error::internal(format!("the Raft group of {} has stopped: {cause}", replica.name()));
                },
                _ = applied.changed(), if is_taking_over => {}
                _ = version.changed() => {}
                () = replica.status_changed.notified() => {}
                _ = ticks.tick() => {
                    replica.note_pace();
                    if is_solitary {
                        ticks.reset_after(SOLITARY_TICK);
                    }
                }
            }
        }
    }

    fn publish(&self, replica: &Arc<Replica>) -> ReplicaStatus {
        let (status, current) = (replica.status(), self.replica.lock());
        if current.as_ref().is_some_and(|current| Arc::ptr_eq(current, replica)) {
            let term = status.leads.then_some(status.term);
            if self.leadership.borrow().as_ref().map(|leadership| leadership.term) != term {
                self.set_lead(term.map(|term| Leadership::begin(replica.clone(), term)));
            }
            if self.local.peers.own_status().replicas.get(&self.id) != Some(&status) {
                self.local.peers.update_own_status(|own| drop(own.replicas.insert(self.id, status.clone())));
            }
        }
        status
    }

    fn set_lead(&self, leadership: Option<Leadership>) {
        if let Some(leadership) = leadership.as_ref().filter(|leadership| !leadership.replica.is_alone()) {
            tracing::info!("leading {} in term {}", group_name(self.id), leadership.term);
        }
        self.leadership.send_replace(leadership).inspect(Leadership::end);
    }
}

//! Hands committed entries to a shard. A Raft snapshot is the shard's checkpoint.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::{Stream, TryStreamExt};
use logmill_shard::{Checkpoint, Entry, RaftState, Snapshot, Upkeep};
use openraft::RaftSnapshotBuilder;
use openraft::impls::EntryPayload;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};

use super::{LogStore, Store};
use crate::SlowWork;
use crate::raft::{LogId, Types, stored};

const BYTES_PER_TURN: usize = 128 << 10;

#[derive(Clone)]
pub(crate) struct StateMachine {
    pub store: Arc<Store>,
    pub log: LogStore,
    pub applying: SlowWork,
}

pub(crate) enum SnapshotData {
    Own(Arc<Checkpoint>),
    Received(Snapshot),
}

pub(super) fn meta(state: RaftState) -> io::Result<SnapshotMetaOf<Types>> {
    let membership = state.membership.map(|bytes| stored::decode_membership(&bytes)).transpose();
    let last_membership = membership.map_err(io::Error::other)?.unwrap_or_default();
    Ok(SnapshotMetaOf::<Types> { last_log_id: state.applied.map(stored::log_id), last_membership })
}

fn snapshot(checkpoint: Arc<Checkpoint>) -> io::Result<SnapshotOf<Types, SnapshotData>> {
    Ok(openraft::Snapshot { meta: meta(checkpoint.raft().clone())?, snapshot: SnapshotData::Own(checkpoint) })
}

impl StateMachine {
    /// Has other threads do the slow work that apply has left, and waits for it only if the shard can take no more.
    async fn see_to_upkeep(&self) -> io::Result<()> {
        let env = &self.store.local.env;
        // Damage that a write on another thread has met stops the replica here.
        if let Some(fault) = self.store.fault.get() {
            return Err(io::Error::other(fault.clone()));
        }
        match self.store.shard.upkeep() {
            Upkeep::Urgent => {
                let shard = self.store.shard.clone();
                env.blocking(move || shard.do_upkeep()).await.map_err(|error| self.store.fail(error))?;
            }
            Upkeep::Background if !self.store.is_writing_segments.swap(true, Ordering::Acquire) => {
                let store = self.store.clone();
                env.threads.run(Box::new(move || {
                    let _watch = store.local.lifecycle.fail_on_panic("writing segments");
                    if let Err(error) = store.shard.write_segments() {
                        store.note_unreadable(&error);
                        store.fail(error);
                    }
                    store.is_writing_segments.store(false, Ordering::Release);
                }));
            }
            Upkeep::Background | Upkeep::None => {}
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let (shard, local) = (self.store.shard.clone(), &self.store.local);
        let _watch = local.lifecycle.fail_on_panic("taking a checkpoint");
        snapshot(local.env.blocking(move || shard.checkpoint()).await.map_err(|error| self.store.fail(error))?)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = meta(self.store.shard.raft_state().map_err(|error| self.store.fail(error))?)?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (_watch, mut bytes) = (self.store.local.lifecycle.fail_on_panic("applying an entry"), 0);
        while let Some((entry, responder)) = entries.try_next().await? {
            bytes += stored::size(&entry);
            let position = stored::position(&entry.log_id);
            self.log.forget_applied(position.index);
            let entry = match entry.payload {
                EntryPayload::Blank => Entry::Blank,
                EntryPayload::Membership(members) => {
                    Entry::Membership(stored::encode_membership(&entry.log_id, &members))
                }
                EntryPayload::Normal(request) => Entry::Proposal(request.0),
            };
            let applied = self.applying.run(|| self.store.shard.apply(position, entry));
            let outcome = applied.map_err(|error| self.store.fail(error))?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
            self.see_to_upkeep().await?;
            // A long replay must leave the thread free for heartbeats.
            if bytes > BYTES_PER_TURN {
                bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, data: SnapshotData) -> io::Result<()> {
        let shard = self.store.shard.clone();
        let install = move || match data {
            SnapshotData::Own(checkpoint) => shard.install(&checkpoint.snapshot()?),
            SnapshotData::Received(snapshot) => shard.install(&snapshot),
        };
        self.store.local.env.blocking(install).await.map_err(|error| self.store.fail(error))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        let taken = self.store.shard.last_checkpoint();
        if taken.raft().applied.is_some() { snapshot(taken).map(Some) } else { Ok(None) }
    }
}

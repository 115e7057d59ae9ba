//! Hands committed entries to a shard. A Raft snapshot is the shard's checkpoint.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use logmill_shard::{Entry, RaftState, Shard};
use openraft::RaftSnapshotBuilder;
use openraft::impls::EntryPayload;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};

use super::{LogId, LogStore, Types, fatal, stored};
use crate::Lifecycle;

#[derive(Clone)]
pub(crate) struct StateMachine {
    pub shard: Arc<Shard>,
    pub log: LogStore,
    pub lifecycle: Lifecycle,
}

fn meta(state: RaftState) -> io::Result<SnapshotMetaOf<Types>> {
    let membership = state.membership.map(|bytes| stored::decode_membership(&bytes)).transpose();
    Ok(SnapshotMetaOf::<Types> {
        last_log_id: state.applied.map(stored::log_id),
        last_membership: membership.map_err(io::Error::other)?.unwrap_or_default(),
    })
}

fn snapshot(state: RaftState) -> io::Result<SnapshotOf<Types, ()>> {
    Ok(SnapshotOf::<Types, ()> { meta: meta(state)?, snapshot: () })
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        let shard = self.shard.clone();
        let taken = tokio::task::spawn_blocking(move || shard.checkpoint()).await?;
        snapshot(taken.map_err(|error| fatal(&self.lifecycle, error))?)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = meta(self.shard.raft_state().map_err(|error| fatal(&self.lifecycle, error))?)?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let position = stored::position(&entry.log_id);
            self.log.forget_applied(position.index);
            let entry = match entry.payload {
                EntryPayload::Blank => Entry::Blank,
                EntryPayload::Membership(members) => {
                    Entry::Membership(stored::encode_membership(&entry.log_id, &members))
                }
                EntryPayload::Normal(request) => Entry::Proposal(request.0),
            };
            let outcome = self.shard.apply(position, entry).map_err(|error| fatal(&self.lifecycle, error))?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a group of one has no leader to take a snapshot from"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Some(self.shard.last_checkpoint()).filter(|state| state.applied.is_some()).map(snapshot).transpose()
    }
}

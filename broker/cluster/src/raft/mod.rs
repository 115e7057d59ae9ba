//! What openraft needs from us: its types, a log, a state machine and a network.

mod log_store;
mod network;
mod state_machine;
mod stored;

use std::{fmt, io};

use logmill_log::StorageError;
use logmill_shard::{Outcome, Proposal};
use openraft::impls::{EmptyNode, leader_id_std};
use openraft::{SnapshotPolicy, type_config::alias};
use serde::{Deserialize, Serialize};

pub(crate) use log_store::LogStore;
pub(crate) use network::NoPeers;
pub(crate) use state_machine::StateMachine;

use crate::Lifecycle;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request(pub Proposal);

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {} bytes", self.0.command.size())
    }
}

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Request,
        R = Outcome,
        Node = EmptyNode,
        // One leader for each term, so that a term can serve as Kafka's leader epoch.
        LeaderId = leader_id_std::LeaderId<u64, u64>,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
type Entry = alias::EntryOf<Types>;
type LogId = alias::LogIdOf<Types>;
type Vote = alias::VoteOf<Types>;

pub(crate) fn config() -> openraft::Config {
    openraft::Config {
        heartbeat_interval: 250,
        election_timeout_min: 750,
        election_timeout_max: 1500,
        // Checkpoints and purges follow the size of the shared log, not a count of entries.
        snapshot_policy: SnapshotPolicy::Never,
        // A leader that lost its unsynced entries must not go on in the same term.
        enable_leader_restore: Some(false),
        ..Default::default()
    }
}

/// Stops the node with the error as it is, before openraft wraps it and stops only one group.
fn fatal(lifecycle: &Lifecycle, error: StorageError) -> io::Error {
    lifecycle.fail(error.clone().into());
    io::Error::other(error)
}

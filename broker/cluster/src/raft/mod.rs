//! The types that openraft works with, and the forms in which they are stored and sent.

pub(crate) mod messages;
mod runtime;
pub(crate) mod stored;

use std::fmt;

use logmill_shard::{Outcome, Proposal};
use openraft::impls::{self, EmptyNode, leader_id_std};
use openraft::vote::RaftLeaderId;
use openraft::{SnapshotPolicy, type_config::alias};
use openraft_rt::deterministic_rng::DeterministicRng;
use serde::{Deserialize, Serialize};

pub(crate) use self::messages::RaftCall;
use self::runtime::InlineRuntime;
use crate::proposals::Responder;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request(pub Proposal);

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {} bytes", self.0.command.size())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Types;

impl openraft::RaftTypeConfig for Types {
    type D = Request;
    type R = Outcome;
    type NodeId = u64;
    type Node = EmptyNode;
    type Term = u64;
    /// One leader for each term, so that a term can serve as Kafka's leader epoch.
    type LeaderId = leader_id_std::LeaderId<u64, u64>;
    type Vote = impls::Vote<Self::LeaderId>;
    type Payload = openraft::EntryPayload<Request, u64, EmptyNode>;
    type Entry = openraft::Entry<<Self::LeaderId as RaftLeaderId>::Committed, Self::Payload>;
    type Responder<T: Send + 'static> = Responder<T>;
    type Batch<T: Send + 'static> = impls::InlineBatch<T>;
    type AsyncRuntime = DeterministicRng<InlineRuntime>;
    type ErrorSource = impls::BoxedErrorSource;
}

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;

/// Runs `work` with `seed` for openraft's election timeouts. Any call that makes openraft spawn a task needs this.
pub(crate) fn seeded<F: Future>(seed: u64, work: F) -> impl Future<Output = F::Output> {
    DeterministicRng::<InlineRuntime>::scope(seed, work)
}

pub(crate) fn config() -> openraft::Config {
    openraft::Config {
        heartbeat_interval: 100,
        // A follower waits out the leader's lease, which is the maximum, and then a time between these two.
        election_timeout_min: 250,
        election_timeout_max: 600,
        enable_pre_vote: Some(true),
        // A call to a node that is down fails here at once, so trying often costs nothing.
        backoff: "10ms 20ms 40ms ...100ms".to_owned(),
        // Checkpoints and purges follow the size of the shared log, not a count of entries.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A leader that lost its unsynced entries must not go on in the same term.
        enable_leader_restore: Some(false),
        ..Default::default()
    }
}

//! Errors and checks that several modules of this crate share.

use logmill_cluster::Cluster;
use logmill_shard::{Outcome, Refusal};
use logmill_types::limits::MAX_ID_BYTES;
use logmill_types::{Error, ErrorCode, Result, ShardId};

/// The error for when this node's catalog and the partition's shard disagree, until one of them catches up.
pub fn not_ready() -> Error {
    Error::unavailable("the topic is being created or deleted")
}

/// Converts a command's outcome into an error, for a caller that expected a different outcome.
pub fn unexpected(outcome: Outcome) -> Error {
    match outcome {
        Outcome::Refused(Refusal::Denied(code)) => code.into(),
        Outcome::Refused(Refusal::StaleVersion | Refusal::StalePiece) => {
            Error::unavailable("the topic is being changed")
        }
        Outcome::Refused(Refusal::CommitsHeld) => Error::unavailable("an export holds back commits for a moment"),
        _ => Error::internal(format!("a shard gave an answer that does not fit the command: {outcome:?}")),
    }
}

pub fn done(outcome: Outcome) -> Result<()> {
    if outcome == Outcome::Done { Ok(()) } else { Err(unexpected(outcome)) }
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) { Ok(()) } else { Err(ErrorCode::BadId.into()) }
}

/// Returns the shard that coordinates a group or a transactional id. Fails if the name is empty or too long.
pub(crate) fn coordinator(cluster: &Cluster, name: &str) -> Result<ShardId> {
    check_id(name).map(|()| cluster.coordinator(name))
}

//! What one replica sends another.

use logmill_shard::{Contents, LogPosition};
use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult};
use serde::{Deserialize, Serialize};

use super::Types;
use super::stored::{self, StoredEntry, StoredVote};

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftCall {
    /// A series of [`Append`] follows, and each gets an [`Appended`].
    Append,
    /// A vote request, or a pre-vote if `is_trial` is set. The reply is a [`Ballot`].
    Vote {
        vote: StoredVote,
        last: Option<LogPosition>,
        is_trial: bool,
        is_handover: bool,
    },
    HandOver {
        leader: StoredVote,
        successor: u64,
        last: Option<LogPosition>,
    },
    /// Starts a snapshot transfer. `replica::snapshots` describes the rest of the exchange.
    Snapshot {
        leader: StoredVote,
        contents: Contents,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Append<P> {
    leader: StoredVote,
    previous: Option<LogPosition>,
    committed: Option<LogPosition>,
    entries: Vec<StoredEntry<P>>,
}

impl<'a> Append<&'a logmill_shard::Proposal> {
    pub fn of(request: &'a AppendEntriesRequest<Types>) -> Self {
        Self {
            leader: request.vote.into(),
            previous: request.prev_log_id.as_ref().map(stored::position),
            committed: request.leader_commit.as_ref().map(stored::position),
            entries: request.entries.iter().map(stored::store_entry).collect(),
        }
    }
}

impl Append<logmill_shard::Proposal> {
    /// Converts to openraft's request. Returns `None` unless the entries are consecutive, which openraft assumes.
    pub fn into_request(self) -> Option<AppendEntriesRequest<Types>> {
        let positions = || self.entries.iter().map(|(position, _)| Some(*position));
        let mut pairs = std::iter::once(self.previous).chain(positions()).zip(positions());
        let next = |before: Option<LogPosition>| before.map_or(Some(0), |before| before.index.checked_add(1));
        let is_whole = pairs.all(|(before, entry)| before < entry && next(before) == entry.map(|entry| entry.index));
        is_whole.then(|| AppendEntriesRequest {
            vote: self.leader.into(),
            prev_log_id: self.previous.map(stored::log_id),
            leader_commit: self.committed.map(stored::log_id),
            entries: self.entries.into_iter().map(stored::restore_entry).collect(),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    Through(Option<LogPosition>),
    Conflict(LogPosition),
    HigherVote(StoredVote),
}

impl Appended {
    pub fn of(result: StreamAppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Through(last.as_ref().map(stored::position)),
            Err(StreamAppendError::Conflict(at)) => Self::Conflict(stored::position(&at)),
            Err(StreamAppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }

    pub fn into_result(self) -> StreamAppendResult<Types> {
        match self {
            Self::Through(last) => Ok(last.map(stored::log_id)),
            Self::Conflict(at) => Err(StreamAppendError::Conflict(stored::log_id(at))),
            Self::HigherVote(vote) => Err(StreamAppendError::HigherVote(vote.into())),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub vote: StoredVote,
    pub last: Option<LogPosition>,
    pub is_granted: bool,
}

//! Our own forms of openraft's votes, entries and memberships, so that upgrading it cannot change what is on disk.

use std::collections::BTreeSet;

use bytes::Bytes;
use logmill_proto::codec::{self, DecodeError};
use logmill_shard::{LogPosition, Proposal};
use openraft::impls::leader_id_std::LeaderId;
use openraft::impls::{EmptyNode, EntryPayload};
use openraft::type_config::alias::{CommittedLeaderIdOf, StoredMembershipOf};
use serde::{Deserialize, Serialize};

use super::{Entry, LogId, Request, Types, Vote};

type Membership = openraft::Membership<u64, EmptyNode>;

#[derive(Serialize, Deserialize)]
struct StoredVote {
    term: u64,
    candidate: u64,
    won: bool,
}

#[derive(Serialize, Deserialize)]
struct Members {
    /// Two sets while the membership is changing.
    voters: Vec<BTreeSet<u64>>,
    nodes: BTreeSet<u64>,
}

impl Members {
    fn of(membership: &Membership) -> Self {
        Self { voters: membership.get_joint_config().clone(), nodes: membership.nodes().map(|(id, _)| *id).collect() }
    }

    fn into_membership(self) -> Membership {
        Membership::new_with_defaults(self.voters, self.nodes)
    }
}

#[derive(Serialize, Deserialize)]
enum Payload<P> {
    Blank,
    Members(Members),
    Proposal(P),
}

pub(super) fn position(id: &LogId) -> LogPosition {
    LogPosition { term: id.leader_id.term, index: id.index }
}

pub(super) fn log_id(position: LogPosition) -> LogId {
    LogId::new(CommittedLeaderIdOf::<Types>::new(position.term), position.index)
}

pub(super) fn encode_log_id(id: &LogId) -> Bytes {
    codec::encode(&position(id)).into()
}

pub(super) fn decode_log_id(bytes: &[u8]) -> Result<LogId, DecodeError> {
    codec::decode(bytes).map(log_id)
}

pub(super) fn encode_vote(vote: &Vote) -> Bytes {
    let LeaderId { term, voted_for } = vote.leader_id;
    codec::encode(&StoredVote { term, candidate: voted_for, won: vote.committed }).into()
}

pub(super) fn decode_vote(bytes: &[u8]) -> Result<Vote, DecodeError> {
    let StoredVote { term, candidate, won } = codec::decode(bytes)?;
    Ok(Vote { leader_id: LeaderId { term, voted_for: candidate }, committed: won })
}

pub(super) fn size(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(request) => request.0.command.size(),
        _ => 0,
    }
}

pub(super) fn encode_entry(entry: &Entry) -> Bytes {
    let payload = match &entry.payload {
        EntryPayload::Blank => Payload::Blank,
        EntryPayload::Membership(membership) => Payload::Members(Members::of(membership)),
        EntryPayload::Normal(request) => Payload::Proposal(&request.0),
    };
    let buffer = Vec::with_capacity(size(entry) + size(entry) / 8 + 128);
    codec::encode_onto(&(position(&entry.log_id), payload), buffer).into()
}

pub(super) fn decode_entry(bytes: &[u8]) -> Result<Entry, DecodeError> {
    let (position, payload): (LogPosition, Payload<Proposal>) = codec::decode(bytes)?;
    let payload = match payload {
        Payload::Blank => EntryPayload::Blank,
        Payload::Members(members) => EntryPayload::Membership(members.into_membership()),
        Payload::Proposal(proposal) => EntryPayload::Normal(Request(proposal)),
    };
    Ok(Entry { log_id: log_id(position), payload })
}

pub(super) fn encode_membership(at: &LogId, membership: &Membership) -> Bytes {
    codec::encode(&(position(at), Members::of(membership))).into()
}

pub(super) fn decode_membership(bytes: &[u8]) -> Result<StoredMembershipOf<Types>, DecodeError> {
    let (position, members): (LogPosition, Members) = codec::decode(bytes)?;
    Ok(openraft::StoredMembership::new(Some(log_id(position)), members.into_membership()))
}

//! Our own forms of openraft's votes, entries and memberships, so that upgrading it changes neither what is on disk
//! nor what nodes say to each other.

use std::collections::BTreeSet;

use bytes::Bytes;
use logmill_shard::{LogPosition, Proposal};
use logmill_types::codec::{self, DecodeError};
use openraft::impls::leader_id_std::LeaderId;
use openraft::impls::{EmptyNode, EntryPayload};
use openraft::type_config::alias::{CommittedLeaderIdOf, StoredMembershipOf};
use serde::{Deserialize, Serialize};

use super::{Entry, LogId, Request, Types, Vote};
use crate::status::Member;

type Membership = openraft::Membership<u64, EmptyNode>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StoredVote {
    term: u64,
    candidate: u64,
    won: bool,
}

impl From<Vote> for StoredVote {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, won: vote.committed }
    }
}

impl From<StoredVote> for Vote {
    fn from(StoredVote { term, candidate, won }: StoredVote) -> Self {
        Self { leader_id: LeaderId { term, voted_for: candidate }, committed: won }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set of voters, or two during a joint-consensus membership change.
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
pub(crate) enum Payload<P> {
    Blank,
    Members(Members),
    Proposal(P),
}

pub(crate) fn position(id: &LogId) -> LogPosition {
    LogPosition { term: id.leader_id.term, index: id.index }
}

pub(crate) fn log_id(position: LogPosition) -> LogId {
    LogId::new(CommittedLeaderIdOf::<Types>::new(position.term), position.index)
}

pub(crate) fn encode_log_id(id: &LogId) -> Bytes {
    codec::encode(&position(id)).into()
}

pub(crate) fn decode_log_id(bytes: &[u8]) -> Result<LogId, DecodeError> {
    codec::decode(bytes).map(log_id)
}

pub(crate) fn encode_vote(vote: &Vote) -> Bytes {
    codec::encode(&StoredVote::from(*vote)).into()
}

pub(crate) fn encode_own_vote(term: u64, member: Member) -> Bytes {
    codec::encode(&StoredVote { term, candidate: member.0, won: false }).into()
}

pub(crate) fn decode_vote(bytes: &[u8]) -> Result<Vote, DecodeError> {
    codec::decode::<StoredVote>(bytes).map(Vote::from)
}

pub(crate) fn size(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(request) => request.0.command.size(),
        _ => 0,
    }
}

pub(crate) type StoredEntry<P> = (LogPosition, Payload<P>);

pub(crate) fn store_entry(entry: &Entry) -> StoredEntry<&Proposal> {
    let payload = match &entry.payload {
        EntryPayload::Blank => Payload::Blank,
        EntryPayload::Membership(membership) => Payload::Members(Members::of(membership)),
        EntryPayload::Normal(request) => Payload::Proposal(&request.0),
    };
    (position(&entry.log_id), payload)
}

pub(crate) fn restore_entry((position, payload): StoredEntry<Proposal>) -> Entry {
    let payload = match payload {
        Payload::Blank => EntryPayload::Blank,
        Payload::Members(members) => EntryPayload::Membership(members.into_membership()),
        Payload::Proposal(proposal) => EntryPayload::Normal(Request(proposal)),
    };
    Entry { log_id: log_id(position), payload }
}

/// Encodes a value that holds entries of about `size` bytes, without growing its buffer on the way.
pub(crate) fn encode_sized<T: Serialize>(value: &T, size: usize) -> Bytes {
    codec::encode_onto(value, Vec::with_capacity(size + size / 8 + 128)).into()
}

pub(crate) fn encode_entry(entry: &Entry) -> Bytes {
    encode_sized(&store_entry(entry), size(entry))
}

pub(crate) fn decode_entry(bytes: &[u8]) -> Result<Entry, DecodeError> {
    codec::decode(bytes).map(restore_entry)
}

/// An entry that leaves `member` alone in its group.
pub(crate) fn encode_sole_membership(at: LogPosition, member: Member) -> Bytes {
    let members = Members { voters: vec![[member.0].into()], nodes: [member.0].into() };
    codec::encode(&(at, Payload::<Proposal>::Members(members))).into()
}

pub(crate) fn encode_membership(at: &LogId, membership: &Membership) -> Bytes {
    codec::encode(&(position(at), Members::of(membership))).into()
}

pub(crate) fn decode_membership(bytes: &[u8]) -> Result<StoredMembershipOf<Types>, DecodeError> {
    let (position, members): (LogPosition, Members) = codec::decode(bytes)?;
    Ok(openraft::StoredMembership::new(Some(log_id(position)), members.into_membership()))
}

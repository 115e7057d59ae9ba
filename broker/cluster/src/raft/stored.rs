//! Our own forms of openraft's votes, entries and memberships, so that upgrading it changes neither what is on disk
//! nor what nodes say to each other.

use std::collections::BTreeSet;

use bytes::Bytes;
use logmill_shard::{Command, LogPosition, Proposal};
use logmill_types::codec::{self, DecodeError, Pieces};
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

fn command(entry: &Entry) -> Option<&Command> {
    if let EntryPayload::Normal(request) = &entry.payload { Some(&request.0.command) } else { None }
}

pub(crate) fn size(entry: &Entry) -> usize {
    command(entry).map_or(0, Command::size)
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

/// Encodes a value that holds `entries`. The log and every follower get the entries' own large buffers, not copies.
pub(crate) fn encode_sharing<T: Serialize>(value: &T, entries: &[Entry]) -> Pieces {
    let buffers = entries.iter().filter_map(command).flat_map(Command::buffers);
    codec::encode_in_pieces(value, entries.iter().map(size).sum(), buffers)
}

pub(crate) fn encode_entry(entry: &Entry) -> Pieces {
    encode_sharing(&store_entry(entry), std::slice::from_ref(entry))
}

pub(crate) fn decode_entry(bytes: &[u8]) -> Result<Entry, DecodeError> {
    codec::decode(bytes).map(restore_entry)
}

/// An entry that leaves `member` alone in its group.
pub(crate) fn encode_sole_membership(at: LogPosition, member: Member) -> Pieces {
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

//! Stores a group that uses Kafka's consumer protocol (KIP-848), in which each member has an epoch of its own.
//!
//! A partition is saved as taken from one member before any heartbeat gives it to another. So a commit that is checked
//! against the saved state can never overwrite what the partition's next owner has read or committed.

use std::collections::{BTreeMap, BTreeSet};

use logmill_types::groups::{GroupMetadata, MemberMetadata, Membership};
use logmill_types::{CatalogVersion, ErrorCode, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Apply, Outcome};
use crate::keys;
use crate::store::put;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConsumerGroupState {
    /// It grows whenever the members' targets are computed again.
    pub epoch: i32,
    /// The id and the partition count of each subscribed topic that exists, as of the catalog's version `catalog`.
    pub topics: BTreeMap<String, (TopicId, u32)>,
    pub catalog: CatalogVersion,
    pub members: BTreeMap<String, ConsumerState>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConsumerState {
    /// Only a member that uses the classic protocol has `protocols`.
    pub profile: MemberMetadata,
    pub subscription: Subscription,
    pub epoch: i32,
    /// The epoch that the member still has if it missed the last response.
    pub previous_epoch: i32,
    /// Whether this static member has left, and keeps its partitions for its successor.
    pub has_left: bool,
    /// The partitions that it is to have once the group has settled.
    pub target: BTreeSet<PartitionId>,
    /// The partitions that it may read now, each with the epoch in which it got them.
    pub assigned: BTreeMap<PartitionId, i32>,
    /// The partitions that it has been told to give up, and may still commit.
    pub revoking: BTreeMap<PartitionId, i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub topics: BTreeSet<String>,
    pub pattern: Option<TopicPattern>,
    pub assignor: Option<Assignor>,
}

/// A regular expression, and the topics that it matched for its member's user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicPattern {
    pub text: String,
    pub topics: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

impl Subscription {
    /// Returns the named topics and the matched ones. A topic can come twice.
    pub fn all_topics(&self) -> impl Iterator<Item = &String> {
        self.topics.iter().chain(self.pattern.iter().flat_map(|pattern| &pattern.topics))
    }
}

impl ConsumerState {
    pub fn is_classic(&self) -> bool {
        !self.profile.protocols.is_empty()
    }
}

impl ConsumerGroupState {
    /// Returns the assignor that most members ask for.
    pub fn assignor(&self) -> Assignor {
        let votes = |wanted| self.members.values().filter(|it| it.subscription.assignor == Some(wanted)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }

    /// A member's epoch grows without its doing, so an earlier one will do for a partition that it has had ever since.
    /// That is the rule of KIP-1251.
    pub(super) fn check_commit(
        &self,
        by: &Membership,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        let member = self.members.get(&by.member).filter(|it| !it.has_left).ok_or(ErrorCode::UnknownMember)?;
        let had_it = |id| member.assigned.get(&id).or(member.revoking.get(&id)).is_some_and(|it| *it <= by.generation);
        if by.generation == member.epoch || by.generation < member.epoch && partitions.all(had_it) {
            return Ok(());
        }
        Err(if member.is_classic() { ErrorCode::StaleGeneration } else { ErrorCode::StaleMemberEpoch })
    }
}

impl Apply<'_> {
    /// `summary` is the group as the classic protocol would describe it.
    pub(super) fn save_consumer_group(&mut self, summary: &GroupMetadata, state: &ConsumerGroupState) -> Outcome {
        self.writes.push(put(keys::named(keys::GROUP_METADATA, &summary.group), summary));
        self.writes.push(put(keys::named(keys::CONSUMER_GROUPS, &summary.group), state));
        Outcome::Done
    }
}

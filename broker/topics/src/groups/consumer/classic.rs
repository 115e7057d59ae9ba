//! Lets a group change between the classic protocol and the consumer protocol while it has members of both.
//!
//! In a mixed group, a classic member's join does what a heartbeat would, and its sync fetches the result.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use logmill_catalog::Catalog;
use logmill_shard::commands::{ConsumerGroupState, ConsumerState, Subscription};
use logmill_types::groups::consumer::{self, Assignment, PROTOCOL_TYPE};
use logmill_types::groups::{Assigned, GroupMetadata, Joined, MemberMetadata, Membership};
use logmill_types::{ErrorCode, PartitionId};
use tokio::time::Instant;

use super::ConsumerGroup;
use crate::groups::GroupState;
use crate::groups::group::{Group, Room, millis};

fn by_id(assignment: Assignment, catalog: &Catalog) -> BTreeSet<PartitionId> {
    let known = assignment.into_iter().filter_map(|(name, indexes)| Some((catalog.topics.get(&name)?.id, indexes)));
    known.flat_map(|(topic, indexes)| indexes.into_iter().map(move |index| PartitionId { topic, index })).collect()
}

/// Returns what a classic member subscribes to, and the partitions that it says it still has.
fn read_profile(
    profile: &MemberMetadata,
    catalog: &Catalog,
) -> Result<(Subscription, BTreeSet<PartitionId>), ErrorCode> {
    let read = || {
        let (_, bytes) = profile.protocols.first()?;
        let topics = consumer::decode_subscription(bytes)?.into_iter().collect();
        Some((Subscription { topics, ..Subscription::default() }, by_id(consumer::decode_owned(bytes)?, catalog)))
    };
    read().ok_or(ErrorCode::InconsistentProtocol)
}

fn protocol_of(member: &ConsumerState) -> String {
    member.profile.protocols.first().map(|(name, _)| name.clone()).unwrap_or_default()
}

impl ConsumerGroup {
    fn from_classic(group: &Group, catalog: &Catalog, now: Instant) -> Result<Self, ErrorCode> {
        if !group.members.is_empty() && group.protocol_type != PROTOCOL_TYPE {
            return Err(ErrorCode::InconsistentProtocol);
        } else if !matches!(group.state, GroupState::Empty | GroupState::Stable) {
            // It is not known who has which partition until the rebalance has ended.
            return Err(ErrorCode::Rebalancing);
        }
        let (epoch, mut members, mut taken) = (group.generation, BTreeMap::new(), BTreeSet::new());
        for member in &group.members {
            let (subscription, owned) = read_profile(&member.profile, catalog)?;
            let given =
                by_id(consumer::decode_assignment(&member.assignment).ok_or(ErrorCode::InconsistentProtocol)?, catalog);
            let state = ConsumerState {
                // A custom assignor may have given a partition to several members.
                target: given.iter().copied().filter(|id| taken.insert(*id)).collect(),
                assigned: given.iter().map(|id| (*id, epoch)).collect(),
                revoking: owned.difference(&given).map(|id| (*id, epoch)).collect(),
                profile: member.profile.clone(),
                subscription,
                epoch,
                previous_epoch: epoch,
                has_left: false,
            };
            members.insert(member.profile.id.clone(), state);
        }
        let mut converted = Self::restore(ConsumerGroupState { epoch, members, ..Default::default() }, now);
        converted.follow(catalog);
        Ok(converted)
    }

    fn encoded_assignment(&self, member: &ConsumerState) -> Bytes {
        let indexes =
            |topic| member.assigned.range(PartitionId { topic, index: 0 }..=PartitionId { topic, index: u32::MAX });
        let topics = member.subscription.all_topics().filter_map(|name| Some((name, self.state.topics.get(name)?.0)));
        let shares = topics.map(|(name, id)| (name.clone(), Vec::from_iter(indexes(id).map(|(id, _)| id.index))));
        consumer::encode_assignment(&shares.filter(|(_, share)| !share.is_empty()).collect())
    }

    /// Describes the group as the classic protocol would.
    pub(in crate::groups) fn summary(&self, name: &str) -> GroupMetadata {
        let protocol = self.state.assignor().name().to_owned();
        let describe = |member: &ConsumerState| {
            let mut profile = member.profile.clone();
            if !member.is_classic() {
                let topics = Vec::from_iter(member.subscription.all_topics().cloned());
                profile.protocols.push((protocol.clone(), consumer::encode_subscription(&topics)));
            }
            (profile, self.encoded_assignment(member))
        };
        let members = self.state.members.values().map(describe).collect();
        let (group, protocol_type) = (name.to_owned(), PROTOCOL_TYPE.to_owned());
        GroupMetadata { group, generation: self.state.epoch, protocol_type, protocol, members }
    }

    /// Handles a classic member's join. `is_new` says that its id was issued for this join.
    pub(in crate::groups) fn join(
        &mut self,
        (profile, is_new): (MemberMetadata, bool),
        catalog: &Catalog,
        room: Room,
        now: Instant,
    ) -> Result<Joined, ErrorCode> {
        let before =
            if is_new { self.holder_of(&profile.instance) } else { Some(self.find(&profile.id, &profile.instance)?) };
        let before = before.cloned().unwrap_or_default();
        // The group can return to the classic protocol only if its members share an assignor.
        let others = || self.state.members.values().filter(|it| it.is_classic() && it.profile.id != before.profile.id);
        if !profile.protocols.iter().any(|(name, _)| others().all(|other| other.profile.subscription(name).is_some())) {
            return Err(ErrorCode::InconsistentProtocol);
        }
        let ((subscription, owned), id) = (read_profile(&profile, catalog)?, profile.id.clone());
        let replaced = before.profile.id.clone();
        self.put(ConsumerState { profile, subscription, has_left: false, ..before }, &replaced, room, now)?;
        self.follow(catalog);
        self.reconcile(&id, Some(&owned), now);
        let member = &self.state.members[&id];
        // No member is the leader, so none computes an assignment.
        let (leader, skips_assignment, subscribers) = Default::default();
        Ok(Joined {
            member: id,
            generation: member.epoch,
            protocol: protocol_of(member),
            leader,
            skips_assignment,
            subscribers,
        })
    }

    fn hear_classic(&mut self, by: &Membership, now: Instant) -> Result<(), ErrorCode> {
        match self.find(&by.member, &by.instance)? {
            member if !member.is_classic() => return Err(ErrorCode::UnknownMember),
            member if member.epoch != by.generation => return Err(ErrorCode::StaleGeneration),
            _ => self.timers.entry(by.member.clone()).and_modify(|timers| timers.heard_at = now),
        };
        Ok(())
    }

    pub(in crate::groups) fn sync(&mut self, by: &Membership, now: Instant) -> Result<Assigned, ErrorCode> {
        self.hear_classic(by, now)?;
        let member = &self.state.members[&by.member];
        let (protocol_type, protocol) = (PROTOCOL_TYPE.to_owned(), protocol_of(member));
        Ok(Assigned { protocol_type, protocol, assignment: self.encoded_assignment(member) })
    }

    /// Handles a classic member's heartbeat. It fails if the member must join again to move towards its target.
    pub(in crate::groups) fn hear(
        &mut self,
        by: &Membership,
        catalog: &Catalog,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        self.hear_classic(by, now)?;
        self.follow(catalog);
        let member = &self.state.members[&by.member];
        if member.epoch == self.state.epoch && member.revoking.is_empty() && self.free_for(member).is_empty() {
            return Ok(());
        }
        let deadline = now + millis(member.profile.rebalance_timeout);
        self.timers.entry(by.member.clone()).and_modify(|timers| _ = timers.deadline.get_or_insert(deadline));
        Err(ErrorCode::Rebalancing)
    }

    /// Removes a member of either protocol. A static member can be identified by its instance id alone.
    pub(in crate::groups) fn leave(&mut self, by: &Membership) -> Result<(), ErrorCode> {
        let holder = self.holder_of(&by.instance).filter(|_| by.member.is_empty());
        let id = holder.map_or_else(|| self.find(&by.member, &by.instance), Ok)?.profile.id.clone();
        self.remove(&id);
        Ok(())
    }
}

impl Group {
    /// Runs a request of the consumer protocol. A classic group changes over when such a member has joined it.
    pub(in crate::groups) fn in_consumer_protocol<T>(
        &mut self,
        is_joining: bool,
        catalog: &Catalog,
        now: Instant,
        request: impl FnOnce(&mut ConsumerGroup) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        if let Some(group) = &mut self.consumer {
            return request(group);
        } else if !is_joining {
            return Err(ErrorCode::UnknownMember);
        }
        let mut converted = ConsumerGroup::from_classic(self, catalog, now)?;
        let answer = request(&mut converted)?;
        (self.consumer, self.members, self.state) = (Some(converted), Vec::new(), GroupState::Empty);
        Ok(answer)
    }

    /// Returns to the classic protocol if only classic members are left, and they all have the same epoch.
    pub(in crate::groups) fn return_to_classic(&mut self, now: Instant) {
        let is_ready = |it: &&ConsumerGroup| {
            it.state.members.values().all(ConsumerState::is_classic) && it.phase() != GroupState::Reconciling
        };
        let Some(group) = self.consumer.as_ref().filter(is_ready) else { return };
        let (answers, named) = (std::mem::take(&mut self.answers), std::mem::take(&mut self.named));
        *self = Self { answers, named, is_unsaved: true, ..Self::restore(group.summary(&self.name), None, now) };
        self.protocol = self.choose_protocol().unwrap_or_default();
        if !self.members.is_empty() {
            self.rebalance(now);
        }
    }
}

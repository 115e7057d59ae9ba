//! The `ConsumerGroupHeartbeat` request, by which a member joins, leaves, subscribes and learns its partitions.

use std::collections::BTreeSet;

use logmill_catalog::Catalog;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_shard::commands::{Assignor, ConsumerState, TopicPattern};
use logmill_types::groups::{MemberMetadata, Membership};
use logmill_types::time::Millis;
use logmill_types::{CatalogVersion, Error, ErrorCode, PartitionId, Result};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{ConsumerGroup, is_settled};
use crate::GroupCoordinator;
use crate::errors::{check_id, coordinator};
use crate::groups::group::Room;

/// These values of a member's epoch have their own meanings in a request. With -1, the member leaves for good.
const JOINING: i32 = 0;

const LEAVING_FOR_A_WHILE: i32 = -2;

const SESSION_TIMEOUT: Millis = 45_000;
const INTERVAL: Millis = 1000;
/// A member that waits for a partition asks more often.
const SHORT_INTERVAL: Millis = 100;

/// A field is `None` if it has not changed since the member's last heartbeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerHeartbeat {
    /// Its `generation` is the member's epoch.
    pub by: Membership,
    pub client: String,
    pub host: String,
    pub rebalance_timeout: Option<Millis>,
    pub topics: Option<BTreeSet<String>>,
    /// An empty text ends the subscription to a pattern.
    pub pattern: Option<TopicPattern>,
    pub assignor: Option<Assignor>,
    pub owned: Option<BTreeSet<PartitionId>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConsumerAssignment {
    pub member: String,
    pub epoch: i32,
    /// The time until the next heartbeat.
    pub interval: Millis,
    /// The partitions that the member may read, unless it knows them already.
    pub partitions: Option<BTreeSet<PartitionId>>,
    /// The member's pattern, if it has to be matched again because the catalog has changed.
    pub stale_pattern: Option<String>,
}

impl ConsumerGroup {
    fn leave_with_epoch(&mut self, by: Membership, now: Instant) -> Result<ConsumerAssignment, ErrorCode> {
        let member = self.find(&by.member, &by.instance)?.clone();
        if by.generation == LEAVING_FOR_A_WHILE && member.profile.instance.is_some() {
            let member = ConsumerState { has_left: true, revoking: Default::default(), ..member };
            self.put(member, &by.member, Room::None, now)?;
            self.timers.entry(by.member.clone()).and_modify(|timers| timers.deadline = None);
        } else {
            self.remove(&by.member);
        }
        Ok(ConsumerAssignment { member: by.member, epoch: by.generation, ..ConsumerAssignment::default() })
    }

    /// Returns the member that a heartbeat comes from, or whose place its sender takes. A new member has none.
    fn sender(&self, beat: &ConsumerHeartbeat) -> Result<Option<&ConsumerState>, ErrorCode> {
        let Membership { member: id, instance, generation: epoch, .. } = &beat.by;
        if *epoch == JOINING {
            return match (self.holder_of(instance), self.state.members.get(id)) {
                (Some(holder), Some(own)) if holder.profile.id != own.profile.id => Err(ErrorCode::UnreleasedInstance),
                (Some(holder), None) if !holder.has_left && !holder.is_classic() => Err(ErrorCode::UnreleasedInstance),
                (holder, own) => Ok(holder.or(own)),
            };
        }
        let member = self.find(id, instance)?;
        let has_no_other = |owned: &BTreeSet<_>| owned.iter().all(|id| member.assigned.contains_key(id));
        let missed_a_response = *epoch == member.previous_epoch && beat.owned.as_ref().is_some_and(has_no_other);
        let is_current = (*epoch == member.epoch || missed_a_response) && !member.has_left && !member.is_classic();
        if is_current { Ok(Some(member)) } else { Err(ErrorCode::FencedMemberEpoch) }
    }

    fn heartbeat(
        &mut self,
        beat: ConsumerHeartbeat,
        catalog: &Catalog,
        room: Room,
        now: Instant,
    ) -> Result<ConsumerAssignment, ErrorCode> {
        if beat.by.generation < JOINING {
            return self.leave_with_epoch(beat.by, now);
        }
        let mut member = self.sender(&beat)?.cloned().unwrap_or_default();
        let ConsumerHeartbeat { by, client, host, rebalance_timeout, topics, pattern, assignor, mut owned } = beat;
        // A member repeats everything after an error, when it may have missed a response.
        let is_full = owned.is_some() && rebalance_timeout.is_some() || by.generation != member.epoch.max(1);
        let (replaced, subscription) = (member.profile.id.clone(), &mut member.subscription);
        if by.generation == JOINING {
            (*subscription, owned) = (Default::default(), Some(BTreeSet::new()));
            let (id, instance, session_timeout) = (by.member.clone(), by.instance, SESSION_TIMEOUT);
            member.profile = MemberMetadata { id, instance, client, host, session_timeout, ..Default::default() };
            member.has_left = false;
        }
        member.profile.rebalance_timeout = rebalance_timeout.unwrap_or(member.profile.rebalance_timeout);
        subscription.topics = topics.unwrap_or_else(|| std::mem::take(&mut subscription.topics));
        subscription.pattern = pattern.or(subscription.pattern.take()).filter(|pattern| !pattern.text.is_empty());
        subscription.assignor = assignor.or(subscription.assignor);
        self.put(member, &replaced, room, now)?;
        self.follow(catalog);
        let has_changed = self.reconcile(&by.member, owned.as_ref(), now);

        let member = &self.state.members[&by.member];
        let is_stale = self.timers[&by.member].matched_at.is_none_or(|version| version < catalog.version);
        Ok(ConsumerAssignment {
            epoch: member.epoch,
            interval: if is_settled(member, self.state.epoch) { INTERVAL } else { SHORT_INTERVAL },
            partitions: (has_changed || is_full).then(|| member.assigned.keys().copied().collect()),
            stale_pattern: member.subscription.pattern.as_ref().filter(|_| is_stale).map(|it| it.text.clone()),
            member: by.member,
        })
    }

    fn set_pattern(&mut self, set: SetPattern, catalog: &Catalog, room: Room, now: Instant) -> Result<(), ErrorCode> {
        let mut member = self.find(&set.member, &None)?.clone();
        if member.subscription.pattern.as_ref().is_some_and(|pattern| pattern.text == set.pattern.text) {
            member.subscription.pattern = Some(set.pattern);
            self.put(member, &set.member, room, now)?;
            self.timers.entry(set.member).and_modify(|timers| timers.matched_at = Some(set.catalog));
            self.follow(catalog);
        }
        Ok(())
    }
}

impl LeaderRpc for ConsumerHeartbeat {
    type Answer = ConsumerAssignment;

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<ConsumerAssignment> {
        let (name, room, catalog) = (self.by.group.clone(), service.room_for_groups(), service.cluster.catalog());
        let hearing = service.in_group(leadership, &name, move |group, now, reply| {
            let is_joining = self.by.generation == JOINING;
            let heard =
                group.in_consumer_protocol(is_joining, &catalog, now, |it| it.heartbeat(self, &catalog, room, now));
            group.answer(reply, heard);
        });
        hearing.await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SetPattern {
    group: String,
    member: String,
    pattern: TopicPattern,
    catalog: CatalogVersion,
}

impl LeaderRpc for SetPattern {
    type Answer = ();

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<()> {
        let (name, room, catalog) = (self.group.clone(), service.room_for_groups(), service.cluster.catalog());
        let setting = service.in_group(leadership, &name, move |group, now, reply| {
            let set = group.in_consumer_protocol(false, &catalog, now, |it| it.set_pattern(self, &catalog, room, now));
            group.answer(reply, set);
        });
        setting.await
    }
}

impl GroupCoordinator {
    pub async fn consumer_heartbeat(&self, mut beat: ConsumerHeartbeat) -> Result<ConsumerAssignment> {
        let (by, random) = (&mut beat.by, &self.cluster.env().random);
        if by.generation == JOINING && by.member.is_empty() {
            by.member = format!("{:016x}{:016x}", random(), random());
        }
        by.instance.iter().chain([&by.member]).try_for_each(|id| check_id(id))?;
        let has_subscription = beat.topics.is_some() || beat.pattern.is_some();
        if by.generation == JOINING && (!has_subscription || beat.rebalance_timeout.is_none()) {
            return Err(Error::invalid("a member must join with a subscription and a rebalance timeout"));
        } else if by.generation < LEAVING_FOR_A_WHILE {
            return Err(Error::invalid("a member's epoch cannot be less than -2"));
        }
        self.ask(coordinator(&self.cluster, &beat.by.group)?, beat).await
    }

    /// Stores the topics that a member's pattern matches in this version of the catalog.
    pub async fn set_pattern(
        &self,
        group: &str,
        member: &str,
        pattern: TopicPattern,
        catalog: CatalogVersion,
    ) -> Result<()> {
        let set = SetPattern { group: group.to_owned(), member: member.to_owned(), pattern, catalog };
        self.ask(coordinator(&self.cluster, group)?, set).await
    }
}

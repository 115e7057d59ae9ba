//! The state machine of a group that uses Kafka's consumer protocol (KIP-848). It does no I/O.
//!
//! The coordinator computes each member's target, and each member moves towards it at its own pace. A member first
//! gives up the partitions that it is to lose. It then takes the group's epoch, and gets each new partition as soon as
//! no other member has it.

mod assignors;
mod classic;
mod heartbeat;

use std::collections::{BTreeMap, BTreeSet};

use logmill_catalog::Catalog;
use logmill_shard::commands::{ConsumerGroupState, ConsumerState, Subscription};
use logmill_types::{CatalogVersion, ErrorCode, PartitionId};
use tokio::time::Instant;

pub(super) use self::heartbeat::SetPattern;
pub use self::heartbeat::{ConsumerAssignment, ConsumerHeartbeat};
use super::GroupState;
use super::group::{MAX_GROUP_BYTES, Room, millis, profile_size};

/// The estimated memory of a partition in a member's target and in its assignment.
const PARTITION_BYTES: usize = 64;

struct Timers {
    heard_at: Instant,
    /// When the member is removed unless it has given up its partitions or, in the classic protocol, joined again.
    deadline: Option<Instant>,
    /// The version of the catalog with which its pattern was last matched.
    matched_at: Option<CatalogVersion>,
}

pub(super) struct ConsumerGroup {
    pub state: ConsumerGroupState,
    timers: BTreeMap<String, Timers>,
    /// Whether `state.topics` is known to cover every member's subscription.
    has_all_topics: bool,
    pub is_unsaved: bool,
}

fn member_size(member: &ConsumerState) -> usize {
    let Subscription { pattern, .. } = &member.subscription;
    let names = member.subscription.all_topics().chain(pattern.iter().map(|pattern| &pattern.text));
    profile_size(&member.profile) + names.map(|name| 2 * name.len() + 32).sum::<usize>()
}

fn is_settled(member: &ConsumerState, epoch: i32) -> bool {
    member.epoch == epoch && member.revoking.is_empty() && member.assigned.len() == member.target.len()
}

impl ConsumerGroup {
    pub fn restore(state: ConsumerGroupState, now: Instant) -> Self {
        let timers = state.members.iter().map(|(id, member)| {
            let deadline = (!member.revoking.is_empty()).then(|| now + millis(member.profile.rebalance_timeout));
            (id.clone(), Timers { heard_at: now, deadline, matched_at: None })
        });
        Self { timers: timers.collect(), state, has_all_topics: false, is_unsaved: false }
    }

    pub fn phase(&self) -> GroupState {
        match self.state.members.values().all(|member| is_settled(member, self.state.epoch)) {
            _ if self.state.members.is_empty() => GroupState::Empty,
            true => GroupState::Stable,
            false => GroupState::Reconciling,
        }
    }

    /// Estimates the group's size in memory.
    pub fn size(&self) -> usize {
        self.state.members.values().map(|member| member_size(member) + member.target.len() * PARTITION_BYTES).sum()
    }

    fn holder_of(&self, instance: &Option<String>) -> Option<&ConsumerState> {
        instance.as_ref().and_then(|_| self.state.members.values().find(|it| it.profile.instance == *instance))
    }

    /// Returns a member. Fails if it is unknown, or another member has taken its instance id.
    pub fn find(&self, id: &str, instance: &Option<String>) -> Result<&ConsumerState, ErrorCode> {
        match self.holder_of(instance) {
            Some(holder) if holder.profile.id != id => Err(ErrorCode::InstanceFenced),
            _ => self.state.members.get(id).ok_or(ErrorCode::UnknownMember),
        }
    }

    /// Stores a member that has joined or changed, in the place of the member `replaced`, and renews its session.
    fn put(&mut self, member: ConsumerState, replaced: &str, room: Room, now: Instant) -> Result<(), ErrorCode> {
        let (before, id) = (self.state.members.get(replaced), member.profile.id.clone());
        if before == Some(&member) {
            self.timers.entry(id).and_modify(|timers| timers.heard_at = now);
            return Ok(());
        }
        let growth = member_size(&member).saturating_sub(before.map_or(0, member_size));
        let needed = if before.is_none() { Room::ForNewMembers } else { Room::ForGrowth };
        let others = || self.state.members.values().map(member_size).sum::<usize>();
        if growth > 0 && (room < needed || others() + growth > MAX_GROUP_BYTES) {
            return Err(ErrorCode::GroupFull);
        }
        let wants_other = before.is_none_or(|before| before.subscription != member.subscription);
        let (deadline, matched_at) =
            self.timers.remove(replaced).map_or((None, None), |it| (it.deadline, it.matched_at));
        self.state.members.remove(replaced);
        self.timers.insert(id.clone(), Timers { heard_at: now, deadline, matched_at });
        self.state.members.insert(id, member);
        self.is_unsaved = true;
        if wants_other {
            self.has_all_topics = false;
            self.begin_epoch();
        }
        Ok(())
    }

    fn remove(&mut self, id: &str) {
        self.state.members.remove(id);
        self.timers.remove(id);
        self.has_all_topics = false;
        self.begin_epoch();
    }

    fn begin_epoch(&mut self) {
        self.state.epoch = self.state.epoch.checked_add(1).unwrap_or(1);
        assignors::assign(&mut self.state);
        self.is_unsaved = true;
    }

    /// Follows the subscribed topics in the catalog. A new coordinator's copy can be older than the saved one.
    fn follow(&mut self, catalog: &Catalog) {
        if catalog.version < self.state.catalog || catalog.version == self.state.catalog && self.has_all_topics {
            return;
        }
        let names: BTreeSet<_> = self.state.members.values().flat_map(|it| it.subscription.all_topics()).collect();
        let found = names.into_iter().filter_map(|name| catalog.topics.get(name));
        let topics = found.map(|topic| (topic.name.clone(), (topic.id, topic.partition_count()))).collect();
        (self.state.catalog, self.has_all_topics) = (catalog.version, true);
        if std::mem::replace(&mut self.state.topics, topics) != self.state.topics {
            self.begin_epoch();
        }
    }

    /// Returns the partitions of a member's target that no member has.
    fn free_for(&self, member: &ConsumerState) -> BTreeSet<PartitionId> {
        let mut free: BTreeSet<_> =
            member.target.iter().filter(|id| !member.assigned.contains_key(id)).copied().collect();
        if !free.is_empty() {
            let held = self.state.members.values().flat_map(|other| other.assigned.keys().chain(other.revoking.keys()));
            held.for_each(|id| _ = free.remove(id));
        }
        free
    }

    /// Moves a member towards its target. `owned` is what it says that it has. Returns whether its assignment changed.
    fn reconcile(&mut self, id: &str, owned: Option<&BTreeSet<PartitionId>>, now: Instant) -> bool {
        let (epoch, may_own) = (self.state.epoch, |id: &PartitionId| owned.is_none_or(|owned| owned.contains(id)));
        let (Some(before), Some(timers)) = (self.state.members.get_mut(id), self.timers.get_mut(id)) else {
            return false;
        };
        if before.revoking.keys().any(may_own) {
            return false;
        }
        self.is_unsaved |= !std::mem::take(&mut before.revoking).is_empty();
        let lost: BTreeMap<_, _> = before.assigned.extract_if(.., |id, _| !before.target.contains(id)).collect();
        let has_lost = !lost.is_empty();
        if lost.keys().any(may_own) {
            timers.deadline = Some(now + millis(before.profile.rebalance_timeout));
            (before.revoking, self.is_unsaved) = (lost, true);
            return true;
        }
        timers.deadline = None;
        if before.epoch != epoch {
            (before.previous_epoch, before.epoch, self.is_unsaved) = (before.epoch, epoch, true);
        }
        let gained = self.free_for(&self.state.members[id]);
        let has_changed = has_lost || !gained.is_empty();
        self.is_unsaved |= has_changed;
        self.state
            .members
            .get_mut(id)
            .into_iter()
            .for_each(|it| it.assigned.extend(gained.iter().map(|id| (*id, epoch))));
        has_changed
    }

    /// Removes the members that are overdue. Returns the next deadline, or `None` if the group is empty.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        let due = |(id, timers): (&String, &Timers)| {
            let expiry = timers.heard_at + millis(self.state.members[id].profile.session_timeout);
            timers.deadline.map_or(expiry, |deadline| deadline.min(expiry))
        };
        let overdue: Vec<_> = self.timers.iter().filter(|it| due(*it) <= now).map(|(id, _)| id.clone()).collect();
        let next = self.timers.iter().map(due).filter(|at| *at > now).min();
        overdue.iter().for_each(|id| self.remove(id));
        next
    }
}

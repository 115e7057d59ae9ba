//! The state machine of one consumer group. It does no I/O: the group's task saves its state, and only then sends the
//! queued replies.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use logmill_catalog::Catalog;
use logmill_shard::Command;
use logmill_shard::commands::ConsumerGroupState;
use logmill_types::groups::{Assigned, GroupMetadata, Join, JoinResult, MemberMetadata, Membership, Sync, consumer};
use logmill_types::{ErrorCode, Result};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::consumer::ConsumerGroup;
use super::{GroupState, GroupView};

/// Limits the size of a group, because its `GroupMetadata` is saved as one log entry.
pub(super) const MAX_GROUP_BYTES: usize = 8 << 20;

/// The estimated memory overhead of a member, beyond its names and its subscriptions.
const MEMBER_BYTES: usize = 512;

/// How much growth the node's memory for groups still allows. Existing members have priority over new ones.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Room {
    None,
    ForGrowth,
    ForNewMembers,
}

pub(super) type Reply<T> = oneshot::Sender<Result<T>>;

pub(super) struct Member {
    pub profile: MemberMetadata,
    pub assignment: Bytes,
    pub heard_at: Instant,
    /// The member is known only from saved metadata. An earlier coordinator may have given its instance a new id.
    is_restored: bool,
    /// The member's pending join and sync replies. Its session does not expire while either is pending.
    pub joining: Option<Reply<JoinResult>>,
    pub syncing: Option<Reply<Assigned>>,
}

impl Member {
    fn new(profile: MemberMetadata, assignment: Bytes, now: Instant) -> Self {
        Self { profile, assignment, heard_at: now, is_restored: false, joining: None, syncing: None }
    }
}

pub(super) struct Group {
    pub name: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub state: GroupState,
    /// During a rebalance, the earliest end of the current phase, and the deadline for members that are missing.
    pub window: Option<(Instant, Instant)>,
    /// The first member is the group leader.
    pub members: Vec<Member>,
    /// The member ids that were issued but not yet used in a join, each with its expiry time.
    pub named: BTreeMap<String, Instant>,
    /// While the group uses the consumer protocol, this has all its members, and `members` is empty.
    pub consumer: Option<ConsumerGroup>,
    pub is_unsaved: bool,
    /// The replies to send once the group has been saved.
    pub answers: Vec<Box<dyn FnOnce() + Send>>,
}

pub(super) fn millis(length: i64) -> Duration {
    Duration::from_millis(length.max(0) as u64)
}

pub(super) fn profile_size(profile: &MemberMetadata) -> usize {
    let protocols = profile.protocols.iter().map(|(name, subscription)| 64 + name.len() + subscription.len());
    MEMBER_BYTES
        + 2 * profile.client.len()
        + profile.instance.as_ref().map_or(0, String::len)
        + protocols.sum::<usize>()
}

impl Group {
    pub fn restore(
        GroupMetadata { group, generation, protocol_type, protocol, members }: GroupMetadata,
        consumer: Option<ConsumerGroupState>,
        now: Instant,
    ) -> Self {
        let members = if consumer.is_some() { Vec::new() } else { members };
        let restore = |(profile, assignment)| Member { is_restored: true, ..Member::new(profile, assignment, now) };
        Self {
            state: if members.is_empty() { GroupState::Empty } else { GroupState::Stable },
            members: members.into_iter().map(restore).collect(),
            name: group,
            window: None,
            named: BTreeMap::new(),
            consumer: consumer.map(|state| ConsumerGroup::restore(state, now)),
            is_unsaved: false,
            answers: Vec::new(),
            generation,
            protocol_type,
            protocol,
        }
    }

    pub fn view(&self) -> GroupView {
        if let Some(group) = &self.consumer {
            let consumer = Some(group.state.clone());
            return GroupView { state: group.phase(), group_metadata: group.summary(&self.name), consumer };
        }
        let group_metadata = GroupMetadata {
            group: self.name.clone(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            members: self.members.iter().map(|member| (member.profile.clone(), member.assignment.clone())).collect(),
        };
        GroupView { state: self.state, group_metadata, consumer: None }
    }

    /// Returns the command that saves the group, if it has changed since the last call.
    pub fn take_changes(&mut self) -> Option<Command> {
        let has_changed = self.consumer.as_mut().is_some_and(|group| std::mem::take(&mut group.is_unsaved));
        (std::mem::take(&mut self.is_unsaved) || has_changed).then(|| match self.view() {
            GroupView { group_metadata, consumer: Some(state), .. } => {
                Command::SaveConsumerGroup(Box::new((group_metadata, state)))
            }
            GroupView { group_metadata, .. } => Command::SaveGroupMetadata(Box::new(group_metadata)),
        })
    }

    /// Estimates the group's size in memory.
    pub fn size(&self) -> usize {
        let members = self.members.iter().map(|member| profile_size(&member.profile) + member.assignment.len());
        members.sum::<usize>() + self.named.len() * MEMBER_BYTES + self.consumer.as_ref().map_or(0, ConsumerGroup::size)
    }

    pub fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, answer: Result<T, ErrorCode>) {
        self.answers.push(Box::new(move || drop(reply.send(answer.map_err(Into::into)))));
    }

    fn holder_of(&self, instance: &Option<String>) -> Option<usize> {
        self.members.iter().position(|member| instance.is_some() && member.profile.instance == *instance)
    }

    /// Returns a member's index. Fails if the member is unknown, or another member has taken its instance id.
    pub fn find(&self, id: &str, instance: &Option<String>) -> Result<usize, ErrorCode> {
        match self.holder_of(instance) {
            Some(holder) if self.members[holder].profile.id != id && !self.members[holder].is_restored => {
                Err(ErrorCode::InstanceFenced)
            }
            _ => self.members.iter().position(|member| member.profile.id == id).ok_or(ErrorCode::UnknownMember),
        }
    }

    /// Like `find`, but also fails on a stale generation or if the member must rejoin. It renews the member's session.
    pub fn hear(&mut self, by: &Membership, now: Instant) -> Result<usize, ErrorCode> {
        let at = self.find(&by.member, &by.instance)?;
        if by.generation != self.generation {
            return Err(ErrorCode::StaleGeneration);
        }
        (self.members[at].heard_at, self.members[at].is_restored) = (now, false);
        if self.state == GroupState::Joining { Err(ErrorCode::Rebalancing) } else { Ok(at) }
    }

    /// Validates a join, and returns the index of the existing member that it refers to, if any.
    fn check_join(&self, Join { protocol_type, profile, .. }: &Join, room: Room) -> Result<Option<usize>, ErrorCode> {
        let own = match &profile.id {
            id if id.is_empty() || self.named.contains_key(id) => self.holder_of(&profile.instance),
            id => Some(self.find(id, &profile.instance)?),
        };
        let others = || self.members.iter().enumerate().filter(|(at, _)| Some(*at) != own).map(|(_, other)| other);
        let is_shared = |(name, _): &(String, _)| others().all(|other| other.profile.subscription(name).is_some());
        let is_of_type =
            !protocol_type.is_empty() && (*protocol_type == self.protocol_type || others().next().is_none());
        if !is_of_type || !profile.protocols.iter().any(is_shared) {
            return Err(ErrorCode::InconsistentProtocol);
        }
        let (freed, added) = (own.map_or(0, |at| profile_size(&self.members[at].profile)), profile_size(profile));
        let needed = if own.is_none() { Room::ForNewMembers } else { Room::ForGrowth };
        let fits = added <= freed || self.size() - freed + added <= MAX_GROUP_BYTES && room >= needed;
        if fits { Ok(own) } else { Err(ErrorCode::GroupFull) }
    }

    /// Handles a `JoinGroup` request. `new_id` becomes the member's id if it has none yet.
    pub fn join(
        &mut self,
        join: Join,
        new_id: String,
        (catalog, room): (&Catalog, Room),
        now: Instant,
        reply: Reply<JoinResult>,
    ) {
        if let Some(group) = &mut self.consumer {
            let Join { protocol_type, mut profile, takes_id_first, .. } = join;
            let (has_no_id, is_named) = (profile.id.is_empty(), self.named.remove(&profile.id).is_some());
            let joined = if protocol_type != consumer::PROTOCOL_TYPE {
                Err(ErrorCode::InconsistentProtocol)
            } else if has_no_id && room < Room::ForNewMembers {
                Err(ErrorCode::GroupFull)
            } else if has_no_id && takes_id_first && profile.instance.is_none() {
                self.named.insert(new_id.clone(), now + millis(profile.session_timeout));
                Ok(JoinResult::Named(new_id))
            } else {
                profile.id = if has_no_id { new_id } else { profile.id };
                group.join((profile, has_no_id || is_named), catalog, room, now).map(JoinResult::Joined)
            };
            return self.answer(reply, joined);
        }
        let own = match self.check_join(&join, room) {
            Ok(own) => own,
            Err(code) => return self.answer(reply, Err(code)),
        };
        let Join { protocol_type, mut profile, takes_id_first, can_skip_assignment, .. } = join;
        if profile.id.is_empty() {
            profile.id = new_id;
            if takes_id_first && profile.instance.is_none() {
                self.named.insert(profile.id.clone(), now + millis(profile.session_timeout));
                return self.answer(reply, Ok(JoinResult::Named(profile.id)));
            }
        }
        self.named.remove(&profile.id);
        self.protocol_type = protocol_type;
        let Some(at) = own else {
            self.members.push(Member { joining: Some(reply), ..Member::new(profile, Bytes::new(), now) });
            return self.rebalance(now);
        };

        let is_successor = self.members[at].profile.id != profile.id;
        self.dismiss(at, if is_successor { ErrorCode::InstanceFenced } else { ErrorCode::Rebalancing });
        let before = std::mem::replace(&mut self.members[at].profile, profile);
        (self.members[at].heard_at, self.members[at].is_restored) = (now, false);
        let is_unchanged = before.protocols == self.members[at].profile.protocols;
        match self.state {
            GroupState::Stable if is_successor && self.wants_the_same(&before, &self.members[at].profile) => {
                let mut joined = self.joined(at);
                joined.skips_assignment = at == 0 && can_skip_assignment;
                if at == 0 && !can_skip_assignment {
                    // Name the old id as the leader, or the restarted member would compute a new assignment.
                    (joined.leader, joined.subscribers) = (before.id, Vec::new());
                }
                self.is_unsaved = true;
                self.answer(reply, Ok(JoinResult::Joined(joined)));
            }
            // The member missed its last join reply. But a rejoin by the leader of a stable group starts a rebalance.
            GroupState::Assigning | GroupState::Stable
                if !is_successor && is_unchanged && (at > 0 || self.state == GroupState::Assigning) =>
            {
                self.answer(reply, Ok(JoinResult::Joined(self.joined(at))));
            }
            _ => {
                self.members[at].joining = Some(reply);
                self.rebalance(now);
            }
        }
    }

    /// Whether a static member that has restarted can keep its assignment.
    fn wants_the_same(&self, before: &MemberMetadata, after: &MemberMetadata) -> bool {
        let topics = |profile: &MemberMetadata| {
            let subscription = profile.subscription(&self.protocol)?;
            let mut topics =
                consumer::decode_subscription(subscription).filter(|_| self.protocol_type == consumer::PROTOCOL_TYPE);
            topics.iter_mut().for_each(|topics| topics.sort());
            Some(topics)
        };
        topics(before) == topics(after)
    }

    pub fn sync(&mut self, Sync { by, assignments }: Sync, room: Room, now: Instant, reply: Reply<Assigned>) {
        if let Some(assigned) = self.consumer.as_mut().map(|group| group.sync(&by, now)) {
            return self.answer(reply, assigned);
        }
        let at = match self.hear(&by, now) {
            Ok(at) if self.state == GroupState::Stable => return self.answer(reply, Ok(self.assigned(at))),
            Ok(at) => at,
            Err(code) => return self.answer(reply, Err(code)),
        };
        let bytes = assignments.iter().map(|(_, assignment)| assignment.len()).sum::<usize>();
        if self.size() + bytes > MAX_GROUP_BYTES || bytes > 0 && room < Room::ForGrowth {
            return self.answer(reply, Err(ErrorCode::GroupFull));
        }
        self.dismiss(at, ErrorCode::Rebalancing);
        self.members[at].syncing = Some(reply);
        if at == 0 {
            self.settle(assignments.into_iter().collect(), now);
        }
    }

    /// Removes a member and starts a rebalance. A static member can be identified by its instance id alone.
    pub fn leave(&mut self, by: &Membership, now: Instant) -> Result<(), ErrorCode> {
        if self.named.remove(&by.member).is_some() {
            return Ok(());
        } else if let Some(group) = &mut self.consumer {
            return group.leave(by);
        }
        let at = match self.holder_of(&by.instance).filter(|_| by.member.is_empty()) {
            Some(holder) => holder,
            None => self.find(&by.member, &by.instance)?,
        };
        self.dismiss(at, ErrorCode::UnknownMember);
        self.members.remove(at);
        self.rebalance(now);
        Ok(())
    }

    /// Fails the member's pending join and sync requests with `code`.
    pub fn dismiss(&mut self, at: usize, code: ErrorCode) {
        let (joining, syncing) = (self.members[at].joining.take(), self.members[at].syncing.take());
        joining.into_iter().for_each(|reply| self.answer(reply, Err(code)));
        syncing.into_iter().for_each(|reply| self.answer(reply, Err(code)));
    }
}

//! The rebalance protocol: all members join again, and then the group leader assigns the partitions.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use logmill_types::ErrorCode;
use logmill_types::groups::{Assigned, JoinResult, Joined, Subscriber};
use tokio::time::Instant;

use super::GroupState;
use super::group::{Group, Member, millis};

/// The delay before an empty group's first rebalance, so that members that start together share one generation.
const GATHERING_TIME: Duration = Duration::from_millis(100);

impl Member {
    fn expires_at(&self) -> Option<Instant> {
        (self.joining.is_none() && self.syncing.is_none()).then(|| self.heard_at + millis(self.profile.session_timeout))
    }
}

impl Group {
    fn enter(&mut self, state: GroupState, not_before: Instant) {
        let timeout_ms = self.members.iter().map(|member| member.profile.rebalance_timeout).max().unwrap_or(0);
        let is_rebalancing = matches!(state, GroupState::Joining | GroupState::Assigning);
        self.window = is_rebalancing.then(|| (not_before, not_before + millis(timeout_ms).max(GATHERING_TIME)));
        self.state = state;
    }

    pub fn rebalance(&mut self, now: Instant) {
        match self.state {
            GroupState::Joining | GroupState::Reconciling => {}
            GroupState::Empty => self.enter(GroupState::Joining, now + GATHERING_TIME),
            GroupState::Assigning | GroupState::Stable => {
                for at in 0..self.members.len() {
                    if let Some(reply) = self.members[at].syncing.take() {
                        self.members[at].heard_at = now;
                        self.answer(reply, Err(ErrorCode::Rebalancing));
                    }
                }
                self.enter(GroupState::Joining, now);
            }
        }
    }

    /// Expires members and ends phases that are due. Returns the next deadline, or `None` if the group is empty.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.named.retain(|_, lapses_at| *lapses_at > now);
        if let Some(due) = self.consumer.as_mut().map(|group| group.advance(now)) {
            self.return_to_classic(now);
            if self.consumer.is_some() {
                return due;
            }
        }
        let (state, is_over) = (self.state, self.window.is_some_and(|(_, deadline)| deadline <= now));
        let count = self.members.len();
        self.members.retain(|member| {
            let is_missing = match state {
                // A static member stays in the group until its session expires, even if it does not rejoin.
                GroupState::Joining => member.joining.is_none() && member.profile.instance.is_none(),
                _ => member.syncing.is_none(),
            };
            !(is_over && is_missing) && member.expires_at().is_none_or(|at| at > now)
        });
        if self.members.len() < count {
            self.rebalance(now);
        }
        let is_gathered = self.window.is_some_and(|(not_before, _)| not_before <= now)
            && self.members.iter().all(|member| member.joining.is_some());
        if self.state == GroupState::Joining && (is_gathered || is_over && state == GroupState::Joining) {
            self.start_generation(now);
        }
        let window =
            self.window.into_iter().flat_map(|(not_before, deadline)| [not_before, deadline]).filter(|at| *at > now);
        window.chain(self.members.iter().filter_map(Member::expires_at)).chain(self.named.values().copied()).min()
    }

    fn start_generation(&mut self, now: Instant) {
        match self.members.iter().position(|member| member.joining.is_some()) {
            Some(leader) => self.members.swap(0, leader),
            None if self.members.is_empty() => {}
            None => return self.enter(GroupState::Joining, now),
        }
        self.generation = self.generation.wrapping_add(1) & i32::MAX;
        self.protocol = self.choose_protocol().unwrap_or_default();
        self.is_unsaved = self.members.is_empty();
        self.enter(if self.members.is_empty() { GroupState::Empty } else { GroupState::Assigning }, now);
        for at in 0..self.members.len() {
            self.members[at].assignment = Bytes::new();
            if let Some(reply) = self.members[at].joining.take() {
                self.members[at].heard_at = now;
                self.answer(reply, Ok(JoinResult::Joined(self.joined(at))));
            }
        }
    }

    /// Chooses, among the protocols that all members support, the one that the most members prefer.
    pub fn choose_protocol(&self) -> Option<String> {
        let mut votes: Vec<_> = self.members.first()?.profile.protocols.iter().map(|(name, _)| (name, 0)).collect();
        votes.retain(|(name, _)| self.members.iter().all(|member| member.profile.subscription(name).is_some()));
        for member in &self.members {
            let mut liked = member.profile.protocols.iter();
            if let Some(best) = liked.find_map(|(name, _)| votes.iter().position(|(shared, _)| *shared == name)) {
                votes[best].1 += 1;
            }
        }
        votes.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone())
    }

    pub fn joined(&self, at: usize) -> Joined {
        let subscriber = |Member { profile, .. }: &Member| Subscriber {
            member: profile.id.clone(),
            instance: profile.instance.clone(),
            subscription: profile.subscription(&self.protocol).cloned().unwrap_or_default(),
        };
        Joined {
            member: self.members[at].profile.id.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.members[0].profile.id.clone(),
            skips_assignment: false,
            subscribers: if at == 0 { self.members.iter().map(subscriber).collect() } else { Vec::new() },
        }
    }

    pub fn assigned(&self, at: usize) -> Assigned {
        let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
        Assigned { protocol_type, protocol, assignment: self.members[at].assignment.clone() }
    }

    /// Stores the group leader's assignments, makes the group stable, and answers the pending sync requests.
    pub fn settle(&mut self, mut assignments: BTreeMap<String, Bytes>, now: Instant) {
        self.enter(GroupState::Stable, now);
        self.is_unsaved = true;
        for at in 0..self.members.len() {
            let member = &mut self.members[at];
            // Copy the bytes, because a slice would keep the whole request in memory.
            member.assignment = Bytes::copy_from_slice(&assignments.remove(&member.profile.id).unwrap_or_default());
            if let Some(reply) = member.syncing.take() {
                member.heard_at = now;
                self.answer(reply, Ok(self.assigned(at)));
            }
        }
    }
}

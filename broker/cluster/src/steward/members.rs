//! The next change to a group's members. A sound voter goes only once every wanted node votes.

use std::fmt;

use logmill_proto::NodeId;

use super::{Facts, wanted_nodes};
use crate::status::{Condition, Member, Seat};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// Gives the node a replica that takes the log, and does not vote.
    Add(NodeId),
    Promote(Member),
    Drop(Seat),
    /// Has a replica that is no longer a member removed from its disk.
    Retire {
        member: Member,
        keep_segments: bool,
    },
}

impl Step {
    pub fn node(self) -> NodeId {
        match self {
            Self::Add(node) => node,
            Self::Promote(member) | Self::Drop(Seat { member, .. }) | Self::Retire { member, .. } => member.node(),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Add(_) => "gets a replica",
            Self::Promote(_) => "has caught up, and now votes",
            Self::Drop(_) => "is no longer a member",
            Self::Retire { .. } => "removes its old replica",
        };
        write!(f, "node {} {what}", self.node())
    }
}

impl Facts<'_> {
    pub(super) fn next_step(&self, may_add: bool) -> Option<Step> {
        let (shard, view, seats) = (self.shard, self.view, &self.own.seats);
        let wanted = Some(wanted_nodes(self.catalog, view, shard)).filter(|wanted| !wanted.is_empty())?;
        let condition = |seat: &Seat| view.member(shard, seat.member).map(|replica| &replica.condition);
        let is_wanted = |seat: &Seat| wanted.contains(&seat.member.node());
        let voters = || seats.iter().filter(|seat| seat.votes);
        let all_wanted_vote = voters().filter(|seat| is_wanted(seat)).count() >= wanted.len();

        let should_go = |seat: &&Seat| {
            let staying: Vec<_> = voters().filter(|other| other.member != seat.member).collect();
            let in_sync = staying.iter().filter(|other| view.is_in_sync(shard, other)).count();
            match condition(seat) {
                // It will never answer again, so the group is no worse off without it.
                None if view.is_up(seat.member.node()) => true,
                Some(Condition::Broken(_)) => true,
                _ if !is_wanted(seat) => !seat.votes || all_wanted_vote && 2 * in_sync > staying.len(),
                Some(Condition::Damaged(_)) if self.own.condition == Condition::Sound => {
                    !seat.votes || may_add && all_wanted_vote && in_sync == staying.len()
                }
                _ => false,
            }
        };
        let drop =
            seats.iter().filter(|seat| seat.member != self.own.member).find(should_go).map(|seat| Step::Drop(*seat));
        let promote = || {
            seats.iter().find(|seat| !seat.votes && view.is_in_sync(shard, seat)).map(|seat| Step::Promote(seat.member))
        };
        let retire = || {
            let mut strays =
                view.replicas(shard).filter(|replica| seats.iter().all(|seat| seat.member != replica.member));
            strays.find_map(|replica| {
                let keep_segments = wanted.contains(&replica.member.node());
                // While the group is short of voters, a copy that nobody wants may still be the best spare.
                let is_useless = if keep_segments { replica.condition != Condition::Sound } else { all_wanted_vote };
                is_useless.then_some(Step::Retire { member: replica.member, keep_segments })
            })
        };
        let add = || {
            let has_room =
                |node: &&NodeId| view.0.get(node).is_some_and(|status| !status.disk_is_full() && !status.is_stopping);
            let mut missing = wanted.iter().filter(|node| seats.iter().all(|seat| seat.member.node() != **node));
            missing.find(has_room).filter(|_| may_add).map(|node| Step::Add(*node))
        };
        drop.or_else(promote).or_else(retire).or_else(add)
    }
}

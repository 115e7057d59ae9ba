//! Computes the partitions that each member of a consumer group is to have.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use logmill_shard::commands::{Assignor, ConsumerGroupState};
use logmill_types::{PartitionId, TopicId};

/// Moving a partition of one topic can make room in another, so the uniform assignor goes over the topics again.
const MAX_BALANCING_ROUNDS: usize = 10;

/// A topic, with the partitions that each of its subscribers has. A member is known by its position.
struct Shares {
    topic: TopicId,
    partitions: u32,
    held: BTreeMap<usize, Vec<u32>>,
}

impl Shares {
    fn give_ranges(&mut self) {
        let (members, mut next) = (self.held.len() as u32, 0);
        for (place, share) in (0..).zip(self.held.values_mut()) {
            let end = next + self.partitions / members + u32::from(place < self.partitions % members);
            *share = (std::mem::replace(&mut next, end)..end).collect();
        }
    }

    fn by_load(&self, loads: &[usize]) -> BTreeSet<(usize, usize)> {
        self.held.keys().map(|member| (loads[*member], *member)).collect()
    }

    /// Gives each partition that nobody has to the subscriber with the fewest.
    fn give_free(&mut self, loads: &mut [usize]) {
        let (taken, mut members) = (BTreeSet::from_iter(self.held.values().flatten().copied()), self.by_load(loads));
        for index in (0..self.partitions).filter(|index| !taken.contains(index)) {
            let Some((_, member)) = members.pop_first() else { return };
            self.held.entry(member).or_default().push(index);
            loads[member] += 1;
            members.insert((loads[member], member));
        }
    }

    /// Moves partitions from the subscribers with the most to those with the fewest. Returns whether it moved any.
    fn balance(&mut self, loads: &mut [usize]) -> bool {
        let (mut members, mut has_moved) = (self.by_load(loads), false);
        while let (Some((most, giver)), Some((fewest, taker))) = (members.pop_last(), members.first().copied()) {
            if most <= fewest + 1 {
                break;
            }
            let Some(index) = self.held.entry(giver).or_default().pop() else { continue };
            self.held.entry(taker).or_default().push(index);
            (loads[giver], loads[taker], has_moved) = (most - 1, fewest + 1, true);
            members.pop_first();
            members.extend([(most - 1, giver), (fewest + 1, taker)]);
        }
        has_moved
    }
}

/// Sets every member's target. The uniform assignor leaves a partition where it was, unless that would be uneven.
pub(super) fn assign(group: &mut ConsumerGroupState) {
    let assignor = group.assignor();
    let mut members: Vec<_> = group.members.values_mut().collect();
    // A static member keeps its place in this order when it restarts.
    members.sort_by_key(|member| Reverse(member.profile.instance.clone()));
    let mut topics = BTreeMap::new();
    for (at, member) in members.iter().enumerate() {
        for (topic, partitions) in member.subscription.all_topics().filter_map(|name| group.topics.get(name).copied()) {
            let had = member.target.range(PartitionId { topic, index: 0 }..PartitionId { topic, index: partitions });
            let shares = topics.entry(topic).or_insert_with(|| Shares { topic, partitions, held: BTreeMap::new() });
            shares.held.insert(at, had.map(|id| id.index).collect());
        }
    }
    let (mut topics, mut loads) = (Vec::from_iter(topics.into_values()), vec![0; members.len()]);
    if assignor == Assignor::Range {
        topics.iter_mut().for_each(Shares::give_ranges);
    } else {
        topics.iter().flat_map(|shares| &shares.held).for_each(|(member, share)| loads[*member] += share.len());
        topics.sort_by_key(|shares| shares.held.len());
        topics.iter_mut().for_each(|shares| shares.give_free(&mut loads));
        for _ in 0..MAX_BALANCING_ROUNDS {
            if topics.iter_mut().map(|shares| usize::from(shares.balance(&mut loads))).sum::<usize>() == 0 {
                break;
            }
        }
    }
    members.iter_mut().for_each(|member| member.target.clear());
    for Shares { topic, held, .. } in topics {
        for (at, share) in held {
            members[at].target.extend(share.into_iter().map(|index| PartitionId { topic, index }));
        }
    }
}

//! Assigns each shard's replicas and leader to nodes: across as many racks as possible, evenly, and with few moves.

use logmill_types::NodeId;

use crate::nodes::{Node, REPLICAS};

/// Updates each shard's replica list. The first node is the preferred leader, and the second is its successor.
pub(super) fn rebalance(shards: &mut [Vec<NodeId>], nodes: &[&Node]) {
    shards.iter_mut().for_each(|holders| holders.retain(|id| nodes.iter().any(|node| node.id == *id)));
    for shard in 0..shards.len() {
        let is_new = shards[shard].is_empty();
        while shards[shard].len() < REPLICAS.min(nodes.len()) {
            let best = cheapest_addition(shards, &shards[shard], nodes);
            shards[shard].extend(best.map(|(_, node)| node));
        }
        if is_new {
            // A topic's partitions are on neighbouring shards, so those start with different leaders.
            shards[shard].rotate_left(shard % REPLICAS.min(nodes.len()));
        }
    }
    while let Some((shard, at, node)) = best_move(shards, nodes) {
        shards[shard][at] = node;
    }
    spread_leaders(shards);
    for shard in 0..shards.len() {
        let stands_in =
            |node| shards[..shard].iter().filter(|other| other.starts_with(&[shards[shard][0], node])).count();
        if let Some(second) = (1..shards[shard].len()).min_by_key(|at| stands_in(shards[shard][*at])) {
            shards[shard].swap(1, second);
        }
    }
}

/// Returns how many of `holders` share the node's rack, and how many replicas the node has. Lower is better.
fn cost(shards: &[Vec<NodeId>], holders: &[NodeId], nodes: &[&Node], id: NodeId) -> (usize, usize) {
    let rack = |id: NodeId| nodes.iter().find(|node| node.id == id)?.rack.as_ref();
    let neighbours = holders.iter().filter(|other| rack(id).is_some() && rack(**other) == rack(id)).count();
    (neighbours, shards.iter().filter(|holders| holders.contains(&id)).count())
}

fn cheapest_addition(shards: &[Vec<NodeId>], holders: &[NodeId], nodes: &[&Node]) -> Option<((usize, usize), NodeId)> {
    let others = nodes.iter().filter(|node| !holders.contains(&node.id));
    others.map(|node| (cost(shards, holders, nodes, node.id), node.id)).min()
}

/// Finds a move that separates two replicas in one rack or evens out the load. Each is a gain, so the moves terminate.
fn best_move(shards: &[Vec<NodeId>], nodes: &[&Node]) -> Option<(usize, usize, NodeId)> {
    let places = (0..shards.len()).flat_map(|shard| (0..shards[shard].len()).rev().map(move |at| (shard, at)));
    let moves = places.filter_map(|(shard, at)| {
        let mut staying = shards[shard].clone();
        let leaving = staying.remove(at);
        let (neighbours, load) = cost(shards, &staying, nodes, leaving);
        let (better, node) = cheapest_addition(shards, &staying, nodes)?;
        (node != leaving && better < (neighbours, load - 1)).then_some((load, shard, at, node))
    });
    moves.max_by_key(|(load, ..)| *load).map(|(_, shard, at, node)| (shard, at, node))
}

fn spread_leaders(shards: &mut [Vec<NodeId>]) {
    while let Some(chain) = (0..shards.len()).find_map(|shard| relieve(shards, shard)) {
        chain.into_iter().for_each(|(shard, at)| shards[shard].swap(0, at));
    }
}

/// Finds a chain of leader changes that moves `shard` off its leader and ends at a node that leads at least two fewer.
fn relieve(shards: &[Vec<NodeId>], shard: usize) -> Option<Vec<(usize, usize)>> {
    let leads = |node: NodeId| shards.iter().filter(|holders| holders[0] == node).count();
    let (busy, mut seen) = (leads(shards[shard][0]), vec![shards[shard][0]]);
    let mut chains = std::collections::VecDeque::from([(shard, Vec::new())]);
    while let Some((shard, chain)) = chains.pop_front() {
        for (at, node) in shards[shard].iter().enumerate() {
            if !seen.contains(node) {
                seen.push(*node);
                let chain = [&chain[..], &[(shard, at)]].concat();
                if leads(*node) + 1 < busy {
                    return Some(chain);
                }
                chains.extend(
                    (0..shards.len()).filter(|next| shards[*next][0] == *node).map(|next| (next, chain.clone())),
                );
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::nodes::Role;

    fn place(shards: &mut [Vec<NodeId>], racks: &[Option<&str>]) {
        let node = |(id, rack): (u64, &Option<&str>)| Node {
            id: NodeId(id),
            address: String::new(),
            rack: rack.map(str::to_owned),
            directory: 0,
            admitted: Default::default(),
            role: Role::Serving,
        };
        let nodes: Vec<_> = (1..).zip(racks).map(node).collect();
        rebalance(shards, &nodes.iter().collect::<Vec<_>>());
    }

    fn spread(nodes: usize, count: impl Fn(NodeId) -> usize) -> usize {
        let counts = || (1..=nodes as u64).map(NodeId).map(&count);
        counts().max().unwrap() - counts().min().unwrap()
    }

    #[test]
    fn a_cluster_stays_even_as_it_grows_and_shrinks_and_only_the_needed_replicas_move() {
        for count in [1, 2, 8, 50] {
            let mut shards = vec![Vec::new(); count];
            for nodes in (1..=9).chain((1..9).rev()) {
                let before = shards.clone();
                place(&mut shards, &vec![None; nodes]);
                assert!(shards.iter().all(|holders| BTreeSet::from_iter(holders).len() == nodes.min(3)));
                assert!(spread(nodes, |node| shards.iter().filter(|holders| holders.contains(&node)).count()) <= 1);
                assert!(spread(nodes, |node| shards.iter().filter(|holders| holders[0] == node).count()) <= 1);
                let moved = shards.iter().zip(&before).flat_map(|(now, was)| now.iter().filter(|id| !was.contains(id)));
                assert!(moved.count() <= (3 * count).div_ceil(nodes) + 1, "{before:?} to {shards:?}");

                let settled = shards.clone();
                place(&mut shards, &vec![None; nodes]);
                assert_eq!(shards, settled);
            }
        }
    }

    #[test]
    fn racks_come_before_evenness() {
        let (mut shards, racks) = (vec![Vec::new(); 8], ["a", "a", "a", "b", "c"].map(Some));
        place(&mut shards, &racks[..3]);
        place(&mut shards, &racks);
        assert!(shards.iter().all(|holders| holders.contains(&NodeId(4)) && holders.contains(&NodeId(5))));
        assert!(spread(3, |node| shards.iter().filter(|holders| holders.contains(&node)).count()) <= 1);
    }
}

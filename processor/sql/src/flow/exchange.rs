//! Rows and watermarks between a job's tasks. All shuffles of a pair of tasks share one edge, and a step sends one
//! message on it, in which the watermarks follow the rows.

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_runtime::{State, StepBuilder};
use logmill_types::time::{BEGINNING, Millis};
use logmill_types::{Result, ShardId, codec};
use serde::{Deserialize, Serialize};

use super::conversion;
use super::hasher::KeyHasher;
use super::operators::change_events::is_truncation;
use super::rows::Rows;
use super::space::Space;
use crate::cell;
use crate::error::decode_own;
use crate::plan::Plan;

/// Begins each message of a plan that has a `text_key`, whose edges may still hold messages of format 5.
const CONVERTED: u8 = 0xff;

/// Each is of the output of a node.
#[derive(Serialize, Deserialize)]
struct Message {
    sender: ShardId,
    rows: Vec<(usize, Bytes)>,
    watermarks: Vec<(usize, Millis)>,
}

/// The watermark of a node's output in each other task.
#[derive(Default)]
struct Heard {
    watermarks: BTreeMap<ShardId, Millis>,
    stored_size: Option<usize>,
}

#[derive(Default)]
pub(super) struct Exchange {
    peers: Vec<ShardId>,
    /// Of each node.
    names: Vec<usize>,
    hasher: KeyHasher,
    /// What each message begins with.
    mark: Option<u8>,
    outgoing: BTreeMap<ShardId, BTreeMap<usize, Rows>>,
    heard: BTreeMap<usize, Heard>,
    announced: BTreeMap<usize, Millis>,
    to_announce: Vec<(usize, Millis)>,
}

impl Exchange {
    pub fn open(plan: &Plan, step: &StepBuilder) -> Result<Self> {
        let (names, mark) =
            ((0..plan.nodes.len()).map(|id| plan.name(id)).collect(), plan.text_key.as_ref().map(|_| CONVERTED));
        let mut exchange =
            Self { peers: step.other_tasks(), names, hasher: KeyHasher::of(plan), mark, ..Self::default() };
        for (node, name) in exchange.names.iter().enumerate() {
            if let Some(stored) = step.state.get(&Space::Watermarks.prefix(*name))? {
                exchange
                    .heard
                    .insert(node, Heard { watermarks: decode_own(&stored)?, stored_size: Some(stored.len()) });
            }
        }
        Ok(exchange)
    }

    fn rows_for(&mut self, peer: ShardId, node: usize) -> &mut Rows {
        self.outgoing.entry(peer).or_default().entry(node).or_default()
    }

    /// Sends each row to the owner of its first `hashed` cells, and returns those that are this task's.
    pub fn shuffle(&mut self, node: usize, rows: Rows, hashed: usize, step: &StepBuilder) -> Rows {
        if self.peers.is_empty() {
            return rows;
        }
        let mut own = Rows::with_capacity(rows.size() / self.peers.len());
        let keys: Vec<_> = rows.iter().map(|(row, _)| cell::split(row, hashed).0).collect();
        for ((row, weight), hash) in rows.iter().zip(self.hasher.hash_all(&keys)) {
            let owner = step.remote_owner(hash);
            owner.map_or(&mut own, |peer| self.rows_for(peer, node)).push(weight, &[row]);
        }
        own
    }

    /// As [`Exchange::shuffle`] does, but a truncation goes to every task.
    pub fn shuffle_events(&mut self, node: usize, rows: Rows, hashed: usize, step: &StepBuilder) -> Rows {
        if !rows.iter().any(|(row, _)| is_truncation(row)) {
            return self.shuffle(node, rows, hashed, step);
        }
        let (mut truncations, mut others) = (Rows::default(), Rows::default());
        for (row, weight) in rows.iter() {
            if is_truncation(row) { &mut truncations } else { &mut others }.push(weight, &[row]);
        }
        self.broadcast(node, &truncations);
        let own = self.shuffle(node, others, hashed, step);
        own.iter().for_each(|(row, weight)| truncations.push(weight, &[row]));
        truncations
    }

    pub fn broadcast(&mut self, node: usize, rows: &Rows) {
        for peer in self.peers.clone() {
            let copy = self.rows_for(peer, node);
            rows.iter().for_each(|(row, weight)| copy.push(weight, &[row]));
        }
    }

    /// Tells the others how far a node's output has come here.
    pub fn announce(&mut self, node: usize, watermark: Millis) {
        let announced = self.announced.entry(node).or_insert(BEGINNING);
        if watermark > *announced {
            *announced = watermark;
            self.to_announce.push((node, watermark));
        }
    }

    /// The least that the others have announced for a node. `None` if there are no others.
    pub fn least_heard(&self, node: usize) -> Option<Millis> {
        let of = |peer| self.heard.get(&node).and_then(|heard| heard.watermarks.get(peer).copied());
        self.peers.iter().map(|peer| of(peer).unwrap_or(BEGINNING)).min()
    }

    /// Returns the message's rows, each with the node that wrote them.
    pub fn receive(&mut self, plan: &Plan, message: &[u8], state: &mut State) -> Result<Vec<(usize, Bytes)>> {
        let Some(message) = message.strip_prefix(self.mark.as_slice()) else {
            return Ok(Vec::from_iter(conversion::message(plan, message)?.map(|(node, rows)| (node, rows.finish()))));
        };
        let Message { sender, rows, watermarks } = decode_own(message)?;
        for (node, watermark) in watermarks {
            let heard = self.heard.entry(node).or_default();
            // A task that has restarted may announce less than it did before.
            heard.watermarks.entry(sender).and_modify(|known| *known = watermark.max(*known)).or_insert(watermark);
            let stored = codec::encode(&heard.watermarks);
            let old_size = heard.stored_size.replace(stored.len());
            state.put(Bytes::copy_from_slice(&Space::Watermarks.prefix(self.names[node])), stored.into(), old_size);
        }
        Ok(rows)
    }

    pub fn held_bytes(&self) -> usize {
        self.outgoing.values().flat_map(BTreeMap::values).map(Rows::size).sum()
    }

    pub fn send(&mut self, step: &mut StepBuilder) {
        for peer in &self.peers {
            let mut rows = self.outgoing.remove(peer).unwrap_or_default();
            // An empty message would make its receiver take a step, and so send another.
            rows.retain(|_, rows| !rows.is_empty());
            if !rows.is_empty() || !self.to_announce.is_empty() {
                let size =
                    rows.values().map(|rows| rows.size() + 16).sum::<usize>() + 16 * (1 + self.to_announce.len());
                let mut bytes = Vec::with_capacity(size);
                bytes.extend(self.mark);
                let rows = rows.into_iter().map(|(node, rows)| (node, rows.finish())).collect();
                let message = Message { sender: step.shard(), rows, watermarks: self.to_announce.clone() };
                step.send(*peer, codec::encode_onto(&message, bytes).into());
            }
        }
        self.to_announce.clear();
    }
}

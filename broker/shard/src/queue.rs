//! Numbered messages for another shard, kept in the state store until that shard has committed them.
//!
//! Edges and outboxes are both queues.

use std::collections::VecDeque;

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use serde::{Deserialize, Serialize};

use crate::keys;
use crate::store::{StateStore, Write};

/// The bytes that a message counts for in a queue. A fixed overhead makes many small messages fill a queue too.
pub fn message_cost(message: &[u8]) -> u64 {
    message.len() as u64 + 64
}

/// The range of message numbers that a queue holds, and their total cost in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpan {
    pub first: u64,
    pub end: u64,
    pub bytes: u64,
}

pub(crate) struct Queue {
    prefix: Vec<u8>,
    first: u64,
    costs: VecDeque<u64>,
    bytes: u64,
}

impl Queue {
    pub fn new(prefix: Vec<u8>) -> Self {
        Self { prefix, first: 0, costs: VecDeque::new(), bytes: 0 }
    }

    pub fn load(store: &dyn StateStore, prefix: Vec<u8>, first: u64) -> StorageResult<Self> {
        let mut queue = Self { first, ..Self::new(prefix) };
        while let Some(message) = store.get(&queue.key(queue.span().end))? {
            queue.count(&message);
        }
        Ok(queue)
    }

    fn key(&self, number: u64) -> Vec<u8> {
        keys::numbered(&self.prefix, number)
    }

    fn count(&mut self, message: &[u8]) {
        let cost = message_cost(message);
        self.costs.push_back(cost);
        self.bytes += cost;
    }

    pub fn span(&self) -> QueueSpan {
        QueueSpan { first: self.first, end: self.first + self.costs.len() as u64, bytes: self.bytes }
    }

    /// Returns the cost of message `number`, if the queue holds it.
    pub fn cost(&self, number: u64) -> Option<u64> {
        self.costs.get(number.checked_sub(self.first)? as usize).copied()
    }

    pub fn push(&mut self, message: Bytes, writes: &mut Vec<Write>) {
        let key = self.key(self.span().end);
        self.count(&message);
        writes.push(Write::Create(key, message));
    }

    /// Drops the messages before `position`. The caller stores the new start.
    pub fn release(&mut self, position: u64, writes: &mut Vec<Write>) {
        while self.first < position
            && let Some(cost) = self.costs.pop_front()
        {
            writes.push(Write::Delete(self.key(self.first)));
            self.first += 1;
            self.bytes -= cost;
        }
        // `position` is past the end only if this shard lost messages in a recovery. Their numbers are not reused.
        self.first = self.first.max(position);
    }

    /// Reads messages from number `from`, up to `max_bytes`. The first is returned even if it is larger.
    pub fn read(&self, store: &dyn StateStore, from: u64, max_bytes: usize) -> StorageResult<Vec<Bytes>> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for number in from..self.span().end {
            let missing = || StorageError::state(store.path(), format!("message {number} of a queue is missing"));
            bytes += self.cost(number).ok_or_else(missing)?;
            if bytes > max_bytes as u64 && !messages.is_empty() {
                break;
            }
            messages.push(store.get(&self.key(number))?.ok_or_else(missing)?);
        }
        Ok(messages)
    }
}

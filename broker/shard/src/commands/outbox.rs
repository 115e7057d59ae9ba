//! Messages to other shards, kept until the receiver has committed them.
//!
//! Delivery is in order and exactly once for each pair of shards, because the receiver applies only the next number.
//! Sending is the leader's job.

use logmill_log::StorageResult;
use logmill_proto::batch::Batch;
use logmill_proto::{PartitionId, ShardId, codec};
use serde::{Deserialize, Serialize};

use super::{Apply, Outcome, put};
use crate::keys;
use crate::queue::Queue;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutboxMessage {
    Records { partition: PartitionId, batch: Batch },
}

impl OutboxMessage {
    pub(super) fn size(&self) -> usize {
        let Self::Records { batch, .. } = self;
        batch.size()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub sender: ShardId,
    /// The number of the first message.
    pub first: u64,
    pub messages: Vec<OutboxMessage>,
}

impl Apply<'_> {
    pub(super) fn post(&mut self, receiver: ShardId, message: &OutboxMessage) {
        let queue = self.model.outboxes.entry(receiver).or_insert_with(|| {
            self.writes.push(put(keys::shard(keys::OUTBOXES, receiver), &(receiver, 0u64)));
            Queue::new(keys::outbox_messages(receiver))
        });
        queue.push(codec::encode(message).into(), &mut self.writes);
        self.outbox_grew = true;
    }

    pub(super) fn deliver(&mut self, delivery: Delivery) -> StorageResult<Outcome> {
        let mut next = self.model.delivered.get(&delivery.sender).copied().unwrap_or(0);
        for (number, OutboxMessage::Records { partition, batch }) in (delivery.first..).zip(delivery.messages) {
            if number == next {
                self.append_output(partition, &batch)?;
                next += 1;
            }
        }
        Ok(self.note_delivered(delivery.sender, next))
    }

    pub(super) fn note_delivered(&mut self, sender: ShardId, position: u64) -> Outcome {
        let next = self.model.delivered.entry(sender).or_default();
        *next = position.max(*next);
        self.writes.push(put(keys::shard(keys::DELIVERED, sender), &(sender, *next)));
        Outcome::Delivered(*next)
    }

    pub(super) fn release_outbox(&mut self, receiver: ShardId, position: u64) -> Outcome {
        let queue = self.model.outboxes.entry(receiver).or_insert_with(|| Queue::new(keys::outbox_messages(receiver)));
        queue.release(position, &mut self.writes);
        self.writes.push(put(keys::shard(keys::OUTBOXES, receiver), &(receiver, queue.span().first)));
        Outcome::Done
    }
}

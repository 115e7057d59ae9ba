//! Messages to other shards, kept until the receiver has committed them.
//!
//! Delivery is in order and exactly once for each pair of shards, because the receiver applies only the next number.
//! Sending is the leader's job.

use logmill_log::StorageResult;
use logmill_types::batch::Batch;
use logmill_types::time::Millis;
use logmill_types::transactions::{Epoch, Participant, Writer};
use logmill_types::{PartitionId, ShardId, codec};
use serde::{Deserialize, Serialize};

use super::{Apply, Outcome};
use crate::keys;
use crate::queue::Queue;
use crate::store::put;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutboxMessage {
    Records {
        partition: PartitionId,
        batch: Batch,
    },
    /// Begins a transaction at the participant, which accepts the writer's records or offsets until the marker.
    Begin {
        participant: Participant,
        writer: Writer,
        deadline: Millis,
    },
    /// Ends the producer's transaction at the participant. A later `epoch` fences the transaction's own epoch.
    Marker {
        participant: Participant,
        epoch: Epoch,
        commit: bool,
    },
}

impl OutboxMessage {
    pub(super) fn size(&self) -> usize {
        self.batch().map_or_else(|| codec::encoded_size(self), Batch::size)
    }

    pub(super) fn batch(&self) -> Option<&Batch> {
        if let Self::Records { batch, .. } = self { Some(batch) } else { None }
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
    /// Queues a message in the outbox for `receiver`. A message for this shard itself takes effect at once.
    pub(super) fn post(&mut self, receiver: ShardId, message: OutboxMessage) -> StorageResult<()> {
        if receiver == self.shard {
            return self.receive(message);
        }
        let queue = self.model.outboxes.entry(receiver).or_insert_with(|| {
            self.writes.push(put(keys::shard(keys::OUTBOXES, receiver), &(receiver, 0u64)));
            Queue::new(keys::outbox_messages(receiver))
        });
        queue.push(codec::encode(&message).into(), &mut self.writes);
        self.outbox_grew = true;
        Ok(())
    }

    fn receive(&mut self, message: OutboxMessage) -> StorageResult<()> {
        match message {
            OutboxMessage::Records { partition, batch } => self.append_output(partition, &batch),
            OutboxMessage::Begin { participant, writer, deadline } => self.begin(participant, writer, deadline),
            OutboxMessage::Marker { participant, epoch, commit } => self.mark(participant, epoch, commit),
        }
    }

    pub(super) fn deliver(&mut self, delivery: Delivery) -> StorageResult<Outcome> {
        let mut next = self.model.delivered.get(&delivery.sender).copied().unwrap_or(0);
        for (number, message) in (delivery.first..).zip(delivery.messages) {
            if number == next {
                self.receive(message)?;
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

//! What a partition remembers of each idempotent producer: enough to tell a retry from a new batch.

use std::collections::BTreeMap;

use logmill_proto::batch::{Sequence, sequence_after};
use logmill_proto::limits::MAX_BATCHES_IN_FLIGHT;
use logmill_proto::time::Millis;
use logmill_proto::transactions::Epoch;
use logmill_proto::{Denial, Offset, ProducerId, ShardId};
use serde::{Deserialize, Serialize};

use super::{Outcome, Refusal, put};
use crate::model::PartitionState;
use crate::store::Write;
use crate::{LogPosition, keys};

/// Beyond this many, the producer that has been silent for longest is forgotten. Every replica must agree on it.
const MAX_PRODUCERS_PER_PARTITION: usize = 1000;

/// Unique, since it grows along a shard's log and there are at most 2⁸ shards. A recovery can take the index back, but
/// it adds a thousand terms, which count for billions of entries.
pub(super) fn new_id(shard: ShardId, entry: LogPosition) -> ProducerId {
    ProducerId((((entry.term << 24) + entry.index) << 8 | u64::from(shard.0 & 0xff)) as i64)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct AppendedBatch {
    first_sequence: i32,
    records: u32,
    offset: Offset,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProducerState {
    id: ProducerId,
    epoch: i16,
    last_active: Millis,
    /// Oldest first.
    recent: Vec<AppendedBatch>,
}

#[derive(Default)]
pub(crate) struct Producers(BTreeMap<ProducerId, ProducerState>);

impl Producers {
    pub fn restore(&mut self, state: ProducerState) {
        self.0.insert(state.id, state);
    }

    pub fn views(&self, open_since: impl Fn(ProducerId) -> Option<Offset>) -> Vec<ProducerView> {
        let view = |state: &ProducerState| ProducerView {
            epoch: Epoch { producer: state.id, number: state.epoch },
            last_sequence: state.recent.last().map(|last| sequence_after(last.first_sequence, last.records - 1)),
            last_active: state.last_active,
            open_since: open_since(state.id),
        };
        self.0.values().map(view).collect()
    }
}

/// What an operator is shown of a producer.
pub struct ProducerView {
    pub epoch: Epoch,
    pub last_sequence: Option<i32>,
    pub last_active: Millis,
    /// Where its open transaction begins.
    pub open_since: Option<Offset>,
}

impl PartitionState {
    /// The answer to give, if the batch must not be appended.
    pub(super) fn check(&self, sequence: Sequence, records: u32) -> Option<Outcome> {
        let known = self.producers.0.get(&sequence.producer);
        let recent = match known {
            Some(state) if sequence.epoch < state.epoch => return Some(Outcome::Refused(Refusal::StaleProducerEpoch)),
            Some(state) if sequence.epoch == state.epoch => &state.recent[..],
            _ => &[],
        };
        if let Some(earlier) = recent.iter().find(|b| b.first_sequence == sequence.first && b.records == records) {
            return Some(Outcome::Appended(earlier.offset));
        }
        let expected = recent.last().map_or(0, |last| sequence_after(last.first_sequence, last.records));
        match known {
            _ if sequence.first == expected => None,
            None if self.head.has_forgotten_producers => None,
            None => Some(Denial::UnknownProducer.into()),
            Some(_) => Some(Outcome::Refused(Refusal::OutOfSequence { expected })),
        }
    }

    /// Notes a batch that is about to be appended at `offset`.
    pub(super) fn note_batch(
        &mut self,
        sequence: Sequence,
        records: u32,
        offset: Offset,
        now: Millis,
        writes: &mut Vec<Write>,
    ) {
        self.update(sequence.sender(), now, writes, |recent| {
            recent.drain(..(recent.len() + 1).saturating_sub(MAX_BATCHES_IN_FLIGHT));
            recent.push(AppendedBatch { first_sequence: sequence.first, records, offset });
        });
    }

    /// Refuses the producer's earlier epochs from now on.
    pub(super) fn fence(&mut self, epoch: Epoch, now: Millis, writes: &mut Vec<Write>) {
        if self.producers.0.get(&epoch.producer).is_none_or(|known| known.epoch < epoch.number) {
            self.update(epoch, now, writes, |_| {});
        }
    }

    fn update(
        &mut self,
        epoch: Epoch,
        now: Millis,
        writes: &mut Vec<Write>,
        change: impl FnOnce(&mut Vec<AppendedBatch>),
    ) {
        let known = self.producers.0.remove(&epoch.producer);
        if known.is_none() && self.producers.0.len() >= MAX_PRODUCERS_PER_PARTITION {
            self.forget_quietest_producer(writes);
        }
        let mut recent =
            known.filter(|known| known.epoch == epoch.number).map(|known| known.recent).unwrap_or_default();
        change(&mut recent);
        let state = ProducerState { id: epoch.producer, epoch: epoch.number, last_active: now, recent };
        writes.push(put(keys::producer(self.head.id, state.id), &(self.head.id, &state)));
        self.producers.restore(state);
    }

    fn forget_quietest_producer(&mut self, writes: &mut Vec<Write>) {
        let Some(quietest) = self.producers.0.values().min_by_key(|state| state.last_active) else { return };
        let id = quietest.id;
        self.producers.0.remove(&id);
        self.head.has_forgotten_producers = true;
        writes.push(Write::Delete(keys::producer(self.head.id, id)));
        writes.push(put(keys::partition(keys::PARTITIONS, self.head.id), &self.head));
    }
}

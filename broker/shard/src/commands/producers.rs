//! What a partition remembers of each idempotent producer: enough to tell a retry from a new batch.

use std::collections::BTreeMap;

use logmill_proto::batch::{Sequence, sequence_after};
use logmill_proto::limits::MAX_BATCHES_IN_FLIGHT;
use logmill_proto::time::Millis;
use logmill_proto::{Offset, ProducerId, ShardId};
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
}

impl PartitionState {
    /// Notes a batch that is about to be appended at `offset`. If it must not be, returns the answer to give.
    pub(super) fn admit(
        &mut self,
        sequence: Sequence,
        records: u32,
        offset: Offset,
        now: Millis,
        writes: &mut Vec<Write>,
    ) -> Option<Outcome> {
        let known = self.producers.0.get(&sequence.producer);
        let mut recent = match known {
            Some(state) if sequence.epoch < state.epoch => return Some(Outcome::Refused(Refusal::StaleProducerEpoch)),
            Some(state) if sequence.epoch == state.epoch => state.recent.clone(),
            _ => Vec::new(),
        };
        if let Some(earlier) = recent.iter().find(|b| b.first_sequence == sequence.first && b.records == records) {
            return Some(Outcome::Appended(earlier.offset));
        }
        let expected = recent.last().map_or(0, |last| sequence_after(last.first_sequence, last.records));
        let may_be_forgotten = known.is_none() && self.head.has_forgotten_producers;
        if sequence.first != expected && !may_be_forgotten {
            return Some(Outcome::Refused(Refusal::OutOfSequence { expected }));
        }

        if known.is_none() && self.producers.0.len() >= MAX_PRODUCERS_PER_PARTITION {
            self.forget_quietest_producer(writes);
        }
        recent.drain(..(recent.len() + 1).saturating_sub(MAX_BATCHES_IN_FLIGHT));
        recent.push(AppendedBatch { first_sequence: sequence.first, records, offset });
        let state = ProducerState { id: sequence.producer, epoch: sequence.epoch, last_active: now, recent };
        writes.push(put(keys::producer(self.head.id, state.id), &(self.head.id, &state)));
        self.producers.restore(state);
        None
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

//! Checks and updates idempotent producers' sequence numbers, to tell a retry from a new batch.
//!
//! A producer expires only after a long idle time, so there can be any number. They are kept in the store.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use logmill_log::StorageResult;
use logmill_types::batch::{Sequence, sequence_after};
use logmill_types::limits::MAX_BATCHES_IN_FLIGHT;
use logmill_types::time::Millis;
use logmill_types::transactions::{Epoch, Participant};
use logmill_types::{ErrorCode, Offset, PartitionId, ProducerId, ShardId};

use super::{Apply, Outcome, Refusal};
use crate::model::Model;
use crate::producers::{AppendedBatch, Expired, ProducerState, issuer};
use crate::store::{StateStore, Write, put};
use crate::{LogPosition, keys};

/// The first release forgot a partition's least recently active producer beyond this many. Its entries must replay as
/// they were first applied, so that rule holds until a shard's first [`super::Command::ExpireProducers`].
const FIRST_RELEASE_PRODUCERS: usize = 1000;

/// Makes a producer id from the log position and the shard, of which there are at most 2⁸. It is unique because it
/// grows along the log. A recovery can lower the index, but adds 1,000 terms, which outweigh billions of entries.
pub(super) fn new_id(shard: ShardId, entry: LogPosition) -> ProducerId {
    ProducerId((((entry.term << 24) + entry.index) << 8 | u64::from(shard.0 & 0xff)) as i64)
}

impl Model {
    /// Checks a batch's epoch and sequence. Returns the outcome of a duplicate or a refusal, or `None` to append it.
    pub(super) fn check_sequence(
        &self,
        store: &dyn StateStore,
        id: PartitionId,
        sequence: Sequence,
        records: u32,
    ) -> StorageResult<Option<Outcome>> {
        let known = self.producers.get(store, id, sequence.producer)?;
        let recent = match &known {
            Some(state) if sequence.epoch < state.epoch => {
                return Ok(Some(Outcome::Refused(Refusal::StaleProducerEpoch)));
            }
            Some(state) if sequence.epoch == state.epoch => &state.recent[..],
            _ => &[],
        };
        if let Some(earlier) = recent.iter().find(|b| b.first_sequence == sequence.first && b.records == records) {
            return Ok(Some(Outcome::Appended(earlier.offset)));
        }
        let expected = recent.last().map_or(0, |last| sequence_after(last.first_sequence, last.records));
        Ok(match known {
            _ if sequence.first == expected => None,
            None if self.may_have_forgotten(store, id, sequence.producer)? => None,
            None => Some(ErrorCode::UnknownProducer.into()),
            Some(_) => Some(Outcome::Refused(Refusal::OutOfSequence { expected })),
        })
    }

    fn may_have_forgotten(&self, store: &dyn StateStore, id: PartitionId, producer: ProducerId) -> StorageResult<bool> {
        let expired: Expired = store.load(&keys::partition(keys::EXPIRED_PRODUCERS, id))?.unwrap_or_default();
        Ok(expired.get(&issuer(producer)).is_some_and(|greatest| producer <= *greatest)
            || self.partitions.get(&id).is_some_and(|state| state.head.has_forgotten_producers))
    }
}

impl Apply<'_> {
    /// Notes a batch that is about to be appended at `offset`.
    pub(super) fn note_batch(
        &mut self,
        id: PartitionId,
        sequence: Sequence,
        records: u32,
        offset: Offset,
    ) -> StorageResult<()> {
        self.update_producer(id, sequence.sender(), |recent| {
            recent.drain(..(recent.len() + 1).saturating_sub(MAX_BATCHES_IN_FLIGHT));
            recent.push(AppendedBatch { first_sequence: sequence.first, records, offset });
        })
    }

    /// Refuses the producer's earlier epochs from now on.
    pub(super) fn fence_producer(&mut self, id: PartitionId, epoch: Epoch) -> StorageResult<()> {
        match self.model.producers.get(self.store, id, epoch.producer)? {
            Some(known) if known.epoch >= epoch.number => Ok(()),
            _ => self.update_producer(id, epoch, |_| {}),
        }
    }

    fn update_producer(
        &mut self,
        id: PartitionId,
        epoch: Epoch,
        change: impl FnOnce(&mut Vec<AppendedBatch>),
    ) -> StorageResult<()> {
        let known = self.model.producers.get(self.store, id, epoch.producer)?;
        if known.is_none() && !self.model.producers.expire_by_age {
            self.forget_as_the_first_release_did(id);
        }
        let mut recent =
            known.filter(|known| known.epoch == epoch.number).map(|known| known.recent).unwrap_or_default();
        change(&mut recent);
        let last_active = self.model.applied.time;
        let state = ProducerState { id: epoch.producer, epoch: epoch.number, last_active, recent };
        self.writes.push(put(keys::producer(id, state.id), &(id, &state)));
        self.model.producers.cache.insert((id, state.id), state);
        Ok(())
    }

    fn forget_as_the_first_release_did(&mut self, id: PartitionId) {
        let all = self.model.producers.cache.range((id, ProducerId(i64::MIN))..=(id, ProducerId(i64::MAX)));
        let is_full = all.clone().count() >= FIRST_RELEASE_PRODUCERS;
        let quietest = all.min_by_key(|(_, state)| state.last_active).map(|(_, state)| state.id).filter(|_| is_full);
        let Some((quietest, state)) = quietest.zip(self.model.partitions.get_mut(&id)) else { return };
        state.head.has_forgotten_producers = true;
        self.model.producers.cache.remove(&(id, quietest));
        self.writes.push(Write::Delete(keys::producer(id, quietest)));
        self.writes.push(put(keys::partition(keys::PARTITIONS, id), &state.head));
    }

    pub(super) fn expire_producers(
        &mut self,
        idle_since: Millis,
        producers: Vec<(PartitionId, ProducerId)>,
    ) -> StorageResult<Outcome> {
        if !std::mem::replace(&mut self.model.producers.expire_by_age, true) {
            self.writes.push(put(keys::PRODUCERS_EXPIRE.to_vec(), &()));
        }
        let mut changed = BTreeMap::<_, Expired>::new();
        for (id, producer) in producers {
            let is_idle =
                self.model.producers.get(self.store, id, producer)?.is_some_and(|it| it.last_active < idle_since);
            if !is_idle || self.model.ongoing_transactions.contains_key(&(Participant::Partition(id), producer)) {
                continue;
            }
            self.model.producers.cache.remove(&(id, producer));
            self.writes.push(Write::Delete(keys::producer(id, producer)));
            let expired = match changed.entry(keys::partition(keys::EXPIRED_PRODUCERS, id)) {
                Entry::Occupied(expired) => expired.into_mut(),
                Entry::Vacant(place) => {
                    let stored = self.store.load(place.key())?;
                    place.insert(stored.unwrap_or_default())
                }
            };
            let greatest = expired.entry(issuer(producer)).or_insert(producer);
            *greatest = producer.max(*greatest);
        }
        self.writes.extend(changed.into_iter().map(|(key, expired)| put(key, &expired)));
        Ok(Outcome::Done)
    }
}

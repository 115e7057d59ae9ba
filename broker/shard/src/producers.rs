//! What a partition remembers of each idempotent producer.

use std::collections::BTreeMap;

use logmill_log::StorageResult;
use logmill_types::batch::sequence_after;
use logmill_types::stamps::time_of;
use logmill_types::time::Millis;
use logmill_types::transactions::Epoch;
use logmill_types::{Offset, PartitionId, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use crate::keys;
use crate::store::StateStore;

pub(crate) const CACHED_PRODUCERS: usize = 4096;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct AppendedBatch {
    pub(crate) first_sequence: i32,
    pub(crate) records: u32,
    pub(crate) offset: Offset,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProducerState {
    pub id: ProducerId,
    pub(crate) epoch: i16,
    pub last_active: Millis,
    /// The producer's latest batches, oldest first.
    pub(crate) recent: Vec<AppendedBatch>,
}

/// A producer's state, as it is shown to an operator.
pub struct ProducerView {
    pub epoch: Epoch,
    pub last_sequence: Option<i32>,
    pub last_active: Millis,
    /// The first offset of the producer's open transaction.
    pub open_since: Option<Offset>,
}

impl ProducerState {
    pub fn view(&self, open_since: Option<Offset>) -> ProducerView {
        let epoch = Epoch { producer: self.id, number: self.epoch };
        let last_sequence = self.recent.last().map(|last| sequence_after(last.first_sequence, last.records - 1));
        ProducerView { epoch, last_sequence, last_active: time_of(self.last_active), open_since }
    }
}

/// The greatest producer id that a partition has forgotten, by issuing shard. A greater id cannot have been forgotten.
pub(crate) type Expired = BTreeMap<u8, ProducerId>;

pub(crate) fn issuer(id: ProducerId) -> u8 {
    id.0 as u8
}

#[derive(Default)]
pub(crate) struct Producers {
    /// Holds every producer that the current entry has written. Until `expire_by_age` is set, it holds all producers.
    pub(crate) cache: BTreeMap<(PartitionId, ProducerId), ProducerState>,
    pub expire_by_age: bool,
}

impl Producers {
    pub fn load(store: &dyn StateStore) -> StorageResult<Self> {
        let expire_by_age = store.get(keys::PRODUCERS_EXPIRE)?.is_some();
        let all: Vec<(PartitionId, ProducerState)> =
            if expire_by_age { Vec::new() } else { store.load_all(keys::PRODUCERS)? };
        Ok(Self { cache: all.into_iter().map(|(id, state)| ((id, state.id), state)).collect(), expire_by_age })
    }

    pub(crate) fn get(
        &self,
        store: &dyn StateStore,
        id: PartitionId,
        producer: ProducerId,
    ) -> StorageResult<Option<ProducerState>> {
        match self.cache.get(&(id, producer)) {
            Some(cached) => Ok(Some(cached.clone())),
            None if !self.expire_by_age => Ok(None),
            None => Ok(store.load::<(PartitionId, ProducerState)>(&keys::producer(id, producer))?.map(|(_, it)| it)),
        }
    }

    /// Clears the cache if it is too large. Call this only between entries, when the store has all writes.
    pub fn trim_cache(&mut self) {
        if self.expire_by_age && self.cache.len() > CACHED_PRODUCERS {
            self.cache.clear();
        }
    }

    pub fn forget_topic(&mut self, topic: TopicId) {
        self.cache.retain(|(id, _), _| id.topic != topic);
    }
}

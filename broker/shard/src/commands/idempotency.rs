//! Appends the records of a request at most once, by the idempotency key that its client has chosen.

use logmill_log::StorageResult;
use logmill_types::batch::Batch;
use logmill_types::time::Millis;
use logmill_types::{ErrorCode, PartitionId, ShardId};
use serde::{Deserialize, Serialize};

use super::{Apply, OutboxMessage, Outcome};
use crate::keys;
use crate::store::{Write, put};

/// Keys are stored by the day on which they were first used, and those of the last two days are kept.
const DAY: Millis = 24 * 60 * 60 * 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdempotentAppend {
    /// A hash of the idempotency key, and of whose it is.
    pub key: u128,
    /// A hash of the request, by which a key that is used for another request is noticed.
    pub request: u128,
    pub batches: Vec<(ShardId, PartitionId, Batch)>,
}

fn keys_of(day: u64) -> Vec<u8> {
    [keys::IDEMPOTENCY_KEYS, &day.to_be_bytes()].concat()
}

impl Apply<'_> {
    pub(super) fn append_once(&mut self, append: IdempotentAppend) -> StorageResult<Outcome> {
        let today = (self.model.applied.time / DAY).max(1) as u64;
        let key_on = |day| [&keys_of(day)[..], &append.key.to_be_bytes()].concat();
        if let Some(earlier) = self.store.load::<u128>(&key_on(today))?.or(self.store.load(&key_on(today - 1))?) {
            return Ok(if earlier == append.request { Outcome::Done } else { ErrorCode::KeyReused.into() });
        }
        // A day's prefix is itself a key, which says that older days have been deleted.
        if self.store.load::<()>(&keys_of(today))?.is_none() {
            self.writes.extend([Write::DeleteRange(keys_of(0), keys_of(today - 1)), put(keys_of(today), &())]);
        }
        self.writes.push(put(key_on(today), &append.request));
        for (shard, partition, batch) in append.batches {
            self.post(shard, OutboxMessage::Records { partition, batch })?;
        }
        Ok(Outcome::Done)
    }
}

//! The offsets up to which a query reads each topic. All its scans share them, and they split no SQL transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use logmill_engine::Broker;
use logmill_types::{Error, Offset, PartitionId, Result, TopicId};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A query gives up after it has begun again this often, and for this long.
const LEAST_TRIES: u32 = 10;
const RETRY_TIME: Duration = Duration::from_secs(5);

/// Each further try holds transactions back for this much longer.
const HOLD_STEP: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub(crate) struct Snapshot(Mutex<BTreeMap<TopicId, Vec<Offset>>>);

impl Snapshot {
    /// Returns the end of each of the topic's partitions. They are `own` unless another scan has fixed them.
    pub(super) fn fix_ends(&self, topic: TopicId, own: Vec<Offset>) -> Vec<Offset> {
        self.0.lock().entry(topic).or_insert(own).clone()
    }

    /// Calls `begin_scans` until the ends that its scans fix are consistent, and returns its last result.
    pub async fn take<T, F>(&self, broker: &dyn Broker, mut begin_scans: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (first_try, mut tries) = (Instant::now(), 0);
        loop {
            self.0.lock().clear();
            let began = Instant::now();
            let scans = begin_scans().await?;
            let topics = std::mem::take(&mut *self.0.lock());
            let mut ends = Vec::new();
            for (&topic, own) in &topics {
                ends.extend((0..).zip(own).map(|(index, end)| (PartitionId { topic, index }, *end)));
            }
            if broker.is_consistent(&ends).await? {
                return Ok(scans);
            }
            drop(scans);
            tries += 1;
            if tries >= LEAST_TRIES && first_try.elapsed() > RETRY_TIME {
                return Err(Error::unavailable("the query would see only a part of a transaction")
                    .with_help("run it again, once the Kafka transactions that are open on its topics have ended"));
            }
            let hold = 2 * began.elapsed() + HOLD_STEP * tries;
            // A Kafka producer's open transaction can hide records for long, and no hold ends it.
            tokio::time::sleep(HOLD_STEP * tries.saturating_sub(LEAST_TRIES)).await;
            broker.hold_transactions(&Vec::from_iter(topics.into_keys()), hold).await?;
        }
    }
}

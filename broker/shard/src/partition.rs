//! A partition as its readers see it: committed records, and a way to wait for more.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use logmill_log::segments::PartitionLog;
use logmill_types::{Bounds, Offset};
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, watch};

/// The indexes of one partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IndexList {
    /// The number of the next new index. No number is used twice.
    pub next_number: u32,
    pub heads: Vec<IndexHead>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexHead {
    pub number: u32,
    /// The index reflects the records before this offset.
    pub position: Offset,
    /// What the index is for and how it was built, in a form that only the caller reads.
    pub description: Bytes,
}

pub struct Partition {
    pub log: PartitionLog,
    /// The lock is held while their entries are read or written, so a reader sees each index at its position.
    pub indexes: Arc<RwLock<IndexList>>,
    /// `None` once the partition is deleted.
    bounds: watch::Sender<Option<Bounds>>,
    revision: AtomicU64,
}

impl Partition {
    pub(crate) fn new(log: PartitionLog, indexes: IndexList, revision: u64) -> Self {
        let indexes = Arc::new(RwLock::new(indexes));
        let partition = Self { bounds: watch::Sender::default(), revision: revision.into(), indexes, log };
        partition.announce(None);
        partition
    }

    /// Publishes the bounds to readers. `open_since` is the first offset of the oldest open transaction.
    pub(crate) fn announce(&self, open_since: Option<Offset>) {
        let (start, end) = (self.log.start_offset(), self.log.end_offset());
        self.bounds.send_replace(Some(Bounds { start, stable: open_since.unwrap_or(end), end }));
    }

    pub(crate) fn announce_revision(&self, revision: u64) {
        self.revision.store(revision, Ordering::Release);
    }

    /// The number of trims and compaction pieces so far. A later read of the log reflects at least that many.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    pub(crate) fn announce_deletion(&self) {
        self.bounds.send_replace(None);
    }

    /// Returns the start, last stable and end offsets, or `None` if the partition has been deleted.
    pub fn bounds(&self) -> Option<Bounds> {
        *self.bounds.borrow()
    }

    /// Waits until the bounds meet the condition. Returns false if the partition is deleted first.
    pub async fn wait_for(&self, condition: impl Fn(Bounds) -> bool) -> bool {
        let mut bounds = self.bounds.subscribe();
        bounds.wait_for(move |bounds| bounds.is_none_or(&condition)).await.is_ok_and(|bounds| bounds.is_some())
    }
}

//! The gateway's share of the node's memory. Each use has a pool of its own, so that none can hold up another.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Given back when it is dropped.
pub(crate) struct Room(OwnedSemaphorePermit);

impl Room {
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes)));
    }
}

pub(crate) struct Pool {
    total: usize,
    free: Arc<Semaphore>,
}

impl Pool {
    fn new(bytes: usize) -> Self {
        let total = bytes.min(u32::MAX as usize);
        Self { total, free: Arc::new(Semaphore::new(total)) }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    /// Whether more than half of it would be left after taking `bytes`.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.free.available_permits() >= bytes + self.total / 2
    }

    /// More than the pool has waits for all of it.
    pub async fn take(&self, bytes: usize) -> Room {
        let taken = self.free.clone().acquire_many_owned(bytes.min(self.total) as u32).await;
        Room(taken.expect("the semaphore is never closed"))
    }
}

pub(crate) struct Memory {
    /// Requests that are arriving.
    pub requests: Pool,
    pub huge_requests: Pool,
    /// Large requests that wait for their answer.
    pub waiting: Pool,
    /// Records on their way to consumers.
    pub responses: Pool,
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        let [requests, huge_requests, waiting, responses] = [4, 8, 8, 2].map(|divisor| Pool::new(bytes / divisor));
        Self { requests, huge_requests, waiting, responses }
    }
}

//! The gateway's memory accounts. Each use has its own, so that one cannot block another.

use logmill_types::memory::{Account, MemoryPool};

pub(crate) struct Memory {
    /// The account for requests that are still being received.
    pub requests: Account,
    pub huge_requests: Account,
    /// The account for large requests that are waiting for their response.
    pub waiting: Account,
}

impl Memory {
    pub fn new(pool: &MemoryPool) -> Self {
        let account = |name, divisor| pool.account(name, pool.capacity() / divisor);
        Self {
            requests: account("kafka_requests", 32),
            huge_requests: account("kafka_huge_requests", 64),
            waiting: account("kafka_waiting_requests", 64),
        }
    }
}

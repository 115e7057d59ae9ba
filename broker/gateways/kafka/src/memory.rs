//! The gateway's accounts in the node's memory. Each use has its own, so that none can hold up another.

use logmill_types::memory::{Account, MemoryPool};

pub(crate) struct Memory {
    /// Requests that are arriving.
    pub requests: Account,
    pub huge_requests: Account,
    /// Large requests that wait for their answer.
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

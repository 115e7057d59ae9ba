//! Makes DataFusion reserve its memory from the node's memory pool.

use std::fmt;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use logmill_types::memory::{Account, Reservation};
use parking_lot::Mutex;

/// The memory reservation that all ad hoc queries on the node share.
#[derive(Debug)]
pub(crate) struct QueryMemory(Mutex<Reservation>);

impl QueryMemory {
    pub fn new(account: &Account) -> Self {
        Self(Mutex::new(account.force(0)))
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "queries"
    }

    fn grow(&self, _: &MemoryReservation, more: usize) {
        let mut held = self.0.lock();
        let bytes = held.bytes() + more;
        held.resize(bytes);
    }

    fn shrink(&self, _: &MemoryReservation, less: usize) {
        let mut held = self.0.lock();
        let bytes = held.bytes().saturating_sub(less);
        held.resize(bytes);
    }

    fn try_grow(&self, _: &MemoryReservation, more: usize) -> Result<()> {
        if self.0.lock().try_grow(more) { Ok(()) } else { resources_err!("the node has no {more} bytes for it") }
    }

    fn reserved(&self) -> usize {
        self.0.lock().bytes()
    }
}

//! Divides the node's single memory setting into a shared pool, with a limit for each kind of work.

use std::sync::Arc;
use std::time::Duration;

use logmill_shard::store::RocksStores;
use logmill_types::memory::{Account, MemoryPool};
use logmill_types::units::format_size;
use logmill_types::{Error, Result};
use logmill_wire::transport::STREAM_WINDOW_BYTES;

pub const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;

/// Below this, the largest batch and its copies would not fit.
const MIN_MEMORY_BYTES: u64 = 128 << 20;

/// Memory left out of the pool for threads, the allocator, and growth between two measurements.
const PROGRAM_BYTES: usize = 32 << 20;
const MARGIN_DIVISOR: usize = 8;

const MEASURE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct MemoryBudget {
    bytes: usize,
    pub(crate) pool: MemoryPool,
    /// Whether the process runs only this node, so that all of its memory counts as the node's.
    pub is_whole_process: bool,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> Result<Self> {
        if bytes < MIN_MEMORY_BYTES {
            return Err(Error::invalid(format!("{} is too little memory for a node", format_size(bytes)))
                .with_help(format!("give --memory at least {}", format_size(MIN_MEMORY_BYTES))));
        }
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        let pool = MemoryPool::new(bytes - bytes / MARGIN_DIVISOR - PROGRAM_BYTES);
        Ok(Self { bytes, pool, is_whole_process: false })
    }

    /// Whether the budget is below the default.
    pub fn is_small(&self) -> bool {
        (self.bytes as u64) < DEFAULT_MEMORY_BYTES
    }

    /// Returns the account for ad hoc SQL queries.
    pub fn queries(&self) -> Account {
        self.pool.account("queries", self.pool.capacity() / 2)
    }

    /// Returns the account for the memory that Wasm instances keep between calls.
    pub fn sandbox(&self) -> Account {
        self.pool.account("wasm", self.bytes / 8)
    }

    /// Returns the account for the files that sinks are building.
    pub fn sink_files(&self) -> Account {
        self.pool.account("sink_files", self.bytes / 8)
    }

    pub(crate) fn connections(&self) -> Account {
        self.pool.account("connections", self.pool.capacity() / 2)
    }

    pub(crate) fn write_buffer_bytes(&self) -> usize {
        self.pool.capacity() / 8
    }

    /// The size of the cache of recent batches. It helps only readers that keep up, as others read the files.
    pub(crate) fn recent_batch_bytes(&self) -> usize {
        self.bytes / 64
    }

    /// The limit on batches that wait to be written to their segments. It must stay well within the disk's reserve.
    pub(crate) fn unwritten_batch_bytes(&self) -> usize {
        self.sixteenth().min(64 << 20)
    }

    /// The receive window of a client's stream. At this size, 256 waiting streams hold as much as admitted writes.
    pub(crate) fn client_stream_bytes(&self) -> u32 {
        (self.sixteenth() / 256).min(STREAM_WINDOW_BYTES as usize) as u32
    }

    /// The limit for each of three uses: admitted writes, a compaction's keys, and group members.
    pub(crate) fn sixteenth(&self) -> usize {
        self.bytes / 16
    }

    /// Periodically reports unreserved memory use to the pool, and resizes RocksDB's cache to what the pool leaves.
    pub(crate) async fn measure(self, stores: Arc<RocksStores>) {
        let mut write_buffers = self.pool.account("write_buffers", self.write_buffer_bytes()).force(0);
        loop {
            write_buffers.resize(stores.write_buffer_bytes());
            let cached = stores.resize_cache(self.pool.block_cache_bytes());
            let resident = anonymous_bytes().filter(|_| self.is_whole_process).unwrap_or(0);
            self.pool.note_resident(resident.saturating_sub(PROGRAM_BYTES + cached));
            tokio::time::sleep(MEASURE_INTERVAL).await;
        }
    }
}

/// Returns the process's resident memory that is not backed by a file.
fn anonymous_bytes() -> Option<usize> {
    let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = pages.split(' ').skip(1).map(str::parse::<usize>);
    let (resident, of_files) = (pages.next()?.ok()?, pages.next()?.ok()?);
    Some(resident.saturating_sub(of_files) * rustix::param::page_size())
}

//! The one memory setting: the pool that it pays for, and each kind of work's ceiling in that pool.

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

/// The pool leaves this for the program's threads, the allocator, and what grows between two measurements.
const PROGRAM_BYTES: usize = 32 << 20;
const MARGIN_DIVISOR: usize = 8;

const MEASURE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct MemoryBudget {
    bytes: usize,
    pub(crate) pool: MemoryPool,
    /// The process runs nothing but the node, so all that it holds is the node's.
    pub is_whole_process: bool,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> Result<Self> {
        if bytes < MIN_MEMORY_BYTES {
            return Err(Error::invalid(format!("{} is too little memory for a node", format_size(bytes)))
                .with_help(format!("give --memory at least {}", format_size(MIN_MEMORY_BYTES))));
        }
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        Ok(Self {
            bytes,
            pool: MemoryPool::new(bytes - bytes / MARGIN_DIVISOR - PROGRAM_BYTES),
            is_whole_process: false,
        })
    }

    /// Whether it is less than the default.
    pub fn is_small(&self) -> bool {
        (self.bytes as u64) < DEFAULT_MEMORY_BYTES
    }

    fn account(&self, name: &'static str, divisor: usize) -> Account {
        self.pool.account(name, self.pool.capacity() / divisor)
    }

    /// For typed queries.
    pub fn queries(&self) -> Account {
        self.account("queries", 2)
    }

    /// For what Wasm instances keep from one call to the next.
    pub fn sandbox(&self) -> Account {
        self.pool.account("wasm", self.bytes / 8)
    }

    /// For the files that sinks are making.
    pub fn sink_files(&self) -> Account {
        self.pool.account("sink_files", self.bytes / 8)
    }

    pub(crate) fn connections(&self) -> Account {
        self.account("connections", 2)
    }

    pub(crate) fn write_buffer_bytes(&self) -> usize {
        self.pool.capacity() / 8
    }

    /// Only a reader who keeps up gains from these. The others read the page cache.
    pub(crate) fn recent_batch_bytes(&self) -> usize {
        self.bytes / 64
    }

    /// What a client's stream may send while it waits for room, so that 256 of them hold as much as admitted writes.
    pub(crate) fn client_stream_bytes(&self) -> u32 {
        (self.sixteenth() / 256).min(STREAM_WINDOW_BYTES as usize) as u32
    }

    /// The ceiling of admitted writes, of a compaction's keys, and of groups' members.
    pub(crate) fn sixteenth(&self) -> usize {
        self.bytes / 16
    }

    /// Keeps the pool told of what nothing reserves, and RocksDB's cache within what the pool leaves.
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

/// The process's resident memory that no file backs.
fn anonymous_bytes() -> Option<usize> {
    let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = pages.split(' ').skip(1).map(str::parse::<usize>);
    let (resident, of_files) = (pages.next()?.ok()?, pages.next()?.ok()?);
    Some(resident.saturating_sub(of_files) * rustix::param::page_size())
}

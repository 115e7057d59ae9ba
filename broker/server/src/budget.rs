//! How the one memory setting is shared out. The rest is for connections, steps being built, and the allocator.

use logmill_proto::units::format_size;
use logmill_proto::wire::transport::STREAM_WINDOW_BYTES;
use logmill_proto::{Error, Result};

pub const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;

/// Below this, the largest batch would not fit in the share for writes.
const MIN_MEMORY_BYTES: u64 = 128 << 20;

/// Its code, its threads and the buffers of compactions.
const PROGRAM_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget {
    sixteenth: usize,
    /// Of what the program itself leaves. Caches fill up and stay full, so they are sized by this.
    spare_sixteenth: usize,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> Result<Self> {
        if bytes < MIN_MEMORY_BYTES {
            return Err(Error::invalid(format!("{} is too little memory for a node", format_size(bytes)))
                .with_help(format!("give --memory at least {}", format_size(MIN_MEMORY_BYTES))));
        }
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        Ok(Self { sixteenth: bytes / 16, spare_sixteenth: (bytes - PROGRAM_BYTES).max(bytes / 2) / 16 })
    }

    /// For typed queries.
    pub fn query_bytes(self) -> usize {
        4 * self.sixteenth
    }

    /// For what Wasm instances keep from one call to the next.
    pub fn sandbox_bytes(self) -> usize {
        2 * self.sixteenth
    }

    /// For the files that sinks are making.
    pub fn sink_bytes(self) -> usize {
        2 * self.sixteenth
    }

    pub(crate) fn state_cache_bytes(self) -> usize {
        4 * self.spare_sixteenth
    }

    pub(crate) fn block_cache_bytes(self) -> usize {
        2 * self.spare_sixteenth
    }

    pub(crate) fn write_buffer_bytes(self) -> usize {
        2 * self.spare_sixteenth
    }

    /// Only a reader who keeps up gains from these. The others read the page cache.
    pub(crate) fn recent_batch_bytes(self) -> usize {
        self.sixteenth / 4
    }

    /// What a client's stream may send while it waits for room, so that 256 of them hold one more share.
    pub(crate) fn client_stream_bytes(self) -> u32 {
        (self.sixteenth / 256).min(STREAM_WINDOW_BYTES as usize) as u32
    }

    pub(crate) fn kafka_bytes(self) -> usize {
        self.sixteenth
    }

    pub(crate) fn compaction_bytes(self) -> usize {
        self.sixteenth
    }

    pub(crate) fn group_bytes(self) -> usize {
        self.sixteenth
    }

    pub(crate) fn proposal_bytes(self) -> usize {
        self.sixteenth
    }
}

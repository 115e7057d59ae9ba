//! The limits on a node's use of memory, disk and threads.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Writers wait while this many bytes are proposed and not yet applied.
    pub proposal_bytes: usize,
    /// Writes are refused below this much free space, so that checkpoints, deletes and a restart still work.
    /// Jobs pause below twice this amount.
    pub disk_reserve_bytes: u64,
    /// An edge or an outbox that holds this many bytes applies backpressure to the inputs that feed it.
    pub queue_bytes: u64,
    /// The limit on all tasks' state caches together, even if the memory pool has more room.
    pub state_cache_bytes: usize,
    /// The memory for the keys of one compaction pass. The same limit applies to one job swap.
    pub compaction_bytes: usize,
    /// The memory for the members of all groups that this node coordinates.
    pub group_bytes: usize,
    /// The largest uncommitted batch that tasks process speculatively, and the largest step appended with one.
    pub ride_bytes: usize,
    /// The number of threads in the async runtime.
    pub threads: usize,
    /// How long deletion by age stays suspended after the clock has jumped far forward.
    pub clock_doubt: Duration,
}
impl Limits {
    /// Returns limits that are small enough for a short test to reach.
    pub fn small() -> Self {
        Self {
            proposal_bytes: 8 << 20,
            disk_reserve_bytes: 1 << 20,
            queue_bytes: 64 << 10,
            state_cache_bytes: 1 << 20,
            compaction_bytes: 1 << 20,
            group_bytes: 1 << 20,
            ride_bytes: 4096,
            threads: 2,
            clock_doubt: Duration::ZERO,
        }
    }
}

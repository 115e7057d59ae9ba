//! The limits on a node's memory and disk that its parts keep to.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Writers wait while this much is proposed and not yet applied.
    pub proposal_bytes: usize,
    /// Writes are refused below this much free space, so that checkpoints, deletes and a restart still work.
    /// Jobs wait below twice as much.
    pub disk_reserve_bytes: u64,
    /// An edge or an outbox that holds this much stops the inputs that feed it.
    pub queue_bytes: u64,
    /// The most that all tasks' caches hold, however much room the pool has.
    pub state_cache_bytes: usize,
    /// For the keys of one compaction, and likewise of one swap.
    pub compaction_bytes: usize,
    /// For the members of all groups that this node coordinates.
    pub group_bytes: usize,
    /// No larger batch is offered to tasks before it is committed, and no larger step goes along with one.
    pub ride_bytes: usize,
    /// Of the async runtime.
    pub threads: usize,
    /// For so long after the clock has jumped far forward, nothing is deleted for its age.
    pub clock_doubt: Duration,
}
impl Limits {
    /// Limits that a short test reaches.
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

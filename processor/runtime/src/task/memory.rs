//! The memory that a task reserves before it builds a step, and the cache that it gives up when it is idle.

use std::time::Duration;

use futures::FutureExt;
use logmill_types::memory::{Account, CacheShare, Reservation};

use super::{Event, Task};

/// The batch size that a step normally reserves for. Producers keep batches to 1 MiB unless one record is larger.
pub(super) const USUAL_BATCH_BYTES: usize = 5 << 18;

/// A step is held as rows, as state and as a log entry, and each copy can reach twice the step's limit.
const COPIES_WHILE_BUILT: usize = 6;
const COPIES_IN_FLIGHT: usize = 3;

const IDLE_AFTER: Duration = Duration::from_secs(5);

pub(super) struct StepMemory {
    account: Account,
    pub cache: CacheShare,
    /// The memory reserved for the next step.
    room: Option<Reservation>,
    /// Whether the task is waiting for an `Event::Room`.
    pub is_waiting: bool,
    /// The largest batch that the next step has room for.
    pub batch_bytes: usize,
}

impl StepMemory {
    pub fn new(account: Account, cache: CacheShare) -> Self {
        Self { account, cache, room: None, is_waiting: false, batch_bytes: USUAL_BATCH_BYTES }
    }

    pub fn grant(&mut self, room: Reservation) {
        (self.room, self.is_waiting) = (Some(room), false);
    }

    pub fn release(&mut self) {
        self.room = None;
    }

    /// Returns the reservation that a proposed step of this size holds until it is applied.
    pub fn for_proposal(&mut self, step_bytes: usize) -> Reservation {
        let mut room = self.room.take().unwrap_or_else(|| self.account.force(0));
        room.resize(step_bytes * COPIES_IN_FLIGHT);
        room
    }

    /// Resolves once the task has been idle for a while and the memory of its cache is needed elsewhere.
    pub fn cache_is_wanted(&self) -> impl Future<Output = ()> + use<> {
        let wanted = self.cache.wanted();
        async move {
            tokio::time::sleep(IDLE_AFTER).await;
            wanted.await;
        }
    }
}

impl Task {
    /// Reserves memory for a step, and returns whether one can be built now. If not, an `Event::Room` follows.
    pub(super) fn reserve_step(&mut self) -> bool {
        self.step_builder.cache_bytes = self.memory.cache.report(self.pipeline.cached_bytes());
        if self.memory.is_waiting {
            return false;
        }
        let fetched = self.answered.iter().map(|at| self.peers[*at].fetched_bytes()).max().unwrap_or(0);
        let bytes = COPIES_WHILE_BUILT * self.step_builder.limit().max(self.memory.batch_bytes).max(fetched);
        // A large row may have arrived while the task waited for memory. The task then needs a larger reservation.
        self.memory.room.take_if(|room| room.bytes() < COPIES_WHILE_BUILT * fetched);
        if self.memory.room.is_some() {
            return true;
        }
        let account = self.memory.account.clone();
        let mut reserving = async move { account.reserve(bytes).await }.boxed();
        match (&mut reserving).now_or_never() {
            Some(room) => self.memory.grant(room),
            None => {
                self.reads_ahead.clear();
                self.memory.is_waiting = true;
                self.events.push(reserving.map(|room| Ok(Event::Room(room))).boxed());
            }
        }
        !self.memory.is_waiting
    }

    pub(super) fn clear_cache(&mut self) {
        self.pipeline.clear_cache();
        self.memory.cache.report(self.pipeline.cached_bytes());
    }
}

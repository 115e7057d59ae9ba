//! What a processor's task stores: its entries and timers in the runtime's store, and its metrics.

mod entries;
pub(crate) mod format5;
pub(crate) mod keys;
mod metrics;
mod moving;
mod showing;
mod sweeper;
#[cfg(test)]
mod tests;

use logmill_runtime::State;
use logmill_runtime::store::{Store, TimerQueue};
use logmill_types::Result;

pub(crate) use self::entries::{Address, Entries};
use self::keys::{CLOCK_TIMERS, EVENT_TIMERS};
use self::metrics::Metrics;
pub(crate) use self::moving::ProcessorMover;
pub(crate) use self::showing::ProcessorLayout;
pub(crate) use self::sweeper::Sweeper;

/// Each timer queue may have this share of the task's cache.
const TIMERS_SHARE: usize = 8;

pub(crate) struct ProcessorState {
    pub entries: Entries,
    /// The event-time timers, then the processing-time timers.
    pub timers: [TimerQueue; 2],
    pub metrics: Metrics,
}

impl ProcessorState {
    pub fn open(state: &State) -> Result<Self> {
        let timers = [TimerQueue::open(&[EVENT_TIMERS], state)?, TimerQueue::open(&[CLOCK_TIMERS], state)?];
        Ok(Self { entries: Entries::open(state)?, timers, metrics: Metrics::open(state)? })
    }

    #[inline]
    fn stores(&self) -> [&Store; 3] {
        [&self.entries.store, &self.timers[0].store, &self.timers[1].store]
    }

    /// About how much `save` would add to the step.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.stores().into_iter().map(Store::held_bytes).sum()
    }

    pub fn cached_bytes(&self) -> usize {
        self.stores().into_iter().map(Store::cached_bytes).sum()
    }

    /// Puts the changes in the step. No event may be open.
    pub fn save(&mut self, state: &mut State) {
        self.entries.save(state);
        for timers in &mut self.timers {
            timers.store.save(None, state);
        }
        self.metrics.save(state);
    }

    /// Makes the caches fit. Call it after `save`.
    pub fn trim(&mut self, cache_bytes: usize) {
        let mut left = cache_bytes;
        for timers in &mut self.timers {
            timers.store.trim(cache_bytes / TIMERS_SHARE);
            left = left.saturating_sub(timers.store.cached_bytes());
        }
        self.entries.store.trim(left);
    }
}

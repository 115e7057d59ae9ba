//! The memory pool that all work on a node shares.
//!
//! Each kind of work has an [`Account`], and reserves from it before it allocates. An account has a ceiling, and an
//! eighth of that is guaranteed, so that no kind of work can starve another. Beyond that the accounts compete for the
//! pool. Caches get what the reservations leave, and shrink when those grow.

mod account;
mod allocations;
mod cache;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::account::{Account, Reservation};
pub use self::allocations::{CountingAllocator, allocation_count};
pub use self::cache::CacheShare;
use self::cache::CacheUse;

const GUARANTEED_DIVISOR: usize = 8;

#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    capacity: usize,
    state: Mutex<State>,
    released: Notify,
    /// Notified when a cache reaches its allowance, so that idle caches can be dropped.
    caches_are_short: Notify,
}

#[derive(Debug, Default)]
struct State {
    accounts: Vec<AccountUse>,
    caches: CacheUse,
    /// The memory that the process held beyond its reservations and caches, at the last measurement.
    overhead: usize,
}

#[derive(Debug)]
struct AccountUse {
    name: &'static str,
    ceiling: usize,
    reserved: usize,
}

impl AccountUse {
    fn guaranteed(&self) -> usize {
        self.ceiling / GUARANTEED_DIVISOR
    }
}

impl State {
    fn reserved(&self) -> usize {
        self.accounts.iter().map(|account| account.reserved).sum()
    }

    /// Whether the account at index `at` can reserve `bytes` more from a pool of this `capacity`.
    fn has_room(&self, at: usize, bytes: usize, capacity: usize) -> bool {
        let (own, wanted) = (&self.accounts[at], self.accounts[at].reserved.saturating_add(bytes));
        let claimed = |account: &AccountUse| account.reserved.max(account.guaranteed());
        let of_others = || self.accounts.iter().map(claimed).sum::<usize>() - claimed(own);
        wanted <= own.guaranteed() || wanted <= own.ceiling && of_others() + wanted <= capacity
    }

    /// Returns the memory available to caches. It is at most half of the pool, because a cache cannot shrink at once.
    fn cache_room(&self, capacity: usize) -> usize {
        capacity.saturating_sub(self.reserved() + self.overhead).clamp(capacity / 16, capacity / 2)
    }
}

impl MemoryPool {
    pub fn new(capacity: usize) -> Self {
        let (state, released, caches_are_short) = Default::default();
        Self(Arc::new(Shared { capacity, state, released, caches_are_short }))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Creates an account that may reserve up to `ceiling` bytes. `name` labels it in the metrics.
    pub fn account(&self, name: &'static str, ceiling: usize) -> Account {
        let accounts = &mut self.0.state.lock().accounts;
        accounts.push(AccountUse { name, ceiling, reserved: 0 });
        Account::new(self.clone(), accounts.len() - 1, ceiling)
    }

    /// Returns the current limit of the state store's block cache. The tasks' caches get the rest of the cache memory.
    pub fn block_cache_bytes(&self) -> usize {
        self.0.state.lock().cache_room(self.0.capacity) / 3
    }

    /// Records the measured size of the memory that the pool covers. The part that is neither reserved nor cached is
    /// overhead, which reduces what is available to caches and to the reservations that can wait.
    pub fn note_resident(&self, bytes: usize) {
        let mut state = self.0.state.lock();
        state.overhead = bytes.saturating_sub(state.reserved() + state.caches.bytes);
        let are_over = state.caches.bytes > self.room_for_tasks(&state);
        drop(state);
        self.0.released.notify_waiters();
        if are_over {
            self.0.caches_are_short.notify_waiters();
        }
    }

    fn room_for_tasks(&self, state: &State) -> usize {
        state.cache_room(self.0.capacity) / 3 * 2
    }

    /// Returns the bytes used by each account, by the tasks' caches, and by everything else.
    pub fn usage(&self) -> Vec<(&'static str, usize)> {
        let state = self.0.state.lock();
        let accounts = state.accounts.iter().map(|account| (account.name, account.reserved));
        accounts.chain([("state_caches", state.caches.bytes), ("other", state.overhead)]).collect()
    }
}

//! How the tasks share the room for caches. A task that holds little takes nothing from the others.

use super::MemoryPool;

/// A cache up to this size is left what it has, and the larger ones share the rest equally.
const SMALL_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct CacheUse {
    pub bytes: usize,
    /// Of the caches that hold anything.
    count: usize,
    large_bytes: usize,
    large_count: usize,
}

impl CacheUse {
    /// Takes one cache from its size `before` to its size `after`.
    fn replace(&mut self, before: usize, after: usize) {
        let large = |bytes| if bytes > SMALL_BYTES { bytes } else { 0 };
        let any = |bytes: usize| usize::from(bytes > 0);
        self.bytes = self.bytes - before + after;
        self.count = self.count - any(before) + any(after);
        self.large_bytes = self.large_bytes - large(before) + large(after);
        self.large_count = self.large_count - any(large(before)) + any(large(after));
    }

    fn allowance(&self, room: usize) -> usize {
        let for_large = room.saturating_sub(self.bytes - self.large_bytes);
        (room / self.count.max(1)).max(for_large / self.large_count.max(1))
    }
}

/// One task's part in the room for caches, until it is dropped.
pub struct CacheShare {
    pool: MemoryPool,
    ceiling: usize,
    bytes: usize,
}

impl MemoryPool {
    /// All caches together stay within `ceiling`, however much room the pool has.
    pub fn cache_share(&self, ceiling: usize) -> CacheShare {
        CacheShare { pool: self.clone(), ceiling, bytes: 0 }
    }
}

impl CacheShare {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Tells the pool what the cache holds, and returns what it may hold.
    pub fn report(&mut self, bytes: usize) -> usize {
        let (mut state, before) = (self.pool.0.state.lock(), std::mem::replace(&mut self.bytes, bytes));
        state.caches.replace(before, bytes);
        let allowance = state.caches.allowance(self.pool.room_for_tasks(&state).min(self.ceiling));
        drop(state);
        // A cache has two generations, and begins to evict when one of them fills half of it.
        if bytes != before && bytes > allowance / 2 {
            self.pool.0.caches_are_short.notify_waiters();
        }
        allowance
    }

    /// Resolves when another task, or a reservation, next finds too little room.
    pub fn wanted(&self) -> impl Future<Output = ()> + Send + use<> {
        let pool = self.pool.clone();
        async move { pool.0.caches_are_short.notified().await }
    }
}

impl Drop for CacheShare {
    fn drop(&mut self) {
        self.pool.0.state.lock().caches.replace(self.bytes, 0);
    }
}

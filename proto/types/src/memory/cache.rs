//! Divides the cache memory among tasks. A task with a small cache leaves the rest of its share to the others.

use super::MemoryPool;

/// A cache up to this size keeps what it has, and the larger caches share the remaining memory equally.
const SMALL_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct CacheUse {
    pub bytes: usize,
    /// The number of caches that are not empty.
    count: usize,
    large_bytes: usize,
    large_count: usize,
}

impl CacheUse {
    /// Updates the totals for one cache whose size has changed from `before` to `after`.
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

/// One task's share of the cache memory. Dropping it releases the share.
pub struct CacheShare {
    pool: MemoryPool,
    ceiling: usize,
    bytes: usize,
}

impl MemoryPool {
    /// Creates a task's share. All caches together stay within `ceiling`, even if the pool has more room.
    pub fn cache_share(&self, ceiling: usize) -> CacheShare {
        CacheShare { pool: self.clone(), ceiling, bytes: 0 }
    }
}

impl CacheShare {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Reports the cache's current size to the pool, and returns the size that it is allowed.
    pub fn report(&mut self, bytes: usize) -> usize {
        let (mut state, before) = (self.pool.0.state.lock(), std::mem::replace(&mut self.bytes, bytes));
        state.caches.replace(before, bytes);
        let allowance = state.caches.allowance(self.pool.room_for_tasks(&state).min(self.ceiling));
        drop(state);
        // Others are asked early, so that they have made room before this cache has to evict.
        if bytes != before && bytes > allowance / 2 {
            self.pool.0.caches_are_short.notify_waiters();
        }
        allowance
    }

    /// Resolves the next time that another task or a reservation runs short of memory.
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

//! Counts the process's heap allocations, for its metrics.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

/// A thread adds to the total once in this many allocations, so that threads seldom contend for it.
const BATCH: u8 = 64;

static TOTAL: AtomicU64 = AtomicU64::new(0);

thread_local!(static UNREPORTED: Cell<u8> = const { Cell::new(0) });

/// Returns how many allocations and reallocations have gone through [`CountingAllocator`].
pub fn allocation_count() -> u64 {
    TOTAL.load(Ordering::Relaxed)
}

#[inline]
fn count() {
    let unreported = (UNREPORTED.get() + 1) % BATCH;
    UNREPORTED.set(unreported);
    if unreported == 0 {
        TOTAL.fetch_add(BATCH.into(), Ordering::Relaxed);
    }
}

pub struct CountingAllocator<A>(pub A);

// SAFETY: each call goes to the wrapped allocator unchanged, and counting neither allocates nor panics.
#[expect(unsafe_code)]
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count();
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count();
        unsafe { self.0.realloc(memory, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { self.0.dealloc(memory, layout) }
    }
}

//! The memory that all of a node's write buffers share, and the flushes that keep them within it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::WriteBackStore;
use super::buffer::Buffer;
use crate::store::{Backend, StateStore};

/// Who flushes a layer when memory is short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flusher {
    /// A thread that exists only while there is something to flush.
    Background,
    /// The writer that exhausts the budget, which is deterministic. The layer is frozen as early as a thread would
    /// freeze it, so that reads meet frozen layers too.
    Writer,
}

#[derive(Default)]
struct Stores {
    open: Vec<Arc<Buffer>>,
    is_flushing: bool,
    thread: Option<JoinHandle<()>>,
}

/// Makes write-back stores, whose layers share one budget.
pub struct WriteBack {
    budget: usize,
    flusher: Flusher,
    used: AtomicUsize,
    stores: Mutex<Stores>,
    freed: Condvar,
}

impl WriteBack {
    pub fn new(budget: usize, flusher: Flusher) -> Arc<Self> {
        let (used, stores, freed) = Default::default();
        Arc::new(Self { budget, flusher, used, stores, freed })
    }

    pub fn wrap(self: &Arc<Self>, backend: Arc<dyn Backend>) -> Arc<dyn StateStore> {
        let buffer = Arc::new(Buffer::new(self.clone(), backend.clone()));
        self.stores.lock().open.push(buffer.clone());
        Arc::new(WriteBackStore { backend, buffer, unmerged: Mutex::default() })
    }

    /// The memory of all layers, active and frozen.
    pub fn bytes(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(super) fn count(&self, before: usize, now: usize) {
        if before != now {
            self.used.fetch_add(now.wrapping_sub(before), Relaxed);
        }
    }

    /// The last quarter of the budget takes the writes that come during a flush.
    fn is_short(&self) -> bool {
        self.bytes() > self.budget - self.budget / 4
    }

    fn is_exhausted(&self) -> bool {
        self.bytes() > self.budget
    }

    pub(super) fn wake_writers(&self) {
        let _stores = self.stores.lock();
        self.freed.notify_all();
    }

    /// Returns the buffer to flush next, if any is due.
    fn choose(&self, stores: &Stores) -> Option<Arc<Buffer>> {
        let filled = || stores.open.iter().filter(|buffer| buffer.bytes() > 0);
        let largest = filled().filter(|_| self.is_short()).max_by_key(|buffer| buffer.bytes());
        largest.or_else(|| filled().find(|buffer| buffer.has_many_runs.load(Relaxed))).cloned()
    }

    /// Follows each write to `written`. It starts any flush that is due, and waits while the budget is exhausted.
    /// Without `may_block`, it returns false where it would have waited or flushed.
    pub(super) fn make_room(self: &Arc<Self>, written: &Buffer, may_block: bool) -> bool {
        if !self.is_short() && !written.has_many_runs.load(Relaxed) {
            return true;
        }
        let mut stores = self.stores.lock();
        if self.flusher == Flusher::Background && !stores.is_flushing {
            let node = self.clone();
            let thread = std::thread::Builder::new().name("state-flush".to_owned());
            stores.thread = thread.spawn(move || node.flush_while_due()).ok();
            stores.is_flushing = stores.thread.is_some();
        }
        while stores.is_flushing && self.is_exhausted() {
            if !may_block {
                return false;
            }
            self.freed.wait(&mut stores);
        }
        // The writer also does the work if the system has refused a thread.
        while !stores.is_flushing
            && let Some(buffer) = self.choose(&stores)
        {
            drop(stores);
            if !self.is_exhausted() && !buffer.has_many_runs.load(Relaxed) {
                buffer.freeze();
                return true;
            } else if !may_block {
                return false;
            }
            flush_one_layer(&buffer);
            stores = self.stores.lock();
        }
        true
    }

    fn flush_while_due(&self) {
        let mut stores = self.stores.lock();
        while let Some(buffer) = self.choose(&stores) {
            drop(stores);
            flush_one_layer(&buffer);
            stores = self.stores.lock();
        }
        stores.is_flushing = false;
        self.freed.notify_all();
    }

    /// Waits for the buffer's flush, and discards the rest. The last store also waits for the thread to end.
    pub(super) fn close(&self, buffer: &Arc<Buffer>) {
        let mut backend = buffer.backend.lock();
        *backend = None;
        drop(buffer.change(std::mem::take));
        let mut stores = self.stores.lock();
        stores.open.retain(|other| !Arc::ptr_eq(other, buffer));
        let thread = if stores.open.is_empty() { stores.thread.take() } else { None };
        self.freed.notify_all();
        drop((stores, backend));
        // A panic in a flush is caught there, so the thread has no result.
        drop(thread.map(JoinHandle::join));
    }
}

fn flush_one_layer(buffer: &Buffer) {
    let chosen_at = buffer.bytes();
    // A checkpoint that held the lock may have emptied the buffer, and another may be the largest by now.
    if let Some(backend) = &*buffer.backend.lock()
        && buffer.bytes() > chosen_at / 2
    {
        buffer.freeze();
        // The buffer keeps a failure, and reports it at the store's next write or checkpoint.
        let _ = buffer.flush_frozen(&**backend);
    }
}

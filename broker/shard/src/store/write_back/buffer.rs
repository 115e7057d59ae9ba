//! One store's write buffer: the layer that takes writes, and the frozen one that is on its way to the backend.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use logmill_log::{StorageError, StorageResult};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::WriteBack;
use super::flush::flush;
use super::layer::Layer;
use crate::store::Backend;

#[derive(Default)]
pub(super) struct Layers {
    pub active: Layer,
    pub frozen: Option<Arc<Layer>>,
    /// Which of `Buffer::readers` a read that begins now holds.
    epoch: usize,
}

/// Its locks must be taken in the order of the fields.
pub(super) struct Buffer {
    pub node: Arc<WriteBack>,
    /// Whoever changes the backend's contents holds the lock. It is `None` once the store is closed.
    pub backend: Mutex<Option<Arc<dyn Backend>>>,
    /// The lock is never held during I/O, a merge or a visitor.
    pub layers: RwLock<Layers>,
    readers: [RwLock<()>; 2],
    /// The memory that the node's budget has counted for the layers.
    bytes: AtomicUsize,
    /// Some prefix of the active layer has so many runs that reads are slow.
    pub has_many_runs: AtomicBool,
    failure: OnceLock<StorageError>,
}

impl Buffer {
    pub fn new(node: Arc<WriteBack>, backend: Arc<dyn Backend>) -> Self {
        let (layers, readers, bytes, has_many_runs, failure) = Default::default();
        Self { node, backend: Mutex::new(Some(backend)), layers, readers, bytes, has_many_runs, failure }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Fails if any flush has. The backend may then hold a part of a layer.
    pub fn check(&self) -> StorageResult<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Changes the layers, and tells the node's budget what they hold afterwards.
    pub fn change<T>(&self, change: impl FnOnce(&mut Layers) -> T) -> T {
        let mut layers = self.layers.write();
        let result = change(&mut layers);
        let held = layers.active.bytes() + layers.frozen.as_ref().map_or(0, |frozen| frozen.bytes());
        // A failed store neither grows nor shrinks, so the other stores must not wait for it.
        let counted = if self.failure.get().is_some() { 0 } else { held };
        self.node.count(self.bytes.swap(counted, Relaxed), counted);
        result
    }

    /// Until the guard is dropped, the backend gets nothing that is newer than the frozen one of these `layers`.
    /// It may get that layer, which does no harm, since making the same changes again gives the same result.
    pub fn begin_read(&self, layers: &Layers) -> RwLockReadGuard<'_, ()> {
        self.readers[layers.epoch].read()
    }

    /// Waits for the reads that have begun, without delaying new ones. The caller holds the lock of `backend`.
    pub fn wait_for_readers(&self) {
        let earlier = self.change(|layers| {
            layers.epoch ^= 1;
            layers.epoch ^ 1
        });
        drop(self.readers[earlier].write());
    }

    /// Freezes the active layer, unless it is empty or another is still frozen.
    pub fn freeze(&self) {
        self.change(|layers| {
            if layers.frozen.is_none() {
                layers.frozen = Some(std::mem::take(&mut layers.active)).filter(|it| it.bytes() > 0).map(Arc::new);
                self.has_many_runs.store(false, Relaxed);
            }
        });
    }

    /// Writes the frozen layer, if there is one. The caller holds the lock of `backend`.
    pub fn flush_frozen(&self, backend: &dyn Backend) -> StorageResult<()> {
        self.check()?;
        let Some(frozen) = self.layers.read().frozen.clone() else { return Ok(()) };
        self.wait_for_readers();
        let flushed = catch_unwind(AssertUnwindSafe(|| flush(&frozen, backend)))
            .unwrap_or_else(|_| Err(StorageError::state(backend.path(), "a flush has panicked")));
        self.change(|layers| match &flushed {
            Ok(()) => layers.frozen = None,
            Err(error) => _ = self.failure.set(error.clone()),
        });
        drop(frozen);
        self.node.wake_writers();
        flushed
    }
}

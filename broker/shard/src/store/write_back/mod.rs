//! A state store that keeps writes in memory, and writes them back to its backend in bulk.
//!
//! Recovery starts from a checkpoint, so the backend needs no write until then. Writes go to the active layer, where a
//! change set stays as it is and costs no work for each key. A checkpoint, or a lack of memory, freezes that layer
//! between two writes and flushes it. Reads go through the active layer and the frozen one to the backend.

mod budget;
mod buffer;
mod flush;
mod layer;
mod runs;
mod view;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use parking_lot::Mutex;

pub use self::budget::{Flusher, WriteBack};
use self::buffer::Buffer;
use self::view::Lookup;
use super::{Backend, Direction, StateStore, Visitor, Write};

/// A read searches each run of its prefix, so a layer with more than this is flushed even if memory is plentiful.
const MAX_RUNS: usize = 128;

/// A prompt write leaves any merge of more than this, which would take about a millisecond.
const MAX_PROMPT_MERGE_BYTES: usize = 128 << 10;

struct WriteBackStore {
    backend: Arc<dyn Backend>,
    buffer: Arc<Buffer>,
    /// The prefixes whose merges a prompt write has left, each with the number of runs that it added.
    unmerged: Mutex<Vec<(Bytes, usize)>>,
}

impl WriteBackStore {
    /// Like `visit`, for an ascending visitor that takes at most `limit` entries, or for any with no limit.
    fn read(
        &self,
        (from, to): (&[u8], &[u8]),
        direction: Direction,
        limit: usize,
        visit: Visitor<'_>,
    ) -> StorageResult<()> {
        if from >= to || limit == 0 {
            return Ok(());
        }
        let layers = self.buffer.layers.read();
        let (active, frozen) = (layers.active.view(from, Some(to), limit), layers.frozen.clone());
        let _reading = self.buffer.begin_read(&layers);
        drop(layers);

        let frozen = frozen.map(|frozen| frozen.view(from, Some(to), usize::MAX));
        let stored = |from: &[u8], to: &[u8], visit: Visitor<'_>| self.backend.visit(from, to, direction, visit);
        let beneath = |from: &[u8], to: &[u8], visit: Visitor<'_>| match &frozen {
            Some(frozen) => frozen.visit(self.path(), (from, to), direction, &stored, visit),
            None => stored(from, to, visit),
        };
        active.visit(self.path(), (from, to), direction, &beneath, visit)
    }

    /// Flushes all writes so far, and runs `work` before any other flush begins.
    fn flushed(&self, work: impl FnOnce() -> StorageResult<()>) -> StorageResult<()> {
        let _no_other_flush = self.buffer.backend.lock();
        self.buffer.flush_frozen(&*self.backend)?;
        self.buffer.freeze();
        self.buffer.flush_frozen(&*self.backend)?;
        work()
    }

    /// Merges the runs of a prefix that has just got `added` more. Readers use the old runs meanwhile. It returns
    /// false, and changes nothing, if a merge would read more than `max_bytes`.
    fn compact(&self, prefix: &[u8], added: usize, max_bytes: usize) -> StorageResult<bool> {
        let Some(old) = self.buffer.layers.read().active.runs_of(prefix).map(|(_, runs)| runs.clone()) else {
            return Ok(true);
        };
        let mut count = old.len();
        if runs::needs_compaction(&old, added) {
            let compacted = runs::compact(&old, added, max_bytes);
            let Some(compacted) = compacted.map_err(|cause| StorageError::state(self.path(), cause))? else {
                return Ok(false);
            };
            count = compacted.len();
            self.buffer.change(|layers| layers.active.replace_runs(prefix, &old, compacted));
        }
        if count > MAX_RUNS {
            self.buffer.has_many_runs.store(true, Relaxed);
        }
        Ok(true)
    }
}

impl StateStore for WriteBackStore {
    fn path(&self) -> &Path {
        self.backend.path()
    }

    fn get(&self, key: &[u8]) -> StorageResult<Option<Bytes>> {
        let layers = self.buffer.layers.read();
        let active = layers.active.look_up(key);
        if let Lookup::Known(value) = active {
            return Ok(value);
        }
        let frozen = layers.frozen.as_ref().map_or(Lookup::Beneath, |frozen| frozen.look_up(key));
        let _reading = self.buffer.begin_read(&layers);
        drop(layers);
        active.resolve(self.path(), key, || frozen.resolve(self.path(), key, || self.backend.get(key)))
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> StorageResult<Vec<(Bytes, Bytes)>> {
        let mut entries = Vec::new();
        self.read((from, to), Direction::Ascending, limit, &mut |key, value| {
            entries.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
            entries.len() < limit
        })?;
        Ok(entries)
    }

    fn visit(&self, from: &[u8], to: &[u8], direction: Direction, visit: Visitor<'_>) -> StorageResult<()> {
        self.read((from, to), direction, usize::MAX, visit)
    }

    fn write(&self, writes: Vec<Write>) -> StorageResult<()> {
        if self.write_promptly(writes)? { self.catch_up() } else { Ok(()) }
    }

    fn write_promptly(&self, writes: Vec<Write>) -> StorageResult<bool> {
        self.buffer.check()?;
        let grown: Vec<_> =
            self.buffer.change(|layers| writes.into_iter().filter_map(|write| layers.active.write(write)).collect());
        let mut has_left_merge = false;
        for (prefix, added) in grown {
            if !self.compact(&prefix, added, MAX_PROMPT_MERGE_BYTES)? {
                self.unmerged.lock().push((prefix, added));
                has_left_merge = true;
            }
        }
        Ok(has_left_merge || !self.buffer.node.make_room(&self.buffer, false))
    }

    fn catch_up(&self) -> StorageResult<()> {
        let unmerged = std::mem::take(&mut *self.unmerged.lock());
        unmerged.iter().try_for_each(|(prefix, added)| self.compact(prefix, *added, usize::MAX).map(drop))?;
        self.buffer.node.make_room(&self.buffer, true);
        Ok(())
    }

    fn reclaim(&self, from: &[u8], to: &[u8]) -> StorageResult<()> {
        // A layer or a read from before the delete may still need the backend's values in the range.
        let flushing = self.buffer.backend.lock();
        self.buffer.flush_frozen(&*self.backend)?;
        self.buffer.wait_for_readers();
        drop(flushing);
        self.backend.reclaim(from, to)
    }

    fn purge(&self) -> StorageResult<()> {
        self.flushed(|| Ok(()))?;
        self.backend.purge()
    }

    fn checkpoint(&self, dir: &Path) -> StorageResult<()> {
        self.flushed(|| self.backend.checkpoint(dir))
    }
}

impl Drop for WriteBackStore {
    fn drop(&mut self) {
        self.buffer.node.close(&self.buffer);
    }
}

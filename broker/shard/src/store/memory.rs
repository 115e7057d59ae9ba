//! A backend in memory, whose checkpoints go through the disk that it is given.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::StorageResult;
use logmill_log::disk::Disk;
use logmill_log::framing::Format;
use parking_lot::RwLock;

use super::{Backend, Direction, Flush, Flusher, StateStore, StateStores, Visitor, WriteBack};

const FORMAT: Format = Format::new(b"LGMLMEM\n", 1);
const FILE_NAME: &str = "entries";

/// Stores that start no thread, so that a simulation can repeat exactly what they do.
pub struct MemoryStores {
    disk: Arc<dyn Disk>,
    write_back: Arc<WriteBack>,
}

impl MemoryStores {
    pub fn new(disk: Arc<dyn Disk>, write_buffer_bytes: usize) -> Self {
        Self { disk, write_back: WriteBack::new(write_buffer_bytes, Flusher::Writer) }
    }
}

impl StateStores for MemoryStores {
    fn open(&self, dir: &Path) -> StorageResult<Arc<dyn StateStore>> {
        let entries = RwLock::new(FORMAT.load(&*self.disk, &dir.join(FILE_NAME))?.unwrap_or_default());
        Ok(self.write_back.wrap(Arc::new(MemoryStore { disk: self.disk.clone(), dir: dir.to_owned(), entries })))
    }

    fn open_read_only(&self, dir: &Path) -> StorageResult<Arc<dyn StateStore>> {
        self.open(dir)
    }
}

struct MemoryStore {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    entries: RwLock<BTreeMap<Bytes, Bytes>>,
}

impl MemoryStore {
    fn delete_range(&self, from: &[u8], to: &[u8]) {
        let range = Bytes::copy_from_slice(from)..Bytes::copy_from_slice(to);
        self.entries.write().extract_if(range, |_, _| true).for_each(drop);
    }
}

impl Backend for MemoryStore {
    fn path(&self) -> &Path {
        &self.dir
    }

    fn get(&self, key: &[u8]) -> StorageResult<Option<Bytes>> {
        Ok(self.entries.read().get(key).cloned())
    }

    fn visit(&self, from: &[u8], to: &[u8], direction: Direction, visit: Visitor<'_>) -> StorageResult<()> {
        let entries = self.entries.read();
        let mut range = entries.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to.max(from))));
        let next = || if direction == Direction::Ascending { range.next() } else { range.next_back() };
        std::iter::from_fn(next).all(|(key, value)| visit(key, value));
        Ok(())
    }

    fn ingest(&self, flush: Flush<'_>) -> StorageResult<()> {
        flush.deleted.iter().for_each(|(from, to)| self.delete_range(from, to));
        (flush.entries)(&mut |key, value| {
            match value {
                Some(value) => self.entries.write().insert(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)),
                None => self.entries.write().remove(key),
            };
            Ok(())
        })
    }

    fn reclaim(&self, from: &[u8], to: &[u8]) -> StorageResult<()> {
        self.delete_range(from, to);
        Ok(())
    }

    fn checkpoint(&self, dir: &Path) -> StorageResult<()> {
        let entries = self.entries.read().clone();
        self.disk.create_dir(dir)?;
        FORMAT.publish(&*self.disk, &dir.join(FILE_NAME), &entries)
    }
}

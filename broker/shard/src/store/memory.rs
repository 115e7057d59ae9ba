//! A state store in memory, whose checkpoints go through the disk that it is given.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::StorageResult;
use logmill_log::disk::Disk;
use logmill_log::framing::Format;
use parking_lot::RwLock;

use super::{Direction, StateStore, StateStores, Visitor, Write};

const FORMAT: Format = Format::new(b"LGMLMEM\n", 1);
const FILE_NAME: &str = "entries";

pub struct MemoryStores(pub Arc<dyn Disk>);

impl StateStores for MemoryStores {
    fn open(&self, dir: &Path) -> StorageResult<Arc<dyn StateStore>> {
        let entries = RwLock::new(FORMAT.load(&*self.0, &dir.join(FILE_NAME))?.unwrap_or_default());
        Ok(Arc::new(MemoryStore { disk: self.0.clone(), dir: dir.to_owned(), entries }))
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

impl StateStore for MemoryStore {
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

    fn write(&self, writes: Vec<Write>) -> StorageResult<()> {
        let mut entries = self.entries.write();
        for write in writes {
            match write {
                Write::Put(key, value) => drop(entries.insert(key.into(), value)),
                Write::Delete(key) => drop(entries.remove(&key[..])),
                Write::DeleteRange(from, to) => entries.retain(|key, _| *key < from || *key >= to),
            }
        }
        Ok(())
    }

    fn checkpoint(&self, dir: &Path) -> StorageResult<()> {
        let entries = self.entries.read().clone();
        self.disk.create_dir(dir)?;
        FORMAT.publish(&*self.disk, &dir.join(FILE_NAME), &entries)
    }
}

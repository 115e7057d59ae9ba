//! A disk in memory that can lose power, fail a sync, fill up and flip a bit.

mod state;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use self::state::{Node, State};
use super::{Disk, File, ends_early};
use crate::{StorageError, StorageResult};

/// A fault to inject. Changes and syncs are counted from 0, starting when the fault is planned.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// This change fails, and so does all that follows. A sync counts as a change.
    PowerCut { at_change: u64 },
    /// This file sync fails. As on Linux, the unwritten sectors then count as clean, so the next sync skips them.
    FailedSync { at_sync: u64 },
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn plan(&self, fault: Fault) {
        self.0.lock().fault = Some(fault);
    }

    /// Whether the planned fault has happened.
    pub fn has_faulted(&self) -> bool {
        self.0.lock().has_faulted
    }

    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = bytes;
    }

    /// Cuts the power, and returns the disk as it is found afterwards: all that was synced, and a subset of the
    /// other sectors and directory changes, chosen by `seed`.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut state = self.0.lock();
        state.powered = false;
        Self(Arc::new(Mutex::new(state.survivors(seed))))
    }

    /// Simulates a process crash, and returns the disk as the next process finds it, with the page cache intact.
    pub fn after_process_crash(&self) -> Self {
        let mut state = self.0.lock();
        let next = State { powered: true, fault: None, has_faulted: false, lock: Weak::new(), ..state.clone() };
        state.powered = false;
        Self(Arc::new(Mutex::new(next)))
    }

    /// A copy that shares nothing with this disk.
    pub fn duplicate(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// Each file, with its size.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let state = self.0.lock();
        let size = |path: &PathBuf| Some(state.inodes[state.inode(path).ok()?].cached.len() as u64);
        state.names.keys().filter_map(|path| Some((path.clone(), size(path)?))).collect()
    }

    /// # Panics
    /// If the file has no such bit.
    pub fn flip_bit(&self, path: &Path, bit: u64) {
        let mut state = self.0.lock();
        let inode = state.inode(path).expect("the file exists");
        let inode = &mut state.inodes[inode];
        let (byte, mask) = ((bit / 8) as usize, 1 << (bit % 8));
        inode.cached[byte] ^= mask;
        inode.durable.get_mut(byte).into_iter().for_each(|byte| *byte ^= mask);
    }

    fn reading<T>(&self, path: &Path, read: impl FnOnce(&mut State) -> io::Result<T>) -> StorageResult<T> {
        self.powered().and_then(|mut state| read(&mut state)).map_err(|cause| StorageError::read(path, cause))
    }

    fn changing<T>(&self, path: &Path, change: impl FnOnce(&mut State) -> io::Result<T>) -> StorageResult<T> {
        let changed = self.powered().and_then(|mut state| {
            state.count_change()?;
            change(&mut state)
        });
        changed.map_err(|cause| StorageError::io("change", path, cause))
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, State>> {
        Some(self.0.lock()).filter(|state| state.powered).ok_or_else(state::no_power)
    }

    fn file(&self, path: &Path, inode: usize) -> Arc<dyn File> {
        Arc::new(SimulatedFile { disk: self.clone(), path: path.to_owned(), inode })
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, path: &Path) -> StorageResult<Arc<dyn File>> {
        Ok(self.file(path, self.changing(path, |state| state.create(path))?))
    }

    fn open(&self, path: &Path) -> StorageResult<Arc<dyn File>> {
        Ok(self.file(path, self.reading(path, |state| state.inode(path))?))
    }

    fn map(&self, path: &Path) -> StorageResult<Bytes> {
        self.read(path).map(Bytes::from)
    }

    fn list(&self, dir: &Path) -> StorageResult<Vec<String>> {
        self.reading(dir, |state| {
            state.require_dir(dir)?;
            let inside = state::within(&state.names, dir).into_iter().filter(|path| path.parent() == Some(dir));
            Ok(inside.filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect())
        })
    }

    fn create_dir(&self, dir: &Path) -> StorageResult<()> {
        self.changing(dir, |state| if state.require_dir(dir).is_ok() { Ok(()) } else { state.link(dir, Node::Dir) })
    }

    fn rename(&self, from: &Path, to: &Path) -> StorageResult<()> {
        self.changing(from, |state| state.rename(from, to))
    }

    fn hard_link(&self, from: &Path, to: &Path) -> StorageResult<()> {
        self.changing(from, |state| state.link(to, Node::File(state.inode(from)?)))
    }

    fn remove(&self, path: &Path) -> StorageResult<()> {
        self.changing(path, |state| {
            state.remove(path);
            Ok(())
        })
    }

    fn sync_dir(&self, dir: &Path) -> StorageResult<()> {
        self.changing(dir, |state| state.sync_dir(dir))
    }

    fn available_bytes(&self, dir: &Path) -> StorageResult<u64> {
        self.reading(dir, |state| Ok(state.available_bytes()))
    }

    fn lock(&self, path: &Path) -> StorageResult<Option<Box<dyn Send + Sync>>> {
        self.reading(path, |state| {
            Ok((state.lock.strong_count() == 0).then(|| {
                let guard = Arc::new(());
                state.lock = Arc::downgrade(&guard);
                Box::new(guard) as Box<dyn Send + Sync>
            }))
        })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    path: PathBuf,
    inode: usize,
}

impl File for SimulatedFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> StorageResult<u64> {
        self.disk.reading(&self.path, |state| Ok(state.inodes[self.inode].cached.len() as u64))
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> StorageResult<()> {
        let range = position as usize..position as usize + buffer.len();
        let found = self.disk.reading(&self.path, |state| {
            Ok(state.inodes[self.inode].cached.get(range).map(|bytes| buffer.copy_from_slice(bytes)))
        })?;
        found.ok_or_else(|| ends_early(&self.path, position))
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> StorageResult<()> {
        self.disk.changing(&self.path, |state| state.write(self.inode, bytes, position as usize))
    }

    fn truncate(&self, size: u64) -> StorageResult<()> {
        self.disk.changing(&self.path, |state| {
            state.inodes[self.inode].cached.resize(size as usize, 0);
            Ok(())
        })
    }

    fn sync(&self) -> StorageResult<()> {
        self.disk.changing(&self.path, |state| state.sync(self.inode))
    }
}

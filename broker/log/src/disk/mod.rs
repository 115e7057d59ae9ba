//! The file system interface, with a real and a simulated implementation.
//!
//! A file's contents are durable after [`File::sync`], and its name after [`Disk::sync_dir`] on its folder. Until then
//! a power cut may keep any part of either.

mod direct;
mod os;
mod simulated;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub use os::OsDisk;
pub use simulated::{Fault, SimulatedDisk};

use crate::{StorageError, StorageResult};

pub trait File: Send + Sync {
    fn path(&self) -> &Path;
    fn size(&self) -> StorageResult<u64>;
    /// Fills `buffer`, or fails.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> StorageResult<()>;
    fn write_at(&self, bytes: &[u8], position: u64) -> StorageResult<()>;
    fn truncate(&self, size: u64) -> StorageResult<()>;
    fn sync(&self) -> StorageResult<()>;

    fn read_range(&self, range: Range<u64>) -> StorageResult<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    /// Like `read_range`, but a long read bypasses the page cache where that is possible.
    fn read_uncached(&self, range: Range<u64>) -> StorageResult<Bytes> {
        self.read_range(range).map(Bytes::from)
    }

    /// Writes the pieces one after another. Long writes bypass the page cache where that is possible, since filling it
    /// costs far more CPU than the write itself. Like any write, this one is durable only after a sync.
    fn write_uncached(&self, pieces: &[&[u8]], position: u64) -> StorageResult<()> {
        self.write_at(&pieces.concat(), position)
    }

    /// Gives `take` the first `length` bytes, a piece at a time, each with its position.
    fn read_pieces(&self, length: u64, take: &mut dyn FnMut(u64, &[u8]) -> StorageResult<()>) -> StorageResult<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        let mut starts = (0..length).step_by(PIECE_BYTES as usize);
        starts.try_for_each(|start| take(start, &self.read_range(start..length.min(start + PIECE_BYTES))?))
    }
}

pub trait Disk: Send + Sync {
    /// Opens an empty file, in place of any that is there.
    fn create(&self, path: &Path) -> StorageResult<Arc<dyn File>>;
    fn open(&self, path: &Path) -> StorageResult<Arc<dyn File>>;
    /// Maps a whole file into memory. The file must never change again.
    fn map(&self, path: &Path) -> StorageResult<Bytes>;
    /// The names in a folder, sorted.
    fn list(&self, dir: &Path) -> StorageResult<Vec<String>>;
    /// Creates a folder, unless it already exists.
    fn create_dir(&self, dir: &Path) -> StorageResult<()>;
    /// Renames a file within one folder.
    fn rename(&self, from: &Path, to: &Path) -> StorageResult<()>;
    fn hard_link(&self, from: &Path, to: &Path) -> StorageResult<()>;
    /// Removes a file, or a folder with all that is in it. Does nothing if it is not there.
    fn remove(&self, path: &Path) -> StorageResult<()>;
    fn sync_dir(&self, dir: &Path) -> StorageResult<()>;
    fn available_bytes(&self, dir: &Path) -> StorageResult<u64>;
    /// Whether there are enough file descriptors to keep optional files open.
    fn can_spare_files(&self) -> bool {
        true
    }

    /// Locks out other processes until the result is dropped. Returns `None` if another process holds the lock.
    fn lock(&self, path: &Path) -> StorageResult<Option<Box<dyn Send + Sync>>>;

    fn read(&self, path: &Path) -> StorageResult<Vec<u8>> {
        let file = self.open(path)?;
        file.read_range(0..file.size()?)
    }

    fn sync_parent(&self, path: &Path) -> StorageResult<()> {
        self.sync_dir(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))
    }

    /// Creates `dir` and its missing parents so that they survive a power cut.
    fn ensure_dir(&self, dir: &Path) -> StorageResult<()> {
        match (self.create_dir(dir), dir.parent()) {
            (Err(error), Some(parent)) if error.is_not_found() => {
                self.ensure_dir(parent)?;
                self.create_dir(dir)?;
            }
            (outcome, _) => outcome?,
        }
        self.sync_parent(dir)
    }
}

fn ends_early(path: &Path, position: u64) -> StorageError {
    StorageError::damaged(path, position, "the file ends before the data that should be there")
}

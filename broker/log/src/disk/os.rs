//! The operating system's files.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::process::{Resource, getrlimit};

use super::{Disk, File, direct, ends_early};
use crate::error::is_shortage;
use crate::{StorageError, StorageResult, latency};

/// How long an open waits for a free file descriptor. It waits because a failed write stops the node.
const SHORTAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// The number of open files. It is global because the limit applies to the whole process.
static OPEN_FILES: AtomicU64 = AtomicU64::new(0);

/// The real file system. Only the process's user can access the files and folders that it creates.
pub struct OsDisk;

struct OsFile {
    file: fs::File,
    path: PathBuf,
}

fn doing<T>(action: &'static str, path: &Path, result: io::Result<T>) -> StorageResult<T> {
    result.map_err(|cause| StorageError::io(action, path, cause))
}

fn unless(harmless: io::ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}

fn retry_on_shortage<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match open() {
            Err(error) if is_shortage(&error) && began.elapsed() < SHORTAGE_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(20));
            }
            opened => return opened,
        }
    }
}

fn open(path: &Path, fresh: bool) -> StorageResult<Arc<dyn File>> {
    let file = retry_on_shortage(|| {
        OpenOptions::new().read(true).write(true).create(fresh).truncate(fresh).mode(0o600).open(path)
    });
    let file = doing("open", path, file)?;
    OPEN_FILES.fetch_add(1, Ordering::Relaxed);
    Ok(Arc::new(OsFile { file, path: path.to_owned() }))
}

impl Drop for OsFile {
    fn drop(&mut self) {
        OPEN_FILES.fetch_sub(1, Ordering::Relaxed);
    }
}

impl File for OsFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> StorageResult<u64> {
        Ok(self.file.metadata().map_err(|cause| StorageError::read(&self.path, cause))?.len())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> StorageResult<()> {
        match self.file.read_exact_at(buffer, position) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(ends_early(&self.path, position)),
            other => other.map_err(|cause| StorageError::read(&self.path, cause)),
        }
    }

    /// Overrides the default to avoid filling the buffer with zeros first.
    fn read_range(&self, range: Range<u64>) -> StorageResult<Vec<u8>> {
        let length = (range.end - range.start) as usize;
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let position = range.start + bytes.len() as u64;
            match rustix::io::retry_on_intr(|| rustix::io::pread(&self.file, spare_capacity(&mut bytes), position)) {
                Ok(0) => return Err(ends_early(&self.path, range.start)),
                read => read.map_err(|cause| StorageError::read(&self.path, cause))?,
            };
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn read_uncached(&self, range: Range<u64>) -> StorageResult<Bytes> {
        // An ordinary read also gives any failure its proper error.
        direct::read(&self.file, range.clone()).map_or_else(|| self.read_range(range).map(Bytes::from), Ok)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> StorageResult<()> {
        doing("write", &self.path, self.file.write_all_at(bytes, position))
    }

    fn write_uncached(&self, pieces: &[&[u8]], position: u64) -> StorageResult<()> {
        doing("write", &self.path, direct::write(&self.file, pieces, position))
    }

    fn truncate(&self, size: u64) -> StorageResult<()> {
        doing("truncate", &self.path, self.file.set_len(size))
    }

    fn sync(&self) -> StorageResult<()> {
        let began = Instant::now();
        let synced = self.file.sync_data();
        latency::SYNCS.observe(began.elapsed().as_secs_f64());
        doing("sync", &self.path, synced)
    }
}

impl Disk for OsDisk {
    fn create(&self, path: &Path) -> StorageResult<Arc<dyn File>> {
        open(path, true)
    }

    fn open(&self, path: &Path) -> StorageResult<Arc<dyn File>> {
        open(path, false)
    }

    #[expect(unsafe_code)]
    fn map(&self, path: &Path) -> StorageResult<Bytes> {
        let file = doing("open", path, fs::File::open(path))?;
        // SAFETY: only sealed files are mapped. Nothing writes or shrinks one while the data directory is locked.
        let map = doing("map", path, unsafe { memmap2::Mmap::map(&file) })?;
        Ok(Bytes::from_owner(map))
    }

    fn list(&self, dir: &Path) -> StorageResult<Vec<String>> {
        let names = retry_on_shortage(|| fs::read_dir(dir)).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<io::Result<Vec<_>>>()
        });
        let mut names = doing("list", dir, names)?;
        names.sort();
        Ok(names)
    }

    fn create_dir(&self, dir: &Path) -> StorageResult<()> {
        doing("create", dir, unless(io::ErrorKind::AlreadyExists, fs::DirBuilder::new().mode(0o700).create(dir)))
    }

    fn rename(&self, from: &Path, to: &Path) -> StorageResult<()> {
        doing("rename", from, fs::rename(from, to))
    }

    fn hard_link(&self, from: &Path, to: &Path) -> StorageResult<()> {
        doing("link", from, fs::hard_link(from, to))
    }

    fn remove(&self, path: &Path) -> StorageResult<()> {
        let removed =
            if path.is_dir() { retry_on_shortage(|| fs::remove_dir_all(path)) } else { fs::remove_file(path) };
        doing("remove", path, unless(io::ErrorKind::NotFound, removed))
    }

    fn sync_dir(&self, dir: &Path) -> StorageResult<()> {
        doing("sync", dir, retry_on_shortage(|| fs::File::open(dir)).and_then(|dir| dir.sync_all()))
    }

    fn available_bytes(&self, dir: &Path) -> StorageResult<u64> {
        let stats = rustix::fs::statvfs(dir).map_err(|cause| StorageError::io("measure", dir, cause))?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn can_spare_files(&self) -> bool {
        getrlimit(Resource::Nofile).current.is_none_or(|limit| OPEN_FILES.load(Ordering::Relaxed) < limit / 4)
    }

    fn lock(&self, path: &Path) -> StorageResult<Option<Box<dyn Send + Sync>>> {
        let file = doing("open", path, OpenOptions::new().append(true).create(true).mode(0o600).open(path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(StorageError::io("lock", path, cause)),
        }
    }
}

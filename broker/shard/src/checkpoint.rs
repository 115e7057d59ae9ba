//! A shard's one recovery point.
//!
//! A checkpoint is a copy of the state store, and a manifest that names it. The manifest is published only once the
//! segments that the copy describes are synced. Recovery returns to the manifest, and never opens the live store,
//! which may describe segments that were not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use logmill_log::disk::Disk;
use logmill_log::framing::Format;
use logmill_log::segments::{self, Extent};
use logmill_log::{StorageError, StorageResult};
use logmill_proto::PartitionId;
use serde::{Deserialize, Serialize};

use crate::store::StateStore;
use crate::{RaftState, ShardEnv, keys};

const MANIFEST_FORMAT: Format = Format { magic: *b"LGMLMAN\n", version: 1 };
const CHECKPOINT_PREFIX: &str = "checkpoint-";
const READ_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Counts checkpoints, from 1, so that each has a new folder.
    number: u64,
    pub raft: RaftState,
    files: Vec<CheckpointFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct CheckpointFile {
    name: String,
    size: u64,
    checksum: u32,
}

impl CheckpointFile {
    fn inspect(disk: &dyn Disk, dir: &Path, name: &str) -> StorageResult<Self> {
        let file = disk.open(&dir.join(name))?;
        let (size, mut checksum) = (file.size()?, crc32fast::Hasher::new());
        for start in (0..size).step_by(READ_BYTES) {
            checksum.update(&file.read_range(start..size.min(start + READ_BYTES as u64))?);
        }
        Ok(Self { name: name.to_owned(), size, checksum: checksum.finalize() })
    }

    /// A table never changes, and checks itself block by block as it is read.
    fn is_table(&self) -> bool {
        self.name.ends_with(".sst")
    }

    fn verify(&self, disk: &dyn Disk, dir: &Path) -> StorageResult<()> {
        if Self::inspect(disk, dir, &self.name)? == *self {
            return Ok(());
        }
        Err(StorageError::damaged(&dir.join(&self.name), 0, "its size or checksum is not the one in the manifest"))
    }
}

/// The layout of a shard's folder.
pub(crate) struct Folder {
    dir: PathBuf,
    pub live: PathBuf,
    pub segments: PathBuf,
    manifest: PathBuf,
}

impl Folder {
    pub fn new(dir: &Path) -> Self {
        let [live, segments, manifest] = ["live", "segments", "manifest"].map(|name| dir.join(name));
        Self { dir: dir.to_owned(), live, segments, manifest }
    }

    fn checkpoint(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{CHECKPOINT_PREFIX}{number}"))
    }

    /// Reads the manifest, and makes the live folder a copy of its checkpoint. The log must go on from there, so it
    /// is an error if entries after the checkpoint have been `purged`. Nothing is removed before both are known good.
    pub fn restore(&self, disk: &dyn Disk, purged: Option<u64>) -> StorageResult<Manifest> {
        // This also syncs the folder, in which a process may have died just after renaming the manifest.
        disk.ensure_dir(&self.segments)?;
        let manifest: Manifest = MANIFEST_FORMAT.load(disk, &self.manifest)?.unwrap_or_default();
        if manifest.raft.applied.map(|position| position.index) < purged {
            let what = "it is missing, or older than the entries that the write-ahead log has dropped";
            return Err(StorageError::damaged(&self.manifest, 0, what));
        }
        let source = self.checkpoint(manifest.number);
        // Reading the tables too would make a start as slow as the state is large.
        for file in &manifest.files {
            if !file.is_table() || disk.open(&source.join(&file.name))?.size()? != file.size {
                file.verify(disk, &source)?;
            }
        }

        self.remove_other_checkpoints(disk, manifest.number)?;
        disk.remove(&self.live)?;
        disk.create_dir(&self.live)?;
        for file in &manifest.files {
            let (from, to) = (source.join(&file.name), self.live.join(&file.name));
            match file.is_table() {
                true => disk.hard_link(&from, &to)?,
                false => disk.create(&to)?.write_at(&disk.read(&from)?, 0)?,
            }
        }
        Ok(manifest)
    }

    /// The damaged file behind a fault of the store, if there is one. RocksDB's own errors sometimes name another.
    pub fn find_damage(&self, disk: &dyn Disk, manifest: &Manifest) -> Option<StorageError> {
        manifest.files.iter().find_map(|file| file.verify(disk, &self.checkpoint(manifest.number)).err())
    }

    /// Removes the segments that the checkpoint does not name. Either their deletion is in it, or they were started
    /// after it, and replaying the log will write them again.
    pub fn remove_unnamed_segments(&self, disk: &dyn Disk, store: &dyn StateStore) -> StorageResult<()> {
        let extents = store.load_all::<(PartitionId, Extent)>(keys::EXTENTS)?;
        let named: BTreeSet<_> = extents.iter().flat_map(|(id, e)| segments::file_names(*id, e.base_offset)).collect();
        let found = disk.list(&self.segments)?;
        found.iter().filter(|name| !named.contains(*name)).try_for_each(|name| disk.remove(&self.segments.join(name)))
    }

    /// Takes the checkpoint after `last`. `sync_segments` must cover every append up to the copy.
    pub fn take(
        &self,
        env: &ShardEnv,
        store: &dyn StateStore,
        last: &Manifest,
        sync_segments: impl FnOnce() -> StorageResult<()>,
    ) -> StorageResult<Manifest> {
        let (disk, number) = (&*env.disk, last.number + 1);
        let dir = self.checkpoint(number);
        store.checkpoint(&dir)?;
        let files = disk.list(&dir)?.into_iter().map(|name| {
            let unchanged = last.files.iter().find(|file| file.is_table() && file.name == name);
            unchanged.cloned().map_or_else(|| CheckpointFile::inspect(disk, &dir, &name), Ok)
        });
        let files = files.collect::<StorageResult<_>>()?;
        let manifest = Manifest { number, files, raft: RaftState::load(&*env.stores.open_read_only(&dir)?)? };

        sync_segments()?;
        [&self.segments, &dir, &self.dir].into_iter().try_for_each(|dir| disk.sync_dir(dir))?;
        MANIFEST_FORMAT.publish(disk, &self.manifest, &manifest)?;
        self.remove_other_checkpoints(disk, number)?;
        Ok(manifest)
    }

    fn remove_other_checkpoints(&self, disk: &dyn Disk, keep: u64) -> StorageResult<()> {
        let checkpoints = disk.list(&self.dir)?.into_iter().filter(|name| name.starts_with(CHECKPOINT_PREFIX));
        let others = checkpoints.map(|name| self.dir.join(name)).filter(|dir| *dir != self.checkpoint(keep));
        others.into_iter().try_for_each(|dir| disk.remove(&dir))
    }
}

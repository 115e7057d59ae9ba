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
    /// `None` for a table file, which never changes and checks itself block by block.
    checksum: Option<u32>,
}

impl CheckpointFile {
    fn inspect(disk: &dyn Disk, dir: &Path, name: &str) -> StorageResult<Self> {
        let file = disk.open(&dir.join(name))?;
        let size = file.size()?;
        let checksum = if name.ends_with(".sst") { None } else { Some(crc32fast::hash(&file.read_range(0..size)?)) };
        Ok(Self { name: name.to_owned(), size, checksum })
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
        disk.ensure_dir(&self.segments)?;
        let manifest: Manifest = MANIFEST_FORMAT.load(disk, &self.manifest)?.unwrap_or_default();
        if manifest.raft.applied.map(|position| position.index) < purged {
            let what = "it is missing, or older than the entries that the write-ahead log has dropped";
            return Err(StorageError::damaged(&self.manifest, 0, what));
        }
        let source = self.checkpoint(manifest.number);
        for file in &manifest.files {
            if CheckpointFile::inspect(disk, &source, &file.name)? != *file {
                let what = "its size or checksum is not the one in the manifest";
                return Err(StorageError::damaged(&source.join(&file.name), 0, what));
            }
        }

        self.remove_other_checkpoints(disk, manifest.number)?;
        disk.remove(&self.live)?;
        disk.create_dir(&self.live)?;
        for file in &manifest.files {
            let (from, to) = (source.join(&file.name), self.live.join(&file.name));
            match file.checksum {
                None => disk.hard_link(&from, &to)?,
                Some(_) => disk.create(&to)?.write_at(&disk.read(&from)?, 0)?,
            }
        }
        Ok(manifest)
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
        let files = disk.list(&dir)?.into_iter().map(|name| CheckpointFile::inspect(disk, &dir, &name));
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

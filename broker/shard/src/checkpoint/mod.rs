//! Checkpoints, which are a shard's only recovery point.
//!
//! A checkpoint is a copy of the state store, and a manifest that names it. The manifest is published only once the
//! segments that the copy describes are synced. Recovery starts from the manifest. It never opens the live store, which
//! may describe segments that were not synced.

pub(crate) mod parts;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use logmill_log::disk::{Disk, File};
use logmill_log::framing::Format;
use logmill_log::{StorageError, StorageResult};
use serde::{Deserialize, Serialize};

use crate::model::load_segments;
use crate::store::StateStore;
use crate::{Part, RaftState, ShardEnv, Snapshot};

const MANIFEST_FORMAT: Format = Format::new(b"LGMLMAN\n", 1);
const CHECKPOINT_PREFIX: &str = "checkpoint-";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Manifest {
    /// Counts checkpoints, from 1, so that each has a new folder.
    number: u64,
    raft: RaftState,
    files: Vec<StateFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateFile {
    pub(crate) name: String,
    pub(crate) size: u64,
    checksum: u32,
}

impl StateFile {
    fn inspect(disk: &dyn Disk, dir: &Path, name: &str) -> StorageResult<Self> {
        let file = disk.open(&dir.join(name))?;
        let (size, mut checksum) = (file.size()?, crc32fast::Hasher::new());
        file.read_pieces(size, &mut |_, piece| {
            checksum.update(piece);
            Ok(())
        })?;
        Ok(Self { name: name.to_owned(), size, checksum: checksum.finalize() })
    }

    /// A sorted table or a blob file never changes, and RocksDB verifies its checksums as it reads.
    fn is_immutable(&self) -> bool {
        self.name.ends_with(".sst") || self.name.ends_with(".blob")
    }

    pub(crate) fn verify(&self, disk: &dyn Disk, dir: &Path) -> StorageResult<()> {
        if Self::inspect(disk, dir, &self.name)? == *self {
            return Ok(());
        }
        Err(StorageError::damaged(&dir.join(&self.name), 0, "its size or checksum is not the one in the manifest"))
    }
}

pub struct Checkpoint {
    manifest: Manifest,
    pub(crate) folder: Arc<Folder>,
}

impl Checkpoint {
    pub fn raft(&self) -> &RaftState {
        &self.manifest.raft
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.folder.checkpoint(self.manifest.number)
    }

    pub(crate) fn files(&self) -> &[StateFile] {
        &self.manifest.files
    }

    /// Looks for a damaged file after a store error. RocksDB's own errors sometimes name the wrong file.
    pub(crate) fn find_damage(&self) -> Option<StorageError> {
        self.files().iter().find_map(|file| file.verify(&*self.folder.env.disk, &self.dir()).err())
    }

    /// Makes this checkpoint the recovery point. The segments that it describes must have been synced.
    pub(crate) fn publish(self) -> StorageResult<Self> {
        let (folder, disk) = (&self.folder, &*self.folder.env.disk);
        [&folder.segments, &self.dir(), &folder.dir].into_iter().try_for_each(|dir| disk.sync_dir(dir))?;
        MANIFEST_FORMAT.publish(disk, &folder.manifest, &self.manifest)?;
        Ok(self)
    }
}

/// The layout of a shard's folder.
pub(crate) struct Folder {
    pub env: ShardEnv,
    dir: PathBuf,
    pub live: PathBuf,
    pub segments: PathBuf,
    /// Where an incoming snapshot is assembled. Its files outlive a broken transfer, so that the next can resume.
    pub incoming: PathBuf,
    manifest: PathBuf,
}

impl Folder {
    pub fn new(env: ShardEnv, dir: &Path) -> Self {
        let [live, segments, incoming, manifest] =
            ["live", "segments", "incoming", "manifest"].map(|name| dir.join(name));
        Self { env, dir: dir.to_owned(), live, segments, incoming, manifest }
    }

    fn checkpoint(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{CHECKPOINT_PREFIX}{number}"))
    }

    /// Reads the manifest, and makes the live folder a copy of its checkpoint. It fails if the log has `purged` entries
    /// after the checkpoint. Nothing is removed until the manifest and the checkpoint's files have been checked.
    pub fn restore(self: &Arc<Self>, purged: Option<u64>) -> StorageResult<Checkpoint> {
        let disk = &*self.env.disk;
        // This also syncs the folder, in which a process may have died just after renaming the manifest.
        disk.ensure_dir(&self.segments)?;
        let manifest: Manifest = MANIFEST_FORMAT.load(disk, &self.manifest)?.unwrap_or_default();
        if manifest.raft.applied.map(|position| position.index) < purged {
            let what = "it is missing, or older than the entries that the write-ahead log has dropped";
            return Err(StorageError::damaged(&self.manifest, 0, what));
        }
        let checkpoint = Checkpoint { manifest, folder: self.clone() };
        let source = checkpoint.dir();
        // Immutable files are checked only by size. Reading them would make startup time grow with the state.
        for file in checkpoint.files() {
            if !file.is_immutable() || disk.open(&source.join(&file.name))?.size()? != file.size {
                file.verify(disk, &source)?;
            }
        }

        self.remove_checkpoints_but(&[&checkpoint])?;
        disk.remove(&self.live)?;
        disk.create_dir(&self.live)?;
        for file in checkpoint.files() {
            let (from, to) = (source.join(&file.name), self.live.join(&file.name));
            match file.is_immutable() {
                true => disk.hard_link(&from, &to)?,
                false => disk.create(&to)?.write_at(&disk.read(&from)?, 0)?,
            }
        }
        Ok(checkpoint)
    }

    /// Removes the segments that the checkpoint does not name. Either their deletion is in it, or they were started
    /// after it, and replaying the log will write them again.
    pub fn remove_unnamed_segments(&self, store: &dyn StateStore) -> StorageResult<()> {
        let disk = &*self.env.disk;
        let named: BTreeSet<_> = load_segments(store)?.iter().flat_map(|segment| segment.file_names()).collect();
        let found = disk.list(&self.segments)?;
        found.iter().filter(|name| !named.contains(*name)).try_for_each(|name| disk.remove(&self.segments.join(name)))
    }

    /// Copies the store into a new, unpublished checkpoint that follows `last`.
    pub fn copy_state(self: &Arc<Self>, store: &dyn StateStore, last: &Checkpoint) -> StorageResult<Checkpoint> {
        let (disk, number) = (&*self.env.disk, last.manifest.number + 1);
        let dir = self.checkpoint(number);
        store.checkpoint(&dir)?;
        let files = disk.list(&dir)?.into_iter().map(|name| {
            let unchanged = last.files().iter().find(|file| file.is_immutable() && file.name == name);
            unchanged.cloned().map_or_else(|| StateFile::inspect(disk, &dir, &name), Ok)
        });
        let files = files.collect::<StorageResult<_>>()?;
        let manifest = Manifest { number, files, raft: RaftState::load(&*self.env.stores.open_read_only(&dir)?)? };
        Ok(Checkpoint { manifest, folder: self.clone() })
    }

    /// Syncs a snapshot file. A received file is removed if that fails, or the next transfer would take it as intact.
    pub fn sync_part(&self, file: &dyn File, path: &Path) -> StorageResult<()> {
        let synced = file.sync();
        if synced.is_err() && path.starts_with(&self.incoming) {
            let _ = self.env.disk.remove(path);
        }
        synced
    }

    /// Makes a snapshot the checkpoint after `last`. Every replica writes the same bytes, so a replaced segment is a
    /// prefix of the new one. `last` therefore stays valid until the new manifest is published.
    pub fn adopt(self: &Arc<Self>, snapshot: &Snapshot, last: &Checkpoint) -> StorageResult<()> {
        let (disk, number, mut files) = (&*self.env.disk, last.manifest.number + 1, Vec::new());
        let (dir, draft) = (self.checkpoint(number), self.segments.join("draft"));
        disk.create_dir(&dir)?;
        for (part, source) in snapshot.contents.parts.iter().zip(&snapshot.paths) {
            self.sync_part(&*disk.open(source)?, source)?;
            let segment = self.segments.join(part.name());
            if let Part::State(file) = part {
                disk.hard_link(source, &dir.join(&file.name))?;
                files.push(file.clone());
            } else if *source != segment {
                disk.hard_link(source, &draft)?;
                disk.rename(&draft, &segment)?;
                // A rename leaves the draft in place if both names link to one file, as they can after a crash here.
                disk.remove(&draft)?;
            }
        }
        let manifest = Manifest { number, files, raft: snapshot.contents.raft.clone() };
        Checkpoint { manifest, folder: self.clone() }.publish().map(drop)
    }

    pub fn remove_checkpoints_but(&self, kept: &[&Checkpoint]) -> StorageResult<()> {
        let names = self.env.disk.list(&self.dir)?.into_iter().filter(|name| name.starts_with(CHECKPOINT_PREFIX));
        let others = names.map(|name| self.dir.join(name)).filter(|dir| kept.iter().all(|kept| kept.dir() != *dir));
        others.into_iter().try_for_each(|dir| self.env.disk.remove(&dir))
    }

    pub fn discard(&self, keep_segments: bool) -> StorageResult<()> {
        let disk = &*self.env.disk;
        let names =
            |dir| disk.list(dir).or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) });
        for name in names(&self.segments)?.iter().filter(|_| keep_segments) {
            disk.create_dir(&self.incoming)?;
            disk.remove(&self.incoming.join(name))?;
            disk.hard_link(&self.segments.join(name), &self.incoming.join(name))?;
        }
        let paths = names(&self.dir)?.into_iter().map(|name| self.dir.join(name));
        let unwanted: Vec<_> = paths.filter(|path| !keep_segments || *path != self.incoming).collect();
        unwanted.iter().try_for_each(|path| disk.remove(path))?;
        if unwanted.is_empty() { Ok(()) } else { disk.sync_dir(&self.dir) }
    }
}

//! A checkpoint as files that can be checked, sent to another replica, and received there.
//!
//! A receiver often has a prefix of a file already: from its own segments, from a replica that it replaces, or from a
//! broken transfer. That prefix is kept only if its hash matches the sender's.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use logmill_log::disk::File;
use logmill_log::{StorageError, StorageResult};

use crate::model::load_segments;
use crate::{Checkpoint, Contents, Part, Prefix, Shard, Snapshot};

impl Checkpoint {
    pub fn snapshot(self: Arc<Self>) -> StorageResult<Snapshot> {
        let mut parts: Vec<_> = self.files().iter().cloned().map(Part::State).collect();
        if !parts.is_empty() {
            let segments = self.folder.env.stores.open_read_only(&self.dir()).and_then(|store| load_segments(&*store));
            parts.extend(segments.map_err(|fault| self.find_damage().unwrap_or(fault))?.into_iter().flat_map(Part::of));
        }
        let paths = parts.iter().map(|part| self.path(part)).collect();
        Ok(Snapshot { contents: Contents { raft: self.raft().clone(), parts }, paths, _checkpoint: self })
    }

    fn path(&self, part: &Part) -> PathBuf {
        if let Part::State(_) = part { self.dir() } else { self.folder.segments.clone() }.join(part.name())
    }

    /// Checks every byte of a part. A segment's two files are checked together.
    pub fn verify(&self, part: &Part) -> StorageResult<()> {
        let disk = &*self.folder.env.disk;
        match part.segment() {
            Ok(segment) => segment.verify(disk, &self.folder.segments),
            Err(file) => file.verify(disk, &self.dir()),
        }
    }

    pub fn read(&self, part: &Part, range: Range<u64>) -> StorageResult<Vec<u8>> {
        self.folder.env.disk.open(&self.path(part))?.read_range(range)
    }
}

impl Shard {
    /// Verifies a part of an earlier checkpoint, unless the shard has since removed it.
    pub fn verify_if_present(&self, part: &Part) -> StorageResult<()> {
        let checkpoint = self.last_checkpoint();
        let is_present = || match part.segment() {
            Ok(segment) => self.partition(segment.partition).is_some_and(|partition| partition.log.has(&segment)),
            Err(file) => checkpoint.files().contains(file),
        };
        let is_current = || Arc::ptr_eq(&checkpoint, &self.last_checkpoint());
        match is_present().then(|| checkpoint.verify(part)) {
            // A missing file is no error if a snapshot install or a newer checkpoint has removed it meanwhile.
            Some(Err(error)) if !error.is_not_found() || is_current() && is_present() => Err(error),
            _ => Ok(()),
        }
    }

    /// Frees what was kept for a transfer that is no longer needed.
    pub fn remove_incoming(&self) -> StorageResult<()> {
        self.folder.env.disk.remove(&self.folder.incoming)
    }

    /// Hashes the first `length` bytes of a part of one of this shard's checkpoints.
    pub fn prefix(&self, checkpoint: &Checkpoint, part: &Part, length: u64) -> StorageResult<Prefix> {
        self.hash(&checkpoint.path(part), length)
    }

    fn hash(&self, path: &Path, length: u64) -> StorageResult<Prefix> {
        if let Some(known) = self.hashes.lock().get(path).filter(|known| known.length == length) {
            return Ok(*known);
        }
        let mut hasher = blake3::Hasher::new();
        self.folder.env.disk.open(path)?.read_pieces(length, &mut |_, piece| {
            hasher.update(piece);
            Ok(())
        })?;
        let prefix = Prefix { length, hash: hasher.finalize().into() };
        if path.starts_with(&self.folder.segments) {
            self.hashes.lock().insert(path.to_owned(), prefix);
        }
        Ok(prefix)
    }
}

/// Assembles an incoming snapshot, part by part. A shard may have only one receiver at a time.
pub struct Receiver {
    shard: Arc<Shard>,
    contents: Contents,
    own: Arc<Checkpoint>,
    paths: Vec<PathBuf>,
    /// The file that may hold the start of the next part.
    candidate: Option<PathBuf>,
    /// The file that is being written, and the number of bytes written so far.
    open: Option<(Arc<dyn File>, u64)>,
}

impl Receiver {
    pub fn new(shard: Arc<Shard>, contents: Contents) -> StorageResult<Self> {
        shard.folder.env.disk.create_dir(&shard.folder.incoming)?;
        Ok(Self { own: shard.last_checkpoint(), shard, contents, paths: Vec::new(), candidate: None, open: None })
    }

    fn part(&self) -> &Part {
        &self.contents.parts[self.paths.len()]
    }

    fn staged(&self) -> PathBuf {
        self.shard.folder.incoming.join(self.part().name())
    }

    /// Whether the current part needs more bytes.
    pub fn is_writing(&self) -> bool {
        self.open.is_some()
    }

    /// Returns the longest prefix of the next part that this node already has.
    pub fn find_start(&mut self) -> StorageResult<Option<Prefix>> {
        let (disk, size) = (&*self.shard.folder.env.disk, self.part().size());
        let measure = |path: PathBuf| Some((disk.open(&path).ok()?.size().ok()?.min(size), path));
        let candidates = [self.staged(), self.own.path(self.part())].into_iter().filter_map(measure);
        let longest = candidates.max_by_key(|(length, _)| *length).filter(|(length, _)| *length > 0);
        self.candidate = longest.as_ref().map(|(_, path)| path.clone());
        longest.map(|(length, path)| self.shard.hash(&path, length)).transpose()
    }

    /// Begins the next part, with the first `kept` bytes of what [`Receiver::find_start`] found.
    pub fn begin(&mut self, kept: u64) -> StorageResult<()> {
        let (disk, staged) = (self.shard.folder.env.disk.clone(), self.staged());
        let start = self.candidate.take().filter(|_| kept > 0).map(|path| disk.open(&path)).transpose()?;
        match start {
            Some(start) if kept == self.part().size() && kept == start.size()? => {
                self.paths.push(start.path().to_owned());
                return Ok(());
            }
            // A crash during an install can leave this file linked into a checkpoint, so it is never written again.
            start => {
                let draft = self.shard.folder.incoming.join(".draft");
                disk.remove(&draft)?;
                let file = disk.create(&draft)?;
                start
                    .iter()
                    .try_for_each(|start| start.read_pieces(kept, &mut |at, piece| file.write_at(piece, at)))?;
                disk.rename(&draft, &staged)?;
                self.open = Some((file, if start.is_some() { kept } else { 0 }));
            }
        }
        self.write(&[])
    }

    pub fn write(&mut self, bytes: &[u8]) -> StorageResult<()> {
        let (size, staged) = (self.part().size(), self.staged());
        let open = self.open.take().filter(|(_, written)| written + bytes.len() as u64 <= size);
        let (file, written) = open.ok_or_else(|| StorageError::damaged(&staged, size, "too much of it was sent"))?;
        file.write_at(bytes, written)?;
        match written + bytes.len() as u64 {
            // Synced now, so that the install, which holds up the replica, has little left to write.
            written if written == size => {
                self.shard.folder.sync_part(&*file, &staged).map(|()| self.paths.push(staged))?
            }
            written => self.open = Some((file, written)),
        }
        Ok(())
    }

    pub fn finish(self) -> Snapshot {
        Snapshot { contents: self.contents, paths: self.paths, _checkpoint: self.own }
    }
}

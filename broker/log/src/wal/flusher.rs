//! The log's one writer: group commit, new files, and the reuse of old ones.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::frame::{Encoder, FileHeader};
use super::index::{Location, ShardLog};
use super::recovery::file_path;
use super::{Frame, LogFile, Submission, Wal, WalOptions};
use crate::disk::Disk;
use crate::{StorageError, StorageResult};

/// The frames of a group are written once this much of them has been copied, so that the buffer stays small.
const WRITE_BYTES: usize = 1 << 20;

/// After a group of up to this size, the caller of [`Flusher::flush`] may take on the work that waited for it.
const SMALL_GROUP_BYTES: u64 = 64 << 10;

/// A sync is twice as slow if the file grew. So under small commits a file is extended by 1/128 of its limit at once.
const GROWTH_DIVISOR: u64 = 128;

pub struct Flusher {
    wal: Arc<Wal>,
    files: Files,
    current: LogFile,
    encoder: Encoder,
    /// The current file has at least this length.
    length: u64,
}

/// Creates the log's files, and removes or recycles the old ones.
struct Files {
    disk: Arc<dyn Disk>,
    options: WalOptions,
    random: Box<dyn FnMut() -> u64 + Send>,
    spares: Vec<PathBuf>,
    newest: u64,
}

impl Flusher {
    /// Always starts a new file, since valid frames may follow a torn one in the old file and must never join the log.
    pub(super) fn start(
        wal: Arc<Wal>,
        disk: Arc<dyn Disk>,
        options: WalOptions,
        random: Box<dyn FnMut() -> u64 + Send>,
        previous_end: u64,
        spares: Vec<PathBuf>,
    ) -> StorageResult<Self> {
        let newest = wal.contents.lock().files.keys().next_back().copied().unwrap_or(0);
        let mut files = Files { disk, options, random, spares, newest };
        let (current, encoder) = files.start_next(&wal, previous_end)?;
        files.retire_unused(&wal)?;
        Ok(Self { wal, files, current, encoder, length: 0 })
    }

    /// Resolves once there is something to flush, or to false once the log has stopped.
    pub fn poll_wait(&self, context: &Context<'_>) -> Poll<bool> {
        let mut queue = self.wal.queue.lock();
        if queue.submissions.is_empty() && queue.stopped.is_none() {
            queue.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(queue.stopped.is_none())
    }

    /// Makes everything queued durable. An error stops the log for good, since a later sync could miss lost pages.
    ///
    /// The submitters are told first. `on_busy` is called next if the group was large or has failed, or if files must
    /// be extended, started or retired before this returns.
    pub fn flush(&mut self, on_busy: impl FnOnce()) -> StorageResult<()> {
        let mut group = self.wal.queue.lock().take();
        let purges =
            group.iter().flat_map(|s| &s.frames).any(|frame| matches!(frame, Frame::Purge { .. } | Frame::Reset));
        let (start, written) = (self.encoder.position(), self.write(&mut group));
        group.into_iter().for_each(|submission| (submission.done)(written.clone()));
        let group_bytes = self.encoder.position() - start;
        let has_upkeep = self.must_grow(group_bytes) || purges || self.must_tidy();
        if group_bytes > SMALL_GROUP_BYTES || written.is_err() || has_upkeep {
            on_busy();
        }
        let grown = written.and_then(|()| self.grow_ahead(group_bytes));
        grown.and_then(|()| self.tidy(purges)).inspect_err(|error| self.wal.stop(error.clone()))
    }

    fn write(&mut self, group: &mut [Submission]) -> StorageResult<()> {
        let (file, encoder, mut placed) = (&*self.current.file, &mut self.encoder, Vec::new());
        for submission in group {
            for frame in submission.frames.drain(..) {
                if encoder.copied_bytes() >= WRITE_BYTES {
                    encoder.write_to(file)?;
                }
                let position = encoder.position();
                encoder.frame(submission.shard, &frame);
                let size = (encoder.position() - position) as u32;
                placed.push((submission.shard, frame, Location { file: self.files.newest, position, size }));
            }
        }
        encoder.write_to(file)?;
        file.sync()?;
        encoder.durable_mark();
        encoder.write_to(file)?;

        let mut contents = self.wal.contents.lock();
        for (shard, frame, location) in placed {
            if !contents.shards.entry(shard).or_default().record(frame, location) {
                return Err(StorageError::damaged(file.path(), location.position, "an entry is out of order"));
            }
        }
        Ok(())
    }

    fn must_grow(&self, group_bytes: u64) -> bool {
        let growth = self.files.options.file_bytes / GROWTH_DIVISOR;
        self.encoder.position() + group_bytes > self.length && group_bytes <= growth / 16
    }

    /// Extends the file with zeros. They are not a valid frame, so recovery treats them like a reused file's old bytes.
    fn grow_ahead(&mut self, group_bytes: u64) -> StorageResult<()> {
        let (growth, wanted) = (self.files.options.file_bytes / GROWTH_DIVISOR, self.encoder.position() + group_bytes);
        if !self.must_grow(group_bytes) {
            return Ok(());
        }
        self.length = self.current.file.size()?;
        if wanted > self.length {
            self.current.file.write_at(&vec![0; growth as usize], self.length)?;
            self.length += growth;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.encoder.position() >= self.files.options.file_bytes || self.is_abandoned()
    }

    fn is_abandoned(&self) -> bool {
        self.files.newest <= self.wal.queue.lock().last_abandoned
    }

    fn has_unwanted_spares(&self) -> bool {
        !self.files.spares.is_empty() && self.wal.queue.lock().frees_spares
    }

    fn must_tidy(&self) -> bool {
        self.is_full() || self.has_unwanted_spares()
    }

    fn tidy(&mut self, purged: bool) -> StorageResult<()> {
        let full = self.is_full();
        if self.is_abandoned() {
            self.files.remove_spares()?;
        }
        if full {
            // Sync first, because the next file's header declares this file durable up to and including its last mark.
            self.current.file.sync()?;
            (self.current, self.encoder) = self.files.start_next(&self.wal, self.encoder.position())?;
            self.length = 0;
        }
        if full || purged {
            self.files.retire_unused(&self.wal)?;
        }
        if self.has_unwanted_spares() {
            self.files.remove_spares()?;
        }
        Ok(())
    }
}

impl Files {
    fn remove_spares(&mut self) -> StorageResult<()> {
        std::mem::take(&mut self.spares).iter().try_for_each(|spare| self.disk.remove(spare))
    }

    /// Starts the next file. It is named only once its header is durable, so a bad header in a named file is damage.
    fn start_next(&mut self, wal: &Wal, previous_end: u64) -> StorageResult<(LogFile, Encoder)> {
        let header = FileHeader { number: self.newest + 1, salt: (self.random)(), previous_end };
        let mut encoder = Encoder::new(header.salt, 0);
        encoder.file_header(&header);
        for (shard, log) in &wal.contents.lock().shards {
            log.carried_over().for_each(|frame| encoder.frame(*shard, &frame));
        }
        encoder.durable_mark();

        let path = file_path(&wal.dir, header.number);
        let draft = match self.spares.pop() {
            Some(spare) => self.disk.open(&spare)?,
            None => self.disk.create(&path.with_extension("spare"))?,
        };
        encoder.write_to(&*draft)?;
        draft.sync()?;
        self.disk.rename(draft.path(), &path)?;
        self.disk.sync_dir(&wal.dir)?;

        let previous = wal.contents.lock().files.get(&self.newest).cloned();
        if let Some(LogFile { file, salt }) = previous {
            let mut ending = Encoder::new(salt, previous_end);
            ending.continued();
            ending.write_to(&*file)?;
        }

        let file = LogFile { file: self.disk.open(&path)?, salt: header.salt };
        self.newest = header.number;
        wal.contents.lock().files.insert(header.number, file.clone());
        Ok((file, encoder))
    }

    /// Retires unneeded files oldest first, with a sync after each, so that a crash leaves no gap in the numbers.
    fn retire_unused(&mut self, wal: &Wal) -> StorageResult<()> {
        let unused = {
            let mut contents = wal.contents.lock();
            let needed = contents.shards.values().filter_map(ShardLog::oldest_file).min().unwrap_or(self.newest);
            let kept = contents.files.split_off(&needed);
            std::mem::replace(&mut contents.files, kept)
        };
        for (number, LogFile { file, .. }) in unused {
            if self.spares.len() < self.options.spare_files && number > wal.queue.lock().last_abandoned {
                let spare = file.path().with_extension("spare");
                self.disk.rename(file.path(), &spare)?;
                self.spares.push(spare);
            } else {
                self.disk.remove(file.path())?;
            }
            self.disk.sync_dir(&wal.dir)?;
        }
        Ok(())
    }
}

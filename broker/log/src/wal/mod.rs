//! The write-ahead log. A node has one, shared by its shards, so one fsync commits them all.
//!
//! [`Wal::submit`] queues frames. [`Flusher::flush`] writes all that is queued, syncs once, and then reports to each
//! submitter. Entries and votes are opaque bytes to the log.
//!
//! After each sync the flusher writes a mark, which says that everything before it is durable. At recovery, a bad frame
//! with a mark after it is damage. One without is a torn write that was never acknowledged.

mod flusher;
mod frame;
mod index;
mod recovery;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
pub use flusher::Flusher;
pub use frame::Frame;
use logmill_types::ShardId;
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::index::ShardLog;
use crate::disk::{Disk, File};
use crate::{StorageError, StorageResult};

/// The number of threads that may wait in [`Wal::take_turn`].
pub const FLUSHING_THREADS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct WalOptions {
    /// A new file starts once the current one has reached this size.
    pub file_bytes: u64,
    /// How many emptied files wait to be reused. A sync is faster in a file that does not grow.
    pub spare_files: usize,
}

/// What a shard has in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardState {
    pub vote: Option<Bytes>,
    /// The index and the id of the last purged entry.
    pub purged: Option<(u64, Bytes)>,
    /// The indexes of the entries that are durable and not purged.
    pub entries: std::ops::Range<u64>,
}

type Done = Box<dyn FnOnce(StorageResult<()>) + Send>;

struct Submission {
    shard: ShardId,
    frames: Vec<Frame>,
    done: Done,
}

#[derive(Default)]
struct Queue {
    submissions: Vec<Submission>,
    /// The payload bytes of the entries in `submissions`.
    bytes: usize,
    /// The payload bytes of all entries submitted since the log was opened.
    total_bytes: u64,
    /// Whether emptied files are removed rather than kept for reuse.
    frees_spares: bool,
    /// The files up to this number take no more frames, and are never reused.
    last_abandoned: u64,
    /// Set once the log has stopped, to the error that later submissions receive.
    stopped: Option<StorageError>,
    /// Whether a thread has the turn to flush. It looks at the queue again before it gives the turn up.
    is_turn_taken: bool,
    /// Set while a flusher waits in `poll_wait` rather than on a thread of its own.
    waker: Option<Waker>,
}

impl Queue {
    fn take(&mut self) -> Vec<Submission> {
        self.bytes = 0;
        std::mem::take(&mut self.submissions)
    }
}

#[derive(Clone)]
struct LogFile {
    file: Arc<dyn File>,
    /// Seeds each frame's checksum, so that frames left from the file's last use are not valid.
    salt: u64,
}

#[derive(Default)]
struct Contents {
    shards: BTreeMap<ShardId, ShardLog>,
    files: BTreeMap<u64, LogFile>,
}

pub struct Wal {
    dir: PathBuf,
    queue: Mutex<Queue>,
    /// One for each of the threads that take turns at flushing. The first is preferred, since its caches are warm.
    submitted: [Condvar; FLUSHING_THREADS],
    contents: Mutex<Contents>,
}

impl Wal {
    /// Recovers the log in `dir`, or starts one. `random` must not repeat between calls or runs.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        options: WalOptions,
        random: Box<dyn FnMut() -> u64 + Send>,
    ) -> StorageResult<(Arc<Self>, Flusher)> {
        disk.ensure_dir(dir)?;
        let recovered = recovery::recover(&*disk, dir)?;
        let contents = Mutex::new(recovered.contents);
        let wal =
            Arc::new(Self { dir: dir.to_owned(), queue: Mutex::default(), submitted: Default::default(), contents });
        let flusher = Flusher::start(wal.clone(), disk, options, random, recovered.end, recovered.spares)?;
        Ok((wal, flusher))
    }

    /// Queues frames. `done` is called once they and all earlier frames are durable, or when the write fails.
    pub fn submit(&self, shard: ShardId, frames: Vec<Frame>, done: impl FnOnce(StorageResult<()>) + Send + 'static) {
        let mut queue = self.queue.lock();
        if let Some(reason) = queue.stopped.clone() {
            drop(queue);
            return done(Err(reason));
        }
        let size = |frame: &Frame| if let Frame::Entry { payload, .. } = frame { payload.size() } else { 0 };
        let bytes = frames.iter().map(size).sum::<usize>();
        (queue.bytes, queue.total_bytes) = (queue.bytes + bytes, queue.total_bytes + bytes as u64);
        queue.submissions.push(Submission { shard, frames, done: Box::new(done) });
        self.wake_flusher(queue);
    }

    /// Returns the entry bytes that are queued behind the current write.
    pub fn unwritten_bytes(&self) -> usize {
        self.queue.lock().bytes
    }

    pub fn submitted_bytes(&self) -> u64 {
        self.queue.lock().total_bytes
    }

    /// While `frees` is set, the log keeps no emptied file.
    pub fn free_spare_files(&self, frees: bool) {
        if !std::mem::replace(&mut self.queue.lock().frees_spares, frees) && frees {
            // An empty submission wakes the flusher, which removes the spare files.
            self.submit(ShardId::CATALOG, Vec::new(), drop);
        }
    }

    /// Has the log go on in a file that was never used, and reuse none of its present files. Returns their last number.
    pub fn start_blank_file(&self) -> u64 {
        let newest = self.contents.lock().files.keys().next_back().copied().unwrap_or(0);
        self.queue.lock().last_abandoned = newest;
        self.submit(ShardId::CATALOG, Vec::new(), drop);
        newest
    }

    pub fn oldest_file(&self) -> u64 {
        self.contents.lock().files.keys().next().copied().unwrap_or(0)
    }

    fn wake_flusher(&self, mut queue: MutexGuard<'_, Queue>) {
        let (waker, is_turn_taken) = (queue.waker.take(), queue.is_turn_taken);
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
        if !is_turn_taken {
            self.submitted.iter().any(Condvar::notify_one);
        }
    }

    /// Blocks until there is something to flush and no other thread is flushing. Returns false if the log has stopped.
    pub fn take_turn(&self, thread: usize) -> bool {
        let mut queue = self.queue.lock();
        let waits =
            |queue: &mut Queue| (queue.submissions.is_empty() || queue.is_turn_taken) && queue.stopped.is_none();
        self.submitted[thread].wait_while(&mut queue, waits);
        queue.is_turn_taken = true;
        queue.stopped.is_none()
    }

    /// Gives up the turn and returns true, unless there is more to flush.
    pub fn end_turn(&self) -> bool {
        let mut queue = self.queue.lock();
        queue.is_turn_taken = !queue.submissions.is_empty();
        !queue.is_turn_taken
    }

    /// Stops the log. Queued submissions and all later ones fail.
    pub fn close(&self) {
        self.stop(StorageError::io("write", &self.dir, std::io::Error::other("the log is closed")));
    }

    fn stop(&self, reason: StorageError) {
        let mut queue = self.queue.lock();
        let reason = queue.stopped.get_or_insert(reason).clone();
        let unwritten = queue.take();
        self.wake_flusher(queue);
        self.submitted.iter().for_each(|thread| _ = thread.notify_all());
        unwritten.into_iter().for_each(|submission| (submission.done)(Err(reason.clone())));
    }

    pub fn state(&self, shard: ShardId) -> ShardState {
        self.contents.lock().shards.get(&shard).map(ShardLog::state).unwrap_or_default()
    }

    /// A durable entry, or `None` if it is not in the log.
    pub fn read(&self, shard: ShardId, index: u64) -> StorageResult<Option<Bytes>> {
        let locate = || {
            let contents = self.contents.lock();
            let location = contents.shards.get(&shard)?.locate(index)?;
            Some((location, contents.files.get(&location.file)?.clone()))
        };
        let Some((location, LogFile { file, salt })) = locate() else { return Ok(None) };
        let bytes = Bytes::from(file.read_range(location.position..location.position + u64::from(location.size))?);
        match frame::decode(&bytes, salt, location.position) {
            Some(frame::Decoded { frame: Some(Frame::Entry { payload, .. }), .. }) => Ok(Some(payload.join())),
            // The entry was purged, and its file reused, during the read.
            _ if locate().is_none_or(|(now, _)| now.file != location.file) => Ok(None),
            _ => Err(StorageError::damaged(file.path(), location.position, "an entry's checksum does not match")),
        }
    }

    pub fn file_count(&self) -> usize {
        self.contents.lock().files.len()
    }

    /// The entry through which a shard must purge before the log can shrink to its newest `files` files.
    pub fn last_entry_beyond(&self, shard: ShardId, files: u64) -> Option<u64> {
        let contents = self.contents.lock();
        contents.shards.get(&shard)?.last_up_to(contents.files.keys().next_back()?.checked_sub(files)?)
    }
}

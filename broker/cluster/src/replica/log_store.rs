//! openraft's log storage for one group, on top of the shared write-ahead log.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures::{Stream, stream};
use logmill_log::StorageError;
use logmill_log::wal::{Frame, Wal};
use logmill_types::ShardId;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use crate::Lifecycle;
use crate::local::write_frames;
use crate::raft::{Entry, LogId, Types, Vote, stored};

/// Limits one read in bytes. openraft's own limit counts entries, which can be megabytes each.
const MAX_READ_BYTES: usize = 2 << 20;

/// Limits the cache of recent entries. A follower that applies more slowly than it receives rereads the log.
const MAX_RECENT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct LogStore {
    shard: ShardId,
    wal: Arc<Wal>,
    lifecycle: Lifecycle,
    recent: Arc<Mutex<Recent>>,
}

#[derive(Default)]
struct Recent {
    /// The entries that are not yet both durable and applied. With them, a replica that keeps up never reads its log.
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    /// A purge that may not be durable yet.
    purged: Option<LogId>,
}

impl Recent {
    fn keep(&mut self, kept: impl RangeBounds<u64>) {
        while let Some(first) = self.entries.first_entry().filter(|first| !kept.contains(first.key())) {
            self.bytes -= stored::size(&first.remove());
        }
        while let Some(last) = self.entries.last_entry().filter(|last| !kept.contains(last.key())) {
            self.bytes -= stored::size(&last.remove());
        }
    }
}

/// Stops the node with the original error. openraft would wrap the error and stop only one group.
fn fatal(lifecycle: &Lifecycle, error: StorageError) -> io::Error {
    lifecycle.fail(error.clone().into());
    io::Error::other(error)
}

impl LogStore {
    pub fn new(shard: ShardId, wal: Arc<Wal>, lifecycle: Lifecycle) -> Self {
        Self { shard, wal, lifecycle, recent: Arc::default() }
    }

    pub(super) fn forget_applied(&self, applied: u64) {
        let mut recent = self.recent.lock();
        recent.keep(self.wal.state(self.shard).entries.end.min(applied.saturating_add(1))..);
    }

    fn entry(&self, index: u64) -> io::Result<Option<Entry>> {
        if let Some(entry) = self.recent.lock().entries.get(&index) {
            return Ok(Some(entry.clone()));
        }
        let bytes = self.wal.read(self.shard, index).map_err(|error| fatal(&self.lifecycle, error))?;
        bytes.map(|bytes| stored::decode_entry(&bytes).map_err(io::Error::other)).transpose()
    }

    fn present(&self, wanted: impl RangeBounds<u64>) -> Range<u64> {
        let recent = self.recent.lock();
        let recent_end = recent.entries.last_key_value().map_or(0, |(index, _)| index + 1);
        let mut durable = self.wal.state(self.shard).entries;
        durable.start = durable.start.max(recent.purged.map_or(0, |id| id.index + 1));
        let start = match wanted.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match wanted.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        start.max(durable.start)..end.min(durable.end.max(recent_end))
    }

    fn entries(&self, wanted: impl RangeBounds<u64>) -> impl Iterator<Item = io::Result<Entry>> + Send + 'static {
        let store = self.clone();
        self.present(wanted).filter_map(move |index| store.entry(index).transpose())
    }

    async fn write(&self, frame: Frame) -> io::Result<()> {
        write_frames(&self.wal, self.shard, vec![frame]).await.map_err(|error| fatal(&self.lifecycle, error))
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries(range).collect()
    }

    /// Reads one entry at a time, so that replaying a long log takes no more memory than a short one.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::iter(self.entries(range))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        // Stop at the first missing entry, since a purge can overtake a follower.
        let (mut entries, mut bytes, mut indexes) = (Vec::new(), 0, start..end);
        while bytes < MAX_READ_BYTES
            && let Some(entry) = indexes.next().map(|index| self.entry(index)).transpose()?.flatten()
        {
            bytes += stored::size(&entry);
            entries.push(entry);
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.wal.state(self.shard).vote.map(|vote| stored::decode_vote(&vote).map_err(io::Error::other)).transpose()
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.wal.state(self.shard).purged.map(|(_, id)| stored::decode_log_id(&id));
        let last_purged_log_id = self.recent.lock().purged.or(purged.transpose().map_err(io::Error::other)?);
        let last = self.present(..).next_back().map(|index| self.entry(index)).transpose()?.flatten();
        Ok(LogState { last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id), last_purged_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(Frame::Vote(stored::encode_vote(vote))).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        if self.recent.lock().bytes > MAX_RECENT_BYTES {
            self.forget_applied(u64::MAX);
        }
        let frames = entries.into_iter().map(|entry| {
            let frame = Frame::Entry { index: entry.log_id.index, payload: stored::encode_entry(&entry) };
            let mut recent = self.recent.lock();
            recent.bytes += stored::size(&entry);
            recent.entries.insert(entry.log_id.index, entry);
            frame
        });
        let lifecycle = self.lifecycle.clone();
        self.wal.submit(self.shard, frames.collect(), move |outcome| {
            callback.io_completed(outcome.map_err(|error| fatal(&lifecycle, error)));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |id| id.index + 1);
        self.write(Frame::Truncate { from }).await?;
        self.recent.lock().keep(..from);
        Ok(())
    }

    /// Queues the purge without waiting for the disk, which would delay heartbeats. A failure stops the whole log.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let frame = Frame::Purge { through: through.index, id: stored::encode_log_id(&through) };
        self.wal.submit(self.shard, vec![frame], drop);
        let mut recent = self.recent.lock();
        recent.purged = Some(through);
        recent.keep(through.index + 1..);
        Ok(())
    }
}

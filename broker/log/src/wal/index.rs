//! Where each of a shard's entries lies in the log's files.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{Frame, ShardState};

#[derive(Clone, Copy, Debug)]
pub(super) struct Location {
    pub file: u64,
    pub position: u64,
    pub size: u32,
}

#[derive(Default)]
pub(super) struct ShardLog {
    vote: Option<Bytes>,
    purged: Option<(u64, Bytes)>,
    first_index: u64,
    entries: VecDeque<Location>,
}

impl ShardLog {
    /// Applies a frame to the index. Returns false for an entry that does not follow the last one.
    #[must_use]
    pub fn record(&mut self, frame: Frame, location: Location) -> bool {
        match frame {
            Frame::Entry { index, .. } => {
                if self.entries.is_empty() {
                    self.first_index = index;
                }
                if index != self.first_index + self.entries.len() as u64 {
                    return false;
                }
                self.entries.push_back(location);
            }
            Frame::Truncate { from } => {
                self.entries.truncate(from.saturating_sub(self.first_index) as usize);
                self.first_index = self.first_index.min(from);
            }
            Frame::Resume { next } if self.entries.is_empty() => self.first_index = next,
            Frame::Resume { .. } => {}
            Frame::Reset => *self = Self::default(),
            Frame::Vote(vote) => self.vote = Some(vote),
            Frame::Purge { through, id } => {
                let count = (through + 1).saturating_sub(self.first_index).min(self.entries.len() as u64);
                self.entries.drain(..count as usize);
                self.entries.shrink_to(2 * self.entries.len());
                self.first_index += count;
                self.purged = Some((through, id));
            }
        }
        true
    }

    pub fn locate(&self, index: u64) -> Option<Location> {
        self.entries.get(index.checked_sub(self.first_index)? as usize).copied()
    }

    pub fn oldest_file(&self) -> Option<u64> {
        self.entries.front().map(|location| location.file)
    }

    /// The last entry that lies in `file` or before it.
    pub fn last_up_to(&self, file: u64) -> Option<u64> {
        let count = self.entries.partition_point(|location| location.file <= file);
        Some(self.first_index + count.checked_sub(1)? as u64)
    }

    pub fn state(&self) -> ShardState {
        let after_purged = self.purged.as_ref().map_or(0, |(index, _)| index + 1);
        let first = self.first_index.max(after_purged);
        let entries = first..first + self.entries.len() as u64;
        ShardState { vote: self.vote.clone(), purged: self.purged.clone(), entries }
    }

    /// The frames that start each file, so that no older file is needed for a vote or a purge point.
    pub fn carried_over(&self) -> impl Iterator<Item = Frame> {
        let purge = self.purged.clone().map(|(through, id)| Frame::Purge { through, id });
        let resume = Frame::Resume { next: self.state().entries.end };
        self.vote.clone().map(Frame::Vote).into_iter().chain(purge).chain([resume])
    }
}

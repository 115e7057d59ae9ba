//! The types that describe a snapshot and its files.

use std::path::PathBuf;
use std::sync::Arc;

use logmill_log::segments::Segment;
use serde::{Deserialize, Serialize};

use crate::checkpoint::StateFile;
use crate::{Checkpoint, RaftState};

/// One file of a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    State(StateFile),
    Records(Segment),
    Index(Segment),
}

impl Part {
    pub(crate) fn of(segment: Segment) -> [Self; 2] {
        [Self::Records(segment), Self::Index(segment)]
    }

    /// Returns the segment that this file belongs to, or `Err` with the file if it is part of the state store.
    pub fn segment(&self) -> Result<Segment, &StateFile> {
        match self {
            Self::State(file) => Err(file),
            Self::Records(segment) | Self::Index(segment) => Ok(*segment),
        }
    }

    pub fn is_index(&self) -> bool {
        matches!(self, Self::Index(_))
    }

    pub fn name(&self) -> String {
        let of_segment = |segment: Segment| segment.file_names()[usize::from(self.is_index())].clone();
        self.segment().map_or_else(|file| file.name.clone(), of_segment)
    }

    /// The size of the part in the snapshot. A segment's file may since have grown beyond it.
    pub fn size(&self) -> u64 {
        match self.segment() {
            Ok(segment) if self.is_index() => segment.extent.index_bytes(),
            Ok(segment) => segment.extent.data_bytes,
            Err(file) => file.size,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub raft: RaftState,
    pub parts: Vec<Part>,
}

impl Contents {
    /// Whether every part has a plain file name, which cannot escape the folder that it is joined to.
    pub fn has_plain_names(&self) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let starts_well = |name: &str| name.starts_with(|first: char| first.is_ascii_alphanumeric());
        self.parts.iter().map(Part::name).all(|name| starts_well(&name) && name.bytes().all(is_plain))
    }
}

/// The length and hash of a file's first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    pub length: u64,
    pub(crate) hash: [u8; 32],
}

/// A checkpoint's files, on this node's disk.
pub struct Snapshot {
    pub contents: Contents,
    /// The path of each part in `contents`.
    pub(crate) paths: Vec<PathBuf>,
    /// Keeps the checkpoint's files from being removed.
    pub(crate) _checkpoint: Arc<Checkpoint>,
}

//! The bytes of a log file: a header, then frames.
//!
//! A frame is `checksum: u32, payload length: u32, kind: u8, shard: u32, index: u64, payload`, little-endian. The
//! checksum also covers the file's salt and the frame's position.

use std::path::Path;

use bytes::Bytes;
use logmill_types::ShardId;

use crate::StorageResult;
use crate::framing::{Format, u32_at, u64_at};

const FORMAT: Format = Format::new(b"LGMLWAL\n", 1);
const FRAME_HEADER_BYTES: usize = 21;

const ENTRY: u8 = 1;
const TRUNCATE: u8 = 2;
const VOTE: u8 = 3;
const PURGE: u8 = 4;
const DURABLE_MARK: u8 = 5;
// Kind 6 is reserved for an entry whose payload is in another file. A new kind needs a new format version.
const RESUME: u8 = 7;
const CONTINUED: u8 = 8;
const RESET: u8 = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Entry {
        index: u64,
        payload: Bytes,
    },
    /// Drops the entries from this index on.
    Truncate {
        from: u64,
    },
    Vote(Bytes),
    /// Drops the entries up to and including this index. `id` is kept in their place.
    Purge {
        through: u64,
        id: Bytes,
    },
    /// Drops everything that the shard has in the log, including its vote.
    Reset,
    /// Says that older files hold the entries before this index, so that their loss is noticed.
    Resume {
        next: u64,
    },
}

pub(super) struct FileHeader {
    pub number: u64,
    pub salt: u64,
    /// Where the frames of the file before this one end.
    pub previous_end: u64,
}

impl FileHeader {
    pub const BYTES: usize = Format::OVERHEAD + 24;

    pub fn encode(&self) -> Vec<u8> {
        FORMAT.seal([self.number, self.salt, self.previous_end].map(u64::to_le_bytes).as_flattened())
    }

    pub fn decode(path: &Path, bytes: &[u8; Self::BYTES]) -> StorageResult<Self> {
        let body = FORMAT.unseal(path, bytes)?;
        Ok(Self { number: u64_at(body, 0), salt: u64_at(body, 8), previous_end: u64_at(body, 16) })
    }
}

fn checksum(salt: u64, position: u64, covered: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([salt, position].map(u64::to_le_bytes).as_flattened());
    hasher.update(covered);
    hasher.finalize()
}

/// Collects frames for one write that starts at `start` in a file.
pub(super) struct Encoder<'a> {
    pub buffer: &'a mut Vec<u8>,
    pub salt: u64,
    pub start: u64,
}

impl Encoder<'_> {
    pub fn position(&self) -> u64 {
        self.start + self.buffer.len() as u64
    }

    pub fn frame(&mut self, shard: ShardId, frame: &Frame) {
        match frame {
            Frame::Entry { index, payload } => self.put(ENTRY, shard, *index, payload),
            Frame::Truncate { from } => self.put(TRUNCATE, shard, *from, &[]),
            Frame::Vote(vote) => self.put(VOTE, shard, 0, vote),
            Frame::Purge { through, id } => self.put(PURGE, shard, *through, id),
            Frame::Reset => self.put(RESET, shard, 0, &[]),
            Frame::Resume { next } => self.put(RESUME, shard, *next, &[]),
        }
    }

    /// Writes a durable mark. It holds the salt in place of an index, so that recovery can search for it.
    pub fn durable_mark(&mut self) {
        self.put(DURABLE_MARK, ShardId(0), self.salt, &[]);
    }

    /// Writes the frame that ends a file once the next file is durable, so that recovery notices if that one is lost.
    pub fn continued(&mut self) {
        self.put(CONTINUED, ShardId(0), 0, &[]);
    }

    fn put(&mut self, kind: u8, shard: ShardId, index: u64, payload: &[u8]) {
        let (at, position) = (self.buffer.len(), self.position());
        self.buffer.extend([0; 4]);
        self.buffer.extend((payload.len() as u32).to_le_bytes());
        self.buffer.push(kind);
        self.buffer.extend(shard.0.to_le_bytes());
        self.buffer.extend(index.to_le_bytes());
        self.buffer.extend_from_slice(payload);
        let checksum = checksum(self.salt, position, &self.buffer[at + 4..]);
        self.buffer[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
    }
}

pub(super) struct Decoded {
    pub shard: ShardId,
    /// `None` for a durable mark or an end-of-file frame.
    pub frame: Option<Frame>,
    pub is_continued: bool,
    pub size: usize,
}

/// Decodes the frame at the start of `bytes`, which lie at `position` in their file. Returns `None` if it is invalid.
pub(super) fn decode(bytes: &Bytes, salt: u64, position: u64) -> Option<Decoded> {
    let header = bytes.get(..FRAME_HEADER_BYTES)?;
    let size = FRAME_HEADER_BYTES + u32_at(header, 4) as usize;
    if checksum(salt, position, bytes.get(4..size)?) != u32_at(header, 0) {
        return None;
    }
    let (index, payload) = (u64_at(header, 13), bytes.slice(FRAME_HEADER_BYTES..size));
    // Votes and ids live long, so they are copied rather than keep a whole file's buffer alive.
    let frame = match header[8] {
        ENTRY => Some(Frame::Entry { index, payload }),
        TRUNCATE => Some(Frame::Truncate { from: index }),
        VOTE => Some(Frame::Vote(Bytes::copy_from_slice(&payload))),
        PURGE => Some(Frame::Purge { through: index, id: Bytes::copy_from_slice(&payload) }),
        RESET => Some(Frame::Reset),
        RESUME => Some(Frame::Resume { next: index }),
        DURABLE_MARK | CONTINUED => None,
        _ => return None,
    };
    Some(Decoded { shard: ShardId(u32_at(header, 9)), frame, is_continued: header[8] == CONTINUED, size })
}

/// Whether the file has a durable mark after `position`.
pub(super) fn has_mark_after(file: &Bytes, salt: u64, position: usize) -> bool {
    const SALT_AT: usize = 13;
    let from = (position + SALT_AT + 1).min(file.len());
    memchr::memmem::find_iter(&file[from..], &salt.to_le_bytes()).any(|found| {
        let start = from + found - SALT_AT;
        decode(&file.slice(start..), salt, start as u64).is_some_and(|decoded| decoded.frame.is_none())
    })
}

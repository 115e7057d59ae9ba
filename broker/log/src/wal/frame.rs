//! The bytes of a log file: a header, then frames.
//!
//! A frame is `checksum: u32, payload length: u32, kind: u8, shard: u32, index: u64, payload`, little-endian. The
//! checksum also covers the file's salt and the frame's position.

use std::path::Path;

use bytes::Bytes;
use logmill_types::ShardId;
use logmill_types::codec::{MIN_SHARED_BYTES, Pieces};

use crate::StorageResult;
use crate::disk::File;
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
        payload: Pieces,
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

    fn encode(&self) -> Vec<u8> {
        FORMAT.seal([self.number, self.salt, self.previous_end].map(u64::to_le_bytes).as_flattened())
    }

    pub fn decode(path: &Path, bytes: &[u8; Self::BYTES]) -> StorageResult<Self> {
        let body = FORMAT.unseal(path, bytes)?;
        Ok(Self { number: u64_at(body, 0), salt: u64_at(body, 8), previous_end: u64_at(body, 16) })
    }
}

fn checksum<'a>(salt: u64, position: u64, covered: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([salt, position].map(u64::to_le_bytes).as_flattened());
    covered.into_iter().for_each(|bytes| hasher.update(bytes));
    hasher.finalize()
}

/// Collects the frames of a file for one write.
pub(super) struct Encoder {
    salt: u64,
    /// Where the write starts in the file.
    start: u64,
    /// The headers, and the small pieces of the payloads.
    copied: Vec<u8>,
    /// The large pieces, each with the length of `copied` before it.
    shared: Vec<(usize, Bytes)>,
    position: u64,
}

impl Encoder {
    pub fn new(salt: u64, start: u64) -> Self {
        Self { salt, start, copied: Vec::new(), shared: Vec::new(), position: start }
    }

    /// Where the next frame goes.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn copied_bytes(&self) -> usize {
        self.copied.len()
    }

    pub fn file_header(&mut self, header: &FileHeader) {
        self.copy(&header.encode());
    }

    pub fn frame(&mut self, shard: ShardId, frame: &Frame) {
        match frame {
            Frame::Entry { index, payload } => self.put(ENTRY, shard, *index, payload),
            Frame::Truncate { from } => self.put(TRUNCATE, shard, *from, &Pieces::default()),
            Frame::Vote(vote) => self.put(VOTE, shard, 0, &vote.clone().into()),
            Frame::Purge { through, id } => self.put(PURGE, shard, *through, &id.clone().into()),
            Frame::Reset => self.put(RESET, shard, 0, &Pieces::default()),
            Frame::Resume { next } => self.put(RESUME, shard, *next, &Pieces::default()),
        }
    }

    /// Adds a durable mark. It holds the salt in place of an index, so that recovery can search for it.
    pub fn durable_mark(&mut self) {
        self.put(DURABLE_MARK, ShardId(0), self.salt, &Pieces::default());
    }

    /// Adds the frame that ends a file once the next file is durable, so that recovery notices if that one is lost.
    pub fn continued(&mut self) {
        self.put(CONTINUED, ShardId(0), 0, &Pieces::default());
    }

    fn put(&mut self, kind: u8, shard: ShardId, index: u64, payload: &Pieces) {
        let mut header = [0; FRAME_HEADER_BYTES];
        header[4..8].copy_from_slice(&(payload.size() as u32).to_le_bytes());
        header[8] = kind;
        header[9..13].copy_from_slice(&shard.0.to_le_bytes());
        header[13..].copy_from_slice(&index.to_le_bytes());
        let covered = [&header[4..]].into_iter().chain(payload.iter().map(|piece| &piece[..]));
        let checksum = checksum(self.salt, self.position, covered);
        header[..4].copy_from_slice(&checksum.to_le_bytes());
        self.copy(&header);
        for piece in payload.iter() {
            if piece.len() < MIN_SHARED_BYTES {
                self.copy(piece);
            } else {
                self.shared.push((self.copied.len(), piece.clone()));
                self.position += piece.len() as u64;
            }
        }
    }

    fn copy(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
        self.position += bytes.len() as u64;
    }

    /// Writes what has been collected. The next write starts where this one ends.
    pub fn write_to(&mut self, file: &dyn File) -> StorageResult<()> {
        let (mut pieces, mut from) = (Vec::new(), 0);
        for (at, piece) in &self.shared {
            pieces.extend([&self.copied[from..*at], piece]);
            from = *at;
        }
        if pieces.is_empty() {
            file.write_uncached(&[&self.copied], self.start)?;
        } else {
            pieces.push(&self.copied[from..]);
            file.write_uncached(&pieces, self.start)?;
        }
        self.start = self.position;
        self.copied.clear();
        self.shared.clear();
        Ok(())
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
    if checksum(salt, position, [bytes.get(4..size)?]) != u32_at(header, 0) {
        return None;
    }
    let (index, payload) = (u64_at(header, 13), bytes.slice(FRAME_HEADER_BYTES..size));
    // Votes and ids live long, so they are copied rather than keep a whole file's buffer alive.
    let frame = match header[8] {
        ENTRY => Some(Frame::Entry { index, payload: payload.into() }),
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

//! The binary form of entries, state and wire messages: a version byte, then postcard.
//!
//! Postcard stores no field names. So an encoded enum may gain variants at its end, and any other change to an
//! encoded type needs a new version, with the old type kept to read the old bytes.

use std::io;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const VERSION: u8 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it has format version {0}, and this Logmill reads version {VERSION}")]
    Version(u8),
    #[error("it is malformed")]
    Malformed,
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    // Most values fit, and would otherwise be moved several times as they grow.
    encode_onto(value, Vec::with_capacity(64))
}

/// Appends the encoded value to `prefix`, which saves copying a large message into its frame.
pub fn encode_onto<T: Serialize + ?Sized>(value: &T, mut prefix: Vec<u8>) -> Vec<u8> {
    prefix.push(VERSION);
    postcard::to_io(value, prefix).expect("our types have no sequence of unknown length, and a Vec takes any write")
}

/// Encoded bytes in pieces, so that the large buffers of a value are shared and not copied.
#[derive(Clone, Debug, Default)]
pub struct Pieces {
    leading: Vec<Bytes>,
    last: Bytes,
}

impl Pieces {
    pub fn iter(&self) -> impl Iterator<Item = &Bytes> {
        self.leading.iter().chain([&self.last])
    }

    pub fn size(&self) -> usize {
        self.iter().map(Bytes::len).sum()
    }

    /// Returns the bytes in one buffer. It copies them only if there are several pieces.
    pub fn join(self) -> Bytes {
        if self.leading.is_empty() { self.last } else { [self.leading, vec![self.last]].concat().concat().into() }
    }
}

impl<T: Into<Bytes>> From<T> for Pieces {
    fn from(whole: T) -> Self {
        Self { leading: Vec::new(), last: whole.into() }
    }
}

impl PartialEq for Pieces {
    fn eq(&self, other: &Self) -> bool {
        self.iter().flatten().eq(other.iter().flatten())
    }
}

impl Eq for Pieces {}

/// Smaller buffers are copied, which costs less than another piece.
pub const MIN_SHARED_BYTES: usize = 8 << 10;

struct PieceWriter<'a> {
    /// The large buffers that have yet to be met.
    shared: &'a [&'a Bytes],
    leading: Vec<Bytes>,
    copied: Vec<u8>,
}

impl io::Write for PieceWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.shared {
            [next, rest @ ..] if std::ptr::eq(&next[..], bytes) => {
                self.leading.extend([std::mem::take(&mut self.copied).into(), Bytes::clone(next)]);
                self.shared = rest;
            }
            _ => self.copied.extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Encodes a value of about `size` bytes as [`encode`] does. `buffers` are the value's own, in the order in which they
/// are encoded. The large ones become pieces of the result.
pub fn encode_in_pieces<'a, T: Serialize>(value: &T, size: usize, buffers: impl Iterator<Item = &'a Bytes>) -> Pieces {
    let shared: Vec<_> = buffers.filter(|buffer| buffer.len() >= MIN_SHARED_BYTES).collect();
    let rest = size.saturating_sub(shared.iter().map(|buffer| buffer.len()).sum());
    let mut copied = Vec::with_capacity(rest + rest / 8 + 128);
    copied.push(VERSION);
    let writer = postcard::to_io(value, PieceWriter { shared: &shared, leading: Vec::new(), copied });
    let PieceWriter { leading, copied, .. } = writer.expect("our types have no sequence of unknown length");
    Pieces { leading, last: copied.into() }
}

pub fn encoded_size<T: Serialize + ?Sized>(value: &T) -> usize {
    1 + postcard::experimental::serialized_size(value).expect("our types have no sequence of unknown length")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    match bytes.split_first() {
        Some((&VERSION, body)) => match postcard::take_from_bytes(body) {
            Ok((value, [])) => Ok(value),
            _ => Err(DecodeError::Malformed),
        },
        Some((&other, _)) => Err(DecodeError::Version(other)),
        None => Err(DecodeError::Malformed),
    }
}

/// Decodes a message that has come over the network.
pub fn decode_message<T: DeserializeOwned>(bytes: &[u8]) -> crate::Result<T> {
    decode(bytes).map_err(|cause| {
        crate::Error::invalid(format!("a message cannot be read: {cause}"))
            .with_help("check that the server is no older than the client")
    })
}

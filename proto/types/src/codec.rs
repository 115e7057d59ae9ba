//! The binary form of entries, state and wire messages: a version byte, then postcard.
//!
//! Postcard stores no field names. So an encoded enum may gain variants at its end, and any other change to an
//! encoded type needs a new version, with the old type kept to read the old bytes.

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

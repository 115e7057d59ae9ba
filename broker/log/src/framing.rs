//! The header and checksum of each file, and the atomic replacement of small files.

use std::path::Path;

use logmill_types::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::Disk;
use crate::{StorageError, StorageResult};

/// A kind of file, and the version of its format that this build writes. A sealed header keeps its length in every
/// version, so that a later version can be told from damage.
#[derive(Clone, Copy)]
pub struct Format {
    magic: [u8; 8],
    version: u32,
    oldest_readable: u32,
}

impl Format {
    /// The bytes that the magic, the version and the checksum add to a body.
    pub const OVERHEAD: usize = 16;

    pub const fn new(magic: &[u8; 8], version: u32) -> Self {
        Self { magic: *magic, version, oldest_readable: version }
    }

    /// The same format, for a build that also reads each version from `oldest_readable` on.
    pub const fn reading_from(self, oldest_readable: u32) -> Self {
        Self { oldest_readable, ..self }
    }

    pub fn seal(&self, body: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.magic[..], &self.version.to_le_bytes(), body].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Checks bytes that [`Format::seal`] made, and returns their body.
    pub fn unseal<'a>(&self, path: &Path, bytes: &'a [u8]) -> StorageResult<&'a [u8]> {
        let parts = bytes.split_last_chunk::<4>().and_then(|(sealed, checksum)| {
            let (version, body) = sealed.strip_prefix(&self.magic)?.split_first_chunk::<4>()?;
            Some((u32::from_le_bytes(*version), body, crc32fast::hash(sealed) == u32::from_le_bytes(*checksum)))
        });
        match parts {
            None => Err(StorageError::damaged(path, 0, "it does not start as this kind of file does")),
            Some((.., false)) => Err(StorageError::damaged(path, 0, "its checksum does not match")),
            Some((found, ..)) if !(self.oldest_readable..=self.version).contains(&found) => {
                Err(StorageError::Version { path: path.to_owned(), found })
            }
            Some((_, body, true)) => Ok(body),
        }
    }

    /// Replaces the file atomically: a crash leaves the old value or the new one. The new one is durable on return.
    pub fn publish<T: Serialize>(&self, disk: &dyn Disk, path: &Path, value: &T) -> StorageResult<()> {
        let draft = path.with_extension("draft");
        let file = disk.create(&draft)?;
        file.write_at(&self.seal(&codec::encode(value)), 0)?;
        file.sync()?;
        disk.rename(&draft, path)?;
        disk.sync_parent(path)
    }

    /// Whether the file at `path` has the version that this build writes.
    pub fn is_current(&self, disk: &dyn Disk, path: &Path) -> StorageResult<bool> {
        Ok(disk.read(path)?.get(self.magic.len()..).is_some_and(|rest| rest.starts_with(&self.version.to_le_bytes())))
    }

    /// Reads the value at `path`, or returns `None` if nothing was ever published there.
    pub fn load<T: DeserializeOwned>(&self, disk: &dyn Disk, path: &Path) -> StorageResult<Option<T>> {
        let bytes = match disk.read(path) {
            Err(error) if error.is_not_found() => return Ok(None),
            other => other?,
        };
        codec::decode(self.unseal(path, &bytes)?).map(Some).map_err(|cause| StorageError::damaged(path, 0, cause))
    }
}

/// The little-endian number at `at`, which the caller knows to be inside `bytes`.
pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

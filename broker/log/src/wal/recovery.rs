//! Reads the log's files at start, and decides where the log ends.
//!
//! | a frame that is not valid, in | means |
//! | --- | --- |
//! | an older file, before the end that the next file's header gives | damage |
//! | the newest file, with a durable mark after it | damage |
//! | the newest file, with no mark after it | the end of the log |

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::frame::{self, FileHeader};
use super::index::Location;
use super::{Contents, LogFile};
use crate::disk::{Disk, File};
use crate::{StorageError, StorageResult};

pub(super) struct Recovered {
    pub contents: Contents,
    /// Where the newest file's frames end.
    pub end: u64,
    pub spares: Vec<PathBuf>,
}

pub(super) fn file_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:012}.wal"))
}

pub(super) fn recover(disk: &dyn Disk, dir: &Path) -> StorageResult<Recovered> {
    // The last run may have died between a rename and its sync.
    disk.sync_dir(dir)?;
    let names = disk.list(dir)?;
    let spares = names.iter().filter(|name| name.ends_with(".spare")).map(|name| dir.join(name)).collect();
    let numbers: Vec<u64> = names.iter().filter_map(|name| name.strip_suffix(".wal")?.parse().ok()).collect();
    if let Some(pair) = numbers.windows(2).find(|pair| pair[1] != pair[0] + 1) {
        return Err(StorageError::damaged(&file_path(dir, pair[0] + 1), 0, "the file is missing"));
    }
    let files = numbers.iter().map(|number| open(disk, dir, *number)).collect::<StorageResult<Vec<_>>>()?;

    let mut recovered = Recovered { contents: Contents::default(), end: 0, spares };
    for (at, (file, header)) in files.iter().enumerate() {
        let known_end = files.get(at + 1).map(|(_, next)| next.previous_end);
        recovered.end = replay(&**file, header, known_end, &mut recovered.contents)?;
        recovered.contents.files.insert(header.number, LogFile { file: file.clone(), salt: header.salt });
    }
    Ok(recovered)
}

fn open(disk: &dyn Disk, dir: &Path, number: u64) -> StorageResult<(Arc<dyn File>, FileHeader)> {
    let file = disk.open(&file_path(dir, number))?;
    let mut bytes = [0; FileHeader::BYTES];
    file.read_at(&mut bytes, 0)?;
    let header = FileHeader::decode(file.path(), &bytes)?;
    if header.number != number {
        return Err(StorageError::damaged(file.path(), 0, format!("it was written as file {}", header.number)));
    }
    Ok((file, header))
}

/// Adds one file's frames to `contents`, and returns where they end.
fn replay(file: &dyn File, header: &FileHeader, known_end: Option<u64>, contents: &mut Contents) -> StorageResult<u64> {
    let bytes = Bytes::from(file.read_range(0..known_end.map_or_else(|| file.size(), Ok)?)?);
    let (mut position, mut last_mark) = (FileHeader::BYTES, 0);
    while let Some(decoded) = frame::decode(&bytes.slice(position..), header.salt, position as u64) {
        let location = Location { file: header.number, position: position as u64, size: decoded.size as u32 };
        match decoded.frame {
            None if decoded.is_continued => {
                let next = file_path(file.path().parent().unwrap_or(file.path()), header.number + 1);
                return Err(StorageError::damaged(&next, 0, "the file is missing"));
            }
            None => last_mark = position,
            Some(frame) => {
                if !contents.shards.entry(decoded.shard).or_default().record(frame, location) {
                    return Err(StorageError::damaged(file.path(), location.position, "an entry is out of order"));
                }
            }
        }
        position += decoded.size;
    }

    let is_damage = match known_end {
        Some(end) => position as u64 != end,
        None => frame::has_mark_after(&bytes, header.salt, position),
    };
    if is_damage {
        return Err(StorageError::damaged(file.path(), position as u64, "a frame that was durable fails its checksum"));
    }
    if known_end.is_none() {
        // After a failed sync these bytes may be only in the page cache, marked clean, so rewrite them before syncing.
        file.write_at(&bytes[last_mark..position], last_mark as u64)?;
        file.sync()?;
    }
    Ok(position as u64)
}

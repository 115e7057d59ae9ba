//! Reads and writes with direct I/O, which takes only whole blocks, in memory that is aligned to a block.
//!
//! The partial blocks at the two ends of a write go through the page cache. So does the whole write on a file system
//! that refuses direct I/O. The kernel keeps later reads consistent with both kinds of write.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

/// A multiple of the logical block size of common disks.
const BLOCK_BYTES: usize = 4096;

/// A direct write waits for the disk, which does not pay for less than this.
const MIN_DIRECT_WRITE_BYTES: usize = 64 << 10;

/// A shorter read is better served by the kernel, which reads 128 KiB ahead by default.
const MIN_DIRECT_READ_BYTES: u64 = 256 << 10;

/// The pieces are copied into an aligned buffer of at most this size, which stays in the processor's cache.
const BUFFER_BYTES: usize = 1 << 20;

/// Opens the same file again, whatever its name is by now. Readers share `file`, so its own flags must not change.
#[cfg(target_os = "linux")]
fn reopen(file: &File) -> io::Result<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    let direct = rustix::fs::OFlags::DIRECT.bits() as i32;
    File::options().read(true).write(true).custom_flags(direct).open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

#[cfg(not(target_os = "linux"))]
fn reopen(_: &File) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Returns `None` if the range is short, or if a direct read of it fails for any reason.
pub(super) fn read(file: &File, Range { start, end }: Range<u64>) -> Option<Bytes> {
    let direct = (end - start >= MIN_DIRECT_READ_BYTES).then(|| reopen(file))?.ok()?;
    let (skipped, length) = ((start % BLOCK_BYTES as u64) as usize, (end - start) as usize);
    let blocks_length = (skipped + length).next_multiple_of(BLOCK_BYTES);
    let mut buffer = vec![0; blocks_length + BLOCK_BYTES];
    let aligned = buffer.as_ptr().align_offset(BLOCK_BYTES);
    let found = direct.read_at(&mut buffer[aligned..][..blocks_length], start - skipped as u64).ok()?;
    (found >= skipped + length).then(|| Bytes::from(buffer).slice(aligned + skipped..aligned + skipped + length))
}

pub(super) fn write(file: &File, pieces: &[&[u8]], position: u64) -> io::Result<()> {
    let length: usize = pieces.iter().map(|piece| piece.len()).sum();
    match pieces {
        _ if length >= MIN_DIRECT_WRITE_BYTES => write_long(file, reopen(file).ok(), pieces, position, length),
        [only] => file.write_all_at(only, position),
        _ => file.write_all_at(&pieces.concat(), position),
    }
}

fn write_long(file: &File, mut direct: Option<File>, pieces: &[&[u8]], mut at: u64, length: usize) -> io::Result<()> {
    let (end, block) = (at + length as u64, BLOCK_BYTES as u64);
    let mut buffer = Vec::<u8>::with_capacity(length.min(BUFFER_BYTES) + BLOCK_BYTES);
    let aligned = buffer.as_ptr().align_offset(BLOCK_BYTES);
    let (mut pieces, mut piece) = (pieces.iter(), &[][..]);
    while at < end {
        let is_whole = at.is_multiple_of(block) && end - at >= block;
        let until = if is_whole { (end - end % block).min(at + BUFFER_BYTES as u64) } else { at - at % block + block };
        let wanted = aligned + (until.min(end) - at) as usize;
        buffer.resize(aligned, 0);
        while buffer.len() < wanted {
            if piece.is_empty() {
                piece = pieces.next().ok_or(io::ErrorKind::UnexpectedEof)?;
            }
            let (taken, rest) = piece.split_at(piece.len().min(wanted - buffer.len()));
            buffer.extend_from_slice(taken);
            piece = rest;
        }
        let bytes = &buffer[aligned..];
        match direct.as_ref().filter(|_| is_whole).map(|direct| direct.write_all_at(bytes, at)) {
            // The file system takes the flag, but wants larger blocks or has no direct I/O for this file.
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => {
                direct = None;
                file.write_all_at(bytes, at)?;
            }
            Some(written) => written?,
            None => file.write_all_at(bytes, at)?,
        }
        at += bytes.len() as u64;
    }
    Ok(())
}

#[cfg(test)]
#[test]
fn a_file_system_without_direct_io_gets_the_same_bytes_through_the_page_cache() {
    let (file, bytes) = (tempfile::tempfile().unwrap(), (0..300_000u32).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    write_long(&file, None, &[&bytes[..70_001], &bytes[70_001..]], 13, bytes.len()).unwrap();
    let mut found = vec![0; bytes.len()];
    file.read_exact_at(&mut found, 13).unwrap();
    assert!(found == bytes);
}

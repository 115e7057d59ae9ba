//! Protects the data directory: it keeps other users out, and reserves the disk space that the node needs to start.

use std::fs::{self, OpenOptions, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use logmill_log::disk::{Disk, OsDisk};
use rustix::fs::{FallocateFlags, fallocate};

/// A file that reserves disk space and holds no data. It is deleted when something else has filled the disk.
const BALLAST_FILE: &str = "ballast";
const BALLAST_BYTES: u64 = 64 << 20;

const RECHECK: Duration = Duration::from_millis(200);

fn is_ours(name: &str) -> bool {
    let names = [
        "node",
        "lock",
        "keys",
        "wal",
        "catalog",
        "spill",
        "secured",
        "older-cluster",
        "shard",
        BALLAST_FILE,
        "has-revoked",
        logmill_jobs::CRASH_FILE,
    ];
    let numbered = name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok());
    names.contains(&numbered.map_or(name, |(kind, _)| kind))
}

/// Removes group and world permissions from the node's files, which an earlier release or an operator may have made.
/// The directory's own permissions are left alone if it also holds other files.
pub(crate) fn keep_private(dir: &Path) {
    let restrict = |path: &Path| {
        let mode = fs::metadata(path)?.permissions().mode();
        if mode & 0o077 == 0 { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode & !0o077)) }
    };
    let (ours, others): (Vec<_>, Vec<_>) = OsDisk.list(dir).unwrap_or_default().into_iter().partition(|it| is_ours(it));
    for path in ours.iter().map(|name| dir.join(name)) {
        if let Err(cause) = restrict(&path) {
            tracing::warn!("other users of this machine may be able to read {}: {cause}", path.display());
        }
    }
    if others.iter().all(|name| name == "lost+found") {
        // This often fails on a mounted volume that has another owner. The files inside are private anyway.
        let _ = restrict(dir);
    }
}

/// Deletes the ballast file if the disk is nearly full. Returns the bytes that were free before that.
pub(crate) fn release_ballast_if_full(dir: &Path) -> u64 {
    let available = OsDisk.available_bytes(dir).unwrap_or(u64::MAX);
    if available < BALLAST_BYTES && fs::remove_file(dir.join(BALLAST_FILE)).is_ok() {
        tracing::warn!("the disk is full, so the node has freed the space that it kept for that");
    }
    available
}

/// Maintains the ballast file, and creates it whenever that would leave `reserve_bytes` free.
pub(crate) async fn keep_ballast(dir: PathBuf, reserve_bytes: u64) {
    let mut has_ballast = false;
    loop {
        let available = release_ballast_if_full(&dir);
        has_ballast &= available >= BALLAST_BYTES;
        if !has_ballast && available >= reserve_bytes + BALLAST_BYTES {
            // The length stays zero, so a copy of the directory omits the space. Some file systems cannot do this.
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(dir.join(BALLAST_FILE));
            has_ballast = file.map(|file| fallocate(file, FallocateFlags::KEEP_SIZE, 0, BALLAST_BYTES)).is_ok();
        }
        tokio::time::sleep(RECHECK).await;
    }
}

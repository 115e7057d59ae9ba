//! Publishes files atomically in a local folder, where other processes may be reading them.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Returns `path` with symbolic links resolved in the part of it that exists.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let real = path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    real.unwrap_or_else(|| path.to_owned())
}

fn unfinished(root: &Path, writer: &str) -> io::Result<NamedTempFile> {
    // The umask applies, as to any other file.
    let anyone = Permissions::from_mode(0o666);
    tempfile::Builder::new().prefix(&format!(".{writer}.")).suffix(".unfinished").permissions(anyone).tempfile_in(root)
}

pub(crate) fn publish(root: &Path, writer: &str, name: &str, content: &[u8]) -> io::Result<()> {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    let mut file = unfinished(root, writer)?;
    file.write_all(content).and_then(|()| file.as_file().sync_all())?;
    file.persist(&path)?;
    let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(root));
    folders.try_for_each(|folder| File::open(folder)?.sync_all())
}

pub(crate) fn clean(root: &Path, writer: &str) -> io::Result<()> {
    fs::create_dir_all(root)?;
    root.parent().and_then(|parent| File::open(parent).ok()).map(|parent| parent.sync_all()).transpose()?;
    for entry in fs::read_dir(root)? {
        let (entry, prefix) = (entry?, format!(".{writer}."));
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(&prefix) && name.ends_with(".unfinished")) {
            fs::remove_file(entry.path())?;
        }
    }
    // Creating a temporary file checks that the node may write there.
    unfinished(root, writer).map(drop)
}

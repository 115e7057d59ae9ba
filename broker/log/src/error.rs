//! Errors from this node's storage. Each error names its file.

use std::io;
use std::path::{Path, PathBuf};

use logmill_types::{Error, ErrorKind};

pub type StorageResult<T> = Result<T, StorageError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, kind: io::ErrorKind, cause: String },
    #[error("{path} is damaged at byte {position}: {what}")]
    Damaged { path: PathBuf, position: u64, what: String },
    #[error("{path} has format version {found}, which this Logmill does not read")]
    Version { path: PathBuf, found: u32 },
    #[error("the replica in {0} has been closed")]
    Closed(PathBuf),
    #[error("the stored state in {path} cannot be used: {cause}")]
    State { path: PathBuf, cause: String },
}

/// Whether the system is out of file descriptors or memory, which is a temporary condition.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

impl StorageError {
    pub fn io(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let kind = if is_shortage(&cause) { io::ErrorKind::ResourceBusy } else { cause.kind() };
        Self::Io { action, path: path.to_owned(), kind, cause: cause.to_string() }
    }

    /// The error of a failed read. A sector that the disk cannot read counts as damage.
    pub fn read(path: &Path, cause: impl Into<io::Error>) -> Self {
        match cause.into() {
            cause if rustix::io::Errno::from_io_error(&cause) == Some(rustix::io::Errno::IO) => {
                Self::damaged(path, 0, format!("the disk cannot read it: {cause}"))
            }
            cause => Self::io("read", path, cause),
        }
    }

    pub fn damaged(path: &Path, position: u64, what: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), position, what: what.to_string() }
    }

    pub fn state(path: &Path, cause: impl ToString) -> Self {
        Self::State { path: path.to_owned(), cause: cause.to_string() }
    }

    /// Whether stored data is wrong or gone, so that another replica could put it right.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::State { .. }) || self.is_not_found()
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed(_))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { kind: io::ErrorKind::NotFound, .. })
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        let help = match error {
            StorageError::Io { kind: io::ErrorKind::ResourceBusy, .. } => {
                return Error::unavailable(error.to_string())
                    .with_help("raise the node's limit on open files or memory");
            }
            StorageError::Io { .. } => "check the disk, its free space and the folder's permissions, then restart",
            StorageError::Closed(_) => return Error::unavailable(error.to_string()),
            StorageError::Version { .. } => "run the Logmill that wrote it",
            _ => "check the disk, and restore the data directory from a backup",
        };
        Error::new(ErrorKind::Storage, error.to_string()).with_help(help).with_cause(error)
    }
}

//! Opens the node's write-ahead log.

use std::path::PathBuf;
use std::sync::Arc;

use logmill_log::wal::{Flusher, Wal, WalOptions};
use logmill_log::{StorageError, StorageResult};

use crate::{ClusterOptions, Directory, Env};

pub(crate) fn log_dir(options: &ClusterOptions, number: u32) -> PathBuf {
    options.dir.join(if number == 0 { "wal".to_owned() } else { format!("wal-{number}") })
}

/// Opens the log. In a cluster, a damaged log is set aside and its replicas are rebuilt from other nodes.
pub(crate) fn open(env: &Env, directory: &Directory, options: &ClusterOptions) -> StorageResult<(Arc<Wal>, Flusher)> {
    match open_current(env, directory, options) {
        Err(error) if error.is_damage() && directory.read(|identity| !identity.addresses.is_empty()) => {
            tracing::error!("{error}. This node's replicas will be rebuilt from the others");
            directory.update(|identity| (identity.log, identity.has_log) = (identity.log + 1, false))?;
            open_current(env, directory, options)
        }
        opened => opened,
    }
}

fn open_current(env: &Env, directory: &Directory, options: &ClusterOptions) -> StorageResult<(Arc<Wal>, Flusher)> {
    let (dir, has_log) = directory.read(|identity| (log_dir(options, identity.log), identity.has_log));
    let is_there = || env.disk.list(&dir).map(|names| names.iter().any(|name| name.ends_with(".wal")));
    if has_log && !is_there().or_else(|error| if error.is_not_found() { Ok(false) } else { Err(error) })? {
        return Err(StorageError::damaged(&dir, 0, "the write-ahead log is missing"));
    }
    let sizes = WalOptions { file_bytes: options.log_file_bytes, spare_files: options.log_files as usize + 1 };
    let random = env.random.clone();
    let opened = Wal::open(env.disk.clone(), &dir, sizes, Box::new(move || random()))?;
    directory.update(|identity| identity.has_log = true).map(|()| opened)
}

/// Removes the logs that were set aside, once every replica that wrote to one has been replaced.
pub(crate) fn remove_abandoned(env: &Env, directory: &Directory, options: &ClusterOptions) -> StorageResult<()> {
    let oldest =
        directory.read(|identity| identity.replicas.values().map(|(_, log)| *log).fold(identity.log, u32::min));
    (0..oldest).try_for_each(|number| env.disk.remove(&log_dir(options, number)))
}

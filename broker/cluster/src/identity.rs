//! What a data directory belongs to, fixed when it is first used.

use std::path::Path;

use logmill_log::StorageError;
use logmill_log::framing::Format;
use logmill_proto::{Error, ErrorKind, NodeId, Result};
use serde::{Deserialize, Serialize};

use crate::Env;

const FORMAT: Format = Format { magic: *b"LGMLNOD\n", version: 1 };

/// An idle Raft group is not free, so shards are few and each holds many partitions.
pub const DEFAULT_SHARDS: u32 = 8;
pub const MAX_SHARDS: u32 = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub cluster: u64,
    pub node: NodeId,
    pub shards: u32,
    /// Lets a restarted node prove to a client that it is the one the client was connected to.
    pub secret: [u64; 4],
    /// The write-ahead log has been started, so it is a loss if it is not there.
    pub has_log: bool,
}

impl Identity {
    /// Locks `dir` for as long as the returned guard lives.
    pub fn claim(env: &Env, dir: &Path, shards: Option<u32>) -> Result<(Self, Box<dyn Send + Sync>)> {
        if shards.is_some_and(|shards| !(1..=MAX_SHARDS).contains(&shards)) {
            return Err(Error::invalid(format!("a node has from 1 to {MAX_SHARDS} shards")));
        }
        env.disk.ensure_dir(dir)?;
        let lock = env.disk.lock(&dir.join("lock"))?.ok_or_else(|| {
            Error::new(ErrorKind::Conflict, format!("{} is in use by another Logmill process", dir.display()))
                .with_help("stop that one, or give this one its own --data-dir")
        })?;

        let (path, wal) = (dir.join("node"), dir.join("wal"));
        let has_log = || env.disk.list(&wal).is_ok_and(|names| names.iter().any(|name| name.ends_with(".wal")));
        let identity = match FORMAT.load::<Self>(&*env.disk, &path)? {
            Some(identity) if identity.has_log && !has_log() => {
                return Err(StorageError::damaged(&wal, 0, "the write-ahead log is missing").into());
            }
            Some(identity) => identity,
            None if has_log() => return Err(StorageError::damaged(&path, 0, "the file is missing").into()),
            None => Self {
                cluster: (env.random)(),
                node: NodeId(1),
                shards: shards.unwrap_or(DEFAULT_SHARDS),
                secret: std::array::from_fn(|_| (env.random)()),
                has_log: false,
            },
        };
        if shards.is_some_and(|shards| shards != identity.shards) {
            let problem = format!("{} has {} shards, and that cannot change", dir.display(), identity.shards);
            return Err(Error::invalid(problem).with_help("leave out --shards, or use a new --data-dir"));
        }
        if !identity.has_log {
            FORMAT.publish(&*env.disk, &path, &identity)?;
        }
        Ok((identity, lock))
    }

    pub fn note_log_started(&mut self, env: &Env, dir: &Path) -> Result<()> {
        if !std::mem::replace(&mut self.has_log, true) {
            FORMAT.publish(&*env.disk, &dir.join("node"), self)?;
        }
        Ok(())
    }
}

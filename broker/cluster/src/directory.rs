//! The data directory's lock and identity file, which records its node, its cluster and its replicas.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use logmill_catalog::nodes::Node;
use logmill_log::disk::Disk;
use logmill_log::framing::Format;
use logmill_log::{StorageError, StorageResult};
use logmill_types::{CatalogVersion, Error, ErrorKind, NodeId, Result, ShardId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::status::Member;
use crate::version::{CLUSTER_VERSION, OLDEST_RELEASED_VERSION};
use crate::{Bootstrap, ClusterOptions};

/// The identity file's format. Its version is the version of the whole data directory.
const FORMAT: Format = Format::new(b"LGMLNOD\n", CLUSTER_VERSION).reading_from(OLDEST_RELEASED_VERSION);
const FILE_NAME: &str = "node";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub node: NodeId,
    pub directory: u64,
    pub secret: [u64; 4],
    pub admission: Option<ClusterIdentity>,
    /// Whether this node founded the cluster and has yet to give each group its first members.
    pub is_founding: bool,
    /// The other nodes' addresses. They are stored here because reading the catalog needs a quorum first.
    pub addresses: BTreeMap<NodeId, String>,
    /// The number of the current write-ahead log. It rises each time a damaged log is abandoned.
    pub log: u32,
    /// Whether the write-ahead log has been created. If so, a missing log means data loss.
    pub has_log: bool,
    /// Each replica's member id and write-ahead log number. Files of any other shard are leftovers, and can go.
    pub replicas: BTreeMap<ShardId, (Member, u32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterIdentity {
    pub cluster: u64,
    pub shards: u32,
    pub founders: Vec<Node>,
    pub admitted: CatalogVersion,
}

/// A fact about a data directory. It is an empty file there, so an operator can see it and remove it.
#[derive(Clone, Copy)]
pub enum Mark {
    /// The node has run with TLS.
    Secured,
    /// While the directory was new, an older cluster turned out to know this node.
    OlderCluster,
    /// The node has run with a list of revoked certificates.
    HasRevoked,
}

impl Mark {
    pub fn file_name(self) -> &'static str {
        ["secured", "older-cluster", "has-revoked"][self as usize]
    }
}

/// A data directory, locked for as long as this lives.
pub struct Directory {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    path: PathBuf,
    identity: Mutex<Identity>,
    _lock: Box<dyn Send + Sync>,
}

impl Directory {
    pub fn claim(disk: Arc<dyn Disk>, random: &dyn Fn() -> u64, options: &ClusterOptions) -> Result<Self> {
        options.check()?;
        let (dir, path) = (&options.dir, options.dir.join(FILE_NAME));
        disk.ensure_dir(dir)?;
        let lock = disk.lock(&dir.join("lock"))?.ok_or_else(|| {
            Error::new(ErrorKind::Conflict, format!("{} is in use by another Logmill process", dir.display()))
                .with_help("stop that one, or give this one its own --data-dir")
        })?;

        let is_ours = |name: &String| name == "wal" || name == "catalog" || name.starts_with("shard-");
        let identity = match FORMAT.load::<Identity>(&*disk, &path)? {
            Some(identity) if identity.admission.is_some() => identity,
            None if disk.list(dir)?.iter().any(is_ours) => {
                return Err(StorageError::damaged(&path, 0, "the file is missing").into());
            }
            // Keep the identity: a cluster may have admitted it although the answer was lost.
            Some(identity) if identity.node == options.node.unwrap_or(NodeId(1)) => identity,
            _ => {
                let identity = Identity::new(options.node.unwrap_or(NodeId(1)), random);
                FORMAT.publish(&*disk, &path, &identity)?;
                identity
            }
        };
        identity.check(options, dir)?;
        let was_founded_here = identity.admission.as_ref().is_some_and(|admission| identity.founded_alone(admission));
        let directory = Self { disk, dir: dir.clone(), path, identity: Mutex::new(identity), _lock: lock };
        if was_founded_here && directory.has(Mark::OlderCluster)? {
            return Err(directory.founded_by_mistake());
        }
        Ok(directory)
    }

    pub fn has(&self, mark: Mark) -> StorageResult<bool> {
        Ok(self.disk.list(&self.dir)?.iter().any(|name| name == mark.file_name()))
    }

    pub fn mark(&self, mark: Mark) -> StorageResult<()> {
        if !self.has(mark)? {
            self.disk.create(&self.dir.join(mark.file_name()))?.sync()?;
            self.disk.sync_dir(&self.dir)?;
        }
        Ok(())
    }

    pub(crate) fn founded_by_mistake(&self) -> Error {
        let (dir, file) = (self.dir.display(), Mark::OlderCluster.file_name());
        let problem = format!("{dir} began a new, empty cluster, but an older one still knows this node");
        Error::new(ErrorKind::Conflict, problem).with_help(format!(
            "empty the directory, and start it with --join and the address of another node. To keep the new \
                cluster, remove the file `{file}` from it"
        ))
    }

    /// Returns a random value that is the same at every start. With it, a restarted node proves that it is the node
    /// that a caller was connected to.
    pub fn secret(&self) -> [u64; 4] {
        self.identity.lock().secret
    }

    /// Whether an earlier release was the last to use the directory.
    pub(crate) fn needs_upgrade(&self) -> StorageResult<bool> {
        Ok(!FORMAT.is_current(&*self.disk, &self.path)?)
    }

    /// Gives the directory this release's version, so that earlier releases refuse it from now on.
    pub(crate) fn upgrade(&self) -> StorageResult<()> {
        FORMAT.publish(&*self.disk, &self.path, &*self.identity.lock())
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Identity) -> T) -> T {
        read(&self.identity.lock())
    }

    /// Changes the identity. The change is durable on return.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Identity)) -> StorageResult<()> {
        let mut identity = self.identity.lock();
        let mut changed = identity.clone();
        change(&mut changed);
        if changed != *identity {
            FORMAT.publish(&*self.disk, &self.path, &changed)?;
            *identity = changed;
        }
        Ok(())
    }
}

impl Identity {
    fn new(node: NodeId, random: &dyn Fn() -> u64) -> Self {
        Self { node, directory: random(), secret: std::array::from_fn(|_| random()), ..Self::default() }
    }

    fn founded_alone(&self, admission: &ClusterIdentity) -> bool {
        matches!(&admission.founders[..], [only] if only.directory == self.directory)
    }

    fn check(&self, options: &ClusterOptions, dir: &Path) -> Result<()> {
        let (Some(admission), dir) = (&self.admission, dir.display()) else { return Ok(()) };
        if options.node.is_some_and(|node| node != self.node) {
            return Err(Error::invalid(format!("{dir} belongs to node {}", self.node))
                .with_help("give that as --node-id, or use a new --data-dir"));
        }
        if let Some(wanted) = options.cluster_id.filter(|wanted| *wanted != admission.cluster) {
            return Err(Error::invalid(format!("{dir} is in cluster {:016x}, not {wanted:016x}", admission.cluster))
                .with_help("check --data-dir and --cluster-id"));
        }
        if options.shards.is_some_and(|shards| shards != admission.shards) {
            return Err(Error::invalid(format!("{dir} has {} shards, and that cannot change", admission.shards))
                .with_help("leave out --shards, or use a new --data-dir"));
        }
        let wants_company = match &options.bootstrap {
            Bootstrap::Alone => false,
            Bootstrap::Found(peers) => peers.len() > 1,
            Bootstrap::Join(_) => true,
        };
        if wants_company && self.founded_alone(admission) && self.addresses.is_empty() {
            return Err(Error::invalid(format!("{dir} already holds a cluster of its own"))
                .with_help("to keep its data, start it without --peers or --join and have the others --join it"));
        }
        Ok(())
    }
}

//! Admission control for memory and disk. A write is delayed or refused before it is proposed, never at apply.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use logmill_cluster::{Cluster, DiskSpace, Leadership, RETRY_PAUSE};
use logmill_shard::{Command, Outcome};
use logmill_types::memory::{Account, Reservation};
use logmill_types::spill::SpillFiles;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorKind, Result, ShardId};
use parking_lot::Mutex;

use crate::Limits;

/// A record is written twice: to the Raft log, and to its partition's segment.
const COPIES_ON_DISK: u64 = 2;

/// How often free disk space is polled, since changes are not notified. No disk fills the reserve in this time.
pub const DISK_RECHECK: Duration = Duration::from_millis(200);

/// Free disk space is also measured each time that this fraction of the reserve has been logged.
const MEASUREMENTS_PER_RESERVE: u64 = 64;

const FULL_DISK_HELP: &str = "delete a topic or add space. Reads and deletes still work";

/// A memory reservation for one write. Dropping it releases the memory.
pub struct Permit {
    _bytes: Reservation,
}

impl Permit {
    /// Submits a command as [`Leadership::submit`] does, and holds the permit until the command's outcome.
    pub fn submit(
        self,
        leadership: &Leadership,
        command: Command,
    ) -> impl Future<Output = Result<impl Future<Output = Result<Outcome>> + use<>>> {
        leadership.submit(command, move |_| drop(self))
    }
}

/// Decides whether the node has the memory and the disk space for a write.
pub struct Admission {
    cluster: Arc<Cluster>,
    writes: Account,
    waiting: Account,
    disk_reserve_bytes: u64,
    /// The free disk space when it was last measured, and [`Cluster::logged_bytes`] at that time.
    measured: Mutex<(u64, u64)>,
}

impl Admission {
    pub fn new(cluster: Arc<Cluster>, limits: &Limits) -> Self {
        let writes = cluster.env().memory.account("writes", limits.proposal_bytes);
        let waiting = cluster.env().memory.account("waiting_writes", limits.proposal_bytes);
        Self { writes, waiting, disk_reserve_bytes: limits.disk_reserve_bytes, measured: Mutex::default(), cluster }
    }

    /// Waits until the node has room for a write of `bytes`.
    pub async fn admit(&self, bytes: usize) -> Permit {
        self.cluster.log_has_room().await;
        Permit { _bytes: self.writes.reserve(bytes).await }
    }

    /// Reserves memory for a large request that must wait before its write is admitted. This fails instead of waiting,
    /// because the caller may hold memory that other requests are waiting for.
    pub fn set_aside(&self, bytes: usize) -> Result<Permit> {
        let permit = match &self.waiting {
            waiting if waiting.reserved() == 0 => Some(waiting.force(bytes)),
            waiting => waiting.try_reserve(bytes),
        };
        permit
            .map(|_bytes| Permit { _bytes })
            .ok_or_else(|| Error::unavailable("the node has too many commits waiting"))
    }

    pub async fn propose(&self, leadership: &Leadership, command: Command) -> Result<Outcome> {
        let holds_commits =
            || leadership.shard().holds_commits(self.cluster.stamp()).map_err(|error| leadership.unreadable(error));
        while command.commits_across_shards() && holds_commits()? {
            leadership.during(tokio::time::sleep(RETRY_PAUSE).map(Ok)).await?;
        }
        let permit = self.admit(command.size()).await;
        permit.submit(leadership, command).await?.await
    }

    /// Polls free disk space and announces its level to the other nodes, since this node replicates their writes.
    pub(crate) async fn watch_disk(self: Arc<Self>) -> Result<()> {
        loop {
            self.cluster.announce_disk_space(match self.measure_disk()? {
                available if available < self.reserve(DiskSpace::Full) => DiskSpace::Full,
                available if available < self.reserve(DiskSpace::Low) => DiskSpace::Low,
                _ => DiskSpace::Ample,
            });
            tokio::time::sleep(DISK_RECHECK).await;
        }
    }

    fn measure_disk(&self) -> Result<u64> {
        let (logged, available) = (self.cluster.logged_bytes(), self.cluster.available_disk_bytes()?);
        *self.measured.lock() = (available, logged);
        Ok(available)
    }

    /// Returns the free disk space. The last measurement serves if it was far above `needed` and little has been
    /// written since, which saves a system call for each write.
    fn available_bytes(&self, needed: u64) -> Result<u64> {
        let (available, logged_then) = *self.measured.lock();
        let is_recent = self.cluster.logged_bytes() - logged_then < self.disk_reserve_bytes / MEASUREMENTS_PER_RESERVE;
        if is_recent && available >= needed + self.disk_reserve_bytes { Ok(available) } else { self.measure_disk() }
    }

    /// Returns a factory of temporary files, which stop growing well before producers would be refused.
    pub fn spill_files(&self) -> SpillFiles {
        self.cluster.spill_files(2 * self.disk_reserve_bytes)
    }

    /// Returns how many bytes other temporary files may take, so that they too stop well before producers are refused.
    pub fn spare_disk_bytes(&self) -> u64 {
        self.cluster.available_disk_bytes().unwrap_or(0).saturating_sub(self.reserve(DiskSpace::Low))
    }

    /// Returns the free space, in bytes, below which a disk is at `level`.
    fn reserve(&self, level: DiskSpace) -> u64 {
        self.disk_reserve_bytes * if level == DiskSpace::Full { 1 } else { 2 }
    }

    /// Fails if the admitted writes would cut into this disk's reserve, or another replica's disk is full.
    pub fn check_disks(&self, shard: ShardId) -> Result<()> {
        self.check_disks_against(shard, DiskSpace::Full)
    }

    /// Fails if another replica's disk has reached `level`, or this node's would after the admitted writes.
    pub fn check_disks_against(&self, shard: ShardId, level: DiskSpace) -> Result<()> {
        if let Some(node) = self.cluster.view().node_short_of_disk(shard, level, self.cluster.node()) {
            let problem = format!("the disk of node {node} is nearly full");
            return Err(Error::new(ErrorKind::DiskFull, problem).with_help(FULL_DISK_HELP));
        }
        let reserve = self.reserve(level);
        let needed = reserve + COPIES_ON_DISK * self.writes.reserved() as u64;
        let available = self.available_bytes(needed)?;
        if available >= needed {
            return Ok(());
        }
        let (available, reserve) = (format_size(available), format_size(reserve));
        let node = self.cluster.node();
        let problem = format!("the disk of node {node} is nearly full: {available} is free, {reserve} is reserved");
        Err(Error::new(ErrorKind::DiskFull, problem).with_help(FULL_DISK_HELP))
    }
}

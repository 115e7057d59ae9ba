//! The limits on memory and disk. They hold back or refuse a write before it is proposed, never at apply.

use std::sync::Arc;

use logmill_proto::units::format_size;
use logmill_proto::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Service;

/// A record is written to the log, and again to its segment.
const COPIES_ON_DISK: u64 = 2;

pub(crate) struct Admission {
    total_bytes: usize,
    free_bytes: Arc<Semaphore>,
}

/// Room in memory for one write, until it is dropped.
pub struct Permit {
    _bytes: OwnedSemaphorePermit,
}

impl Admission {
    pub fn new(total_bytes: usize) -> Self {
        let total_bytes = total_bytes.min(u32::MAX as usize);
        Self { total_bytes, free_bytes: Arc::new(Semaphore::new(total_bytes)) }
    }
}

impl Service {
    /// Waits until the node has room for a write of `bytes`.
    pub async fn admit(&self, bytes: usize) -> Permit {
        self.cluster.log_has_room().await;
        let wanted = bytes.min(self.admission.total_bytes) as u32;
        let permit = self.admission.free_bytes.clone().acquire_many_owned(wanted).await;
        Permit { _bytes: permit.expect("the semaphore is never closed") }
    }

    /// Fails unless the disk can take all admitted writes and still keep its reserve.
    pub(crate) fn check_disk(&self) -> Result<()> {
        let admitted = (self.admission.total_bytes - self.admission.free_bytes.available_permits()) as u64;
        let (available, reserve) = (self.cluster.available_disk_bytes()?, self.limits.disk_reserve_bytes);
        if available >= reserve + COPIES_ON_DISK * admitted {
            return Ok(());
        }
        let (available, reserve) = (format_size(available), format_size(reserve));
        Err(Error::new(
            ErrorKind::DiskFull,
            format!("the disk is nearly full: {available} is free, {reserve} is reserved"),
        )
        .with_help("delete a topic or add space. Reads and deletes still work"))
    }
}

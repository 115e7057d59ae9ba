//! A partition as its readers see it: committed records, and a way to wait for more.

use logmill_log::segments::PartitionLog;
use logmill_proto::Offset;
use tokio::sync::watch;

pub struct Partition {
    pub log: PartitionLog,
    /// `None` once the partition is deleted.
    end: watch::Sender<Option<Offset>>,
}

impl Partition {
    pub(crate) fn new(log: PartitionLog) -> Self {
        Self { end: watch::Sender::new(Some(log.end_offset())), log }
    }

    pub(crate) fn announce(&self, end: Option<Offset>) {
        self.end.send_replace(end);
    }

    /// Waits until a record at `offset` is committed. Returns false if the partition is deleted first.
    pub async fn appended(&self, offset: Offset) -> bool {
        self.end.subscribe().wait_for(|end| end.is_none_or(|end| end > offset)).await.is_ok_and(|end| end.is_some())
    }
}

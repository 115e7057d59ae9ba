//! Runs the write-ahead log's group commit.

use std::sync::Arc;

use logmill_log::wal::{Flusher, Wal};
use logmill_types::Error;
use tokio::sync::{Notify, watch};

use crate::Lifecycle;

/// The number of files in the log, and whether checkpoints are shortening it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct LogLength {
    pub files: u64,
    pub is_shortening: bool,
}

pub struct LogWriter {
    pub(crate) flusher: Flusher,
    pub(crate) wal: Arc<Wal>,
    pub(crate) lifecycle: Lifecycle,
    pub(crate) length: watch::Sender<LogLength>,
    pub(crate) checkpoint_wanted: Arc<Notify>,
    /// Reports a failed flush. The channel closes when the writer ends.
    pub(crate) fault: watch::Sender<Option<Error>>,
}

/// Each method returns false once the log has stopped.
impl LogWriter {
    pub fn block_until_work(&self) -> bool {
        self.flusher.wait()
    }

    pub async fn work(&mut self) -> bool {
        std::future::poll_fn(move |context| self.flusher.poll_wait(context)).await
    }

    pub fn flush(&mut self) -> bool {
        if let Err(error) = self.flusher.flush() {
            self.fault.send_replace(Some(error.clone().into()));
            self.lifecycle.fail(error.into());
            return false;
        }
        let files = self.wal.file_count() as u64;
        if self.length.send_if_modified(|length| std::mem::replace(&mut length.files, files) != files) {
            self.checkpoint_wanted.notify_one();
        }
        true
    }
}

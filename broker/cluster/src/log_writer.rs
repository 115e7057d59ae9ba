//! Runs the write-ahead log's group commit.
//!
//! After a small commit with nothing queued behind it, the thread that synced the log goes on to apply the entries and
//! answer the clients, as a [`Chain`]. A second thread stands by, so that the log never waits for that work.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use logmill_log::wal::{FLUSHING_THREADS, Flusher, Wal};
use logmill_types::Error;
use logmill_types::limits::THREAD_STACK_BYTES;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use crate::Lifecycle;
use crate::inline::Chain;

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

impl LogWriter {
    /// Waits for something to flush. Returns false once the log has stopped.
    pub async fn work(&mut self) -> bool {
        std::future::poll_fn(move |context| self.flusher.poll_wait(context)).await
    }

    /// Flushes what is queued. A failure stops the log and the node. `on_busy` is that of [`Flusher::flush`].
    pub fn flush(&mut self, on_busy: impl FnOnce()) {
        if let Err(error) = self.flusher.flush(on_busy) {
            self.fault.send_replace(Some(error.clone().into()));
            return self.lifecycle.fail(error.into());
        }
        let files = self.wal.file_count() as u64;
        if self.length.send_if_modified(|length| std::mem::replace(&mut length.files, files) != files) {
            self.checkpoint_wanted.notify_one();
        }
    }

    /// Starts the threads that flush the log until it stops.
    pub(crate) fn start_threads(self) -> io::Result<()> {
        let (wal, runtime) = (self.wal.clone(), Handle::current());
        let threads = Arc::new(LogThreads { wal, runtime, is_chaining: false.into(), writer: Mutex::new(self) });
        (0..FLUSHING_THREADS).try_for_each(|number| {
            let (threads, builder) = (threads.clone(), std::thread::Builder::new().name("wal".to_owned()));
            builder.stack_size(THREAD_STACK_BYTES).spawn(move || threads.run(number)).map(drop)
        })
    }
}

struct LogThreads {
    wal: Arc<Wal>,
    runtime: Handle,
    /// Whether one of the threads runs a chain. The other must then stay free for the log.
    is_chaining: AtomicBool,
    /// Only the thread that has the log's turn takes the lock.
    writer: Mutex<LogWriter>,
}

impl LogThreads {
    fn run(&self, number: usize) {
        while self.wal.take_turn(number) {
            if let Some(chain) = self.flush_until_idle()
                && !self.is_chaining.swap(true, Ordering::Relaxed)
            {
                chain.run_on(&self.runtime);
                self.is_chaining.store(false, Ordering::Relaxed);
            }
        }
    }

    /// Returns the tasks that the last flush has woken, unless they have gone to tokio.
    fn flush_until_idle(&self) -> Option<Chain> {
        loop {
            let mut chain = Chain::begin();
            self.writer.lock().flush(|| chain = None);
            if self.wal.end_turn() {
                return chain;
            }
        }
    }
}

//! The injected environment: disk, network, threads, clock and randomness. Timers are tokio's, also in a simulation.

use std::io;
use std::sync::Arc;

use logmill_log::disk::Disk;
use logmill_shard::store::StateStores;
use logmill_types::memory::MemoryPool;
use logmill_types::time::Clock;
use tokio::sync::oneshot;

use crate::LogWriter;
use crate::network::Network;

#[derive(Clone)]
pub struct Env {
    pub disk: Arc<dyn Disk>,
    pub stores: Arc<dyn StateStores>,
    pub memory: MemoryPool,
    pub network: Arc<dyn Network>,
    pub threads: Arc<dyn Threads>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Fn() -> u64 + Send + Sync>,
}

pub type BlockingWork = Box<dyn FnOnce() + Send>;

/// Runs the work that waits for the disk.
pub trait Threads: Send + Sync {
    fn run(&self, job: BlockingWork);
    /// Starts a loop that flushes the write-ahead log whenever it has work, until the log stops.
    fn run_log(&self, writer: LogWriter) -> io::Result<()>;
}

pub struct SystemThreads;

impl Threads for SystemThreads {
    fn run(&self, job: BlockingWork) {
        tokio::task::spawn_blocking(job);
    }

    fn run_log(&self, writer: LogWriter) -> io::Result<()> {
        writer.start_threads()
    }
}

impl Env {
    /// Runs `work` off the async threads. Once begun, it ends even if nobody waits for it any more.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, done) = oneshot::channel();
        let caught = move || std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        self.threads.run(Box::new(move || drop(sender.send(caught()))));
        match done.await {
            Ok(outcome) => outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // The runtime is shutting down, and will drop this task.
            Err(_) => std::future::pending().await,
        }
    }
}

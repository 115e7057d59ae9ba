//! A machine: a disk and a clock, and the node's process while it runs.

use std::io;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::LocalBoxFuture;
use logmill_cluster::{BlockingWork, ClusterOptions, Directory, Env, LogWriter, Threads};
use logmill_log::disk::SimulatedDisk;
use logmill_service::{RequestContext, Service};
use logmill_shard::store::MemoryStores;
use logmill_topics::Limits;
use logmill_types::memory::MemoryPool;
use logmill_types::storage::MemoryStorage;
use logmill_types::time::{Clock, Millis};
use logmill_types::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::engine::engines;
use crate::network::Switch;
use crate::random::Random;

/// 2025-01-01T00:00:00Z.
pub(crate) const START: Millis = 1_735_689_600_000;

/// Small queues make back pressure common. Some steps are too large to run speculatively, as if their task were slow.
pub(crate) const LIMITS: Limits = Limits {
    proposal_bytes: 64 << 10,
    disk_reserve_bytes: 4 << 20,
    queue_bytes: 2 << 10,
    state_cache_bytes: 0,
    compaction_bytes: 400,
    group_bytes: 1 << 20,
    ride_bytes: 135,
    threads: 2,
    clock_doubt: Duration::from_hours(1),
};

/// The memory limit has room for two steps, so that tasks often wait for memory.
const MEMORY_BYTES: usize = 32 << 20;

/// The largest clock skew, in either direction.
pub(crate) const MAX_SKEW: Millis = 100_000;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct SkewedClock {
    began: Instant,
    pub skew: AtomicI64,
}

impl Clock for SkewedClock {
    fn now(&self) -> Millis {
        START + self.began.elapsed().as_millis() as Millis + self.skew.load(Ordering::Relaxed)
    }
}

/// Delays disk work, usually briefly but occasionally for a long time.
struct SlowDisk(Random);

fn disk_delay(random: &Random) -> Duration {
    random.millis(if random.one_in(200) { 0..400 } else { 0..3 })
}

impl Threads for SlowDisk {
    fn run(&self, job: BlockingWork) {
        let delay = disk_delay(&self.0);
        tokio::spawn(async move {
            sleep(delay).await;
            job();
        });
    }

    fn run_log(&self, mut writer: LogWriter) -> io::Result<()> {
        let random = self.0.clone();
        tokio::spawn(async move {
            while writer.work().await {
                sleep(disk_delay(&random)).await;
                writer.flush(|| ());
            }
        });
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Process {
    pub dead: CancellationToken,
    pub context: OnceLock<RequestContext>,
    /// The error that made the process stop by itself.
    pub fault: OnceLock<Error>,
}

impl Process {
    async fn run(self: Arc<Self>, env: Env, options: ClusterOptions, storage: MemoryStorage) {
        let opening = async {
            let directory = Directory::claim(env.disk.clone(), &*env.random, &options)?;
            Ok(Service::open(env, directory, options, LIMITS, engines(storage), None).await?.embedded())
        };
        let abandoned = async {
            self.dead.cancelled().await;
            // A node that has lost its disk ends its own tasks. A node that waits for others has no tasks yet.
            sleep(Duration::from_secs(1)).await;
        };
        let opened = tokio::select! {
            opened = opening => opened,
            () = abandoned => return,
        };
        let context = match opened {
            Ok(context) => self.context.get_or_init(|| context),
            Err(fault) => return self.end(Some(fault)),
        };
        self.dead.run_until_cancelled(context.cluster().lifecycle().stopping()).await;
        self.end(context.cluster().lifecycle().fault());
        context.cluster().lifecycle().fail(Error::internal("the process is dead"));
        let _ = context.cluster().close().await;
    }

    fn end(&self, fault: Option<Error>) {
        if let Some(fault) = fault.filter(|_| !self.dead.is_cancelled()) {
            self.fault.get_or_init(|| fault);
            self.dead.cancel();
        }
    }

    pub fn context(&self) -> Option<&RequestContext> {
        self.context.get().filter(|_| !self.dead.is_cancelled())
    }

    /// Runs a request as a client would see it: there is no answer if the node dies or takes too long.
    pub async fn request<T>(&self, work: LocalBoxFuture<'_, Result<T>>) -> Result<T> {
        let answer = self.dead.run_until_cancelled(timeout(REQUEST_TIMEOUT, work)).await;
        let answer = answer.and_then(Result::ok).filter(|_| !self.dead.is_cancelled());
        answer.unwrap_or_else(|| Err(Error::new(ErrorKind::UnknownOutcome, "there was no answer")))
    }
}

pub(crate) struct Machine {
    pub options: ClusterOptions,
    pub disk: SimulatedDisk,
    pub clock: Arc<SkewedClock>,
    pub process: Option<Arc<Process>>,
    pub is_damaged: bool,
    pub is_leaving: bool,
}

impl Machine {
    pub fn new(options: ClusterOptions, began: Instant) -> Self {
        let clock = Arc::new(SkewedClock { began, skew: AtomicI64::new(0) });
        Self { options, disk: SimulatedDisk::default(), clock, process: None, is_damaged: false, is_leaving: false }
    }

    pub fn start(&mut self, switch: &Arc<Switch>, storage: &MemoryStorage, random: &Random) {
        let (None, Some(node)) = (&self.process, self.options.node) else { return };
        let (process, draws) = (Arc::new(Process::default()), random.clone());
        let env = Env {
            disk: Arc::new(self.disk.clone()),
            // The budget is so small that layers are often frozen and flushed between checkpoints.
            stores: Arc::new(MemoryStores::new(Arc::new(self.disk.clone()), 4096 << random.within(0..5))),
            memory: MemoryPool::new(MEMORY_BYTES),
            network: Arc::new(switch.listen(node, process.dead.clone())),
            threads: Arc::new(SlowDisk(random.clone())),
            clock: self.clock.clone(),
            random: Arc::new(move || draws.any()),
        };
        tokio::spawn(process.clone().run(env, self.options.clone(), storage.clone()));
        self.process = Some(process);
    }

    /// Kills the process. Unsynced writes survive, because the page cache outlives the process.
    pub fn kill(&mut self) {
        self.process.take().inspect(|process| process.dead.cancel());
        self.disk = self.disk.after_process_crash();
    }

    pub fn cut_power(&mut self, random: &Random) {
        self.process.take().inspect(|process| process.dead.cancel());
        self.disk = self.disk.after_power_cut(random.any());
    }

    pub fn wipe(&mut self) {
        self.kill();
        (self.disk, self.is_damaged) = (SimulatedDisk::default(), false);
    }
}

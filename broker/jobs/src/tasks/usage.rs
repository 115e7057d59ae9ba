//! The CPU time and bytes that each job has used on this node since the node started.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use logmill_cluster::inline::{QUICK, QUICK_POLLS_IN_A_ROW};
use logmill_types::{JobId, ShardId};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::activity::Activity;
use crate::TaskRunner;

#[derive(Default)]
pub struct Total(AtomicU64);

impl Total {
    pub fn add(&self, more: usize) {
        self.0.fetch_add(more as u64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Usage {
    pub cpu_nanos: Total,
    pub read_bytes: Total,
    /// The size of the job's steps, including output, state and rows for other tasks.
    pub written_bytes: Total,
    pub(super) tasks: Mutex<BTreeMap<ShardId, Activity>>,
}

pub(crate) type Usages = Mutex<BTreeMap<JobId, Arc<Usage>>>;

/// Runs `work`, and adds the CPU time of each poll to the job's usage.
///
/// Reading a thread's CPU clock is a system call. So while polls are short, their time by the wall clock stands for it.
/// That overstates the first long poll after them, if it waits for the disk or for a core.
pub(super) async fn timed(usage: Arc<Usage>, work: impl Future<Output = ()>) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (mut work, mut quick_polls) = (std::pin::pin!(work), 0u32);
    std::future::poll_fn(|context| {
        let (began, cpu_before) = (Instant::now(), (quick_polls < QUICK_POLLS_IN_A_ROW).then(cpu_time));
        let polled = work.as_mut().poll(context);
        let elapsed = began.elapsed();
        let used = cpu_before.map_or(elapsed, |before| cpu_time().saturating_sub(before));
        quick_polls = if used < QUICK { quick_polls.saturating_add(1) } else { 0 };
        usage.cpu_nanos.add(used.as_nanos() as usize);
        polled
    })
    .await;
}

impl TaskRunner {
    pub fn usage(&self, job: JobId) -> Arc<Usage> {
        let mut usages = self.usages.lock();
        if !usages.contains_key(&job) {
            let catalog = self.cluster.catalog();
            let live: std::collections::BTreeSet<_> = catalog.jobs.values().map(|job| job.id).collect();
            usages.retain(|id, _| live.contains(id));
        }
        usages.entry(job).or_default().clone()
    }
}

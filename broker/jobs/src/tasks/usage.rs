//! The CPU time and bytes that each job has used on this node since the node started.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use logmill_types::JobId;
use parking_lot::Mutex;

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
}

pub(crate) type Usages = Mutex<BTreeMap<JobId, Arc<Usage>>>;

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

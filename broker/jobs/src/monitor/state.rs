//! Reads a job's committed state and metrics for users.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join_all;
use logmill_catalog::Job;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_engine::migration::Entry;
use logmill_types::partitioner::key_hash;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorKind, JobId, Result};
use serde::{Deserialize, Serialize};

use crate::JobMonitor;

const MAX_SHOWN_BYTES: usize = 16 << 20;
const ENTRIES_PER_SEEK: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadState(JobId, Range<Bytes>);

impl LeaderRpc for ReadState {
    type Answer = Vec<Entry>;

    async fn answer(self, service: &JobMonitor, leadership: &Leadership) -> Result<Vec<Entry>> {
        leadership.confirm().await?;
        let (Self(job, mut range), shard) = (self, leadership.shard().clone());
        let scan = move || {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while bytes <= MAX_SHOWN_BYTES {
                let found = shard.scan_task_state(job, &range.start, &range.end, ENTRIES_PER_SEEK)?;
                let Some((last, _)) = found.last() else { return Ok(Some(entries)) };
                range.start = [last, &[0][..]].concat().into();
                bytes += found.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
                entries.extend(found);
            }
            Ok(None)
        };
        let entries = service.cluster.env().blocking(scan).await.map_err(|error| leadership.unreadable(error))?;
        entries.ok_or_else(|| {
            Error::new(ErrorKind::TooLarge, format!("that state is over {}", format_size(MAX_SHOWN_BYTES as u64)))
                .with_help("have the processor write what you need to a side output")
        })
    }
}

impl JobMonitor {
    /// Returns a key's state, or without a key the broadcast state, as a JSON object.
    pub async fn job_state(&self, name: &str, key: Option<&[u8]>) -> Result<String> {
        let job = self.cluster.fresh_catalog().await?.job(name)?.clone();
        let layout = self.engines.get(&job.program)?.state_layout().ok_or_else(|| {
            Error::invalid(format!("job `{}` runs no processor, so its state has no form to show", job.name))
                .with_help("read a view with SELECT")
        })?;
        let owner = job.owners[key.map_or(0, key_hash) as usize % job.owners.len()];
        let mut entries = Vec::new();
        for range in layout.ranges(key) {
            entries.extend(self.ask(owner, ReadState(job.id, range)).await?);
        }
        // A rescale or a restore may have moved the state during the read.
        if self.cluster.fresh_catalog().await?.job(name)?.id != job.id {
            return Err(Error::unavailable(format!("job `{name}` was changed while its state was read")));
        }
        layout.show(&entries, self.cluster.now())
    }

    pub(super) async fn job_metrics(&self, job: &Job) -> Result<BTreeMap<String, i64>> {
        let mut totals = BTreeMap::<_, i64>::new();
        let Some(layout) = self.engines.get(&job.program)?.state_layout() else { return Ok(totals) };
        let ask = |shard| self.ask(shard, ReadState(job.id, layout.metrics_range()));
        for entry in try_join_all(job.task_shards().into_iter().map(ask).collect::<Vec<_>>()).await?.concat() {
            let (name, share) = layout.metric(&entry);
            totals.entry(name).and_modify(|total| *total = total.saturating_add(share)).or_insert(share);
        }
        Ok(totals)
    }
}

//! Lets reports and waits query a sink's tasks and ask them to flush.

use futures::future::join_all;
use logmill_catalog::Job;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_types::step::TROUBLE_KEY;
use logmill_types::{JobId, Result};
use serde::{Deserialize, Serialize};

use crate::JobMonitor;

/// Asks a sink's task why its destination is not accepting writes. The reply is `None` if there is no problem.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct VisitSink {
    job: JobId,
    /// Whether the task should publish the rows that it is buffering for a fuller file.
    hurries: bool,
}

impl LeaderRpc for VisitSink {
    type Answer = Option<String>;

    async fn answer(self, service: &JobMonitor, leadership: &Leadership) -> Result<Option<String>> {
        if self.hurries {
            let _ = service.hurried.send(self.job);
        }
        let trouble =
            leadership.shard().task_state(self.job, TROUBLE_KEY).map_err(|error| leadership.unreadable(error))?;
        Ok(trouble.map(|text| String::from_utf8_lossy(&text).into_owned()))
    }
}

impl JobMonitor {
    /// If the job is a sink that is waiting for its destination, returns the reason.
    pub(super) async fn visit_sink(&self, job: &Job, hurries: bool) -> Option<String> {
        let shards = job.task_shards().into_iter().filter(|_| job.is_sink());
        let visits: Vec<_> = shards.map(|shard| self.ask(shard, VisitSink { job: job.id, hurries })).collect();
        join_all(visits).await.into_iter().find_map(|trouble| trouble.ok()?)
    }
}

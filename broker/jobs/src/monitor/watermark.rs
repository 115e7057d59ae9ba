//! Reads a view's output watermark for the jobs that read the view.

use futures::future::try_join_all;
use logmill_catalog::Job;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_topics::outbox;
use logmill_types::step::ViewWatermark;
use logmill_types::time::Millis;
use logmill_types::{Error, JobId, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::JobMonitor;

pub(crate) fn view_watermark(leadership: &Leadership, view: JobId) -> Result<ViewWatermark> {
    let stored = leadership.shard().task_state(view, ViewWatermark::STATE_KEY);
    ViewWatermark::decode(stored.map_err(|error| leadership.unreadable(error))?)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadViewWatermark(pub JobId);

impl LeaderRpc for ReadViewWatermark {
    type Answer = ViewWatermark;

    async fn answer(self, _: &JobMonitor, leadership: &Leadership) -> Result<ViewWatermark> {
        leadership.confirm().await?;
        view_watermark(leadership, self.0)
    }
}

/// A request that returns once the task's watermark is past `seen` and the rows before it have reached `receiver`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitViewWatermark {
    view: JobId,
    receiver: ShardId,
    seen: Millis,
}

impl LeaderRpc for AwaitViewWatermark {
    type Answer = ViewWatermark;

    async fn answer(self, _: &JobMonitor, leadership: &Leadership) -> Result<ViewWatermark> {
        let mut applied = leadership.shard().watch_applied();
        loop {
            let passed = view_watermark(leadership, self.view)?;
            if passed.watermark > self.seen {
                return outbox::await_delivery(leadership, [self.receiver].into()).await.map(|()| passed);
            }
            applied.changed().await.map_err(|_| Error::unavailable("the shard has closed"))?;
        }
    }
}

impl JobMonitor {
    /// Waits for the watermarks of all the view's tasks to pass `seen`, and returns the lowest. It is for views whose
    /// tasks may each write to any partition.
    pub(crate) async fn delivered_watermark(
        &self,
        view: &Job,
        receiver: ShardId,
        seen: Millis,
    ) -> Result<ViewWatermark> {
        let rpc = AwaitViewWatermark { view: view.id, receiver, seen };
        let asking: Vec<_> =
            view.task_shards().into_iter().map(|shard| self.ask_until_answered(shard, rpc.clone())).collect();
        Ok(try_join_all(asking).await?.into_iter().min_by_key(|passed| passed.watermark).unwrap_or(ViewWatermark::LAST))
    }
}

//! How far a view's windows have come, for the jobs that read it.

use futures::future::try_join_all;
use logmill_cluster::Lead;
use logmill_proto::catalog::Job;
use logmill_proto::step::ViewWatermark;
use logmill_proto::time::Millis;
use logmill_proto::{Error, JobId, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::questions::Question;
use crate::{Service, outbox};

pub(crate) fn view_watermark(lead: &Lead, view: JobId) -> Result<ViewWatermark> {
    ViewWatermark::decode(
        lead.shard().task_state(view, ViewWatermark::STATE_KEY).map_err(|error| lead.unreadable(error))?,
    )
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadViewWatermark(pub JobId);

impl Question for ReadViewWatermark {
    type Answer = ViewWatermark;

    async fn answer(self, _: &Service, lead: &Lead) -> Result<ViewWatermark> {
        lead.confirm().await?;
        view_watermark(lead, self.0)
    }
}

/// Is answered once the task's watermark is past `seen`, and the rows before it have reached `receiver`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitViewWatermark {
    view: JobId,
    receiver: ShardId,
    seen: Millis,
}

impl Question for AwaitViewWatermark {
    type Answer = ViewWatermark;

    async fn answer(self, _: &Service, lead: &Lead) -> Result<ViewWatermark> {
        let mut applied = lead.shard().watch_applied();
        loop {
            let passed = view_watermark(lead, self.view)?;
            if passed.watermark > self.seen {
                return outbox::await_delivery(lead, [self.receiver].into()).await.map(|()| passed);
            }
            applied.changed().await.map_err(|_| Error::unavailable("the shard has closed"))?;
        }
    }
}

impl Service {
    /// For a view whose tasks may each write to any partition: the least of their watermarks, once that is past `seen`.
    pub(crate) async fn delivered_watermark(
        &self,
        view: &Job,
        receiver: ShardId,
        seen: Millis,
    ) -> Result<ViewWatermark> {
        let question = AwaitViewWatermark { view: view.id, receiver, seen };
        let asking: Vec<_> = view.task_shards().into_iter().map(|shard| self.insist(shard, question.clone())).collect();
        Ok(try_join_all(asking).await?.into_iter().min_by_key(|passed| passed.watermark).unwrap_or(ViewWatermark::LAST))
    }
}

//! Finds a time such that a task has received the rows of all records that were stored before it.
//!
//! A task needs this because it must remember a key's deletion while an older record of that key can still reach it.

use std::time::Duration;

use futures::future::try_join_all;
use logmill_catalog::Job;
use logmill_cluster::{Propose, RpcService, retry_until_done};
use logmill_shard::{Command, Outcome};
use logmill_topics::errors::unexpected;
use logmill_types::time::Millis;
use logmill_types::{Error, Result, ShardId};
use tokio::time::sleep;

use super::{Tasks, inputs};
use crate::JobMonitor;

/// A safety margin: a batch that is offered to tasks is stamped shortly before it enters the log.
const OFFER_TIME: Millis = 1000;
/// The pause between attempts, each of which costs a log entry on each of the job's shards.
const PAUSE: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(500);

impl JobMonitor {
    /// Returns a lower bound on the time of any record that these shards store from now on.
    async fn least_time(&self, shards: Vec<ShardId>) -> Result<Millis> {
        let read = async |shard| match self.cluster.ask_until_answered(shard, Propose(Command::ReadTime)).await? {
            Outcome::Time(time) => Ok(time - OFFER_TIME),
            other => Err(unexpected(other)),
        };
        let times = try_join_all(shards.into_iter().map(&read).collect::<Vec<_>>()).await?;
        Ok(times.into_iter().min().unwrap_or_default())
    }

    /// Returns a time later than `after`, once the task on `shard` has the rows of all records stored before that time.
    pub(crate) async fn processed_before(&self, job: &Job, shard: ShardId, after: Millis) -> Result<Millis> {
        let time = loop {
            sleep(PAUSE).await;
            if self.cluster.stamp() - OFFER_TIME > after
                && let time = self.least_time(job.task_shards()).await?
                && time > after
            {
                break time;
            }
        };
        let catalog = retry_until_done(|| self.cluster.fresh_catalog()).await?;
        if !catalog.job(&job.name).is_ok_and(|current| (current.id, current.revision) == (job.id, job.revision)) {
            return Err(Error::unavailable("the job has changed"));
        }
        let mut senders = self.tasks(&catalog, job).await?;
        let ends: Vec<_> = inputs(&catalog, job, &senders)?.into_iter().map(|input| input.end).collect();
        while inputs(&catalog, job, &senders)?.iter().zip(&ends).any(|(input, end)| input.progress.position < *end) {
            sleep(RECHECK).await;
            senders = self.tasks(&catalog, job).await?;
        }
        let has_received = |tasks: &Tasks| {
            let mut sent = senders.values().flat_map(|task| &task.edges).filter(|(edge, _)| edge.receiver == shard);
            sent.all(|(edge, span)| tasks.get(&shard).and_then(|it| it.progress.received.get(edge)) >= Some(&span.end))
        };
        while !has_received(&self.tasks(&catalog, job).await?) {
            sleep(RECHECK).await;
        }
        Ok(time)
    }
}

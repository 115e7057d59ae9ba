//! Deletes a partition's oldest records: by age, by partition size, or on a user's request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use logmill_catalog::Topic;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_log::StorageResult;
use logmill_shard::Command;
use logmill_types::time::Millis;
use logmill_types::topic_config::{RETENTION_BYTES, RETENTION_TIME};
use logmill_types::{CatalogVersion, Error, ErrorKind, Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use super::Candidate;
use crate::clock::stored_since;
use crate::errors::done;
use crate::readers::Readers;
use crate::{LogCleaner, fetch};

/// A trim waits until the oldest record is overdue by the retention time divided by this, so that one trim covers many
/// batches.
const SLACK_DIVISOR: Millis = 16;
const MAX_SLACK: Millis = 300_000;

fn has_retention(topic: &Topic) -> bool {
    topic.may_be_trimmed()
        && [RETENTION_TIME, RETENTION_BYTES].iter().any(|setting| setting.limit(&topic.config).is_some())
}

/// Returns the new start offset if retention moves it. If `now` is `None`, only the size limit applies.
fn new_start(
    Candidate { topic, id, view, limit }: Candidate<'_>,
    corrections: &[Millis],
    now: Option<Millis>,
) -> StorageResult<Option<(PartitionId, Offset)>> {
    let (log, mut start) = (&view.partition.log, view.cleaner_state.start);
    if let Some(kept) = RETENTION_BYTES.limit(&topic.config) {
        // As in Kafka, only whole segments are deleted, and only while at least `retention.bytes` remain.
        let spans = log.spans();
        let mut size: u64 = spans.iter().map(|(_, bytes)| bytes).sum();
        for (span, bytes) in spans {
            size -= bytes;
            start = if size >= kept { span.end } else { start };
        }
    }
    if let Some(now) = now {
        let oldest = RETENTION_TIME.before(&topic.config, now);
        let slack = (now.saturating_sub(oldest) / SLACK_DIVISOR).min(MAX_SLACK);
        if oldest > 0 && start < limit && stored_since(log, corrections, oldest - slack, now)? > start {
            start = stored_since(log, corrections, oldest, now)?;
        }
    }
    Ok(Some((id, start.min(limit))).filter(|(_, start)| *start > view.cleaner_state.start))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Trim(Vec<(PartitionId, Offset)>);

impl LeaderRpc for Trim {
    type Answer = ();

    async fn answer(self, service: &LogCleaner, leadership: &Leadership) -> Result<()> {
        leadership.confirm().await?;
        let catalog = service.cluster.catalog();
        for &(id, start) in &self.0 {
            let ((topic, _), bounds) = (service.cluster.route(id)?, fetch::bounds(leadership, id)?);
            let refuse = |kind, why: String, help: String| {
                let problem = format!("`{}/{}` cannot be trimmed to offset {start}: {why}", topic.name, id.index);
                Err(Error::new(kind, problem).with_help(help))
            };
            match Readers::of(&catalog, &topic).slowest(leadership.shard(), id) {
                _ if !topic.may_be_trimmed() => {
                    let help = "set cleanup.policy=compact,delete if keys may lose their last record".to_owned();
                    return refuse(ErrorKind::Conflict, "the topic is only compacted".to_owned(), help);
                }
                _ if start <= bounds.start => {}
                _ if let Some(operation) = catalog.operation_over(&topic.name) => {
                    return refuse(ErrorKind::Conflict, operation.describe(), "let it end first".to_owned());
                }
                _ if start > bounds.end => {
                    let help = "`logmill topic show` gives the offsets".to_owned();
                    return refuse(ErrorKind::OutOfRange, format!("it ends at {}", bounds.end), help);
                }
                _ if start > bounds.stable => {
                    let why = format!("a transaction is open from {}", bounds.stable);
                    return refuse(ErrorKind::Conflict, why, "`logmill transaction list` shows it".to_owned());
                }
                Some((position, job)) if start > position => {
                    let help = format!("run `logmill job wait {job}` first, or delete the job");
                    return refuse(ErrorKind::Conflict, format!("job `{job}` has read it only to {position}"), help);
                }
                _ => {}
            }
        }
        service.propose_trim(leadership, catalog.version, self.0).await
    }
}

impl LogCleaner {
    /// Deletes the records before each offset.
    pub async fn trim(&self, starts: Vec<(PartitionId, Offset)>) -> Result<()> {
        let mut shards = BTreeMap::<_, Trim>::new();
        for (id, start) in starts {
            shards.entry(self.cluster.route(id)?.1).or_default().0.push((id, start));
        }
        try_join_all(shards.into_iter().map(|(shard, trim)| self.ask(shard, trim)).collect::<Vec<_>>()).await.map(drop)
    }

    async fn propose_trim(
        &self,
        leadership: &Leadership,
        catalog: CatalogVersion,
        starts: Vec<(PartitionId, Offset)>,
    ) -> Result<()> {
        done(leadership.propose(Command::Trim { catalog, starts }).await?)?;
        self.cluster.free_deleted_files();
        Ok(())
    }

    pub(crate) async fn enforce_retention(self: Arc<Self>) {
        self.make_rounds("retention", |leadership| self.delete_expired(leadership)).await;
    }

    async fn delete_expired(&self, leadership: Leadership) -> Result<Duration> {
        let (catalog, now) = (self.cluster.catalog(), (!self.clock.doubts_clock()).then(|| self.cluster.now()));
        let corrections = catalog.clock_corrections.clone();
        let (starts, spent) = self
            .look_for_work(&leadership, &catalog, has_retention, move |it| new_start(it, &corrections, now))
            .await?;
        if !starts.is_empty() {
            self.propose_trim(&leadership, catalog.version, starts).await?;
        }
        Ok(spent)
    }
}

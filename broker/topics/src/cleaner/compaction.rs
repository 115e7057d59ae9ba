//! Decides when a partition is compacted, and up to which offset. A node runs one compaction pass at a time.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use logmill_catalog::{Catalog, Topic};
use logmill_cluster::Leadership;
use logmill_log::StorageResult;
use logmill_types::stamps::CLOCK_TOLERANCE;
use logmill_types::time::Millis;
use logmill_types::topic_config::{DIRTY_RATIO, MAX_COMPACTION_LAG, MIN_COMPACTION_LAG, SEGMENT_TIME, TOMBSTONE_TIME};
use logmill_types::{Offset, PartitionId, Result};

use super::Candidate;
use crate::LogCleaner;
use crate::clock::stored_since;

/// A compaction pass that is due for one partition.
#[derive(Clone)]
pub(super) struct Plan {
    pub partition: PartitionId,
    /// The offsets that have not been compacted yet, and that this pass may compact.
    pub dirty: Range<Offset>,
    /// Tombstones before this offset have outlived `delete.retention.ms`, and can be removed.
    pub horizon: Offset,
    /// The offset and start time of an earlier pass's tombstone retention period, if that period is still running.
    pub waiting: Option<(Offset, Millis)>,
    /// If this is set, the pass compacts nothing, and only drops the records at these offsets.
    pub erased: Option<Arc<HashSet<Offset>>>,
}

fn bytes_in(spans: &[(Range<Offset>, u64)], offsets: Range<Offset>) -> f64 {
    let share = |(span, bytes): &(Range<Offset>, u64)| {
        let overlap = span.end.min(offsets.end).saturating_sub(span.start.max(offsets.start));
        *bytes as f64 * overlap as f64 / (span.end - span.start) as f64
    };
    spans.iter().map(share).sum()
}

fn plan(
    Candidate { topic, id, view, mut limit }: Candidate<'_>,
    catalog: &Catalog,
    now: Millis,
) -> StorageResult<Option<Plan>> {
    let (log, config, compacted) = (&view.partition.log, &topic.config, view.cleaner_state.compacted);
    let clean_end = compacted.until.max(view.cleaner_state.start);
    // After partitions are added, a key's old row can be in another partition, and only the tombstone hides it.
    let keeps_tombstones = topic.has_grown && catalog.tables.values().any(|table| table.topic == topic.name);
    let ripe =
        compacted.tombstones.filter(|(_, since)| !keeps_tombstones && *since <= TOMBSTONE_TIME.before(config, now));
    if limit < clean_end || limit == clean_end && ripe.is_none() {
        return Ok(None);
    }
    let stored_since = |time| stored_since(log, &catalog.clock_corrections, time, now);
    let has_dirty_before = |time: Millis| Ok(time > 0 && stored_since(time)? > clean_end);
    let is_overdue = has_dirty_before(MAX_COMPACTION_LAG.before(config, now))?;
    if MIN_COMPACTION_LAG.limit(config) > Some(0) {
        limit = limit.min(stored_since(MIN_COMPACTION_LAG.before(config, now))?);
    }
    let spans = log.spans();
    if !is_overdue && !has_dirty_before(SEGMENT_TIME.before(config, now))? {
        // As in Kafka, the active segment is not compacted, so that a consumer that keeps up sees every record.
        limit = spans.iter().map(|(span, _)| span.start).rfind(|start| *start <= limit).unwrap_or(0);
    }
    let dirty = clean_end..limit.max(clean_end);
    let ratio: f64 = DIRTY_RATIO.of(config).parse().unwrap_or(0.5);
    let is_worthwhile = bytes_in(&spans, dirty.clone()) >= ratio * bytes_in(&spans, 0..dirty.end);
    let is_due =
        ripe.is_some() && clean_end > view.cleaner_state.start || !dirty.is_empty() && (is_overdue || is_worthwhile);
    // A start time in the future came from a wrong clock, so the tombstones' retention period starts again.
    let waiting = compacted.tombstones.filter(|(_, since)| ripe.is_none() && *since <= now + CLOCK_TOLERANCE);
    let horizon = ripe.map_or(0, |(offset, _)| offset);
    Ok(is_due.then_some(Plan { partition: id, dirty, horizon, waiting, erased: None }))
}

impl LogCleaner {
    pub(crate) async fn compact_topics(self: Arc<Self>) {
        self.make_rounds("compaction", |leadership| self.compact_shard(leadership)).await;
    }

    async fn compact_shard(&self, leadership: Leadership) -> Result<Duration> {
        if self.clock.doubts_clock() {
            return Ok(Duration::ZERO);
        }
        let _only_pass = self.pass.lock().await;
        let (catalog, now) = (self.cluster.catalog(), self.cluster.now());
        let known = catalog.clone();
        let (plans, spent) =
            self.look_for_work(&leadership, &catalog, Topic::is_compacted, move |it| plan(it, &known, now)).await?;
        for plan in plans {
            self.admission.check_disks(leadership.shard().id())?;
            if let Err(error) = self.make_pass(&leadership, &catalog, &plan).await {
                tracing::debug!("a compaction of {:?} has stopped: {error}", plan.partition);
            }
            self.cluster.free_deleted_files();
        }
        Ok(spent)
    }
}

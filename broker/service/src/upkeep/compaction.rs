//! Decides when a partition is compacted, and how far. A node makes one pass at a time.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use logmill_cluster::Lead;
use logmill_log::StorageResult;
use logmill_proto::Result;
use logmill_proto::catalog::{Catalog, Topic};
use logmill_proto::engine::Broker;
use logmill_proto::stamps::CLOCK_TOLERANCE;
use logmill_proto::time::Millis;
use logmill_proto::topic_config::{DIRTY_RATIO, MAX_COMPACTION_LAG, MIN_COMPACTION_LAG, SEGMENT_TIME, TOMBSTONE_TIME};
use logmill_proto::{Offset, PartitionId};

use super::Candidate;
use super::clock::stored_since;
use crate::Service;

/// A pass that is due.
pub(super) struct Plan {
    pub partition: PartitionId,
    /// The offsets that no pass has covered, and this one may.
    pub dirty: Range<Offset>,
    /// Tombstones before this have been kept for long enough.
    pub horizon: Offset,
    /// What was known of the tombstones, if it is to stand.
    pub waiting: Option<(Offset, Millis)>,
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
    let (log, config, compacted) = (&view.partition.log, &topic.config, view.upkeep.compacted);
    let clean_end = compacted.until.max(view.upkeep.start);
    // A table would show a deleted row again, from the partition that its key had before.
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
        // As in Kafka the newest segment is left, so that a reader who keeps up sees every record.
        limit = spans.iter().map(|(span, _)| span.start).rfind(|start| *start <= limit).unwrap_or(0);
    }
    let dirty = clean_end..limit.max(clean_end);
    let ratio: f64 = DIRTY_RATIO.of(config).parse().unwrap_or(0.5);
    let is_worthwhile = bytes_in(&spans, dirty.clone()) >= ratio * bytes_in(&spans, 0..dirty.end);
    let is_due = ripe.is_some() && clean_end > view.upkeep.start || !dirty.is_empty() && (is_overdue || is_worthwhile);
    // A time in the future is from a wrong clock, and the wait begins again.
    let waiting = compacted.tombstones.filter(|(_, since)| ripe.is_none() && *since <= now + CLOCK_TOLERANCE);
    let horizon = ripe.map_or(0, |(offset, _)| offset);
    Ok(is_due.then_some(Plan { partition: id, dirty, horizon, waiting }))
}

impl Service {
    pub(crate) async fn compact_topics(self: Arc<Self>) {
        self.make_rounds("compaction", |lead| self.compact_shard(lead)).await;
    }

    async fn compact_shard(&self, lead: Lead) -> Result<Duration> {
        if self.doubts_clock() {
            return Ok(Duration::ZERO);
        }
        let (catalog, now) = (self.catalog(), self.now());
        let known = catalog.clone();
        let (plans, spent) =
            self.look_for_work(&lead, &catalog, Topic::is_compacted, move |it| plan(it, &known, now)).await?;
        for plan in plans {
            self.check_disks(lead.shard().id())?;
            if let Err(error) = self.make_pass(&lead, &catalog, &plan).await {
                tracing::debug!("a compaction of {:?} has stopped: {error}", plan.partition);
            }
            self.cluster.free_deleted_files();
        }
        Ok(spent)
    }
}

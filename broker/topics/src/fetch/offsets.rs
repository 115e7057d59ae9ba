//! Offset lookups: a partition's start or end, a timestamp, or the end of a leader epoch.

use std::collections::BTreeMap;

use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_log::compression;
use logmill_types::batch::Batch;
use logmill_types::time::Millis;
use logmill_types::{Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use crate::{Fetcher, Isolation, fetch};

const SCAN_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub enum OffsetSpec {
    Start,
    End,
    /// The first record whose timestamp is at or after this.
    Time(Millis),
    /// The first record that has the greatest timestamp.
    GreatestTime,
    /// The first offset of any later leader epoch, or else the end of the partition.
    EndOfEpoch(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct FoundOffset {
    pub offset: Offset,
    pub timestamp: Option<Millis>,
    pub leader_epoch: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindOffset(pub PartitionId, pub Millis);

impl LeaderRpc for FindOffset {
    type Answer = Offset;

    async fn answer(self, service: &Fetcher, leadership: &Leadership) -> Result<Offset> {
        leadership.confirm().await?;
        let end = fetch::bounds(leadership, self.0)?.stable;
        Ok(service.find_time(leadership, self.0, self.1, Isolation::Committed).await?.map_or(end, |found| found.offset))
    }
}

impl Fetcher {
    /// Finds the first committed record whose timestamp is at or after `time`, or else the end.
    pub async fn offset_at(&self, partition: PartitionId, time: Millis) -> Result<Offset> {
        self.ask_partition_leader(partition, FindOffset(partition, time)).await
    }

    /// Looks up offsets in partitions that this node leads. Results reflect all writes acknowledged before the call.
    pub async fn locate(
        &self,
        wanted: Vec<(PartitionId, OffsetSpec)>,
        isolation: Isolation,
    ) -> Vec<Result<Option<FoundOffset>>> {
        let (mut confirmed, mut found) = (BTreeMap::new(), Vec::new());
        for (id, place) in wanted {
            let locating = async {
                let leadership = self.cluster.leadership_of(id)?;
                let key = (leadership.shard().id(), leadership.term());
                let confirmation = match confirmed.remove(&key) {
                    Some(earlier) => earlier,
                    None => leadership.confirm().await,
                };
                confirmed.entry(key).or_insert(confirmation).clone()?;
                self.locate_one(&leadership, id, place, isolation).await
            };
            found.push(locating.await);
        }
        found
    }

    async fn locate_one(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        place: OffsetSpec,
        isolation: Isolation,
    ) -> Result<Option<FoundOffset>> {
        let (bounds, term) = (fetch::bounds(leadership, id)?, leadership.term() as u32);
        let at = |offset, leader_epoch| Ok(Some(FoundOffset { offset, timestamp: None, leader_epoch }));
        match place {
            OffsetSpec::Start => at(bounds.start, term),
            OffsetSpec::End => at(isolation.end(bounds), term),
            OffsetSpec::Time(time) => self.find_time(leadership, id, time, isolation).await,
            OffsetSpec::GreatestTime => self.find_greatest_time(leadership, id, isolation).await,
            OffsetSpec::EndOfEpoch(epoch) if epoch > term => Ok(None),
            OffsetSpec::EndOfEpoch(epoch) => {
                at(self.read_cold(leadership, id, move |log| log.end_of_epoch(epoch)).await?, epoch)
            }
        }
    }

    /// Calls `visit` with each visible batch and the partition's start offset, until it returns a value.
    async fn scan<T>(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        (mut from, isolation): (Offset, Isolation),
        mut visit: impl FnMut(&Batch, Offset) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let end = isolation.end(fetch::bounds(leadership, id)?);
        while from < end {
            let fetched = self.fetch(leadership, id, from, SCAN_BYTES, isolation).await?;
            for stored in fetched.batches.iter().filter(|stored| !fetched.is_void(&stored.batch)) {
                if let Some(found) = visit(&stored.batch, fetched.bounds.start)? {
                    return Ok(Some(found));
                }
            }
            from = fetched.batches.last().map_or(end, |last| last.batch.end_offset());
        }
        Ok(None)
    }

    async fn find_time(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        time: Millis,
        isolation: Isolation,
    ) -> Result<Option<FoundOffset>> {
        let from = self.read_cold(leadership, id, move |log| log.skip_earlier_than(time)).await?;
        let search = |batch: &Batch, start| {
            let Some(batch) = (batch.max_timestamp() >= time).then(|| compression::plain(batch)).transpose()? else {
                return Ok(None);
            };
            let found = batch.records().flatten().find(|record| record.timestamp >= time && record.offset >= start);
            let leader_epoch = batch.leader_epoch();
            Ok(found.map(|it| FoundOffset { offset: it.offset, timestamp: Some(it.timestamp), leader_epoch }))
        };
        self.scan(leadership, id, (from, isolation), search).await
    }

    async fn find_greatest_time(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        isolation: Isolation,
    ) -> Result<Option<FoundOffset>> {
        let Some(bound) = fetch::partition(leadership, id)?.log.greatest_timestamp() else { return Ok(None) };
        if let Some(found) = self.find_time(leadership, id, bound, isolation).await? {
            return Ok(Some(found));
        }
        // The log's greatest timestamp belongs to a marker or a deleted record, so scan for the real one.
        let mut greatest = Millis::MIN;
        let note = |batch: &Batch, start| {
            let time = match batch.base_offset() < start {
                true => compression::plain(batch)?.filtered(|record| record.offset >= start)?.max_timestamp(),
                false => batch.max_timestamp(),
            };
            greatest = greatest.max(time);
            Ok(None::<()>)
        };
        self.scan(leadership, id, (0, isolation), note).await?;
        self.find_time(leadership, id, greatest, isolation).await
    }
}

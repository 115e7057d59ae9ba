//! Finds offsets: a partition's bounds, a time, or the end of a leader's records.

use std::collections::BTreeMap;

use logmill_cluster::Lead;
use logmill_log::compression;
use logmill_proto::batch::Batch;
use logmill_proto::time::Millis;
use logmill_proto::{Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use crate::questions::Question;
use crate::{Isolation, Service, fetch};

const SCAN_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Start,
    End,
    /// The first record whose timestamp is at or after this.
    Time(Millis),
    /// The first record that has the greatest timestamp.
    GreatestTime,
    /// Where the records of later leaders begin, or else the end.
    EndOfEpoch(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub offset: Offset,
    pub timestamp: Option<Millis>,
    pub leader_epoch: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindOffset(pub PartitionId, pub Millis);

impl Question for FindOffset {
    type Answer = Offset;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Offset> {
        lead.confirm().await?;
        let end = fetch::bounds(lead, self.0)?.stable;
        Ok(service.find_time(lead, self.0, self.1, Isolation::Committed).await?.map_or(end, |found| found.offset))
    }
}

impl Service {
    /// In the partitions that this node leads, as of all that was acknowledged before the call.
    pub async fn locate(
        &self,
        wanted: Vec<(PartitionId, Place)>,
        isolation: Isolation,
    ) -> Vec<Result<Option<Located>>> {
        let (mut confirmed, mut found) = (BTreeMap::new(), Vec::new());
        for (id, place) in wanted {
            let locating = async {
                let lead = self.lead_of(id)?;
                let key = (lead.shard().id(), lead.term());
                let confirmation = match confirmed.remove(&key) {
                    Some(earlier) => earlier,
                    None => lead.confirm().await,
                };
                confirmed.entry(key).or_insert(confirmation).clone()?;
                self.locate_one(&lead, id, place, isolation).await
            };
            found.push(locating.await);
        }
        found
    }

    async fn locate_one(
        &self,
        lead: &Lead,
        id: PartitionId,
        place: Place,
        isolation: Isolation,
    ) -> Result<Option<Located>> {
        let (bounds, term) = (fetch::bounds(lead, id)?, lead.term() as u32);
        let at = |offset, leader_epoch| Ok(Some(Located { offset, timestamp: None, leader_epoch }));
        match place {
            Place::Start => at(bounds.start, term),
            Place::End => at(isolation.end(bounds), term),
            Place::Time(time) => self.find_time(lead, id, time, isolation).await,
            Place::GreatestTime => self.find_greatest_time(lead, id, isolation).await,
            Place::EndOfEpoch(epoch) if epoch > term => Ok(None),
            Place::EndOfEpoch(epoch) => at(self.read_cold(lead, id, move |log| log.end_of_epoch(epoch)).await?, epoch),
        }
    }

    /// Shows `visit` each batch that has records for the reader, and the first offset that counts in it.
    async fn scan<T>(
        &self,
        lead: &Lead,
        id: PartitionId,
        (mut from, isolation): (Offset, Isolation),
        mut visit: impl FnMut(&Batch, Offset) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let end = isolation.end(fetch::bounds(lead, id)?);
        while from < end {
            let excerpt = self.excerpt(lead, id, from, SCAN_BYTES, isolation).await?;
            for stored in excerpt.batches.iter().filter(|stored| !excerpt.is_void(&stored.batch)) {
                if let Some(found) = visit(&stored.batch, excerpt.bounds.start)? {
                    return Ok(Some(found));
                }
            }
            from = excerpt.batches.last().map_or(end, |last| last.batch.end_offset());
        }
        Ok(None)
    }

    async fn find_time(
        &self,
        lead: &Lead,
        id: PartitionId,
        time: Millis,
        isolation: Isolation,
    ) -> Result<Option<Located>> {
        let from = self.read_cold(lead, id, move |log| log.skip_earlier_than(time)).await?;
        let search = |batch: &Batch, start| {
            let Some(batch) = (batch.max_timestamp() >= time).then(|| compression::plain(batch)).transpose()? else {
                return Ok(None);
            };
            let found = batch.records().flatten().find(|record| record.timestamp >= time && record.offset >= start);
            let leader_epoch = batch.leader_epoch();
            Ok(found.map(|record| Located { offset: record.offset, timestamp: Some(record.timestamp), leader_epoch }))
        };
        self.scan(lead, id, (from, isolation), search).await
    }

    async fn find_greatest_time(&self, lead: &Lead, id: PartitionId, isolation: Isolation) -> Result<Option<Located>> {
        let Some(bound) = fetch::partition(lead, id)?.log.greatest_timestamp() else { return Ok(None) };
        if let Some(found) = self.find_time(lead, id, bound, isolation).await? {
            return Ok(Some(found));
        }
        // That was the time of a marker, or of a record that is gone.
        let mut greatest = Millis::MIN;
        let note = |batch: &Batch, start| {
            let time = match batch.base_offset() < start {
                true => compression::plain(batch)?.filtered(|record| record.offset >= start)?.max_timestamp(),
                false => batch.max_timestamp(),
            };
            greatest = greatest.max(time);
            Ok(None::<()>)
        };
        self.scan(lead, id, (0, isolation), note).await?;
        self.find_time(lead, id, greatest, isolation).await
    }
}

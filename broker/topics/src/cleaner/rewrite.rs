//! One compaction pass. It finds the last offset of each key in the dirty range, and then rewrites the partition from
//! its start, one piece at a time, dropping the superseded records. The pass can safely stop after any piece.

use std::collections::HashMap;
use std::sync::Arc;

use logmill_catalog::Catalog;
use logmill_cluster::{Leadership, RETRY_PAUSE};
use logmill_log::compression;
use logmill_shard::commands::Compaction;
use logmill_shard::{Command, Compacted, Outcome};
use logmill_types::batch::{Batch, RecordRef, StoredBatch};
use logmill_types::{Error, Offset, PartitionId, Result};

use super::compaction::Plan;
use crate::errors::not_ready;
use crate::readers::Readers;
use crate::{FetchResult, Isolation, LogCleaner, fetch};

/// The estimated size of one entry in the key map, including the hash table's spare capacity.
const BYTES_PER_KEY: usize = 80;

/// A piece holds about `proposal_bytes / PIECES_IN_MEMORY` bytes, from at most `READS_PER_PIECE` reads of that size.
const PIECES_IN_MEMORY: usize = 64;
const READS_PER_PIECE: usize = 16;

/// The last offset of each key, indexed by a collision-resistant hash of the key.
type Latest = HashMap<[u8; 16], Offset>;

fn digest(key: &[u8]) -> [u8; 16] {
    let hash = blake3::hash(key);
    std::array::from_fn(|at| hash.as_bytes()[at])
}

#[derive(Default)]
struct Piece {
    batches: Vec<StoredBatch>,
    bytes: usize,
    has_tombstone: bool,
    /// An empty batch that replaces the last batch read if that was dropped, so that the piece still ends there.
    ending: Option<StoredBatch>,
}

impl Piece {
    fn take_in(&mut self, fetched: &FetchResult, latest: &Latest, plan: &Plan) -> Result<()> {
        for StoredBatch { batch, stored_at } in &fetched.batches {
            let survives = |record: &RecordRef<'_>| {
                let is_replaced = |key| latest.get(&digest(key)).is_some_and(|last| *last > record.offset);
                let is_tombstone = record.key.is_some() && record.value.is_none();
                let is_erased = plan.erased.as_ref().is_some_and(|erased| erased.contains(&record.offset));
                let is_gone =
                    is_erased || record.offset < fetched.bounds.start || is_tombstone && record.offset < plan.horizon;
                let survives = !is_gone && !record.key.is_some_and(is_replaced);
                self.has_tombstone |= survives && is_tombstone;
                survives
            };
            let kept = (!fetched.is_void(batch)).then(|| compression::plain(batch)?.filtered(survives)).transpose()?;
            let stored = |batch| StoredBatch { batch, stored_at: *stored_at };
            let kept = match kept.filter(|kept| kept.record_count() > 0) {
                None => {
                    self.ending =
                        Some(stored(Batch::gap(batch.base_offset()..batch.end_offset(), batch.leader_epoch())));
                    continue;
                }
                Some(kept) if kept.record_count() == batch.record_count() && !batch.is_transactional() => batch.clone(),
                Some(kept) => {
                    let kept = compression::compress(kept, batch.codec());
                    batch.append_time().map(|time| kept.with_max_timestamp(time, true)).unwrap_or(kept)
                }
            };
            (self.bytes, self.ending) = (self.bytes + kept.size(), None);
            self.batches.push(stored(kept));
        }
        Ok(())
    }
}

impl LogCleaner {
    fn piece_bytes(&self) -> usize {
        self.proposal_bytes / PIECES_IN_MEMORY
    }

    /// Reads the next batches that end at or before `until`, with their end offset. Returns `None` if there are none.
    async fn read_whole(
        &self,
        leadership: &Leadership,
        id: PartitionId,
        from: Offset,
        until: Offset,
    ) -> Result<Option<(FetchResult, Offset)>> {
        let mut fetched = self.fetcher.fetch(leadership, id, from, self.piece_bytes(), Isolation::Committed).await?;
        fetched.batches.retain(|stored| stored.batch.end_offset() <= until);
        Ok(fetched.batches.last().map(|last| last.batch.end_offset()).map(|end| (fetched, end)))
    }

    /// Builds the key map of the dirty range until its memory is used up. Also returns the offset that it reached.
    async fn find_latest(&self, leadership: &Leadership, plan: &Plan) -> Result<(Latest, Offset)> {
        let (mut latest, mut reached) = (Latest::new(), plan.dirty.start);
        let most_keys = self.memory.ceiling() / BYTES_PER_KEY;
        while latest.len() <= most_keys
            && let Some((fetched, _)) = self.read_whole(leadership, plan.partition, reached, plan.dirty.end).await?
        {
            let note = move || {
                for StoredBatch { batch, .. } in &fetched.batches {
                    if latest.len() > most_keys {
                        break;
                    }
                    if !fetched.is_void(batch) {
                        let plain = compression::plain(batch)?;
                        latest.extend(plain.records().flatten().filter_map(|it| Some((digest(it.key?), it.offset))));
                    }
                    reached = batch.end_offset();
                }
                Ok::<_, Error>((latest, reached))
            };
            (latest, reached) = self.cluster.env().blocking(note).await?;
        }
        Ok((latest, reached))
    }

    /// Runs one compaction pass. `planned_by` is the catalog that `plan` was made from.
    ///
    /// Returns the offset up to which the partition is now compacted, or `None` if the pass had to stop.
    pub(super) async fn make_pass(
        &self,
        leadership: &Leadership,
        planned_by: &Catalog,
        plan: &Plan,
    ) -> Result<Option<Offset>> {
        let mut room = self.memory.reserve(self.memory.ceiling()).await;
        let (latest, until) = self.find_latest(leadership, plan).await?;
        room.resize(latest.len() * BYTES_PER_KEY);
        if until == plan.dirty.start && plan.horizon == 0 {
            return Ok(None);
        }
        Ok(self.rewrite(leadership, planned_by, plan, Arc::new(latest), until).await?.then_some(until))
    }

    /// Rewrites the partition from its start up to `until`. Returns false if it had to stop before that.
    pub(super) async fn rewrite(
        &self,
        leadership: &Leadership,
        planned_by: &Catalog,
        plan: &Plan,
        latest: Arc<Latest>,
        until: Offset,
    ) -> Result<bool> {
        let (id, compacts, mut cursor, mut has_tombstone) = (plan.partition, plan.erased.is_none(), 0, false);
        while cursor < until {
            let cleaner_state = leadership.shard().partition_view(id).ok_or_else(not_ready)?.cleaner_state;
            let from = cursor.max(cleaner_state.start);
            let piece = self.make_piece(leadership, plan, &latest, from, until).await?;
            let batches: Vec<_> = piece.batches.into_iter().chain(piece.ending).collect();
            let Some(end) = batches.last().map(|last| last.batch.end_offset()) else { return Ok(from >= until) };

            // Stop if a topic setting has changed since planning, or a new job still needs these records.
            let (catalog, (topic, _)) = (self.cluster.catalog(), self.cluster.route(id)?);
            let is_as_planned =
                [planned_by, &catalog].iter().all(|known| known.topics.get(&topic.name) == Some(&topic));
            let limit = Readers::of(&catalog, &topic).limit(leadership.shard(), id, fetch::bounds(leadership, id)?);
            if !is_as_planned || compacts && limit < until {
                return Ok(false);
            }
            self.admission.check_disks(leadership.shard().id())?;
            has_tombstone |= piece.has_tombstone;
            let tombstones = has_tombstone.then(|| plan.waiting.unwrap_or((until, self.cluster.now())));
            let result = (compacts && end == until).then_some(Compacted { until, tombstones });
            let (revision, version) = (cleaner_state.revision, catalog.version);
            let piece = Compaction { catalog: version, partition: id, revision, from, batches, result };
            match self.admission.propose(leadership, Command::Compact(Box::new(piece))).await? {
                Outcome::Done => cursor = end,
                _ => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
        Ok(true)
    }

    async fn make_piece(
        &self,
        leadership: &Leadership,
        plan: &Plan,
        latest: &Arc<Latest>,
        mut from: Offset,
        until: Offset,
    ) -> Result<Piece> {
        let mut piece = Piece::default();
        for _ in 0..READS_PER_PIECE {
            let Some((fetched, end)) = self.read_whole(leadership, plan.partition, from, until).await? else { break };
            let (latest, plan) = (latest.clone(), plan.clone());
            piece =
                self.cluster.env().blocking(move || piece.take_in(&fetched, &latest, &plan).map(|()| piece)).await?;
            from = end;
            if piece.bytes >= self.piece_bytes() {
                break;
            }
        }
        Ok(piece)
    }
}

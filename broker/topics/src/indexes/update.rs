//! One round of work on one partition's index: choosing the index to work on, and adding the next records to it.
//!
//! A partition can have two indexes for one table. The older answers reads while the newer is being built.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use logmill_catalog::Topic;
use logmill_engine::tables::{IndexFlags, IndexInput, IndexSignature};
use logmill_shard::{CleanerState, IndexHead, IndexList, IndexStore};
use logmill_types::batch::StoredBatch;
use logmill_types::registry::Registry;
use logmill_types::stamps::time_of;
use logmill_types::time::Millis;
use logmill_types::topic_config::TOMBSTONE_TIME;
use logmill_types::{Offset, Result, codec};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedRwLockWriteGuard;

use super::WantedIndex;
use crate::FetchResult;
use crate::errors::not_ready;

pub(super) const ROUND_BYTES: usize = 1 << 20;

/// A round of up to this many records and bytes is done without a change of thread, if they are still in memory.
const SMALL_ROUND: (u64, usize) = (256, 64 << 10);

/// What is stored about an index beside its position.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Description {
    pub signature: IndexSignature,
    pub flags: IndexFlags,
    /// The partition's start and its cleaner's revision, when the build began.
    start: Offset,
    revision: u64,
    /// Whether the index has once reached the end of its partition.
    is_built: bool,
    /// The cleaner's revision and the shard's time when the index last reached that end, or else when its build began.
    caught_up: (u64, Millis),
}

/// What decides whether a partition's indexes are still valid.
pub(super) struct Circumstances {
    pub cleaner: CleanerState,
    registry_revision: u64,
    /// The time of the shard's last entry.
    now: Millis,
    /// Compaction has only removed tombstones that were stored before this time.
    tombstones_since: Millis,
}

impl Circumstances {
    pub fn of(store: &IndexStore, topic: &Topic, registry: &Registry) -> Result<Self> {
        let cleaner = store.shard.partition_view(store.id).ok_or_else(not_ready)?.cleaner_state;
        let now = time_of(store.shard.last_stamp());
        Ok(Self {
            cleaner,
            registry_revision: registry.revision,
            now,
            tombstones_since: TOMBSTONE_TIME.before(&topic.config, now),
        })
    }
}

impl Description {
    /// An unreadable description has no table's signature, so its index is dropped.
    pub fn of(head: &IndexHead) -> Self {
        codec::decode(&head.description).unwrap_or_default()
    }

    /// Whether the index still gives the rows that reading the partition would.
    fn is_valid(&self, position: Offset, present: &Circumstances) -> bool {
        let ((revision, time), cleaner) = (self.caught_up, &present.cleaner);
        let may_miss_tombstone =
            position < cleaner.compacted.until && revision != cleaner.revision && time <= present.tombstones_since;
        !may_miss_tombstone
            && (!self.flags.depends_on_compaction || self.revision == cleaner.revision)
            && self.flags.registry_revision.is_none_or(|revision| revision == present.registry_revision)
    }

    /// Whether the index may hold records that the partition has deleted.
    fn has_garbage(&self, cleaner: &CleanerState) -> bool {
        let keeps_more = self.flags.has_tombstones || self.flags.is_unusable;
        cleaner.start > self.start || keeps_more && cleaner.revision != self.revision
    }
}

/// Returns the position in `list` of the valid index that has come furthest, among those that can answer a read.
pub(super) fn best_for_read(
    list: &IndexList,
    (signature, is_secondary): (IndexSignature, bool),
    present: &Circumstances,
) -> Option<usize> {
    let can_answer = |at: &usize| {
        let own = Description::of(&list.heads[*at]);
        let fits = if is_secondary { own.signature == signature } else { own.signature.table == signature.table };
        fits && own.is_valid(list.heads[*at].position, present)
    };
    (0..list.heads.len()).filter(can_answer).max_by_key(|at| list.heads[*at].position)
}

pub(super) fn drop_other_tables(store: &IndexStore, list: &mut IndexList, kept: &[u64]) -> Result<()> {
    drop_indexes(store, list, |_, own| !kept.contains(&own.signature.table)).map(drop)
}

/// Drops each index that meets the condition, and returns whether there was one.
fn drop_indexes(
    store: &IndexStore,
    list: &mut IndexList,
    goes: impl Fn(&IndexHead, Description) -> bool,
) -> Result<bool> {
    let dropped = list.heads.extract_if(.., |head| goes(head, Description::of(head)));
    let dropped: Vec<_> = dropped.map(|head| head.number).collect();
    if !dropped.is_empty() {
        store.save(list, &dropped)?;
    }
    Ok(!dropped.is_empty())
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// A read waits for any index that can answer it.
    Read { until: Offset, is_secondary: bool },
    /// The work is on the newest index. With `may_rebuild`, a new one is begun if that would free space.
    Follow { until: Offset, may_rebuild: bool },
}

pub(super) enum Progress {
    Behind,
    Reached {
        has_built: bool,
    },
    /// An index has become invalid, and was dropped.
    Restarted,
}

pub(super) struct Update {
    pub store: IndexStore,
    pub list: OwnedRwLockWriteGuard<IndexList>,
    pub wanted: WantedIndex,
    pub registry: Arc<Registry>,
    pub purpose: Purpose,
}

impl Update {
    /// Does the round if it is small. Otherwise returns `None`.
    pub fn run_if_small(&mut self) -> Result<Option<Progress>> {
        self.round(true)
    }

    /// Does the round. It may wait for the disk.
    pub fn run(mut self) -> Result<Progress> {
        Ok(self.round(false)?.unwrap_or(Progress::Behind))
    }

    fn round(&mut self, only_if_small: bool) -> Result<Option<Progress>> {
        let present = Circumstances::of(&self.store, &self.wanted.topic, &self.registry)?;
        let (table, cleaner) = (self.wanted.index.signature().table, present.cleaner);
        let is_invalid =
            |head: &IndexHead, own: Description| own.signature.table == table && !own.is_valid(head.position, &present);
        if drop_indexes(&self.store, &mut self.list, is_invalid)? {
            return Ok(Some(Progress::Restarted));
        }
        let at = self.choose(&present)?;
        let (Purpose::Read { until, .. } | Purpose::Follow { until, .. }) = self.purpose;
        let IndexHead { number, mut position, .. } = self.list.heads[at];
        let mut own = Description::of(&self.list.heads[at]);
        if own.flags.is_unusable {
            position = position.max(until);
        } else if position < until {
            let Some(batches) = self.read(position, only_if_small, cleaner.revision)? else { return Ok(None) };
            self.add(number, &batches, position, &mut own.flags)?;
            position = batches.last().map_or(position, |last| last.batch.end_offset());
        }
        let has_built = position >= until && !own.is_built;
        own.is_built |= has_built;
        if position >= until.max(cleaner.compacted.until) {
            own.caught_up = (cleaner.revision, present.now);
        }
        if has_built || position != self.list.heads[at].position {
            self.list.heads[at] = IndexHead { number, position, description: codec::encode(&own).into() };
            self.store.save(&self.list, &[])?;
        }
        if has_built {
            drop_indexes(&self.store, &mut self.list, |other, it| {
                other.number < number && it.signature.table == table
            })?;
        }
        Ok(Some(if position >= until { Progress::Reached { has_built } } else { Progress::Behind }))
    }

    /// Returns the position in the list of the index to work on, which it begins if there is none.
    fn choose(&mut self, present: &Circumstances) -> Result<usize> {
        let (signature, cleaner) = (self.wanted.index.signature(), &present.cleaner);
        let found = match self.purpose {
            Purpose::Read { is_secondary, .. } => best_for_read(&self.list, (signature, is_secondary), present),
            Purpose::Follow { may_rebuild, .. } => {
                let newest =
                    self.list.heads.iter().rposition(|it| Description::of(it).signature.table == signature.table);
                newest.filter(|at| {
                    let own = Description::of(&self.list.heads[*at]);
                    own.signature == signature && !(may_rebuild && own.is_built && own.has_garbage(cleaner))
                })
            }
        };
        if let Some(at) = found {
            return Ok(self.note_writer(at, signature));
        }
        let own = Description {
            signature,
            start: cleaner.start,
            revision: cleaner.revision,
            caught_up: (cleaner.revision, present.now),
            ..Default::default()
        };
        let (number, description) = (self.list.next_number, codec::encode(&own).into());
        self.list.next_number += 1;
        self.list.heads.push(IndexHead { number, position: cleaner.start, description });
        self.store.save(&self.list, &[])?;
        Ok(self.list.heads.len() - 1)
    }

    /// If the table's secondary indexes have changed, an update leaves the stored ones incomplete. Only reads by the
    /// primary key may then use this index.
    fn note_writer(&mut self, at: usize, signature: IndexSignature) -> usize {
        let mut own = Description::of(&self.list.heads[at]);
        if own.signature != signature {
            own.signature.secondary = 0;
            self.list.heads[at].description = codec::encode(&own).into();
        }
        at
    }

    /// Reads the next committed records. Returns `None` if they are not small, or the cleaner has changed them meanwhile.
    fn read(&self, from: Offset, only_if_small: bool, revision: u64) -> Result<Option<Vec<StoredBatch>>> {
        let IndexStore { shard, id, partition } = &self.store;
        let (log, bounds) = (&partition.log, partition.bounds().ok_or_else(not_ready)?);
        let max_bytes = if only_if_small { SMALL_ROUND.1 } else { ROUND_BYTES };
        if only_if_small && bounds.stable - from > SMALL_ROUND.0 {
            return Ok(None);
        }
        let mut batches = match log.read_recent(from, max_bytes) {
            Some(batches) => batches,
            None if only_if_small => return Ok(None),
            None => log.read(from, max_bytes)?,
        };
        batches.retain(|stored| stored.batch.base_offset() < bounds.stable);
        if only_if_small && batches.first().is_some_and(|first| first.batch.size() > max_bytes) {
            return Ok(None);
        }
        let end = batches.last().map_or(from, |last| last.batch.end_offset());
        let aborted = match batches.iter().any(|stored| stored.batch.is_transactional()) {
            true => shard.aborted(*id, from.max(bounds.start)..end, revision)?,
            false => Some(Vec::new()),
        };
        let Some(aborted) = aborted.filter(|_| log.start_offset() == bounds.start) else { return Ok(None) };
        let committed = FetchResult { bounds, batches, aborted, too_large: None }.into_committed(from, max_bytes)?;
        if committed.is_empty() { Err(not_ready()) } else { Ok(Some(committed)) }
    }

    fn add(&self, number: u32, batches: &[StoredBatch], from: Offset, flags: &mut IndexFlags) -> Result<()> {
        let stored = |key: &[u8]| Ok(self.store.get(number, key)?);
        let (partition, registry) = (self.store.id.index, &*self.registry);
        let input = IndexInput { partition, batches, from, registry, stored: &stored };
        match catch_unwind(AssertUnwindSafe(|| self.wanted.index.update(input, flags))) {
            Ok(changes) => Ok(self.store.change(number, changes?)?),
            // Queries then read the topic, and only those that decode the record at fault can fail.
            Err(_) => {
                flags.is_unusable = true;
                Ok(())
            }
        }
    }
}

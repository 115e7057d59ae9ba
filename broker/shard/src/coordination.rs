//! What the rest of the node reads from a shard about groups, transactions and producers. All of it is committed.

use std::collections::BTreeMap;
use std::ops::Range;

use logmill_log::StorageResult;
use logmill_types::groups::{GroupMetadata, GroupOffsets};
use logmill_types::time::Millis;
use logmill_types::transactions::{Epoch, Participant};
use logmill_types::{Offset, PartitionId, ProducerId};
use serde::de::DeserializeOwned;

use crate::commands::{Aborted, ConsumerGroupState, Transaction};
use crate::model::{OngoingTransaction, StoredOffset};
use crate::producers::{ProducerState, ProducerView};
use crate::{Shard, keys};

const PAGE_ROWS: usize = 64;

impl Shard {
    /// Calls `visit` with each row in key order, until it returns false.
    fn visit<T: DeserializeOwned>(&self, keys: Range<Vec<u8>>, mut visit: impl FnMut(T) -> bool) -> StorageResult<()> {
        let mut from = keys.start;
        loop {
            let page = self.store()?.scan(&from, &keys.end, PAGE_ROWS)?;
            for (_, row) in &page {
                let row = self.store()?.decode(row)?;
                if !visit(row) {
                    return Ok(());
                }
            }
            let Some((last, _)) = page.get(PAGE_ROWS - 1) else { return Ok(()) };
            from = [last, &[0][..]].concat();
        }
    }

    fn pick<T: DeserializeOwned, P>(&self, space: &[u8], pick: impl Fn(T) -> Option<P>) -> StorageResult<Vec<P>> {
        let mut picked = Vec::new();
        self.visit(space.to_vec()..keys::after_prefix(space), |row| {
            picked.extend(pick(row));
            true
        })?;
        Ok(picked)
    }

    /// Returns the aborted transactions that overlap `offsets`. Returns `None` if the partition is no longer at
    /// `revision`, since the cleaner may have dropped the aborted transactions of records that were read then.
    pub fn aborted(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        revision: u64,
    ) -> StorageResult<Option<Vec<Aborted>>> {
        let is_unchanged = || self.partition_view(id).is_some_and(|view| view.cleaner_state.revision == revision);
        // This first check also waits for an apply that has announced its marker but not yet stored the abort.
        if !is_unchanged() {
            return Ok(None);
        }
        let (space, mut found) = (keys::partition(keys::ABORTED, id), Vec::new());
        self.visit(keys::numbered(&space, offsets.start)..keys::after_prefix(&space), |aborted: Aborted| {
            found.extend(Some(aborted).filter(|aborted| aborted.first_offset < offsets.end));
            aborted.stable < offsets.end
        })?;
        Ok(is_unchanged().then_some(found))
    }

    /// Returns the `limit` most recently active producers. It reads all of them, so it may wait for the disk.
    pub fn producers(&self, id: PartitionId, limit: usize) -> StorageResult<Vec<ProducerView>> {
        let (space, mut latest) = (keys::partition(keys::PRODUCERS, id), BTreeMap::new());
        self.visit(space.clone()..keys::after_prefix(&space), |(_, state): (PartitionId, ProducerState)| {
            latest.insert((state.last_active, state.id), state);
            latest.len() <= limit || latest.pop_first().is_some()
        })?;
        let model = self.model.lock();
        let open_since =
            |producer| model.ongoing_transactions.get(&(Participant::Partition(id), producer))?.first_offset;
        Ok(latest.values().map(|state| state.view(open_since(state.id))).collect())
    }

    /// Whether the shard has had a [`crate::Command::ExpireProducers`].
    pub fn expires_producers(&self) -> bool {
        self.model.lock().producers.expire_by_age
    }

    /// Returns up to `limit` producers that have not written since `idle_since`. It may wait for the disk.
    pub fn idle_producers(&self, idle_since: Millis, limit: usize) -> StorageResult<Vec<(PartitionId, ProducerId)>> {
        let (all, mut idle) = (keys::PRODUCERS.to_vec()..keys::after_prefix(keys::PRODUCERS), Vec::new());
        self.visit(all, |(id, state): (PartitionId, ProducerState)| {
            idle.extend((state.last_active < idle_since).then_some((id, state.id)));
            idle.len() < limit
        })?;
        Ok(idle)
    }

    pub fn is_in_transaction(&self, participant: Participant, epoch: Epoch) -> bool {
        let model = self.model.lock();
        model.ongoing_transactions.get(&(participant, epoch.producer)).is_some_and(|open| open.writer.epoch == epoch)
    }

    /// Whether an open SQL transaction has a record before `end` in the partition.
    pub fn has_open_sql_transaction(&self, id: PartitionId, end: Offset) -> bool {
        let model = self.model.lock();
        let open = model.ongoing_transactions(Participant::Partition(id)).filter(|it| it.is_of_sql());
        open.filter_map(|open| open.first_offset).any(|first| first < end)
    }

    /// Whether a SQL transaction may have a record in the partition that a reader who stops at `end` does not see.
    pub fn has_sql_transaction_after(&self, id: PartitionId, end: Offset) -> bool {
        self.has_open_sql_transaction(id, Offset::MAX)
            || self.model.lock().partitions.get(&id).is_some_and(|it| it.sql_transactions_end > end)
    }

    /// Whether an export holds back the commits that would be proposed at `now`.
    pub fn holds_commits(&self, now: Millis) -> StorageResult<bool> {
        let now = now.max(self.model.lock().applied.time);
        Ok(self.store()?.load::<Millis>(keys::COMMITS_HELD_UNTIL)?.is_some_and(|until| until > now))
    }

    /// Returns the transactions open at this shard's participants that should have ended by `time`.
    pub fn overdue_ongoing_transactions(&self, time: Millis) -> Vec<OngoingTransaction> {
        self.model.lock().ongoing_transactions.values().filter(|open| open.deadline <= time).cloned().collect()
    }

    /// Returns the ids of the open transactions that this shard coordinates and that should have ended by `time`. If
    /// the log's time is later than `time`, the log's time is used.
    pub fn overdue_transactions(&self, time: Millis) -> Vec<String> {
        let model = self.model.lock();
        let overdue = model.deadlines.iter().filter(|(_, (_, deadline))| *deadline <= time.max(model.applied.time));
        overdue.map(|(id, _)| id.clone()).collect()
    }

    pub fn transaction(&self, id: &str) -> StorageResult<Option<Transaction>> {
        self.store()?.load(&keys::named(keys::TRANSACTIONS, id))
    }

    /// Applies `pick` to every transaction, and collects the results. It may wait for the disk.
    pub fn pick_transactions<P>(&self, pick: impl Fn(Transaction) -> Option<P>) -> StorageResult<Vec<P>> {
        self.pick(keys::TRANSACTIONS, pick)
    }

    pub fn group_metadata(&self, group: &str) -> StorageResult<Option<GroupMetadata>> {
        self.store()?.load(&keys::named(keys::GROUP_METADATA, group))
    }

    /// Returns the state of a group, if it uses the consumer protocol.
    pub fn consumer_group(&self, group: &str) -> StorageResult<Option<ConsumerGroupState>> {
        self.store()?.load(&keys::named(keys::CONSUMER_GROUPS, group))
    }

    /// Applies `pick` to every group, and collects the results. It may wait for the disk.
    pub fn pick_groups<P>(&self, pick: impl Fn(GroupMetadata) -> Option<P>) -> StorageResult<Vec<P>> {
        self.pick(keys::GROUP_METADATA, pick)
    }

    pub fn group_offsets(&self, group: &str) -> StorageResult<GroupOffsets> {
        let model = self.model.lock();
        let open = model.ongoing_transactions(Participant::Group(group.to_owned())).flat_map(|open| &open.offsets);
        let stored = self.store()?.load_all::<StoredOffset>(&keys::group_offsets(group))?.into_iter();
        let committed = stored.map(|stored| (stored.partition, stored.at)).collect();
        Ok(GroupOffsets { committed, unsettled: open.map(|offset| offset.partition).collect() })
    }
}

//! A consumer group's last settled generation, and its offsets.
//!
//! No member hears its assignment before the roster is saved here. So a commit that is checked against the saved roster
//! can never overwrite what a partition's next owner has read or committed.

use logmill_log::StorageResult;
use logmill_proto::groups::{Along, Commit, GroupOffset, Membership, Roster};
use logmill_proto::transactions::Participant;
use logmill_proto::{Denial, PartitionId, ShardId};
use serde::{Deserialize, Serialize};

use super::{Apply, OutboxMessage, Outcome, put};
use crate::keys;
use crate::store::Write;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OffsetCommit {
    pub commit: Commit,
    /// Of each batch that goes along.
    pub shards: Vec<ShardId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredOffset {
    pub partition: PartitionId,
    pub at: GroupOffset,
    /// The log index of its commit. The later commit stands, whichever transaction ends last.
    index: u64,
}

fn offset_key(group: &str, partition: PartitionId) -> Vec<u8> {
    keys::partition(&keys::group_offsets(group), partition)
}

fn check_member(roster: &Roster, by: &Membership, along: &Along) -> Result<(), Denial> {
    let is_listed = || roster.members.iter().any(|(profile, _)| profile.id == by.member);
    match by.generation {
        // Older transactional producers do not know their consumer's generation.
        _ if by.is_outsider() && (roster.members.is_empty() || matches!(along, Along::Transaction { .. })) => Ok(()),
        later if later > roster.generation => Err(Denial::Rebalancing),
        _ if !is_listed() => Err(Denial::UnknownMember),
        earlier if earlier < roster.generation => Err(Denial::StaleGeneration),
        _ => Ok(()),
    }
}

impl Apply<'_> {
    pub(super) fn save_roster(&mut self, roster: &Roster) -> Outcome {
        self.writes.push(put(keys::named(keys::ROSTERS, &roster.group), roster));
        Outcome::Done
    }

    pub(super) fn commit_offsets(&mut self, OffsetCommit { commit, shards }: OffsetCommit) -> StorageResult<Outcome> {
        let (Commit { by, offsets, along }, index) = (commit, self.position.index);
        let offsets: Vec<_> =
            offsets.into_iter().map(|(partition, at)| StoredOffset { partition, at, index }).collect();
        let current = |new: &StoredOffset| {
            let stored = self.store.load::<StoredOffset>(&offset_key(&by.group, new.partition))?;
            Ok(stored.map(|stored| stored.at.offset))
        };
        let is_as_expected = match &along {
            Along::Records { previous, .. } => {
                let current = offsets.iter().map(current).collect::<StorageResult<Vec<_>>>()?;
                // An earlier try went through.
                if current.iter().zip(&offsets).all(|(current, new)| *current == Some(new.at.offset)) {
                    return Ok(Outcome::Done);
                }
                current == *previous
            }
            _ => true,
        };
        let saved = self.store.load(&keys::named(keys::ROSTERS, &by.group))?;
        let (is_new, roster) =
            (saved.is_none(), saved.unwrap_or(Roster { group: by.group.clone(), ..Roster::default() }));
        if let Err(denial) = check_member(&roster, &by, &along) {
            return Ok(denial.into());
        }

        match along {
            _ if !is_as_expected => return Ok(Denial::OffsetsMoved.into()),
            Along::Nothing => self.store_offsets(&by.group, &offsets),
            Along::Records { batches, .. } => {
                self.store_offsets(&by.group, &offsets);
                for ((partition, batch), shard) in batches.into_iter().zip(shards) {
                    self.post(shard, OutboxMessage::Records { partition, batch })?;
                }
            }
            Along::Transaction { writer, .. } => {
                let open = self.model.enlistments.get_mut(&(Participant::Group(by.group), writer.epoch.producer));
                let open = match open {
                    Some(open) if open.writer == writer => open,
                    Some(open) if open.writer.epoch.number > writer.epoch.number => {
                        return Ok(Denial::ProducerFenced.into());
                    }
                    _ => return Ok(Denial::NoTransaction.into()),
                };
                // Of two for one partition, the sort keeps the new one first.
                open.offsets.splice(..0, offsets);
                open.offsets.sort_by_key(|offset| offset.partition);
                open.offsets.dedup_by_key(|offset| offset.partition);
                self.writes.push(open.write());
            }
        }
        Ok(if is_new { self.save_roster(&roster) } else { Outcome::Done })
    }

    fn store_offsets(&mut self, group: &str, offsets: &[StoredOffset]) {
        self.writes.extend(offsets.iter().map(|offset| put(offset_key(group, offset.partition), offset)));
    }

    /// Makes a committed transaction's offsets the group's.
    pub(super) fn settle_offsets(&mut self, group: &str, offsets: Vec<StoredOffset>) -> StorageResult<()> {
        for new in offsets {
            let key = offset_key(group, new.partition);
            // One delivery can bring several markers, and the store has none of their writes yet.
            let written = self.writes.iter().rev().find_map(|write| match write {
                Write::Put(written, value) if *written == key => Some(value),
                _ => None,
            });
            let current: Option<StoredOffset> = match written {
                Some(value) => Some(self.store.decode(value)?),
                None => self.store.load(&key)?,
            };
            if current.is_none_or(|current| current.index < new.index) {
                self.writes.push(put(key, &new));
            }
        }
        Ok(())
    }

    pub(super) fn delete_offsets(&mut self, group: &str, partitions: &[PartitionId]) -> Outcome {
        self.writes.extend(partitions.iter().map(|partition| Write::Delete(offset_key(group, *partition))));
        Outcome::Done
    }

    pub(super) fn delete_group(&mut self, group: &str, keeps_offsets: bool) -> StorageResult<Outcome> {
        let (key, offsets) = (keys::named(keys::ROSTERS, group), self.store.scan_prefix(&keys::group_offsets(group))?);
        if self.store.load::<Roster>(&key)?.is_some_and(|roster| !roster.members.is_empty())
            || self.model.enlistments(Participant::Group(group.to_owned())).any(|open| !open.offsets.is_empty())
            || keeps_offsets && !offsets.is_empty()
        {
            return Ok(Denial::GroupNotEmpty.into());
        }
        self.writes.extend(offsets.into_iter().map(|(key, _)| key.to_vec()).chain([key]).map(Write::Delete));
        Ok(Outcome::Done)
    }
}

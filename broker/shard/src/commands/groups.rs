//! Stores a consumer group's last stable generation and its committed offsets.
//!
//! No member receives its assignment before the `GroupMetadata` is saved here. So a commit that is checked against the
//! saved metadata can never overwrite what a partition's next owner has read or committed.

use logmill_log::StorageResult;
use logmill_types::groups::{Commit, CommitScope, GroupMetadata, Membership};
use logmill_types::transactions::Participant;
use logmill_types::{ErrorCode, PartitionId, ShardId};
use serde::{Deserialize, Serialize};

use super::{Apply, ConsumerGroupState, OutboxMessage, Outcome};
use crate::keys;
use crate::model::StoredOffset;
use crate::store::{Write, put};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OffsetCommit {
    pub commit: Commit,
    /// The destination shard of each batch that is committed together with the offsets.
    pub shards: Vec<ShardId>,
}

fn offset_key(group: &str, partition: PartitionId) -> Vec<u8> {
    keys::partition(&keys::group_offsets(group), partition)
}

fn check_member(group_metadata: &GroupMetadata, by: &Membership, scope: &CommitScope) -> Result<(), ErrorCode> {
    let is_listed = || group_metadata.members.iter().any(|(profile, _)| profile.id == by.member);
    match by.generation {
        // Older transactional producers do not know their consumer's generation.
        _ if by.is_outsider()
            && (group_metadata.members.is_empty() || matches!(scope, CommitScope::Transaction { .. })) =>
        {
            Ok(())
        }
        later if later > group_metadata.generation => Err(ErrorCode::Rebalancing),
        _ if !is_listed() => Err(ErrorCode::UnknownMember),
        earlier if earlier < group_metadata.generation => Err(ErrorCode::StaleGeneration),
        _ => Ok(()),
    }
}

impl Apply<'_> {
    pub(super) fn save_group_metadata(&mut self, group_metadata: &GroupMetadata) -> Outcome {
        self.writes.push(put(keys::named(keys::GROUP_METADATA, &group_metadata.group), group_metadata));
        self.writes.push(Write::Delete(keys::named(keys::CONSUMER_GROUPS, &group_metadata.group)));
        Outcome::Done
    }

    pub(super) fn commit_offsets(&mut self, OffsetCommit { commit, shards }: OffsetCommit) -> StorageResult<Outcome> {
        let (Commit { by, offsets, scope }, index) = (commit, self.position.index);
        let offsets: Vec<_> =
            offsets.into_iter().map(|(partition, at)| StoredOffset { partition, at, index }).collect();
        let current = |new: &StoredOffset| {
            let stored = self.store.load::<StoredOffset>(&offset_key(&by.group, new.partition))?;
            Ok(stored.map(|stored| stored.at.offset))
        };
        let is_as_expected = match &scope {
            CommitScope::Records { previous, .. } => {
                let current = offsets.iter().map(current).collect::<StorageResult<Vec<_>>>()?;
                // The offsets are already stored, so an earlier attempt succeeded.
                if current.iter().zip(&offsets).all(|(current, new)| *current == Some(new.at.offset)) {
                    return Ok(Outcome::Done);
                }
                current == *previous
            }
            _ => true,
        };
        let saved = self.store.load(&keys::named(keys::GROUP_METADATA, &by.group))?;
        let (is_new, group_metadata) =
            (saved.is_none(), saved.unwrap_or(GroupMetadata { group: by.group.clone(), ..GroupMetadata::default() }));
        let checked = match self.store.load::<ConsumerGroupState>(&keys::named(keys::CONSUMER_GROUPS, &by.group))? {
            Some(state) if !by.is_outsider() => state.check_commit(&by, offsets.iter().map(|it| it.partition)),
            _ => check_member(&group_metadata, &by, &scope),
        };
        if let Err(code) = checked {
            return Ok(code.into());
        }

        match scope {
            _ if !is_as_expected => return Ok(ErrorCode::OffsetsMoved.into()),
            CommitScope::Nothing => self.store_offsets(&by.group, &offsets),
            CommitScope::Records { batches, .. } => {
                self.store_offsets(&by.group, &offsets);
                for ((partition, batch), shard) in batches.into_iter().zip(shards) {
                    self.post(shard, OutboxMessage::Records { partition, batch })?;
                }
            }
            CommitScope::Transaction { writer, .. } => {
                let open =
                    self.model.ongoing_transactions.get_mut(&(Participant::Group(by.group), writer.epoch.producer));
                let open = match open {
                    Some(open) if open.writer == writer => open,
                    Some(open) if open.writer.epoch.number > writer.epoch.number => {
                        return Ok(ErrorCode::ProducerFenced.into());
                    }
                    _ => return Ok(ErrorCode::NoTransaction.into()),
                };
                // If a partition appears twice, the stable sort puts the new offset first, and that one is kept.
                open.offsets.splice(..0, offsets);
                open.offsets.sort_by_key(|offset| offset.partition);
                open.offsets.dedup_by_key(|offset| offset.partition);
                self.writes.push(open.write());
            }
        }
        Ok(if is_new { self.save_group_metadata(&group_metadata) } else { Outcome::Done })
    }

    fn store_offsets(&mut self, group: &str, offsets: &[StoredOffset]) {
        self.writes.extend(offsets.iter().map(|offset| put(offset_key(group, offset.partition), offset)));
    }

    /// Stores a committed transaction's offsets as the group's offsets, unless a later commit has replaced them.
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
        let (key, offsets) =
            (keys::named(keys::GROUP_METADATA, group), self.store.scan_prefix(&keys::group_offsets(group))?);
        let has_members = self.store.load::<GroupMetadata>(&key)?.is_some_and(|metadata| !metadata.members.is_empty());
        let transactions = || self.model.ongoing_transactions(Participant::Group(group.to_owned()));
        if has_members || transactions().any(|open| !open.offsets.is_empty()) || keeps_offsets && !offsets.is_empty() {
            return Ok(ErrorCode::GroupNotEmpty.into());
        }
        self.writes.extend(offsets.into_iter().map(|(key, _)| key.to_vec()).chain([key]).map(Write::Delete));
        Ok(Outcome::Done)
    }
}

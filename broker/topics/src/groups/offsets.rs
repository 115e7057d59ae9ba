//! Commits a group's offsets: alone, in a transaction, or in one log entry with the output records that they cover.

use std::collections::BTreeSet;

use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_shard::Command;
use logmill_shard::commands::OffsetCommit;
use logmill_types::groups::{Commit, CommitScope, GroupOffset, GroupOffsets, Membership};
use logmill_types::limits::MAX_OFFSET_METADATA_BYTES;
use logmill_types::transactions::Participant;
use logmill_types::{Error, ErrorCode, ErrorKind, Offset, PartitionId, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::errors::{coordinator, done};
use crate::{GroupCoordinator, outbox};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FetchOffsets(String);

impl LeaderRpc for FetchOffsets {
    type Answer = GroupOffsets;

    async fn answer(self, _: &GroupCoordinator, leadership: &Leadership) -> Result<GroupOffsets> {
        // Confirm leadership first, because a stale or missing offset makes a consumer repeat or skip records.
        leadership.confirm().await?;
        leadership.shard().group_offsets(&self.0).map_err(|error| leadership.unreadable(error))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CommitOffsets(OffsetCommit);

impl LeaderRpc for CommitOffsets {
    type Answer = ();
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<()> {
        let (Commit { by, scope, .. }, receivers) = (&self.0.commit, BTreeSet::from_iter(self.0.shards.clone()));
        if by.instance.is_some() && !by.is_outsider() {
            let sender = by.clone();
            let checking = service.in_group(leadership, &by.group, move |group, _, reply| {
                let found = match &group.consumer {
                    Some(group) => group.find(&sender.member, &sender.instance).map(drop),
                    None => group.find(&sender.member, &sender.instance).map(drop),
                };
                group.answer(reply, found);
            });
            checking.await?;
        }
        if let CommitScope::Transaction { writer, adds_group: true } = scope {
            service.transactions.add_missing_to_transaction(writer, vec![Participant::Group(by.group.clone())]).await?;
        }
        let command = Command::CommitOffsets(Box::new(self.0));
        outbox::propose(&service.admission, leadership, command, receivers, service.queue_bytes).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeleteOffsets(String, Vec<PartitionId>);

impl LeaderRpc for DeleteOffsets {
    type Answer = ();

    async fn answer(self, _: &GroupCoordinator, leadership: &Leadership) -> Result<()> {
        done(leadership.propose(Command::DeleteOffsets { group: self.0, partitions: self.1 }).await?)
    }
}

impl GroupCoordinator {
    pub async fn group_offsets(&self, group: &str) -> Result<GroupOffsets> {
        self.ask(coordinator(&self.cluster, group)?, FetchOffsets(group.to_owned())).await
    }

    pub async fn commit_offsets(&self, mut commit: Commit) -> Result<()> {
        for (partition, at) in &commit.offsets {
            self.cluster.route(*partition)?;
            if at.metadata.len() > MAX_OFFSET_METADATA_BYTES {
                let problem = format!("an offset's metadata is over {MAX_OFFSET_METADATA_BYTES} bytes");
                return Err(Error::new(ErrorKind::TooLarge, problem));
            }
        }
        let shards = self.accept_records(&mut commit).await?;
        self.cluster.await_destinations(shards.clone()).await?;
        let writer =
            if let CommitScope::Transaction { writer, .. } = &commit.scope { Some(writer.clone()) } else { None };
        let shard = coordinator(&self.cluster, &commit.by.group)?;
        match (self.ask(shard, CommitOffsets(OffsetCommit { commit, shards })).await, writer) {
            // The group does not remember aborted transactions, so ask the coordinator if the producer was fenced.
            (Err(error), Some(writer)) if error.code() == Some(ErrorCode::NoTransaction) => {
                let holds_id =
                    self.transactions.transaction(&writer.id).await?.is_some_and(|known| known.epoch == writer.epoch);
                Err(if holds_id { error } else { ErrorCode::ProducerFenced.into() })
            }
            (committed, _) => committed,
        }
    }

    /// Validates the batches that are committed with the offsets, and returns the shard of each.
    async fn accept_records(&self, Commit { offsets, scope, .. }: &mut Commit) -> Result<Vec<ShardId>> {
        let CommitScope::Records { previous, batches } = scope else { return Ok(Vec::new()) };
        // At least one offset must move, or a retry could not be told apart from the first attempt.
        if previous.len() != offsets.len()
            || previous.iter().zip(&*offsets).all(|(old, (_, new))| *old == Some(new.offset))
        {
            return Err(Error::invalid("records can be committed only with offsets that move"));
        }
        let mut shards = Vec::new();
        for (partition, batch) in batches {
            if batch.sequence().is_some() {
                return Err(Error::invalid("a batch that is committed with offsets cannot have a producer"));
            }
            let (topic, shard) = self.cluster.route(*partition)?;
            *batch = self.validator.validate(&topic, batch.clone()).await?;
            shards.push(shard);
        }
        Ok(shards)
    }

    /// Sets the offsets of a group, creating the group if necessary. Fails if it has members.
    pub async fn reset_group(&self, group: &str, offsets: Vec<(PartitionId, Offset)>) -> Result<()> {
        let offsets = offsets.into_iter().map(|(partition, offset)| (partition, GroupOffset::at(offset))).collect();
        let committed =
            self.commit_offsets(Commit { by: Membership::outsider(group), offsets, scope: CommitScope::Nothing }).await;
        committed
            .map_err(|error| if error.kind() == ErrorKind::Fenced { ErrorCode::GroupNotEmpty.into() } else { error })
    }

    pub async fn delete_offsets(&self, group: &str, partitions: Vec<PartitionId>) -> Result<()> {
        self.ask(coordinator(&self.cluster, group)?, DeleteOffsets(group.to_owned(), partitions)).await
    }
}

//! A group's offsets: committed alone, inside a transaction, or in one entry with the records that were made from them.

use std::collections::BTreeSet;

use logmill_cluster::Lead;
use logmill_cluster::network::Lane;
use logmill_proto::groups::{Along, Commit, GroupOffset, GroupOffsets, Membership};
use logmill_proto::limits::MAX_OFFSET_METADATA_BYTES;
use logmill_proto::transactions::Participant;
use logmill_proto::{Denial, Error, ErrorKind, Offset, PartitionId, Result, ShardId};
use logmill_shard::Command;
use logmill_shard::commands::OffsetCommit;
use serde::{Deserialize, Serialize};

use crate::questions::Question;
use crate::{Service, done, outbox};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FetchOffsets(String);

impl Question for FetchOffsets {
    type Answer = GroupOffsets;

    async fn answer(self, _: &Service, lead: &Lead) -> Result<GroupOffsets> {
        // A consumer that is given an old offset, or none, repeats or skips records.
        lead.confirm().await?;
        lead.shard().group_offsets(&self.0).map_err(|error| lead.unreadable(error))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CommitOffsets(OffsetCommit);

impl Question for CommitOffsets {
    type Answer = ();
    const LANE: Lane = Lane::Bulk;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<()> {
        let (Commit { by, along, .. }, receivers) = (&self.0.commit, BTreeSet::from_iter(self.0.shards.clone()));
        if by.instance.is_some() && !by.is_outsider() {
            let sender = by.clone();
            let checking = service.in_group(lead, &by.group, move |group, _, reply| {
                let found = group.find(&sender.member, &sender.instance).map(drop);
                group.answer(reply, found);
            });
            checking.await?;
        }
        if let Along::Transaction { writer, enlists: true } = along {
            service.enlist_missing(writer, vec![Participant::Group(by.group.clone())]).await?;
        }
        if !receivers.is_empty() {
            receivers.iter().chain([&lead.shard().id()]).try_for_each(|shard| service.check_disks(*shard))?;
        }
        if lead.shard().outbox_backlog(&self.0.shards) >= service.limits.queue_bytes {
            outbox::delivered(lead, receivers.clone()).await?;
        }
        done(service.propose_admitted(lead, Command::CommitOffsets(Box::new(self.0))).await?)?;
        outbox::delivered(lead, receivers).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeleteOffsets(String, Vec<PartitionId>);

impl Question for DeleteOffsets {
    type Answer = ();

    async fn answer(self, _: &Service, lead: &Lead) -> Result<()> {
        done(lead.propose(Command::DeleteOffsets { group: self.0, partitions: self.1 }).await?)
    }
}

impl Service {
    pub async fn group_offsets(&self, group: &str) -> Result<GroupOffsets> {
        self.ask_coordinator(group, FetchOffsets(group.to_owned())).await
    }

    pub async fn commit_offsets(&self, mut commit: Commit) -> Result<()> {
        for (partition, at) in &commit.offsets {
            self.route(*partition)?;
            if at.metadata.len() > MAX_OFFSET_METADATA_BYTES {
                let problem = format!("an offset's metadata is over {MAX_OFFSET_METADATA_BYTES} bytes");
                return Err(Error::new(ErrorKind::TooLarge, problem));
            }
        }
        let shards = self.accept_records(&mut commit).await?;
        self.await_destinations(shards.clone()).await?;
        let writer = if let Along::Transaction { writer, .. } = &commit.along { Some(writer.clone()) } else { None };
        match (
            self.ask_coordinator(&commit.by.group.clone(), CommitOffsets(OffsetCommit { commit, shards })).await,
            writer,
        ) {
            // A group does not remember whose transaction it has been told to abort.
            (Err(error), Some(writer)) if error.denial() == Some(Denial::NoTransaction) => {
                let holds_id = self.transaction(&writer.id).await?.is_some_and(|known| known.epoch == writer.epoch);
                Err(if holds_id { error } else { Denial::ProducerFenced.into() })
            }
            (committed, _) => committed,
        }
    }

    /// Checks the batches that go along, and returns the shard of each.
    async fn accept_records(&self, Commit { offsets, along, .. }: &mut Commit) -> Result<Vec<ShardId>> {
        let Along::Records { previous, batches } = along else { return Ok(Vec::new()) };
        // Otherwise a retry could not be told from the first try.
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
            let (topic, shard) = self.route(*partition)?;
            *batch = self.accept(&topic, batch.clone())?;
            self.enforce_schemas(&topic, batch).await?;
            shards.push(shard);
        }
        Ok(shards)
    }

    /// Sets the offsets of a group that has no members, and may be new.
    pub async fn reset_group(&self, group: &str, offsets: Vec<(PartitionId, Offset)>) -> Result<()> {
        let offsets = offsets.into_iter().map(|(partition, offset)| (partition, GroupOffset::at(offset))).collect();
        let committed =
            self.commit_offsets(Commit { by: Membership::outsider(group), offsets, along: Along::Nothing }).await;
        committed.map_err(|error| if error.kind() == ErrorKind::Fenced { Denial::GroupNotEmpty.into() } else { error })
    }

    pub async fn delete_offsets(&self, group: &str, partitions: Vec<PartitionId>) -> Result<()> {
        self.ask_coordinator(group, DeleteOffsets(group.to_owned(), partitions)).await
    }
}

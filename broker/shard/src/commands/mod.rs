//! The commands in a shard's log, and their outcomes. The submodules apply them.

mod append;
mod catalog;
mod cleaning;
mod configure;
mod consumer_groups;
mod groups;
mod idempotency;
mod outbox;
mod participants;
pub(crate) mod producers;
mod ride;
mod task;
mod transactions;

use std::path::Path;

use bytes::Bytes;
pub use catalog::CatalogUpdate;
pub use cleaning::Compaction;
pub use configure::Configure;
pub use consumer_groups::{Assignor, ConsumerGroupState, ConsumerState, Subscription, TopicPattern};
pub use groups::OffsetCommit;
pub use idempotency::IdempotentAppend;
use logmill_log::StorageResult;
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::groups::GroupMetadata;
use logmill_types::step::Step;
use logmill_types::time::Millis;
use logmill_types::transactions::Epoch;
use logmill_types::{
    CatalogVersion, EdgeId, ErrorCode, JobId, Offset, PartitionId, ProducerId, ShardId, TaskEpoch, TopicId, codec,
};
pub use outbox::{Delivery, OutboxMessage};
pub use participants::Aborted;
pub use ride::Ride;
use serde::{Deserialize, Serialize};
pub use transactions::{Phase, Transaction, TransactionCommand};

use crate::model::Model;
use crate::store::{StateStore, Write};
use crate::{LogPosition, ShardEnv};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    /// The proposer's [stamp](logmill_types::stamps). Apply uses the greatest so far, so it never falls within a shard.
    pub time: Millis,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Changes the catalog's rows. Only the catalog's Raft group receives this.
    UpdateCatalog(CatalogUpdate),
    Configure(Configure),
    NewProducer,
    Append {
        partition: PartitionId,
        batch: Batch,
    },
    /// Starts a new epoch of the job's task here, if `revision` of the job is the one that should run.
    StartTask {
        job: JobId,
        revision: CatalogVersion,
    },
    Step(Box<Step>),
    /// The edge's receiver has committed the messages before `position`.
    ReleaseEdge {
        job: JobId,
        edge: EdgeId,
        position: u64,
    },
    Deliver(Delivery),
    /// `receiver` has committed the outbox messages before `position`.
    ReleaseOutbox {
        receiver: ShardId,
        position: u64,
    },
    /// Skips the sender's messages before `position`. This shard lost them in a recovery, and the sender has none.
    SkipDeliveries {
        sender: ShardId,
        position: u64,
    },
    /// Deletes the records before each offset. The proposer has checked them against the jobs of that catalog.
    Trim {
        catalog: CatalogVersion,
        starts: Vec<(PartitionId, Offset)>,
    },
    Compact(Box<Compaction>),
    /// Sets the size at which each partition's segments are sealed.
    ResizeSegments(Vec<(PartitionId, u64)>),
    /// A command for the coordinator of this transactional id.
    Transaction(String, TransactionCommand),
    SaveGroupMetadata(Box<GroupMetadata>),
    CommitOffsets(Box<OffsetCommit>),
    DeleteOffsets {
        group: String,
        partitions: Vec<PartitionId>,
    },
    /// Deletes a consumer group. With `keeps_offsets`, a group that has committed offsets is not deleted.
    DeleteGroup {
        group: String,
        keeps_offsets: bool,
    },
    Ride(Box<Ride>),
    /// Appends each batch that begins at the partition's end, as it was stored in another cluster.
    Import(PartitionId, Vec<StoredBatch>),
    /// Only advances the shard's time, and returns that time as the outcome.
    ReadTime,
    /// For this long, refuses transaction commits and offset commits that carry records. `None` ends the hold, and is
    /// refused if the hold has already expired.
    HoldCommits(Option<Millis>),
    /// Forgets each of these producers that has not written since `idle_since`, unless it has a transaction open. After
    /// a shard's first such entry, producers are forgotten in no other way.
    ExpireProducers {
        idle_since: Millis,
        producers: Vec<(PartitionId, ProducerId)>,
    },
    /// Like [`Command::Configure`], but the new partitions of these topics replace deleted ones.
    ConfigureRecreated(Configure, Vec<TopicId>),
    /// Like [`Command::Append`], but only if the partition ends at `end`.
    AppendAt {
        partition: PartitionId,
        batch: Batch,
        end: Offset,
    },
    SaveConsumerGroup(Box<(GroupMetadata, ConsumerGroupState)>),
    AppendOnce(Box<IdempotentAppend>),
}

impl Command {
    /// Whether [`Command::HoldCommits`] holds this command back.
    pub fn commits_across_shards(&self) -> bool {
        match self {
            Self::Transaction(_, command) => matches!(command, TransactionCommand::EndTxn { commit: true, .. }),
            Self::CommitOffsets(commit) => !commit.shards.is_empty(),
            Self::AppendOnce(_) => true,
            _ => false,
        }
    }

    /// The buffers that can be large, in the order in which they are encoded.
    pub fn buffers(&self) -> impl Iterator<Item = &Bytes> {
        let (batch, steps, stored, messages): (_, &[_], &[_], &[_]) = match self {
            Self::Append { batch, .. } | Self::AppendAt { batch, .. } => (Some(batch), &[], &[], &[]),
            Self::Ride(ride) => (Some(&ride.batch), &ride.steps, &[], &[]),
            Self::Step(step) => (None, std::slice::from_ref(&**step), &[], &[]),
            Self::Compact(piece) => (None, &[], &piece.batches, &[]),
            Self::Import(_, batches) => (None, &[], batches, &[]),
            Self::Deliver(delivery) => (None, &[], &[], &delivery.messages),
            _ => (None, &[], &[], &[]),
        };
        let stored = stored.iter().map(|stored| &stored.batch);
        let batches = batch.into_iter().chain(stored).chain(messages.iter().filter_map(OutboxMessage::batch));
        batches.map(Batch::bytes).chain(steps.iter().flat_map(Step::buffers))
    }

    /// Estimates the command's size in the log, in bytes.
    pub fn size(&self) -> usize {
        const FIXED_PART: usize = 128;
        FIXED_PART
            + match self {
                Self::Append { batch, .. } | Self::AppendAt { batch, .. } => batch.size(),
                Self::Step(step) => step.size(),
                Self::Deliver(delivery) => delivery.messages.iter().map(OutboxMessage::size).sum(),
                Self::Ride(ride) => ride.batch.size() + ride.steps.iter().map(Step::size).sum::<usize>(),
                Self::Compact(piece) => piece.batches.iter().map(|stored| stored.batch.size()).sum(),
                Self::Import(_, batches) => batches.iter().map(|stored| stored.batch.size()).sum(),
                Self::Trim { starts, .. } | Self::ResizeSegments(starts) => size_of_val(&starts[..]),
                Self::UpdateCatalog(_)
                | Self::Transaction(..)
                | Self::SaveGroupMetadata(_)
                | Self::SaveConsumerGroup(_)
                | Self::AppendOnce(_)
                | Self::CommitOffsets(_)
                | Self::DeleteOffsets { .. } => codec::encoded_size(self),
                _ => 0,
            }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Producer(ProducerId),
    /// The batch's base offset, whether it was appended now or by an earlier attempt.
    Appended(Offset),
    Started(TaskEpoch),
    /// The number of the next message that is expected from the sender.
    Delivered(u64),
    Refused(Refusal),
    /// The producer id and epoch that the holder of a transactional id must use next.
    Epoch(Epoch),
    /// The batch was appended at the predicted offset. `applied` has a bit set for each speculative step that applied.
    Rode {
        offset: Offset,
        applied: u64,
    },
    Time(Millis),
}

impl From<ErrorCode> for Outcome {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(Refusal::Denied(code))
    }
}

/// Why a command changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    UnknownPartition,
    OutOfSequence {
        expected: i32,
    },
    StaleProducerEpoch,
    /// The step is not the next of the current epoch, or the task should not run.
    Fenced,
    /// The change was made from a catalog version that is no longer the current one.
    StaleVersion,
    /// The partition was trimmed or compacted while the compaction piece was being prepared.
    StalePiece,
    Denied(ErrorCode),
    /// Commits are on hold while an export chooses its records.
    CommitsHeld,
    /// The partition does not end at the offset that the batch was to have.
    EndMoved,
}

/// The context for applying one entry. Its writes reach the store atomically.
pub(crate) struct Apply<'a> {
    pub shard: ShardId,
    pub env: &'a ShardEnv,
    pub segments: &'a Path,
    pub model: &'a mut Model,
    /// The store as it was before this entry. It does not show `writes`.
    pub store: &'a dyn StateStore,
    pub position: LogPosition,
    pub writes: Vec<Write>,
    pub outbox_grew: bool,
    /// Whether a partition has been created or deleted.
    pub partitions_changed: bool,
}

impl Apply<'_> {
    pub fn command(&mut self, proposal: Proposal) -> StorageResult<Outcome> {
        self.model.applied.time = self.model.applied.time.max(proposal.time);
        Ok(match proposal.command {
            command if command.commits_across_shards() && self.holds_commits()? => {
                Outcome::Refused(Refusal::CommitsHeld)
            }
            Command::HoldCommits(time) => self.hold_commits(time)?,
            Command::ReadTime => Outcome::Time(self.model.applied.time),
            Command::UpdateCatalog(update) => self.update_catalog(update),
            Command::Configure(configure) => self.configure(configure, &[])?,
            Command::ConfigureRecreated(configure, topics) => self.configure(configure, &topics)?,
            Command::ExpireProducers { idle_since, producers } => self.expire_producers(idle_since, producers)?,
            Command::NewProducer => Outcome::Producer(producers::new_id(self.shard, self.position)),
            Command::Append { partition, batch } => self.append(partition, &batch)?,
            Command::AppendAt { partition, batch, end } => self.append_at(partition, &batch, end)?,
            Command::AppendOnce(append) => self.append_once(*append)?,
            Command::StartTask { job, revision } => self.start_task(job, revision),
            Command::Step(step) => self.step(*step)?,
            Command::ReleaseEdge { job, edge, position } => self.release_edge(job, edge, position),
            Command::Deliver(delivery) => self.deliver(delivery)?,
            Command::ReleaseOutbox { receiver, position } => self.release_outbox(receiver, position),
            Command::SkipDeliveries { sender, position } => self.note_delivered(sender, position),
            Command::Trim { catalog, starts } => self.trim(catalog, starts),
            Command::Ride(ride) => self.ride(*ride)?,
            Command::Import(partition, batches) => self.import(partition, &batches),
            Command::Compact(piece) => self.compact(*piece),
            Command::ResizeSegments(sizes) => self.resize_segments(sizes),
            Command::Transaction(id, command) => self.coordinate(id, command)?,
            Command::SaveGroupMetadata(group_metadata) => self.save_group_metadata(&group_metadata),
            Command::SaveConsumerGroup(group) => self.save_consumer_group(&group.0, &group.1),
            Command::CommitOffsets(commit) => self.commit_offsets(*commit)?,
            Command::DeleteOffsets { group, partitions } => self.delete_offsets(&group, &partitions),
            Command::DeleteGroup { group, keeps_offsets } => self.delete_group(&group, keeps_offsets)?,
        })
    }
}

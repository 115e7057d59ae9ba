//! Producer and consumer requests. Each checks the same permissions that Kafka requires for it.

use logmill_engine::host::{BoundedRead, Pending};
use logmill_shard::ProducerView;
use logmill_topics::{FetchResult, Isolation, Permit, ReadLimit, Transactions};
use logmill_types::access::Action::{self, Delete, Describe, Read, Write};
use logmill_types::access::Resource;
use logmill_types::batch::Batch;
use logmill_types::groups::{Assigned, Commit, CommitScope, GroupOffsets, Join, JoinResult, Membership, Sync};
use logmill_types::time::Millis;
use logmill_types::transactions::{EndTxn, Epoch, InitProducerId, Participant, Writer};
use logmill_types::{Bounds, Offset, PartitionId, ProducerId, Result};

use crate::RequestContext;

impl RequestContext {
    pub fn require_on_group(&self, action: Action, group: &str) -> Result<()> {
        self.require(action, Resource::Group, group)
    }

    pub fn require_transactional_id(&self, id: &str) -> Result<()> {
        self.require(Write, Resource::TransactionalId, id)
    }

    fn require_on_each<T>(&self, action: Action, partitions: &[(PartitionId, T)]) -> Result<()> {
        partitions.iter().try_for_each(|(partition, _)| self.require_on_partition(action, *partition))
    }

    pub async fn new_producer(&self) -> Result<ProducerId> {
        self.require_login()?;
        self.service.topics.appender.new_producer().await
    }

    /// Queues a batch, as [`logmill_topics::Appender::submit`] does.
    pub async fn submit(
        &self,
        partition: PartitionId,
        batch: Batch,
        permit: Permit,
    ) -> Result<(Pending<Offset>, Option<Millis>)> {
        self.require_on_partition(Write, partition)?;
        self.service.topics.appender.submit(partition, batch, permit).await
    }

    pub async fn read_stored(
        &self,
        partition: PartitionId,
        from: Offset,
        limit: ReadLimit,
        isolation: Isolation,
    ) -> Result<FetchResult> {
        self.require_on_partition(Read, partition)?;
        self.service.topics.fetcher.read_stored(partition, from, limit, isolation).await
    }

    pub async fn check_offset(&self, partition: PartitionId, offset: Offset) -> Result<Bounds> {
        self.require_on_partition(Read, partition)?;
        self.service.topics.fetcher.check_offset(partition, offset).await
    }

    pub async fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerView>> {
        self.require_on_partition(Read, partition)?;
        self.service.topics.appender.producers(partition).await
    }

    /// Reads committed records from a partition that this node leads. The caller must enforce the user's quota.
    pub async fn read_committed(&self, partition: PartitionId, from: Offset, limit: ReadLimit) -> Result<BoundedRead> {
        self.require_on_partition(Read, partition)?;
        let leadership = self.cluster().leadership_of(partition)?;
        leadership.during(self.service.topics.fetcher.read_bounded(&leadership, partition, from, limit)).await
    }

    pub async fn trim(&self, starts: Vec<(PartitionId, Offset)>) -> Result<()> {
        self.require_login()?;
        self.require_on_each(Delete, &starts)?;
        let what = format!("trim {}", self.spell(&starts));
        self.record(&what, self.service.topics.cleaner.trim(starts).await).map_err(|error| self.conceal(error, ""))
    }

    /// Formats partitions and their offsets for the audit topic.
    fn spell(&self, offsets: &[(PartitionId, Offset)]) -> String {
        let spell = |(id, offset): &(PartitionId, Offset)| {
            Some(format!("`{}`/{} to {offset}", self.cluster().route(*id).ok()?.0.name, id.index))
        };
        offsets.iter().filter_map(spell).collect::<Vec<_>>().join(", ")
    }

    pub async fn init_producer_id(&self, claim: InitProducerId) -> Result<Epoch> {
        self.require_transactional_id(&claim.id)?;
        self.service.topics.transactions.init_producer_id(claim).await
    }

    pub async fn end_transaction(&self, decision: EndTxn) -> Result<Epoch> {
        self.require_transactional_id(&decision.writer.id)?;
        self.service.topics.transactions.end_transaction(decision).await
    }

    fn may_add_to_transaction(&self, writer: &Writer, participants: &[Participant]) -> Result<()> {
        self.require_transactional_id(&writer.id)?;
        participants.iter().try_for_each(|participant| match participant {
            Participant::Partition(partition) => self.require_on_partition(Write, *partition),
            Participant::Group(group) => self.require_on_group(Read, group),
        })
    }

    pub async fn add_to_transaction(&self, writer: &Writer, participants: Vec<Participant>) -> Result<()> {
        self.may_add_to_transaction(writer, &participants)?;
        self.service.topics.transactions.add_to_transaction(writer, participants).await
    }

    pub async fn add_missing_to_transaction(&self, writer: &Writer, participants: Vec<Participant>) -> Result<()> {
        self.may_add_to_transaction(writer, &participants)?;
        self.service.topics.transactions.add_missing_to_transaction(writer, participants).await
    }

    pub async fn join_group(&self, join: Join) -> Result<JoinResult> {
        self.require_on_group(Read, &join.group)?;
        self.service.topics.groups.join_group(join).await
    }

    pub async fn sync_group(&self, sync: Sync) -> Result<Assigned> {
        self.require_on_group(Read, &sync.by.group)?;
        self.service.topics.groups.sync_group(sync).await
    }

    pub async fn heartbeat(&self, by: Membership) -> Result<()> {
        self.require_on_group(Read, &by.group)?;
        self.service.topics.groups.heartbeat(by).await
    }

    pub async fn leave_group(&self, by: Membership) -> Result<()> {
        self.require_on_group(Read, &by.group)?;
        self.service.topics.groups.leave_group(by).await
    }

    /// Returns a group's offsets, leaving out those in topics that the user may not describe.
    pub async fn group_offsets(&self, group: &str) -> Result<GroupOffsets> {
        self.require_on_group(Describe, group)?;
        let mut offsets = self.service.topics.groups.group_offsets(group).await?;
        // An offset in a topic that this node does not know yet is kept, because it tells the caller to retry.
        let is_shown = |id: &PartitionId| {
            self.cluster().route(*id).ok().is_none_or(|(topic, _)| self.may(Describe, Resource::Topic, &topic.name))
        };
        offsets.committed.retain(|(id, _)| is_shown(id));
        offsets.unsettled.retain(is_shown);
        Ok(offsets)
    }

    pub async fn commit_offsets(&self, commit: Commit) -> Result<()> {
        match &commit.scope {
            CommitScope::Nothing => {}
            CommitScope::Transaction { writer, .. } => self.require_transactional_id(&writer.id)?,
            CommitScope::Records { batches, .. } => self.require_on_each(Write, batches)?,
        }
        self.require_on_group(Read, &commit.by.group)?;
        self.require_on_each(Read, &commit.offsets)?;
        self.service.topics.groups.commit_offsets(commit).await
    }

    pub async fn reset_group(&self, group: &str, offsets: Vec<(PartitionId, Offset)>) -> Result<()> {
        self.require_on_group(Read, group)?;
        self.require_on_each(Read, &offsets)?;
        let what = format!("reset group `{group}`: {}", self.spell(&offsets));
        self.record(&what, self.service.topics.groups.reset_group(group, offsets).await)
    }

    pub async fn delete_offsets(&self, group: &str, partitions: Vec<PartitionId>) -> Result<()> {
        partitions.iter().try_for_each(|partition| self.require_on_partition(Read, *partition))?;
        let deleting = self.service.topics.groups.delete_offsets(group, partitions);
        self.perform("delete offsets", (Delete, Resource::Group, group), deleting).await
    }

    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.perform("delete", (Delete, Resource::Group, group), self.service.topics.groups.delete_group(group)).await
    }
}

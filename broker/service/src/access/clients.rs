//! What producers and consumers ask of the service, each with the rights that Kafka wants for it.

use logmill_proto::access::Action::{self, Delete, Describe, Read, Write};
use logmill_proto::access::Resource;
use logmill_proto::batch::Batch;
use logmill_proto::groups::{Admission, Along, Assigned, Commit, GroupOffsets, Join, Membership, Sync};
use logmill_proto::host::{BoundedRead, Pending};
use logmill_proto::time::Millis;
use logmill_proto::transactions::{Claim, Decision, Epoch, Participant, Writer};
use logmill_proto::{Offset, PartitionId, ProducerId, Result};

use super::Actor;
use crate::{Excerpt, Isolation, Permit, ReadLimit};

impl Actor {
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
        self.service.new_producer().await
    }

    /// Queues a batch, as [`crate::Service::submit_stamped`] does.
    pub async fn submit(
        &self,
        partition: PartitionId,
        batch: Batch,
        permit: Permit,
    ) -> Result<(Pending<Offset>, Option<Millis>)> {
        self.require_on_partition(Write, partition)?;
        self.service.submit_stamped(partition, batch, permit).await
    }

    pub async fn read_stored(
        &self,
        partition: PartitionId,
        from: Offset,
        limit: ReadLimit,
        isolation: Isolation,
    ) -> Result<Excerpt> {
        self.require_on_partition(Read, partition)?;
        self.service.read_stored(partition, from, limit, isolation).await
    }

    /// Committed records of a partition that this node leads. The caller sees to the user's quota.
    pub async fn read_committed(&self, partition: PartitionId, from: Offset, limit: ReadLimit) -> Result<BoundedRead> {
        self.require_on_partition(Read, partition)?;
        let lead = self.service.lead_of(partition)?;
        lead.during(self.service.read_bounded(&lead, partition, from, limit)).await
    }

    pub async fn trim(&self, starts: Vec<(PartitionId, Offset)>) -> Result<()> {
        self.require_login()?;
        self.require_on_each(Delete, &starts)?;
        let what = format!("trim {}", self.spell(&starts));
        self.record(&what, self.service.trim(starts).await).map_err(|error| self.conceal(error, ""))
    }

    /// For the audit topic.
    fn spell(&self, offsets: &[(PartitionId, Offset)]) -> String {
        let spell = |(id, offset): &(PartitionId, Offset)| {
            Some(format!("`{}`/{} to {offset}", self.service.route(*id).ok()?.0.name, id.index))
        };
        offsets.iter().filter_map(spell).collect::<Vec<_>>().join(", ")
    }

    pub async fn claim(&self, claim: Claim) -> Result<Epoch> {
        self.require_transactional_id(&claim.id)?;
        self.service.claim(claim).await
    }

    pub async fn decide(&self, decision: Decision) -> Result<Epoch> {
        self.require_transactional_id(&decision.writer.id)?;
        self.service.decide(decision).await
    }

    fn may_enlist(&self, writer: &Writer, participants: &[Participant]) -> Result<()> {
        self.require_transactional_id(&writer.id)?;
        participants.iter().try_for_each(|participant| match participant {
            Participant::Partition(partition) => self.require_on_partition(Write, *partition),
            Participant::Group(group) => self.require_on_group(Read, group),
        })
    }

    pub async fn enlist(&self, writer: &Writer, participants: Vec<Participant>) -> Result<()> {
        self.may_enlist(writer, &participants)?;
        self.service.enlist(writer, participants).await
    }

    pub async fn enlist_missing(&self, writer: &Writer, participants: Vec<Participant>) -> Result<()> {
        self.may_enlist(writer, &participants)?;
        self.service.enlist_missing(writer, participants).await
    }

    pub async fn join_group(&self, join: Join) -> Result<Admission> {
        self.require_on_group(Read, &join.group)?;
        self.service.join_group(join).await
    }

    pub async fn sync_group(&self, sync: Sync) -> Result<Assigned> {
        self.require_on_group(Read, &sync.by.group)?;
        self.service.sync_group(sync).await
    }

    pub async fn heartbeat(&self, by: Membership) -> Result<()> {
        self.require_on_group(Read, &by.group)?;
        self.service.heartbeat(by).await
    }

    pub async fn leave_group(&self, by: Membership) -> Result<()> {
        self.require_on_group(Read, &by.group)?;
        self.service.leave_group(by).await
    }

    /// Without those in topics that the user may not describe.
    pub async fn group_offsets(&self, group: &str) -> Result<GroupOffsets> {
        self.require_on_group(Describe, group)?;
        let mut offsets = self.service.group_offsets(group).await?;
        // One in a topic that this node has not heard of tells the caller to ask again.
        let is_shown = |id: &PartitionId| {
            self.service.route(*id).ok().is_none_or(|(topic, _)| self.may(Describe, Resource::Topic, &topic.name))
        };
        offsets.committed.retain(|(id, _)| is_shown(id));
        offsets.unsettled.retain(is_shown);
        Ok(offsets)
    }

    pub async fn commit_offsets(&self, commit: Commit) -> Result<()> {
        match &commit.along {
            Along::Nothing => {}
            Along::Transaction { writer, .. } => self.require_transactional_id(&writer.id)?,
            Along::Records { batches, .. } => self.require_on_each(Write, batches)?,
        }
        self.require_on_group(Read, &commit.by.group)?;
        self.require_on_each(Read, &commit.offsets)?;
        self.service.commit_offsets(commit).await
    }

    pub async fn reset_group(&self, group: &str, offsets: Vec<(PartitionId, Offset)>) -> Result<()> {
        self.require_on_group(Read, group)?;
        self.require_on_each(Read, &offsets)?;
        let what = format!("reset group `{group}`: {}", self.spell(&offsets));
        self.record(&what, self.service.reset_group(group, offsets).await)
    }

    pub async fn delete_offsets(&self, group: &str, partitions: Vec<PartitionId>) -> Result<()> {
        partitions.iter().try_for_each(|partition| self.require_on_partition(Read, *partition))?;
        let deleting = self.service.delete_offsets(group, partitions);
        self.perform("delete offsets", (Delete, Resource::Group, group), deleting).await
    }

    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.perform("delete", (Delete, Resource::Group, group), self.service.delete_group(group)).await
    }
}

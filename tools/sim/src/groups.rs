//! The members of a consumer group, which copy the input with one-entry commits, and the check of their copy.

use bytes::Bytes;
use logmill_catalog::Topic;
use logmill_engine::Broker;
use logmill_service::RequestContext;
use logmill_types::batch::{BatchBuilder, NewRecord};
use logmill_types::groups::{Commit, CommitScope, GroupOffset, Join, JoinResult, MemberMetadata, Membership, Sync};
use logmill_types::{Error, ErrorCode, PartitionId, Result, TopicId};
use tokio::time::sleep;

use crate::history::{Logs, Verdict, check_output};
use crate::world::World;

const GROUP: &str = "copiers";
const SESSION_MS: i64 = 1000;

/// Joins the group. An assignment is encoded as one byte for each partition.
async fn join(context: &RequestContext, member: &mut String, partitions: u32) -> Result<(Membership, Bytes)> {
    let protocols = vec![("simple".to_owned(), Bytes::new())];
    let profile = MemberMetadata {
        id: member.clone(),
        session_timeout: SESSION_MS,
        rebalance_timeout: SESSION_MS,
        protocols,
        ..MemberMetadata::default()
    };
    let (group, protocol_type) = (GROUP.to_owned(), "simple".to_owned());
    let join = Join { group, protocol_type, profile, takes_id_first: true, can_skip_assignment: false };
    let admission = context.join_group(join).await;
    let joined =
        match admission.inspect_err(|error| member.retain(|_| error.code() != Some(ErrorCode::UnknownMember)))? {
            JoinResult::Joined(joined) => joined,
            JoinResult::Named(id) => {
                *member = id;
                return Err(ErrorCode::Rebalancing.into());
            }
        };
    let count = joined.subscribers.len();
    let share = |place: usize| (0..partitions as u8).skip(place).step_by(count).collect();
    let assignments = joined.subscribers.into_iter().enumerate().map(|(place, it)| (it.member, share(place))).collect();
    let by =
        Membership { group: GROUP.to_owned(), member: joined.member, instance: None, generation: joined.generation };
    Ok((by.clone(), context.sync_group(Sync { by, assignments }).await?.assignment))
}

async fn copy_some(context: &RequestContext, by: &Membership, from: PartitionId, to: PartitionId) -> Result<()> {
    let committed =
        context.group_offsets(GROUP).await?.committed.into_iter().find(|(id, _)| *id == from).map(|(_, at)| at.offset);
    let read = context.read(from, committed.unwrap_or(0) as u64, 512).await?;
    let Some(end) = read.last().map(|last| last.batch.end_offset()) else { return Ok(()) };
    let mut builder = BatchBuilder::default();
    for record in read.iter().flat_map(|stored| stored.batch.records().flatten()) {
        builder.push(&NewRecord { key: record.key, value: record.value, ..NewRecord::default() });
    }
    let batches = Vec::from_iter((!builder.is_empty()).then(|| (to, builder.finish(None))));
    let scope = CommitScope::Records { previous: vec![committed], batches };
    context.commit_offsets(Commit { by: by.clone(), offsets: vec![(from, GroupOffset::at(end))], scope }).await
}

impl World {
    pub async fn take_part(&self, input: &Topic, copy: &Topic) -> Verdict {
        let mut member = String::new();
        while !self.is_ending.get() {
            let joining = async |context: &RequestContext| join(context, &mut member, input.partition_count()).await;
            let Some((by, partitions)) = self.unless_fenced(100, joining).await? else { continue };
            self.generation.set(self.generation.get().max(by.generation));
            let beat = async |context: &RequestContext| context.heartbeat(by.clone()).await;
            while !self.is_ending.get() && self.unless_fenced(300, beat).await?.is_some() {
                // Sometimes stall long enough to be evicted from the group, and then carry on as a zombie.
                if self.random.one_in(15) {
                    sleep(self.random.millis(0..4 * SESSION_MS as u64)).await;
                    self.unless_fenced(2, async |context| self.commit_late(context, &by, copy.partition(0)).await)
                        .await?;
                }
                let Some(from) = self.random.pick(&partitions).map(|index| input.partition((*index).into())) else {
                    continue;
                };
                self.unless_fenced(2, async |context| copy_some(context, &by, from, copy.partition(0)).await).await?;
            }
        }
        Ok(())
    }

    async fn commit_late(&self, context: &RequestContext, by: &Membership, partition: PartitionId) -> Result<()> {
        let (newest, offsets) = (self.generation.get(), vec![(partition, GroupOffset::at(0))]);
        context.commit_offsets(Commit { by: by.clone(), offsets, scope: CommitScope::Nothing }).await?;
        let problem =
            format!("generation {} has committed after generation {newest} had the partitions", by.generation);
        if by.generation < newest { Err(Error::internal(problem)) } else { Ok(()) }
    }
}

/// Checks that the copy has each committed record below the group's offsets exactly once, and nothing else.
pub(crate) fn check(logs: &Logs, input: TopicId, copy: TopicId) -> Verdict {
    let is_read =
        |id, offset| logs.offsets.get(&(GROUP.to_owned(), id)).is_some_and(|committed| (offset as i64) < *committed);
    let read = logs.committed(input).filter(|(id, offset, _)| is_read(*id, *offset)).map(|(.., record)| record);
    check_output(logs.records(copy), read).map_err(|why| why.replace("the job's output", "the group's copy"))
}

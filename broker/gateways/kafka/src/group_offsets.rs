//! Commits (inside or outside a transaction), fetches and deletes a group's offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use logmill_types::access::{Action, Resource};
use logmill_types::groups::{Commit, CommitScope, GroupOffset, GroupOffsets, Membership, consumer};
use logmill_types::limits::MAX_OFFSET_METADATA_BYTES;
use logmill_types::{PartitionId, TopicId};

use crate::call::Call;
use crate::codes::{Answer, code, text};
use crate::groups::membership;
use crate::handler::{Handle, Topics};
use crate::transactions::writer;

/// From this version on, a producer does not send `AddOffsetsToTxn` first, so the commit adds the group itself.
const IMPLICIT_ADD_VERSION: i16 = 5;

/// From this version on, one `OffsetFetch` asks about several groups.
const BATCHED_FETCH_VERSION: i16 = 8;

/// Commits the valid offsets, and returns an error code for each partition.
async fn commit(call: &Call, by: Membership, scope: CommitScope, asked: Topics<GroupOffset>) -> Topics<i16> {
    let named = asked.iter().flat_map(|(topic, all)| all.iter().map(|(index, _)| (topic.as_str(), *index))).collect();
    let known = call.catalog_with(named).await;
    let (mut offsets, mut checked) = (Vec::new(), Topics::new());
    // Clients expect errors for the transactional id and the group to take precedence over errors for topics.
    let in_transaction = match &scope {
        CommitScope::Transaction { writer, .. } => call.require(Action::Write, Resource::TransactionalId, &writer.id),
        _ => Ok(()),
    };
    let allowed = in_transaction.and_then(|()| call.require(Action::Read, Resource::Group, &by.group));
    for (topic, partitions) in asked {
        let check = |(index, at): (i32, GroupOffset)| match allowed
            .clone()
            .and_then(|()| call.coordinated_partition(Action::Read, &known, &topic, index))
        {
            _ if at.metadata.len() > MAX_OFFSET_METADATA_BYTES => (index, Err(OffsetMetadataTooLarge.into())),
            id => (index, id.map(|id| offsets.push((id, at)))),
        };
        checked.push((topic.clone(), partitions.into_iter().map(check).collect()));
    }
    let committed: Answer<()> = match offsets.is_empty() {
        true => Ok(()),
        false => call.coordinate(&by.group.clone(), call.context.commit_offsets(Commit { by, offsets, scope })).await,
    };
    let codes = |partitions: Vec<(i32, Answer<()>)>| {
        partitions.into_iter().map(|(index, own)| (index, code(&own.and(committed.clone())))).collect()
    };
    checked.into_iter().map(|(topic, partitions)| (topic, codes(partitions))).collect()
}

/// Handles both `OffsetCommit` and `TxnOffsetCommit`, which have the same fields in different types.
macro_rules! commit {
    ($call:expr, $by:expr, $scope:expr, $topics:expr => $response:ident, $topic:ident, $partition:ident) => {{
        let asked = $topics.into_iter().map(|topic| {
            let offsets = topic.partitions.into_iter().map(|it| {
                let (offset, leader_epoch) = (it.committed_offset, it.committed_leader_epoch);
                let metadata = it.committed_metadata.unwrap_or_default().to_string();
                (it.partition_index, GroupOffset { offset, leader_epoch, metadata })
            });
            (topic.name, offsets.collect())
        });
        let topics = commit($call, $by, $scope, asked.collect()).await.into_iter().map(|(name, codes)| {
            let partitions = codes
                .into_iter()
                .map(|(partition_index, error_code)| message!($partition { partition_index, error_code }));
            message!($topic { name, partitions: partitions.collect() })
        });
        message!($response { topics: topics.collect() })
    }};
}

impl Handle for OffsetCommitRequest {
    async fn handle(self, call: &mut Call) -> OffsetCommitResponse {
        let by =
            membership(&self.group_id, &self.member_id, &self.group_instance_id, self.generation_id_or_member_epoch);
        commit!(call, by, CommitScope::Nothing, self.topics
            => OffsetCommitResponse, OffsetCommitResponseTopic, OffsetCommitResponsePartition)
    }
}

impl Handle for TxnOffsetCommitRequest {
    async fn handle(self, call: &mut Call) -> TxnOffsetCommitResponse {
        let by = membership(&self.group_id, &self.member_id, &self.group_instance_id, self.generation_id);
        let writer = writer(&self.transactional_id, self.producer_id, self.producer_epoch);
        let scope = CommitScope::Transaction { writer, adds_group: call.version >= IMPLICIT_ADD_VERSION };
        let mut response = commit!(call, by, scope, self.topics
            => TxnOffsetCommitResponse, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
        // Producers do not expect these errors here. `ILLEGAL_GENERATION` makes them abort the transaction.
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions
            .filter(|it| [RebalanceInProgress.code(), StaleMemberEpoch.code()].contains(&it.error_code))
            .for_each(|it| it.error_code = IllegalGeneration.code());
        response
    }
}

/// Returns the group's error code and its offsets. Without `topics`, those are all that it has committed.
///
/// A member's epoch is not checked, because some clients take a refusal to mean that there is no offset.
async fn fetch(
    call: &Call,
    group: &str,
    topics: Option<Vec<(TopicName, Vec<i32>)>>,
    require_stable: bool,
) -> (i16, Vec<OffsetFetchResponseTopic>) {
    let fetched = call.coordinate(group, call.context.group_offsets(group)).await;
    let known = call.service().cluster.catalog_state();
    // If this node's catalog lacks a new topic, it would wrongly report that the group has no offset there.
    let is_unheard = |topic: TopicId| topic.0 > known.catalog.last_id;
    let fetched = fetched.and_then(|it| {
        match it.committed.iter().map(|(id, _)| id).chain(&it.unsettled).any(|id| is_unheard(id.topic)) {
            true => Err(CoordinatorLoadInProgress.into()),
            false => Ok(it),
        }
    });
    let (error_code, GroupOffsets { committed, unsettled }) = (code(&fetched), fetched.unwrap_or_default());
    let (committed, unsettled) = (BTreeMap::from_iter(committed), BTreeSet::from_iter(unsettled));

    let mut asked = BTreeMap::<TopicName, BTreeSet<i32>>::new();
    match topics {
        Some(topics) => topics.into_iter().for_each(|(name, indexes)| asked.entry(name).or_default().extend(indexes)),
        None => {
            let named = committed.keys().filter_map(|id| Some((&known.topics_by_id.get(&id.topic)?.name, id.index)));
            named.for_each(|(name, index)| _ = asked.entry(text(name).into()).or_default().insert(index as i32));
        }
    }
    let describe = |name: &TopicName, partition_index: i32| {
        let topic = known.catalog.topics.get(name.as_str());
        let id = topic.map(|topic| PartitionId { topic: topic.id, index: partition_index as u32 });
        let is_unsettled = require_stable && id.is_some_and(|id| unsettled.contains(&id));
        let at = id.and_then(|id| committed.get(&id)).filter(|_| !is_unsettled);
        let is_hidden = error_code == 0 && !call.context.may(Action::Describe, Resource::Topic, name);
        let error_code = if is_hidden { TopicAuthorizationFailed.code() } else { error_code };
        message!(OffsetFetchResponsePartition {
            partition_index,
            error_code: if is_unsettled { UnstableOffsetCommit.code() } else { error_code },
            committed_offset: at.map_or(-1, |at| at.offset),
            committed_leader_epoch: at.map_or(-1, |at| at.leader_epoch),
            metadata: Some(at.map(|at| text(&at.metadata)).unwrap_or_default()),
        })
    };
    let topics = asked.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().map(|index| describe(&name, index)).collect();
        message!(OffsetFetchResponseTopic { name, partitions })
    });
    (error_code, topics.collect())
}

/// Converts a topic's offsets to the type that they have in a response for several groups.
fn in_batched_form(
    OffsetFetchResponseTopic { name, partitions, .. }: OffsetFetchResponseTopic,
) -> OffsetFetchResponseTopics {
    let partitions = partitions.into_iter().map(|it| {
        message!(OffsetFetchResponsePartitions {
            partition_index: it.partition_index,
            error_code: it.error_code,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            metadata: it.metadata,
        })
    });
    message!(OffsetFetchResponseTopics { name, partitions: partitions.collect() })
}

impl Handle for OffsetFetchRequest {
    async fn handle(self, call: &mut Call) -> OffsetFetchResponse {
        if call.version < BATCHED_FETCH_VERSION {
            let topics = self.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            let (error_code, topics) = fetch(call, &self.group_id, topics, self.require_stable).await;
            return message!(OffsetFetchResponse { topics, error_code });
        }
        let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
        for group in self.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
            let topics = group.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            let (error_code, topics) = fetch(call, &group.group_id, topics, self.require_stable).await;
            let topics = topics.into_iter().filter(|_| error_code == 0).map(in_batched_form).collect();
            groups.push(message!(OffsetFetchResponseGroup { group_id: group.group_id, topics, error_code }));
        }
        message!(OffsetFetchResponse { groups })
    }
}

/// Returns the topics that the group's members subscribe to. Their offsets cannot be deleted.
async fn subscribed_topics(call: &Call, group: &str) -> Answer<BTreeSet<String>> {
    let group_metadata =
        call.coordinate(group, call.context.describe_group(group)).await?.ok_or(GroupIdNotFound)?.group_metadata;
    let subscriptions = group_metadata.members.iter().flat_map(|(profile, _)| &profile.protocols);
    let is_consumer = group_metadata.protocol_type == consumer::PROTOCOL_TYPE;
    let topics =
        subscriptions.map(|(_, subscription)| consumer::decode_subscription(subscription).filter(|_| is_consumer));
    Ok(topics.collect::<Option<Vec<_>>>().ok_or(NonEmptyGroup)?.into_iter().flatten().collect())
}

async fn delete(call: &Call, request: OffsetDeleteRequest) -> Answer<Vec<OffsetDeleteResponseTopic>> {
    let (group, mut deleted) = (request.group_id.as_str(), Vec::new());
    call.require(Action::Delete, Resource::Group, group)?;
    let (subscribed, known) = (subscribed_topics(call, group).await?, call.newest_catalog().await);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let answer = match call.coordinated_partition(Action::Read, &known, &topic.name, asked.partition_index) {
                _ if subscribed.contains(topic.name.as_str()) => Err(GroupSubscribedToTopic.into()),
                id => id.map(|id| deleted.push(id)),
            };
            let error_code = code(&answer);
            message!(OffsetDeleteResponsePartition { partition_index: asked.partition_index, error_code })
        });
        message!(OffsetDeleteResponseTopic { name: topic.name.clone(), partitions: partitions.collect() })
    });
    let topics = topics.collect();
    call.coordinate(group, call.context.delete_offsets(group, deleted)).await.map(|()| topics)
}

impl Handle for OffsetDeleteRequest {
    async fn handle(self, call: &mut Call) -> OffsetDeleteResponse {
        let answer = delete(call, self).await;
        message!(OffsetDeleteResponse { error_code: code(&answer), topics: answer.unwrap_or_default() })
    }
}

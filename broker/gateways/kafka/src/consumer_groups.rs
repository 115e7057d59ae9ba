//! The APIs of the consumer protocol (KIP-848): `ConsumerGroupHeartbeat` and `ConsumerGroupDescribe`.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, GroupId, consumer_group_describe_response as described,
    consumer_group_heartbeat_response as heard,
};
use logmill_shard::commands::{Assignor, ConsumerState, TopicPattern};
use logmill_topics::{ConsumerAssignment, ConsumerHeartbeat, GroupView};
use logmill_types::access::{Action, Resource};
use logmill_types::{PartitionId, TopicId};

use crate::acls::authorized_operations;
use crate::call::Call;
use crate::codes::{Answer, Refusal, code, reason, text};
use crate::group_admin::state_name;
use crate::groups::membership;
use crate::handler::Handle;
use crate::metadata::topic_uuid;

fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.into_iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index as i32));
    topics
}

async fn heartbeat(call: &Call, request: ConsumerGroupHeartbeatRequest) -> Answer<ConsumerAssignment> {
    let assignor = request.server_assignor.map(|name| {
        let known = Assignor::ALL.into_iter().find(|it| it.name() == name.as_str());
        known.ok_or_else(|| Refusal::new(UnsupportedAssignor, "the assignors are `uniform` and `range`"))
    });
    let owned = request.topic_partitions.map(|topics| {
        let ids = topics.into_iter().flat_map(|it| {
            let topic = TopicId(it.topic_id.as_u64_pair().1);
            it.partitions.into_iter().map(move |index| PartitionId { topic, index: index as u32 })
        });
        ids.collect()
    });
    let beat = ConsumerHeartbeat {
        by: membership(&request.group_id, &request.member_id, &request.instance_id, request.member_epoch),
        client: call.client.clone(),
        host: call.host(),
        rebalance_timeout: (request.rebalance_timeout_ms >= 0).then_some(request.rebalance_timeout_ms.into()),
        topics: request.subscribed_topic_names.map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: request.subscribed_topic_regex.map(|it| TopicPattern { text: it.to_string(), ..Default::default() }),
        assignor: assignor.transpose()?,
        owned,
    };
    let heard = call.coordinate(&request.group_id, call.context.consumer_heartbeat(beat)).await;
    // These members do not expect the classic protocol's errors.
    heard.map_err(|it| {
        it.replace(RebalanceInProgress, CoordinatorLoadInProgress).replace(InconsistentGroupProtocol, GroupIdNotFound)
    })
}

impl Handle for ConsumerGroupHeartbeatRequest {
    async fn handle(self, call: &mut Call) -> ConsumerGroupHeartbeatResponse {
        let answer = heartbeat(call, self).await;
        let Ok(ConsumerAssignment { member, epoch, interval, partitions, .. }) = answer else {
            return message!(ConsumerGroupHeartbeatResponse {
                error_code: code(&answer),
                error_message: reason(&answer)
            });
        };
        let assignment = partitions.map(|partitions| {
            let topics = by_topic(&partitions).into_iter().map(|(topic, partitions)| {
                heard::TopicPartitions::default().with_topic_id(topic_uuid(call, topic)).with_partitions(partitions)
            });
            heard::Assignment::default().with_topic_partitions(topics.collect())
        });
        message!(ConsumerGroupHeartbeatResponse {
            member_id: Some(text(member)),
            member_epoch: epoch,
            heartbeat_interval_ms: interval as i32,
            assignment,
        })
    }
}

fn describe_member(call: &Call, member: ConsumerState) -> described::Member {
    let known = call.service().cluster.catalog_state();
    let assignment = |partitions: BTreeMap<TopicId, Vec<i32>>| {
        let topics = partitions.into_iter().filter_map(|(id, partitions)| {
            let topic =
                described::TopicPartitions::default().with_topic_name(text(&known.topics_by_id.get(&id)?.name).into());
            Some(topic.with_topic_id(topic_uuid(call, id)).with_partitions(partitions))
        });
        described::Assignment::default().with_topic_partitions(topics.collect())
    };
    use described::Member;
    message!(Member {
        member_type: if call.version == 0 { -1 } else { i8::from(!member.is_classic()) },
        member_id: text(member.profile.id),
        instance_id: member.profile.instance.map(text),
        member_epoch: if member.has_left { -2 } else { member.epoch },
        client_id: text(member.profile.client),
        client_host: text(member.profile.host),
        subscribed_topic_names: member.subscription.topics.into_iter().map(|name| text(name).into()).collect(),
        subscribed_topic_regex: member.subscription.pattern.map(|pattern| text(pattern.text)),
        assignment: assignment(by_topic(member.assigned.keys())),
        target_assignment: assignment(by_topic(&member.target)),
    })
}

async fn describe(call: &Call, group: &GroupId) -> Answer<described::DescribedGroup> {
    let view = call.coordinate(group, call.context.describe_group(group)).await?;
    // On this error, a client asks again with `DescribeGroups`.
    let Some(GroupView { state, consumer: Some(consumer), .. }) = view else {
        return Err(Refusal::new(GroupIdNotFound, format!("Group {} is not a consumer group.", group.as_str())));
    };
    consumer.topics.keys().try_for_each(|topic| {
        call.require(Action::Describe, Resource::Topic, topic).map_err(|_| Refusal::from(TopicAuthorizationFailed))
    })?;
    use described::DescribedGroup;
    Ok(message!(DescribedGroup {
        group_state: state_name(state).into(),
        group_epoch: consumer.epoch,
        assignment_epoch: consumer.epoch,
        assignor_name: consumer.assignor().name().into(),
        members: consumer.members.into_values().map(|member| describe_member(call, member)).collect(),
    }))
}

impl Handle for ConsumerGroupDescribeRequest {
    async fn handle(self, call: &mut Call) -> ConsumerGroupDescribeResponse {
        let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
        for id in self.group_ids.into_iter().filter(|group| seen.insert(group.clone())) {
            let answer = describe(call, &id).await;
            let (error_code, message) = (code(&answer), reason(&answer));
            let asked = self.include_authorized_operations && answer.is_ok();
            let group = answer.unwrap_or_default().with_error_code(error_code).with_error_message(message);
            groups.push(
                group
                    .with_authorized_operations(authorized_operations(call, asked, Resource::Group, &id))
                    .with_group_id(id),
            );
        }
        message!(ConsumerGroupDescribeResponse { groups })
    }
}

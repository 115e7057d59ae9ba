//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError::{
    CoordinatorLoadInProgress, GroupIdNotFound, NotCoordinator, UnknownTopicOrPartition,
};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use logmill_topics::{GroupState, GroupSummary, GroupView};
use logmill_types::access::Resource;

use crate::acls::authorized_operations;
use crate::call::Call;
use crate::codes::{self, Answer, code, text};
use crate::handler::Handle;

fn type_name(group: &GroupSummary) -> &'static str {
    if group.is_classic { "classic" } else { "consumer" }
}

pub(crate) fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::Joining => "PreparingRebalance",
        GroupState::Assigning => "CompletingRebalance",
        GroupState::Stable => "Stable",
        GroupState::Reconciling => "Reconciling",
    }
}

/// Whether `value` matches the filter, ignoring case. An empty filter matches everything.
pub(crate) fn passes(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
}

/// Lists what this node coordinates. Clients merge all nodes' lists, so it fails while any shard has no leader.
pub(crate) async fn list_own<T, F>(call: &Call, list: impl FnOnce(Vec<logmill_types::ShardId>) -> F) -> Answer<Vec<T>>
where
    F: Future<Output = logmill_types::Result<Vec<T>>>,
{
    let cluster = call.context.cluster();
    if cluster.all_shards().into_iter().any(|shard| cluster.view().leader(shard).is_none()) {
        return Err(CoordinatorLoadInProgress.into());
    }
    let listed = list(cluster.led_shards()).await;
    listed.map_err(|error| codes::of_coordinator(error).replace(NotCoordinator, CoordinatorLoadInProgress))
}

impl Handle for ListGroupsRequest {
    async fn handle(self, call: &mut Call) -> ListGroupsResponse {
        let listed = list_own(call, |shards| call.context.group_summaries(shards)).await;
        let error_code = code(&listed);
        let is_wanted = |group: &GroupSummary| {
            passes(&self.states_filter, state_name(group.state)) && passes(&self.types_filter, type_name(group))
        };
        let groups = listed.into_iter().flatten().filter(is_wanted).map(|group| {
            message!(ListedGroup {
                group_type: type_name(&group).into(),
                group_id: text(group.name).into(),
                protocol_type: text(group.protocol_type),
                group_state: state_name(group.state).into(),
            })
        });
        message!(ListGroupsResponse { error_code, groups: groups.collect() })
    }
}

fn describe(group_id: GroupId, GroupView { state, group_metadata, .. }: GroupView) -> DescribedGroup {
    // A client that asks in this way knows only the classic protocol's states.
    let state = if state == GroupState::Reconciling { GroupState::Assigning } else { state };
    // During a rebalance, the members have not yet agreed on a protocol.
    let protocol = if state == GroupState::Stable { group_metadata.protocol } else { String::new() };
    let members = group_metadata.members.into_iter().map(|(profile, assignment)| {
        message!(DescribedGroupMember {
            member_metadata: profile.subscription(&protocol).cloned().unwrap_or_default(),
            member_assignment: if state == GroupState::Stable { assignment } else { Bytes::new() },
            member_id: text(profile.id),
            group_instance_id: profile.instance.map(text),
            client_id: text(profile.client),
            client_host: text(profile.host),
        })
    });
    message!(DescribedGroup {
        group_id,
        group_state: state_name(state).into(),
        protocol_type: text(group_metadata.protocol_type),
        members: members.collect(),
        protocol_data: text(protocol),
    })
}

impl Handle for DescribeGroupsRequest {
    async fn handle(self, call: &mut Call) -> DescribeGroupsResponse {
        let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
        for group_id in self.groups.into_iter().filter(|group| seen.insert(group.clone())) {
            groups.push(match call.coordinate(&group_id, call.context.describe_group(&group_id)).await {
                Ok(Some(view)) => {
                    let allowed =
                        authorized_operations(call, self.include_authorized_operations, Resource::Group, &group_id);
                    describe(group_id, view).with_authorized_operations(allowed)
                }
                Ok(None) if call.version < 6 => message!(DescribedGroup { group_id, group_state: "Dead".into() }),
                Ok(None) => {
                    let error_message = Some(text(format!("Group {} not found.", group_id.as_str())));
                    message!(DescribedGroup { group_id, error_code: GroupIdNotFound.code(), error_message })
                }
                Err(refusal) => message!(DescribedGroup { group_id, error_code: refusal.error.code() }),
            });
        }
        message!(DescribeGroupsResponse { groups })
    }
}

impl Handle for DeleteGroupsRequest {
    async fn handle(self, call: &mut Call) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for group_id in self.groups_names {
            let deleted = call.coordinate(&group_id, call.context.delete_group(&group_id)).await;
            let error_code =
                code(&deleted.map_err(|refusal| refusal.replace(UnknownTopicOrPartition, GroupIdNotFound)));
            results.push(message!(DeletableGroupResult { group_id, error_code }));
        }
        message!(DeleteGroupsResponse { results })
    }
}

//! The group membership APIs: `JoinGroup`, `SyncGroup`, `Heartbeat` and `LeaveGroup`.

use bytes::Bytes;
use kafka_protocol::ResponseError::{
    GroupAuthorizationFailed, InconsistentGroupProtocol, MemberIdRequired, NotCoordinator,
};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use logmill_types::groups::{Assigned, Join, JoinResult, MemberMetadata, Membership, NO_GENERATION, Subscriber, Sync};

use crate::call::Call;
use crate::codes::{Answer, code, text};
use crate::handler::Handle;

pub(crate) fn membership(group: &str, member: &str, instance: &Option<StrBytes>, generation: i32) -> Membership {
    let instance = instance.as_ref().map(StrBytes::to_string);
    Membership { group: group.to_owned(), member: member.to_owned(), instance, generation }
}

impl Handle for JoinGroupRequest {
    async fn handle(self, call: &mut Call) -> JoinGroupResponse {
        // Copy the metadata, since a slice would keep the whole request in memory.
        let protocols = self.protocols.iter().map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)));
        let profile = MemberMetadata {
            id: self.member_id.to_string(),
            instance: self.group_instance_id.as_ref().map(StrBytes::to_string),
            client: call.client.clone(),
            host: call.host(),
            session_timeout: self.session_timeout_ms.into(),
            rebalance_timeout: if call.version == 0 { self.session_timeout_ms } else { self.rebalance_timeout_ms }
                .into(),
            protocols: protocols.collect(),
        };
        let join = Join {
            group: self.group_id.to_string(),
            protocol_type: self.protocol_type.to_string(),
            profile,
            takes_id_first: call.version >= 4,
            can_skip_assignment: call.version >= 9,
        };
        let refused =
            |error_code, member_id| message!(JoinGroupResponse { error_code, member_id, generation_id: NO_GENERATION });
        let (group, member, protocol_type) = (join.group.clone(), join.profile.id.clone(), join.protocol_type.clone());
        // Free the request before waiting, as the other members' joins need memory. The group counts what it keeps.
        drop((self, call.request_room.take()));
        let joined = match call.coordinate(&group, call.context.join_group(join)).await {
            Ok(JoinResult::Joined(joined)) => joined,
            Ok(JoinResult::Named(id)) => return refused(MemberIdRequired.code(), text(id)),
            Err(refusal) => return refused(refusal.error.code(), text(member)),
        };
        let members = joined.subscribers.into_iter().map(|Subscriber { member, instance, subscription }| {
            let (member_id, group_instance_id) = (text(member), instance.map(text));
            message!(JoinGroupResponseMember { member_id, group_instance_id, metadata: subscription })
        });
        message!(JoinGroupResponse {
            generation_id: joined.generation,
            protocol_type: Some(text(protocol_type)),
            protocol_name: Some(text(joined.protocol)),
            leader: text(joined.leader),
            skip_assignment: joined.skips_assignment,
            member_id: text(joined.member),
            members: members.collect(),
        })
    }
}

impl Handle for SyncGroupRequest {
    async fn handle(self, call: &mut Call) -> SyncGroupResponse {
        let by = membership(&self.group_id, &self.member_id, &self.group_instance_id, self.generation_id);
        let assignments = self.assignments.into_iter().map(|it| (it.member_id.to_string(), it.assignment)).collect();
        let sync = Sync { by, assignments };
        let differs =
            |believed: &Option<StrBytes>, actual: &str| believed.as_ref().is_some_and(|believed| believed != actual);
        match call.coordinate(&self.group_id, call.context.sync_group(sync)).await {
            Ok(it) if differs(&self.protocol_type, &it.protocol_type) || differs(&self.protocol_name, &it.protocol) => {
                message!(SyncGroupResponse { error_code: InconsistentGroupProtocol.code() })
            }
            Ok(Assigned { protocol_type, protocol, assignment }) => {
                let (protocol_type, protocol_name) = (Some(text(protocol_type)), Some(text(protocol)));
                message!(SyncGroupResponse { protocol_type, protocol_name, assignment })
            }
            Err(refusal) => message!(SyncGroupResponse { error_code: refusal.error.code() }),
        }
    }
}

impl Handle for HeartbeatRequest {
    async fn handle(self, call: &mut Call) -> HeartbeatResponse {
        let by = membership(&self.group_id, &self.member_id, &self.group_instance_id, self.generation_id);
        message!(HeartbeatResponse {
            error_code: code(&call.coordinate(&self.group_id, call.context.heartbeat(by)).await)
        })
    }
}

async fn leave(call: &Call, group: &str, member: &str, instance: &Option<StrBytes>) -> Answer<()> {
    call.coordinate(group, call.context.leave_group(membership(group, member, instance, NO_GENERATION))).await
}

impl Handle for LeaveGroupRequest {
    async fn handle(self, call: &mut Call) -> LeaveGroupResponse {
        if call.version < 3 {
            return message!(LeaveGroupResponse {
                error_code: code(&leave(call, &self.group_id, &self.member_id, &None).await)
            });
        }
        let mut members = Vec::new();
        for leaver in self.members {
            let (member_id, group_instance_id) = (leaver.member_id, leaver.group_instance_id);
            let error_code = code(&leave(call, &self.group_id, &member_id, &group_instance_id).await);
            if [NotCoordinator.code(), GroupAuthorizationFailed.code()].contains(&error_code) {
                return message!(LeaveGroupResponse { error_code });
            }
            members.push(message!(MemberResponse { member_id, group_instance_id, error_code }));
        }
        message!(LeaveGroupResponse { members })
    }
}

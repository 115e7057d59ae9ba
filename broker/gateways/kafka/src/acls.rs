//! Kafka's ACL APIs. ACLs on jobs and schemas have no resource type in Kafka's protocol, so they are omitted.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{InvalidRequest, SecurityDisabled, UnknownTopicOrPartition};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use logmill_types::RequestId;
use logmill_types::access::{ANY, Acl, Action, CLUSTER, Resource, UserChange};

use crate::call::Call;
use crate::codes::{self, Answer, Refusal, code, reason, text};
use crate::handler::Handle;

/// Each list is in the order of Kafka's codes, which start at 2. In a filter, code 1 matches any value.
const RESOURCES: [Resource; 4] = [Resource::Topic, Resource::Group, Resource::Cluster, Resource::TransactionalId];
const ACTIONS: [Action; 11] = {
    use Action::*;
    [All, Read, Write, Create, Delete, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
};
const DENIES: [bool; 2] = [true, false];
const ANY_CODE: i8 = 1;

/// Kafka's pattern types. `MATCH` appears only in filters, where it selects the ACLs that cover a name.
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

fn code_of<T: PartialEq>(all: &[T], value: T) -> Option<i8> {
    all.iter().position(|it| *it == value).map(|at| at as i8 + 2)
}

fn of_code<T: Copy>(all: &[T], code: i8) -> Option<T> {
    all.get(usize::try_from(code.checked_sub(2)?).ok()?).copied()
}

/// Returns the operations that the user may perform on a resource, as one bit per operation code. As in Kafka,
/// `i32::MIN` means that the client did not ask.
pub(crate) fn authorized_operations(call: &Call, is_asked: bool, resource: Resource, name: &str) -> i32 {
    use Action::*;
    let possible: &[_] = match resource {
        _ if !is_asked => return i32::MIN,
        Resource::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
        Resource::Group => &[Read, Delete, Describe],
        _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
    };
    let allowed = possible.iter().filter(|action| call.context.may(**action, resource, name));
    allowed.filter_map(|action| code_of(&ACTIONS, *action)).map(|code| 1 << code).sum()
}

fn describe(user: &str, acl: &Acl) -> Option<DeleteAclsMatchingAcl> {
    Some(message!(DeleteAclsMatchingAcl {
        resource_type: code_of(&RESOURCES, acl.resource)?,
        resource_name: text(&acl.name),
        pattern_type: if acl.is_prefix { PREFIXED } else { LITERAL },
        principal: text(format!("User:{user}")),
        host: ANY.into(),
        operation: code_of(&ACTIONS, acl.action)?,
        permission_type: code_of(&DENIES, acl.denies)?,
        error_message: None,
    }))
}

fn require(call: &Call, action: Action) -> Answer<()> {
    match call.service().authorizer.is_secure() {
        true => call.require(action, Resource::Cluster, CLUSTER),
        false => Err(Refusal::new(SecurityDisabled, "this node has no TLS files, and so no logins")),
    }
}

/// Returns the ACLs that match the filter, each with its user and its Kafka form.
async fn matching(call: &Call, filter: &DeleteAclsFilter) -> Answer<Vec<(String, Acl, DeleteAclsMatchingAcl)>> {
    let catalog = call.service().cluster.fresh_catalog().await.map_err(codes::of_admin)?;
    let has_code = |wanted, own| wanted == ANY_CODE || wanted == own;
    let has_text = |wanted: &Option<StrBytes>, own: &StrBytes| wanted.as_ref().is_none_or(|wanted| wanted == own);
    let all = catalog.users.iter().flat_map(|(name, user)| user.acls.iter().map(move |acl| (name, acl)));
    let found = all.filter_map(|(user, acl)| {
        let it = describe(user, acl)?;
        let has_name = match filter.pattern_type_filter {
            MATCH => filter.resource_name_filter.as_ref().is_none_or(|name| acl.covers(acl.resource, name)),
            kind => has_code(kind, it.pattern_type) && has_text(&filter.resource_name_filter, &it.resource_name),
        };
        (has_name
            && has_code(filter.resource_type_filter, it.resource_type)
            && has_text(&filter.principal_filter, &it.principal)
            && has_text(&filter.host_filter, &it.host)
            && has_code(filter.operation, it.operation)
            && has_code(filter.permission_type, it.permission_type))
        .then(|| (user.clone(), acl.clone(), it))
    });
    Ok(found.collect())
}

impl Handle for DescribeAclsRequest {
    async fn handle(self, call: &mut Call) -> DescribeAclsResponse {
        let filter = message!(DeleteAclsFilter {
            resource_type_filter: self.resource_type_filter,
            resource_name_filter: self.resource_name_filter,
            pattern_type_filter: self.pattern_type_filter,
            principal_filter: self.principal_filter,
            host_filter: self.host_filter,
            operation: self.operation,
            permission_type: self.permission_type,
        });
        let found = async { require(call, Action::Describe).map(|()| matching(call, &filter))?.await }.await;
        let (error_code, error_message, mut resources) = (code(&found), reason(&found), BTreeMap::<_, Vec<_>>::new());
        for (.., it) in found.into_iter().flatten() {
            let DeleteAclsMatchingAcl { principal, host, operation, permission_type, .. } = it;
            let acl = message!(AclDescription { principal, host, operation, permission_type });
            resources.entry((it.resource_type, it.resource_name, it.pattern_type)).or_default().push(acl);
        }
        let resources = resources.into_iter().map(|((resource_type, resource_name, pattern_type), acls)| {
            message!(DescribeAclsResource { resource_type, resource_name, pattern_type, acls })
        });
        message!(DescribeAclsResponse { error_code, error_message, resources: resources.collect() })
    }
}

async fn create(call: &Call, asked: AclCreation) -> Answer<()> {
    require(call, Action::Alter)?;
    let invalid = |problem: &str| Refusal::new(InvalidRequest, problem);
    let user = asked.principal.strip_prefix("User:").ok_or_else(|| invalid("a principal is written User:NAME"))?;
    if asked.host.as_str() != ANY {
        return Err(invalid("an ACL holds for every host, so its host must be *"));
    }
    let parse = || {
        let (resource, name) = (of_code(&RESOURCES, asked.resource_type)?, asked.resource_name.to_string());
        let is_prefix = [LITERAL, PREFIXED].iter().position(|kind| *kind == asked.resource_pattern_type)? == 1;
        let (action, denies) = (of_code(&ACTIONS, asked.operation)?, of_code(&DENIES, asked.permission_type)?);
        (resource != Resource::Cluster || name == CLUSTER).then_some(Acl { resource, name, is_prefix, action, denies })
    };
    let acl = parse().ok_or_else(|| invalid("no ACL here can have that resource, pattern, operation or permission"))?;
    let change = UserChange::AddAcl(acl);
    call.context.change_user(RequestId::default(), user.to_owned(), change).await.map_err(codes::of_admin)
}

impl Handle for CreateAclsRequest {
    async fn handle(self, call: &mut Call) -> CreateAclsResponse {
        let mut results = Vec::new();
        for asked in self.creations {
            let created = create(call, asked).await;
            results.push(message!(AclCreationResult { error_code: code(&created), error_message: reason(&created) }));
        }
        message!(CreateAclsResponse { results })
    }
}

async fn delete(call: &Call, filter: &DeleteAclsFilter) -> Answer<Vec<DeleteAclsMatchingAcl>> {
    require(call, Action::Alter)?;
    let mut deleted = Vec::new();
    for (user, acl, described) in matching(call, filter).await? {
        let removing = call.context.change_user(RequestId::default(), user, UserChange::RemoveAcl(acl));
        match removing.await.map_err(codes::of_admin) {
            // Another request has already deleted this ACL.
            Err(refusal) if refusal.error == UnknownTopicOrPartition => {}
            removed => deleted.push(described.with_error_code(code(&removed)).with_error_message(reason(&removed))),
        }
    }
    Ok(deleted)
}

impl Handle for DeleteAclsRequest {
    async fn handle(self, call: &mut Call) -> DeleteAclsResponse {
        let mut filter_results = Vec::new();
        for filter in &self.filters {
            let deleted = delete(call, filter).await;
            let (error_code, error_message) = (code(&deleted), reason(&deleted));
            let matching_acls = deleted.unwrap_or_default();
            filter_results.push(message!(DeleteAclsFilterResult { error_code, error_message, matching_acls }));
        }
        message!(DeleteAclsResponse { filter_results })
    }
}

//! Each of Kafka's APIs, after a login with PLAIN.

use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use logmill_kafka::message;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{PASSWORD, Secured, User, Verdict};
use crate::kafka::raw::{Connection, fetch_request, name, offset_fetch_request, outcome, produce_request, record};
use crate::support::batch;

pub type Encrypted = Connection<TlsStream<TcpStream>>;

pub async fn log_in(connection: &mut Encrypted, token: String) -> Result<(), ResponseError> {
    outcome(
        connection.call(1, &message!(SaslHandshakeRequest { mechanism: name("PLAIN") })).await.unwrap().error_code,
    )?;
    outcome(
        connection.call(2, &message!(SaslAuthenticateRequest { auth_bytes: token.into() })).await.unwrap().error_code,
    )
}

impl Secured {
    pub async fn kafka(&self, user: User) -> Encrypted {
        let (plain, connector) =
            (Connection::open(&self.node).await.0, TlsConnector::from(Arc::new(self.certs.config(None))));
        let mut connection = Connection(connector.connect("localhost".try_into().unwrap(), plain).await.unwrap());
        if let Some(user) = user {
            log_in(&mut connection, format!("\0{user}\0{PASSWORD}")).await.unwrap();
        }
        connection
    }

    /// A refusal must have the code of the kind of right that is lacking, or of an earlier one's.
    async fn api<R: Request>(&self, rights: &str, version: i16, request: R, code: impl Fn(&R::Response) -> i16) {
        let kinds = [
            ("topic", TopicAuthorizationFailed),
            ("group", GroupAuthorizationFailed),
            ("transactional-id", TransactionalIdAuthorizationFailed),
            ("cluster", ClusterAuthorizationFailed),
        ];
        let attempt = async |user| match self.kafka(user).await.call(version, &request).await.map(|it| code(&it)) {
            Err(_) => Verdict::NoLogin,
            Ok(HIDDEN) => Verdict::Refused,
            Ok(code) => match outcome(code) {
                // The requests of members come from none.
                Ok(()) | Err(UnknownMemberId | MemberIdRequired) => Verdict::Done,
                Err(error) if kinds.iter().any(|(kind, own)| *own == error && rights.contains(kind)) => {
                    Verdict::Refused
                }
                Err(error) => Verdict::Failed(error.to_string()),
            },
        };
        self.trial(&format!("{:?}", ApiKey::try_from(R::KEY).unwrap()), rights, attempt).await;
    }
}

const HIDDEN: i16 = i16::MIN;

fn listed(has_it: bool) -> i16 {
    if has_it { 0 } else { HIDDEN }
}

async fn try_topics(it: &Secured) {
    use alter_configs_request::AlterConfigsResource as Replaced;
    use create_partitions_request::CreatePartitionsTopic;
    use create_topics_request::CreatableTopic;
    use describe_configs_request::DescribeConfigsResource;
    use incremental_alter_configs_request::{AlterConfigsResource as Edited, AlterableConfig};
    use metadata_request::MetadataRequestTopic;

    let asking = |topic| {
        message!(MetadataRequest { topics: Some(vec![message!(MetadataRequestTopic { name: Some(name(topic)) })]) })
    };
    it.api("", 1, DescribeClusterRequest::default(), |it| it.error_code).await;
    it.api("describe cluster", 4, message!(DescribeLogDirsRequest { topics: None }), |it| it.error_code).await;
    it.api("describe cluster", 0, ListPartitionReassignmentsRequest::default(), |it| it.error_code).await;
    it.api("describe topic t", 9, asking("t"), |it| it.topics[0].error_code).await;
    it.api("describe topic auto, create topic auto", 9, asking("auto"), |it| it.topics[0].error_code).await;
    let has_t = |it: &MetadataResponse| listed(it.topics.iter().any(|topic| topic.name == Some(name("t"))));
    it.api("describe topic t", 9, message!(MetadataRequest { topics: None }), has_t).await;
    let topics = vec![message!(CreatableTopic { name: name("n"), num_partitions: 1, replication_factor: -1 })];
    for validate_only in [true, false] {
        let request = message!(CreateTopicsRequest { topics: topics.clone(), validate_only });
        it.api("create topic n", 5, request, |it| it.topics[0].error_code).await;
    }
    let topics = vec![message!(CreatePartitionsTopic { name: name("n"), count: 2 })];
    it.api("alter topic n", 3, message!(CreatePartitionsRequest { topics }), |it| it.results[0].error_code).await;
    for (rights, resource_type, named) in [("describe-configs topic n", 2, "n"), ("describe-configs cluster", 4, "1")] {
        let resources = vec![message!(DescribeConfigsResource { resource_type, resource_name: name(named) })];
        it.api(rights, 4, message!(DescribeConfigsRequest { resources }), |it| it.results[0].error_code).await;
    }
    let configs = vec![message!(AlterableConfig { name: name("retention.ms"), value: Some(name("100000")) })];
    let resources = vec![message!(Edited { resource_type: 2, resource_name: name("n"), configs })];
    let request = message!(IncrementalAlterConfigsRequest { resources });
    it.api("alter-configs topic n", 1, request, |it| it.responses[0].error_code).await;
    let resources = vec![message!(Replaced { resource_type: 2, resource_name: name("n") })];
    it.api("alter-configs topic n", 2, message!(AlterConfigsRequest { resources }), |it| it.responses[0].error_code)
        .await;
    let request = message!(DeleteTopicsRequest { topic_names: vec![name("n")] });
    it.api("delete topic n", 5, request, |it| it.responses[0].error_code).await;
}

async fn try_partitions(it: &Secured) {
    use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
    use describe_producers_request::TopicRequest;
    use list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
    use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};

    let request = produce_request("t", [(0, batch([(None, Some("{}"))], None))]);
    it.api("write topic t", 9, request, |it| it.responses[0].partition_responses[0].error_code).await;
    it.api("read topic t", 12, fetch_request("t", 0, 1000), |it| it.responses[0].partitions[0].error_code).await;
    let topics =
        vec![message!(ListOffsetsTopic { name: name("t"), partitions: vec![ListOffsetsPartition::default()] })];
    it.api("describe topic t", 7, message!(ListOffsetsRequest { topics }), |it| it.topics[0].partitions[0].error_code)
        .await;
    let partitions = vec![OffsetForLeaderPartition::default()];
    let request = message!(OffsetForLeaderEpochRequest {
        topics: vec![message!(OffsetForLeaderTopic { topic: name("t"), partitions })]
    });
    it.api("describe topic t", 4, request, |it| it.topics[0].partitions[0].error_code).await;
    let topics = vec![message!(TopicRequest { name: name("t"), partition_indexes: vec![0] })];
    it.api("read topic t", 0, message!(DescribeProducersRequest { topics }), |it| {
        it.topics[0].partitions[0].error_code
    })
    .await;
    let topics =
        vec![message!(DeleteRecordsTopic { name: name("t"), partitions: vec![DeleteRecordsPartition::default()] })];
    it.api("delete topic t", 2, message!(DeleteRecordsRequest { topics }), |it| it.topics[0].partitions[0].error_code)
        .await;
}

async fn try_transactions(it: &Secured) {
    use add_partitions_to_txn_request::AddPartitionsToTxnTopic;
    use txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};

    let (holds, id) = ("write transactional-id y", || name::<TransactionalId>("y"));
    it.api("", 4, message!(InitProducerIdRequest { transactional_id: None }), |it| it.error_code).await;
    let find = message!(FindCoordinatorRequest { key: name("y"), key_type: 1 });
    it.api("describe transactional-id y", 3, find, |it| it.error_code).await;
    let claim = message!(InitProducerIdRequest { transactional_id: Some(id()), transaction_timeout_ms: 600_000 });
    it.api(holds, 4, claim.clone(), |it| it.error_code).await;
    let InitProducerIdResponse { producer_id, producer_epoch, .. } =
        it.kafka(Some("rich")).await.call(4, &claim).await.unwrap();
    let request = message!(AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: id(),
        v3_and_below_producer_id: producer_id,
        v3_and_below_producer_epoch: producer_epoch,
        v3_and_below_topics: vec![message!(AddPartitionsToTxnTopic { name: name("t"), partitions: vec![0] })],
    });
    let writes = format!("{holds}, write topic t");
    it.api(&writes, 3, request, |it| it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
        .await;
    for (version, sequence) in [(9, 0), (12, 1)] {
        let request =
            produce_request("t", [(0, record("{}", (producer_id.0, producer_epoch), sequence).transactional())]);
        it.api(&writes, version, request.with_transactional_id(Some(id())), |it| {
            it.responses[0].partition_responses[0].error_code
        })
        .await;
    }
    let request =
        message!(AddOffsetsToTxnRequest { transactional_id: id(), producer_id, producer_epoch, group_id: name("g") });
    it.api(&format!("{holds}, read group g"), 3, request, |it| it.error_code).await;
    let partitions = vec![TxnOffsetCommitRequestPartition::default()];
    let topics = vec![message!(TxnOffsetCommitRequestTopic { name: name("t"), partitions })];
    let request = message!(TxnOffsetCommitRequest {
        transactional_id: id(),
        producer_id,
        producer_epoch,
        group_id: name("g"),
        topics
    });
    it.api(&format!("{holds}, read group g, read topic t"), 3, request, |it| it.topics[0].partitions[0].error_code)
        .await;
    let request = message!(DescribeTransactionsRequest { transactional_ids: vec![id()] });
    it.api("describe transactional-id y", 0, request, |it| it.transaction_states[0].error_code).await;
    let has_it =
        |it: &ListTransactionsResponse| listed(it.transaction_states.iter().any(|it| it.transactional_id == id()));
    it.api("describe transactional-id y", 0, ListTransactionsRequest::default(), has_it).await;
    it.api(holds, 3, message!(EndTxnRequest { transactional_id: id(), producer_id, producer_epoch }), |it| {
        it.error_code
    })
    .await;
}

async fn try_groups(it: &Secured) {
    use join_group_request::JoinGroupRequestProtocol;
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};

    let (describes, reads, g) = ("describe group g", "read group g", || name::<GroupId>("g"));
    it.api(describes, 3, message!(FindCoordinatorRequest { key: name("g") }), |it| it.error_code).await;
    it.api(describes, 5, message!(DescribeGroupsRequest { groups: vec![g()] }), |it| it.groups[0].error_code).await;
    it.api(describes, 4, ListGroupsRequest::default(), |it| listed(!it.groups.is_empty())).await;
    let topics = vec![message!(OffsetCommitRequestTopic {
        name: name("t"),
        partitions: vec![OffsetCommitRequestPartition::default()]
    })];
    let request = message!(OffsetCommitRequest { group_id: g(), topics });
    it.api("read group g, read topic t", 8, request, |it| it.topics[0].partitions[0].error_code).await;
    let (both, request) = ("describe group g, describe topic t", offset_fetch_request("g", "t"));
    it.api(both, 7, request.clone(), |it| it.topics[0].partitions[0].error_code).await;
    it.api(both, 7, request.with_topics(None), |it| listed(!it.topics.is_empty())).await;
    it.api(reads, 4, message!(HeartbeatRequest { group_id: g(), member_id: name("m") }), |it| it.error_code).await;
    let request = message!(ConsumerGroupHeartbeatRequest { group_id: g(), member_id: name("m"), member_epoch: 1 });
    it.api(reads, 1, request, |it| it.error_code).await;
    let request = message!(ConsumerGroupDescribeRequest { group_ids: vec![g()] });
    let unless_classic = |code| if code == GroupIdNotFound.code() { 0 } else { code };
    it.api(describes, 1, request, |it| unless_classic(it.groups[0].error_code)).await;
    it.api(reads, 4, message!(SyncGroupRequest { group_id: g(), member_id: name("m") }), |it| it.error_code).await;
    it.api(reads, 2, message!(LeaveGroupRequest { group_id: g(), member_id: name("m") }), |it| it.error_code).await;
    let topics = vec![message!(OffsetDeleteRequestTopic {
        name: name("other"),
        partitions: vec![OffsetDeleteRequestPartition::default()]
    })];
    let code =
        |it: &OffsetDeleteResponse| it.topics.first().map_or(it.error_code, |topic| topic.partitions[0].error_code);
    it.api("delete group g, read topic other", 0, message!(OffsetDeleteRequest { group_id: g(), topics }), code).await;
    it.api("delete group g", 2, message!(DeleteGroupsRequest { groups_names: vec![g()] }), |it| {
        it.results[0].error_code
    })
    .await;
    let protocols = vec![message!(JoinGroupRequestProtocol { name: name("range") })];
    let request = message!(JoinGroupRequest {
        group_id: g(),
        session_timeout_ms: 10_000,
        protocol_type: name("consumer"),
        protocols
    });
    it.api(reads, 5, request, |it| it.error_code).await;
}

async fn try_acls(it: &Secured) {
    use create_acls_request::AclCreation;
    use delete_acls_request::DeleteAclsFilter;

    let (principal, operation, permission_type) = (|| name("User:new"), 3, 3);
    let creations = vec![message!(AclCreation {
        resource_type: 2,
        resource_name: name("t"),
        principal: principal(),
        host: name("*"),
        operation,
        permission_type
    })];
    it.api("alter cluster", 3, message!(CreateAclsRequest { creations }), |it| it.results[0].error_code).await;
    assert!(it.admin.acls().await.unwrap().contains(&super::acls("new", "read topic t")[0]));
    it.api("describe cluster", 3, DescribeAclsRequest::default(), |it| it.error_code).await;
    let filter = message!(DeleteAclsFilter {
        resource_type_filter: 1,
        resource_name_filter: Some(name("t")),
        pattern_type_filter: 2,
        principal_filter: Some(principal()),
        host_filter: None,
        operation,
        permission_type,
    });
    it.api("alter cluster", 3, message!(DeleteAclsRequest { filters: vec![filter] }), |it| {
        it.filter_results[0].error_code
    })
    .await;
    assert!(it.admin.acls().await.unwrap().iter().all(|acl| acl.principal == "rich"));
}

#[tokio::test]
async fn each_api_needs_its_rights_and_no_others() {
    let (it, _open) = Secured::furnished().await;
    try_topics(&it).await;
    try_partitions(&it).await;
    try_transactions(&it).await;
    try_groups(&it).await;
    try_acls(&it).await;
    let served = it.kafka(None).await.call(3, &ApiVersionsRequest::default()).await.unwrap().api_keys;
    let served = served.iter().map(|api| format!("{:?}", ApiKey::try_from(api.api_key).unwrap()));
    it.assert_tried(served.filter(|api| api != "ApiVersions" && !api.starts_with("Sasl")));
}

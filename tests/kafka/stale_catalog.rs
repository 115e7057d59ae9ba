//! What a node says when it comes back from a crash, and cannot learn what has changed meanwhile.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::*;
use logmill_kafka::message;

use super::raw::*;
use crate::support::{Cluster, Process, batch, eventually};

/// The answer to each kind of request that names partition 0 of the topic.
async fn answers(node: &Process, topic: &str) -> Vec<Result<(), ResponseError>> {
    let (mut connection, mut codes) = (Connection::open(node).await, Vec::new());
    let request = produce_request(topic, [(0, batch([(None, Some("x"))], None))]);
    codes.push(connection.call(9, &request).await.unwrap().responses[0].partition_responses[0].error_code);
    codes.push(connection.call(12, &fetch_request(topic, 0, 1)).await.unwrap().responses[0].partitions[0].error_code);

    let topics =
        vec![message!(ListOffsetsTopic { name: name(topic), partitions: vec![ListOffsetsPartition::default()] })];
    let request = message!(ListOffsetsRequest { topics });
    codes.push(connection.call(7, &request).await.unwrap().topics[0].partitions[0].error_code);

    let partitions = vec![OffsetForLeaderPartition::default()];
    let topics = vec![message!(OffsetForLeaderTopic { topic: name(topic), partitions })];
    let request = message!(OffsetForLeaderEpochRequest { topics });
    codes.push(connection.call(4, &request).await.unwrap().topics[0].partitions[0].error_code);

    let partitions = vec![DeleteRecordsPartition::default()];
    let topics = vec![message!(DeleteRecordsTopic { name: name(topic), partitions })];
    let request = message!(DeleteRecordsRequest { topics });
    codes.push(connection.call(2, &request).await.unwrap().topics[0].partitions[0].error_code);

    let topics = vec![message!(TopicRequest { name: name(topic), partition_indexes: vec![0] })];
    let request = message!(DescribeProducersRequest { topics });
    codes.push(connection.call(0, &request).await.unwrap().topics[0].partitions[0].error_code);

    let partitions = vec![OffsetCommitRequestPartition::default()];
    let topics = vec![message!(OffsetCommitRequestTopic { name: name(topic), partitions })];
    let request = message!(OffsetCommitRequest { group_id: name("g"), topics });
    codes.push(connection.call(8, &request).await.unwrap().topics[0].partitions[0].error_code);

    let v3_and_below_topics = vec![message!(AddPartitionsToTxnTopic { name: name(topic), partitions: vec![0] })];
    let request =
        message!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: name("id"), v3_and_below_topics });
    let added = connection.call(3, &request).await.unwrap().results_by_topic_v3_and_below;
    codes.push(added[0].results_by_partition[0].partition_error_code);

    let resources = vec![message!(DescribeConfigsResource { resource_type: 2, resource_name: name(topic) })];
    codes
        .push(connection.call(4, &message!(DescribeConfigsRequest { resources })).await.unwrap().results[0].error_code);

    let topics = Some(vec![message!(MetadataRequestTopic { name: Some(name(topic)) })]);
    let request = message!(MetadataRequest { topics, allow_auto_topic_creation: false });
    codes.push(connection.call(12, &request).await.unwrap().topics[0].error_code);
    codes.into_iter().map(outcome).collect()
}

#[tokio::test]
async fn a_crashed_node_without_a_quorum_remembers_its_catalog_and_denies_no_topic_that_it_has_not_heard_of() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[3].run(&["topic", "create", "kept"]);
    // The first checkpoint may have begun before that, but not the second.
    let manifest = cluster[3].data_dir().join("catalog/manifest");
    for topic in ["a", "b"] {
        let before = std::fs::read(&manifest).ok();
        cluster[3].run(&["topic", "create", topic]);
        eventually("the catalog has a new checkpoint", async || {
            (std::fs::read(&manifest).ok() != before).then_some(())
        })
        .await;
    }
    cluster[3].kill();
    cluster[1].run(&["topic", "create", "unheard"]);
    cluster.nodes.iter_mut().for_each(Process::kill);
    cluster[3].resume();

    let everything = message!(MetadataRequest { topics: None });
    let listed = Connection::open(&cluster[3]).await.call(12, &everything).await.unwrap().topics;
    assert!(listed.iter().any(|topic| topic.name == Some(name("kept"))), "{listed:?}");
    let mut expected = vec![Err(NotLeaderOrFollower); 6];
    expected
        .extend([CoordinatorLoadInProgress, CoordinatorLoadInProgress, RequestTimedOut, LeaderNotAvailable].map(Err));
    assert_eq!(answers(&cluster[3], "unheard").await, expected);

    [1, 2].into_iter().for_each(|node| cluster[node].resume());
    assert_eq!(Kafka::of(&cluster).ends("unheard").await, (0, 0));
    let is_denied = async || (answers(&cluster[3], "absent").await == [Err(UnknownTopicOrPartition); 10]).then_some(());
    eventually("with a quorum, a topic that does not exist is said not to", is_denied).await;
}

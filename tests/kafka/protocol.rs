//! What is advertised, fetches, look-ups by time, and the administration that no quick client program covers.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::*;
use logmill_kafka::message;
use logmill_log::compression::{LZ4, compress};
use logmill_types::batch::{Batch, BatchBuilder, NewRecord};

use super::raw::*;
use crate::support::{Process, batch, json};

#[tokio::test]
async fn the_advertised_versions_overlap_every_common_client_and_the_manual_lists_them() {
    use ApiKey::*;
    let node = Process::start();
    let mut connection = Connection::open(&node).await;
    connection.send(b"\0\x12\0\x63\0\0\0\0").await.unwrap();
    let told = connection.receive::<ApiVersionsRequest>(0).await.unwrap();
    assert_eq!(outcome(told.error_code), Err(UnsupportedVersion));
    assert_eq!(connection.call(3, &ApiVersionsRequest::default()).await.unwrap().api_keys, told.api_keys);

    let ranges = [
        (Produce, 0, 9),
        (Fetch, 4, 12),
        (ListOffsets, 1, 7),
        (Metadata, 0, 12),
        (OffsetCommit, 2, 8),
        (OffsetFetch, 1, 7),
        (OffsetForLeaderEpoch, 2, 4),
    ];
    let from_zero = [
        FindCoordinator,
        JoinGroup,
        SyncGroup,
        Heartbeat,
        LeaveGroup,
        ApiVersions,
        InitProducerId,
        AddPartitionsToTxn,
        AddOffsetsToTxn,
        EndTxn,
        TxnOffsetCommit,
    ];
    for (key, least, most) in ranges.into_iter().chain(from_zero.map(|key| (key, 0, 0))) {
        assert!(
            told.api_keys
                .iter()
                .any(|api| api.api_key == key as i16 && api.min_version <= least && api.max_version >= most),
            "{key:?}"
        );
    }
    let manual = include_str!("../../docs/kafka.md");
    for api in &told.api_keys {
        let (key, least, most) = (ApiKey::try_from(api.api_key).unwrap(), api.min_version, api.max_version);
        let entry = if least == most { format!("{key:?} {least}") } else { format!("{key:?} {least}–{most}") };
        assert!(manual.contains(&entry), "{entry}");
    }
    assert_eq!(told.api_keys.len(), 42);
}

#[tokio::test]
async fn a_fetch_gives_whole_batches_and_at_least_one_and_waits_for_a_commit() {
    let mut node = Process::start();
    node.run(&["topic", "create", "t"]);
    let (kafka, pair) = (Kafka::at(&node), batch([(Some(""), None), (None, Some(""))], None));
    for offset in [0, 2, 4] {
        // Each restart is an election, whose entry takes no offset.
        node.kill_and_resume();
        assert_eq!(kafka.produce("t", pair.clone()).await, Ok(offset));
    }
    let starts = async |offset, max_bytes: usize| {
        batches(&kafka.fetch("t", offset, max_bytes as i32).await.unwrap())
            .iter()
            .map(Batch::base_offset)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (starts(3, 1).await, starts(1, 3 * pair.size() - 1).await, starts(6, 1000).await),
        (vec![2], vec![0, 2], vec![])
    );
    assert_eq!(kafka.fetch("t", 7, 1).await.err(), Some(OffsetOutOfRange));
    assert_eq!(kafka.fetch("other", 0, 1).await.err(), Some(UnknownTopicOrPartition));

    let first_epoch = batches(&kafka.fetch("t", 0, 1).await.unwrap())[0].leader_epoch() as i32;
    let end_of = async |leader_epoch, current_leader_epoch| {
        let partitions = vec![message!(OffsetForLeaderPartition { leader_epoch, current_leader_epoch })];
        let request = message!(OffsetForLeaderEpochRequest {
            topics: vec![message!(OffsetForLeaderTopic { topic: name("t"), partitions })]
        });
        kafka
            .ask(4, request, |it| it.topics[0].partitions[0].error_code)
            .await
            .map(|it| it.topics[0].partitions[0].end_offset)
    };
    assert_eq!((end_of(first_epoch, -1).await, end_of(0, first_epoch).await), (Ok(2), Err(FencedLeaderEpoch)));

    // It asks for a session too, which is declined.
    let mut waiting = Connection::open(&node).await;
    let request = fetch_request("t", 6, 1000)
        .with_max_wait_ms(i32::MAX)
        .with_min_bytes(2 * pair.size() as i32)
        .with_session_epoch(0);
    waiting.send(&frame(12, &request)).await.unwrap();
    kafka.send(9, produce_request("t", [(0, pair.clone()), (0, pair)])).await.unwrap();
    let woken = waiting.receive::<FetchRequest>(12).await.unwrap();
    assert_eq!((batches(&woken.responses[0].partitions[0]).len(), woken.session_id), (2, 0));
}

#[tokio::test]
async fn a_time_is_found_inside_a_compressed_batch_and_past_a_trim_and_the_broker_can_stamp_records() {
    let node = Process::start();
    node.run(&["topic", "create", "t"]);
    let (kafka, mut builder) = (Kafka::at(&node), BatchBuilder::default());
    [900, 100, 300, 200]
        .iter()
        .for_each(|time| builder.push(&NewRecord { timestamp: *time, value: Some(&[b'x'; 99]), ..Default::default() }));
    let four = compress(builder.finish(None), LZ4);
    kafka.produce("t", four.clone()).await.unwrap();
    let find = async |timestamp| {
        let partitions = vec![message!(ListOffsetsPartition { timestamp })];
        let request =
            message!(ListOffsetsRequest { topics: vec![message!(ListOffsetsTopic { name: name("t"), partitions })] });
        let found = kafka.ask(7, request, |it| it.topics[0].partitions[0].error_code).await.unwrap();
        (found.topics[0].partitions[0].offset, found.topics[0].partitions[0].timestamp)
    };
    assert_eq!(
        [find(150).await, find(901).await, find(-3).await, find(-1).await],
        [(0, 900), (-1, -1), (0, 900), (4, -1)]
    );
    node.run(&["topic", "trim", "t", "--before", "1"]);
    assert_eq!(
        [find(150).await, find(301).await, find(-3).await, find(-2).await],
        [(2, 300), (-1, -1), (2, 300), (1, -1)]
    );
    assert_eq!(kafka.fetch("t", 0, 1).await.err(), Some(OffsetOutOfRange));

    node.run(&["topic", "alter", "t", "--config", "message.timestamp.type=LogAppendTime"]);
    let answer = kafka.ask(9, produce_request("t", [(0, four)]), |_| 0).await.unwrap();
    let stamp = answer.responses[0].partition_responses[0].log_append_time_ms;
    let times: Vec<_> =
        node.run(&["consume", "t", "--meta"]).lines().map(|line| json(line)["timestamp"].as_i64().unwrap()).collect();
    assert_eq!((times, find(1000).await), (vec![100, 300, 200, stamp, stamp, stamp, stamp], (4, stamp)));
}

#[tokio::test]
async fn topics_are_created_on_request_or_by_a_look_up_and_each_refusal_has_kafkas_code() {
    let node = Process::start();
    node.run(&["sql", "CREATE TABLE t (a INT); CREATE MATERIALIZED VIEW v AS SELECT a FROM t"]);
    let kafka = Kafka::at(&node);
    let create = async |topic: &str, num_partitions, setting: &str, validate_only| {
        let configs = vec![message!(CreatableTopicConfig { name: name(setting), value: Some(name("2000")) })];
        let topics =
            vec![message!(CreatableTopic { name: name(topic), num_partitions, replication_factor: 3, configs })];
        kafka
            .ask(7, message!(CreateTopicsRequest { topics, validate_only }), |it| it.topics[0].error_code)
            .await
            .map(|it| it.topics[0].topic_id)
    };
    assert_eq!(create("t", 1, "retention.ms", true).await, Err(TopicAlreadyExists));
    assert_eq!(create("a b", 1, "retention.ms", false).await, Err(InvalidTopicException));
    assert_eq!(create("new", 0, "retention.ms", false).await, Err(InvalidPartitions));
    assert_eq!(create("new", 1, "retention", false).await, Err(InvalidConfig));
    create("new", 1, "retention.ms", true).await.unwrap();
    let topic_id = create("new", 2, "retention.ms", false).await.unwrap();

    let configs = vec![message!(AlterableConfig { name: name("segment.bytes"), value: Some(name("4096")) })];
    let resources = vec![message!(AlterConfigsResource { resource_type: 2, resource_name: name("new"), configs })];
    kafka.ask(2, message!(AlterConfigsRequest { resources }), |it| it.responses[0].error_code).await.unwrap();
    assert_eq!(node.objects(&["topic", "show", "new"])[0]["config"], json(r#"{"segment.bytes":"4096"}"#));

    let delete = async |topic| {
        kafka
            .ask(6, message!(DeleteTopicsRequest { topics: vec![topic] }), |it| it.responses[0].error_code)
            .await
            .map(drop)
    };
    assert_eq!(delete(message!(DeleteTopicState { name: Some(name("t")) })).await, Err(PolicyViolation));
    assert_eq!(kafka.produce("v", batch([(None, Some("{}"))], None)).await, Err(InvalidTopicException));
    for expected in [Ok(()), Err(UnknownTopicId)] {
        assert_eq!(delete(message!(DeleteTopicState { topic_id })).await, expected);
    }
    let look_up = async |allow_auto_topic_creation| {
        let topics = Some(vec![message!(MetadataRequestTopic { name: Some(name("new")) })]);
        let request = message!(MetadataRequest { topics, allow_auto_topic_creation });
        kafka.ask(12, request, |it| it.topics[0].error_code).await.map(|it| it.topics[0].partitions.len())
    };
    assert_eq!((look_up(false).await, look_up(true).await), (Err(UnknownTopicOrPartition), Ok(1)));
}

#[tokio::test]
async fn no_partition_is_being_reassigned() {
    let node = Process::start();
    node.run(&["topic", "create", "t"]);
    let request = message!(ListPartitionReassignmentsRequest { topics: None });
    let answer = Connection::open(&node).await.call(0, &request).await.unwrap();
    assert_eq!((outcome(answer.error_code), answer.topics.len()), (Ok(()), 0));
}

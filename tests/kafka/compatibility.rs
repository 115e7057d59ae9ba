//! What Kafka's older clients, its consoles and MirrorMaker count on.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use logmill_kafka::message;
use serde_json::json;

use super::raw::{Connection, Kafka, batches, fetch_request, name, outcome, produce_request, record};
use crate::security::{PASSWORD, Secured};
use crate::support::{Process, batch, eventually};

/// From `TopicConfig` and `LogConfig` of Kafka 3.9, with their defaults there.
const KAFKAS_SETTINGS: &str = "cleanup.policy=delete compression.gzip.level=-1 compression.lz4.level=9
    compression.type=producer compression.zstd.level=3 delete.retention.ms=86400000 file.delete.delay.ms=60000
    flush.messages=9223372036854775807 flush.ms=9223372036854775807 follower.replication.throttled.replicas=
    index.interval.bytes=4096 leader.replication.throttled.replicas= local.retention.bytes=-2 local.retention.ms=-2
    max.compaction.lag.ms=9223372036854775807 max.message.bytes=1048588 message.downconversion.enable=true
    message.format.version=3.0-IV1 message.timestamp.after.max.ms=9223372036854775807
    message.timestamp.before.max.ms=9223372036854775807 message.timestamp.difference.max.ms=9223372036854775807
    message.timestamp.type=CreateTime min.cleanable.dirty.ratio=0.5 min.compaction.lag.ms=0 min.insync.replicas=1
    preallocate=false remote.log.copy.disable=false remote.log.delete.on.disable=false remote.storage.enable=false
    retention.bytes=-1 retention.ms=604800000 segment.bytes=1073741824 segment.index.bytes=10485760 segment.jitter.ms=0
    segment.ms=604800000 unclean.leader.election.enable=false";

fn metadata_request(topic: &str) -> MetadataRequest {
    message!(MetadataRequest { topics: Some(vec![message!(MetadataRequestTopic { name: Some(name(topic)) })]) })
}

#[tokio::test]
async fn a_topic_takes_each_of_kafkas_settings_and_the_deletion_of_any() {
    let node = Process::start();
    let kafka = Kafka::at(&node);
    let configs = KAFKAS_SETTINGS.split_whitespace().filter_map(|setting| setting.split_once('='));
    let configs =
        configs.map(|(key, value)| message!(CreatableTopicConfig { name: name(key), value: Some(name(value)) }));
    let topic = message!(CreatableTopic {
        name: name("t"),
        num_partitions: 1,
        replication_factor: 1,
        configs: configs.collect()
    });
    kafka.ask(5, message!(CreateTopicsRequest { topics: vec![topic] }), |it| it.topics[0].error_code).await.unwrap();

    let [set, delete] = [0, 1];
    let edits = [
        ("retention.ms", set, Some("2592000000")),
        ("confluent.tier.enable", delete, None),
        ("flush.ms", delete, None),
    ];
    let edit = |(key, config_operation, value): (_, _, Option<_>)| {
        message!(AlterableConfig { name: name(key), config_operation, value: value.map(name) })
    };
    let resource =
        message!(AlterConfigsResource { resource_type: 2, resource_name: name("t"), configs: edits.map(edit).into() });
    kafka
        .ask(1, message!(IncrementalAlterConfigsRequest { resources: vec![resource] }), |it| it.responses[0].error_code)
        .await
        .unwrap();
    let config = node.objects(&["topic", "show", "t"]).remove(0)["config"].take();
    assert_eq!((&config["retention.ms"], &config["flush.ms"]), (&json!("2592000000"), &json!(null)));

    // The record's timestamp is in 2025.
    kafka.produce("t", batch([(None, Some("x"))], None)).await.unwrap();
    node.say("topic alter t --config message.timestamp.before.max.ms=60000");
    assert_eq!(kafka.produce("t", batch([(None, Some("x"))], None)).await, Err(InvalidTimestamp));
}

#[tokio::test]
async fn a_node_says_how_many_partitions_a_new_topic_has_and_whether_a_first_use_makes_one() {
    let mut node = Process::stopped();
    node.flags = vec!["--num-partitions=3".to_owned()];
    node.resume();
    let kafka = Kafka::at(&node);
    let first_use = async |topic| kafka.ask(9, metadata_request(topic), |it| it.topics[0].error_code).await;
    assert_eq!(first_use("a").await.unwrap().topics[0].partitions.len(), 3);
    node.flags.push("--auto-create-topics=false".to_owned());
    node.kill_and_resume();
    assert_eq!(first_use("b").await.err(), Some(UnknownTopicOrPartition));
}

#[tokio::test]
async fn a_fetch_is_full_whatever_its_session_and_never_has_only_empty_batches() {
    let node = Process::start();
    let compacted = "--config cleanup.policy=compact --config segment.bytes=1024 --config min.cleanable.dirty.ratio=0";
    node.say(&format!("topic create t {compacted}"));
    let (kafka, value) = (Kafka::at(&node), "x".repeat(600));
    for _ in 0..30 {
        kafka.produce("t", batch([(Some("same"), Some(&*value))], None)).await.unwrap();
    }
    eventually("it is compacted", async || (node.run(&["consume", "t"]).lines().count() < 5).then_some(())).await;
    for offset in 0..30 {
        let request = fetch_request("t", offset, 1).with_session_id(-1).with_session_epoch(-1);
        let fetched = kafka.ask(7, request, |it| it.error_code).await.unwrap();
        assert!(batches(&fetched.responses[0].partitions[0]).iter().any(|batch| batch.record_count() > 0), "{offset}");
    }
    let incremental = fetch_request("t", 0, 1).with_session_id(5).with_session_epoch(1);
    assert_eq!(kafka.ask(7, incremental, |it| it.error_code).await.err(), Some(FetchSessionIdNotFound));
}

#[tokio::test]
async fn a_retry_is_stored_once_after_any_number_of_other_producers_and_a_producer_outlives_its_topic() {
    let mut node = Process::start();
    node.say("topic create t");
    let kafka = Kafka::at(&node);
    let (plain, transactional) = (kafka.init(None, 0, None).await.unwrap(), kafka.init_producer_id("id").await);
    assert_eq!(kafka.produce("t", record("plain", plain, 0)).await, Ok(0));
    assert_eq!(kafka.write("id", transactional, "t", "transactional", 0).await, Ok(1));
    // More than the node caches. It takes their ids on trust.
    let others = (0..5000).map(|other| (0, record("other", (1 << 60 | other, 0), 0)));
    kafka.send(9, produce_request("t", others)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(kafka.produce("t", record("plain", plain, 0)).await, Ok(0));
        assert_eq!(kafka.write("id", transactional, "t", "transactional", 0).await, Ok(1));
        assert!(node.terminate().success());
        node.resume();
    }
    node.say("topic delete t");
    node.say("topic create t");
    assert_eq!(kafka.produce("t", record("next", plain, 1)).await, Ok(0));
}

#[tokio::test]
async fn a_console_is_told_sizes_and_what_its_user_may_do() {
    let it = Secured::start("").await;
    it.node.feed(&["produce", "t", "--format=lines"], "x".repeat(10_000));
    it.add_user("app", "read topic t, describe cluster").await;
    let mut kafka = it.kafka(Some("app")).await;
    // The bits are Kafka's codes of the operations.
    let [read, describe, describe_configs] = [1 << 3, 1 << 8, 1 << 10];
    let request = metadata_request("t").with_include_topic_authorized_operations(true);
    let metadata = kafka.call(9, &request.with_include_cluster_authorized_operations(true)).await.unwrap();
    assert_eq!(metadata.topics[0].topic_authorized_operations, read | describe | describe_configs);
    let request = message!(DescribeClusterRequest { include_cluster_authorized_operations: true });
    let of_cluster =
        [metadata.cluster_authorized_operations, kafka.call(0, &request).await.unwrap().cluster_authorized_operations];
    assert_eq!(of_cluster, [describe | describe_configs; 2]);

    let directories = kafka.call(4, &message!(DescribeLogDirsRequest { topics: None })).await.unwrap().results;
    let [topic] = &directories[0].topics[..] else { panic!("{directories:?}") };
    assert!(topic.name.as_str() == "t" && (10_000..11_000).contains(&topic.partitions[0].partition_size));
}

#[tokio::test]
async fn the_first_version_of_the_handshake_logs_in_and_a_fetch_over_a_quota_is_told_to_wait() {
    let it = Secured::start("").await;
    it.node.feed(&["produce", "t", "--format=lines"], "x".repeat(7 << 20));
    it.add_user("app", "read topic t").await;
    it.node.say("user alter app --rate 64KiB");
    let log_in = async |password: &str| {
        let mut kafka = it.kafka(None).await;
        outcome(kafka.call(0, &message!(SaslHandshakeRequest { mechanism: name("PLAIN") })).await.unwrap().error_code)
            .unwrap();
        kafka.send(format!("\0app\0{password}").as_bytes()).await.unwrap();
        kafka.receive_frame().await.map(|_| kafka)
    };
    assert!(log_in("not the password").await.is_err());
    let mut kafka: Connection<_> = log_in(PASSWORD).await.unwrap();
    for (count, least_wait) in [(1, 0), (0, 60_000)] {
        let fetched = kafka.call(12, &fetch_request("t", 0, 1)).await.unwrap();
        assert!(batches(&fetched.responses[0].partitions[0]).len() == count && fetched.throttle_time_ms >= least_wait);
    }
}

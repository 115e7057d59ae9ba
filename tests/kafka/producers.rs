//! Idempotent producers, and what a producer is told when it cannot be sure.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FetchRequest, FindCoordinatorRequest, OffsetFetchRequest, ProduceRequest};
use logmill_log::compression::{GZIP, LZ4, SNAPPY, ZSTD, compress};
use rustix::process::Signal;

use super::raw::*;
use crate::support::{Cluster, Process, batch, eventually};

#[tokio::test]
async fn a_new_leader_answers_a_retry_of_any_of_the_last_five_batches_with_its_first_offset() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].run(&["topic", "create", "t"]);
    let kafka = Kafka::of(&cluster);
    let producer = kafka.init(None, 0, None).await.unwrap();
    for sequence in 0..6 {
        assert_eq!(kafka.produce("t", record("x", producer, sequence)).await, Ok(sequence.into()));
    }
    let old = leader(&cluster, "t").await;
    cluster[old].kill();
    for sequence in 1..7 {
        assert_eq!(kafka.produce("t", record("x", producer, sequence)).await, Ok(sequence.into()));
    }
    assert_eq!(kafka.produce("t", record("x", producer, 9)).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(kafka.ends("t").await, (7, 7));
}

#[tokio::test]
async fn a_leader_that_dies_never_leaves_a_producer_without_a_coordinator() {
    let mut cluster = Cluster::found(3, "").await;
    cluster.balanced().await;
    let old = Kafka::of(&cluster).coordinator("id").await;
    let mut connection = Connection::open(&cluster[old % 3 + 1]).await;
    let request = FindCoordinatorRequest::default().with_key("id".into()).with_key_type(1);
    cluster[old].kill();
    eventually("another node coordinates", async || {
        let answer = connection.call(3, &request).await.unwrap();
        assert_eq!(answer.error_code, 0);
        (answer.node_id.0 as u64 != old).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_forgotten_producer_goes_on_sequences_wrap_and_ids_never_repeat() {
    let mut node = Process::start();
    node.run(&["topic", "create", "t"]);
    let (kafka, mut connection) = (Kafka::at(&node), Connection::open(&node).await);
    // Until a producer has been forgotten, one that starts in the middle has lost a batch.
    let strangers = produce_request("t", [5, 6].map(|sequence| (0, record("x", (1, 0), sequence))));
    let answers = connection.call(9, &strangers).await.unwrap().responses.remove(0).partition_responses;
    let answers: Vec<_> = answers.iter().map(|answer| (outcome(answer.error_code), answer.base_offset)).collect();
    assert_eq!(answers, [(Err(UnknownProducerId), -1), (Err(OutOfOrderSequenceNumber), -1)]);

    // A topic that is made anew has forgotten all of its producers.
    node.say("topic delete t");
    node.say("topic create t");
    assert_eq!(kafka.produce("t", record("x", (1, 0), i32::MAX)).await, Ok(0));
    assert_eq!(kafka.produce("t", record("x", (1, 0), 0)).await, Ok(1));

    let mut ids = BTreeSet::new();
    for round in 0..3 {
        assert!(
            ids.insert(kafka.init(None, 0, None).await.unwrap().0)
                && ids.insert(kafka.init_producer_id(&format!("id-{round}")).await.0)
        );
        node.kill_and_resume();
    }
}

#[tokio::test]
async fn not_leader_means_not_stored_and_an_unknown_outcome_is_a_timeout() {
    let cluster = Cluster::found(3, "").await;
    cluster[1].run(&["topic", "create", "t"]);
    cluster.balanced().await;
    let roles = async || {
        let leader = leader(&cluster, "t").await;
        (leader, [leader % 3 + 1, (leader + 1) % 3 + 1])
    };
    let (_, followers) = roles().await;
    let send = async |mut connection: Connection| {
        let request = produce_request("t", [(0, batch([(None, Some("x"))], None))]);
        let answer = connection
            .call::<ProduceRequest>(9, &request)
            .await
            .unwrap()
            .responses
            .remove(0)
            .partition_responses
            .remove(0);
        (outcome(answer.error_code), answer.base_offset)
    };
    // It has heard of the topic once it has listed it.
    cluster[followers[0]].run(&["topic", "list"]);
    assert_eq!(send(Connection::open(&cluster[followers[0]]).await).await, (Err(NotLeaderOrFollower), -1));
    assert_eq!(Kafka::of(&cluster).ends("t").await, (0, 0));

    let unsure = eventually("a batch comes before a leader without a quorum gives up", async || {
        cluster.healthy().await;
        let (leader, followers) = roles().await;
        let connection = Connection::open(&cluster[leader]).await;
        followers.iter().for_each(|node| cluster[*node].signal(Signal::STOP));
        let answer = send(connection).await;
        followers.iter().for_each(|node| cluster[*node].signal(Signal::CONT));
        if answer != (Err(NotLeaderOrFollower), -1) {
            return Some(answer);
        }
        assert_eq!(Kafka::of(&cluster).ends("t").await, (0, 0));
        None
    });
    assert_eq!(unsure.await, (Err(RequestTimedOut), -1));
}

#[tokio::test]
async fn a_leader_that_has_been_replaced_unawares_says_neither_out_of_range_nor_no_offset() {
    let cluster = Cluster::found(3, "").await;
    cluster[1].run(&["topic", "create", "t"]);
    cluster.balanced().await;
    let (old, mut group) = (leader(&cluster, "t").await, String::from("g"));
    while Kafka::of(&cluster).coordinator(&group).await != old {
        group.push('g');
    }
    let [mut fetching, mut resuming] = [Connection::open(&cluster[old]).await, Connection::open(&cluster[old]).await];
    cluster[old].signal(Signal::STOP);
    let others = Kafka::without(&cluster, old);
    others.produce("t", batch([(None, Some("a")), (None, Some("b"))], None)).await.unwrap();
    others.commit(&group, ("", -1), "t", 1).await.unwrap();

    fetching.send(&frame(12, &fetch_request("t", 1, 1000))).await.unwrap();
    resuming.send(&frame(7, &offset_fetch_request(&group, "t"))).await.unwrap();
    cluster[old].signal(Signal::CONT);
    // It may send the client elsewhere, or find out the truth.
    let fetched = &fetching.receive::<FetchRequest>(12).await.unwrap().responses[0].partitions[0];
    assert!(outcome(fetched.error_code) == Err(NotLeaderOrFollower) || fetched.high_watermark == 2, "{fetched:?}");
    let resumed = &resuming.receive::<OffsetFetchRequest>(7).await.unwrap().topics[0].partitions[0];
    assert!(outcome(resumed.error_code) == Err(NotCoordinator) || resumed.committed_offset == 1, "{resumed:?}");
}

#[tokio::test]
async fn a_job_reads_every_codec_and_counts_keys_that_another_partitioner_has_placed() {
    let node = Process::start();
    let definitions = "CREATE TABLE t (k STRING) WITH (partitions = 5);
        CREATE MATERIALIZED VIEW counts AS SELECT k, count(*) AS n FROM t GROUP BY k";
    node.run(&["sql", definitions]);
    // Each key is in every partition, so whatever hash a client uses is among them.
    let records = [(Some("a"), Some(r#"{"k":"a"}"#)), (Some("b"), Some(r#"{"k":"b"}"#))].repeat(50);
    let batches =
        [0, GZIP, SNAPPY, LZ4, ZSTD].map(|codec| (i32::from(codec), compress(batch(records.clone(), None), codec)));
    assert!(batches.iter().all(|(codec, batch)| i32::from(batch.codec()) == *codec));
    Kafka::at(&node).send(9, produce_request("t", batches)).await.unwrap();
    node.run(&["job", "wait", "counts"]);
    for query in ["SELECT * FROM counts ORDER BY k", "SELECT k, count(*) AS n FROM t GROUP BY k ORDER BY k"] {
        assert_eq!(node.run(&["sql", query, "--output", "json"]), "{\"k\":\"a\",\"n\":250}\n{\"k\":\"b\",\"n\":250}\n");
    }
    assert_eq!(node.run(&["consume", "t"]).lines().count(), 500);
}

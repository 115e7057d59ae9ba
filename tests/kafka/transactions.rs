//! Transactions, step by step.

use kafka_protocol::ResponseError::*;

use super::raw::*;
use crate::support::{Cluster, Process, batch, eventually};

fn node_with_topic() -> (Process, Kafka) {
    let node = Process::start();
    node.run(&["topic", "create", "t"]);
    let kafka = Kafka::at(&node);
    (node, kafka)
}

#[tokio::test]
async fn an_open_transaction_of_one_record_holds_the_stable_offset_at_0_and_at_n_and_its_marker_takes_an_offset() {
    let (node, kafka) = node_with_topic();
    let producer = kafka.init_producer_id("id").await;
    for (sequence, offset) in [(0, 0), (1, 3)] {
        kafka.add_partition("id", producer, "t").await.unwrap();
        assert_eq!(kafka.ends("t").await, (offset, offset));
        assert_eq!(kafka.produce("t", record("in", producer, sequence).transactional()).await, Ok(offset));
        assert_eq!(kafka.produce("t", batch([(None, Some("after"))], None)).await, Ok(offset + 1));
        assert_eq!(kafka.ends("t").await, (offset, offset + 2));
        assert_eq!(batches(&kafka.fetch("t", offset, 1000).await.unwrap()), []);
        assert_eq!(node.run(&["consume", "t"]), "in\nafter\n".repeat(sequence as usize));
        assert_eq!(node.objects(&["transaction", "list"])[0]["partitions"][0], "t/0");
        kafka.end(3, "id", producer, true).await.unwrap();
        assert_eq!(kafka.ends("t").await, (offset + 3, offset + 3));
    }
    assert_eq!(node.run(&["transaction", "list", "--output", "json"]), "");
}

#[tokio::test]
async fn the_aborted_list_has_transactions_that_began_before_the_fetch_offset() {
    let (node, kafka) = node_with_topic();
    let (long, short) = (kafka.init_producer_id("long").await, kafka.init_producer_id("short").await);
    kafka.write("long", long, "t", "void", 0).await.unwrap();
    kafka.write("short", short, "t", "void", 0).await.unwrap();
    let short_again = kafka.end(5, "short", short, false).await.unwrap();
    kafka.write("long", long, "t", "void", 1).await.unwrap();
    kafka.write("short", short_again, "t", "kept", 0).await.unwrap();
    kafka.end(5, "short", short_again, true).await.unwrap();
    kafka.end(5, "long", long, false).await.unwrap();

    let aborted = async |offset, max_bytes| {
        let listed = kafka.fetch("t", offset, max_bytes).await.unwrap().aborted_transactions.unwrap();
        listed.iter().map(|aborted| (aborted.producer_id.0, aborted.first_offset)).collect::<Vec<_>>()
    };
    assert_eq!(aborted(0, 1).await, [(long.0, 0)]);
    assert_eq!(aborted(1, 1000).await, [(short.0, 1), (long.0, 0)]);
    assert_eq!(aborted(3, 1000).await, [(long.0, 0)]);
    assert_eq!(node.run(&["consume", "t"]), "kept\n");
}

#[tokio::test]
async fn a_batch_that_comes_after_its_marker_or_before_its_begin_is_refused() {
    let (_node, kafka) = node_with_topic();
    let producer = kafka.init_producer_id("id").await;
    let late = record("late", producer, 0).transactional();
    assert_eq!(kafka.produce("t", late.clone()).await, Err(InvalidTxnState));
    kafka.add_partition("id", producer, "t").await.unwrap();
    assert_eq!(kafka.produce("t", record("outside", producer, 0)).await, Err(InvalidTxnState));
    kafka.end(3, "id", producer, false).await.unwrap();
    assert_eq!(kafka.produce("t", late).await, Err(InvalidTxnState));
    assert_eq!(kafka.ends("t").await, (1, 1));
}

#[tokio::test]
async fn with_an_epoch_for_each_transaction_nothing_delayed_gets_into_the_next() {
    let (node, kafka) = node_with_topic();
    let first = kafka.init_producer_id("id").await;
    kafka.write("id", first, "t", "one", 0).await.unwrap();
    let second = kafka.end(5, "id", first, true).await.unwrap();
    assert_eq!((second, kafka.end(5, "id", first, true).await), ((first.0, 1), Ok(second)));
    kafka.write("id", second, "t", "two", 0).await.unwrap();

    assert_eq!(kafka.end(5, "id", first, true).await, Err(ProducerFenced));
    assert_eq!(kafka.write("id", first, "t", "delayed", 1).await, Err(InvalidProducerEpoch));
    kafka.end(5, "id", second, false).await.unwrap();
    assert_eq!(node.run(&["consume", "t"]), "one\n");
}

#[tokio::test]
async fn as_flink_needs_an_id_starts_at_epoch_0_takes_an_hour_and_commits_again_from_a_new_connection() {
    let (mut node, kafka) = node_with_topic();
    let producer = kafka.init(Some("id"), 3_600_000, None).await.unwrap();
    assert_eq!(producer.1, 0);
    kafka.write("id", producer, "t", "x", 0).await.unwrap();
    for _ in 0..2 {
        node.kill_and_resume();
        assert_eq!(kafka.end(3, "id", producer, true).await, Ok(producer));
    }
    assert_eq!(kafka.end(3, "id", producer, false).await, Err(InvalidTxnState));
    assert_eq!((node.run(&["consume", "t"]).as_str(), kafka.ends("t").await), ("x\n", (2, 2)));
    assert_eq!(kafka.init(Some("id"), 90_000_000, None).await, Err(InvalidTransactionTimeout));
}

#[tokio::test]
async fn a_transaction_is_aborted_by_its_timeout_by_a_successor_or_by_an_operator() {
    let (node, kafka) = node_with_topic();
    let slow = kafka.init(Some("id"), 5000, None).await.unwrap();
    kafka.write("id", slow, "t", "x", 0).await.unwrap();
    eventually("it times out", async || (kafka.ends("t").await == (2, 2)).then_some(())).await;
    assert_eq!(kafka.end(3, "id", slow, true).await, Err(ProducerFenced));

    // It can take a new epoch, since nobody else has had the id.
    let recovered = kafka.init(Some("id"), 60_000, Some(slow)).await.unwrap();
    kafka.write("id", recovered, "t", "x", 0).await.unwrap();
    kafka.write_offset("id", recovered, "g", "t", 5).await.unwrap();
    assert_eq!(kafka.committed("g", "t").await, Err(UnstableOffsetCommit));
    let successor = kafka.init_producer_id("id").await;
    assert_eq!((kafka.ends("t").await, kafka.committed("g", "t").await), ((4, 4), Ok(-1)));
    assert_eq!(kafka.produce("t", record("x", recovered, 1).transactional()).await, Err(InvalidProducerEpoch));
    assert_eq!(kafka.init(Some("id"), 60_000, Some(recovered)).await, Err(ProducerFenced));

    kafka.write("id", successor, "t", "x", 0).await.unwrap();
    node.run(&["transaction", "abort", "id"]);
    assert_eq!((kafka.ends("t").await, node.run(&["consume", "t"]).as_str()), ((6, 6), ""));
    node.refuses(&["transaction", "abort", "id"], "", "has no open transaction");
}

#[tokio::test]
async fn a_transaction_is_whole_though_its_leaders_die_between_each_two_steps() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].run(&["topic", "create", "t"]);
    let kafka = Kafka::of(&cluster);
    let mut move_leaders = async || {
        let leaders = [kafka.coordinator("id").await, kafka.coordinator("g").await, leader(&cluster, "t").await];
        std::collections::BTreeSet::from(leaders).into_iter().for_each(|node| cluster[node].kill_and_resume());
    };
    let producer = kafka.init_producer_id("id").await;
    move_leaders().await;
    kafka.add_partition("id", producer, "t").await.unwrap();
    move_leaders().await;
    assert_eq!(kafka.produce("t", record("x", producer, 0).transactional()).await, Ok(0));
    move_leaders().await;
    kafka.write_offset("id", producer, "g", "t", 7).await.unwrap();
    move_leaders().await;
    assert_eq!((kafka.ends("t").await, kafka.committed("g", "t").await), ((0, 1), Err(UnstableOffsetCommit)));
    kafka.end(3, "id", producer, true).await.unwrap();
    move_leaders().await;
    kafka.end(3, "id", producer, true).await.unwrap();
    assert_eq!((kafka.ends("t").await, kafka.committed("g", "t").await), ((2, 2), Ok(7)));
    assert_eq!(cluster[1].run(&["consume", "t"]), "x\n");
}

//! Retention, compaction and trims, in real processes.

use std::collections::BTreeMap;

use logmill_client::{ConsumerOptions, ErrorKind, NewRecord, Position};
use serde_json::Value;

use crate::support::{Cluster, Process, eventually, json};

fn show(node: &Process, topic: &str) -> Value {
    node.objects(&["topic", "show", topic]).remove(0)
}

fn start(node: &Process, topic: &str) -> u64 {
    show(node, topic)["partitions"][0]["start_offset"].as_u64().unwrap()
}

/// Of all segment files.
fn bytes_on_disk(node: &Process) -> u64 {
    let shards = std::fs::read_dir(node.data_dir()).unwrap().flatten();
    let files = shards.filter_map(|shard| std::fs::read_dir(shard.path().join("segments")).ok()).flatten().flatten();
    files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

/// Waits until the files have fewer than `limit` bytes, and returns their size. They are also small before they have
/// been written, so they must have all that the topics hold.
async fn shrinks_below(node: &Process, topics: &[&str], limit: u64) -> u64 {
    let held = || topics.iter().map(|topic| show(node, topic)["bytes"].as_u64().unwrap()).sum::<u64>();
    eventually("the files shrink", async || {
        Some(bytes_on_disk(node)).filter(|bytes| *bytes < limit && *bytes == held())
    })
    .await
}

fn create(node: &Process, topic: &str, config: &[&str]) {
    let settings = config.iter().flat_map(|setting| ["--config", setting]);
    node.run(&["topic", "create", topic].into_iter().chain(settings).collect::<Vec<_>>());
}

/// Each in a batch of its own.
async fn write(node: &Process, topic: &str, records: impl IntoIterator<Item = (String, Option<String>)>) {
    let producer = node.client().producer(topic).await.unwrap();
    for (key, value) in records {
        let record = value.as_ref().map_or(NewRecord::tombstone(), |value| NewRecord::new(value.as_bytes()));
        producer.send(record.key(key.as_bytes())).await.unwrap().await.unwrap();
    }
}

fn numbers(range: std::ops::Range<u32>) -> impl Iterator<Item = (String, Option<String>)> {
    range.map(|n| (format!("k{}", n % 5), Some(format!(r#"{{"k":{},"n":{n}}}"#, n % 5))))
}

/// Each record's offset, key and value.
fn records(node: &Process, topic: &str) -> Vec<(u64, Value, Value)> {
    let lines = node.run(&["consume", topic, "--meta"]);
    lines.lines().map(json).map(|it| (it["offset"].as_u64().unwrap(), it["key"].clone(), it["value"].clone())).collect()
}

#[tokio::test]
async fn retention_frees_the_disk_by_size_and_by_time_and_offsets_go_on() {
    let mut node = Process::start();
    create(&node, "t", &["retention.bytes=4096", "segment.bytes=1024"]);
    write(&node, "t", numbers(0..200)).await;
    assert!(shrinks_below(&node, &["t"], 6500).await >= 4096);
    let between_trims = async || {
        let (first, kept) = (start(&node, "t"), records(&node, "t"));
        (first == start(&node, "t")).then_some((first, kept))
    };
    let (first, kept) = eventually("no trim comes during a read", between_trims).await;
    assert!(kept.into_iter().map(|(offset, ..)| offset).eq(first..200));

    node.run(&["topic", "alter", "t", "--config", "retention.ms=1", "--unset", "retention.bytes"]);
    eventually("all files are deleted", async || (bytes_on_disk(&node) == 0).then_some(())).await;
    node.run(&["topic", "alter", "t", "--config", "retention.ms=3600000"]);
    node.kill_and_resume();
    // A record's own timestamp does not count, only when it was stored.
    node.feed(&["produce", "t", "--meta"], r#"{"value":"old","timestamp":1}"#);
    assert_eq!((start(&node, "t"), records(&node, "t")), (200, vec![(200, Value::Null, "old".into())]));
}

#[tokio::test]
async fn neither_retention_nor_compaction_nor_a_trim_passes_a_job() {
    let node = Process::start();
    create(&node, "t", &["cleanup.policy=compact,delete", "segment.bytes=1024"]);
    node.run(&["sql", "CREATE TABLE t (k INT, n INT); CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM t"]);
    write(&node, "t", numbers(0..50)).await;
    node.run(&["job", "wait", "total"]);
    node.run(&["job", "pause", "total"]);
    write(&node, "t", numbers(50..100)).await;
    node.run(&["topic", "alter", "t", "--config", "max.compaction.lag.ms=1"]);
    eventually("it is compacted up to the job", async || {
        records(&node, "t").iter().map(|it| it.0).eq(45..100).then_some(())
    })
    .await;
    node.refuses(&["topic", "trim", "t", "--before", "51"], "", "job `total` has read it only to 50");
    node.run(&["topic", "alter", "t", "--config", "retention.ms=1"]);
    eventually("it is trimmed up to the job", async || (start(&node, "t") == 50).then_some(())).await;
    assert_eq!(show(&node, "t")["held_by"], "total");

    node.run(&["job", "resume", "total"]);
    eventually("the rest goes", async || (start(&node, "t") == 100).then_some(())).await;
    assert_eq!(node.objects(&["sql", "SELECT * FROM total"]), [json(r#"{"n":100}"#)]);
    assert_eq!(show(&node, "t")["held_by"], Value::Null);
}

#[tokio::test]
async fn a_follower_that_was_stopped_through_a_compaction_leads_with_the_same_records() {
    let mut cluster = Cluster::found(3, "").await;
    create(&cluster[1], "t", &["cleanup.policy=compact", "segment.bytes=1024"]);
    write(&cluster[1], "t", [("gone".to_owned(), Some("x".to_owned()))]).await;
    let mut producer = cluster.client().transactional_producer("id", crate::support::DEADLINE).await.unwrap();
    for key in ["committed", "aborted"] {
        producer.send("t", NewRecord::new(b"x").key(key.as_bytes())).await.unwrap();
    }
    producer.flush().await.unwrap();
    cluster[3].kill();

    producer.abort().await.unwrap();
    producer.send("t", NewRecord::new(b"y").key(b"committed")).await.unwrap();
    producer.commit().await.unwrap();
    write(&cluster[1], "t", numbers(0..40).chain([("gone".to_owned(), None)])).await;
    cluster[1].run(&["topic", "alter", "t", "--config", "max.compaction.lag.ms=1"]);
    let count = async |count| {
        eventually("it is compacted", async || Some(records(&cluster[1], "t")).filter(|it| it.len() == count)).await
    };
    assert_eq!(count(7).await[6], (46, "gone".into(), Value::Null));
    cluster[1].run(&["topic", "alter", "t", "--config", "delete.retention.ms=1"]);
    let expected = count(6).await;
    assert_eq!(expected[0], (4, "committed".into(), "y".into()));

    cluster[3].resume();
    cluster.healthy().await;
    ["1", "2"].iter().for_each(|node| drop(cluster[3].run(&["cluster", "maintenance", node])));
    let leads = || show(&cluster[3], "t")["partitions"][0]["leader"] == 3;
    let read_while_leading = async || leads().then(|| records(&cluster[3], "t")).filter(|_| leads());
    assert_eq!(eventually("node 3 leads through a read", read_while_leading).await, expected);
    assert!(logmill_sim::history::compare(&cluster.stop_and_read()).is_ok());
}

#[tokio::test]
async fn a_views_topic_stays_small_however_often_its_rows_change() {
    let node = Process::start();
    node.run(&[
        "sql",
        "CREATE TABLE t (k INT, n INT); CREATE MATERIALIZED VIEW v AS SELECT k, max(n) AS n FROM t GROUP BY k",
    ]);
    node.run(&["topic", "alter", "v", "--config", "segment.bytes=1024"]);
    node.run(&["topic", "alter", "t", "--config", "retention.ms=1"]);
    write(&node, "t", numbers(0..500)).await;
    node.run(&["job", "wait", "v"]);
    assert!(show(&node, "v")["partitions"][0]["end_offset"].as_u64() > Some(100));
    shrinks_below(&node, &["t", "v"], 5000).await;
    let latest: BTreeMap<_, _> =
        records(&node, "v").into_iter().map(|(_, key, value)| (key.to_string(), value)).collect();
    assert!(latest.into_values().eq(numbers(495..500).map(|(_, value)| Value::from(value))));
    node.refuses(&["topic", "trim", "v", "--before", "latest"], "", "the topic is only compacted");
    node.refuses(&["topic", "alter", "v", "--partitions", "2"], "", "follow the tasks of job `v`");
}

#[tokio::test]
async fn a_consumer_is_told_if_records_go_before_it_has_read_them() {
    let node = Process::start();
    node.run(&["topic", "create", "t", "--partitions", "1"]);
    write(&node, "t", numbers(0..10)).await;
    let consumer = async |from| node.client().consumer("t", ConsumerOptions::default().from(from)).await.unwrap();
    let (mut placed, mut earliest) = (consumer(Position::Offset(2)).await, consumer(Position::Earliest).await);
    assert!(node.attempt(&["topic", "trim", "t", "--before", "7"], "").stderr.contains("trimmed 7 offsets"));
    assert_eq!(placed.next().await.unwrap_err().kind(), ErrorKind::OutOfRange);
    assert_eq!(earliest.next().await.unwrap().unwrap().records().next().unwrap().offset(), 7);

    node.refuses(&["topic", "alter", "t", "--config", "retention.ms=soon"], "", "give a whole number");
    node.refuses(&["topic", "alter", "t", "--partitions", "0"], "", "cannot have 0 partitions");
    assert_eq!(node.attempt(&["topic", "alter", "t"], "").code, Some(2));
}

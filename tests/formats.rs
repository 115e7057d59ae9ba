//! Each folder in `tests/formats` is a data directory that a release left, with checkpoints, a log to replay, and jobs
//! in mid-window. It must open whole, and go on to the same results as one that this version wrote.
//!
//! After a change of format, add one: run this test with `LOGMILL_NEW_FORMAT=v3`.

use std::fs;
use std::path::Path;

use logmill_client::{ConsumerOptions, NewRecord};

use crate::support::{DEADLINE, Process, eventually, sorted};

const DEFINITIONS: &str = "
    CREATE TABLE events (k STRING, n INT, price DECIMAL(10,2), at TIMESTAMP, WATERMARK FOR at AS at)
      WITH (partitions = 2, idle_timeout = 'never');
    CREATE TABLE latest (k STRING, n INT, PRIMARY KEY (k) NOT ENFORCED) WITH (topic = 'events');
    CREATE TABLE copies (k STRING, n INT);
    CREATE MATERIALIZED VIEW hops WITH (grace = '30s') AS
      SELECT k, n % 2 AS odd, window_start, count(DISTINCT n) AS kinds, avg(price) AS mean, max(at) AS last,
        round(var_pop(n), 6) AS spread
      FROM HOP(events, at, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE) GROUP BY k, n % 2, window_start;
    CREATE MATERIALIZED VIEW totals AS SELECT n % 3 AS rest, sum(n) AS n, min(k) AS k FROM events GROUP BY n % 3;
    CREATE MATERIALIZED VIEW large AS SELECT upper(k) AS name, k FROM latest WHERE n > 4;
    CREATE JOB copying AS INSERT INTO copies SELECT k, n FROM events";

const JOBS: [&str; 4] = ["hops", "totals", "large", "copying"];

fn feed(node: &Process, part: u32) {
    let event = |id: u32| {
        let at = 1_700_000_000 + 7 * id - if id % 19 == 18 { 400 } else { 0 };
        format!("{{\"k\":\"k{}\",\"n\":{},\"price\":{}.25,\"at\":{at}}}\n", id % 5, id * 7 % 11, id % 13)
    };
    let records: String = (20 * part..20 * (part + 1)).map(event).collect();
    node.feed(&["produce", "events", "--key", "k"], records + "{\"k\":\"bad\",\"n\":\"many\"}\n");
    JOBS.iter().for_each(|job| drop(node.run(&["job", "wait", job])));
}

fn complete(node: &Process) -> Vec<Vec<String>> {
    feed(node, 2);
    JOBS.iter().for_each(|job| drop(node.run(&["job", "finish", job])));
    let lines = |arguments: &[&str]| sorted(node.run(arguments).lines().map(str::to_owned));
    let tables = ["hops", "totals", "large", "copies"]
        .map(|table| lines(&["sql", &format!("SELECT * FROM {table}"), "--output", "json"]));
    tables.into_iter().chain(["events", "hops.late", "hops.rejected"].map(|topic| lines(&["consume", topic]))).collect()
}

/// What version 2 added: compacted and trimmed partitions, a group with a member, and transactions in each state.
async fn feed_version_2(node: &Process, part: u32) {
    let (client, topic) = (node.client(), format!("table-{part}"));
    node.run(&["topic", "create", &topic, "--config", "cleanup.policy=compact,delete"]);
    let mut producer = client.transactional_producer(&topic, DEADLINE).await.unwrap();
    for (number, key) in ["a", "b", "a", "c", "d", "e", "f"].into_iter().enumerate() {
        producer.send(&topic, NewRecord::new(number.to_string().as_bytes()).key(key.as_bytes())).await.unwrap();
        producer.flush().await.unwrap();
        match key {
            "e" => producer.abort().await.unwrap(),
            "f" => {}
            _ => producer.commit().await.unwrap(),
        }
        if key == "c" {
            node.run(&["topic", "alter", &topic, "--config", "max.compaction.lag.ms=1"]);
            eventually("it is compacted", async || (node.run(&["consume", &topic]) == "1\n2\n3\n").then_some(())).await;
            node.run(&["topic", "alter", &topic, "--config", "cleanup.policy=delete"]);
        }
    }
    node.run(&["topic", "trim", &topic, "--before", "3"]);
    let mut member = client.group_consumer(&topic, &[&topic], ConsumerOptions::default()).await.unwrap();
    while member.next().await.unwrap().is_some() {}
    member.commit().await.unwrap();
}

async fn check_version_2(node: &Process) {
    for topic in ["table-0", "table-1"] {
        let mut producer = node.client().transactional_producer(topic, DEADLINE).await.unwrap();
        producer.send(topic, NewRecord::new(b"7")).await.unwrap();
        producer.commit().await.unwrap();
        assert_eq!(node.run(&["consume", topic]), "2\n3\n4\n7\n");
        assert_eq!(node.client().group(topic).await.unwrap().partitions[0].offset, Some(12));
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    // A node makes `live` anew at each start.
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != "live") {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).map(drop).unwrap()
        }
    }
}

#[tokio::test]
async fn what_each_release_stored_opens_whole() {
    let (releases, mut node) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats"), Process::stopped());
    node.flags = vec!["--shards=2".to_owned()];
    node.resume();
    node.run(&["sql", DEFINITIONS]);
    feed(&node, 0);
    feed_version_2(&node, 0).await;
    assert!(node.terminate().success());
    node.resume();
    feed(&node, 1);
    feed_version_2(&node, 1).await;
    node.kill();
    if let Some(name) = std::env::var_os("LOGMILL_NEW_FORMAT") {
        copy(&node.data_dir(), &releases.join(name));
    }
    node.resume();
    let expected = complete(&node);
    check_version_2(&node).await;
    assert!(expected.iter().all(|lines| !lines.is_empty()), "{expected:?}");

    let stored: Vec<_> = fs::read_dir(releases).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!stored.is_empty());
    for release in stored {
        let mut node = Process::stopped();
        copy(&release, &node.data_dir());
        node.resume();
        assert_eq!(complete(&node), expected, "{}", release.display());
        if !release.ends_with("v1") {
            check_version_2(&node).await;
        }
        // An earlier release must refuse it from now on.
        assert_eq!(fs::read(node.data_dir().join("node")).unwrap()[8], 2);
    }
}

//! A job, or a shortage, fails nothing else.

use kafka_protocol::messages::EndTxnRequest;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tokio::net::TcpStream;

use super::start;
use crate::kafka::raw::{Connection, Kafka};
use crate::support::{Process, scripted_module, until};

/// The test stands in for the system, which kills a process that has run out of memory.
#[test]
fn a_job_at_whose_work_the_node_keeps_ending_is_failed_and_the_others_go_on() {
    let mut node = start("--shards=1");
    node.run(&["sql", "CREATE TABLE orders (id INT); CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM orders"]);
    node.say(&format!(
        "job create f --wasm {} --from-topic orders --to-topic out --with cpu_budget=10s",
        scripted_module()
    ));
    node.say("job pause f");
    node.feed(&["produce", "orders"], json!({ "k": "a", "id": 1, "then": "loop" }).to_string());
    node.say("job resume f");
    let has_failed = |node: &Process| node.log().contains("job `f` has failed");
    let mut kills = 0;
    while !has_failed(&node) {
        // The file names a task for as long as one call of its code lasts.
        let noted = || std::fs::read(node.data_dir().join("crashes")).unwrap();
        until("the job is in its loop, or has failed", || {
            has_failed(&node)
                || node.log().matches("ready on").count() > kills && {
                    let before = noted();
                    // It begins with its length, and its last byte says whether the newest job is running.
                    let is_running = before[2] > 0 && before[1 + usize::from(before[0])] == 1;
                    is_running && (0..300).all(|_| node.running_threads() > 0 && noted() == before)
                }
        });
        if !has_failed(&node) {
            node.kill_and_resume();
            kills += 1;
        }
        assert!(kills < 10, "it was never failed");
    }
    assert!(kills >= 3, "{kills}");
    node.refuses(&["job", "wait", "f"], "", "has ended 3 times");
    node.feed(&["produce", "orders"], "{\"id\":2}");
    node.say("job wait v");
    assert_eq!(node.objects(&["sql", "SELECT n FROM v"])[0]["n"], 2);
}

#[tokio::test]
async fn a_job_goes_on_after_the_node_was_out_of_files() {
    let node = start("--shards=1");
    node.say("topic create t --config segment.bytes=1024");
    node.run(&["sql", "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM t"]);
    let kafka = Kafka::at(&node);
    let epoch = kafka.init_producer_id("holds").await;
    // The job stays behind the transaction, until its records are in sealed segments and no longer in memory.
    kafka.write("holds", epoch, "t", "{}", 0).await.unwrap();
    let line = format!("{}\n", json!({ "pad": "x".repeat(1 << 20) }));
    node.feed(&["produce", "t"], line.repeat(24));
    node.say("topic alter t --unset segment.bytes");
    node.feed(&["produce", "t"], "{}");
    let mut connection = Connection::open(&node).await;
    connection.call(3, &kafka_protocol::messages::ApiVersionsRequest::default()).await.unwrap();

    let (pid, maximum) = (Pid::from_raw(node.id() as i32), rustix::process::getrlimit(Resource::Nofile).maximum);
    let usual = prlimit(pid, Resource::Nofile, Rlimit { current: Some(8), maximum }).unwrap();
    let end = logmill_kafka::message!(EndTxnRequest {
        transactional_id: crate::kafka::raw::name("holds"),
        producer_id: epoch.0.into(),
        producer_epoch: epoch.1,
        committed: true,
    });
    assert_eq!(connection.call(3, &end).await.unwrap().error_code, 0);
    until("the job has met the shortage", || node.log().contains("keeps restarting"));
    prlimit(pid, Resource::Nofile, usual).unwrap();
    node.say("job wait v");
    assert_eq!(node.objects(&["sql", "SELECT n FROM v"])[0]["n"], 26);
}

#[tokio::test]
async fn a_node_within_its_limits_on_partitions_and_connections_has_files_enough() {
    let mut node = Process::stopped();
    node.limits = vec!["--nofile=1024"];
    node.resume();
    node.say("topic create t --partitions 192 --config segment.bytes=10000");
    let mut idle = Vec::new();
    for (address, count) in [(&node.kafka_address, 256), (&node.address, 120)] {
        for _ in 0..count {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
    }
    let rows: String = (0..6000).map(|k| format!("{}\n", json!({ "k": k, "pad": "x".repeat(500) }))).collect();
    (0..3).for_each(|_| drop(node.feed(&["produce", "t", "--key", "k"], &rows)));
    assert_eq!(node.run(&["consume", "t"]).lines().count(), 18_000);
    assert!(!node.log().contains("open files"), "{}", node.log());
}

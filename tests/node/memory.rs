//! Loads that ask for far more memory than a node has. The benchmark measures how closely it keeps to `--memory`.

use kafka_protocol::messages::ApiVersionsRequest;
use logmill_client::ConsumerOptions;
use rustix::process::{Resource, Rlimit};
use serde_json::json;

use super::{get, start};
use crate::kafka::raw::{Connection, Kafka, batches, fetch_request, frame};
use crate::support::{Process, eventually, until};

const SMALL: &str = "--memory=256MiB";
const LARGE_RECORD: usize = 7 << 20;

/// The peak has the code of an unoptimised build too, and the segments that are mapped.
fn assert_bounded(node: &Process) {
    assert!(node.kib("VmHWM") < 768 << 10, "{} KiB", node.kib("VmHWM"));
}

async fn reserved(node: &Process, purpose: &str) -> f64 {
    let metrics = get(node, "metrics").await.text().await.unwrap();
    let name = format!("logmill_memory_bytes{{use=\"{purpose}\"}} ");
    metrics.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

#[test]
fn text_that_would_fill_the_memory_is_refused_or_its_record_is_rejected() {
    let node = start(SMALL);
    let each = |expr: &str| (0..200).map(|at| format!("{expr} AS c{at}")).collect::<Vec<_>>().join(", ");
    node.run(&["sql", "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW one AS SELECT repeat('*', n) AS bar FROM t"]);
    let many = (0..200).map(|at| format!("repeat('*', n + {at}) AS c{at}")).collect::<Vec<_>>().join(", ");
    node.run(&["sql", &format!("CREATE MATERIALIZED VIEW many AS SELECT {many} FROM t")]);
    node.feed(&["produce", "t"], "{\"n\":5}\n{\"n\":2000000000}\n{\"n\":30000000}\n");
    for view in ["one", "many"] {
        node.say(&format!("job wait {view}"));
        let counts = &node.job(view)["records"];
        assert_eq!((&counts["written"], &counts["rejected"]), (&json!(1), &json!(2)), "{view}");
    }
    node.run(&["sql", "CREATE TABLE rows (n INT)"]);
    node.feed(&["produce", "rows"], "{\"n\":1}\n".repeat(5000));
    for query in [
        "SELECT length(repeat('x', 2000000000))".to_owned(),
        format!("SELECT {}", each("repeat('x', 20000000)")),
        format!("SELECT {many} FROM t WHERE n = 30000000"),
        "SELECT repeat('x', 1000000) FROM rows".to_owned(),
        "SELECT repeat('x', 20000000) FROM rows".to_owned(),
        "SELECT max(CASE WHEN n = 1 THEN repeat('x', 1000000) END) FROM rows".to_owned(),
    ] {
        node.refuses(&["sql", &query], "", "MiB of text");
    }
    assert_eq!(node.objects(&["sql", "SELECT length(repeat('x', 20000000)) AS n"])[0]["n"], 20_000_000);
    assert_bounded(&node);
}

#[test]
fn a_wide_table_and_large_records_are_worked_through_in_pieces() {
    let node = start(SMALL);
    let columns = (0..1000).map(|at| format!("c{at} STRING")).collect::<Vec<_>>().join(", ");
    node.run(&[
        "sql",
        &format!("CREATE TABLE wide ({columns}); CREATE TABLE large (k INT, s STRING) WITH (partitions = 8)"),
    ]);
    node.feed(&["produce", "wide"], "{}\n".repeat(2000));
    for k in 0..8 {
        node.feed(
            &["produce", "large", "--partition", &k.to_string()],
            json!({ "k": k, "s": "x".repeat(LARGE_RECORD) }).to_string(),
        );
    }
    let join = "SELECT a.k, length(a.s) + length(b.s) AS n FROM large a JOIN large b ON a.k = b.k";
    node.run(&[
        "sql",
        &format!("CREATE MATERIALIZED VIEW copy AS SELECT * FROM wide; CREATE MATERIALIZED VIEW joined AS {join}"),
    ]);
    node.say("job wait copy");
    node.say("job wait joined");
    assert_eq!(node.job("copy")["records"]["written"], 2000);
    assert_eq!(node.objects(&["sql", "SELECT count(*) AS n FROM wide"])[0]["n"], 2000);
    assert_eq!(node.objects(&["sql", "SELECT sum(n) AS n FROM joined"])[0]["n"], 8 * 2 * LARGE_RECORD);
    assert_bounded(&node);
}

#[tokio::test]
async fn consumers_that_have_stalled_hold_up_nobody_and_lose_nothing() {
    let node = start(SMALL);
    node.say("topic create large --partitions 4");
    for partition in 0..4 {
        let lines = format!("{}\n", "x".repeat(LARGE_RECORD)).repeat(3);
        node.feed(&["produce", "large", "--format=lines", "--partition", &partition.to_string()], lines);
    }
    node.feed(&["produce", "tiny", "--format=lines"], "x");
    let paused: Vec<_> = (0..6).map(|_| node.spawn(&["consume", "large"])).collect();
    let mut stalled = Vec::new();
    for _ in 0..200 {
        let connection = stalled.push_mut(Connection::open(&node).await);
        connection.send(&frame(12, &fetch_request("large", 0, 1 << 20))).await.unwrap();
    }
    eventually("they hold memory", async || (reserved(&node, "large_replies").await > 2e7).then_some(())).await;

    let kafka = Kafka::at(&node);
    assert_eq!(batches(&kafka.fetch("tiny", 0, 1 << 20).await.unwrap()).len(), 1);
    eventually("a large record is fetched", async || batches(&kafka.fetch("large", 0, 1).await.unwrap()).pop()).await;
    let mut consumer = node.client().consumer("tiny", ConsumerOptions::default()).await.unwrap();
    assert!(consumer.next().await.unwrap().is_some());
    assert_bounded(&node);
    for consumer in paused {
        let output = consumer.wait_with_output().unwrap();
        assert_eq!(output.stdout.len(), 12 * (LARGE_RECORD + 1), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[tokio::test]
async fn an_idle_consumer_holds_little() {
    let node = start(SMALL);
    node.say("topic create t --partitions 8");
    node.feed(&["produce", "t"], "{}");
    let (before, mut consumers) = (node.kib("RssAnon"), Vec::new());
    for _ in 0..60 {
        let consumer = node.client().consumer("t", ConsumerOptions::default().follow()).await.unwrap();
        consumers.push_mut(consumer).next().await.unwrap().unwrap();
    }
    until("each has taken under 600 KiB", || node.kib("RssAnon") < before + 60 * 600);
}

#[tokio::test]
async fn connections_past_their_memory_are_refused_until_others_close() {
    let node = start("--memory=128MiB");
    let files = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    node.say("topic create t");
    // Half of a pool of 80 MiB holds 2,048 at 20 KiB each.
    let mut open = Vec::new();
    for _ in 0..2100 {
        open.push(Connection::open(&node).await);
    }
    until("it says why", || node.log().contains("--memory has no room for another connection"));
    assert!(open.last_mut().unwrap().call(3, &ApiVersionsRequest::default()).await.is_err());
    open[0].call(3, &ApiVersionsRequest::default()).await.unwrap();
    assert!(node.attempt(&["--timeout=1s", "consume", "t"], "").code == Some(1));
    drop(open);
    node.feed(&["produce", "t"], "{}");
}

#[tokio::test]
async fn idle_and_paused_jobs_hold_little_and_leave_the_caches_to_a_busy_one() {
    let node = start(SMALL);
    node.run(&["sql", "CREATE TABLE empty (n INT) WITH (partitions = 8); CREATE TABLE t (k STRING)"]);
    let view = |at| format!("CREATE MATERIALIZED VIEW v{at} AS SELECT n FROM empty WHERE n > {at};");
    node.feed(&["sql"], view(0));
    let before = node.kib("RssAnon");
    node.feed(&["sql"], (1..100).map(view).collect::<String>());
    node.say("job wait v99");
    until("the node is back near its size", || node.kib("RssAnon") < before + (48 << 10));

    node.run(&["sql", "CREATE MATERIALIZED VIEW busy AS SELECT k, count(*) AS n FROM t GROUP BY k"]);
    node.feed(&["produce", "t"], (0..50_000).map(|k| format!("{{\"k\":\"{k}\"}}\n")).collect::<String>());
    node.say("job wait busy");
    // Each key takes over 100 bytes. An equal share for each of the 801 tasks would hold some hundreds of keys.
    assert!(reserved(&node, "state_caches").await > 5e6);
}

#[test]
fn a_long_list_is_planned_within_the_timeout_and_a_longer_statement_is_stopped() {
    let node = start("--query-timeout=2m");
    node.run(&["sql", "CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (-1)"]);
    let list = (0..100_000).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
    let query = format!("SELECT count(*) AS n FROM t WHERE n IN ({list})");
    assert_eq!(node.feed(&["sql", "--output=json"], &query), "{\"n\":1}\n");

    let node = start("--query-timeout=1s");
    node.run(&["sql", "CREATE TABLE t (n INT)"]);
    let sums = (0..40_000).map(|n| format!("abs(n + {n})")).collect::<Vec<_>>().join(",");
    let query = format!("SELECT count(*) FROM t WHERE n IN ({sums})");
    node.refuses(&["sql"], &query, "was stopped after 1s");
    let mut leaving = node.spawn(&["sql"]);
    std::io::Write::write_all(&mut leaving.stdin.take().unwrap(), query.as_bytes()).unwrap();
    until("it is being planned", || node.running_threads() > 0);
    leaving.kill().and_then(|()| leaving.wait()).unwrap();
    until("no thread of the node is running", || (0..20).all(|_| node.running_threads() == 0));
}

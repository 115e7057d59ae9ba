//! Past each limit the refusal is clear and the node goes on, with a cap on its memory and on its open files.

mod catalog;
mod formats;
mod processors;
mod requests;
mod statements;
mod waits;

use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;
use logmill_client::{ConsumerOptions, ErrorKind, NewRecord, UserChange};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::kafka::raw::{Connection, fetch_request, produce_request};
use crate::security::Secured;
use crate::support::{DEADLINE, Process, batch, eventually, until};

/// A node that asks for more than this is ended. Its threads' stacks and its allocator's reserve count too.
const MEMORY_CAP: &str = "--data=4294967296";

/// What it may really use: `--memory`, and the code of an unoptimised build.
const RESIDENT_KIB: u64 = (128 + 384) << 10;

const DIGITS: &str = "CREATE TABLE d (n BIGINT); INSERT INTO d VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)";

/// Ten to the power of `tables` rows, all different.
fn numbers(tables: usize) -> String {
    let sum = (1..tables).fold("d0.n".to_owned(), |sum, at| format!("({sum}) * 10 + d{at}.n"));
    format!("SELECT {sum} AS n FROM {}", (0..tables).map(|at| format!("d d{at}")).collect::<Vec<_>>().join(", "))
}

/// It needs little memory, and hours.
fn endless() -> String {
    format!("SELECT max(a.n * b.n % 7) FROM ({}) a, ({}) b", numbers(5), numbers(6))
}

fn capped(flags: &str) -> Process {
    let mut node = Process::stopped();
    node.limits = vec![MEMORY_CAP, "--nofile=1024"];
    node.flags = format!("--memory=128MiB --shards=2 {flags}").split_whitespace().map(str::to_owned).collect();
    node.resume();
    node.run(&["sql", DIGITS]);
    node
}

fn assert_goes_on(node: &Process) {
    node.run(&["sql", "INSERT INTO d VALUES (55)"]);
    assert_eq!(node.objects(&["sql", "SELECT sum(n) AS n FROM d"])[0]["n"], 100);
    assert!(node.kib("VmHWM") < RESIDENT_KIB, "{} KiB", node.kib("VmHWM"));
}

/// The first line of the node's answer. The node may answer and close the connection before the body has been sent.
async fn status_of_post(node: &Process, path: &str, body: &[u8]) -> String {
    let (reader, mut writer) = TcpStream::connect(&node.address).await.unwrap().into_split();
    let head = format!("POST /{path} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n\r\n", node.address, body.len());
    writer.write_all(head.as_bytes()).await.unwrap();
    let mut lines = BufReader::new(reader).lines();
    let exchange = async { tokio::join!(writer.write_all(body), lines.next_line()).1 };
    tokio::time::timeout(DEADLINE, exchange).await.unwrap().unwrap().expect("the node answers")
}

#[tokio::test]
async fn sizes_names_partitions_and_queries() {
    let node = capped("");
    node.refuses(&["topic", "create", &"n".repeat(250)], "", "249");
    node.refuses(&["topic", "create", "a/b"], "", "letters");
    node.refuses(&["topic", "create", "wide", "--partitions", "10001"], "", "10000");
    node.refuses(&["topic", "create", "wide", "--partitions", "1000"], "", "past 192 partitions");
    node.refuses(&["group", "show", &"g".repeat(1001)], "", "too long");
    node.refuses(&["produce", "d", "--format", "lines"], &"x".repeat(9 << 20), "MiB");
    node.refuses(&["sql"], &format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)), "deep");
    node.refuses(&["sql"], &format!("SELECT '{}'", "x".repeat(1 << 20)), "over 1 MiB");
    let many = numbers(9);
    for query in
        [format!("{many} ORDER BY n"), format!("SELECT count(*) FROM ({many}) GROUP BY repeat('x', 1000) || n")]
    {
        node.refuses(&["sql", &query], "", "memory");
    }

    let (paths, huge) = (["console/api/Sql", "subjects/s/versions"].repeat(8), vec![b' '; 64 << 20]);
    let statuses = futures::future::join_all(paths.iter().map(|path| status_of_post(&node, path, &huge))).await;
    assert_eq!(statuses, ["HTTP/1.1 413 Payload Too Large"; 16]);

    // Kafka's protocol has no answer to a request that is too large, so the node closes the connection and logs why.
    let mut connection = Connection::open(&node).await;
    connection.0.write_u32(101 << 20).await.unwrap();
    assert_eq!(connection.receive_frame().await.unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    eventually("it says why", async || node.log().contains("no request has 105906176 bytes").then_some(())).await;
    assert_goes_on(&node);
}

#[test]
fn a_query_is_stopped_at_its_time() {
    let mut node = capped("");
    node.flags.push("--query-timeout=1s".to_owned());
    node.kill_and_resume();
    let endless = endless();
    node.refuses(&["sql", &endless], "", "was stopped after 1s");
    node.refuses(&["sql", &format!("INSERT INTO d {endless}")], "", "was stopped after 1s");
    let without_matches = format!("SELECT a.n FROM ({}) a JOIN ({}) b ON a.n + b.n < 0", numbers(5), numbers(6));
    node.refuses(&["sql", &without_matches], "", "was stopped after 1s");
    node.flags.pop();
    node.kill_and_resume();
    assert_goes_on(&node);
}

/// Each of these spends minutes on one batch of rows. The node's threads show whether it has really stopped.
#[test]
fn a_query_is_stopped_in_the_middle_of_a_batch() {
    let mut node = capped("");
    node.flags.push("--query-timeout=3s".to_owned());
    node.kill_and_resume();
    let (batch, many) = (format!("SELECT n FROM ({}) ORDER BY n LIMIT 8000", numbers(4)), numbers(5));
    let frame = "ORDER BY n ROWS BETWEEN 20000 PRECEDING AND UNBOUNDED FOLLOWING";
    let condition = "md5(concat(a.n, b.n)) = concat(b.n, a.n)";
    for query in [
        format!("SELECT max(m) FROM (SELECT median(n) OVER ({frame}) AS m FROM ({many}))"),
        format!("SELECT a.n FROM ({batch}) a JOIN ({batch}) b ON {condition}"),
    ] {
        node.refuses(&["sql", &query], "", "was stopped after 3s");
        until("no thread of the node is running", || (0..20).all(|_| node.running_threads() == 0));
    }
}

#[tokio::test]
async fn a_flood_of_connections_leaves_files_for_the_data_and_the_other_port_open() {
    let node = capped("");
    let mut served = Vec::new();
    for _ in 0..400 {
        let mut connection = Connection::open(&node).await;
        served.extend(connection.call(3, &ApiVersionsRequest::default()).await.is_ok().then_some(connection));
    }
    assert_eq!(served.len(), 1024 / 4);
    node.say("topic create wide --partitions 100");
    let mut idle = Vec::new();
    for _ in 0..200 {
        idle.push(TcpStream::connect(&node.address).await.unwrap());
    }
    eventually("it says so", async || node.log().contains("limit of 128 connections for gRPC").then_some(())).await;
    let request = produce_request("wide", (0..100).map(|index| (index, batch([(None, Some("x"))], None))));
    let stored = served[0].call(9, &request).await.unwrap().responses.remove(0).partition_responses;
    assert!(stored.iter().all(|partition| partition.error_code == 0));
    drop((idle, served));
    assert_goes_on(&node);
}

/// It gives only lower bounds on time, which a slow machine cannot break.
#[tokio::test]
async fn a_quota_holds_back_its_user_on_every_gateway_and_nobody_else() {
    const RATE: usize = 64 << 10;
    let it = Secured::start("").await;
    it.node.run(&["sql", DIGITS]);
    it.node.say("topic create t");
    let (client, other) = (it.add_user("app", "all topic *").await, it.add_user("other", "all topic *").await);
    it.node.say("user alter app --rate 64KiB");
    it.admin.alter_user(UserChange::new("*").statements(1)).await.unwrap();

    let (value, mut kafka, began) = ("x".repeat(RATE / 2), it.kafka(Some("app")).await, Instant::now());
    let producer = client.producer("t").await.unwrap();
    let mut consumer = client.consumer("t", ConsumerOptions::default().follow()).await.unwrap();
    for round in 0..3 {
        producer.send(NewRecord::new(value.as_bytes())).await.unwrap().await.unwrap();
        consumer.next().await.unwrap().unwrap();
        kafka.call(9, &produce_request("t", [(0, batch([(None, Some(&*value))], None))])).await.unwrap();
        consumer.next().await.unwrap().unwrap();
        // A fetch that is told to wait has no records.
        while kafka.call(12, &fetch_request("t", round, 1)).await.unwrap().throttle_time_ms > 0 {}
    }
    // Fifteen half seconds, less the last and a second's burst.
    assert!(began.elapsed() >= Duration::from_secs(6), "{:?}", began.elapsed());

    let running = client.sql(&endless()).await.unwrap();
    let refusal = client.sql("SELECT 1").await.err().unwrap();
    assert!(refusal.kind() == ErrorKind::TooLarge && refusal.message().contains("quota"), "{refusal}");
    other.sql("SELECT 1").await.unwrap();
    drop(running);
    eventually("its place is free", async || client.sql("SELECT 1").await.ok()).await;
}

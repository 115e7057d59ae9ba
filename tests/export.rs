//! Exports of running clusters, and imports of them.

use std::sync::atomic::{AtomicBool, Ordering};

use logmill_client::NewRecord;
use serde_json::json;

use crate::support::{Cluster, DEADLINE, Moment, Process, Relay, Server, eventually, scripted_module, sorted};

const DEFINITIONS: &str = "
    CREATE TABLE events (id BIGINT, k STRING, at TIMESTAMP, WATERMARK FOR at AS at) WITH (partitions = 3);
    CREATE TABLE mixed (id BIGINT, side STRING);
    CREATE MATERIALIZED VIEW minutes WITH (format = 'avro-confluent') AS
      SELECT id % 5 AS rest, window_start, window_end, count(*) AS n FROM TUMBLE(events, at, INTERVAL '1' MINUTE) GROUP BY 1, 2, 3;
    CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM minutes;
    CREATE JOB one AS INSERT INTO mixed SELECT id, 'one' FROM events;
    CREATE JOB two AS INSERT INTO mixed SELECT id, 'two' FROM events";

fn events(node: &Process, ids: std::ops::Range<u64>) {
    let event = |id| format!("{}\n", json!({ "id": id, "k": format!("k{}", id % 11), "at": 1_700_000_000 + id }));
    node.feed(&["produce", "events", "--key", "k"], ids.map(event).collect::<String>());
}

fn records(node: &Process, topic: &str) -> Vec<String> {
    sorted(node.run(&["consume", topic, "--meta"]).lines().map(str::to_owned))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_cluster_is_exported_and_its_jobs_go_on_to_the_right_answer_in_another() {
    let cluster = Cluster::found(3, "").await;
    let (old, mut new) = (&cluster[1], Process::stopped());
    // Tasks that were apart must then share a shard.
    new.flags = vec!["--shards=2".to_owned()];
    new.resume();
    old.run(&["sql", DEFINITIONS]);
    old.say(&format!("job create f --wasm {} --from-topic events --to-topic drawn", scripted_module()));
    events(old, 0..500);
    let (folder, is_done) = (new.folder.path().join("export").display().to_string(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (10..).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(|at| events(old, 50 * at..50 * at + 50))
        });
        let exported = old.attempt(&["export", &folder], "");
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(exported.code, Some(0), "{exported:?}");
    });
    old.refuses(&["export", &folder], "", "already has an export");
    old.refuses(&["import", &folder], "", "the cluster is not empty");
    old.say("job wait total");

    new.run(&["import", &folder]);
    let (theirs, imported) = (records(old, "events"), records(&new, "events"));
    assert!(imported.len() >= 500 && imported.iter().all(|record| theirs.binary_search(record).is_ok()));
    events(&new, 1_000_000..1_000_300);
    let count = imported.len() + 300;
    ["total", "one", "two", "f"].iter().for_each(|job| drop(new.run(&["job", "finish", job, "--cascade"])));
    assert_eq!(new.objects(&["sql", "SELECT * FROM total"]), [json!({ "n": count })]);
    let copies = new.objects(&["sql", "SELECT count(*) AS n, count(DISTINCT side || id) AS kinds FROM mixed"]);
    assert_eq!(copies, [json!({ "n": 2 * count, "kinds": 2 * count })]);
    assert_eq!((new.values("drawn").len(), &new.job("f")["metrics"]["orders"]), (count, &json!(count)));
    assert_eq!(new.say("schema list"), old.say("schema list"));
    new.say("job verify minutes");
}

#[tokio::test]
async fn offsets_bytes_and_groups_come_back_exactly_through_damage_and_a_crash() {
    let (old, mut new) = (Process::start(), Process::start());
    old.say("topic create holes --config cleanup.policy=compact,delete");
    let mut producer = old.client().transactional_producer("id", DEADLINE).await.unwrap();
    for (number, key) in [b"a", b"b", b"a", b"\xff", b"c", b"d"].into_iter().enumerate() {
        let value = [0xfe, number as u8];
        producer.send("holes", NewRecord::new(&value).key(key)).await.unwrap();
        producer.flush().await.unwrap();
        if key == b"c" { producer.abort().await } else { producer.commit().await }.unwrap();
    }
    let odd = json!({ "timestamp": "2001-02-03T04:05:06Z", "key": "", "headers": { "h": "é\n", "none": null }, "value": null });
    old.feed(&["produce", "holes", "--meta"], odd.to_string());
    old.say("topic trim holes --before 1");
    old.say("consume holes --group readers --max 2");
    old.say("topic create empty --partitions 2");
    let line = format!("{}\n", "x".repeat(1000));
    old.feed(&["produce", "large", "--format", "lines"], line.repeat(18_000));
    let folder = old.folder.path().join("export");
    old.run(&["export", folder.to_str().unwrap()]);

    new.refuses(&["import", folder.join("export.json").to_str().unwrap()], "", "name the folder");

    // The import stops at a file that is damaged, which is also a known place to crash in.
    let last =
        std::fs::read_dir(folder.join("topics/large/0")).unwrap().map(|entry| entry.unwrap().path()).max().unwrap();
    let whole = std::fs::read(&last).unwrap();
    std::fs::write(&last, &whole[1..]).unwrap();
    new.refuses(&["import", folder.to_str().unwrap()], "", "fails its checksum");
    let end =
        |node: &Process| node.objects(&["topic", "show", "large"])[0]["partitions"][0]["end_offset"].as_u64().unwrap();
    assert!((1..18_000).contains(&end(&new)));
    new.kill_and_resume();
    std::fs::write(&last, whole).unwrap();
    new.run(&["import", folder.to_str().unwrap()]);

    for topic in ["holes", "empty", "large"] {
        assert!(records(&new, topic) == records(&old, topic), "{topic}");
        let [ours, theirs] = [&new, &old].map(|node| node.objects(&["topic", "show", topic]).remove(0));
        assert_eq!((&ours["partitions"], &ours["config"]), (&theirs["partitions"], &theirs["config"]));
    }
    assert_eq!(new.say("consume holes --group readers --meta"), old.say("consume holes --group readers --meta"));
    let by_kafka = |node: &Process| {
        let mut kcat = std::process::Command::new("kcat");
        crate::support::succeed(kcat.args(["-b", &node.kafka_address, "-C", "-e", "-t", "holes", "-f", "%o %T %h\n"]))
    };
    assert_eq!(by_kafka(&new), by_kafka(&old));
}

#[tokio::test]
async fn jobs_go_on_when_an_export_is_given_up() {
    let (store, mut node) = (Server::s3("backups"), Process::stopped());
    let relay = Relay::to(&store.address);
    node.variables = Server::s3_variables(&relay.address);
    node.resume();
    node.run(&["sql", DEFINITIONS]);
    events(&node, 0..100);
    let (client, folder) = (node.client(), node.folder.path().join("export"));
    let armed = relay.arm(Moment::Before("PUT "));
    let mut export = node.spawn(&["export", "s3://backups/one"]);
    let _stuck = armed.caught();
    node.refuses(&["export", "another"], "", "another export");
    export.kill().and_then(|()| export.wait()).unwrap();
    events(&node, 100..200);
    node.say("job wait one");
    eventually("another can begin", async || client.export(folder.to_str().unwrap(), |_| {}).await.ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_holds_each_transaction_whole() {
    let old = Process::start();
    old.say("topic create ledger --partitions 4");
    let folders = [0, 1, 2].map(|at| old.folder.path().join(format!("export-{at}")).display().to_string());
    let (client, is_done) = (old.client(), AtomicBool::new(false));
    let transact = async |id: &str| {
        let mut producer = client.transactional_producer(id, DEADLINE).await.unwrap();
        for number in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let value = format!("\"{id}{number}\"");
            for partition in 0..4 {
                producer.send("ledger", NewRecord::new(value.as_bytes()).partition(partition)).await.unwrap();
            }
            producer.commit().await.unwrap();
        }
    };
    let export = async {
        eventually("one is committed", async || {
            (client.topic("ledger").await.ok()?.partitions[3].end_offset > 9).then_some(())
        })
        .await;
        for folder in &folders {
            client.export(folder, |_| {}).await.unwrap();
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(transact("a"), transact("b"), transact("c"), export);
    for folder in &folders {
        let new = Process::start();
        new.run(&["import", folder]);
        let values = sorted(new.values("ledger").iter().map(ToString::to_string));
        assert!(!values.is_empty() && values.chunk_by(|a, b| a == b).all(|parts| parts.len() == 4), "{values:?}");
    }
}

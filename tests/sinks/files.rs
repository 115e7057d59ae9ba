use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use logmill_client::NewRecord;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{EVENTS, await_trouble, produce};
use crate::support::{Cluster, DEADLINE, Moment, Process, Relay, Server, json, repository, sorted, succeed, until};

pub(super) fn duckdb(query: &str) -> Vec<Value> {
    succeed(Command::new(repository("tools/scripts/kafka-clients")).args(["run", "query", query]))
        .lines()
        .map(json)
        .collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn assert_each_once(folder: &Path, count: u64) {
    let counted = duckdb(&format!("SELECT count(*), count(DISTINCT id) FROM '{}/**/*.parquet'", folder.display()));
    assert_eq!(counted, [json!([count, count])]);
}

pub(super) fn sink(name: &str, from: &str, url: &str, options: &str) -> String {
    format!("CREATE SINK {name} FROM {from} WITH (connector = 'filesystem', url = '{url}', {options})")
}

const PARQUET_BY_HOUR: &str =
    "format = 'parquet', folders = 'date=%Y-%m-%d/hour=%H', time_column = 'at', roll_interval = '50ms'";

#[test]
fn each_record_is_in_one_object_whichever_side_dies_at_whichever_point() {
    let (mut store, mut node) = (Server::s3("lake"), Process::stopped());
    let (relay, mut sent) = (Relay::to(&store.address), 0);
    node.variables = Server::s3_variables(&relay.address);
    node.resume();
    node.run(&["sql", EVENTS]);
    node.refuses(&["sql", &sink("lake", "events", "s3://absent/events", PARQUET_BY_HOUR)], "", "check the bucket");
    node.run(&["sql", &sink("lake", "events", "s3://lake/events", PARQUET_BY_HOUR)]);
    // Each round has three folders, so the second point is between two files of one range.
    for point in [0, 1, 2, 3] {
        for kills_node in [true, false] {
            let hour: &str = format!("hour%3D{:02}", (sent / 60 + point / 2) % 24).leak();
            let armed = relay.arm([Moment::Before(hour), Moment::After(hour)][point as usize % 2]);
            produce(&node, sent..sent + 180);
            let caught = armed.caught();
            if kills_node {
                node.kill_and_resume();
            } else {
                store.kill();
                drop(caught);
                await_trouble(&node, "lake");
                store.resume();
            }
            sent += 180;
            // These must not change the ranges that were committed.
            produce(&node, sent..sent + 60);
            sent += 60;
            node.say("job wait lake");
        }
    }
    assert_each_once(&store.folder.path().join("lake/events"), sent);
    assert_eq!(node.job("lake")["records"]["written"], sent);
}

#[tokio::test]
async fn a_leader_that_was_paused_before_it_published_adds_nothing() {
    let store = Server::s3("lake");
    let (relay, mut nodes) = (Relay::to(&store.address), [0; 3].map(|_| Process::stopped()));
    nodes.iter_mut().for_each(|node| node.variables = Server::s3_variables(&relay.address));
    let cluster = Cluster::found_from(nodes.into(), "").await;
    cluster.balanced().await;
    cluster[1].run(&[
        "sql",
        &format!("{}; {}", EVENTS.replace("= 2", "= 1"), sink("lake", "events", "s3://lake/events", PARQUET_BY_HOUR)),
    ]);
    let armed = relay.arm(Moment::Before("PUT "));
    produce(&cluster[1], 0..100);
    let (caught, leader) =
        (armed.caught(), cluster.client().topic("events").await.unwrap().partitions[0].leader.unwrap());
    cluster[leader].signal(Signal::STOP);
    let other = &cluster[leader % 3 + 1];
    produce(other, 100..200);
    other.say("job wait lake");
    caught.let_go();
    cluster[leader].signal(Signal::CONT);
    cluster.healthy().await;
    produce(other, 200..300);
    other.say("job finish lake");
    assert_each_once(&store.folder.path().join("lake/events"), 300);
}

#[test]
fn files_roll_by_size_hold_back_until_the_finish_and_leave_nothing_unfinished() {
    let mut node = Process::stopped();
    let root = node.folder.path().join("out");
    node.flags = vec!["--allow-folder".to_owned(), root.display().to_string()];
    node.resume();
    node.run(&["sql", EVENTS]);
    let url = |format: &str| format!("file://{}/{format}", root.display());
    for format in ["json", "csv", "parquet"] {
        let options = format!(
            "format = '{format}', roll_size = '10KiB', roll_interval = '1h', folders = 'day=%d', time_column = 'at'"
        );
        node.run(&["sql", &sink(format, "events", &url(format), &options)]);
    }
    std::os::unix::fs::symlink(node.folder.path(), root.join("link")).unwrap();
    for (url, options, wanted) in [
        (url("link/elsewhere"), "format = 'csv'", "--allow-folder"),
        (format!("{}side", root.display()), "format = 'csv'", "--allow-folder"),
        (url("more"), "folders = '../%Y'", "option `folders`"),
        (url("more"), "folders = '%Q'", "option `folders`"),
        (url("more"), "time_column = 'k'", "no TIMESTAMP or DATE"),
        (url("more"), "roll_size = '1GiB'", "--memory"),
    ] {
        node.refuses(&["sql", &sink("more", "events", &url, options)], "", wanted);
    }
    std::fs::remove_file(root.join("link")).unwrap();
    produce(&node, 0..3000);
    until("the full files are there", || node.job("csv")["records"]["written"].as_u64() > Some(2600));
    assert_ne!(node.job("csv")["lag"], 0);

    node.kill();
    let (id, shard) = (
        files(&root.join("csv"))[0].file_name().unwrap().to_str().unwrap().trim_start_matches('.')[..16].to_owned(),
        2,
    );
    std::fs::write(root.join(format!("csv/.{id}-{shard}.left.unfinished")), "half").unwrap();
    node.resume();
    node.feed(
        &["produce", "events"],
        "{\"id\":\"none\"}\n{\"id\":3000,\"k\":\"a,\\\"b\\n\",\"at\":\"2025-01-09T00:00:00Z\"}",
    );
    for format in ["json", "csv", "parquet"] {
        node.run(&["job", "finish", format]);
        let rows = format!("'{}/{format}/*/*.{format}'", root.display());
        let query =
            format!("SELECT count(*), count(DISTINCT id), min(k), sum((day(\"at\") <> day::INT)::INT) FROM {rows}");
        assert_eq!(duckdb(&format!("SET TimeZone = 'UTC'; {query}")), [json!([3001, 3001, "a,\"b\n", 0])], "{format}");
        assert_eq!(node.values(&format!("{format}.rejected")).len(), 1);
    }
    let all = files(&root);
    assert!(
        all.len() > 30 && all.iter().all(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.')),
        "{all:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_committed_records_go_out() {
    let node = Process::start();
    let root = node.folder.path().join("out");
    node.run(&["sql", "CREATE TABLE events (id BIGINT); INSERT INTO events VALUES (0)"]);
    let mut producer = node.client().transactional_producer("id", DEADLINE).await.unwrap();
    producer.send("events", NewRecord::new(br#"{"id":1}"#)).await.unwrap();
    producer.flush().await.unwrap();
    node.run(&["sql", &sink("s", "events", root.to_str().unwrap(), "roll_interval = '1ms'")]);
    until("it has come to the open transaction", || node.job("s")["records"]["written"] != 0);
    producer.abort().await.unwrap();
    producer.send("events", NewRecord::new(br#"{"id":2}"#)).await.unwrap();
    producer.commit().await.unwrap();
    node.say("job finish s");
    let written: String = sorted(files(&root)).iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    assert_eq!(written, "{\"id\":0}\n{\"id\":2}\n");
}

#[test]
fn a_view_whose_rows_change_is_written_as_its_changes() {
    let node = Process::start();
    let view = "CREATE MATERIALIZED VIEW few AS SELECT k, count(*) AS n, array_agg(id) AS ids FROM events GROUP BY k HAVING count(*) < 3";
    let root = node.folder.path().join("out").display().to_string();
    node.run(&["sql", &format!("{EVENTS}; {view}; {}", sink("s", "few", &root, "format = 'parquet'"))]);
    for ids in [0..7, 7..16] {
        produce(&node, ids);
        node.say("job wait s");
    }
    let latest =
        format!("FROM '{root}/*.parquet' QUALIFY row_number() OVER (PARTITION BY k ORDER BY _offset DESC) = 1");
    let rows = duckdb(&format!("SELECT k, _deleted, n, list_sum(ids) FROM ({latest}) WHERE k < 'k3' ORDER BY k"));
    assert_eq!(rows, [json!(["k0", true, null, null]), json!(["k1", true, null, null]), json!(["k2", false, 2, 11])]);
}

#[test]
fn a_large_file_reaches_s3_over_a_slow_link() {
    let (store, mut node) = (Server::s3("lake"), Process::stopped());
    // At half a megabyte a second, the whole file takes longer than one request may.
    let relay = Relay::slowed(&store.address, |bytes| Duration::from_micros(2 * bytes as u64));
    node.variables = Server::s3_variables(&relay.address);
    node.resume();
    node.run(&["sql", "CREATE TABLE t (id INT, padding STRING)"]);
    let row = |id| format!("{}\n", json!({ "id": id, "padding": "x".repeat(1000) }));
    node.feed(&["produce", "t"], (0..17_000).map(row).collect::<String>());
    node.run(&["sql", &sink("s", "t", "s3://lake/t", "format = 'json'")]);
    node.say("--timeout 120s job wait s");
    let folder = store.folder.path().join("lake/t");
    let counted = duckdb(&format!("SELECT count(*), count(DISTINCT id) FROM '{}/*.json'", folder.display()));
    assert_eq!((counted, files(&folder).len()), (vec![json!([17_000, 17_000])], 1));
}

#[test]
fn other_readers_see_nested_times_as_instants_and_a_lone_null_as_a_row() {
    let node = Process::start();
    let root = node.folder.path().join("out").display().to_string();
    let tables = "CREATE TABLE nested (r ROW<at TIMESTAMP>, a ARRAY<TIMESTAMP>); CREATE TABLE lone (v STRING);
        INSERT INTO lone VALUES ('a'), (NULL), ('b')";
    let sinks = [sink("p", "nested", &root, "format = 'parquet'"), sink("c", "lone", &root, "format = 'csv'")];
    node.run(&["sql", &format!("{tables}; {}", sinks.join(";"))]);
    node.feed(&["produce", "nested"], r#"{"r":{"at":"2025-01-01T00:00:00Z"},"a":["2025-01-01T00:00:00Z"]}"#);
    ["p", "c"].iter().for_each(|sink| drop(node.run(&["job", "wait", sink])));
    let instant = "TIMESTAMP WITH TIME ZONE";
    assert_eq!(
        duckdb(&format!("SELECT typeof(r.at), typeof(a[1]) FROM '{root}/*.parquet'")),
        [json!([instant, instant])]
    );
    assert_eq!(
        duckdb(&format!("SELECT count(*), count(v) FROM read_csv('{root}/*.csv', header = true)")),
        [json!([3, 2])]
    );
    let csv = files(Path::new(&root)).into_iter().find(|path| path.extension().is_some_and(|it| it == "csv")).unwrap();
    assert!(std::fs::read_to_string(csv).unwrap().lines().all(|line| !line.is_empty()));
}

#[test]
fn the_key_of_a_join_with_a_stream_is_told_from_the_place_of_each_change() {
    let node = Process::start();
    let root = node.folder.path().join("out").display().to_string();
    let view = "CREATE TABLE orders (id INT, shop INT); CREATE TABLE shops (id INT PRIMARY KEY, open BOOLEAN);
        CREATE MATERIALIZED VIEW v AS SELECT o.id FROM orders o JOIN shops s ON o.shop = s.id WHERE open";
    node.run(&["sql", &format!("{view}; {}", sink("s", "v", &root, "format = 'json'"))]);
    for rows in ["orders VALUES (10, 1), (20, 2)", "shops VALUES (1, true), (2, true)", "shops VALUES (1, false)"] {
        node.run(&["sql", &format!("INSERT INTO {rows}")]);
        node.say("job wait s");
    }
    let latest = "row_number() OVER (PARTITION BY _partition_key, _offset_key ORDER BY _offset DESC) = 1";
    assert_eq!(duckdb(&format!("SELECT id FROM '{root}/*.json' QUALIFY {latest} AND NOT _deleted")), [json!([20])]);
}

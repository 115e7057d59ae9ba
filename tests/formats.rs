//! Each folder in `tests/formats` is a data directory that a release left, with checkpoints, a log to replay, and jobs
//! in mid-window. It must open whole, and go on to the same results as one that this version wrote.
//!
//! The folder of the same name in `tests/exports` is that release's export of the directory, without the sink. It must
//! give the same results too.
//!
//! For a release with a new cluster version, add both: run this test with `LOGMILL_NEW_FORMAT=v6`.

use std::fs;
use std::path::{Path, PathBuf};

use logmill_client::{Client, ConsumerOptions, NewRecord};
use logmill_log::disk::OsDisk;
use logmill_log::framing::Format;

use crate::security::PASSWORD;
use crate::support::{Certs, DEADLINE, Process, eventually, repository, scripted_module, sorted};

const DEFINITIONS: &str = "
    CREATE TABLE events (k STRING, n INT, price DECIMAL(10,2), at TIMESTAMP, WATERMARK FOR at AS at)
      WITH (partitions = 2);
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

/// Each operator of a graph, nested values, and computed columns.
const GRAPHS: [(&str, &str); 7] = [
    ("joined", "SELECT e.n, l.n AS last FROM events e FULL JOIN latest l ON e.k = l.k AND e.n > l.n"),
    (
        "near",
        "SELECT a.k, b.n FROM events a LEFT JOIN events b ON a.k = b.k AND b.at BETWEEN a.at + INTERVAL '1' SECOND AND a.at + INTERVAL '1' MINUTE",
    ),
    ("ranked", "SELECT k, n FROM latest ORDER BY n DESC, k LIMIT 2"),
    (
        "visits",
        "SELECT k, array_agg(n ORDER BY at) AS every, round(stddev(n), 6) AS spread, approx_distinct(n) AS kinds, sum(price) AS paid \
                FROM SESSION(events PARTITION BY k, at, INTERVAL '1' MINUTE) GROUP BY k, window_end",
    ),
    ("rolling", "SELECT pair, min(n) OVER (PARTITION BY k ORDER BY at ROWS 2 PRECEDING) AS low FROM pairs"),
    (
        "rises",
        "SELECT * FROM events MATCH_RECOGNIZE (PARTITION BY k ORDER BY at MEASURES sum(a.n) AS n PATTERN (a+ b) DEFINE b AS b.n < PREV(b.n))",
    ),
    ("priced", "SELECT e.n, v.n AS was FROM events e JOIN versions FOR SYSTEM_TIME AS OF e.at v ON e.k = v.k"),
];

fn create_graphs(node: &Process) {
    let rest = "at TIMESTAMP, WATERMARK FOR at AS at) WITH (topic = 'events')";
    node.run(&["sql", &format!("CREATE TABLE pairs (k STRING, n INT, pair AS named_struct('k', k, 'n', n), {rest}")]);
    node.run(&["sql", &format!("CREATE TABLE versions (k STRING PRIMARY KEY, n INT, {rest}")]);
    GRAPHS
        .iter()
        .for_each(|(name, query)| drop(node.run(&["sql", &format!("CREATE MATERIALIZED VIEW {name} AS {query}")])));
}

fn complete_graphs(node: &Process) -> Vec<Vec<String>> {
    let rows = |(name, _): &(&str, _)| {
        node.run(&["job", "finish", name, "--cascade"]);
        sorted(node.run(&["sql", &format!("SELECT * FROM {name}"), "--output", "json"]).lines().map(str::to_owned))
    };
    GRAPHS.iter().map(rows).collect()
}

/// The registry, and a view in each format with another that reads it.
const FORMATS: [&str; 4] = ["avro-confluent", "protobuf", "json-confluent", "csv"];

fn create_formats(node: &Process) {
    for (at, format) in FORMATS.iter().enumerate() {
        let query = "SELECT k, sum(price) AS paid, max(at) AS last FROM events GROUP BY k";
        node.run(&[
            "sql",
            &format!("CREATE MATERIALIZED VIEW in{at} WITH (format = '{format}', key_format = '{format}') AS {query}"),
        ]);
        node.run(&[
            "sql",
            &format!("CREATE MATERIALIZED VIEW from{at} AS SELECT sum(paid) AS paid, min(last) AS last FROM in{at}"),
        ]);
    }
    node.run(&["schema", "compatibility", "full", "--subject", "in0-value"]);
}

fn complete_formats(node: &Process) -> Vec<String> {
    let rows = |at| {
        node.run(&["job", "finish", &format!("from{at}"), "--cascade"]);
        node.run(&["sql", &format!("SELECT * FROM from{at}"), "--output", "json"])
    };
    (0..FORMATS.len()).map(rows).chain([node.run(&["schema", "list"])]).collect()
}

/// Changes to jobs. The savepoints lie in the data directory, so that they are kept with it.
fn change_and_save(node: &Process) {
    let query = "SELECT k, count(*) AS n FROM events GROUP BY k";
    let distinct = query.replace("count(*)", "count(DISTINCT at)");
    node.run(&[
        "sql",
        &format!("CREATE MATERIALIZED VIEW changed AS {query}; CREATE MATERIALIZED VIEW next AS {distinct}"),
    ]);
    node.run(&["job", "rescale", "next", "--parallelism", "3"]);
    node.run(&["sql", "ALTER MATERIALIZED VIEW changed SWAP WITH next; ALTER TABLE latest ADD COLUMN spare INT"]);
    let wider = distinct.replace("AS n", "AS n, max(at) AS last");
    node.run(&["sql", &format!("CREATE OR REPLACE MATERIALIZED VIEW changed AS {wider}")]);
    saved_views()
        .for_each(|view| drop(node.run(&["job", "savepoint", view, "--to", &format!("data/savepoints/{view}")])));
}

fn saved_views() -> impl Iterator<Item = &'static str> {
    ["changed", "hops", "totals", "large"].into_iter().chain(GRAPHS.map(|(name, _)| name))
}

fn complete_changes(node: &Process) -> Vec<String> {
    let rows = |view: &str| {
        node.run(&["job", "finish", view]);
        sorted(node.run(&["sql", &format!("SELECT * FROM {view}"), "--output", "json"]).lines().map(str::to_owned))
    };
    for view in saved_views() {
        let copy = format!("{view}_again");
        node.run(&["job", "restore", &copy, "--from", &format!("data/savepoints/{view}"), "--parallelism", "3"]);
        assert_eq!(rows(&copy), rows(view), "{view}");
    }
    let history = node.objects(&["job", "history", "changed"]);
    assert_eq!(history.len(), 4);
    rows("changed")
}

/// A processor with state and a timer, a SQL function, a secret, a sink, and a user.
fn create_extensions(node: &Process) {
    fs::copy(scripted_module(), node.folder.path().join("f.wasm")).unwrap();
    node.feed(&["produce", "orders"], r#"{"k":"a","id":1,"at":10,"keep":"x","timer":50}"#);
    node.say("job create f --wasm f.wasm --from-topic orders --to-topic out --config delay=10");
    node.say("job wait f");
    node.say("job savepoint f --to data/savepoints/f");
    node.run(&[
        "sql",
        "CREATE FUNCTION shout(s STRING) RETURNS STRING LANGUAGE WASM AS misbehave USING FILE 'f.wasm';
         CREATE MATERIALIZED VIEW loud AS SELECT shout(k) AS k, count(*) AS n FROM events GROUP BY 1;
         CREATE SECRET token AS 'hunter2'; CREATE TABLE quiet (n INT);
         CREATE SINK hook FROM quiet WITH (connector = 'http', url = 'http://127.0.0.1:9/', authorization = SECRET token)",
    ]);
    node.feed(&["user", "create", "app", "--statements", "2"], PASSWORD);
    node.say("acl create --allow-principal app --operation read --topic ev --prefix");
}

async fn complete_extensions(node: &mut Process) -> Vec<String> {
    node.say("job restore f_again --from data/savepoints/f");
    node.feed(&["produce", "orders"], r#"{"k":"a","id":2,"at":100,"keep":"y"}"#);
    ["f", "f_again", "loud"].iter().for_each(|job| drop(node.run(&["job", "wait", job])));
    let mut found = vec![node.say("consume f.aside"), node.say("user list"), node.say("acl list")];
    for job in ["f", "f_again"] {
        let state = crate::support::json(&node.run(&["job", "state", job, "a"]));
        found.push(format!("{} {} {}", state["total"][0], state["list"], state["fired"]));
    }
    found.extend(["SELECT * FROM loud ORDER BY k", "SHOW SECRETS", "EXPLAIN hook"].map(|it| node.run(&["sql", it])));

    let certs = Certs::make(&[]);
    node.certs = Some(certs.clone());
    node.kill_and_resume();
    let app = Client::new(&node.address).unwrap().with_security(certs.trust().password("app", PASSWORD));
    found.extend(app.topics().await.unwrap().into_iter().map(|topic| topic.name));
    found
}

fn feed(node: &Process, part: u32) {
    let event = |id: u32| {
        let at = 1_700_000_000 + 7 * id - if id % 19 == 18 { 400 } else { 0 };
        format!("{{\"k\":\"k{}\",\"n\":{},\"price\":{}.25,\"at\":{at}}}\n", id % 5, id * 7 % 11, id % 13)
    };
    let records: String = (20 * part..20 * (part + 1)).map(event).collect();
    node.feed(&["produce", "events", "--key", "k"], records + "{\"k\":\"bad\",\"n\":\"many\"}\n");
    let jobs = node.objects(&["job", "list"]);
    jobs.iter().for_each(|job| drop(node.run(&["job", "wait", job["name"].as_str().unwrap()])));
}

fn complete(node: &Process) -> Vec<Vec<String>> {
    feed(node, 2);
    JOBS.iter().for_each(|job| drop(node.run(&["job", "finish", job])));
    let lines = |arguments: &[&str]| sorted(node.run(arguments).lines().map(str::to_owned));
    // The first release cut a mean after six digits, and its jobs still do.
    let hops = "(SELECT k, odd, window_start, kinds, CAST(trunc(mean, 6) AS DECIMAL(20,6)), last, spread FROM hops) h";
    let tables = [hops, "totals", "large", "copies"]
        .map(|table| lines(&["sql", &format!("SELECT * FROM {table}"), "--output", "json"]));
    tables.into_iter().chain(["events", "hops.late", "hops.rejected"].map(|topic| lines(&["consume", topic]))).collect()
}

/// Compacted and trimmed partitions, a group with a member, and transactions in each state.
async fn feed_transactions(node: &Process, part: u32) {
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

async fn check_transactions(node: &Process) {
    for topic in ["table-0", "table-1"] {
        let mut producer = node.client().transactional_producer(topic, DEADLINE).await.unwrap();
        producer.send(topic, NewRecord::new(b"7")).await.unwrap();
        producer.commit().await.unwrap();
        assert_eq!(node.run(&["consume", topic]), "2\n3\n4\n7\n");
        assert_eq!(node.client().group(topic).await.unwrap().partitions[0].offset, Some(12));
    }
}

/// The mean of a decimal now has more digits. A sum and a minimum are what they were.
fn check_warnings(node: &Process) {
    let health = node.attempt(&["cluster", "health", "--wait"], "");
    assert_eq!((health.code, health.stdout.as_str()), (Some(0), "healthy\n"));
    assert!(
        health.stderr.contains("`hops` needs a rebuild") && !health.stderr.contains("`totals`"),
        "{}",
        health.stderr
    );
    assert!(node.say("job show hops").contains("needs a rebuild: the first release planned it, and its `avg` may"));
    let replace = "CREATE OR REPLACE MATERIALIZED VIEW hops WITH (rebuild = false) AS SELECT k FROM events";
    node.refuses(&["sql", replace], "", "needs a rebuild");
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
    let [releases, exports] = ["tests/formats", "tests/exports"].map(|path| repository(path).canonicalize().unwrap());
    let mut node = Process::stopped();
    node.flags = vec!["--shards=2".to_owned()];
    node.resume();
    node.run(&["sql", DEFINITIONS]);
    create_graphs(&node);
    create_formats(&node);
    create_extensions(&node);
    feed(&node, 0);
    feed_transactions(&node, 0).await;
    change_and_save(&node);
    assert!(node.terminate().success());
    node.resume();
    feed(&node, 1);
    feed_transactions(&node, 1).await;
    node.kill();
    if let Some(name) = std::env::var_os("LOGMILL_NEW_FORMAT") {
        copy(&node.data_dir(), &releases.join(&name));
        let mut exported = Process::stopped();
        copy(&node.data_dir(), &exported.data_dir());
        exported.resume();
        exported.say("job delete hook");
        exported.run(&["export", exports.join(name).to_str().unwrap()]);
    }
    node.resume();
    let (expected, expected_of_graphs) = (complete(&node), complete_graphs(&node));
    assert!(expected_of_graphs.iter().all(|lines| !lines.is_empty()), "{expected_of_graphs:?}");
    let expected_of_formats = complete_formats(&node);
    assert!(expected_of_formats[..4].iter().all(|rows| rows.contains("paid") && *rows == expected_of_formats[0]));
    let expected_of_changes = complete_changes(&node);
    check_transactions(&node).await;
    assert!(expected.iter().all(|lines| !lines.is_empty()), "{expected:?}");
    let expected_of_extensions = complete_extensions(&mut node).await;
    assert_eq!(expected_of_extensions[3..5], [r#"2 ["x","y"] 1"#; 2]);
    assert_eq!(expected_of_extensions[8..], ["events"]);

    let stored: Vec<_> = fs::read_dir(releases).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!stored.is_empty());
    for release in stored {
        let mut node = Process::stopped();
        copy(&release, &node.data_dir());
        node.resume();
        check_warnings(&node);
        assert_eq!(complete(&node), expected, "{}", release.display());
        check_transactions(&node).await;
        assert_eq!(complete_graphs(&node), expected_of_graphs, "{}", release.display());
        assert_eq!(complete_formats(&node), expected_of_formats, "{}", release.display());
        assert_eq!(complete_changes(&node), expected_of_changes, "{}", release.display());
        assert_eq!(complete_extensions(&mut node).await, expected_of_extensions, "{}", release.display());
        // An earlier release must refuse it from now on.
        assert_eq!(fs::read(node.data_dir().join("node")).unwrap()[8], 6);
        // Its secret is encrypted now, so it is lost with the keys.
        node.kill();
        fs::remove_file(node.data_dir().join("keys")).unwrap();
        node.resume();
        crate::support::until("the sink fails", || node.log().contains("no node has the key of secret `token`"));

        let (export, node) = (exports.join(release.file_name().unwrap()), Process::start());
        node.run(&["import", export.to_str().unwrap()]);
        assert_eq!(complete(&node), expected, "{}", export.display());
        assert_eq!(complete_graphs(&node), expected_of_graphs, "{}", export.display());
        assert_eq!(complete_formats(&node), expected_of_formats, "{}", export.display());
    }
}

/// Each file, with what it holds.
pub fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = sorted(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    let read =
        |path: PathBuf| if path.is_dir() { contents(&path) } else { vec![(path.clone(), fs::read(path).unwrap())] };
    paths.into_iter().flat_map(read).collect()
}

#[test]
fn a_directory_of_a_later_version_or_of_one_that_was_never_released_is_refused_untouched() {
    let mut node = Process::start();
    node.run(&["sql", DEFINITIONS]);
    feed(&node, 0);
    node.kill();
    let (path, format) = (node.data_dir().join("node"), |version| Format::new(b"LGMLNOD\n", version));
    for (count, version) in (1..).zip([u32::from(fs::read(&path).unwrap()[8]) + 1, 4]) {
        format(version).publish(&OsDisk, &path, &"of a shape that is not known").unwrap();
        let before = contents(&node.data_dir());
        node.resume();
        assert_eq!(node.wait().code(), Some(1));
        assert_eq!(node.log().matches("which this Logmill does not read").count(), count, "{}", node.log());
        assert!(contents(&node.data_dir()) == before);
    }
}

//! Subscriptions and changes of rows through the Rust client and the command line, against a model of the table.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::Duration;

use logmill_client::{Client, ErrorKind, NewRecord, Subscription, SubscriptionEvent};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::support::{Certs, Cluster, DEADLINE, Moment, Process, Relay, eventually, json, logmill};

const TABLE: &str = "CREATE TABLE t (id BIGINT, n BIGINT, PRIMARY KEY (id))";
const KEYS: i64 = 30;

pub const DIGITS: &str =
    "CREATE TABLE d (n BIGINT); INSERT INTO d VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)";

/// A query over `DIGITS` that needs little memory, and hours.
pub fn slow_query() -> String {
    let numbers = |tables: usize| {
        let sum = (1..tables).fold("d0.n".to_owned(), |sum, at| format!("({sum}) * 10 + d{at}.n"));
        format!("SELECT {sum} AS n FROM {}", Vec::from_iter((0..tables).map(|at| format!("d d{at}"))).join(", "))
    };
    format!("SELECT max(a.n * b.n % 7) FROM ({}) a, ({}) b", numbers(5), numbers(6))
}

fn start(flags: &str, script: &str) -> (Process, Client) {
    let mut node = Process::stopped();
    node.flags = flags.split_whitespace().map(str::to_owned).collect();
    node.resume();
    node.run(&["sql", script]);
    let client = node.client().with_timeout(DEADLINE);
    (node, client)
}

async fn next(subscription: &mut Subscription) -> SubscriptionEvent {
    timeout(DEADLINE, subscription.next()).await.expect("an event comes").unwrap()
}

/// Every value that each row has had since the snapshot, where `None` is a deletion.
#[derive(Debug, Default, PartialEq)]
struct History(BTreeMap<i64, Vec<Option<i64>>>);

impl History {
    /// A write whose outcome was unknown is made again, so the same value twice in a row counts once.
    fn set(&mut self, id: i64, value: Option<i64>) {
        let values = self.0.entry(id).or_default();
        if values.last() != Some(&value) {
            values.push(value);
        }
    }

    fn rows(&self) -> BTreeMap<i64, i64> {
        self.0.iter().filter_map(|(id, values)| Some((*id, (*values.last()?)?))).collect()
    }
}

/// Changes `t` at random, and keeps the model.
struct Writer {
    client: Client,
    random: Xoshiro256PlusPlus,
    step: i64,
    model: History,
}

impl Writer {
    fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            random: Xoshiro256PlusPlus::seed_from_u64(1),
            step: 0,
            model: History::default(),
        }
    }

    async fn write(&mut self, statements: usize) {
        for _ in 0..statements {
            self.step += 1;
            let (step, from) = (self.step, self.random.random_range(0..KEYS));
            let to = from + self.random.random_range(0..3_i64);
            let present: Vec<i64> = self.model.rows().range(from..=to).map(|(id, _)| *id).collect();
            let (statement, ids, value) = match self.random.random_range(0..4_u32) {
                0 => (format!("UPDATE t SET n = {step} WHERE id BETWEEN {from} AND {to}"), present, Some(step)),
                1 => (format!("DELETE FROM t WHERE id BETWEEN {from} AND {to}"), present, None),
                _ => {
                    let rows = Vec::from_iter((from..=to).map(|id| format!("({id}, {step})"))).join(", ");
                    (format!("INSERT INTO t VALUES {rows}"), Vec::from_iter(from..=to), Some(step))
                }
            };
            eventually("the write is stored", async || match self.client.sql(&statement).await {
                Err(error) if error.kind() == ErrorKind::UnknownOutcome => None,
                outcome => Some(outcome.unwrap()),
            })
            .await;
            ids.into_iter().for_each(|id| self.model.set(id, value));
        }
    }
}

/// A copy of `t` that is made only from a subscription's events.
struct Replica {
    subscription: Subscription,
    history: History,
    positions: BTreeSet<String>,
    position: String,
}

fn id_and_value(row: &str) -> (i64, Option<i64>) {
    let row = json(row);
    (row["id"].as_i64().unwrap(), row["n"].as_i64())
}

impl Replica {
    /// Reads a snapshot, which must have the model's rows. The model's history begins anew there.
    async fn load(mut subscription: Subscription, model: &mut History) -> Self {
        let columns = subscription.columns().iter().map(|column| (column.name.as_str(), column.is_key));
        assert_eq!(Vec::from_iter(columns), [("id", true), ("n", false)]);
        assert_eq!(next(&mut subscription).await, SubscriptionEvent::Reset);
        let mut history = History::default();
        let position = loop {
            match next(&mut subscription).await {
                SubscriptionEvent::Snapshot { row } => {
                    let (id, value) = id_and_value(&row);
                    assert_eq!(history.0.insert(id, vec![value]), None);
                }
                SubscriptionEvent::Ready { position } => break position,
                other => panic!("{other:?} is no part of a snapshot"),
            }
        };
        *model = History(model.rows().into_iter().map(|(id, value)| (id, vec![Some(value)])).collect());
        assert_eq!(&history, &*model);
        Self { subscription, history, positions: BTreeSet::from([position.clone()]), position }
    }

    /// Reads one change, which must be its row's next in the model, and must have a new position.
    async fn step(&mut self, model: &History) {
        let event = next(&mut self.subscription).await;
        let (id, value) = match &event {
            SubscriptionEvent::Upsert { row, .. } => id_and_value(row),
            SubscriptionEvent::Delete { row, .. } => (id_and_value(row).0, None),
            other => panic!("{other:?} is no change of a row"),
        };
        self.history.set(id, value);
        assert!(model.0[&id].starts_with(&self.history.0[&id]), "{event:?} does not fit {:?}", model.0[&id]);
        self.position = event.position().unwrap().to_owned();
        assert!(self.positions.insert(self.position.clone()), "{event:?} has come twice");
    }

    async fn catch_up(&mut self, model: &History) {
        while self.history != *model {
            self.step(model).await;
        }
    }
}

async fn follows_through_kills(partitions: u32) {
    let (mut node, client) = start("", &format!("{TABLE} WITH (partitions = {partitions})"));
    let mut writer = Writer::new(&client);
    writer.write(20).await;
    let mut replica = Replica::load(client.subscribe("t").await.unwrap(), &mut writer.model).await;
    for round in 0..4 {
        writer.write(25).await;
        replica.step(&writer.model).await;
        if round == 2 {
            // The events that the old subscription has received and not returned must come again.
            replica.subscription = client.subscribe_after("t", &replica.position).await.unwrap();
        }
        node.kill_and_resume();
        writer.write(25).await;
        replica.catch_up(&writer.model).await;
    }
    client.sql("TRUNCATE t").await.unwrap();
    writer.model.rows().into_keys().for_each(|id| writer.model.set(id, None));
    replica.catch_up(&writer.model).await;
}

#[tokio::test]
async fn a_replica_has_each_change_once_through_kills() {
    follows_through_kills(1).await;
}

#[tokio::test]
async fn a_replica_of_several_partitions_has_each_change_once_through_kills() {
    follows_through_kills(5).await;
}

#[tokio::test]
async fn a_replica_has_each_change_once_through_a_leaders_kill_on_three_nodes() {
    let mut cluster = Cluster::found(3, "").await;
    let client = cluster.client();
    client.sql(&format!("{TABLE} WITH (partitions = 3)")).await.unwrap();
    let leader = async || {
        eventually("the partition has a leader", async || client.topic("t").await.unwrap().partitions[0].leader).await
    };
    let mut writer = Writer::new(&client);
    writer.write(20).await;
    // The subscriber is given only the node that is killed first, and must find the others by itself.
    let mut victim = leader().await;
    let subscription = cluster[victim].client().with_timeout(DEADLINE).subscribe("t").await.unwrap();
    let mut replica = Replica::load(subscription, &mut writer.model).await;
    for _ in 0..3 {
        writer.write(20).await;
        replica.step(&writer.model).await;
        cluster[victim].kill();
        writer.write(20).await;
        replica.catch_up(&writer.model).await;
        cluster[victim].resume();
        cluster.healthy().await;
        victim = leader().await;
    }
}

#[tokio::test]
async fn a_position_that_compaction_has_passed_gives_a_new_snapshot() {
    let (node, client) = start("", "SELECT 1");
    node.say("topic create t --config cleanup.policy=compact --config segment.bytes=1024");
    client.sql(TABLE).await.unwrap();
    let mut writer = Writer::new(&client);
    writer.write(10).await;
    let position = Replica::load(client.subscribe("t").await.unwrap(), &mut writer.model).await.position;
    writer.write(100).await;
    node.say("topic alter t --config max.compaction.lag.ms=1 --config delete.retention.ms=1");
    let has_only_rows = || node.say("consume t --meta").lines().count() == writer.model.rows().len();
    eventually("old values and tombstones are gone", async || has_only_rows().then_some(())).await;
    node.say("topic alter t --config min.compaction.lag.ms=3600000 --unset max.compaction.lag.ms");

    let mut replica = Replica::load(client.subscribe_after("t", &position).await.unwrap(), &mut writer.model).await;
    writer.write(10).await;
    replica.catch_up(&writer.model).await;
}

#[tokio::test]
async fn a_view_is_followed_and_wait_returns_once_it_has_caught_up() {
    let view = "CREATE MATERIALIZED VIEW v AS SELECT id % 4 AS id, sum(n) AS n FROM t GROUP BY id % 4";
    let (_node, client) = start("", &format!("{TABLE}; {view}"));
    let (mut writer, mut subscription) = (Writer::new(&client), client.subscribe("v").await.unwrap());
    let mut replica = BTreeMap::new();
    for _ in 0..10 {
        writer.write(8).await;
        let mut sums = BTreeMap::new();
        writer.model.rows().into_iter().for_each(|(id, n)| *sums.entry(id % 4).or_insert(0) += n);
        let sums: BTreeMap<_, _> = sums.into_iter().map(|(id, sum)| (id, Some(sum))).collect();
        client.sql("WAIT v").await.unwrap();
        let rows = client.sql("SELECT * FROM v").await.unwrap().rows().await.unwrap();
        assert_eq!(BTreeMap::from_iter(rows.iter().map(|row| id_and_value(row))), sums);
        while replica != sums {
            match next(&mut subscription).await {
                SubscriptionEvent::Snapshot { row } | SubscriptionEvent::Upsert { row, .. } => {
                    replica.extend([id_and_value(&row)]);
                }
                SubscriptionEvent::Delete { row, .. } => _ = replica.remove(&id_and_value(&row).0),
                _ => {}
            }
        }
    }
}

/// A row of the stream `s`, of about 10 KB.
fn large_row(n: usize) -> String {
    format!(r#"{{"n":{n},"padding":"{}"}}"#, "x".repeat(10_000))
}

async fn produce_large(client: &Client, numbers: std::ops::Range<usize>) {
    let producer = client.producer("s").await.unwrap();
    for n in numbers {
        producer.send(NewRecord::new(large_row(n).as_bytes())).await.unwrap();
    }
    producer.flush().await.unwrap();
}

#[tokio::test]
async fn a_snapshot_that_is_cut_off_begins_again() {
    const COUNT: usize = 2000;
    let (mut node, client) = start("", "CREATE TABLE s (n INT, padding STRING)");
    produce_large(&client, 0..COUNT).await;
    let mut subscription = client.subscribe("s").await.unwrap();
    assert_eq!(next(&mut subscription).await, SubscriptionEvent::Reset);
    assert!(matches!(next(&mut subscription).await, SubscriptionEvent::Snapshot { .. }));
    node.kill_and_resume();
    while matches!(next(&mut subscription).await, SubscriptionEvent::Snapshot { .. }) {}
    // Unless the event that ended that loop was a reset, no snapshot follows it.
    for n in 0..COUNT {
        assert!(next(&mut subscription).await == SubscriptionEvent::Snapshot { row: large_row(n) }, "row {n}");
    }
    assert!(matches!(next(&mut subscription).await, SubscriptionEvent::Ready { .. }));
}

#[tokio::test]
async fn subscribers_that_stop_reading_cost_bounded_memory_and_then_get_everything() {
    const COUNT: usize = 12_000;
    let (node, client) = start("--memory=256MiB", "CREATE TABLE s (n INT, padding STRING)");
    let (http, mut stalled) = (Certs::make(&[]).http(None), Vec::new());
    // Together they are owed over twice the node's memory.
    for _ in 0..5 {
        let subscription = stalled.push_mut(client.subscribe("s").await.unwrap());
        assert_eq!(next(subscription).await, SubscriptionEvent::Reset);
        assert!(matches!(next(subscription).await, SubscriptionEvent::Ready { .. }));
    }
    for from in (0..COUNT).step_by(1000) {
        produce_large(&client, from..from + 1000).await;
        let metrics = http.get(format!("http://{}/metrics", node.address)).send().await.unwrap().text().await.unwrap();
        let reserved = metrics.lines().find_map(|line| line.strip_prefix("logmill_memory_bytes{use=\"queries\"} "));
        assert!(reserved.unwrap().parse::<f64>().unwrap() < 32e6, "{reserved:?} bytes");
        assert!(node.kib("RssAnon") < 256 << 10, "{} KiB", node.kib("RssAnon"));
    }
    // Nor do they hold up the client's other calls.
    assert_eq!(client.sql("SELECT 1 AS n").await.unwrap().rows().await.unwrap(), [r#"{"n":1}"#]);
    for n in 0..COUNT {
        let event = next(&mut stalled[0]).await;
        assert!(matches!(event, SubscriptionEvent::Insert { row, .. } if row == large_row(n)), "row {n}");
    }
}

#[tokio::test]
async fn a_subscription_refuses_bad_input_and_gives_up_on_a_node_that_stays_down() {
    let (mut node, client) = start("", TABLE);
    assert_eq!(client.subscribe("t\" --").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(client.subscribe_after("t", "1-0' --").await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(client.sql("SUBSCRIBE t").await.unwrap().rows().await.unwrap_err().kind(), ErrorKind::Invalid);

    let mut writer = Writer::new(&client);
    let impatient = client.clone().with_timeout(Duration::from_secs(5));
    let mut replica = Replica::load(impatient.subscribe("t").await.unwrap(), &mut writer.model).await;
    node.kill();
    let error = replica.subscription.next().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.message().starts_with("no progress for 5s"), "{error}");
    node.resume();
    writer.write(10).await;
    replica.catch_up(&writer.model).await;

    node.kill_and_resume();
    client.sql("ALTER TABLE t ADD COLUMN more INT").await.unwrap();
    assert_eq!(replica.subscription.next().await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_change_of_rows_whose_answer_is_lost_is_not_sent_again() {
    let (node, client) = start("", &format!("{TABLE}; INSERT INTO t VALUES (1, 0), (2, 0)"));
    let relay = Relay::to(&node.address);
    let total = async || client.sql("SELECT sum(n) AS n FROM t").await.unwrap().rows().await.unwrap().remove(0);
    for (statement, wanted) in [
        ("UPDATE t SET n = n + 1", r#"{"n":2}"#),
        ("DELETE FROM t WHERE id = 1", r#"{"n":1}"#),
        ("TRUNCATE t", r#"{"n":null}"#),
    ] {
        let (relayed, armed) = (Client::new(&relay.address).unwrap(), relay.arm(Moment::After(statement)));
        let running = tokio::spawn(async move { relayed.with_timeout(DEADLINE).sql(statement).await.map(drop) });
        let caught = armed.caught();
        eventually("it has taken effect", async || (total().await == wanted).then_some(())).await;
        drop(caught);
        assert_eq!(running.await.unwrap().unwrap_err().kind(), ErrorKind::UnknownOutcome, "{statement}");
        assert_eq!(total().await, wanted);
    }
}

#[tokio::test]
async fn an_update_outlasts_the_clients_timeout_and_is_stopped_only_by_the_nodes() {
    let (node, _) = start("--query-timeout=8s", &format!("{TABLE}; INSERT INTO t VALUES (1, 0); {DIGITS}"));
    let update = format!("UPDATE t SET n = ({})", slow_query());
    node.refuses(&["sql", &update, "--timeout=4s"], "", "was stopped after 8s");
}

#[tokio::test]
async fn the_command_line_prints_each_row_as_it_comes_also_after_a_kill() {
    let (mut node, _) = start("", &format!("{TABLE}; INSERT INTO t VALUES (1, 10)"));
    for (output, value) in [("json", 10), ("table", 11)] {
        let arguments = ["sql", "SUBSCRIBE t;", "--output", output, "--server", &node.address, "--timeout=2m"];
        let mut command = tokio::process::Command::from(logmill(arguments));
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        // Returns a line's values in lower case, without the position.
        let mut next_line = async || {
            let line = timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap().unwrap();
            let mut values: Vec<String> = match output {
                "json" => json(&line).as_object().unwrap().values().map(|value| value.to_string()).collect(),
                _ => line.trim_matches('|').split('|').map(str::to_lowercase).collect(),
            };
            values.remove(1);
            Vec::from_iter(values.iter().map(|value| value.trim_matches([' ', '"']))).join(" ")
        };
        if output == "table" {
            assert_eq!(next_line().await, "_op id n");
            assert!(next_line().await.starts_with("---"));
        }
        for wanted in ["reset null null", &format!("snapshot 1 {value}"), "ready null null"] {
            assert_eq!(next_line().await, wanted);
        }
        node.kill_and_resume();
        node.run(&["sql", "UPDATE t SET n = n + 1"]);
        assert_eq!(next_line().await, format!("upsert 1 {}", value + 1));
    }
}

#[test]
fn a_story_refuses_to_subscribe() {
    let place = Process::stopped();
    let story = format!("sql {TABLE}\nsql SUBSCRIBE t\n> error: SUBSCRIBE never ends…\n");
    std::fs::write(place.folder.path().join("story.txt"), story).unwrap();
    place.run(&["test", "story.txt"]);
}

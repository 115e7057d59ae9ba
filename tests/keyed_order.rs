//! A keyed table's rows have one order, on which `SELECT`, views and sinks agree.

use std::process::Command;

use serde_json::json;

use crate::support::{Cluster, Process, Server, succeed, until};

fn rows(ids: std::ops::Range<u32>, balance: u32) -> String {
    ids.map(|id| format!("{}\n", json!({ "id": id, "balance": balance }))).collect()
}

const ACCOUNTS: &str = "CREATE TABLE t (id INT PRIMARY KEY, balance INT) WITH (partitions = 4);
    CREATE MATERIALIZED VIEW v AS SELECT balance, count(*) AS n FROM t GROUP BY balance";

fn assert_all_have(node: &Process, balance: u32, count: u32) {
    node.say("job wait v");
    for query in ["SELECT * FROM v", "SELECT balance, count(*) AS n FROM t GROUP BY balance"] {
        assert_eq!(node.objects(&["sql", query]), [json!({ "balance": balance, "n": count })], "{query}");
    }
}

#[test]
fn a_file_of_updates_is_keyed_by_the_primary_key() {
    let node = Process::start();
    node.run(&["sql", ACCOUNTS]);
    let update = |n: u32| format!("{}\n", json!({ "id": n / 5000, "balance": n % 5000 }));
    node.feed(&["produce", "t"], (0..100_000).map(update).collect::<String>());
    assert_all_have(&node, 4999, 20);
    assert_eq!(
        node.objects(&["consume", "t", "--meta", "--max", "1"])[0]["key"].as_str().map(str::is_empty),
        Some(false)
    );
}

#[test]
fn the_later_change_wins_in_a_view_and_in_postgresql_wherever_it_lies() {
    let (database, node) = (Server::postgres(), Process::start());
    node.run(&["sql", ACCOUNTS]);
    for shift in [0, 1] {
        let change = |id: u32| {
            let value = (shift == 0 || id < 20).then(|| json!({ "id": id, "balance": shift }).to_string());
            format!("{}\n", json!({ "partition": (id + shift) % 4, "key": id.to_string(), "value": value }))
        };
        node.feed(&["produce", "t", "--meta"], (0..40).map(change).collect::<String>());
    }
    let secret = format!("CREATE SECRET pg AS '{}'", Server::postgres_url(&database.address));
    node.run(&[
        "sql",
        &format!("{secret}; CREATE SINK s FROM t WITH (connector = 'postgres', url = SECRET pg, table = 'copy')"),
    ]);
    let assert_everywhere = |balance, count| {
        assert_all_have(&node, balance, count);
        node.say("job wait s");
        assert_eq!(database.query("SELECT balance, count(*) FROM copy GROUP BY 1"), [format!("{balance}|{count}")]);
    };
    assert_everywhere(1, 20);
    node.say("topic alter t --partitions 7");
    node.feed(&["produce", "t"], rows(0..30, 2));
    assert_everywhere(2, 30);
    until("the versions have expired", || database.query("TABLE logmill_versions").is_empty());
}

#[tokio::test]
async fn the_later_change_wins_when_a_clock_is_ahead() {
    let preload = succeed(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
    let mut nodes = [0; 3].map(|_| Process::stopped());
    let variables = [("LD_PRELOAD", preload.trim()), ("FAKETIME", "+30"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
    nodes[1].variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let cluster = Cluster::found_from(nodes.into(), "").await;
    cluster.balanced().await;
    cluster[1].run(&["sql", ACCOUNTS]);
    cluster[1].feed(&["produce", "t"], rows(0..300, 1));
    cluster[1].say("topic alter t --partitions 9");
    cluster[1].feed(&["produce", "t"], rows(0..300, 2));
    assert_all_have(&cluster[1], 2, 300);
}

#[test]
fn the_state_of_deleted_keys_expires() {
    let node = Process::start();
    node.run(&["sql", ACCOUNTS]);
    node.feed(&["produce", "t"], rows(0..20_000, 1));
    assert_all_have(&node, 1, 20_000);
    assert!(node.job("v")["state_bytes"].as_u64() > Some(200_000));
    let deletes = (1..20_000).map(|id| format!("{}\n", json!({ "key": id.to_string(), "value": null })));
    node.feed(&["produce", "t", "--meta"], deletes.collect::<String>());
    assert_all_have(&node, 1, 1);
    until("the state has shrunk", || node.job("v")["state_bytes"].as_u64() < Some(5000));
}

//! A disk that fills up, and the space that comes back.

use std::process::Command;

use serde_json::json;

use super::{disk_bytes, start};
use crate::support::{Namespaces, Process, until};

const MIB: u64 = 1 << 20;

/// No codec makes it much smaller.
fn noise(seed: u64, bytes: usize) -> String {
    let digests = (0..bytes / 64).map(|at| logmill_catalog::digest(format!("{seed} {at}").as_bytes()));
    digests.collect()
}

fn on_small_disk(namespaces: &Namespaces, size: &str) -> Process {
    namespaces.nodes(0);
    let mut node = Process::stopped();
    namespaces.set_disk_size(&node.data_dir(), size);
    node.resume();
    node
}

#[test]
fn a_job_that_would_fill_the_disk_is_held_back_while_producers_go_on() {
    let Some(namespaces) = Namespaces::enter() else { return };
    let node = on_small_disk(&namespaces, "700m");
    node.run(&["sql", "CREATE TABLE t (s STRING); CREATE TABLE other (n INT)"]);
    node.feed(&["produce", "t"], (0..200).map(|n| format!("{}\n", json!({ "s": noise(n, 8192) }))).collect::<String>());
    node.run(&["sql", "CREATE MATERIALIZED VIEW v AS SELECT a.s AS a, b.s AS b, c.s AS c FROM t a, t b, t c"]);
    until("the job waits for the disk", || node.job("v")["waiting_on"] == "disk");
    node.feed(&["produce", "other"], "{\"n\":1}");
    let health = node.attempt(&["cluster", "health"], "");
    assert!(health.code == Some(0), "{health:?}");
    node.say("job delete v");
    until("its space is back", || disk_bytes(&node.data_dir(), ".log") < 8 * MIB);
}

#[tokio::test]
async fn a_node_on_a_disk_that_something_else_has_filled_says_so_and_starts_and_can_free_it() {
    let Some(namespaces) = Namespaces::enter() else { return };
    let mut node = on_small_disk(&namespaces, "400m");
    node.feed(&["produce", "t", "--format=lines"], format!("{}\n", "x".repeat(100_000)).repeat(200));
    node.feed(&["produce", "kept", "--format=lines"], "x");
    node.kill();
    let filler = std::fs::File::create(node.data_dir().join("filler")).unwrap();
    assert!(!Command::new("head").args(["-c", "400M", "/dev/zero"]).stdout(filler).status().unwrap().success());
    node.resume();

    until("it knows", || node.attempt(&["cluster", "health"], "").stdout.contains("nearly full disk"));
    let advice = node.attempt(&["cluster", "health"], "").stderr;
    assert!(advice.contains("add space") && !advice.contains("start the nodes"), "{advice}");
    let probe = async || super::get(&node, "readyz").await.status();
    assert_eq!(probe().await, 503);
    node.say("topic delete t");
    until("the topic's files are gone", || disk_bytes(&node.data_dir(), ".log") < MIB);
    std::fs::remove_file(node.data_dir().join("filler")).unwrap();
    node.say("cluster health --wait");
    assert_eq!((probe().await.as_u16(), &*node.run(&["consume", "kept"])), (200, "x\n"));
}

#[test]
fn the_log_shrinks_after_a_burst_and_a_deleted_job_frees_its_state() {
    let node = start("--shards=2 --memory=256MiB");
    let view = "CREATE MATERIALIZED VIEW v AS SELECT t.k, t.s FROM t JOIN u ON t.k = u.k";
    node.run(&["sql", &format!("CREATE TABLE t (k INT, s STRING); CREATE TABLE u (k INT); {view}")]);
    let row = |k: u64| format!("{}\n", json!({ "k": k, "s": noise(k % 10, 100_000) }));
    let rows: Vec<_> = (0..10).map(row).collect();
    let rows = (0..600).map(|k| rows[k % 10].replacen(&format!("\"k\":{}", k % 10), &format!("\"k\":{k}"), 1));
    node.feed(&["produce", "t"], rows.collect::<String>());
    node.say("job wait v");
    let log = || disk_bytes(&node.data_dir().join("wal"), "");
    assert!(log() > 100 * MIB, "{}", log());
    until("the log has shrunk", || log() < 40 * MIB);

    assert!(disk_bytes(&node.data_dir(), ".sst") > 20 * MIB);
    node.say("job delete v");
    until("the state is gone", || disk_bytes(&node.data_dir(), ".sst") < MIB);
}

//! A node that has once run with its clock a year ahead.

use std::process::Command;

use logmill_types::time::{Clock, SystemClock};
use serde_json::json;

use super::start;
use crate::kafka::raw::Kafka;
use crate::support::{Process, succeed, until};

const DAY: i64 = 86_400_000;

fn restart_with_clock(node: &mut Process, shift: Option<&str>) {
    let preload = succeed(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
    let variables =
        shift.map(|shift| [("LD_PRELOAD", preload.trim()), ("FAKETIME", shift), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    node.variables = variables.into_iter().flatten().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    node.kill_and_resume();
}

#[tokio::test]
async fn a_clock_that_was_once_a_year_ahead_deletes_nothing_and_leaves_time_running() {
    let mut node = start("--shards=1");
    node.say("topic create week --config retention.ms=604800000");
    node.say("topic create brief --config retention.ms=1000");
    node.run(&[
        "sql",
        "CREATE TABLE keyed (id INT, n INT, PRIMARY KEY (id)); CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM keyed;
        CREATE TABLE e (at TIMESTAMP, stored TIMESTAMP METADATA FROM 'stored_at', WATERMARK FOR at AS at);
        CREATE MATERIALIZED VIEW v AS SELECT window_start, count(*) n FROM TUMBLE(e, at, INTERVAL '1' HOUR) GROUP BY window_start, window_end",
    ]);
    node.feed(&["produce", "week"], "{}");

    restart_with_clock(&mut node, Some("+365d"));
    assert!(node.attempt(&["cluster", "health"], "").stderr.contains("jumped forward"));
    node.feed(&["produce", "brief"], "{}");
    node.run(&["sql", "INSERT INTO keyed VALUES (1, 10)"]);
    node.say("job wait total");

    restart_with_clock(&mut node, None);
    node.feed(&["produce", "brief"], "{}");
    until("retention acts", || node.values("brief").is_empty());
    assert_eq!(node.values("week").len(), 1);

    node.run(&["sql", "INSERT INTO keyed VALUES (1, 20)"]);
    node.say("job wait total");
    for table in ["keyed", "total"] {
        assert_eq!(node.objects(&["sql", &format!("SELECT n FROM {table}")]), [json!({ "n": 20 })]);
    }

    node.feed(&["produce", "e"], json!({ "at": SystemClock.now() + 100 * DAY }).to_string());
    node.say("job wait v");
    assert_eq!(node.job("v")["records"]["rejected"], 1);
    let is_now = "SELECT stored BETWEEN now() - INTERVAL '1' HOUR AND now() + INTERVAL '1' HOUR AS yes FROM e";
    assert_eq!(node.objects(&["sql", is_now]), [json!({ "yes": true })]);

    let kafka = Kafka::at(&node);
    let epoch = kafka.init(Some("dies"), 2000, None).await.unwrap();
    kafka.write("dies", epoch, "week", "{}", 0).await.unwrap();
    node.feed(&["produce", "week"], "{}");
    until("the transaction has timed out", || node.values("week").len() == 2);
}

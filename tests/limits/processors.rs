//! The limits on a processor's settings, keys, metrics and log.

use serde_json::json;

use crate::support::{Process, json, scripted_module};

/// For a partition's first record it logs 100 lines and counts 64 metrics. For any other it counts a 65th.
const TALKER: &str = r#"(module
    (import "logmill_v1" "next" (func $next (param i32 i32) (result i32)))
    (import "logmill_v1" "describe" (func $describe (param i32 i32)))
    (import "logmill_v1" "admit" (func $admit (param i32 i32 i64 i64) (result i32)))
    (import "logmill_v1" "log" (func $log (param i32 i32 i32)))
    (import "logmill_v1" "count" (func $count (param i32 i32 i64)))
    (memory (export "memory") 1)
    (data (i32.const 0) "{\"inputs\":[{\"name\":\"in\"}]}")
    (data (i32.const 32) "chatter")
    (func $record (local $n i32)
        (drop (call $admit (i32.const 0) (i32.const -1) (i64.const 0) (i64.const 0)))
        (if (i32.load (i32.const 1036)) (then (call $count (i32.const 32) (i32.const 7) (i64.const 1)) return))
        (memory.fill (i32.const 64) (i32.const 97) (i32.const 64))
        (loop $again
            (local.set $n (i32.add (local.get $n) (i32.const 1)))
            (call $log (i32.const 2) (i32.const 32) (i32.const 7))
            (if (i32.le_u (local.get $n) (i32.const 64))
                (then (call $count (i32.const 64) (local.get $n) (i64.const 1))))
            (br_if $again (i32.lt_u (local.get $n) (i32.const 100)))))
    (func (export "logmill_process")
        (loop $events
            (if (i32.lt_s (call $next (i32.const 1024) (i32.const 4096)) (i32.const 0)) (then return))
            (if (i32.eq (i32.load (i32.const 1024)) (i32.const 1))
                (then (call $describe (i32.const 0) (i32.const 26)))
                (else (call $record)))
            (br $events))))"#;

fn create(module: &str, flags: &str) -> String {
    format!("job create f --wasm {module} --from-topic orders --to-topic out {flags}")
}

/// Waits for the job, and gives the reason for each record that it has rejected.
fn reasons(node: &Process) -> Vec<serde_json::Value> {
    node.say("job wait f");
    node.say("consume f.rejected --meta").lines().map(|line| json(line)["headers"]["logmill.reason"].take()).collect()
}

#[test]
fn a_budget_or_a_configuration_past_its_limit_is_refused_and_a_long_key_is_rejected() {
    let node = Process::start();
    node.say("topic create orders --partitions 1");
    let config = format!("--config list_name={}", "x".repeat(64 << 10));
    for (flags, wanted) in [
        ("--with cpu_budget=9ms", "from 10ms to 10s"),
        ("--with cpu_budget=10001ms", "from 10ms to 10s"),
        ("--with memory_budget=2047KiB", "from 2 MiB to 1 GiB"),
        ("--with memory_budget=1025MiB", "from 2 MiB to 1 GiB"),
        (config.as_str(), "its configuration is over 64 KiB"),
    ] {
        node.refuses(&Vec::from_iter(create(scripted_module(), flags).split_whitespace()), "", wanted);
    }
    node.say(&create(scripted_module(), "--with cpu_budget=10s"));
    let order = |bytes: usize| format!("{}\n", json!({ "k": "k".repeat(bytes), "id": bytes }));
    node.feed(&["produce", "orders"], order((16 << 10) + 1) + &order(16 << 10));
    assert_eq!(reasons(&node), ["a key is over 16 KiB"]);
    assert_eq!(node.values("out")[0]["id"], 16 << 10);
}

/// The lines of one record all count in the same second, however slow the machine is.
#[test]
fn a_metric_too_many_rejects_its_record_and_lines_too_many_are_not_logged() {
    let node = Process::start();
    std::fs::write(node.folder.path().join("talker.wasm"), wat::parse_str(TALKER).unwrap()).unwrap();
    node.say("topic create orders --partitions 1");
    node.say(&create("talker.wasm", "--with cpu_budget=10s"));
    node.feed(&["produce", "orders"], "{}\n{}\n");
    assert_eq!(reasons(&node), ["it has more than 64 metrics"]);
    assert_eq!(node.job("f")["metrics"].as_object().unwrap().len(), 64);
    assert_eq!(node.log().matches("chatter").count(), 10);
}

//! Modules that misbehave, or are none.

use serde_json::json;

use super::{create, numbers, order, state};
use crate::support::{Process, json, scripted_module, until};

const FAULTS: [(&str, &str); 7] = [
    ("loop", "it used up its cpu_budget of 200ms"),
    ("allocate", "it needs more than its memory_budget of 16"),
    ("recurse", "it "),
    ("panic", "it panicked at"),
    ("fail", "as it was told"),
    ("flood", "all that it wrote is over 32"),
    ("overstep", "only a record of a broadcast input"),
];

#[test]
fn a_record_that_traps_loops_or_spends_its_budget_leaves_nothing_and_the_rest_go_on() {
    let node = Process::start();
    create(&node, 2, "--with cpu_budget=200ms --with memory_budget=16MiB");
    node.run(&[
        "sql",
        "CREATE TABLE orders (id INT); CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n FROM orders",
    ]);
    let each = |id, then| json!({ "k": "a", "id": id, "keep": then, "alarm": 1, "then": then });
    let twice = FAULTS.iter().chain(&FAULTS).flat_map(|(then, _)| [*then, "good"]);
    order(&node, (0..).zip(twice).map(|(id, then)| each(id, then)));
    // More in all than an instance may hold.
    order(&node, (100..140).map(|id| json!({ "k": "b", "id": id, "then": if id == 100 { "log" } else { "leak" } })));
    node.feed(&["produce", "orders", "--format", "lines"], "{\"k\":1}\n");
    node.say("job wait f");
    node.say("job wait seen");

    assert_eq!(numbers(&node.values("out"), "id"), Vec::from_iter((1..28).step_by(2).chain(100..140)));
    let kept = state(&node, "f", "a");
    assert_eq!((&kept["total"][0], &kept["list"]), (&json!(14), &json!(vec!["good"; 14])));
    let rejected: Vec<_> = node.say("consume f.rejected --meta").lines().map(json).collect();
    for (then, reason) in FAULTS {
        let own = rejected.iter().filter(|it| json(it["value"].as_str().unwrap())["then"] == then);
        let reasons: Vec<_> = own.map(|it| it["headers"]["logmill.reason"].as_str().unwrap()).collect();
        assert!(reasons.len() == 2 && reasons.iter().all(|it| it.contains(reason)), "{then}: {reasons:?}");
    }
    let job = node.job("f");
    assert_eq!([69, 54, 15], ["read", "processed", "rejected"].map(|count| job["records"][count].as_i64().unwrap()));
    assert_eq!((&job["metrics"]["orders"], node.values("seen").pop()), (&json!(54), Some(json!({ "n": 69 }))));
    assert!(node.log().contains("one line\\nor two"));
}

#[test]
fn with_on_error_fail_the_job_stops_at_the_record_until_it_is_skipped() {
    let node = Process::start();
    create(&node, 1, "--with on_error=fail");
    order(&node, ["", "loop", ""].into_iter().zip(0..).map(|(then, id)| json!({ "k": "a", "id": id, "then": then })));
    node.refuses(&["job", "wait", "f"], "", "orders/0/1: it used up its cpu_budget");
    until("the first result is delivered", || !node.values("out").is_empty());
    assert_eq!(numbers(&node.values("out"), "id"), [0]);
    node.say("job resume f --skip");
    node.say("job wait f");
    assert_eq!((numbers(&node.values("out"), "n"), numbers(&node.values("f.rejected"), "id")), (vec![1, 2], vec![1]));
}

#[test]
fn a_file_that_is_no_processor_is_refused_by_name_and_leaves_nothing() {
    let (node, good) = (Process::start(), std::fs::read(scripted_module()).unwrap());
    node.say("topic create orders");
    let module = |body: &str| wat::parse_str(format!("(module {body})")).unwrap();
    let processor =
        |body: &str| module(&format!(r#"{body} (memory (export "memory") 1) (export "logmill_process" (func $f))"#));
    let next = r#"(import "logmill_v1" "next" (func $next (param i32 i32) (result i32)))"#;
    let files = [
        (Vec::new(), "is not a Wasm module"),
        (b"(module)".to_vec(), "is not a Wasm module"),
        (good[..good.len() / 2].to_vec(), "is not a valid Wasm module"),
        (vec![0; 9 << 20], "is over 8"),
        (module(""), "does not export `logmill_process`"),
        (processor(r#"(import "wasi_snapshot_preview1" "path_open" (func $f))"#), "no files, and no network"),
        (processor(r#"(import "logmill_v2" "next" (func $f))"#), "upgrade the nodes"),
        (processor(r#"(import "logmill_v1" "socket" (func $f))"#), "unknown import"),
        (processor("(func $f)"), "it took no event"),
        (processor("(func $f (loop br 0)) (start $f)"), "cpu_budget"),
        (
            processor(&format!("{next} (func $f (drop (call $next (i32.const -8) (i32.const 999))))")),
            "outside its memory",
        ),
        (module(r#"(memory (export "memory") 9999) (func (export "logmill_process"))"#), "memory_budget"),
    ];
    let create = ["job", "create", "f", "--wasm", "odd.wasm", "--from-topic", "orders", "--to-topic", "out"];
    for (bytes, reason) in files {
        std::fs::write(node.folder.path().join("odd.wasm"), bytes).unwrap();
        node.refuses(&create, "", reason);
        node.refuses(&create, "", "odd.wasm");
    }
    std::fs::write(node.folder.path().join("odd.wasm"), good).unwrap();
    for (flags, reason) in [
        ("--config verison=2", "no setting `verison`"),
        ("--config version=two", "setting `version` cannot be read"),
        ("--config broadcast=true", "one --from-topic for each of: orders, settings"),
        ("--with cpu_budget=1h", "from 10ms to 10s"),
        ("--side-output aside=orders", "would come back to its input"),
    ] {
        node.refuses(&[&create[..], &flags.split(' ').collect::<Vec<_>>()].concat(), "", reason);
    }
    assert_eq!((node.objects(&["job", "list"]).len(), node.objects(&["topic", "list"]).len()), (0, 1));
}

#[test]
fn sql_calls_a_scalar_function_and_a_row_that_fails_it_is_rejected_alone() {
    let mut node = Process::start();
    let declare = |signature: &str| format!("CREATE FUNCTION {signature} USING FILE '{}'", scripted_module());
    node.run(&["sql", &declare("Shout(how STRING) RETURNS STRING LANGUAGE WASM AS misbehave")]);
    node.run(&["sql", &declare("shifted(t ARRAY<TIMESTAMP>, s BIGINT) RETURNS ARRAY<TIMESTAMP> LANGUAGE WASM")]);
    node.refuses(&["sql", &declare("other() RETURNS INT LANGUAGE WASM")], "", "it has: misbehave, shifted");
    node.refuses(&["sql", &declare("upper(s STRING) RETURNS INT LANGUAGE WASM")], "", "a built-in function");
    let shifted = "SELECT shifted([TIMESTAMP '2025-01-01 00:00:00'], 90) AS t, shout(NULL) AS nothing";
    assert_eq!(node.objects(&["sql", shifted]), [json!({ "t": ["2025-01-01T00:01:30Z"], "nothing": null })]);
    node.refuses(&["sql", "SELECT shout('panic')"], "", "function `Shout`: it panicked");

    let view = "CREATE MATERIALIZED VIEW loud AS SELECT SHOUT(how) AS how, count(*) AS n FROM words GROUP BY 1";
    node.run(&["sql", &format!("CREATE TABLE words (how STRING); {view}")]);
    node.kill_and_resume();
    let words = ["a", "loop", "b", "allocate", "panic", "a"].map(|how| format!("{}\n", json!({ "how": how })));
    node.feed(&["produce", "words"], words.concat());
    node.say("job wait loud");
    let rows = node.objects(&["sql", "SELECT * FROM loud ORDER BY how"]);
    assert_eq!(rows, [json!({ "how": "A", "n": 2 }), json!({ "how": "B", "n": 1 })]);
    assert_eq!(node.values("loud.rejected").len(), 3);
    node.say("job verify loud");
    node.refuses(&["sql", "DROP FUNCTION shout"], "", "job `loud` calls it");
    node.run(&["sql", "DROP VIEW loud; DROP FUNCTION shout"]);
    assert_eq!(node.objects(&["sql", "SHOW FUNCTIONS"]).len(), 1);
}

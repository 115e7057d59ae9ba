//! The analytics that people already have: TPC-H and TPC-DS as views beside DuckDB, and a dbt project.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Process, json, repository, succeed};

fn program(name: &str, node: &Process) -> Command {
    node.say("topic list");
    let mut command = Command::new(repository("tools/scripts/kafka-clients"));
    command.args(["run", name, &node.pg_address]);
    command
}

/// `LOGMILL_TPC_SCALE` takes the place of `scale`, and `LOGMILL_TPC_BINARY` names an optimised build to serve with.
fn match_duckdb(suite: &str, scale: &str, queries: u64) {
    let mut node = Process::stopped();
    node.program = std::env::var_os("LOGMILL_TPC_BINARY").map(Into::into);
    node.resume();
    let mut child = program("tpc", &node).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut answers) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut ask = |command: &str| -> Value {
        writeln!(input, "{command}").unwrap();
        json(&answers.next().expect("the program has failed").unwrap())
    };
    let check = |verdict: Value| {
        eprintln!("{verdict}");
        assert_eq!((&verdict["wrong"], &verdict["right"]), (&json("{}"), &queries.into()));
        assert!(verdict["with_rows"].as_u64() > Some(queries / 2), "most results are empty");
    };
    ask(&format!("load {suite} {}", std::env::var("LOGMILL_TPC_SCALE").unwrap_or(scale.to_owned())));
    assert_eq!(ask("create"), json("{}"));
    check(ask("check"));
    assert!(ask("change 0.1").as_u64() > Some(0));
    // The views are still working on those changes.
    node.kill_and_resume();
    node.say("topic list");
    ask("change 0.05");
    check(ask("check"));
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn tpc_h_matches_duckdb_through_updates_deletes_and_a_kill() {
    match_duckdb("tpch", "0.004", 22);
}

#[ignore = "it belongs to the second tier"]
#[test]
fn tpc_ds_matches_duckdb_through_updates_deletes_and_a_kill() {
    match_duckdb("tpcds", "0.01", 99);
}

#[test]
fn dbt_builds_and_tests_a_project() {
    let node = Process::start();
    let dbt = |arguments: &str| {
        let mut command = program("dbt", &node);
        command.args(arguments.split(' ')).env("DBT_TARGET_PATH", node.folder.path().join("target"));
        succeed(command.env("DBT_LOG_PATH", node.folder.path().join("logs")))
    };
    let totals = || node.run(&["sql", "WAIT totals; SELECT * FROM totals ORDER BY region", "--output", "json"]);
    node.run(&["sql", "CREATE TABLE orders (id INT PRIMARY KEY, country STRING, cents INT)"]);
    node.run(&["sql", "INSERT INTO orders VALUES (1, 'no', 250), (2, 'it', 100), (3, 'se', 50), (4, 'se', -1)"]);
    assert!(dbt("build").contains("PASS=11 WARN=0 ERROR=0"));
    assert_eq!(totals(), "{\"region\":\"north\",\"cents\":300}\n{\"region\":\"south\",\"cents\":100}\n");

    // A materialized view follows its input, and a table changes only when it is built again.
    node.run(&["sql", "UPDATE orders SET cents = 900 WHERE id = 2"]);
    assert!(totals().contains("900"));
    let best = || node.objects(&["sql", "SELECT region FROM best_region"]).remove(0)["region"].clone();
    assert_eq!(best(), "north");
    for (arguments, passes) in
        [("run -s totals best_region", 2), ("build --full-refresh", 11), ("build --exclude countries", 8)]
    {
        assert!(dbt(arguments).contains(&format!("PASS={passes} WARN=0 ERROR=0")));
        assert_eq!(best(), "south");
    }
    let names = node.objects(&["topic", "list"]).into_iter().map(|topic| topic["name"].as_str().unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(names),
        ["best_region", "countries", "orders", "totals", "totals.late", "totals.rejected"]
    );

    dbt("docs generate");
    let catalog = json(&std::fs::read_to_string(node.folder.path().join("target/catalog.json")).unwrap());
    let view = &catalog["nodes"]["model.shop.paid"];
    assert_eq!([&view["metadata"]["type"], &view["columns"]["cents"]["comment"]], ["VIEW", "The buyer's price"]);

    // A test that should fail does.
    node.run(&["sql", "INSERT INTO orders VALUES (5, 'xx', 1)"]);
    let mut command = program("dbt", &node);
    command
        .arg("test")
        .env("DBT_TARGET_PATH", node.folder.path().join("target"))
        .env("DBT_LOG_PATH", node.folder.path());
    assert!(String::from_utf8_lossy(&command.output().unwrap().stdout).contains("PASS=6 WARN=0 ERROR=1"));
}

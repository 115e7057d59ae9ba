//! `logmill apply` makes a node match files of SQL, and `job show` says where a job's work goes.

use crate::support::{Process, json};

/// The views come before what they read.
const VIEWS: &str = "
    CREATE MATERIALIZED VIEW best AS SELECT max(total) AS most FROM totals;
    CREATE MATERIALIZED VIEW totals AS SELECT region, sum(amount) AS total, count(*) AS n FROM paid GROUP BY region;
    CREATE VIEW paid AS SELECT region, amount FROM orders WHERE amount > 0;
    COMMENT ON VIEW paid IS 'Without refunds';";

const TABLES: &str = "
    CREATE INDEX ON orders (region);
    CREATE TABLE orders (id INT PRIMARY KEY, region STRING, amount INT) WITH (\"retention.ms\" = 86400000);";

/// Returns the exit code, and each step that changes something.
fn apply(node: &Process, [views, tables]: [&str; 2], flags: &str) -> (i32, Vec<String>) {
    for (file, text) in [("views.sql", views), ("tables.sql", tables)] {
        std::fs::write(node.folder.path().join(file), text).unwrap();
    }
    let arguments = format!("apply views.sql tables.sql --output json {flags}");
    let ran = node.attempt(&Vec::from_iter(arguments.split_whitespace()), "");
    let steps = ran.stdout.lines().map(json).filter(|step| step["action"] != "unchanged");
    let steps = steps.map(|step| format!("{} {}", step["action"].as_str().unwrap(), step["name"].as_str().unwrap()));
    (ran.code.unwrap(), if ran.code == Some(1) { vec![ran.stderr] } else { steps.collect() })
}

#[track_caller]
fn assert_steps(found: (i32, Vec<String>), code: i32, steps: &str) {
    assert_eq!((found.0, found.1.join(", ")), (code, steps.to_owned()));
}

fn best(node: &Process) -> serde_json::Value {
    node.objects(&["sql", "WAIT best; SELECT * FROM best"]).remove(0)["most"].clone()
}

#[test]
fn a_plan_follows_dependencies_and_changes_only_what_differs() {
    let node = Process::start();
    let all = "create orders, create paid, create totals, create best, alter paid, create orders_region_idx";
    assert_steps(apply(&node, [VIEWS, TABLES], "--dry-run"), 3, all);
    assert_eq!(node.objects(&["sql", "SHOW TABLES"]), [] as [serde_json::Value; 0]);
    assert_steps(apply(&node, [VIEWS, TABLES], ""), 0, all);
    node.run(&["sql", "INSERT INTO orders VALUES (1, 'n', 5), (2, 'n', 7), (3, 's', -20)"]);
    assert_eq!(best(&node), 12);

    let respelled =
        VIEWS.replace("SELECT", "select\n -- the columns\n").replace("CREATE VIEW", "CREATE OR REPLACE VIEW");
    assert_steps(apply(&node, [&respelled, TABLES], "--dry-run --prune"), 0, "");
    let shown = node.run(&[
        "sql",
        "SHOW CREATE VIEW best; SHOW CREATE VIEW totals; SHOW CREATE VIEW paid; SHOW CREATE TABLE orders",
    ]);
    assert_steps(apply(&node, [&shown, ""], "--dry-run --prune"), 0, "");

    let views = VIEWS.replace("amount > 0", "amount > 5").replace("best AS", "best WITH (on_error = 'fail') AS");
    let tables = TABLES.replace("amount INT", "amount INT, note STRING").replace("86400000", "1000000000");
    assert_steps(apply(&node, [&views, &tables], ""), 0, "alter orders, replace paid, rebuild totals, keep state best");
    assert_steps(apply(&node, [&views, &tables], "--dry-run"), 0, "");
    assert_eq!(best(&node), 7);

    // Nothing is changed if any statement is refused, and nothing is dropped without --prune.
    let (code, error) =
        apply(&node, ["CREATE VIEW extra AS SELECT 1 AS n", &tables.replace("amount INT", "amount DATE")], "");
    assert!(
        code == 1 && error[0].contains("tables.sql, line 3: table `orders`: a table can only gain columns"),
        "{error:?}"
    );
    let tables = "CREATE TABLE orders (id INT PRIMARY KEY, region STRING, amount INT, note STRING);
        CREATE INDEX orders_region_idx ON orders (note)";
    let views = views.replace("COMMENT ON VIEW paid IS 'Without refunds';", "");
    assert_steps(apply(&node, [&views, tables], ""), 0, "replace orders_region_idx");
    assert_steps(apply(&node, [&views, tables], "--prune"), 0, "alter paid, alter orders");
    let shown = node.run(&["sql", "SHOW CREATE TABLE orders; SHOW CREATE VIEW paid"]);
    assert!(!shown.contains("retention") && !shown.contains("refunds") && shown.contains("orders (note)"), "{shown}");
    assert_steps(apply(&node, ["", tables], ""), 0, "");
    assert_steps(apply(&node, ["", tables], "--prune"), 0, "drop best, drop totals, drop paid");
    assert_eq!(node.objects(&["sql", "SHOW TABLES"]), [json(r#"{"name":"orders","kind":"table","topic":"orders"}"#)]);
}

#[test]
fn a_run_that_is_interrupted_is_completed_by_the_next() {
    let mut node = Process::start();
    apply(&node, [VIEWS, TABLES], "");
    node.run(&["sql", "INSERT INTO orders SELECT n, 'r' || n % 2, n FROM generate_series(1, 20000) AS t(n)"]);
    let views = VIEWS.replace("amount > 0", "amount > 19990").replace("max(total)", "min(total)");
    std::fs::write(node.folder.path().join("views.sql"), &views).unwrap();
    let mut first = node.spawn(&["apply", "views.sql", "tables.sql"]);
    crate::support::until("the first step is done", || node.run(&["sql", "SHOW CREATE VIEW paid"]).contains("19990"));
    let _ = (first.kill(), first.wait());
    node.kill_and_resume();
    assert_eq!(apply(&node, [&views, TABLES], "").0, 0);
    assert_steps(apply(&node, [&views, TABLES], "--dry-run --prune"), 0, "");
    assert_eq!(best(&node), 19991 + 19993 + 19995 + 19997 + 19999);
}

#[test]
fn a_report_has_the_rows_and_the_state_of_each_operator() {
    let node = Process::start();
    node.run(&[
        "sql",
        "CREATE TABLE t (k INT, n INT); INSERT INTO t SELECT n, n % 4 FROM generate_series(1, 60000) AS g(n)",
    ]);
    let query = "SELECT n, count(*) AS keys FROM (SELECT k, max(n) AS n FROM t WHERE n > 0 GROUP BY k) GROUP BY n";
    node.run(&["sql", &format!("CREATE MATERIALIZED VIEW v AS {query}; WAIT v")]);
    let job = node.job("v");
    let figure = |name: &str, field: &str| {
        let found = job["operators"].as_array().unwrap().iter().find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("{name}: {job}"))[field].as_u64().unwrap()
    };
    assert_eq!([figure("read t", "rows"), figure("aggregate by (k)", "rows")], [45_000; 2]);
    assert!(figure("aggregate by (k)", "cpu_micros") > 0 && job["read_rate"].as_u64() > Some(0), "{job}");
    let (large, small) = (figure("aggregate by (k)", "state_bytes"), figure("aggregate by (n)", "state_bytes"));
    assert!(
        (1..1000).contains(&small) && (large + small).abs_diff(job["state_bytes"].as_u64().unwrap()) < 100,
        "{job}"
    );
    assert_eq!(node.objects(&["sql", "EXPLAIN ANALYZE v"])[0]["rows"], "45000");

    node.run(&["job", "pause", "v"]);
    node.run(&["sql", "INSERT INTO t VALUES (0, 0)"]);
    assert_eq!(node.job("v")["catch_up_seconds"], serde_json::Value::Null);
}

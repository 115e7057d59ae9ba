//! A sink that is replaced, or dropped and created again, delivers no row twice unasked.

use super::files::{duckdb, sink};
use super::postgres::create_sink;
use crate::support::{Process, Server};

#[test]
fn a_replaced_sink_keeps_its_position_and_carries_a_new_column() {
    let (database, node) = (Server::postgres(), Process::start());
    let root = node.folder.path().join("out").display().to_string();
    let sinks = [
        "CREATE SINK s FROM t WITH (connector = 'postgres', url = SECRET pg, table = 'copy')".to_owned(),
        sink("f", "t", &root, "format = 'json'"),
    ];
    let run = |statements: &str| {
        node.run(&["sql", statements]);
        ["s", "f"].iter().for_each(|sink| drop(node.run(&["job", "wait", sink])));
    };
    let secret = format!("CREATE SECRET pg AS '{}'", Server::postgres_url(&database.address));
    run(&format!("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2); {secret}; {}", sinks.join(";")));
    let replacing = sinks.join(";").replace("CREATE", "CREATE OR REPLACE");
    node.run(&["sql", "ALTER TABLE t ADD COLUMN b INT"]);
    node.refuses(&["sql", &replacing], "", "no column `b`");
    database.query("ALTER TABLE copy ADD COLUMN b int");
    run(&format!("{replacing}; INSERT INTO t VALUES (3, 30)"));
    assert_eq!(database.query("TABLE copy ORDER BY a"), ["1|", "2|", "3|30"]);
    let counted = format!("SELECT count(*), sum(a), sum(b) FROM read_json('{root}/*.json', union_by_name = true)");
    assert_eq!(duckdb(&counted), [serde_json::json!([3, 6, 30])]);

    node.run(&["sql", "DROP SINK s; DROP SINK f"]);
    sinks.iter().for_each(|sink| node.refuses(&["sql", sink], "", "could be delivered twice"));
    run(&format!("{}; INSERT INTO t VALUES (4, 40)", sinks.join(";").replace("WITH (", "WITH (start = 'latest', ")));
    assert_eq!(database.query("SELECT a FROM copy ORDER BY a"), ["1", "2", "3", "4"]);
    assert_eq!(duckdb(&counted), [serde_json::json!([4, 10, 70])]);
}

#[test]
fn postgresql_follows_a_rebuild_of_closed_windows_and_no_stale_row_outlasts_a_new_view() {
    let (database, node) = (Server::postgres(), Process::start());
    let view = |filter: &str| {
        let windows = "TUMBLE(t, at, INTERVAL '1' DAY)";
        format!(
            "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT window_start, sum(n) AS n FROM {windows} WHERE {filter} GROUP BY 1"
        )
    };
    let rows = "(1, '2024-01-01'), (2, '2024-01-02'), (4, '2024-01-02'), (8, '2024-01-03'), (0, '2024-01-09')";
    node.run(&[
        "sql",
        &format!("CREATE TABLE t (n INT, at TIMESTAMP, WATERMARK FOR at AS at); INSERT INTO t VALUES {rows}"),
    ]);
    node.run(&["sql", &view("true")]);
    create_sink(&node, &database.address, "copy", "v");
    let assert_delivered = |expected: &[&str]| {
        node.say("job wait copy");
        assert_eq!(database.query("SELECT n FROM copy ORDER BY window_start"), expected);
    };
    assert_delivered(&["1", "6", "8"]);
    node.run(&["sql", &view("n > 2")]);
    assert_delivered(&["4", "8"]);

    node.run(&["sql", &format!("DROP MATERIALIZED VIEW v CASCADE; {}", view("n > 4"))]);
    let sink =
        "CREATE SINK copy FROM v WITH (connector = 'postgres', url = SECRET pg, table = 'copy', start = 'earliest')";
    node.refuses(&["sql", sink], "", "empty the table first");
    database.query("TRUNCATE copy");
    node.run(&["sql", sink]);
    assert_delivered(&["8"]);
}

//! The limits on what a statement creates or writes.

use crate::support::Process;

fn listed(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

/// Each `WITH` table reads the one before it twice.
fn doubled(first: &str, times: usize) -> String {
    let tables = listed(times, |at| format!("w{} AS (SELECT * FROM w{at} UNION ALL SELECT * FROM w{at})", at + 1));
    format!("WITH w0 AS ({first}), {tables} SELECT * FROM w{times}")
}

#[test]
fn a_table_a_job_a_sink_or_a_secret_past_a_limit_is_refused() {
    let node = Process::start();
    let columns = |count| listed(count, |at| format!("c{at} INT"));
    let nested = |depth: usize| format!("CREATE TABLE deep (a {}INT{})", "ARRAY<".repeat(depth), " >".repeat(depth));
    let named = |bytes: usize| format!("CREATE MATERIALIZED VIEW {} AS SELECT n FROM t", "v".repeat(bytes));
    let secret = |bytes: usize| format!("CREATE SECRET s AS '{}'", "x".repeat(bytes));
    let sink = format!("CREATE SINK hook FROM t WITH (connector = 'http', url = 'http://{}/'", node.address);
    node.feed(&["sql"], format!("CREATE TABLE t (n INT); CREATE TABLE wide ({})", columns(1000)));
    for (statement, wanted) in [
        (format!("CREATE TABLE wider ({})", columns(1001)), "at most 1000 columns"),
        ("ALTER TABLE wide ADD COLUMN more INT".to_owned(), "at most 1000 columns"),
        (format!("CREATE TABLE wider (a ROW<{}>)", columns(1001)), "a ROW has up to 1000 fields"),
        (nested(17), "nested at most 16 deep"),
        (named(241), "up to 240"),
        (secret((64 << 10) + 1), "over 64 KiB"),
        (format!("{sink}, concurrency = 257)"), "from 1 to 256"),
    ] {
        node.refuses(&["sql"], &statement, wanted);
    }
    node.feed(&["sql"], [nested(16), named(240), secret(64 << 10)].join("; "));
    node.run(&["sql", "CREATE MATERIALIZED VIEW v AS SELECT n, count(*) AS c FROM t GROUP BY n"]);
    node.refuses(&["job", "rescale", "v", "--parallelism", "1025"], "", "from 1 to 1024");
}

#[test]
fn a_query_with_too_many_tables_operators_or_parts_is_refused() {
    let node = Process::start();
    node.run(&["sql", "CREATE TABLE t (n INT)"]);
    let view = |query: String| format!("CREATE MATERIALIZED VIEW v AS {query}");
    for (statement, wanted) in [
        (doubled("SELECT n FROM t", 10), "more than 600 parts"),
        (view(doubled("SELECT max(n) AS n FROM t GROUP BY n % 2", 7)), "more than 500 operators"),
        (view(format!("SELECT concat({}) AS s FROM t", listed(10_001, |_| "n".to_owned()))), "more than 10000 parts"),
    ] {
        node.refuses(&["sql"], &statement, wanted);
    }
}

#[test]
fn an_insert_of_too_many_bytes_stores_no_row() {
    let node = Process::start();
    node.run(&["sql", &format!("{}; CREATE TABLE t (s STRING)", super::DIGITS)]);
    let insert = "INSERT INTO t SELECT repeat('x', 700000 + a.n + b.n) FROM d a, d b";
    node.refuses(&["sql", insert], "", "the rows are over 64 MiB");
    assert!(node.values("t").is_empty());
}

//! Statements that are left to the engine, and queries that are refused.

use logmill_pg_catalog::CatalogQuery;
use logmill_types::{ErrorCode, ErrorKind};

use crate::support::{context, lines};

#[test]
fn ordinary_statements_are_left_to_the_engine() {
    for text in [
        "",
        "SELECT 1",
        "SELECT now(), upper('a'), current_date",
        "SELECT 'FROM pg_class', 'version()' -- FROM pg_catalog.pg_type",
        "SELECT pg_class, version, oid FROM orders WHERE note = 'information_schema.tables'",
        "SELECT * FROM pg_orders",
        "SELECT * FROM public.pg_class",
        "SELECT * FROM \"PG_CLASS\"",
        "SELECT * FROM tables JOIN columns USING (pg_id)",
        "SELECT user FROM (SELECT 1 AS user) t",
        "SELECT pg_mine(1)",
        "SELECT current_user FROM orders",
        "SELECT current_user FROM tumble(orders, placed, INTERVAL '1' HOUR)",
        "SELECT version FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(placed), INTERVAL '1' HOUR))",
        "WITH pg_class AS (SELECT * FROM orders) SELECT * FROM pg_class",
        "WITH orders AS (SELECT * FROM orders) SELECT version() FROM orders",
        "/* a comment */ INSERT INTO notes VALUES ('SELECT * FROM pg_class')",
    ] {
        assert!(CatalogQuery::prepare(text, &[]).is_none(), "{text}");
    }
}

#[test]
fn faulty_queries_get_the_right_error() {
    use ErrorCode::*;
    for (code, text) in [
        (Syntax, "SELECT FROM pg_class WHERE"),
        (Syntax, "SELECT oid FROM pg_class, pg_type"),
        (Syntax, "SELECT relname, count(*) FROM pg_class"),
        (Syntax, "SELECT 1 FROM pg_class WHERE count(*) > 1"),
        (UnknownColumn, "SELECT missing FROM pg_enum"),
        (UnknownColumn, "SELECT 1 FROM pg_class c, (SELECT c.oid) d"),
        (UnknownFunction, "SELECT missing(oid) FROM pg_enum"),
        (UnknownFunction, "SELECT lower(oid) FROM pg_class"),
        (BadValue, "SELECT 1 FROM pg_enum WHERE oid = 'x'"),
        (BadValue, "SELECT 1 FROM pg_class WHERE relname = 1"),
        (BadValue, "SELECT (SELECT oid FROM pg_class)"),
        (BadValue, "SELECT 2147483647 + pg_backend_pid()"),
        (BadValue, "SELECT 1 FROM pg_class WHERE relname ~ '('"),
        (BadValue, "SELECT current_setting('missing')"),
        (Unsupported, "SELECT * FROM pg_class, orders"),
        (Unsupported, "SELECT * FROM pg_class FOR UPDATE"),
        (Unsupported, "SELECT * INTO copied FROM pg_class"),
        (Unsupported, "SELECT 1 FROM pg_class FULL JOIN pg_type ON true"),
        (Unsupported, "SELECT rank() OVER () FROM pg_class"),
        (Unsupported, "SELECT set_config('search_path', 'other', false)"),
    ] {
        assert_eq!(lines(&context(), text).expect_err(text).code(), Some(code), "{text}");
    }
    for text in [
        "SELECT * FROM pg_catalog.pg_missing",
        "SELECT * FROM pg_class, pg_missing",
        "SELECT 1 FROM pg_enum WHERE oid = 'missing'::regclass",
    ] {
        assert_eq!(lines(&context(), text).expect_err(text).kind(), ErrorKind::NotFound, "{text}");
    }
}

#[test]
fn queries_past_a_limit_are_stopped() {
    let chain: String = (1..500).map(|n| format!(", t{n} AS (SELECT * FROM t{})", n - 1)).collect();
    for text in [
        format!("SELECT 1{} FROM pg_am", "+1".repeat(1_500)),
        format!("SELECT 1{} FROM pg_am", "+1".repeat(40_000)),
        format!("SELECT {}1{} FROM pg_am", "(".repeat(1_000), ")".repeat(1_000)),
        format!("SELECT {}1 FROM pg_am", "- ".repeat(1_000)),
        format!("SELECT NULL::int{} FROM pg_am", "[]".repeat(1_000)),
        format!("SELECT 1 FROM pg_am{}", " UNION SELECT 1".repeat(20_000)),
        format!("SELECT 1 FROM pg_am{}", ", pg_am".repeat(100)),
        format!("SELECT 1 FROM pg_am{}", " JOIN pg_am".repeat(1_500)),
        format!("WITH t0 AS (SELECT 1 FROM pg_am){chain} SELECT * FROM t499"),
        "SELECT count(*) FROM pg_am, generate_series(1, 2000000000)".to_owned(),
        "SELECT count(*) FROM pg_attribute a, pg_attribute b, pg_attribute c".to_owned(),
        "WITH RECURSIVE t(s) AS (SELECT version() UNION ALL SELECT s || s FROM t) SELECT * FROM t".to_owned(),
    ] {
        let start = &text[..text.len().min(60)];
        assert_eq!(lines(&context(), &text).expect_err(start).code(), Some(ErrorCode::QueryStopped), "{start}");
    }
}

#[test]
fn nesting_within_the_limits_does_not_overflow_the_stack() {
    let joins = " JOIN pg_am".repeat(60);
    let text = format!("SELECT 1 FROM pg_am, {}pg_am{joins} +{}", "((SELECT 1 FROM ".repeat(4), ") a)".repeat(4));
    assert_eq!(lines(&context(), &text).unwrap_err().code(), Some(ErrorCode::Syntax));
    let text = format!("SELECT 1 FROM {}pg_user{}", "(SELECT 1 FROM ".repeat(32), ") a".repeat(32));
    assert_eq!(lines(&context(), &text).unwrap(), ["1"]);
}

//! Joins and rankings whose work does not fit in one step or one cache.

use crate::support::{Setup, Simulated, eventually};

async fn written(node: &Simulated, job: &str) -> u64 {
    node.job(job).await.unwrap().records.unwrap().written
}

#[tokio::test]
async fn one_row_that_joins_very_many_spreads_over_steps_through_a_power_cut_and_stalls_no_other_job() {
    const ROWS: u64 = 20_000;
    let mut node = Simulated::start(Setup::roomy()).await;
    for table in ["many (k INT, n INT)", "few (k INT, pad STRING)", "other (n INT)"] {
        node.sql(&format!("CREATE TABLE {table} WITH (partitions = 2)")).await.unwrap();
    }
    node.sql("CREATE MATERIALIZED VIEW v AS SELECT n, pad FROM many JOIN few ON many.k = few.k").await.unwrap();
    node.sql("CREATE MATERIALIZED VIEW copy AS SELECT n FROM other").await.unwrap();
    node.produce("many", 0, &(0..ROWS).map(|n| format!(r#"{{"k":1,"n":{n}}}"#)).collect::<Vec<_>>()).await.unwrap();
    node.wait("v").await.unwrap();

    node.produce("few", 1, &[format!(r#"{{"k":1,"pad":"{}"}}"#, "x".repeat(1000))]).await.unwrap();
    eventually("a first part is written", async || (written(&node, "v").await > 0).then_some(())).await;
    for partition in 0..2 {
        node.produce("other", partition, &[r#"{"n":1}"#.to_owned()]).await.unwrap();
    }
    node.wait("copy").await.unwrap();
    assert!(written(&node, "v").await < ROWS);
    node = node.restart_after_power_cut(1).await;
    node.wait("v").await.unwrap();
    assert_eq!(written(&node, "v").await, ROWS);
    assert_eq!(node.sql("SELECT count(DISTINCT n) AS n FROM v").await.unwrap(), [format!(r#"{{"n":{ROWS}}}"#)]);

    let job = node.job("v").await.unwrap();
    assert_eq!((job.tasks.len(), job.skew_percent), (2, 200), "one of two tasks has the only key");
    node.close().await.unwrap();
}

#[tokio::test]
async fn the_watermark_frees_all_that_it_bounds_however_large_a_key_is() {
    const ROWS: u64 = 3000;
    let mut setup = Setup::roomy();
    setup.limits.state_cache_bytes = 0;
    let node = Simulated::start(setup).await;
    node.sql("CREATE TABLE t (pad STRING, at TIMESTAMP, WATERMARK FOR at AS at)").await.unwrap();
    let row = |at: u64| format!(r#"{{"pad":"{at:0400}","at":{}}}"#, 1_700_000_000_000 + at / 2);
    node.produce("t", 0, &(0..ROWS).map(row).collect::<Vec<_>>()).await.unwrap();
    node.produce("t", 0, &[row(1 << 30)]).await.unwrap();
    let queries = [
        "SELECT pad FROM SESSION(t, at, INTERVAL '1' SECOND)",
        "SELECT min(pad) OVER (ORDER BY at RANGE INTERVAL '1' HOUR PRECEDING) AS pad FROM t",
        "SELECT a.pad FROM t a LEFT JOIN t b ON b.at BETWEEN a.at + INTERVAL '1' HOUR AND a.at + INTERVAL '2' HOUR",
        "SELECT unnest(pads) AS pad FROM (SELECT array_agg(pad) AS pads FROM TUMBLE(t, at, INTERVAL '1' DAY) GROUP BY window_end)",
    ];
    for query in queries {
        node.sql(&format!("CREATE MATERIALIZED VIEW v AS {query}")).await.unwrap();
        node.wait("v").await.unwrap();
        let job = node.job("v").await.unwrap();
        assert_eq!(job.records.unwrap().written, ROWS, "{query}");
        assert!(job.state_bytes < 2000, "only the last row is held, and it has {} bytes: {query}", job.state_bytes);
        node.sql("DROP MATERIALIZED VIEW v").await.unwrap();
    }
    node.close().await.unwrap();
}

#[tokio::test]
async fn no_partial_match_is_dropped_and_a_key_with_too_many_stops_the_job() {
    let node = Simulated::start(Setup::roomy()).await;
    node.sql("CREATE TABLE t (n INT, at TIMESTAMP, WATERMARK FOR at AS at)").await.unwrap();
    let row = |n: u64| format!(r#"{{"n":{n},"at":{}}}"#, 1_700_000_000 + n);
    node.produce("t", 0, &(1..=1501).map(row).collect::<Vec<_>>()).await.unwrap();
    let view = |name: &str, skip: &str, pattern: &str| {
        format!(
            "CREATE MATERIALIZED VIEW {name} AS SELECT * FROM t MATCH_RECOGNIZE (ORDER BY at MEASURES count(a.*) AS n \
             AFTER MATCH SKIP {skip} PATTERN ({pattern} b) DEFINE a AS n < 1501, b AS n = 1501)"
        )
    };
    node.sql(&view("long", "PAST LAST ROW", "a+")).await.unwrap();
    node.finish("long").await.unwrap();
    assert_eq!(node.sql("SELECT * FROM long").await.unwrap(), [r#"{"n":1500}"#]);
    node.sql(&view("wide", "TO NEXT ROW", &"a+ ".repeat(100))).await.unwrap();
    assert!(node.finish("wide").await.unwrap_err().message().contains("more than 10000 partial matches"));
    assert!(node.sql("SELECT * FROM wide").await.unwrap().iter().all(|line| !line.starts_with('{')));
    node.close().await.unwrap();
}

#[tokio::test]
async fn a_keyed_table_is_read_and_its_view_verified_beyond_the_memory_for_queries() {
    let node = Simulated::start(Setup { query_bytes: 2 << 20, ..Setup::roomy() }).await;
    node.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, padding STRING)").await.unwrap();
    for (first, n) in [(0, 1), (10_000, 1), (5000, 2)] {
        let row = |id| format!(r#"{{"id":{id},"n":{n},"padding":"{id:0200}"}}"#);
        for part in Vec::from_iter((first..first + 10_000).map(row)).chunks(500) {
            node.produce("t", 0, part).await.unwrap();
        }
    }
    let totals = node.sql("SELECT sum(n) AS n, min(length(padding)) AS padding FROM t").await.unwrap();
    assert_eq!(totals, [r#"{"n":30000,"padding":200}"#]);
    node.sql("CREATE MATERIALIZED VIEW v AS SELECT * FROM t WHERE id > 0").await.unwrap();
    node.wait("v").await.unwrap();
    let replies = node.verify("v", Default::default()).await.unwrap();
    assert_eq!(replies.last().unwrap().verdict.as_ref().map(|it| it.matched), Some(19_999));
    assert!(replies.iter().all(|reply| reply.differences.is_empty()));
    node.close().await.unwrap();
}

#[tokio::test]
async fn the_approximate_aggregates_are_near_and_keep_little() {
    const VALUES: u64 = 30_000;
    let node = Simulated::start(Setup::roomy()).await;
    node.sql("CREATE TABLE t (n INT)").await.unwrap();
    node.produce("t", 0, &(1..=VALUES).map(|n| format!(r#"{{"n":{n}}}"#)).collect::<Vec<_>>()).await.unwrap();
    let view = "SELECT approx_count_distinct(n) AS kinds, approx_percentile_cont(0.9) WITHIN GROUP (ORDER BY n) AS high FROM t";
    node.sql(&format!("CREATE MATERIALIZED VIEW v AS {view}")).await.unwrap();
    node.wait("v").await.unwrap();
    let near = "SELECT abs(kinds - 30000) < 1500 AS kinds, abs(high - 27000) < 110 AS high FROM v";
    assert_eq!(node.sql(near).await.unwrap(), [r#"{"kinds":true,"high":true}"#]);
    assert!(node.job("v").await.unwrap().state_bytes < 8 * VALUES);
    node.close().await.unwrap();
}

#[tokio::test]
async fn an_aggregate_after_a_join_that_fills_its_steps_stores_all_that_it_takes() {
    let mut node = Simulated::start(Setup::roomy()).await;
    node.sql("CREATE TABLE t (k INT, text STRING)").await.unwrap();
    node.produce("t", 0, &(0..100).map(|n| format!(r#"{{"k":1,"text":"{n:01000}"}}"#)).collect::<Vec<_>>())
        .await
        .unwrap();
    let view = "SELECT count(*) AS n, length(max(b.text)) AS longest FROM t a JOIN t b ON a.k = b.k GROUP BY a.k";
    node.sql(&format!("CREATE MATERIALIZED VIEW v AS {view}")).await.unwrap();
    eventually("a first part is written", async || (written(&node, "v").await > 0).then_some(())).await;
    node = node.restart_after_power_cut(1).await;
    node.wait("v").await.unwrap();
    assert_eq!(node.sql("SELECT * FROM v").await.unwrap(), [r#"{"n":10000,"longest":1000}"#]);
    node.close().await.unwrap();
}

#[tokio::test]
async fn a_greedy_match_can_be_longer_than_the_limit_on_partial_matches() {
    let node = Simulated::start(Setup::roomy()).await;
    node.sql("CREATE TABLE t (at TIMESTAMP, WATERMARK FOR at AS at)").await.unwrap();
    node.produce("t", 0, &(0..1500).map(|n| format!(r#"{{"at":{}}}"#, 1_700_000_000 + n)).collect::<Vec<_>>())
        .await
        .unwrap();
    let view = "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY at MEASURES count(*) AS n PATTERN (a+) DEFINE a AS true)";
    node.sql(&format!("CREATE MATERIALIZED VIEW v AS {view}")).await.unwrap();
    node.finish("v").await.unwrap();
    assert_eq!(node.sql("SELECT * FROM v").await.unwrap(), [r#"{"n":1500}"#]);
    node.close().await.unwrap();
}

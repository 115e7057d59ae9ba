//! Jobs whose work does not fit in one step, one cache or one idle timeout.

use std::time::{Duration, Instant};

use logmill_catalog::Change;

use crate::support::{Setup, Simulated, eventually};

#[tokio::test]
async fn a_window_too_large_for_one_step_is_written_once_through_a_power_cut() {
    const KEYS: usize = 30_000;
    let mut node = Simulated::start(Setup::roomy()).await;
    node.sql("CREATE TABLE t (k INT, at TIMESTAMP, WATERMARK FOR at AS at)").await.unwrap();
    let view = "CREATE MATERIALIZED VIEW v WITH (grace = '1h') AS SELECT k, repeat('x', 300) AS pad, count(DISTINCT at) AS n \
                FROM TUMBLE(t, at, INTERVAL '1' MINUTE) GROUP BY k, window_start";
    node.sql(view).await.unwrap();
    let events: Vec<_> = (0..KEYS).map(|k| format!(r#"{{"k":{k},"at":1700000000}}"#)).collect();
    node.produce("t", 0, &events).await.unwrap();
    node.produce("t", 0, &[r#"{"k":0,"at":1700000100}"#.to_owned()]).await.unwrap();

    let written = async |node: &Simulated| node.job("v").await.unwrap().records.unwrap().written as usize;
    let first_step =
        eventually("a first part is written", async || Some(written(&node).await).filter(|n| *n > 0)).await;
    assert!(first_step < KEYS);
    node = node.restart_after_power_cut(1).await;
    node.finish("v").await.unwrap();
    assert_eq!(written(&node).await, KEYS + 1);
    let totals = node.sql("SELECT count(DISTINCT k) AS keys, sum(n) AS n FROM v").await.unwrap();
    assert_eq!(totals, [format!(r#"{{"keys":{KEYS},"n":{}}}"#, KEYS + 1)]);
    node.close().await.unwrap();
}

/// The timeout is far shorter than the backlog takes, and the other partition is hours ahead.
#[tokio::test]
async fn a_partition_with_a_backlog_is_never_idle() {
    const EVENTS: u64 = 60_000;
    let node = Simulated::start(Setup::roomy()).await;
    let table =
        "CREATE TABLE t (k INT, at TIMESTAMP, WATERMARK FOR at AS at) WITH (partitions = 2, idle_timeout = '1ms')";
    node.sql(table).await.unwrap();
    let events: Vec<_> = (0..EVENTS).map(|id| format!(r#"{{"k":{id},"at":{}}}"#, 1_700_000_000 + id / 100)).collect();
    for chunk in events.chunks(1000) {
        node.produce("t", 0, chunk).await.unwrap();
    }
    node.produce("t", 1, &[r#"{"k":0,"at":1700090000}"#.to_owned()]).await.unwrap();

    let view = "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM TUMBLE(t, at, INTERVAL '1' SECOND) GROUP BY k, window_start";
    node.sql(view).await.unwrap();
    node.change(Change::PauseJob { name: "v".to_owned() }).await.unwrap();
    node.change(Change::ResumeJob { name: "v".to_owned(), skip: false }).await.unwrap();
    node.wait("v").await.unwrap();
    node.finish("v").await.unwrap();
    let counts = node.job("v").await.unwrap().records.unwrap();
    assert_eq!((counts.late, counts.written), (0, EVENTS + 1));
    node.close().await.unwrap();
}

/// Loads two idle partitions in turn, and returns how many windows have the records of both. It returns `None` if the
/// load took longer than the idle timeout, since the second partition's records may then be late.
async fn windows_of_a_load_after_a_silence(idle_timeout: Duration) -> Option<Vec<String>> {
    let node = Simulated::start(Setup::roomy()).await;
    let options = format!("partitions = 2, idle_timeout = '{}ms'", idle_timeout.as_millis());
    node.sql(&format!("CREATE TABLE t (at TIMESTAMP, WATERMARK FOR at AS at) WITH ({options})")).await.unwrap();
    let view = "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM TUMBLE(t, at, INTERVAL '1' MINUTE) GROUP BY window_start";
    node.sql(view).await.unwrap();
    let minutes = |range: std::ops::Range<u64>| {
        range.map(|minute| format!(r#"{{"at":{}}}"#, 1_700_000_040 + 60 * minute)).collect::<Vec<_>>()
    };
    // This window closes only once the empty partition is idle.
    node.produce("t", 0, &minutes(0..2)).await.unwrap();
    eventually("the partitions are idle", async || (node.job("v").await.unwrap().records?.written == 1).then_some(()))
        .await;

    let began = Instant::now();
    for partition in [0, 1] {
        node.produce("t", partition, &minutes(2..100)).await.unwrap();
        node.wait("v").await.unwrap();
    }
    let was_in_time = began.elapsed() < idle_timeout;
    node.finish("v").await.unwrap();
    let windows = node.sql("SELECT count(*) AS windows FROM v WHERE n = 2").await.unwrap();
    node.close().await.unwrap();
    was_in_time.then_some(windows)
}

#[tokio::test]
async fn a_load_after_a_long_silence_gives_the_result_of_a_backfill() {
    for seconds in [1, 4, 16, 64] {
        if let Some(windows) = windows_of_a_load_after_a_silence(Duration::from_secs(seconds)).await {
            return assert_eq!(windows, [r#"{"windows":98}"#]);
        }
    }
    panic!("no load ended within its idle timeout");
}

#[tokio::test]
async fn a_result_too_large_for_a_record_is_rejected_alone() {
    let node = Simulated::start(Setup::roomy()).await;
    node.sql("CREATE TABLE t (n INT)").await.unwrap();
    node.sql("INSERT INTO t VALUES (1), (9000000), (2)").await.unwrap();
    node.sql("CREATE MATERIALIZED VIEW v AS SELECT repeat('x', n) AS pad FROM t").await.unwrap();
    node.wait("v").await.unwrap();
    assert_eq!(node.sql("SELECT * FROM v").await.unwrap(), [r#"{"pad":"x"}"#, r#"{"pad":"xx"}"#]);
    assert!(node.job("v").await.unwrap().last_rejected.unwrap().starts_with("t/0/1: its result has 9000010 bytes"));
    node.close().await.unwrap();
}

#[tokio::test]
async fn a_record_that_makes_too_much_text_is_rejected_alone() {
    let node = Simulated::start(Setup::roomy()).await;
    node.sql("CREATE TABLE t (k STRING, n INT, at TIMESTAMP, WATERMARK FOR at AS at)").await.unwrap();
    let event = |k: &str, n: u32| format!(r#"{{"k":"{k}","n":{n},"at":1700000000}}"#);
    node.produce("t", 0, &[event("a", 1), event(&"b".repeat(400_000), 100), event("c", 1)]).await.unwrap();
    let hop = "HOP(t, at, INTERVAL '1' SECOND, INTERVAL '100' SECOND)";
    let queries = [
        ("SELECT repeat(k, n) AS k FROM t".to_owned(), 2),
        (format!("SELECT k FROM {hop}"), 200),
        (format!("SELECT k FROM {hop} GROUP BY k, window_start"), 200),
    ];
    for (query, written) in queries {
        node.sql(&format!("CREATE MATERIALIZED VIEW v AS {query}")).await.unwrap();
        node.finish("v").await.unwrap();
        let job = node.job("v").await.unwrap();
        assert_eq!((job.records.unwrap().rejected, job.records.unwrap().written), (1, written), "{query}");
        assert!(job.last_rejected.unwrap().starts_with("t/0/1: it makes more than 32"), "{query}");
        node.sql("DROP MATERIALIZED VIEW v").await.unwrap();
    }
    node.close().await.unwrap();
}

#[tokio::test]
async fn a_record_and_the_results_of_the_jobs_that_wait_for_it_are_one_log_entry() {
    let node = Simulated::start(Setup::default()).await;
    node.sql("CREATE TABLE t (k STRING)").await.unwrap();
    node.sql("CREATE MATERIALIZED VIEW counts AS SELECT k, count(*) AS n FROM t GROUP BY k").await.unwrap();
    node.sql("CREATE MATERIALIZED VIEW copies AS SELECT k FROM t").await.unwrap();
    let home = node.context().cluster().catalog().topic("t").unwrap().placement[0];
    let entries = || node.context().cluster().group(home).unwrap().shard().unwrap().applied().unwrap().index;
    // A task that is slow misses the entry, so it is tried until both have made it.
    let mut sent = 0;
    eventually("one entry is enough", async || {
        let before = entries();
        node.produce("t", 0, &[r#"{"k":"a"}"#.to_owned()]).await.unwrap();
        sent += 1;
        node.wait("counts").await.and(node.wait("copies").await).unwrap();
        (entries() == before + 1).then_some(())
    })
    .await;
    assert_eq!(node.sql("SELECT n FROM counts").await.unwrap(), [format!(r#"{{"n":{sent}}}"#)]);
    assert_eq!(node.consume("copies").await.unwrap().len(), sent);
}

#[tokio::test]
async fn the_rows_between_tasks_do_not_pile_up() {
    let setup = Setup::roomy();
    let (node, limit) = (Simulated::start(setup.clone()).await, setup.limits.queue_bytes);
    node.sql("CREATE TABLE t (k INT) WITH (partitions = 3)").await.unwrap();
    node.sql("CREATE MATERIALIZED VIEW v AS SELECT k, count(*) AS n FROM t GROUP BY k").await.unwrap();
    for round in 0..40 {
        node.produce("t", round % 3, &(0..500).map(|k| format!(r#"{{"k":{k}}}"#)).collect::<Vec<_>>()).await.unwrap();
        node.wait("v").await.unwrap();
    }
    let job = node.context().cluster().catalog().job("v").unwrap().id;
    let edges = || {
        node.context()
            .cluster()
            .groups()
            .iter()
            .flat_map(|group| group.shard().unwrap().task(job).unwrap().edges.into_values())
    };
    assert!(edges().all(|edge| edge.end >= 10) && edges().count() == 6);
    eventually("they are released", async || edges().all(|edge| edge.bytes < limit / 16).then_some(())).await;
}

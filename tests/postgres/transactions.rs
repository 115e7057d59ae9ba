//! A transaction stores all of its writes or none, and what cannot be part of one is refused.

use tokio_postgres::Client;

use super::{SUCCESS, WRITE_CONFLICT, attempt, connect, insert_zeros, run};
use crate::support::{Cluster, eventually};

const ROWS: usize = 12;
const NOT_ATOMIC: &str = "25001";
const IN_FAILED_TRANSACTION: &str = "25P02";

/// It writes every partition of `t`, and another table.
const CHANGE_ALL: &str = "BEGIN; UPDATE t SET n = n + 1; INSERT INTO history VALUES (1)";

/// Returns a node and two sessions. Each partition of `t` has some rows, and `history` has none.
async fn start() -> (Cluster, Client, Client) {
    let cluster = Cluster::found(1, "").await;
    let (client, other) = (connect(&cluster[1]).await, connect(&cluster[1]).await);
    run(&client, "CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH (partitions = 3); CREATE INDEX ON t (n)").await;
    run(&client, "CREATE TABLE history (n INT NOT NULL)").await;
    run(&client, &insert_zeros("t", ROWS)).await;
    assert!(cluster.client().topic("t").await.unwrap().partitions.iter().all(|it| it.end_offset > 0));
    (cluster, client, other)
}

/// Returns how often `CHANGE_ALL` has taken effect, which every row must agree on.
async fn changes(client: &Client) -> usize {
    let count = run(client, "SELECT count(*) FROM history").await.remove(0);
    assert_eq!(run(client, "SELECT n, count(*) FROM t GROUP BY n").await, [format!("{count}|{ROWS}")]);
    count.parse().unwrap()
}

#[tokio::test]
async fn a_transaction_over_several_partitions_stores_all_or_nothing() {
    let (cluster, client, other) = start().await;
    run(&client, &format!("{CHANGE_ALL}; ROLLBACK")).await;
    assert_eq!(changes(&client).await, 0);

    run(&client, CHANGE_ALL).await;
    assert_eq!(attempt(&client, "INSERT INTO history VALUES (NULL)").await, "23502");
    run(&client, "COMMIT").await;
    assert_eq!(changes(&client).await, 0);

    assert_eq!(attempt(&client, "UPDATE t SET n = 100 / (id - 7)").await[..2], *"22");
    assert_eq!(changes(&client).await, 0);

    for id in 0..ROWS {
        run(&client, CHANGE_ALL).await;
        run(&other, &format!("INSERT INTO t VALUES ({id}, 0)")).await;
        assert_eq!(attempt(&client, "COMMIT").await, WRITE_CONFLICT, "row {id}");
    }
    assert_eq!(changes(&client).await, 0);

    run(&client, CHANGE_ALL).await;
    assert_eq!(changes(&other).await, 0);
    run(&client, "COMMIT").await;
    assert_eq!(changes(&other).await, 1);
    assert_eq!(cluster[1].values("history").len(), 1, "a consumer sees only what was committed");
}

#[tokio::test]
async fn a_transaction_is_whole_after_a_kill_during_its_commit() {
    let (mut cluster, client, _) = start().await;
    let (admin, transaction, mut acknowledged) = (cluster.client(), format!("{CHANGE_ALL}; COMMIT"), 0);
    let writing = async {
        while client.batch_execute(&transaction).await.is_ok() {
            acknowledged += 1;
        }
    };
    let killing = async {
        let is_committing = async || {
            let partitions = admin.topic("t").await.ok()?.partitions;
            partitions.iter().find_map(|partition| partition.open_transaction_offset)
        };
        eventually("a commit is under way", is_committing).await;
        cluster[1].kill();
    };
    tokio::join!(writing, killing);
    cluster.resume_all().await;

    // The interrupted transaction conflicts with this one until it has been decided.
    let client = connect(&cluster[1]).await;
    let commits = async || Some(attempt(&client, &transaction).await).filter(|state| state != WRITE_CONFLICT);
    assert_eq!(eventually("the rows can be changed again", commits).await, SUCCESS);
    let found = changes(&client).await;
    assert!((acknowledged + 1..=acknowledged + 2).contains(&found), "{found} commits, {acknowledged} before the kill");
}

#[tokio::test]
async fn only_a_write_to_the_same_row_is_a_conflict() {
    let (cluster, client, other) = start().await;
    let increment = "BEGIN; UPDATE t SET n = n + 1 WHERE id = 1";
    run(&client, increment).await;
    run(&other, "UPDATE t SET n = 5 WHERE id <> 1").await;
    assert_eq!(attempt(&client, "COMMIT").await, SUCCESS);

    run(&client, increment).await;
    cluster[1].feed(&["produce", "t"], "{\"id\":1,\"n\":70}\n");
    assert_eq!(attempt(&client, "COMMIT").await, WRITE_CONFLICT);
    assert_eq!(run(&client, "SELECT n FROM t WHERE id = 1").await, ["70"]);

    run(&client, increment).await;
    run(&other, "DELETE FROM t WHERE id = 1").await;
    assert_eq!(attempt(&client, "COMMIT").await, WRITE_CONFLICT);
    assert_eq!(run(&client, "SELECT * FROM t WHERE id < 3 ORDER BY id").await, ["0|5", "2|5"]);
}

/// Asserts the first rows of `t`, as a scan, the key, a prepared look-up and the index on `n` each give them.
async fn assert_first_rows(client: &Client, wanted: &[&str]) {
    for condition in ["id + 0 < 3", "id < 3", "id IN (0, 1, 2)", "n >= 0 AND id + 0 < 3"] {
        assert_eq!(run(client, &format!("SELECT * FROM t WHERE {condition} ORDER BY id")).await, wanted, "{condition}");
    }
    let (look_up, mut found) = (client.prepare("SELECT n FROM t WHERE id = $1").await.unwrap(), Vec::new());
    for id in 0..3_i32 {
        let row = client.query_opt(&look_up, &[&id]).await.unwrap();
        found.extend(row.map(|row| format!("{id}|{}", row.get::<_, i32>(0))));
    }
    assert_eq!(found, wanted);
}

#[tokio::test]
async fn a_session_reads_its_own_writes_and_returns_to_its_savepoints() {
    let (_cluster, client, other) = start().await;
    run(&client, "BEGIN; INSERT INTO t VALUES (0, 10); UPDATE t SET n = n + 1 WHERE id < 2; SAVEPOINT one").await;
    assert_first_rows(&client, &["0|11", "1|1", "2|0"]).await;
    run(&client, "DELETE FROM t WHERE n = 1; SAVEPOINT two").await;
    assert_first_rows(&client, &["0|11", "2|0"]).await;
    run(&client, "TRUNCATE t; INSERT INTO t VALUES (1, 7)").await;
    assert_first_rows(&client, &["1|7"]).await;
    assert_first_rows(&other, &["0|0", "1|0", "2|0"]).await;

    run(&client, "ROLLBACK TO two").await;
    assert_first_rows(&client, &["0|11", "2|0"]).await;
    assert_eq!(attempt(&client, "SELECT * FROM missing").await, "42P01");
    assert_eq!(attempt(&client, "SELECT 1").await, IN_FAILED_TRANSACTION);
    run(&client, "ROLLBACK TO one").await;
    assert_eq!(attempt(&client, "ROLLBACK TO two").await, "3B001");
    run(&client, "ROLLBACK TO one; UPDATE t SET n = n + 2 WHERE id = 2; RELEASE one; COMMIT").await;
    assert_first_rows(&other, &["0|11", "1|1", "2|2"]).await;
    assert_eq!(run(&other, "SELECT count(*) FROM t").await, [ROWS.to_string()]);
}

#[tokio::test]
async fn a_definition_is_rolled_back_with_its_transaction_or_else_refused() {
    let (_cluster, client, _) = start().await;
    let definitions =
        async || run(&client, "SHOW TABLES; SHOW INDEXES; SHOW CREATE TABLE t; SHOW CREATE TABLE history").await;
    let before = definitions().await;
    for statement in [
        "CREATE TABLE another (n INT); INSERT INTO another VALUES (1)",
        "CREATE TABLE IF NOT EXISTS history (n INT)",
        "CREATE TABLE another AS SELECT * FROM t; ALTER TABLE t RENAME TO old; ALTER TABLE another RENAME TO t",
        "CREATE VIEW w AS SELECT n FROM t; CREATE MATERIALIZED VIEW v AS SELECT n, count(*) AS c FROM w GROUP BY n",
        "CREATE INDEX ON t (n, id); COMMENT ON COLUMN t.n IS 'a count'",
        "DROP INDEX t_n_idx; DROP TABLE history",
    ] {
        run(&client, &format!("{CHANGE_ALL}; {statement}; ROLLBACK")).await;
        assert_eq!(definitions().await, before, "{statement}");
    }
    run(&client, "BEGIN; CREATE TABLE kept (n INT); SAVEPOINT s; CREATE TABLE undone (n INT); ROLLBACK TO s").await;
    run(&client, "INSERT INTO kept VALUES (1); COMMIT; BEGIN; TRUNCATE kept; ROLLBACK").await;
    assert_eq!(run(&client, "SELECT * FROM kept").await, ["1"]);
    run(&client, "BEGIN; TRUNCATE kept; INSERT INTO kept VALUES (2); COMMIT").await;
    assert_eq!(run(&client, "SELECT * FROM kept").await, ["2"]);
    for (end, rows) in [("ROLLBACK", ["2"]), ("COMMIT", ["new"])] {
        let again = "DROP TABLE kept; CREATE TABLE kept (word TEXT); INSERT INTO kept VALUES ('new')";
        run(&client, &format!("BEGIN; {again}; {again}; {end}")).await;
        assert_eq!(run(&client, "SELECT * FROM kept").await, rows);
    }
    assert_eq!(attempt(&client, "BEGIN; DROP TABLE kept; INSERT INTO kept VALUES ('lost')").await, NOT_ATOMIC);
    run(&client, "ROLLBACK").await;
    run(&client, "BEGIN; DROP TABLE kept; COMMIT").await;
    for statement in
        ["ALTER TABLE t ADD COLUMN extra INT", "DROP INDEX t_n_idx; SELECT * FROM t", "WAIT t", "SUBSCRIBE t"]
    {
        run(&client, CHANGE_ALL).await;
        assert_eq!(attempt(&client, statement).await, NOT_ATOMIC, "{statement}");
        assert_eq!(attempt(&client, "SELECT 1").await, IN_FAILED_TRANSACTION);
        run(&client, "COMMIT").await;
    }
    assert_eq!(definitions().await, before);
    assert_eq!(changes(&client).await, 0);
}

#[tokio::test]
async fn a_query_sees_all_of_a_transaction_or_none() {
    let (_cluster, client, reader) = start().await;
    run(&client, "CREATE TABLE pair (id INT PRIMARY KEY, n INT); INSERT INTO pair VALUES (0, 0), (1, 0)").await;
    let transfers = [
        "UPDATE t SET n = n + CASE WHEN id < 6 THEN 1 ELSE -1 END",
        "BEGIN; UPDATE t SET n = n - 1 WHERE id = 0; UPDATE pair SET n = n + 1 WHERE id = 0; COMMIT",
        "UPDATE pair SET n = n + 1 WHERE id = 0; UPDATE pair SET n = n - 1 WHERE id = 1",
    ];
    let total = "SELECT (SELECT sum(n) FROM t) + a.n + b.n FROM pair a, pair b WHERE a.id = 0 AND b.id = 1";
    let writing = async {
        for transfer in transfers.iter().cycle().take(150) {
            run(&client, transfer).await;
        }
    };
    let reading = async {
        loop {
            assert_eq!(run(&reader, total).await, ["0"]);
        }
    };
    tokio::select! { () = writing => {}, () = reading => {} }
}

#[tokio::test]
async fn an_error_undoes_the_earlier_statements_of_its_query() {
    let (_cluster, client, _) = start().await;
    assert_eq!(attempt(&client, "UPDATE t SET n = 1; INSERT INTO history VALUES (NULL)").await, "23502");
    assert_eq!(attempt(&client, "INSERT INTO history VALUES (1); UPDATE t SET n = 1 / n").await[..2], *"22");
    assert_eq!(changes(&client).await, 0);
}

#[tokio::test]
async fn a_dropped_tables_rows_come_back_only_if_its_topic_is_kept() {
    let (_cluster, client, _) = start().await;
    let count_anew = "CREATE TABLE t (id INT PRIMARY KEY, n INT); SELECT count(*) FROM t";
    assert_eq!(attempt(&client, "DROP TABLE t").await, "55000");
    assert_eq!(run(&client, &format!("DROP TABLE t KEEP TOPIC; {count_anew}")).await, [ROWS.to_string()]);

    run(&client, "CREATE TABLE twin (id INT) WITH (topic = 't')").await;
    assert_eq!(attempt(&client, "DROP TABLE t DELETE TOPIC").await, "55000");
    assert_eq!(run(&client, &format!("DROP TABLE twin; DROP TABLE t DELETE TOPIC; {count_anew}")).await, ["0"]);
    run(&client, "DROP TABLE t; DROP TABLE IF EXISTS t DELETE TOPIC").await;
}

//! After `logmill erase`, no file of any node has the erased text.

use std::path::{Path, PathBuf};

use crate::support::{Cluster, Process, json};

/// Neither text repeats itself, so compression leaves it as it is.
const ERASED: &str = "Qz7KpW3xVb9NfJ2mYc5RtH8sLg4D";
const KEPT: &str = "Mw6BvT1nXk8ZrE3qUa7PdC5yFj9S";

const SCHEMA: &str = "
    CREATE TABLE people (name STRING PRIMARY KEY, city STRING) WITH (partitions = 3);
    CREATE INDEX ON people (city, name);
    CREATE TABLE orders (name STRING, amount INT, at TIMESTAMP, WATERMARK FOR at AS at) WITH (partitions = 2);
    CREATE MATERIALIZED VIEW copied AS SELECT name, amount FROM orders;
    CREATE MATERIALIZED VIEW spent AS SELECT name, sum(amount) AS total FROM copied GROUP BY name;
    CREATE MATERIALIZED VIEW by_city AS SELECT city, max(name) AS last, sum(total) AS total
      FROM spent JOIN people USING (name) GROUP BY city;
    CREATE MATERIALIZED VIEW hourly AS SELECT name, window_start, count(*) AS n
      FROM TUMBLE(orders, at, INTERVAL '1' HOUR) GROUP BY name, window_start";

/// Returns the files that have a part of the text, either as it is or as a job's state stores it.
fn files_with(folder: &Path, text: &str) -> Vec<PathBuf> {
    // A sorted table leaves out the start that a key shares with the key before it.
    let plain = &text.as_bytes()[8..];
    let forms = [plain.to_vec(), plain.iter().map(|byte| byte + 1).collect()];
    let mut found = Vec::new();
    for path in std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let bytes = std::fs::read(&path).unwrap_or_default();
        found.extend(files_with(&path, text));
        found.extend(forms.iter().any(|form| memchr::memmem::find(&bytes, form).is_some()).then_some(path));
    }
    found
}

fn write(node: &Process, name: &str, hour: u32) {
    let orders = format!("('{name}', 5, '2024-01-01 {hour}:10:00'), ('{name}', 7, '2024-01-01 {hour}:20:00')");
    let late = format!("('{name}', 1, '2024-01-01 01:00:00')");
    node.run(&[
        "sql",
        &format!("INSERT INTO people VALUES ('{name}', 'Oslo'); INSERT INTO orders VALUES {orders}, {late}"),
    ]);
    node.run(&[
        "sql",
        &format!("UPDATE people SET city = 'Rome' WHERE name = '{name}'; WAIT by_city; WAIT hourly; WAIT people"),
    ]);
}

async fn erase_from(size: usize) {
    let mut cluster = Cluster::found(size, "").await;
    cluster[1].run(&["sql", SCHEMA]);
    write(&cluster[1], ERASED, 10);
    write(&cluster[1], KEPT, 11);
    // A clean stop puts the state into tables and checkpoints. Later records are only in the log.
    cluster.nodes.iter_mut().for_each(|node| assert!(node.terminate().success()));
    cluster.resume_all().await;
    write(&cluster[1], ERASED, 12);
    for node in &cluster.nodes {
        let files = files_with(&node.data_dir(), ERASED);
        let has = |extension: &str| files.iter().any(|file| file.extension().is_some_and(|it| it == extension));
        assert!(has("sst") && has("log") && has("wal"), "{files:?}");
    }

    for table in ["people", "orders"] {
        let report = cluster[1].objects(&["erase", table, "--where", &format!("name = '{ERASED}'")]);
        assert!(report.iter().all(|line| line["result"] == "erased" || line["kind"] == "copies"), "{report:?}");
    }
    for _ in 0..2 {
        for node in &cluster.nodes {
            assert_eq!(files_with(node.folder.path(), ERASED), [] as [PathBuf; 0]);
            assert!(!files_with(&node.data_dir(), KEPT).is_empty());
        }
        let rows =
            cluster[1].objects(&["sql", "SELECT * FROM by_city; SELECT count(*) AS n FROM people WHERE city = 'Rome'"]);
        assert_eq!(rows, [json(&format!(r#"{{"city":"Rome","last":"{KEPT}","total":13}}"#)), json(r#"{"n":1}"#)]);
        cluster.nodes.iter_mut().for_each(Process::kill);
        cluster.resume_all().await;
    }
    if size > 1 {
        cluster[3].kill();
        let ran = cluster[1].attempt(&["erase", "people", "--where", &format!("name = '{KEPT}'")], "");
        assert!(
            ran.code == Some(3) && ran.stdout.lines().any(|it| it.contains("not reached") && it.contains(" 3 ")),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn no_file_has_the_text_on_one_node() {
    erase_from(1).await;
}

#[tokio::test]
async fn no_file_has_the_text_on_three() {
    erase_from(3).await;
}

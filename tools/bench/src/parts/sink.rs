//! Compares the PostgreSQL sink with direct writes: COPY for throughput, and a single INSERT for latency.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures::SinkExt;
use logmill_client::NewRecord;
use logmill_types::time::format_time;
use serde_json::Value;
use tokio_postgres::Client;

use crate::logmill::{self, Logmill};
use crate::postgres::{self, Postgres};
use crate::report::{Figures, Measure, Table, median};
use crate::session::LOGMILL;
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

pub const CASE: &str = "appending";
pub const DIRECT: &str = "COPY, or one INSERT";

const COLUMNS: &str = r#"id bigint, "user" text, page text, country text, amount bigint, at timestamptz"#;

/// The number of rows in the latency test. Each is sent after a pause.
const SINGLE_ROWS: u64 = 500;
const PAUSE: Duration = Duration::from_millis(5);

async fn empty_table(database: &Client) -> Outcome {
    database.batch_execute(&format!("DROP TABLE IF EXISTS copy; CREATE TABLE copy ({COLUMNS})")).await?;
    Ok(database.batch_execute("CHECKPOINT").await?)
}

async fn check_count(database: &Client, rows: u64) -> Outcome {
    let found = database.query_one("SELECT count(*), count(DISTINCT id) FROM copy", &[]).await?;
    let counts = [found.get::<_, i64>(0), found.get(1)];
    if counts == [rows as i64; 2] { Ok(()) } else { Err(format!("the table has {counts:?} of {rows} rows").into()) }
}

fn sink(table: &str) -> String {
    format!("CREATE SINK copy FROM {table} WITH (connector = 'postgres', url = SECRET pg, table = 'copy')")
}

/// Returns the rates of COPY, whose text is prepared beforehand, and of the sink, which reads and decodes its topic.
async fn rates(args: &Args, node: &Logmill, database: &Client) -> Outcome<[Vec<f64>; 2]> {
    let (workload, mut text, mut rates) =
        (Workload { events: args.events, keys: 10_000 }, String::new(), [vec![], vec![]]);
    for event in workload.all() {
        let it: Value = serde_json::from_str(&event.json)?;
        let [page, country] = ["page", "country"].map(|name| it[name].as_str().unwrap_or_default());
        let at = format_time(it["at"].as_i64().unwrap_or_default());
        text += &format!("{}\t{}\t{page}\t{country}\t{}\t{at}\n", it["id"], event.user, it["amount"]);
    }
    node.sql(&logmill::table("bulk", PARTITIONS)).await?;
    logmill::load(&node.client, "bulk", workload.all()).await?;
    let text = Bytes::from(text);
    for is_sink in (0..args.repeats).flat_map(|_| [false, true]) {
        empty_table(database).await?;
        let started = Instant::now();
        if is_sink {
            node.sql(&sink("bulk")).await?;
            node.client.wait_for_job("copy", |_| {}).await?;
        } else {
            let mut copying = pin!(database.copy_in("COPY copy FROM STDIN").await?);
            for from in (0..text.len()).step_by(1 << 20) {
                copying.feed(text.slice(from..text.len().min(from + (1 << 20)))).await?;
            }
            copying.finish().await?;
        }
        rates[usize::from(is_sink)].push(args.events as f64 / started.elapsed().as_secs_f64() / 1e3);
        node.sql("DROP SINK IF EXISTS copy").await?;
        check_count(database, args.events).await?;
    }
    Ok(rates)
}

/// Returns the median time of a committed INSERT, and of a record from send to commit by the database's clock.
async fn delays(node: &Logmill, database: &Client, table: &str) -> Outcome<[f64; 2]> {
    empty_table(database).await?;
    let insert = database.prepare("INSERT INTO copy VALUES ($1, 'user-1', '/products/1', 'DE', 1, now())").await?;
    let (mut inserts, mut sent) = (Vec::new(), Vec::new());
    for id in 0..SINGLE_ROWS as i64 {
        tokio::time::sleep(PAUSE).await;
        let started = Instant::now();
        database.execute(&insert, &[&id]).await?;
        inserts.push(started.elapsed().as_secs_f64() * 1e3);
    }
    empty_table(database).await?;
    node.sql(&logmill::table(table, 1)).await?;
    node.sql(&sink(table)).await?;
    node.client.wait_for_job("copy", |_| {}).await?;
    let producer = node.client.producer(table).await?;
    for event in (Workload { events: SINGLE_ROWS, keys: 10 }).all() {
        tokio::time::sleep(PAUSE).await;
        sent.push(SystemTime::now());
        producer.send(NewRecord::new(event.json.as_bytes())).await?;
    }
    producer.flush().await?;
    node.client.wait_for_job("copy", |_| {}).await?;
    node.sql("DROP SINK copy").await?;
    check_count(database, SINGLE_ROWS).await?;
    let committed = database.query("SELECT pg_xact_commit_timestamp(xmin) FROM copy ORDER BY id", &[]).await?;
    let waits = committed.iter().zip(sent).map(|(row, sent)| row.get::<_, SystemTime>(0).duration_since(sent));
    let waits = waits.map(|wait| Ok(wait?.as_secs_f64() * 1e3)).collect::<Outcome<Vec<_>>>()?;
    // The row's time is taken before the commit's fsync, so add a whole INSERT's time, which more than covers it.
    let insert = median(inserts.into_iter());
    Ok([insert, median(waits.into_iter()) + insert])
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let server = Postgres::start("track_commit_timestamp=on").await?;
    let database = postgres::connect(&server.url).await?;
    let (node, mut medians) = (Logmill::start(1).await?, Vec::new());
    node.sql(&format!("CREATE SECRET pg AS '{}'", server.url)).await?;
    let rates = rates(args, &node, &database).await?;
    for repeat in 0..args.repeats {
        medians.push(delays(&node, &database, &format!("single{repeat}")).await?);
    }
    for (at, (name, rates)) in [DIRECT, LOGMILL].into_iter().zip(rates).enumerate() {
        figures.record((Table::Sink, CASE, name), Measure::Rate, rates)?;
        figures.record((Table::Sink, CASE, name), Measure::P50, medians.iter().map(|both| both[at]))?;
    }
    Ok(())
}

//! The workload whose profile guides the compiler. It measures nothing, and needs no program but Logmill.

use std::ops::Range;

use logmill_client::NewRecord;
use logmill_types::time::format_time;
use serde_json::{Value, json};

use crate::Outcome;
use crate::logmill::{self, Logmill};
use crate::workload::{Event, PARTITIONS, START, Workload};

const QUERIES: &str = include_str!("../queries/training.sql");
const FORMATS: [&str; 3] = ["avro-confluent", "protobuf", "csv"];

const STORED: Workload = Workload { events: 400_000, keys: 1000 };
const PRODUCTS: u64 = 10_000;

/// These are sent one at a time, so that short steps are in the profile too.
const LIVE_EVENTS: Range<u64> = STORED.events..STORED.events + 5000;

pub async fn run() -> Outcome {
    let node = Logmill::start(1).await?;
    store_inputs(&node, STORED.all().map(with_long_texts)).await?;
    for query in QUERIES.split("\n\n").skip(1) {
        run_to_end(&node, "results", "", query).await?;
        node.sql("DROP MATERIALIZED VIEW results").await?;
    }
    for format in FORMATS {
        let view = format.replace('-', "_");
        run_to_end(&node, &view, &format!("WITH (format = '{format}')"), "SELECT * FROM events").await?;
        run_to_end(&node, "results", "", &format!("SELECT * FROM {view} WHERE amount < 1000")).await?;
        node.sql("DROP MATERIALIZED VIEW results").await?;
    }
    count_live(&node).await?;
    node.stop()?;

    let cluster = Logmill::start(3).await?;
    store_inputs(&cluster, STORED.all()).await?;
    count_live(&cluster).await?;
    cluster.stop()
}

/// Gives an event a time in text, a long value and a field that no query reads, which many real events have.
fn with_long_texts(event: Event) -> Event {
    let mut row: Value = serde_json::from_str(&event.json).unwrap_or_default();
    let (id, page) = (row["id"].as_u64().unwrap_or_default(), row["page"].as_str().unwrap_or_default());
    row["page"] = format!("https://shop.example/departments/garden/tools-and-machines{page}").into();
    row["at"] = format_time((START + id) as i64).into();
    row["agent"] = "Mozilla/5.0 (X11; Linux x86_64) ".repeat(1 + id as usize % 4).into();
    Event { json: row.to_string(), ..event }
}

async fn store_inputs(logmill: &Logmill, events: impl Iterator<Item = Event>) -> Outcome {
    logmill.sql(&logmill::table("events", PARTITIONS)).await?;
    logmill::load(&logmill.client, "events", events).await?;
    let columns = "id BIGINT PRIMARY KEY, title STRING, price DECIMAL(10, 2), since TIMESTAMP(3)";
    logmill.sql(&format!("CREATE TABLE products ({columns}, WATERMARK FOR since AS since)")).await?;
    let producer = logmill.client.producer("products").await?;
    for id in 0..PRODUCTS {
        let row = json!({ "id": id, "title": format!("product {id}"), "price": id as f64 / 4.0, "since": START - 1 });
        producer.send(NewRecord::new(row.to_string().as_bytes()).key(id.to_string().as_bytes())).await?;
    }
    Ok(producer.flush().await?)
}

async fn run_to_end(logmill: &Logmill, view: &str, options: &str, query: &str) -> Outcome {
    let created = logmill.sql(&format!("CREATE MATERIALIZED VIEW {view} {options} AS {query}")).await;
    created.map_err(|cause| format!("{cause}, in {query}"))?;
    Ok(logmill.client.finish_job(view, |_| {}).await.map(drop)?)
}

async fn count_live(logmill: &Logmill) -> Outcome {
    let views = ["running", "windowed"];
    logmill.sql(&logmill::running(views[0], "events")).await?;
    logmill.sql(&logmill::windowed(views[1], "events")).await?;
    let producer = logmill.client.producer("events").await?;
    for event in STORED.events_in(LIVE_EVENTS) {
        producer.send(NewRecord::new(event.json.as_bytes()).key(event.user.as_bytes())).await?;
        producer.flush().await?;
    }
    for view in views {
        logmill.client.finish_job(view, |_| {}).await?;
        logmill::check_count(&logmill.client, view, LIVE_EVENTS.end).await?;
    }
    Ok(())
}

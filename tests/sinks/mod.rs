//! Sinks, against real destinations.

mod files;
mod http;
mod postgres;
mod postgres_faults;
mod replacing;

use std::ops::Range;

use crate::support::{Process, until};

const EVENTS: &str = "CREATE TABLE events (id BIGINT, k STRING, at TIMESTAMP) WITH (partitions = 2)";

/// They are a minute apart, from the start of 2025.
fn produce(node: &Process, ids: Range<u64>) {
    let event = |id| format!("{{\"id\":{id},\"k\":\"k{}\",\"at\":{}}}\n", id % 7, 1_735_689_600 + 60 * id);
    node.feed(&["produce", "events", "--key", "k"], ids.map(event).collect::<String>());
}

/// Returns what `job show` says of it.
fn await_trouble(node: &Process, sink: &str) -> String {
    let mut job = serde_json::Value::Null;
    until("the sink says that it waits", || {
        job = node.job(sink);
        job["waiting_on"] == "sink"
    });
    job.to_string()
}

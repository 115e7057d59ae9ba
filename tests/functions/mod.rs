//! Users' processors and SQL functions, in real processes. `tests/processor` is the module.

mod faults;
mod jobs;
mod projects;
mod sandbox;
mod state;

use serde_json::Value;

use crate::support::{Process, json, scripted_module};

/// Creates the job `f`, from `orders` to `out`.
fn create(node: &Process, partitions: u32, flags: &str) {
    node.say(&format!("topic create orders --partitions {partitions}"));
    node.say(&format!("job create f --wasm {} --from-topic orders --to-topic out {flags}", scripted_module()));
}

/// The topic is keyed by id, so most orders change task.
fn order(node: &Process, orders: impl IntoIterator<Item = Value>) {
    let lines: String = orders.into_iter().map(|order| format!("{order}\n")).collect();
    node.feed(&["produce", "orders", "--key", "id"], lines);
}

fn state(node: &Process, job: &str, key: &str) -> Value {
    json(&node.say(&format!("job state {job} {key}")))
}

fn numbers(values: &[Value], field: &str) -> Vec<i64> {
    crate::support::sorted(values.iter().filter_map(|value| value[field].as_i64()))
}

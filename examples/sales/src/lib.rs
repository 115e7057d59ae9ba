//! Each product's revenue by the minute: a filter, a join with a table, and a window, in the fluent layer.

use std::collections::BTreeMap;
use std::time::Duration;

use logmill_processor::fluent::{Builder, Fluent, Topology, Window};
use logmill_processor::{Input, Result, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Order {
    lines: Vec<Line>,
    is_test: Option<bool>,
    at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    product: String,
    count: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    prices: BTreeMap<String, u64>,
}

pub struct Sales;

impl Topology for Sales {
    fn build(builder: &mut Builder) -> Result<()> {
        let currency: String = builder.config("currency")?.unwrap_or("EUR".to_owned());
        let products = builder.table(Input::<Option<Product>>::json("products"));
        builder
            .stream(Input::<Order>::json("orders").event_time(Duration::from_secs(10), |order| order.at))
            .filter(|order| order.is_test != Some(true))
            .flat_map(|order| order.lines)
            .key_by(|line| line.product.clone())
            .join(&products)
            .map(move |(line, product)| line.count * product.prices.get(&currency).unwrap_or(&0))
            .window("revenue", Window::tumble(Duration::from_secs(60)), |revenue: &mut u64, paid| *revenue += paid)
            .emit()
    }
}

logmill_processor::export!(Fluent<Sales>);

//! Measures a running aggregate's throughput with uniform keys, and with half of all records on one key.

use std::time::Instant;

use crate::logmill::{self, Logmill};
use crate::report::{Figures, Measure, Table};
use crate::session::LOGMILL;
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

pub const CASES: [&str; 2] = ["even keys", "half on one key"];

const KEYS: u64 = 1000;

/// The topics are keyed by user, so the hot key's records are all in one partition.
pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (node, events, mut rates) = (Logmill::start(1).await?, 4 * args.events, [Vec::new(), Vec::new()]);
    let (even, one) = (Workload { events, keys: KEYS }, Workload { events, keys: 1 });
    let skewed = (0..events).flat_map(|id| if id % 2 == 0 { even } else { one }.events_in(id..id + 1));
    node.sql(&logmill::table("even", PARTITIONS)).await?;
    logmill::load(&node.client, "even", even.all()).await?;
    node.sql(&logmill::table("skewed", PARTITIONS)).await?;
    logmill::load(&node.client, "skewed", skewed).await?;
    for _ in 0..args.repeats {
        for (table, rates) in ["even", "skewed"].into_iter().zip(&mut rates) {
            let started = Instant::now();
            node.sql(&logmill::running("results", table)).await?;
            node.client.finish_job("results", |_| {}).await?;
            rates.push(events as f64 / started.elapsed().as_secs_f64() / 1e3);
            logmill::check_count(&node.client, "results", events).await?;
            node.sql("DROP MATERIALIZED VIEW results").await?;
        }
    }
    CASES
        .into_iter()
        .zip(rates)
        .try_for_each(|(case, rates)| figures.record((Table::HotKey, case, LOGMILL), Measure::Rate, rates))
}

//! Measures one node's CPU time to store and then aggregate an event, as one dimension grows tenfold.

use rustix::process::{Resource, getrlimit};

use crate::logmill::{self, Logmill};
use crate::report::{Figures, Measure, Table};
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

pub const DIMENSIONS: [&str; 3] = ["events", "keys", "partitions"];

const KEYS: u64 = 1000;

/// A node wants four open files for each partition, and a job adds three topics as wide as its input.
const FILES_PER_PARTITION: u64 = 20;

/// Nanoseconds of CPU for each event.
async fn costs(workload: Workload, partitions: u32) -> Outcome<[f64; 2]> {
    let node = Logmill::start(1).await?;
    let spent = || node.first_node().cpu_seconds().map(|seconds| seconds * 1e9 / workload.events as f64);
    node.sql(&logmill::table("events", partitions)).await?;
    let created = spent()?;
    logmill::load(&node.client, "events", workload.all()).await?;
    let stored = spent()?;
    node.sql(&logmill::windowed("results", "events")).await?;
    node.client.finish_job("results", |_| {}).await?;
    let costs = [stored - created, spent()? - stored];
    logmill::check_count(&node.client, "results", workload.events).await.map(|()| costs)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (events, files) = (args.events, getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX));
    let most_partitions = (files / FILES_PER_PARTITION).min(10_000);
    let sizes: [&[u64]; 3] =
        [&[events, 10 * events], &[100, 1000, 10_000, 100_000], &[100, 10, 1].map(|share| most_partitions / share)];
    for (dimension, sizes) in DIMENSIONS.into_iter().zip(sizes) {
        for size in sizes.iter().copied() {
            let (workload, partitions) = match dimension {
                "events" => (Workload { events: size, keys: KEYS }, PARTITIONS),
                "keys" => (Workload { events, keys: size }, PARTITIONS),
                // Use enough keys for most partitions to get one.
                _ => (Workload { events: 2 * events, keys: 10_000 }, size as u32),
            };
            let mut runs = Vec::new();
            for _ in 0..args.repeats {
                runs.push(costs(workload, partitions).await?);
            }
            let row = (Table::Scale, dimension, &*size.to_string());
            figures.record(row, Measure::Cost, runs.iter().map(|costs| costs.iter().sum()))?;
            figures.record(row, Measure::CostToStore, runs.iter().map(|costs| costs[0]))?;
            figures.record(row, Measure::CostToAggregate, runs.iter().map(|costs| costs[1]))?;
        }
    }
    Ok(())
}

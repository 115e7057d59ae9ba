//! Measures one node's CPU time to store and then aggregate an event, as one dimension grows tenfold.

use std::collections::HashSet;

use rustix::process::{Resource, getrlimit};

use crate::logmill::{self, Logmill};
use crate::report::{Figures, Measure, Table};
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

pub const DIMENSIONS: [&str; 3] = ["events", "keys", "partitions"];

const KEYS: u64 = 1000;

/// A node wants four open files for each partition, and a job adds three topics as wide as its input.
const FILES_PER_PARTITION: u64 = 20;

#[derive(Clone, Copy)]
pub enum Window {
    Minute,
    /// One window that has all the events, so that each key makes one row.
    WholeRun,
}

impl Window {
    fn interval(self) -> &'static str {
        match self {
            Self::Minute => "'1' MINUTE",
            // The window that has the first event goes on for four days, which is 350 million events.
            Self::WholeRun => "'30' DAY",
        }
    }

    /// Returns the number of rows that the windowed job must make of a workload.
    pub fn groups(self, workload: Workload) -> u64 {
        let window_of = |id: u64| if matches!(self, Self::Minute) { id / 60_000 } else { 0 };
        (0..workload.events).map(|id| (window_of(id), workload.user_of(id))).collect::<HashSet<_>>().len() as u64
    }
}

/// Nanoseconds of CPU for each event.
pub struct Costs {
    to_store: f64,
    pub to_aggregate: f64,
}

pub async fn costs(workload: Workload, partitions: u32, window: Window) -> Outcome<Costs> {
    let node = Logmill::start(1).await?;
    let spent = || node.first_node().cpu_seconds().map(|seconds| seconds * 1e9 / workload.events as f64);
    node.sql(&logmill::table("events", partitions)).await?;
    let created = spent()?;
    logmill::load(&node.client, "events", workload.all()).await?;
    let stored = spent()?;
    node.sql(&logmill::windowed_by("results", "events", window.interval())).await?;
    node.client.finish_job("results", |_| {}).await?;
    let costs = Costs { to_store: stored - created, to_aggregate: spent()? - stored };
    logmill::check_rows(&node.client, "results", window.groups(workload)).await?;
    logmill::check_count(&node.client, "results", workload.events).await.map(|()| costs)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (events, files) = (args.events, getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX));
    let most_partitions = (files / FILES_PER_PARTITION).min(10_000);
    let sizes: [&[u64]; 3] =
        [&[events, 10 * events], &[100, 1000, 10_000, 100_000], &[100, 10, 1].map(|share| most_partitions / share)];
    for (dimension, sizes) in DIMENSIONS.into_iter().zip(sizes) {
        let mut runs: Vec<_> = sizes.iter().map(|_| Vec::new()).collect();
        // The sizes take turns, so that a drift in the machine's speed affects them all.
        for _ in 0..args.repeats {
            for (size, runs) in sizes.iter().copied().zip(&mut runs) {
                let (workload, partitions, window) = match dimension {
                    "events" => (Workload { events: size, keys: KEYS }, PARTITIONS, Window::Minute),
                    "keys" => (Workload { events, keys: size }, PARTITIONS, Window::WholeRun),
                    // Use enough keys for most partitions to get one.
                    _ => (Workload { events: 2 * events, keys: 10_000 }, size as u32, Window::Minute),
                };
                runs.push(costs(workload, partitions, window).await?);
            }
        }
        for (size, runs) in sizes.iter().zip(runs) {
            let row = (Table::Scale, dimension, &*size.to_string());
            figures.record(row, Measure::Cost, runs.iter().map(|costs| costs.to_store + costs.to_aggregate))?;
            figures.record(row, Measure::CostToStore, runs.iter().map(|costs| costs.to_store))?;
            figures.record(row, Measure::CostToAggregate, runs.iter().map(|costs| costs.to_aggregate))?;
        }
    }
    Ok(())
}

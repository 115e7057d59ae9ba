//! Measures whether an overloaded node stays within `--memory`, and how much CPU an idle node uses.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::logmill::{self, Logmill};
use crate::report::{Figures, Measure, Table};
use crate::session::LOGMILL;
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

const OVERLOADED: &str = "32 producers, 2 million keys, --memory 256MiB";

const PRODUCERS: u64 = 32;
const FLOOD: Workload = Workload { events: 8_000_000, keys: 2_000_000 };
const JOBS: usize = 100;

/// How long to wait before measuring. It outlasts the time after which partitions go idle, which costs a step.
const SETTLING: Duration = Duration::from_secs(15);
const AT_REST: Duration = Duration::from_secs(10);

/// Overloads a node. Returns the events counted per second, and the peak of anonymous memory.
async fn overload() -> Outcome<[f64; 2]> {
    let mut node = Logmill::start_with(1, &["--memory", "256MiB"]).await?;
    node.sql(&logmill::table("events", PARTITIONS)).await?;
    node.sql(&logmill::running("results", "events")).await?;
    let (started, mut producers, share) = (Instant::now(), JoinSet::new(), FLOOD.events / PRODUCERS);
    for first in (0..PRODUCERS).map(|producer| producer * share) {
        let client = node.new_client()?;
        producers.spawn(async move { logmill::load(&client, "events", FLOOD.events_in(first..first + share)).await });
    }
    let counting = async {
        producers.join_all().await.into_iter().collect::<Outcome>()?;
        Ok(node.client.wait_for_job("results", |_| {}).await.map(drop)?)
    };
    let peak = super::memory::peak_during(node.first_node(), counting).await?;
    let figures = [FLOOD.events as f64 / started.elapsed().as_secs_f64() / 1e3, peak];
    // A query over so many keys needs more than its share of that memory.
    node.flags = &["--memory", "4GiB"];
    node.start_node(1)?;
    logmill::check_count(&node.client, "results", FLOOD.events).await.map(|()| figures)
}

/// Returns the percentage of a core that one idle node uses, in each of several time spans.
async fn rest(nodes: u64, spans: u32) -> Outcome<Vec<f64>> {
    let cluster = Logmill::start(nodes).await?;
    cluster.sql(&logmill::table("events", PARTITIONS)).await?;
    logmill::load(&cluster.client, "events", Workload { events: 1000, keys: 100 }.all()).await?;
    for (number, job) in [logmill::running, logmill::windowed].into_iter().cycle().take(JOBS).enumerate() {
        cluster.sql(&job(&format!("results{number}"), "events")).await?;
    }
    tokio::time::sleep(SETTLING).await;
    let mut percents = Vec::new();
    for _ in 0..spans {
        let before = cluster.first_node().cpu_seconds()?;
        tokio::time::sleep(AT_REST).await;
        percents.push((cluster.first_node().cpu_seconds()? - before) / AT_REST.as_secs_f64() * 100.0);
    }
    Ok(percents)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let mut runs = Vec::new();
    for _ in 0..args.repeats {
        runs.push(overload().await?);
    }
    for (at, measure) in [Measure::Rate, Measure::AnonymousMemory].into_iter().enumerate() {
        figures.record((Table::Limits, OVERLOADED, LOGMILL), measure, runs.iter().map(|run| run[at]))?;
    }

    for nodes in &args.nodes {
        let case = format!("100 jobs at rest, a node of {nodes}");
        figures.record((Table::Limits, &case, LOGMILL), Measure::Cpu, rest(*nodes, args.repeats).await?)?;
    }
    Ok(())
}

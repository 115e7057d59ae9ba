//! Measures Logmill beside Kafka Streams on a real Kafka broker, and checks every answer. docs/benchmarks.md has the
//! method.

mod backfill;
mod cluster;
mod failover;
mod footprint;
mod kafka;
mod latency;
mod logmill;
mod process;
mod steadiness;
mod workload;

use clap::Parser;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Backfill,
    Latency,
    Footprint,
    Failover,
    Steadiness,
}

/// Measures Logmill beside Kafka Streams, and prints Markdown tables.
#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,

    /// Events in the backfill
    #[arg(long, default_value_t = 5_000_000)]
    events: u64,

    /// Distinct users in the backfill
    #[arg(long, default_value_t = 1000)]
    keys: u64,

    /// Timed backfills of each configuration, and runs of Logmill's latency
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,

    /// Events a second while latency is measured
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    rate: u64,

    /// How long each configuration's latency is measured, after its warm-up
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,

    /// The sizes of state, in keys, at which failover is measured
    #[arg(long, default_value = "100000,10000000", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(100..))]
    state_keys: Vec<u64>,

    /// How long a cluster is kept under full load
    #[arg(long, default_value_t = 10)]
    minutes: u64,

    /// Measure Logmill alone, as when profiling it
    #[arg(long)]
    no_peer: bool,
}

#[tokio::main]
async fn main() -> Outcome {
    let args = Args::parse();
    let wants = |part| args.parts.is_empty() || args.parts.contains(&part);
    if wants(Part::Backfill) {
        backfill::run(&args).await?;
    }
    if wants(Part::Latency) {
        latency::run(&args).await?;
    }
    if wants(Part::Footprint) {
        footprint::run().await?;
    }
    if wants(Part::Failover) {
        failover::run(&args).await?;
    }
    if wants(Part::Steadiness) {
        steadiness::run(&args).await?;
    }
    Ok(())
}

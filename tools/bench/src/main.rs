//! Measures Logmill beside its peers, and checks every answer. docs/benchmarks.md has the method.

mod counters;
mod kafka;
mod logmill;
mod parts;
mod postgres;
mod process;
mod programs;
mod report;
mod session;
mod systems;
mod training;
mod tuning;
mod workload;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::report::Figures;
use crate::session::{Job, Load};
use crate::systems::Peer;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Throughput, latency, CPU and memory of every system, on every workload
    Compare,
    /// The CPU, system calls, context switches, allocations and bytes of one event, beside a server that only syncs
    LoneEvent,
    /// Nexmark's 23 queries, beside Flink SQL and DuckDB
    Nexmark,
    /// TPC-H's 22 queries as views, and the CPU that a change takes beside running them again in DuckDB
    Tpch,
    /// A join and an aggregate whose state is ten times the memory, beside Flink on RocksDB
    LargeState,
    /// An aggregate with half of all records on one key
    HotKey,
    /// The cost of decoding each format, and the memory that loading a file takes
    Formats,
    /// The pause in a replacement, a rebuild, a savepoint, a swap and a rescale, the last beside Flink
    Changes,
    /// A running count as a processor, in Wasm and natively, beside SQL and Kafka Streams' Processor API
    Functions,
    /// The PostgreSQL sink, beside COPY and INSERT
    Sink,
    /// Look-ups by key beside PostgreSQL, a subscriber's latency, and the CPU that a view's index takes
    Serving,
    /// The pause in every system's answers after a crash
    Recovery,
    /// Latency beside a backfill, and beside a reader of cold data
    Neighbours,
    /// The cost of an event as events, keys and partitions grow
    Scale,
    /// The CPU that a window spends on each group
    Groups,
    /// Memory under overload, and CPU at rest
    Limits,
    /// Memory under idle views, large records, long texts and stalled consumers
    Memory,
    /// QUIC against TLS over TCP
    Transport,
    /// Time to start, and memory as events flow
    Footprint,
    /// The pause after a crash or a clean stop, by the size of the state
    Failover,
    /// Elections under full load
    Steadiness,
    /// Measures nothing, and only writes the tables and charts again
    Report,
}

/// Measures Logmill beside Kafka, Kafka Streams, Flink and DuckDB, and writes tables and charts.
#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,

    /// Where the results go. Those that this run does not measure again are kept
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,

    /// Timed runs of each case
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,

    /// Events in a saturated run of a job on one node. Three nodes get half as many
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..=100_000_000))]
    events: u64,

    /// Events that each query of Nexmark is run over
    #[arg(long, default_value_t = parts::sql::NEXMARK_EVENTS, value_parser = clap::value_parser!(u64).range(20_000..))]
    nexmark_events: u64,

    /// The scale factor of TPC-H
    #[arg(long, default_value_t = 1.0)]
    tpch_scale: f64,

    /// The low rate on one node, in events a second. Three nodes share the same cores, so they get a quarter
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(100..))]
    rate: u64,

    /// The length of a run at a steady rate
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,

    /// The length of a sustained run
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=600))]
    sustained_seconds: u64,

    /// The seconds that JVMs get to compile a workload. They get twice this for the low rate
    #[arg(long, default_value_t = 45)]
    warm_up: u64,

    /// Compare only these workloads
    #[arg(long, value_delimiter = ',', default_value = "small,large,count,shuffle,window")]
    jobs: Vec<Job>,

    /// Run only these queries of Nexmark, such as q4,q9, or of the large state: join, aggregate
    #[arg(long, value_delimiter = ',')]
    queries: Vec<String>,

    /// Compare only under these loads. Half of capacity needs the saturated runs, and includes them
    #[arg(long, value_delimiter = ',', default_value = "low,half,sustained")]
    loads: Vec<Load>,

    /// Compare only on these numbers of nodes
    #[arg(long, value_delimiter = ',', default_value = "1,3", value_parser = clap::value_parser!(u64).range(1..=3))]
    nodes: Vec<u64>,

    /// The sizes of state, in keys, at which failover, changes and serving are measured
    #[arg(long, default_value = "100000,10000000", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(100..))]
    state_keys: Vec<u64>,

    /// How long a cluster is kept under full load
    #[arg(long, default_value_t = 10)]
    minutes: u64,

    /// The peers in compare, functions, nexmark and large-state [default: all, but flink-1s only in compare]
    #[arg(long, value_delimiter = ',', conflicts_with = "no_peer")]
    peers: Vec<Peer>,

    /// Measure Logmill alone, as when profiling it
    #[arg(long)]
    no_peer: bool,

    /// Fail if one of a lone event's counts is a fifth over the recorded one
    #[arg(long)]
    check_counts: bool,

    /// Be the server that only receives, syncs and answers
    #[arg(long, exclusive = true, hide = true)]
    floor: bool,

    /// Measure nothing, and run the workload whose profile guides the compiler
    #[arg(long, exclusive = true)]
    train: bool,
}

impl Args {
    fn includes(&self, peer: Peer) -> bool {
        !self.no_peer && (self.peers.is_empty() || self.peers.contains(&peer))
    }

    fn low_rate(&self, nodes: u64) -> u64 {
        if nodes == 1 { self.rate } else { self.rate / 4 }
    }
}

fn main() -> Outcome {
    let args = Args::parse();
    if args.floor { parts::lone_event::floor::serve() } else { run(args) }
}

#[tokio::main]
async fn run(args: Args) -> Outcome {
    if args.train {
        return training::run().await;
    }
    parts::sql::check_names(&args.queries)?;
    let figures = &mut Figures::open(&args.out)?;
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Compare => parts::compare::run(&args, figures).await?,
            Part::LoneEvent => parts::lone_event::run(&args, figures).await?,
            Part::Nexmark => parts::sql::nexmark(&args, figures).await?,
            Part::Tpch => parts::tpch::run(&args, figures).await?,
            Part::LargeState => parts::sql::large_state(&args, figures).await?,
            Part::HotKey => parts::hot_key::run(&args, figures).await?,
            Part::Formats => parts::formats::run(&args, figures).await?,
            Part::Changes => parts::changes::run(&args, figures).await?,
            Part::Functions => parts::functions::run(&args, figures).await?,
            Part::Sink => parts::sink::run(&args, figures).await?,
            Part::Serving => parts::serving::run(&args, figures).await?,
            Part::Recovery => parts::recovery::run(&args, figures).await?,
            Part::Neighbours => parts::neighbours::run(&args, figures).await?,
            Part::Scale => parts::scale::run(&args, figures).await?,
            Part::Groups => parts::groups::run(&args, figures).await?,
            Part::Limits => parts::limits::run(&args, figures).await?,
            Part::Memory => parts::memory::run(&args, figures).await?,
            Part::Transport => parts::transport::run(&args, figures).await?,
            Part::Footprint => parts::footprint::run().await?,
            Part::Failover => parts::failover::run(&args).await?,
            Part::Steadiness => parts::steadiness::run(&args).await?,
            Part::Report => {}
        }
    }
    report::write(figures, &args.out)
}

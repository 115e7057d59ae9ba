//! Runs the simulation for some seeds, or for a time.

use std::fmt;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use logmill_sim::{Scenario, Summary, run_seeds};
use logmill_types::units::{counted, parse_duration};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a cluster through seeded faults, and checks its history.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,

    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,

    /// Run for this long instead, such as 10m or 8h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, conflicts_with = "seeds")]
    millis: Option<i64>,

    /// Run this one seed, and show its faults and its nodes' logs. LOGMILL_LOG=debug shows more
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds", "millis"])]
    replay: Option<u64>,

    /// Interrupt each operation on a job in each of its stages. That takes 88 seeds, and 264 with all its variations
    #[arg(long)]
    operations: bool,

    /// Run a view and its sink on the real SQL engine, with late records, timers and idle partitions
    #[arg(long, conflicts_with = "operations")]
    sql: bool,

    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
}

fn simulated_time(writer: &mut Writer<'_>) -> fmt::Result {
    static BEGAN: OnceLock<tokio::time::Instant> = OnceLock::new();
    write!(writer, "{:8.3}", BEGAN.get_or_init(tokio::time::Instant::now).elapsed().as_secs_f64())
}

fn main() -> ExitCode {
    let (args, started, failures) = (Args::parse(), Instant::now(), AtomicU64::new(0));
    if args.replay.is_some() {
        let filter = EnvFilter::try_from_env("LOGMILL_LOG").unwrap_or_else(|_| EnvFilter::new("logmill=info"));
        let timer: fn(&mut Writer<'_>) -> fmt::Result = simulated_time;
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_ansi(false).with_timer(timer).init();
    }
    let (from, count) = args.replay.map_or((args.from, args.seeds), |seed| (seed, 1));
    let is_wanted = |seed: &u64| match args.millis {
        Some(millis) => started.elapsed() < Duration::from_millis(millis as u64),
        None => seed - from < count,
    };
    let scenario = match (args.operations, args.sql) {
        (true, _) => Scenario::Operations,
        (_, true) => Scenario::Sql,
        _ => Scenario::Faults,
    };
    let Summary { seeds, simulated, stored, failed, unknown, committed, .. } =
        run_seeds(scenario, (from..=u64::MAX).take_while(is_wanted), |seed, why| {
            println!("seed {seed} fails, which `--replay {seed}` shows: {why}");
            failures.fetch_add(1, Ordering::Relaxed);
            args.keep_going
        });
    let (seeds, took, simulated) = (counted(seeds, "seed"), started.elapsed().as_secs(), simulated.as_secs());
    println!(
        "{seeds} passed in {took} s, with {simulated} simulated seconds. Of their records {stored} were acknowledged, \
         {failed} refused and {unknown} left in doubt. {committed} transactions were committed"
    );
    if failures.into_inner() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

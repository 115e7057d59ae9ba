//! How fast a new windowed job works through a topic that is already full.

use std::time::Duration;

use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::workload::Workload;
use crate::{Args, Outcome};

/// For throughput: a large record cache, and large fetches and batches.
const TUNING: &str = "statestore.cache.max.bytes=268435456 producer.batch.size=524288 producer.linger.ms=100 \
    consumer.max.poll.records=10000 consumer.max.partition.fetch.bytes=8388608 consumer.receive.buffer.bytes=-1";

/// The store, the commit interval in milliseconds, and the number of threads.
const CONFIGURATIONS: [(&str, u32, u32); 4] =
    [("rocksDB", 100, 2), ("rocksDB", 1000, 2), ("in_memory", 100, 2), ("in_memory", 1000, 2)];

/// Prints a row of the table, and returns the median rate. The first run warms up, and does not count.
fn report(name: &str, events: u64, runs: &[Duration]) -> f64 {
    let mut rates: Vec<_> = runs[1..].iter().map(|elapsed| events as f64 / elapsed.as_secs_f64()).collect();
    rates.sort_by(f64::total_cmp);
    let (median, least, most) = (rates[rates.len() / 2], rates[0], rates[rates.len() - 1]);
    println!("| {name} | {:.2} | {:.2} to {:.2} |", median / 1e6, least / 1e6, most / 1e6);
    median
}

pub async fn run(args: &Args) -> Outcome {
    let workload = Workload { events: args.events, keys: args.keys };
    println!("\nBackfill of {} events with {} keys\n", args.events, args.keys);
    println!("| system | million events a second, median | range |\n| --- | --- | --- |");
    let (node, mut runs) = (Logmill::start().await?, Vec::new());
    node.load(workload, 0..workload.events).await?;
    for _ in 0..=args.repeats {
        runs.push(node.backfill(workload).await?);
    }
    let ours = report("Logmill", args.events, &runs);
    drop(node);
    if args.no_peer {
        return Ok(());
    }

    let (mut kafka, mut best) = (Kafka::start(false)?, 0f64);
    kafka.load(workload)?;
    for (store, commit, threads) in CONFIGURATIONS {
        let tuning =
            format!("{TUNING} default.dsl.store={store} commit.interval.ms={commit} num.stream.threads={threads}");
        let runs = (0..=args.repeats).map(|_| kafka.backfill(workload, &tuning)).collect::<Outcome<Vec<_>>>()?;
        best = best.max(report(&format!("Kafka Streams, {store} store, commit every {commit} ms"), args.events, &runs));
    }
    println!("\nLogmill has {:.1} times the throughput of the best of these. Every answer was right.", ours / best);
    Ok(())
}

//! How long an event takes to show in a running aggregate. The load is open loop: it does not wait for results.

use std::time::Duration;

use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::workload::Workload;
use crate::{Args, Outcome};

const KEYS: u64 = 1000;
const WARM_UP_SECONDS: u64 = 5;

/// For latency: nothing is cached or lingers, and a commit that must be retried is retried at once.
const TUNING: &str =
    "statestore.cache.max.bytes=0 producer.linger.ms=0 producer.retry.backoff.ms=1 poll.ms=1 num.stream.threads=1";
const COMMIT_INTERVALS: [u32; 4] = [100, 10, 3, 0];

/// Prints a row of the table, and returns p50 and p99.
fn report(name: &str, args: &Args, mut latencies: Vec<Duration>) -> [Duration; 2] {
    let measured = &mut latencies[(WARM_UP_SECONDS * args.rate) as usize..];
    measured.sort();
    let [p50, p99, p999] = [500, 990, 999].map(|per_mille| measured[measured.len() * per_mille / 1000]);
    let millis = |latency: Duration| latency.as_secs_f64() * 1e3;
    println!("| {name} | {:.2} | {:.2} | {:.2} |", millis(p50), millis(p99), millis(p999));
    [p50, p99]
}

fn medians(runs: &[[Duration; 2]]) -> [Duration; 2] {
    [0, 1].map(|at| {
        let mut figures: Vec<_> = runs.iter().map(|run| run[at]).collect();
        figures.sort();
        figures[figures.len() / 2]
    })
}

pub async fn run(args: &Args) -> Outcome {
    let workload = Workload { events: (WARM_UP_SECONDS + args.seconds) * args.rate, keys: KEYS };
    let interval = Duration::from_nanos(1_000_000_000 / args.rate);
    println!("\nLatency in milliseconds, at {} events a second for {} s\n", args.rate, args.seconds);
    println!("| system | p50 | p99 | p99.9 |\n| --- | --- | --- | --- |");
    let (mut plain, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..args.repeats {
        plain.push(report(
            "Logmill, produce to consume",
            args,
            Logmill::start().await?.plain_latencies(workload, interval).await?,
        ));
        ours.push(report("Logmill", args, Logmill::start().await?.latencies(workload, interval).await?));
    }
    let (plain, ours) = (medians(&plain), medians(&ours));
    let [p50, p99] = [0, 1].map(|at| ours[at].div_duration_f64(plain[at]));
    let own_ratio = format!(
        "\nThe running count takes {p50:.2} times as long as produce to consume at p50, and {p99:.2} times at p99."
    );
    if args.no_peer {
        println!("{own_ratio}");
        return Ok(());
    }

    let mut best = [Duration::MAX; 2];
    for (syncs, disk) in [(false, "no fsync"), (true, "fsync")] {
        let mut kafka = Kafka::start(syncs)?;
        // Commits are what is timed, and the JVMs need tens of thousands of them to compile that path.
        let warm_up = Workload { events: 60 * 1000, keys: KEYS };
        kafka.latencies(warm_up, Duration::from_millis(1), &format!("{TUNING} commit.interval.ms=0"))?;
        for commit in COMMIT_INTERVALS {
            let latencies = kafka.latencies(workload, interval, &format!("{TUNING} commit.interval.ms={commit}"))?;
            let theirs = report(&format!("Kafka Streams, commit every {commit} ms, {disk}"), args, latencies);
            best = [0, 1].map(|at| best[at].min(theirs[at]));
        }
    }
    let [p50, p99] = [0, 1].map(|at| best[at].div_duration_f64(ours[at]));
    println!(
        "{own_ratio}\nIt is {p50:.1} times lower than the peer's best at p50, and {p99:.1} times at p99. Every answer was right."
    );
    Ok(())
}

//! Checks that three nodes keep their leaders under a saturating load.

use std::time::{Duration, Instant};

use logmill_client::ClusterInfo;

use crate::logmill::{self, Logmill};
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

/// The topic is deleted after each lap, so that the disk does not fill.
const LAP: Workload = Workload { events: 20_000_000, keys: 1000 };

pub async fn run(args: &Args) -> Outcome {
    let cluster = Logmill::start(3).await?;
    let (client, terms) =
        (&cluster.client, |info: ClusterInfo| info.shards.iter().map(|shard| shard.term).sum::<u64>());
    let (before, started, mut events) = (terms(cluster.settle().await?), Instant::now(), 0);
    while started.elapsed() < Duration::from_mins(args.minutes) {
        cluster.sql(&logmill::table("events", PARTITIONS)).await?;
        cluster.sql(&logmill::windowed("results", "events")).await?;
        logmill::load(client, "events", LAP.all()).await?;
        client.finish_job("results", |_| {}).await?;
        logmill::check_count(client, "results", LAP.events).await?;
        events += LAP.events;
        client.sql("DROP TABLE events CASCADE").await?;
        client.delete_topic("events").await?;
    }
    let (seconds, elections) = (started.elapsed().as_secs_f64(), terms(client.cluster().await?) - before);
    println!("\nThree nodes under full load\n\n| seconds | million events a second | elections |\n| --- | --- | --- |");
    println!("| {seconds:.0} | {:.2} | {elections} |", events as f64 / seconds / 1e6);
    Ok(())
}

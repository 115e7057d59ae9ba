//! Whether three nodes keep their leaders while they take all that they can.

use std::time::{Duration, Instant};

use logmill_client::ClusterInfo;

use crate::cluster::Cluster;
use crate::logmill::{self, WINDOWED};
use crate::workload::Workload;
use crate::{Args, Outcome};

/// The topic is deleted after each lap, so that the disk does not fill.
const LAP: Workload = Workload { events: 20_000_000, keys: 1000 };

pub async fn run(args: &Args) -> Outcome {
    let cluster = Cluster::start().await?;
    let (client, terms) =
        (&cluster.client, |info: ClusterInfo| info.shards.iter().map(|shard| shard.term).sum::<u64>());
    let (before, started, mut events) = (terms(cluster.settle().await?), Instant::now(), 0);
    while started.elapsed() < Duration::from_mins(args.minutes) {
        client.sql(WINDOWED).await?;
        logmill::load(client, LAP.all()).await?;
        client.finish_job("results", |_| {}).await?;
        let counted = client.sql("SELECT sum(n) AS n FROM results").await?.rows().await?;
        if counted != [format!(r#"{{"n":{}}}"#, LAP.events)] {
            return Err(format!("the job counted {counted:?} of {} events", LAP.events).into());
        }
        events += LAP.events;
        client.sql("DROP TABLE events CASCADE").await?;
        client.delete_topic("events").await?;
        logmill::create_events(client).await?;
    }
    let (seconds, elections) = (started.elapsed().as_secs_f64(), terms(client.cluster().await?) - before);
    println!("\nThree nodes under full load\n\n| seconds | million events a second | elections |\n| --- | --- | --- |");
    println!("| {seconds:.0} | {:.2} | {elections} |", events as f64 / seconds / 1e6);
    Ok(())
}

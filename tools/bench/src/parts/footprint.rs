//! Measures a node's start-up time, and its memory both when idle and while it runs the windowed job.

use std::time::{Duration, Instant};

use crate::Outcome;
use crate::logmill::{self, Logmill};
use crate::workload::{PARTITIONS, Workload};

const STARTS: usize = 5;
const IDLE: Duration = Duration::from_secs(3);
const WORKLOAD: Workload = Workload { events: 40_000_000, keys: 1000 };

fn report_memory(when: &str, node: &Logmill) -> Outcome {
    let (resident, heap) = (node.first_node().mebibytes("VmRSS")?, node.first_node().mebibytes("RssAnon")?);
    println!("| resident {when} | {resident:.0} MiB, of which {heap:.0} MiB is not mapped files |");
    Ok(())
}

pub async fn run() -> Outcome {
    println!("\nStart and memory\n\n| measure | Logmill |\n| --- | --- |");
    let mut slowest = Duration::ZERO;
    for _ in 0..STARTS {
        slowest = slowest.max(Logmill::start(1).await?.ready_after);
    }
    println!("| ready in a new folder, slowest of {STARTS} | {} ms |", slowest.as_millis());

    let mut node = Logmill::start(1).await?;
    node.sql(&logmill::table("events", PARTITIONS)).await?;
    node.sql(&logmill::windowed("results", "events")).await?;
    tokio::time::sleep(IDLE).await;
    report_memory("when idle, with a job", &node)?;
    let mut loaded = 0;
    for millions in [1, 2, 5, 10, 20, 40] {
        logmill::load(&node.client, "events", WORKLOAD.events_in(loaded..millions * 1_000_000)).await?;
        loaded = millions * 1_000_000;
        node.client.wait_for_job("results", |_| {}).await?;
        report_memory(&format!("after {millions} million events"), &node)?;
    }
    println!("| resident at the peak | {:.0} MiB |", node.first_node().mebibytes("VmHWM")?);
    tokio::time::sleep(IDLE).await;
    report_memory("when idle again", &node)?;
    node.brokers.processes.clear();
    let killed = Instant::now();
    node.start_node(1)?;
    node.new_client()?.topics().await?;
    println!("| ready after `kill -9` with those events | {} ms |", killed.elapsed().as_millis());
    Ok(())
}

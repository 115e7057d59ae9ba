//! Measures how long a job's output pauses when a node that leads some of its tasks is killed or gets SIGTERM.

use std::time::{Duration, Instant};

use logmill_client::{Consumer, ConsumerOptions, NewRecord, Position, Producer};
use rustix::process::Signal;

use crate::logmill::{self, Logmill};
use crate::workload::{Event, PARTITIONS};
use crate::{Args, Outcome};

const TRIALS: usize = 9;

/// The number of keys to probe, which is enough to reach every partition.
const PROBED_KEYS: u64 = 32;

fn event(key: u64) -> Event {
    Event { json: format!(r#"{{"user":"user-{key}","amount":1,"at":1700000000000}}"#), user: format!("user-{key}") }
}

/// A producer and a consumer that stay connected through the faults.
struct Probe {
    producer: Producer,
    consumer: Consumer,
    /// The count that each probed key has reached.
    count: u64,
}

impl Probe {
    /// Sends an event for each probed key, and waits for all of their results.
    async fn round(&mut self) -> Outcome<Duration> {
        let (started, mut results) = (Instant::now(), 0);
        self.count += 1;
        for event in (0..PROBED_KEYS).map(event) {
            self.producer.send(NewRecord::new(event.json.as_bytes()).key(event.user.as_bytes())).await?;
        }
        while results < PROBED_KEYS {
            for record in self.consumer.next().await?.ok_or("the results ended")?.records() {
                let row: serde_json::Value = serde_json::from_slice(record.value().unwrap_or_default())?;
                if row["n"] != self.count {
                    return Err(format!("{row} should have counted {}", self.count).into());
                }
                results += 1;
            }
        }
        Ok(started.elapsed())
    }
}

/// The longest that a round takes from the signal until the node has gone.
async fn pause(cluster: &mut Logmill, probe: &mut Probe, trial: usize, signal: Signal) -> Outcome<Duration> {
    cluster.settle().await?;
    probe.round().await?;
    let victim = cluster.leader("events", trial).await?;
    cluster.signal(victim, signal)?;
    let mut longest = probe.round().await?;
    while !cluster.has_exited(victim) {
        longest = longest.max(probe.round().await?);
    }
    longest = longest.max(probe.round().await?);
    cluster.start_node(victim).map(|()| longest)
}

pub async fn run(args: &Args) -> Outcome {
    println!("\nThe pause in a job's results on three nodes, in milliseconds, over {TRIALS} trials\n");
    println!("| keys of state | fault | median | range |\n| --- | --- | --- | --- |");
    for keys in &args.state_keys {
        let mut cluster = Logmill::start(3).await?;
        let client = cluster.client.clone();
        cluster.sql(&logmill::table("events", PARTITIONS)).await?;
        cluster.sql(&logmill::running("results", "events")).await?;
        logmill::load(&client, "events", (0..*keys).map(event)).await?;
        client.wait_for_job("results", |_| {}).await?;
        let consumer = client.consumer("results", ConsumerOptions::default().from(Position::Latest).follow()).await?;
        let mut probe = Probe { producer: client.producer("events").await?, consumer, count: 1 };
        for (fault, signal) in [("kill -9", Signal::KILL), ("SIGTERM", Signal::TERM)] {
            let mut pauses = Vec::new();
            for trial in 0..TRIALS {
                pauses.push(pause(&mut cluster, &mut probe, trial, signal).await?.as_millis());
            }
            pauses.sort_unstable();
            println!("| {keys} | {fault} | {} | {} to {} |", pauses[TRIALS / 2], pauses[0], pauses[TRIALS - 1]);
        }
    }
    Ok(())
}

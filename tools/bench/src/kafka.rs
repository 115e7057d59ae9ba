//! Runs real Kafka brokers on the local machine, each of which is also a controller.

use std::collections::BTreeMap;
use std::fs::{self, File};

use tempfile::TempDir;

use crate::Outcome;
use crate::process::{self, Process};
use crate::programs::java;
use crate::session::Brokers;

/// Broker settings that remove the delays which only help a large cluster.
const SETTINGS: &str = "process.roles=broker,controller controller.listener.names=CONTROLLER \
    offsets.topic.num.partitions=4 transaction.state.log.num.partitions=4 group.initial.rebalance.delay.ms=0 \
    group.coordinator.append.linger.ms=0 add.partitions.to.txn.retry.backoff.ms=1 socket.send.buffer.bytes=-1 \
    socket.receive.buffer.bytes=-1 replica.socket.receive.buffer.bytes=-1 log.retention.ms=-1 \
    log.segment.delete.delay.ms=0 replica.fetch.backoff.ms=20";

/// The heap and the collector that Kafka's own start script chooses.
const JVM: [&str; 5] =
    ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"];

pub struct Kafka {
    pub brokers: Brokers,
    folder: TempDir,
}

impl Kafka {
    /// Starts the brokers. `tuning` holds extra settings as space-separated `name=value` pairs.
    pub fn start(nodes: u64, tuning: &str) -> Outcome<Self> {
        let addresses = process::free_addresses(2 * nodes)?;
        let (for_clients, for_votes) = addresses.split_at(nodes as usize);
        let brokers = Brokers { address: for_clients.join(","), nodes, processes: BTreeMap::new() };
        let mut kafka = Self { brokers, folder: TempDir::new()? };
        let voters: Vec<_> = (1..).zip(for_votes).map(|(node, address)| format!("{node}@{address}")).collect();
        let (voters, quorum) = (voters.join(","), nodes / 2 + 1);
        for (node, (clients, votes)) in (1..).zip(for_clients.iter().zip(for_votes)) {
            let data = kafka.folder.path().join(node.to_string());
            let own = format!(
                "node.id={node} listeners=PLAINTEXT://{clients},CONTROLLER://{votes} controller.quorum.voters={voters} \
                offsets.topic.replication.factor={nodes} transaction.state.log.replication.factor={nodes} \
                default.replication.factor={nodes} transaction.state.log.min.isr={quorum} min.insync.replicas={quorum} \
                {SETTINGS} {tuning}"
            );
            let settings = data.with_extension("properties");
            fs::write(&settings, format!("log.dirs={}\n{}", data.display(), own.replace(' ', "\n")))?;
            let mut format = java("kafka", &["-XX:TieredStopAtLevel=1"], "kafka.tools.StorageTool")?;
            process::run(format.args(["format", "-t", "bG9nbWlsbC1iZW5jaG1hcg", "-c"]).arg(settings))?;
        }
        (1..=nodes).try_for_each(|node| kafka.start_node(node)).map(|()| kafka)
    }

    pub fn start_node(&mut self, node: u64) -> Outcome {
        let data = self.folder.path().join(node.to_string());
        let log = File::options().create(true).append(true).open(data.with_extension("log"))?;
        let mut broker = java("kafka", &JVM, "kafka.Kafka")?;
        broker.arg(data.with_extension("properties")).stdout(log.try_clone()?).stderr(log);
        self.brokers.processes.insert(node, Process::spawn(&mut broker)?);
        Ok(())
    }
}

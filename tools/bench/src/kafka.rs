//! A real Kafka broker, and the JVM that runs Kafka Streams and its clients. Maven fetches both.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::Outcome;
use crate::process::{self, Process};
use crate::workload::{PARTITIONS, Row, Workload};

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kafka-streams");

/// One node, and none of the pauses that only help a large cluster.
const BROKER_SETTINGS: &str = "
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
offsets.topic.replication.factor=1
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=4
group.initial.rebalance.delay.ms=0
group.coordinator.append.linger.ms=0
add.partitions.to.txn.retry.backoff.ms=1
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
log.retention.ms=-1
";

/// The collector that Kafka's own start script chooses.
const BROKER_JVM: [&str; 5] =
    ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"];
const STREAMS_JVM: [&str; 3] = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"];

pub struct Kafka {
    peer: Process,
    answers: BufReader<ChildStdout>,
    _broker: Process,
    folder: TempDir,
}

impl Kafka {
    /// With `syncs`, the broker has each batch on disk before it answers, as Logmill always does.
    pub fn start(syncs: bool) -> Outcome<Self> {
        process::run(
            Command::new("mvn")
                .args(["--quiet", "--batch-mode", "compile", "dependency:build-classpath"])
                .current_dir(PROJECT),
        )?;
        let classpath =
            format!("{PROJECT}/target/classes:{}", fs::read_to_string(format!("{PROJECT}/target/classpath"))?);
        let java = |options: &[&str], class: &str| {
            let mut java = Command::new("java");
            java.env("CLASSPATH", &classpath).args(options).arg(class);
            java
        };

        let (folder, [port, controller]) = (TempDir::new()?, process::free_ports()?);
        let (settings, address) = (folder.path().join("server.properties"), format!("127.0.0.1:{port}"));
        let lines = [
            format!("listeners=PLAINTEXT://{address},CONTROLLER://127.0.0.1:{controller}"),
            format!("controller.quorum.voters=1@127.0.0.1:{controller}"),
            format!("log.dirs={}", folder.path().join("kafka").display()),
            if syncs { "log.flush.interval.messages=1" } else { "" }.to_owned(),
        ];
        fs::write(&settings, lines.join("\n") + BROKER_SETTINGS)?;
        process::run(
            java(&[], "kafka.tools.StorageTool").args(["format", "-t", "bG9nbWlsbC1iZW5jaG1hcg", "-c"]).arg(&settings),
        )?;
        let log = File::create(folder.path().join("log"))?;
        let broker = Process::spawn(
            java(&BROKER_JVM, "kafka.Kafka").arg(&settings).stdout(log.try_clone()?).stderr(log.try_clone()?),
        )?;

        let mut peer = java(&STREAMS_JVM, "logmill.bench.Peer");
        peer.arg(address).arg(folder.path().join("state")).arg(PARTITIONS.to_string()).arg(folder.path().join("rows"));
        let mut peer = Process::spawn(peer.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log))?;
        let answers = BufReader::new(peer.0.stdout.take().ok_or("the peer has no stdout")?);
        Ok(Self { peer, answers, _broker: broker, folder })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn ask(&mut self, words: &[&str], tuning: &str) -> Outcome<Vec<Duration>> {
        let words: Vec<_> = words.iter().copied().chain(tuning.split_whitespace()).collect();
        writeln!(self.peer.0.stdin.as_mut().ok_or("the peer has no stdin")?, "{}", words.join("\t"))?;
        let mut answer = String::new();
        if self.answers.read_line(&mut answer)? == 0 {
            return Err(format!("Kafka Streams stopped: {}", fs::read_to_string(self.path("log"))?).into());
        }
        Ok(serde_json::from_str::<Vec<u64>>(&answer)?.into_iter().map(Duration::from_nanos).collect())
    }

    fn write_events(&self, workload: Workload) -> Outcome<String> {
        let path = self.path("events");
        workload.write(&path)?;
        Ok(path.display().to_string())
    }

    fn check(&self, workload: Workload, windowed: bool) -> Outcome {
        workload.check("Kafka Streams", read_rows(&self.path("rows"))?, windowed)
    }

    pub fn load(&mut self, workload: Workload) -> Outcome {
        self.ask(&["load", "events", &self.write_events(workload)?], "").map(drop)
    }

    /// `tuning` is settings of Kafka Streams, as `name=value` with spaces between.
    pub fn backfill(&mut self, workload: Workload, tuning: &str) -> Outcome<Duration> {
        let elapsed = self.ask(&["backfill", "events", &workload.events.to_string()], tuning)?;
        self.check(workload, true)?;
        Ok(elapsed.into_iter().sum())
    }

    pub fn latencies(&mut self, workload: Workload, interval: Duration, tuning: &str) -> Outcome<Vec<Duration>> {
        let latencies =
            self.ask(&["latency", &self.write_events(workload)?, &interval.as_nanos().to_string()], tuning)?;
        self.check(workload, false).map(|()| latencies)
    }
}

fn read_rows(path: &Path) -> Outcome<Vec<Row>> {
    Ok(fs::read_to_string(path)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

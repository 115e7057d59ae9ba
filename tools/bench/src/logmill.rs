//! Runs real `logmill serve` processes on the local machine, and defines the SQL of the benchmark jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use logmill_client::{Client, ClusterInfo, NewRecord};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Outcome;
use crate::counters::Trace;
use crate::process::{self, Process};
use crate::session::Brokers;
use crate::workload::Event;

/// How long leaders must stay put to count as settled. Rebalancing happens one second after an election.
const SETTLED: Duration = Duration::from_secs(2);

pub fn table(name: &str, partitions: u32) -> String {
    let columns = r#"id BIGINT, "user" STRING, page STRING, country STRING, amount BIGINT, at TIMESTAMP(3)"#;
    format!("CREATE TABLE {name} ({columns}, WATERMARK FOR at AS at) WITH (partitions = {partitions})")
}

pub fn windowed(view: &str, table: &str) -> String {
    windowed_by(view, table, "'1' MINUTE")
}

pub fn windowed_by(view: &str, table: &str, interval: &str) -> String {
    format!(
        r#"CREATE MATERIALIZED VIEW {view} AS SELECT "user", to_unixtime(window_start) * 1000 AS "minute",
        count(*) AS n, sum(amount) AS total, max(amount) AS most FROM TUMBLE({table}, at, INTERVAL {interval})
        GROUP BY "user", window_start"#
    )
}

pub fn running(view: &str, table: &str) -> String {
    format!(
        r#"CREATE MATERIALIZED VIEW {view} AS
        SELECT "user", count(*) AS n, sum(amount) AS total FROM {table} GROUP BY "user""#
    )
}

pub async fn sql(client: &Client, statement: &str) -> Outcome {
    Ok(client.sql(statement).await.map(drop)?)
}

pub async fn load(client: &Client, topic: &str, events: impl Iterator<Item = Event>) -> Outcome {
    let producer = client.producer(topic).await?;
    for event in events {
        producer.send(NewRecord::new(event.json.as_bytes()).key(event.user.as_bytes())).await?;
    }
    Ok(producer.flush().await?)
}

/// Fails unless the view's rows account for this many events.
pub async fn check_count(client: &Client, view: &str, events: u64) -> Outcome {
    check(client, view, "sum(n)", events).await
}

pub async fn check_rows(client: &Client, view: &str, rows: u64) -> Outcome {
    check(client, view, "count(*)", rows).await
}

async fn check(client: &Client, view: &str, aggregate: &str, expected: u64) -> Outcome {
    let found = client.sql(&format!("SELECT {aggregate} AS n FROM {view}")).await?.rows().await?;
    match found == [format!(r#"{{"n":{expected}}}"#)] {
        true => Ok(()),
        false => Err(format!("{aggregate} of `{view}` is {found:?}, and should be {expected}").into()),
    }
}

pub fn program() -> Outcome<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("logmill"))
}

fn client(addresses: &[String]) -> Outcome<Client> {
    Ok(Client::new(&addresses.join(","))?.with_timeout(Duration::from_secs(120)))
}

pub struct Logmill {
    pub client: Client,
    pub brokers: Brokers,
    /// The time from starting the processes to their first response.
    pub ready_after: Duration,
    /// Each node's native address, followed by each node's Kafka address.
    addresses: Vec<String>,
    /// Each node's address for PostgreSQL's clients.
    pg_addresses: Vec<String>,
    /// The name of the binary to run, in the same folder as the benchmark's.
    program: &'static str,
    /// Extra flags for the nodes that start from now on.
    pub flags: &'static [&'static str],
    trace: Option<Trace>,
    folder: TempDir,
}

impl Logmill {
    /// Starts a cluster with the default settings.
    pub async fn start(nodes: u64) -> Outcome<Self> {
        Self::start_with(nodes, &[]).await
    }

    pub async fn start_with(nodes: u64, flags: &'static [&'static str]) -> Outcome<Self> {
        Self::start_program("logmill", nodes, flags).await
    }

    pub async fn start_program(program: &'static str, nodes: u64, flags: &'static [&'static str]) -> Outcome<Self> {
        Self::launch(program, nodes, flags, None).await
    }

    /// Starts one node, whose system calls go to `trace`.
    pub async fn start_traced(trace: &Trace) -> Outcome<Self> {
        Self::launch("logmill", 1, &[], Some(trace.clone())).await
    }

    async fn launch(
        program: &'static str,
        nodes: u64,
        flags: &'static [&'static str],
        trace: Option<Trace>,
    ) -> Outcome<Self> {
        let (mut addresses, started) = (process::free_addresses(3 * nodes)?, Instant::now());
        let pg_addresses = addresses.split_off(2 * nodes as usize);
        let (own, for_kafka) = addresses.split_at(nodes as usize);
        let client = client(own)?;
        let brokers = Brokers { address: for_kafka.join(","), nodes, processes: BTreeMap::new() };
        let (ready_after, folder) = (Duration::ZERO, TempDir::new()?);
        let mut logmill = Self { client, brokers, ready_after, addresses, pg_addresses, program, flags, trace, folder };
        (1..=nodes).try_for_each(|node| logmill.start_node(node))?;
        let client = logmill.client.clone();
        tokio::select! {
            answered = client.topics() => drop(answered?),
            log = logmill.first_exit() => return Err(format!("a node did not start: {log}").into()),
        }
        logmill.ready_after = started.elapsed();
        if nodes > 1 {
            logmill.settle().await?;
        }
        Ok(logmill)
    }

    /// Waits until a node exits, and returns that node's log.
    async fn first_exit(&mut self) -> String {
        loop {
            if let Some(node) = (1..=self.brokers.nodes).find(|node| self.has_exited(*node)) {
                return std::fs::read_to_string(self.folder().join(format!("{node}.log"))).unwrap_or_default();
            }
            tokio::time::sleep(SETTLED).await;
        }
    }

    /// Starts a node, and kills it first if it is running.
    pub fn start_node(&mut self, node: u64) -> Outcome {
        self.brokers.processes.remove(&node);
        let ((own, for_kafka), at) = (self.addresses.split_at(self.brokers.nodes as usize), node as usize - 1);
        let data_dir = self.folder.path().join(node.to_string());
        let mut serve = Trace::command(self.trace.as_ref(), &program()?.with_file_name(self.program));
        serve.args(["serve", "--listen", &own[at], "--kafka-listen", &for_kafka[at], "--data-dir"]).arg(&data_dir);
        serve.arg("--pg-listen").arg(&self.pg_addresses[at]);
        serve.args(self.flags).stderr(File::options().create(true).append(true).open(data_dir.with_extension("log"))?);
        if own.len() > 1 {
            let peers: Vec<_> = (1..).zip(own).map(|(id, address)| format!("{id}={address}")).collect();
            serve.args(["--node-id", &node.to_string(), "--peers", &peers.join(",")]);
        }
        self.brokers.processes.insert(node, Process::spawn(&mut serve)?);
        Ok(())
    }

    /// Creates a client that has its own connections.
    pub fn new_client(&self) -> Outcome<Client> {
        client(&self.addresses[..self.brokers.nodes as usize])
    }

    /// Returns the address of the first node.
    pub fn address(&self) -> &str {
        &self.addresses[0]
    }

    /// Returns the first node's address for PostgreSQL's clients.
    pub fn pg_address(&self) -> &str {
        &self.pg_addresses[0]
    }

    pub fn pg_url(&self) -> String {
        format!("postgres://bench@{}/logmill", self.pg_address())
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn first_node(&self) -> &Process {
        &self.brokers.processes[&1]
    }

    pub async fn sql(&self, statement: &str) -> Outcome {
        sql(&self.client, statement).await
    }

    pub async fn leader(&self, topic: &str, partition: usize) -> Outcome<u64> {
        let partitions = self.client.topic(topic).await?.partitions;
        Ok(partitions[partition % partitions.len()].leader.ok_or("a partition has no leader")?)
    }

    pub fn signal(&self, node: u64, signal: Signal) -> Outcome {
        Ok(kill_process(Pid::from_child(&self.brokers.processes[&node].0), signal)?)
    }

    /// Stops the nodes cleanly, and waits for them. An instrumented binary writes its profile only then.
    pub fn stop(mut self) -> Outcome {
        (1..=self.brokers.nodes).try_for_each(|node| self.signal(node, Signal::TERM))?;
        self.brokers.processes.values_mut().try_for_each(|process| Ok(process.0.wait().map(drop)?))
    }

    pub fn has_exited(&mut self, node: u64) -> bool {
        self.brokers.processes.get_mut(&node).is_none_or(|process| !matches!(process.0.try_wait(), Ok(None)))
    }

    /// Waits until the cluster is healthy, and every node has its share of the leaders.
    pub async fn settle(&self) -> Outcome<ClusterInfo> {
        let mut before = None;
        loop {
            let now = self.client.wait_until_healthy(|_| {}).await?;
            let leaders: BTreeSet<_> = now.shards.iter().map(|shard| shard.leader).collect();
            if leaders.len() as u64 == self.brokers.nodes && before.replace(now.clone()).as_ref() == Some(&now) {
                return Ok(now);
            }
            tokio::time::sleep(SETTLED).await;
        }
    }
}

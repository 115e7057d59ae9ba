//! Three real nodes on this machine, with their default settings.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use logmill_client::{Client, ClusterInfo};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::process::{self, Process};
use crate::{Outcome, logmill};

/// Leaders are balanced a second after they are elected, so they are in place once they have stayed for longer.
const SETTLED: Duration = Duration::from_secs(2);

pub struct Cluster {
    pub client: Client,
    nodes: BTreeMap<u64, Process>,
    addresses: [String; 3],
    folder: TempDir,
}

impl Cluster {
    pub async fn start() -> Outcome<Self> {
        let addresses = process::free_ports()?.map(|port| format!("127.0.0.1:{port}"));
        let client = Client::new(&addresses.join(","))?.with_timeout(Duration::from_secs(120));
        let mut cluster = Self { client, nodes: BTreeMap::new(), addresses, folder: TempDir::new()? };
        (1..=3).try_for_each(|node| cluster.start_node(node))?;
        cluster.settle().await?;
        logmill::create_events(&cluster.client).await.map(|()| cluster)
    }

    pub fn start_node(&mut self, node: u64) -> Outcome {
        let peers: Vec<_> = (1..).zip(&self.addresses).map(|(id, address)| format!("{id}={address}")).collect();
        let data_dir = self.folder.path().join(node.to_string());
        let mut serve = logmill::serve(&self.addresses[node as usize - 1], &data_dir)?;
        serve.stderr(File::options().create(true).append(true).open(data_dir.with_extension("log"))?);
        self.nodes
            .insert(node, Process::spawn(serve.args(["--node-id", &node.to_string(), "--peers", &peers.join(",")]))?);
        Ok(())
    }

    pub fn signal(&self, node: u64, signal: Signal) -> Outcome {
        Ok(kill_process(Pid::from_child(&self.nodes[&node].0), signal)?)
    }

    pub fn has_exited(&mut self, node: u64) -> bool {
        self.nodes.get_mut(&node).is_none_or(|process| !matches!(process.0.try_wait(), Ok(None)))
    }

    /// Waits until the cluster is healthy, and every node has its share of the leaders.
    pub async fn settle(&self) -> Outcome<ClusterInfo> {
        let mut before = None;
        loop {
            let now = self.client.wait_until_healthy(|_| {}).await?;
            let leaders: BTreeSet<_> = now.shards.iter().map(|shard| shard.leader).collect();
            if leaders.len() == self.addresses.len() && before.replace(now.clone()).as_ref() == Some(&now) {
                return Ok(now);
            }
            tokio::time::sleep(SETTLED).await;
        }
    }
}

//! A cluster of real processes.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use logmill_client::{Client, ClusterInfo};
use logmill_log::disk::OsDisk;
use logmill_log::segments::RecentBatches;
use logmill_shard::store::RocksStores;
use logmill_shard::{Shard, ShardEnv};
use logmill_sim::history::Replica;
use logmill_types::ShardId;
use rustix::process::Signal;

use super::{DEADLINE, Process, eventually};

const SHARDS: u32 = 3;

/// It is indexed by node id.
pub struct Cluster {
    pub nodes: Vec<Process>,
}

impl Index<u64> for Cluster {
    type Output = Process;

    fn index(&self, id: u64) -> &Process {
        &self.nodes[id as usize - 1]
    }
}

impl IndexMut<u64> for Cluster {
    fn index_mut(&mut self, id: u64) -> &mut Process {
        &mut self.nodes[id as usize - 1]
    }
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace().map(str::to_owned)
}

impl Cluster {
    pub async fn found(size: usize, flags: &str) -> Self {
        Self::found_from((0..size).map(|_| Process::stopped()).collect(), flags).await
    }

    /// Returns once it is healthy.
    pub async fn found_from(mut nodes: Vec<Process>, flags: &str) -> Self {
        let is_in_group = std::env::var("NEXTEST_TEST_GROUP").ok().is_none_or(|group| group == "clusters");
        assert!(nodes.len() == 1 || is_in_group, "add this test to the group `clusters` in .config/nextest.toml");
        let peers: Vec<_> = (1..).zip(&nodes).map(|(id, node)| format!("{id}={}", node.address)).collect();
        for (id, node) in (1..).zip(&mut nodes) {
            let bootstrap =
                if peers.len() > 1 { format!("--node-id {id} --peers {}", peers.join(",")) } else { String::new() };
            node.flags.extend(words(&format!("--shards {SHARDS} {bootstrap} {flags}")));
            node.resume();
        }
        let cluster = Self { nodes };
        cluster.healthy().await;
        cluster
    }

    /// Starts a node with the next id.
    pub fn join(&mut self, through: u64, flags: &str) {
        let (id, mut node) = (self.nodes.len() + 1, Process::stopped());
        node.flags.extend(words(&format!("--node-id {id} --join {} {flags}", self[through].address)));
        node.resume();
        self.nodes.push(node);
    }

    pub fn client(&self) -> Client {
        let addresses: Vec<_> = self.nodes.iter().map(|node| node.address.as_str()).collect();
        let client = Client::new(&addresses.join(",")).unwrap().with_timeout(DEADLINE);
        self.nodes[0].certs.iter().fold(client, |client, certs| client.with_security(certs.of("admin")))
    }

    pub fn kafka_addresses(&self) -> String {
        self.nodes.iter().map(|node| node.kafka_address.as_str()).collect::<Vec<_>>().join(",")
    }

    pub async fn healthy(&self) -> ClusterInfo {
        self.healthy_with(1..=self.nodes.len() as u64).await
    }

    /// Waits until the cluster has exactly these nodes, and none of them knows of a problem.
    pub async fn healthy_with(&self, ids: impl IntoIterator<Item = u64>) -> ClusterInfo {
        let (ids, mut last) = (Vec::from_iter(ids), None);
        for id in &ids {
            let client = self[*id].client().with_timeout(DEADLINE);
            let is_whole =
                |info: &ClusterInfo| info.problems.is_empty() && info.nodes.iter().map(|node| &node.id).eq(&ids);
            last =
                Some(eventually("the cluster is healthy", async || client.cluster().await.ok().filter(is_whole)).await);
        }
        last.unwrap()
    }

    pub async fn leaders(&self) -> BTreeSet<u64> {
        self.client().cluster().await.unwrap().shards.iter().filter_map(|shard| shard.leader).collect()
    }

    /// Waits until every node leads a shard.
    pub async fn balanced(&self) {
        eventually("the leaders are spread", async || (self.leaders().await.len() == self.nodes.len()).then_some(()))
            .await;
    }

    pub async fn resume_all(&mut self) {
        self.nodes.iter_mut().for_each(Process::resume);
        self.healthy().await;
    }

    /// Stops every node, and reads what each has of each shard.
    pub fn stop_and_read(&mut self) -> Vec<Replica> {
        self.nodes.iter().for_each(|node| node.signal(Signal::TERM));
        self.nodes.iter_mut().for_each(|node| assert!(node.wait().success()));
        let (stores, recent) = (Arc::new(RocksStores::new(1 << 20, 1 << 20, 1)), Arc::new(RecentBatches::new(0)));
        let env = ShardEnv { disk: Arc::new(OsDisk), stores, recent, max_unwritten_bytes: 0 };
        let folders =
            self.nodes.iter().flat_map(|node| (0..SHARDS).map(|id| (id, node.data_dir().join(format!("shard-{id}")))));
        let held = folders.filter(|(_, folder)| folder.join("manifest").exists());
        held.map(|(id, folder)| Replica::read(&Shard::open(ShardId(id), env.clone(), &folder, None).unwrap()).unwrap())
            .collect()
    }
}

//! Stores a request's batches once, however often it is sent.
//!
//! The request's key chooses a shard. One entry there notes the key and puts the batches into the shard's outbox.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_cluster::network::TrafficClass;
use logmill_cluster::{Cluster, LeaderRpc, Leadership, RpcService};
use logmill_shard::Command;
use logmill_shard::commands::IdempotentAppend;
use logmill_types::batch::Batch;
use logmill_types::{PartitionId, Result};
use serde::{Deserialize, Serialize};

use crate::{Admission, BatchValidator, outbox};

pub struct IdempotentWriter {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) validator: Arc<BatchValidator>,
    pub(crate) queue_bytes: u64,
}

logmill_cluster::rpc_service!(IdempotentWriter: AppendOnce);

#[derive(Clone, Serialize, Deserialize)]
struct AppendOnce(IdempotentAppend);

impl LeaderRpc for AppendOnce {
    type Answer = ();
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &IdempotentWriter, leadership: &Leadership) -> Result<()> {
        let receivers = BTreeSet::from_iter(self.0.batches.iter().map(|(shard, ..)| *shard));
        let command = Command::AppendOnce(Box::new(self.0));
        outbox::propose(&service.admission, leadership, command, receivers, service.queue_bytes).await
    }
}

fn hash(parts: &[&[u8]]) -> u128 {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(&(part.len() as u64).to_be_bytes()).update(part));
    let mut bytes = [0; 16];
    hasher.finalize_xof().fill(&mut bytes);
    u128::from_be_bytes(bytes)
}

impl IdempotentWriter {
    /// Stores the batches, unless a request with this `key` has been stored. It fails if that was another `request`.
    pub async fn write(&self, key: &[&[u8]], request: &[&[u8]], batches: Vec<(PartitionId, Batch)>) -> Result<()> {
        let mut append = IdempotentAppend { key: hash(key), request: hash(request), batches: Vec::new() };
        for (partition, batch) in batches {
            let (topic, shard) = self.cluster.route(partition)?;
            append.batches.push((shard, partition, self.validator.validate(&topic, batch).await?));
        }
        self.cluster.await_destinations(append.batches.iter().map(|(shard, ..)| *shard).collect::<Vec<_>>()).await?;
        self.ask(self.cluster.coordinator(&append.key.to_string()), AppendOnce(append)).await
    }
}

//! Admin calls for cluster health and node maintenance.

use std::time::Duration;

use logmill_types::admin::{Empty, MaintenanceRequest, NodeRequest, RecoverRequest};
use logmill_types::{Error, Result};
use logmill_wire::grpc::from_status;

use crate::{Client, ClusterInfo, info};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

impl Client {
    /// Describes the cluster as one of its nodes sees it. This needs no quorum.
    pub async fn cluster(&self) -> Result<ClusterInfo> {
        let info = self.call(Empty {}, |mut admin, request| async move { admin.get_cluster(request).await }).await?;
        self.servers.learn(info.nodes.iter().map(|node| &node.address));
        Ok(info::cluster(info))
    }

    /// Returns once the cluster has no problem. `progress` is called along the way.
    pub async fn wait_until_healthy(&self, progress: impl FnMut(&ClusterInfo)) -> Result<ClusterInfo> {
        self.wait_for_cluster(|cluster| cluster.problems.is_empty(), progress).await
    }

    /// Sets maintenance mode. With `on`, returns once the node leads no shard that another could. Its replicas stay.
    pub async fn set_maintenance(&self, node: u64, on: bool) -> Result<()> {
        let request = MaintenanceRequest { node, on };
        self.call(request, |mut admin, request| async move { admin.set_maintenance(request).await }).await.map(drop)
    }

    /// Moves a node's replicas to the others, and returns once it is out of the cluster. The node may be down. The
    /// removal continues even if this call is dropped.
    pub async fn remove_node(&self, node: u64, progress: impl FnMut(&ClusterInfo)) -> Result<()> {
        self.call(NodeRequest { node }, |mut admin, request| async move { admin.remove_node(request).await }).await?;
        self.wait_for_cluster(|cluster| cluster.nodes.iter().all(|known| known.id != node), progress).await.map(drop)
    }

    /// Forces shards that lack a quorum to continue without the nodes that are down. Those nodes can never rejoin, and
    /// any write that only they had is lost. Returns a description of each step taken.
    pub async fn recover_accepting_data_loss(&self) -> Result<Vec<String>> {
        let request = RecoverRequest { accept_data_loss: true };
        self.cluster().await?;
        // Never retry this. Another node might be across a network partition, and would start a second cluster.
        let sending = async { self.servers.admin().await?.recover(request).await.map_err(from_status) };
        Ok(self.retry_policy().within(sending).await?.into_inner().steps)
    }

    async fn wait_for_cluster(
        &self,
        is_done: impl Fn(&ClusterInfo) -> bool,
        mut progress: impl FnMut(&ClusterInfo),
    ) -> Result<ClusterInfo> {
        let (mut retry_policy, mut last) = (self.retry_policy(), None);
        loop {
            let cluster = self.cluster().await?;
            if is_done(&cluster) {
                return Ok(cluster);
            }
            progress(&cluster);
            if cluster.copies_under_way > 0 || last.as_ref() != Some(&cluster.problems) {
                retry_policy.note_progress();
            } else if retry_policy.has_run_out() {
                let cause = Error::unavailable(cluster.problems.join("; "));
                return Err(retry_policy.give_up(cause.with_help(cluster.advice.join("; "))));
            }
            last = Some(cluster.problems);
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }
}

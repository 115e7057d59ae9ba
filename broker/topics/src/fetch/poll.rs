//! Waits at a partition's leader for its next committed records, on behalf of a subscription on any node.

use std::time::Duration;

use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_engine::tables::Polled;
use logmill_types::{Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use super::{Fetcher, Isolation, bounds, partition};
use crate::errors::not_ready;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Poll {
    partition: PartitionId,
    from: Offset,
    max_bytes: usize,
}

impl LeaderRpc for Poll {
    type Answer = Polled;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Fetcher, leadership: &Leadership) -> Result<Polled> {
        let Self { partition: id, from, max_bytes } = self;
        if from > bounds(leadership, id)?.end {
            leadership.confirm().await?;
        } else {
            let found = partition(leadership, id)?;
            let _ = tokio::time::timeout(LONGEST_WAIT, found.wait_for(|bounds| bounds.stable > from)).await;
        }
        let fetched = service.fetch(leadership, id, from, max_bytes, Isolation::Committed).await?;
        let (start, end) = (fetched.bounds.start, fetched.bounds.end);
        let batches = fetched.into_committed(from, max_bytes)?;
        let cleaner = leadership.shard().partition_view(id).ok_or_else(not_ready)?.cleaner_state;
        Ok(Polled { batches, start, end, compacted_until: cleaner.compacted.until })
    }
}

impl Fetcher {
    pub async fn poll(&self, partition: PartitionId, from: Offset, max_bytes: usize) -> Result<Polled> {
        self.ask_partition_leader(partition, Poll { partition, from, max_bytes }).await
    }
}

//! Erases chosen records. The whole partition is rewritten, since a segment's file also keeps its hidden records.

use std::sync::Arc;
use std::time::Duration;

use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_engine::tables::Erasure;
use logmill_types::{Error, ErrorKind, Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use super::compaction::Plan;
use crate::errors::not_ready;
use crate::readers::Readers;
use crate::{LogCleaner, fetch};

/// How long an erasure waits for a producer's open transaction to end.
const TRANSACTION_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Erase(Erasure);

fn interrupted(why: String) -> Error {
    Error::new(ErrorKind::Conflict, why).with_help("run the erasure again later")
}

impl LeaderRpc for Erase {
    type Answer = ();
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &LogCleaner, leadership: &Leadership) -> Result<()> {
        let Erasure { partition: id, offsets, compacts } = self.0;
        let _only_pass = service.pass.lock().await;
        leadership.confirm().await?;
        let (catalog, topic) = (service.cluster.fresh_catalog().await?, service.cluster.route(id)?.0);
        if let Some(operation) = catalog.operation_over(&topic.name) {
            return Err(interrupted(operation.describe()));
        } else if catalog.transfer.as_ref().is_some_and(|transfer| transfer.is_under_way(service.cluster.now())) {
            return Err(interrupted("an export or an import is under way".to_owned()));
        }
        let changed = || interrupted(format!("topic `{}` or its readers changed meanwhile", topic.name));
        let mut plan = Plan { partition: id, dirty: 0..0, horizon: 0, waiting: None, erased: None };
        let limit = Readers::of(&catalog, &topic).limit(leadership.shard(), id, fetch::bounds(leadership, id)?);
        // A pass may lack the memory to reach the limit. One is needed even without new records, for the tombstones.
        while compacts && plan.horizon < limit || plan.dirty.end < plan.horizon {
            let state = || leadership.shard().partition_view(id).map(|view| view.cleaner_state).ok_or_else(not_ready);
            let clean_end = state().map(|state| state.compacted.until.max(state.start))?;
            (plan.dirty, plan.horizon) = (clean_end..limit.max(clean_end), limit);
            let reached = service.make_pass(leadership, &catalog, &plan).await?;
            plan.dirty.end = reached.filter(|end| *end > clean_end || *end >= limit).ok_or_else(changed)?;
        }

        // Records that arrive during a pass keep the last old segment alive. It takes no more, so a second pass ends it.
        plan = Plan { dirty: 0..0, horizon: 0, erased: Some(Arc::new(offsets.into_iter().collect())), ..plan };
        for _ in 0..2 {
            let until = settled_end(leadership, id, &topic.name).await?;
            if !service.rewrite(leadership, &catalog, &plan, Arc::default(), until).await? {
                return Err(changed());
            } else if fetch::bounds(leadership, id)?.end == until {
                break;
            }
        }
        service.cluster.free_deleted_files();
        Ok(())
    }
}

/// Waits until every transaction that is open now has ended, and returns the last stable offset.
async fn settled_end(leadership: &Leadership, id: PartitionId, topic: &str) -> Result<Offset> {
    let (partition, end) = (fetch::partition(leadership, id)?, fetch::bounds(leadership, id)?.end);
    let settled = tokio::time::timeout(TRANSACTION_WAIT, partition.wait_for(move |bounds| bounds.stable >= end)).await;
    settled.map_err(|_| interrupted(format!("a transaction is open on `{topic}/{}`", id.index)))?;
    Ok(fetch::bounds(leadership, id)?.stable)
}

impl LogCleaner {
    pub async fn erase(&self, erasure: Erasure) -> Result<()> {
        self.ask_partition_leader(erasure.partition, Erase(erasure)).await
    }
}

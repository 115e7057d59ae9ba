//! Creates and removes this node's replicas, when a group's leader or the cluster's founder asks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use logmill_catalog::nodes::REPLICAS;
use logmill_log::StorageResult;
use logmill_log::wal::{Frame, ShardState};
use logmill_types::ErrorKind::{DiskFull, Storage};
use logmill_types::{Error, NodeId, Result, ShardId};
use openraft::async_runtime::WatchReceiver;

use crate::local::write_frames;
use crate::protocol::Call;
use crate::replica::raft_fault;
use crate::status::{Member, group_name};
use crate::{Cluster, log};

const FOUNDING_RETRY: Duration = Duration::from_millis(20);

impl Cluster {
    pub(crate) async fn open_replicas(&self) -> Result<()> {
        let held = self.local.directory.read(|identity| identity.replicas.clone());
        let opening = self.groups_and_catalog().map(|group| async {
            match held.get(&group.id()) {
                Some((member, log)) => group.open(*member, *log).await,
                None => Ok(self.discard(group.id(), false).await?),
            }
        });
        join_all(opening).await.into_iter().collect()
    }

    /// Stops the node if `outcome` is an error, since only a restart repairs a half-made change to the replicas.
    pub(crate) fn or_stop<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|fault| self.lifecycle().fail(fault.clone()))
    }

    pub(crate) async fn prepare(&self, shards: &[ShardId]) -> Result<Vec<Member>> {
        let groups = shards.iter().map(|shard| self.group(*shard)).collect::<Result<Vec<_>>>()?;
        let (local, _changing) = (&self.local, self.local.changing_replicas.lock().await);
        let (held, log) = local.directory.read(|identity| (identity.replicas.clone(), identity.log));
        let missing: BTreeSet<_> = shards.iter().filter(|shard| !held.contains_key(shard)).collect();
        let new: Vec<_> =
            missing.into_iter().map(|id| (*id, (Member::new(self.node(), (local.env.random)()), log))).collect();
        let opening = async {
            local.directory.update(|identity| identity.replicas.extend(new.iter().copied()))?;
            let open =
                async |(shard, (member, log)): &(ShardId, (Member, u32))| self.group(*shard)?.open(*member, *log).await;
            join_all(new.iter().map(open).collect::<Vec<_>>()).await.into_iter().collect::<Result<()>>()
        };
        self.or_stop(opening.await)?;
        let broken =
            |shard| Error::unavailable(format!("node {}'s replica of {} is broken", self.node(), group_name(shard)));
        groups.into_iter().map(|group| Ok(group.replica().ok_or_else(|| broken(group.id()))?.member)).collect()
    }

    pub(crate) async fn retire(&self, shard: ShardId, member: Member, as_of: u64, keep_segments: bool) -> Result<()> {
        let (group, local) = (self.group(shard)?, &self.local);
        let _changing = local.changing_replicas.lock().await;
        let is_held =
            local.directory.read(|identity| identity.replicas.get(&shard).is_some_and(|held| held.0 == member));
        let known = group
            .replica()
            .and_then(|replica| *replica.raft.server_metrics().borrow_watched().membership_config.log_id());
        if !is_held || known.is_some_and(|known| known.index > as_of) {
            return Err(Error::unavailable("the replica has changed since its leader looked"));
        }
        group.close().await;
        let removing = async {
            // Clear `is_founding`, or the node would initialize its next, empty replica as if the group were new.
            local.directory.update(|identity| (_, identity.is_founding) = (identity.replicas.remove(&shard), false))?;
            self.discard(shard, keep_segments).await?;
            Ok(log::remove_abandoned(&local.env, &local.directory, &local.options)?)
        };
        self.or_stop(removing.await)?;
        local.peers.update_own_status(|status| drop(status.replicas.remove(&shard)));
        tracing::info!("removed this node's replica of {}", group_name(shard));
        Ok(())
    }

    async fn discard(&self, shard: ShardId, keep_segments: bool) -> StorageResult<()> {
        let (local, dir) = (&self.local, self.local.options.shard_dir(shard));
        // A replica that has just been stopped may still have frames on their way to the log.
        if local.wal.state(shard) != ShardState::default() || local.peers.own_status().replicas.contains_key(&shard) {
            write_frames(&local.wal, shard, vec![Frame::Reset]).await?;
        }
        let env = local.shard_env.clone();
        local.env.blocking(move || logmill_shard::discard(env, &dir, keep_segments)).await
    }

    /// Creates each group's first members on the first `REPLICAS` founders. The rebalancer moves them later.
    pub(crate) async fn found_groups(self: Arc<Self>) -> Result<()> {
        let shards: Vec<_> = self.groups_and_catalog().map(|group| group.id()).collect();
        let founders = self.admission.founders.iter().take(REPLICAS);
        let members =
            try_join_all(founders.map(|node| self.prepare_founder(node.id, &shards)).collect::<Vec<_>>()).await?;

        let _changing = self.local.changing_replicas.lock().await;
        if !self.local.directory.read(|identity| identity.is_founding) {
            return Ok(());
        }
        let initialize = |(at, replica): (usize, Arc<crate::replica::Replica>)| {
            let voters: BTreeSet<_> =
                members.iter().filter_map(|members| members.get(at)).map(|member| member.0).collect();
            async move {
                if !replica.raft.is_initialized().await.map_err(raft_fault)? {
                    replica.raft.initialize(voters).await.map_err(raft_fault)?;
                }
                Ok::<_, Error>(())
            }
        };
        let replicas = self.groups_and_catalog().enumerate().filter_map(|(at, group)| Some((at, group.replica()?)));
        try_join_all(replicas.map(initialize).collect::<Vec<_>>()).await?;
        // openraft answers once the first entries are queued, and not once they are durable.
        write_frames(&self.local.wal, ShardId::CATALOG, Vec::new()).await?;
        Ok(self.local.directory.update(|identity| identity.is_founding = false)?)
    }

    async fn prepare_founder(&self, node: NodeId, shards: &[ShardId]) -> Result<Vec<Member>> {
        loop {
            match self.local.peers.call(node, Call::Prepare(shards.to_vec())).await {
                // A node whose disk has failed stops itself, and the founding waits for its return.
                Err(error) if error.is_retriable() || matches!(error.kind(), Storage | DiskFull) => {
                    tokio::time::sleep(FOUNDING_RETRY).await;
                }
                prepared => return prepared,
            }
        }
    }
}

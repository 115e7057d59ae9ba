//! Keeps a node out of elections while it is in maintenance or stopping.
//!
//! A node in maintenance still votes. It stands for election only in a group that no serving node can lead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use logmill_catalog::nodes::Role;
use logmill_shard::LogPosition;
use logmill_types::{NodeId, ShardId};
use tokio::time::{Instant, timeout};

use super::RECHECK_AFTER;
use crate::protocol::Call;
use crate::{Cluster, View};

/// Serving nodes that are up may still fail to elect a leader, for example if they cannot reach each other. A node in
/// maintenance stands for election once its group has had a quorum and no leader for this long.
const LONGEST_WITHOUT_LEADER: Duration = Duration::from_secs(10);

/// The voters of a group that has a quorum and no leader.
struct Voters {
    majority: usize,
    /// The other nodes that are up, are not in maintenance, and stand for election.
    candidates: Vec<NodeId>,
}

impl Cluster {
    pub(crate) async fn avoid_elections(self: Arc<Self>) {
        let (mut view, mut catalog) = (self.watch_view(), self.watch_catalog());
        let mut leaderless_since = BTreeMap::new();
        loop {
            let is_in_maintenance = self.is_in_maintenance(self.node());
            for group in self.groups_and_catalog() {
                let (shard, Some(replica)) = (group.id(), group.replica()) else { continue };
                let voters = is_in_maintenance.then(|| self.voters_without_leader(shard)).flatten();
                let since = leaderless_since.remove(&shard).unwrap_or_else(Instant::now);
                let stands = match voters {
                    Some(voters) => {
                        leaderless_since.insert(shard, since);
                        since.elapsed() >= LONGEST_WITHOUT_LEADER || !self.can_elect_another(shard, voters).await
                    }
                    None => !is_in_maintenance,
                };
                replica.raft.runtime_config().elect(stands && !self.local.peers.own_status().is_stopping);
            }
            tokio::select! {
                _ = view.changed() => {}
                _ = catalog.changed() => {}
                () = tokio::time::sleep(RECHECK_AFTER), if !leaderless_since.is_empty() => {}
            }
        }
    }

    fn is_in_maintenance(&self, node: NodeId) -> bool {
        self.catalog().nodes.get(&node).is_some_and(|node| node.role == Role::Maintenance)
    }

    /// `None` if the group has a leader, or too few voters are up to elect one.
    fn voters_without_leader(&self, shard: ShardId) -> Option<Voters> {
        let view = View::clone(&self.view());
        let own = view.0[&self.node()].replicas.get(&shard).filter(|_| view.leader(shard).is_none())?;
        let voters = own.slots.iter().filter(|slot| slot.votes).map(|slot| slot.member);
        let majority = voters.clone().count() / 2 + 1;
        let running = voters.filter(|member| view.member(shard, *member).is_some_and(|replica| replica.runs()));
        let running: Vec<_> = running.map(|member| member.node()).collect();
        let stands =
            |node: &NodeId| *node != self.node() && !view.0[node].is_stopping && !self.is_in_maintenance(*node);
        (running.len() >= majority)
            .then(|| Voters { majority, candidates: running.into_iter().filter(stands).collect() })
    }

    /// Whether another node can win. Candidates that form a majority need no other vote. Fewer need this node's vote,
    /// which requires a log at least as recent. A candidate that is slow to report its log is assumed to have one.
    async fn can_elect_another(&self, shard: ShardId, Voters { majority, candidates }: Voters) -> bool {
        if candidates.len() >= majority {
            return true;
        }
        let own_last = self.last_entry(shard).ok().flatten();
        let gets_vote = |node| async move {
            let asking = self.local.peers.call::<Option<LogPosition>>(node, Call::LastEntry(shard));
            !matches!(timeout(RECHECK_AFTER, asking).await, Ok(Ok(last)) if last < own_last)
        };
        join_all(candidates.into_iter().map(gets_vote)).await.contains(&true)
    }
}

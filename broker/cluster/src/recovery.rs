//! `cluster recover`: goes on without nodes that are gone for good, from the longest log that is left of each group.

use logmill_log::wal::Frame;
use logmill_proto::catalog::Change;
use logmill_proto::nodes::NodeChange;
use logmill_proto::{Error, ErrorKind, NodeId, RequestId, Result, ShardId};
use logmill_shard::LogPosition;
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use crate::health::list_nodes;
use crate::local::write_frames;
use crate::network::Lane;
use crate::protocol::Call;
use crate::raft::stored;
use crate::routing::LEADER_PATIENCE;
use crate::status::{Condition, group_name};
use crate::{Cluster, View};

/// Past any term that the lost nodes can have reached, so that no two different entries ever share one.
const TERM_GAP: u64 = 1000;

impl Cluster {
    /// Returns what was done. It is harmless to repeat.
    pub async fn recover(&self) -> Result<Vec<String>> {
        let leaderless = |view: &View| {
            self.groups_and_catalog().map(|group| group.id()).filter(|id| view.leader(*id).is_none()).collect::<Vec<_>>()
        };
        let mut views = self.watch_view();
        let _ = timeout(LEADER_PATIENCE, async { drop(views.wait_for(|view| leaderless(view).is_empty()).await) }).await;
        let view = self.view().clone();
        if leaderless(&view).is_empty() {
            return Ok(vec!["every shard has a quorum, so nothing was changed".to_owned()]);
        }

        let mut heirs = Vec::new();
        for shard in leaderless(&view) {
            heirs.push((shard, self.find_heir(&view, shard).await?));
        }
        let mut steps = Vec::new();
        for (shard, heir) in heirs {
            let term = view.replicas(shard).map(|replica| replica.term).max().unwrap_or(0) + TERM_GAP;
            let node = heir.unwrap_or(self.node());
            self.local.peers.call::<()>(node, Lane::Control, Call::Usurp { shard, term }).await?;
            steps.push(match heir {
                Some(_) => format!("{} goes on from its replica on node {node}", group_name(shard)),
                None => format!("{} had no replica left, and starts empty on node {node}", group_name(shard)),
            });
        }
        let lost: Vec<_> = self.addresses().into_keys().filter(|node| !view.is_up(*node)).collect();
        let abandon = Change::Nodes(NodeChange::Abandon(lost.clone()));
        // A long log takes a while to apply, and without this change the recovery is not whole.
        while let Err(error) = self.change_catalog(RequestId::default(), abandon.clone()).await {
            if !error.is_retriable() {
                return Err(error);
            }
        }
        steps.extend((!lost.is_empty()).then(|| format!("removed {} from the cluster", list_nodes(lost))));
        steps.iter().for_each(|step| tracing::warn!("recovery: {step}"));
        Ok(steps)
    }

    /// `None` if no node that is up has the shard.
    async fn find_heir(&self, view: &View, shard: ShardId) -> Result<Option<NodeId>> {
        let mut logs = Vec::new();
        for replica in view.replicas(shard).filter(|replica| replica.runs()).collect::<Vec<_>>() {
            let node = replica.member.node();
            let last: Option<LogPosition> = self.local.peers.call(node, Lane::Control, Call::LastEntry(shard)).await?;
            logs.extend(last.map(|last| (last, replica.condition == Condition::Sound, node)));
        }
        let heir = logs.into_iter().max().map(|(.., node)| node);
        if heir.is_none() && (shard == ShardId::CATALOG || view.replicas(shard).any(|replica| !replica.runs())) {
            let problem = format!("no node that is up has a usable replica of {}", group_name(shard));
            return Err(Error::new(ErrorKind::Conflict, format!("{problem}, so nothing was changed"))
                .with_help("start a node that has one, or restore one from a copy"));
        }
        Ok(heir)
    }

    pub(crate) fn last_entry(&self, shard: ShardId) -> Result<Option<LogPosition>> {
        let replica = self.group(shard)?.replica();
        Ok(replica.and_then(|replica| replica.raft.data_metrics().borrow_watched().last_log).as_ref().map(stored::position))
    }

    pub(crate) async fn usurp(&self, shard: ShardId, term: u64) -> Result<()> {
        let (member, local) = (self.prepare(&[shard]).await?[0], &self.local);
        let (group, _changing) = (self.group(shard)?, local.changing_replicas.lock().await);
        group.member(member)?;
        group.close().await;
        let usurping = async {
            // Once the vote is durable, so is every entry that was on its way.
            write_frames(&local.wal, shard, vec![Frame::Vote(stored::encode_own_vote(term, member))]).await?;
            let index = local.wal.state(shard).entries.end;
            let payload = stored::encode_sole_membership(LogPosition { term, index }, member);
            write_frames(&local.wal, shard, vec![Frame::Entry { index, payload }]).await?;
            group.open(member, local.directory.read(|identity| identity.log)).await
        };
        self.or_stop(usurping.await)
    }
}

//! `cluster recover` continues without permanently lost nodes, from the longest surviving log of each group.

use std::time::Duration;

use logmill_catalog::Change;
use logmill_catalog::nodes::NodeChange;
use logmill_log::wal::Frame;
use logmill_shard::LogPosition;
use logmill_types::{Error, ErrorKind, RequestId, Result, ShardId};
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use crate::cluster::LEADER_TIMEOUT;
use crate::health::list_nodes;
use crate::local::write_frames;
use crate::protocol::Call;
use crate::raft::stored;
use crate::status::{Condition, group_name};
use crate::{Cluster, View};

/// Recovery skips this many terms, past any that the lost nodes can have reached, so no term is used twice.
const TERM_GAP: u64 = 1000;

impl Cluster {
    /// Revives the groups that lost their quorum, and returns the steps taken. If interrupted, it can be run again.
    pub async fn recover(&self) -> Result<Vec<String>> {
        let _one_at_a_time = self.recovering.lock().await;
        let groups = || self.groups_and_catalog().map(|group| group.id());
        let mut views = self.watch_view();
        let all_led = async { drop(views.wait_for(|view| groups().all(|id| view.leader(id).is_some())).await) };
        let _ = timeout(LEADER_TIMEOUT, all_led).await;
        let view = self.view().clone();
        let stuck: Vec<_> = groups().filter(|id| self.is_stuck(&view, *id)).collect();
        let lost: Vec<_> = self.addresses().into_keys().filter(|node| !view.is_up(*node)).collect();
        let is_half_done =
            view.best_informed(ShardId::CATALOG).is_some_and(|it| it.slots.len() == 1 && it.term >= TERM_GAP);
        if stuck.is_empty() && (lost.is_empty() || !is_half_done) {
            return Ok(vec!["every shard has a quorum, so nothing was changed".to_owned()]);
        }

        // The lost nodes are shut out, and the jobs paused, before any shard goes on without them.
        let mut steps = Vec::new();
        if stuck.contains(&ShardId::CATALOG) {
            steps.push(self.revive(&view, ShardId::CATALOG).await?);
        }
        let abandon = Change::Nodes(NodeChange::Abandon(lost.clone()));
        // A long log takes a while to apply.
        while let Err(error) = self.change_catalog(RequestId::default(), abandon.clone()).await {
            if !error.is_retriable() {
                return Err(error);
            }
            sleep(Duration::from_millis(50)).await;
        }
        steps.extend((!lost.is_empty()).then(|| format!("removed {} from the cluster", list_nodes(lost))));
        for shard in stuck.into_iter().filter(|shard| *shard != ShardId::CATALOG) {
            steps.push(match self.revive(&view, shard).await {
                Err(error) if error.kind() == ErrorKind::Conflict => error.message().to_owned(),
                revived => revived?,
            });
        }
        if !self.catalog().jobs.is_empty() {
            steps.push(
                "paused every job, since its results may be off by what was lost: resume it, or create it again"
                    .to_owned(),
            );
        }
        steps.iter().for_each(|step| tracing::warn!("recovery: {step}"));
        Ok(steps)
    }

    /// Whether a group needs recovery. Recovering one that is only between leaders would lose its new commits.
    fn is_stuck(&self, view: &View, shard: ShardId) -> bool {
        let needs_the_lost = view.replicas(shard).all(|replica| replica.is_changing || !replica.runs());
        view.leader(shard).is_none() && (needs_the_lost || self.missing_quorum(shard).is_some())
    }

    async fn revive(&self, view: &View, shard: ShardId) -> Result<String> {
        let (name, mut logs) = (group_name(shard), Vec::new());
        for replica in view.replicas(shard).filter(|replica| replica.runs()).collect::<Vec<_>>() {
            let node = replica.member.node();
            let last: Option<LogPosition> = self.local.peers.call(node, Call::LastEntry(shard)).await?;
            logs.extend(last.map(|last| (last, replica.condition == Condition::Sound, node)));
        }
        let heir = logs.into_iter().max().map(|(.., node)| node);
        if heir.is_none() && (shard == ShardId::CATALOG || view.replicas(shard).any(|replica| !replica.runs())) {
            let problem = format!("{name} is left as it is, since no node that is up has a usable replica of it");
            return Err(Error::new(ErrorKind::Conflict, problem)
                .with_help("start a node that has one, or restore one from a copy"));
        }
        let term = view.replicas(shard).map(|replica| replica.term).max().unwrap_or(0) + TERM_GAP;
        let node = heir.unwrap_or(self.node());
        self.local.peers.call::<()>(node, Call::ForceSoleMember { shard, term }).await?;
        let mut views = self.watch_view();
        let _ = views.wait_for(|view| view.leader(shard).is_some() || !view.is_up(node)).await;
        Ok(match heir {
            Some(_) => format!("{name} goes on from its replica on node {node}"),
            None => format!("{name} had no replica left, and starts empty on node {node}"),
        })
    }

    pub(crate) fn last_entry(&self, shard: ShardId) -> Result<Option<LogPosition>> {
        let Some(replica) = self.group(shard)?.replica() else { return Ok(None) };
        let last = replica.raft.data_metrics().borrow_watched().last_log;
        Ok(last.as_ref().map(stored::position))
    }

    pub(crate) async fn force_sole_member(&self, shard: ShardId, term: u64) -> Result<()> {
        let (member, local) = (self.prepare(&[shard]).await?[0], &self.local);
        let (group, _changing) = (self.group(shard)?, local.changing_replicas.lock().await);
        let replaced = group.member(member)?;
        group.stop().await;
        let forcing = async {
            local.purge_behind(&replaced.shard).await?;
            local.env.blocking(move || replaced.shard.close()).await;
            // Once the vote is durable, so is every entry that was queued before it.
            write_frames(&local.wal, shard, vec![Frame::Vote(stored::encode_own_vote(term, member))]).await?;
            let index = local.wal.state(shard).entries.end;
            let payload = stored::encode_sole_membership(LogPosition { term, index }, member);
            write_frames(&local.wal, shard, vec![Frame::Entry { index, payload }]).await?;
            group.open(member, local.directory.read(|identity| identity.log)).await
        };
        self.or_stop(forcing.await)
    }
}

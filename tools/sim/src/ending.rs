//! Ends a run. Once the faults stop, the cluster must make progress again, and the replicas must match the history.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use logmill_catalog::nodes::{REPLICAS, Role};
use logmill_catalog::{Catalog, Change, JobState};
use logmill_cluster::Bootstrap;
use logmill_engine::Broker;
use logmill_service::RequestContext;
use logmill_shard::Shard;
use logmill_types::time::END;
use logmill_types::{NodeId, RequestId, ShardId, TopicId};
use tokio::time::{Instant, sleep};

use crate::history::{Logs, Replica, Verdict, compare, ensure};
use crate::job::{self, COPY, INPUT, JOURNAL, OUTPUT, RECENT, TABLE};
use crate::machine::MAX_SKEW;
use crate::network::address;
use crate::world::World;
use crate::{groups, operations, table, transactions};

const DEADLINE: Duration = Duration::from_secs(120);

impl World {
    /// Returns the problems reported by the nodes that are staying in the cluster.
    pub fn problems(&self) -> Vec<String> {
        let staying = self.staying();
        let of_node = |node: &NodeId| {
            let Some((_, context)) = self.serving(*node) else { return vec![format!("node {node} is not serving")] };
            let mut info = context.cluster().info();
            let listed: Vec<_> = info.nodes.iter().map(|node| NodeId(node.id)).collect();
            info.problems.extend((listed != staying).then(|| format!("node {node} lists {listed:?}")));
            info.problems
        };
        staying.iter().flat_map(of_node).collect()
    }

    /// Repairs every fault, and waits until the jobs and the replicas have caught up.
    pub async fn settle(&self) -> Verdict<Vec<Replica>> {
        let deadline = Instant::now() + DEADLINE;
        // Log time never goes back, so a timeout that began under the fastest clock needs one as fast to expire.
        self.machines.borrow().values().for_each(|machine| machine.clock.skew.store(MAX_SKEW, Ordering::Relaxed));
        loop {
            self.reap()?;
            self.repair_faults();
            sleep(Duration::from_millis(300)).await;
            match self.try_to_settle().await? {
                Ok(replicas) => return Ok(replicas),
                Err(why) if Instant::now() > deadline => return Err(format!("the cluster does not settle: {why}")),
                Err(why) => tracing::debug!("not settled: {why}"),
            }
        }
    }

    pub async fn settle_and_check(&self) -> Verdict<Logs> {
        let deadline = Instant::now() + DEADLINE;
        let replicas = loop {
            let is_defined = self.define().await?.is_some();
            let replicas = self.settle().await?;
            if is_defined && table::is_compacted(&compare(&replicas)?, self.topic(TABLE)?) {
                break replicas;
            }
            ensure(Instant::now() < deadline, || {
                "the jobs cannot be created, or the table is not compacted".to_owned()
            })?;
        };
        let (history, topic) = (self.history.borrow(), |name| self.topic(name));
        let logs = history.check(&replicas, topic(INPUT)?)?;
        job::check(logs.records(topic(INPUT)?), logs.records(topic(OUTPUT)?))?;
        operations::check_views(&*self.catalog()?, &logs)?;
        groups::check(&logs, topic(INPUT)?, topic(COPY)?)?;
        let journal = table::journal(&logs, topic(JOURNAL)?);
        table::check(&history, &logs, topic(TABLE)?, &journal)?;
        table::check_offsets(&history, &logs, topic(TABLE)?, true)?;
        table::check_offsets(&history, &logs, topic(RECENT)?, false)?;
        let shown =
            logs.records(topic(INPUT)?).map(|record| record.value.as_str()).chain(journal.into_values().flatten());
        transactions::check(&history, &shown.collect(), &logs).map(|()| logs)
    }

    pub fn catalog(&self) -> Verdict<Arc<Catalog>> {
        let serving = self.staying().into_iter().find_map(|node| self.serving(node));
        serving.map(|(_, context)| context.cluster().catalog()).ok_or_else(|| "no node is serving".to_owned())
    }

    fn topic(&self, name: &str) -> Verdict<TopicId> {
        self.catalog()?.topic(name).map(|topic| topic.id).map_err(|error| error.to_string())
    }

    /// Checks once whether the cluster has settled. The inner error says why it has not.
    async fn try_to_settle(&self) -> Verdict<Result<Vec<Replica>, String>> {
        self.see_leavers_off().await?;
        if let Some(problem) = self.problems().pop() {
            return Ok(Err(problem));
        }
        let (progress, mut reports) = tokio::sync::mpsc::channel(1000);
        let drain = async |context: &RequestContext| {
            for job in context.cluster().fresh_catalog().await?.jobs.values() {
                if job.state == JobState::Paused {
                    let resume = Change::ResumeJob { name: job.name.clone(), skip: false };
                    context.change(RequestId::default(), resume).await?;
                }
                context.wait_for_job(&job.name, None, &progress).await?;
            }
            Ok(())
        };
        if self.at_any_node(2, drain).await?.is_none() {
            let last = std::iter::from_fn(|| reports.try_recv().ok()).last();
            let job = last.and_then(|report| report.ok()?.job).map(|job| (job.name, job.explanation));
            return Ok(Err(format!("a job does not catch up: {job:?}")));
        }
        sleep(Duration::from_millis(200)).await;
        Ok(self.read_replicas())
    }

    pub async fn see_leavers_off(&self) -> Verdict {
        for node in self.nodes().into_iter().filter(|node| !self.staying().contains(node)) {
            self.set_role(node, Role::Leaving).await?;
            self.redirect_joiners(node);
        }
        Ok(())
    }

    /// Points wiped nodes at another member, as an operator would, since they cannot join through a node that has left.
    fn redirect_joiners(&self, gone: NodeId) {
        let Some(other) = self.staying().into_iter().find(|node| self.serving(*node).is_some()) else { return };
        for machine in self.machines.borrow_mut().values_mut() {
            if matches!(&machine.options.bootstrap, Bootstrap::Join(through) if *through == address(gone)) {
                machine.options.bootstrap = Bootstrap::Join(address(other));
                machine.kill();
            }
        }
    }

    fn read_replicas(&self) -> Result<Vec<Replica>, String> {
        let (staying, mut shards) = (self.staying(), BTreeMap::<_, Vec<_>>::new());
        for node in &staying {
            let (_, context) = self.serving(*node).ok_or("a node has stopped")?;
            for group in context.cluster().groups_and_catalog() {
                shards.entry(group.id()).or_default().extend(group.shard());
            }
        }
        for (id, replicas) in &shards {
            let wanted = if *id == ShardId::CATALOG { staying.len() } else { staying.len().min(REPLICAS) };
            let positions: Vec<_> = replicas.iter().map(|shard| shard.applied()).collect();
            if positions.len() != wanted || BTreeSet::from_iter(&positions).len() != 1 {
                return Err(format!("the replicas of shard {id} are at {positions:?}"));
            }
            let has_messages = |shard: &Arc<Shard>| shards.keys().any(|receiver| shard.outbox(*receiver).bytes > 0);
            if replicas.iter().any(|shard| has_messages(shard) || !shard.overdue_ongoing_transactions(END).is_empty()) {
                return Err(format!("shard {id} has an open transaction, or messages to deliver"));
            }
        }
        shards.values().flatten().map(|shard| Replica::read(shard).map_err(|error| error.to_string())).collect()
    }
}

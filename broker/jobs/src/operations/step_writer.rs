//! Commits steps on behalf of a frozen task. They are fenced like a task's, so a deposed leader changes nothing.

use logmill_catalog::Job;
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, Propose, RpcService};
use logmill_shard::{Command, Outcome};
use logmill_topics::outbox;
use logmill_types::step::{Step, TaskSummary};
use logmill_types::{Error, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::Operations;

/// Large enough to hide the cost of a commit, small enough not to delay other writes on the shard.
pub(super) const STEP_BYTES: usize = 1 << 20;

/// Proposes a step. The reply says whether it was accepted as the next step, and comes once its output is readable.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProposeStep(Box<Step>);

impl LeaderRpc for ProposeStep {
    type Answer = bool;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Operations, leadership: &Leadership) -> Result<bool> {
        service.admission.check_disks(leadership.shard().id())?;
        let receivers = self.0.outputs.iter().map(|output| output.shard).collect();
        let outcome = service.admission.propose(leadership, Command::Step(self.0)).await?;
        outbox::await_delivery(leadership, receivers).await.map(|()| outcome == Outcome::Done)
    }
}

fn fenced() -> Error {
    Error::unavailable("another node has taken the work over, or a step's fate is unknown")
}

pub(super) struct StepWriter<'a> {
    service: &'a Operations,
    pub shard: ShardId,
    /// The step that the next `commit` proposes.
    pub step: Step,
}

impl<'a> StepWriter<'a> {
    pub async fn start(service: &'a Operations, job: &Job, shard: ShardId) -> Result<Self> {
        let start = Propose(Command::StartTask { job: job.id, revision: job.revision });
        let Outcome::Started(epoch) = service.cluster.ask(shard, start).await? else { return Err(fenced()) };
        let ((inputs, received, state, sent, outputs), summary) = (Default::default(), TaskSummary::default());
        let step = Step { job: job.id, epoch, number: 0, inputs, received, summary, state, sent, outputs };
        Ok(Self { service, shard, step })
    }

    pub async fn commit(&mut self) -> Result<()> {
        let Step { job, epoch, number, .. } = self.step;
        let ((inputs, received, state, sent, outputs), summary) = (Default::default(), self.step.summary.clone());
        let next = Step { job, epoch, number: number + 1, inputs, received, summary, state, sent, outputs };
        let step = Box::new(std::mem::replace(&mut self.step, next));
        self.service.ask(self.shard, ProposeStep(step)).await?.then_some(()).ok_or_else(fenced)
    }
}

//! Takes steps in the place of a frozen task. They are fenced as a task's are, so a replaced leader changes nothing.

use logmill_cluster::Lead;
use logmill_cluster::network::Lane;
use logmill_proto::catalog::Job;
use logmill_proto::step::{Step, TaskSummary};
use logmill_proto::{Error, Result, ShardId};
use logmill_shard::{Command, Outcome};
use serde::{Deserialize, Serialize};

use crate::questions::{Propose, Question};
use crate::{Service, outbox};

/// Large enough to hide the cost of a commit, small enough not to delay other writes on the shard.
pub(super) const STEP_BYTES: usize = 1 << 20;

/// The answer is whether it was the next step, and comes once its output can be read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProposeStep(Box<Step>);

impl Question for ProposeStep {
    type Answer = bool;
    const LANE: Lane = Lane::Bulk;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<bool> {
        service.check_disks(lead.shard().id())?;
        let receivers = self.0.outputs.iter().map(|output| output.shard).collect();
        let outcome = service.propose_admitted(lead, Command::Step(self.0)).await?;
        outbox::await_delivery(lead, receivers).await.map(|()| outcome == Outcome::Done)
    }
}

fn fenced() -> Error {
    Error::unavailable("another node has taken the work over, or a step's fate is unknown")
}

pub(super) struct Deputy<'a> {
    service: &'a Service,
    pub shard: ShardId,
    /// The one being built.
    pub step: Step,
}

impl<'a> Deputy<'a> {
    pub async fn start(service: &'a Service, job: &Job, shard: ShardId) -> Result<Self> {
        let start = Propose(Command::StartTask { job: job.id, revision: job.revision });
        let Outcome::Started(epoch) = service.ask(shard, start).await? else { return Err(fenced()) };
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

//! What the service asks of a shard's leader. The same code answers, on this node or on another.

use std::sync::Arc;
use std::time::Duration;

use logmill_cluster::network::{Lane, Pipe};
use logmill_cluster::{Lead, Leader};
use logmill_proto::wire::decode_message;
use logmill_proto::{PartitionId, Result, ShardId};
use logmill_shard::{Command, Outcome};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::edges::{FetchEdge, ReleaseEdge};
use crate::fetch::Read;
use crate::groups::*;
use crate::jobs::{AwaitEntry, AwaitViewWatermark, DescribeTask, ReadState, ReadViewWatermark, VisitSink};
use crate::lookup::FindOffset;
use crate::operations::{HoldCommits, ImportBatches, ProposeStep, ReadExtent, ScanState, TakeExtents};
use crate::outbox::Deliver;
use crate::produce::Append;
use crate::topics::Survey;
use crate::transactions::{Coordinate, ListTransactions};
use crate::upkeep::Trim;
use crate::{Service, check_id};

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// Each is harmless to repeat.
pub(crate) trait Question: Clone + Send + Sync + Into<AnyQuestion> {
    type Answer: Serialize + DeserializeOwned + Send + 'static;
    const LANE: Lane = Lane::Control;

    fn answer(self, service: &Service, lead: &Lead) -> impl Future<Output = Result<Self::Answer>> + Send;
}

macro_rules! questions {
    ($($name:ident),*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum AnyQuestion {
            $($name($name)),*
        }

        $(impl From<$name> for AnyQuestion {
            fn from(question: $name) -> Self {
                Self::$name(question)
            }
        })*

        impl AnyQuestion {
            async fn reply(self, service: &Service, shard: ShardId, pipe: Pipe) -> Result<()> {
                match self {
                    $(Self::$name(question) => service.reply(question, shard, pipe).await),*
                }
            }
        }
    };
}

questions!(
    Propose,
    Append,
    Read,
    FindOffset,
    DescribeTask,
    AwaitEntry,
    FetchEdge,
    ReleaseEdge,
    Deliver,
    Survey,
    Trim,
    Coordinate,
    ListTransactions,
    JoinGroup,
    SyncGroup,
    Heartbeat,
    LeaveGroup,
    DescribeGroup,
    ListGroups,
    DeleteGroup,
    FetchOffsets,
    CommitOffsets,
    DeleteOffsets,
    ReadViewWatermark,
    AwaitViewWatermark,
    ScanState,
    ProposeStep,
    ReadState,
    VisitSink,
    ImportBatches,
    HoldCommits,
    TakeExtents,
    ReadExtent
);

/// For a small command, which no limit holds back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Propose(pub Command);

impl Question for Propose {
    type Answer = Outcome;

    async fn answer(self, _: &Service, lead: &Lead) -> Result<Outcome> {
        lead.propose(self.0).await
    }
}

impl Service {
    /// Fails once the shard has gone some seconds without a leader that answers.
    pub(crate) async fn ask<Q: Question>(&self, shard: ShardId, question: Q) -> Result<Q::Answer> {
        let attempt = |leader| {
            let question = question.clone();
            async move {
                match leader {
                    Leader::Here(lead) => question.answer(self, &lead).await,
                    Leader::Elsewhere(node) => self.cluster.ask(node, shard, Q::LANE, &question.into()).await,
                }
            }
        };
        self.cluster.with_leader(shard, attempt).await
    }

    /// Likewise, at a partition's shard. If its topic is deleted meanwhile, that is the error.
    pub(crate) async fn ask_about<Q: Question>(&self, partition: PartitionId, question: Q) -> Result<Q::Answer> {
        let answer = self.ask(self.route(partition)?.1, question).await;
        answer.or_else(|error| self.route(partition).and(Err(error)))
    }

    /// Likewise, at the coordinator of a group or a transactional id.
    pub(crate) async fn ask_coordinator<Q: Question>(&self, name: &str, question: Q) -> Result<Q::Answer> {
        check_id(name)?;
        self.ask(self.coordinator(name), question).await
    }

    /// Likewise, at each of `shards`, with the answers one after another.
    pub(crate) async fn ask_each<T, Q: Question<Answer = Vec<T>>>(
        &self,
        shards: Vec<ShardId>,
        question: Q,
    ) -> Result<Vec<T>> {
        let asking: Vec<_> = shards.into_iter().map(|shard| self.ask(shard, question.clone())).collect();
        Ok(futures::future::try_join_all(asking).await?.into_iter().flatten().collect())
    }

    /// Asks for as long as it takes.
    pub(crate) async fn insist<Q: Question>(&self, shard: ShardId, question: Q) -> Result<Q::Answer> {
        persevere(|| self.ask(shard, question.clone())).await
    }

    pub(crate) async fn answer_questions(self: Arc<Self>, mut asked: mpsc::Receiver<logmill_cluster::Question>) {
        while let Some(logmill_cluster::Question { shard, body, mut pipe }) = asked.recv().await {
            let service = self.clone();
            self.cluster.lifecycle().spawn(async move {
                // If the pipe itself is what failed, there is nobody to tell.
                let _ = match decode_message::<AnyQuestion>(&body) {
                    Ok(question) => question.reply(&service, shard, pipe).await,
                    Err(error) => pipe.sender.send(&Err::<(), _>(error)).await,
                };
            });
        }
    }

    async fn reply(&self, question: impl Question, shard: ShardId, mut pipe: Pipe) -> Result<()> {
        let answering = async {
            let lead = self.cluster.lead(shard)?;
            lead.during(question.answer(self, &lead)).await
        };
        let answer = tokio::select! {
            biased;
            answer = answering => answer,
            _asker_has_gone = pipe.receiver.receive_frame() => return Ok(()),
        };
        pipe.sender.send(&answer).await
    }
}

/// Tries again after each failure that can pass.
pub(crate) async fn persevere<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if error.is_retriable() => {}
            done => return done,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

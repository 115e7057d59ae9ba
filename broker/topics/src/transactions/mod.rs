//! The transaction coordinator. Each call returns once its messages have reached the participants, so a producer can
//! write to a partition as soon as it has added it to the transaction, and can read its own commit.

mod timeouts;

use std::sync::Arc;

use async_trait::async_trait;
use logmill_cluster::{Cluster, LeaderRpc, Leadership, RpcService};
use logmill_shard::commands::{Phase, Transaction, TransactionCommand};
use logmill_shard::{Command, Outcome};
use logmill_types::admin::TransactionInfo;
use logmill_types::stamps::time_of;
use logmill_types::time::{END, Millis};
use logmill_types::transactions::{EndTxn, Epoch, InitProducerId, MAX_TIMEOUT, Participant, Writer};
use logmill_types::{ErrorCode, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::errors::{coordinator, unexpected};
use crate::{Admission, outbox};

/// Runs a command on a transactional id at its coordinator. The reply is the id's epoch after the command.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Coordinate(String, TransactionCommand);

impl LeaderRpc for Coordinate {
    type Answer = Epoch;

    async fn answer(self, service: &TransactionCoordinator, leadership: &Leadership) -> Result<Epoch> {
        let Self(id, command) = self;
        let added = match &command {
            TransactionCommand::AddPartitionsToTxn { participants, .. } => {
                Some(participants.iter().map(|(_, shard)| *shard).collect())
            }
            _ => None,
        };
        let epoch = match service.admission.propose(leadership, Command::Transaction(id.clone(), command)).await? {
            Outcome::Epoch(epoch) => epoch,
            other => return Err(unexpected(other)),
        };
        let receivers = match added {
            Some(receivers) => receivers,
            None => {
                let ended = leadership.shard().transaction(&id).map_err(|error| leadership.unreadable(error))?;
                ended.into_iter().flat_map(|ended| ended.participants.into_values()).collect()
            }
        };
        outbox::delivered(leadership, receivers).await.map(|()| epoch)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ListTransactions {
    Named(String),
    Open,
    /// Lists every transactional id, without its participants.
    All,
}

impl LeaderRpc for ListTransactions {
    type Answer = Vec<Transaction>;

    async fn answer(self, service: &TransactionCoordinator, leadership: &Leadership) -> Result<Vec<Transaction>> {
        leadership.confirm().await?;
        let shard = leadership.shard().clone();
        let list = move || match self {
            Self::Named(id) => shard.transaction(&id).map(Vec::from_iter),
            Self::Open => {
                shard.overdue_transactions(END).iter().filter_map(|id| shard.transaction(id).transpose()).collect()
            }
            Self::All => shard.pick_transactions(|mut transaction| {
                transaction.participants.clear();
                Some(transaction)
            }),
        };
        service.cluster.env().blocking(list).await.map_err(|error| leadership.unreadable(error))
    }
}

/// Coordinates the transactions of Kafka's clients and of Logmill's own.
pub struct TransactionCoordinator {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) admission: Arc<Admission>,
}

logmill_cluster::rpc_service!(TransactionCoordinator: Coordinate, ListTransactions);

impl TransactionCoordinator {
    async fn coordinate(&self, id: &str, command: TransactionCommand) -> Result<Epoch> {
        self.ask(coordinator(&self.cluster, id)?, Coordinate(id.to_owned(), command)).await
    }

    pub async fn init_producer_id(&self, InitProducerId { id, timeout, held }: InitProducerId) -> Result<Epoch> {
        if !(1..=MAX_TIMEOUT).contains(&timeout) {
            return Err(ErrorCode::TransactionTimeout.into());
        }
        self.coordinate(&id, TransactionCommand::InitProducerId { timeout, held }).await
    }

    fn home(&self, participant: &Participant) -> Result<ShardId> {
        match participant {
            Participant::Partition(id) => Ok(self.cluster.route(*id)?.1),
            Participant::Group(group) => coordinator(&self.cluster, group),
        }
    }

    /// Adds participants to the writer's transaction, and opens a transaction first if none is open.
    pub async fn add_to_transaction(&self, writer: &Writer, participants: Vec<Participant>) -> Result<()> {
        let Writer { id, epoch } = writer;
        let place = |participant| self.home(&participant).map(|shard| (participant, shard));
        let participants = participants.into_iter().map(place).collect::<Result<Vec<_>>>()?;
        self.cluster.await_destinations(participants.iter().map(|(_, shard)| *shard).collect::<Vec<_>>()).await?;
        self.coordinate(id, TransactionCommand::AddPartitionsToTxn { epoch: *epoch, participants }).await.map(drop)
    }

    /// Commits or aborts a transaction, and returns the epoch to use next. Repeating the same request is harmless.
    pub async fn end_transaction(&self, EndTxn { writer, commit, renews_epoch }: EndTxn) -> Result<Epoch> {
        self.coordinate(&writer.id, TransactionCommand::EndTxn { epoch: writer.epoch, commit, renews_epoch }).await
    }

    /// Lists every transactional id that these shards coordinate, without its participants.
    pub async fn transactions(&self, shards: Vec<ShardId>) -> Result<Vec<Transaction>> {
        self.ask_each(shards, ListTransactions::All).await
    }

    /// Lists the open transactions of all shards, oldest first.
    pub async fn open_transactions(&self) -> Result<Vec<TransactionInfo>> {
        let (open, known) =
            (self.ask_each(self.cluster.all_shards(), ListTransactions::Open).await?, self.cluster.catalog_state());
        let describe = |transaction: Transaction| {
            let Phase::Open { since } = transaction.phase else { return None };
            let [started_at, times_out_at]: [Millis; 2] = [since, transaction.deadline()?].map(time_of);
            let mut info = TransactionInfo { id: transaction.id, started_at, times_out_at, ..Default::default() };
            for participant in transaction.participants.into_keys() {
                match participant {
                    Participant::Group(group) => info.groups.push(group),
                    Participant::Partition(id) => {
                        let topic = known.topics_by_id.get(&id.topic);
                        info.partitions.extend(topic.map(|topic| format!("{}/{}", topic.name, id.index)));
                    }
                }
            }
            Some(info)
        };
        let mut listed: Vec<_> = open.into_iter().filter_map(describe).collect();
        listed.sort_by_key(|info| info.started_at);
        Ok(listed)
    }
}

/// The calls to the transaction coordinator that a transactional offset commit needs.
#[async_trait]
pub trait Transactions: Send + Sync {
    /// Adds participants to the writer's transaction, except those that this node knows to be in it.
    async fn add_missing_to_transaction(&self, writer: &Writer, participants: Vec<Participant>) -> Result<()>;

    /// Returns what the coordinator knows about a transactional id.
    async fn transaction(&self, id: &str) -> Result<Option<Transaction>>;
}

#[async_trait]
impl Transactions for TransactionCoordinator {
    async fn add_missing_to_transaction(&self, writer: &Writer, mut participants: Vec<Participant>) -> Result<()> {
        participants.retain(|participant| {
            let leadership = self.home(participant).and_then(|shard| self.cluster.leadership(shard));
            !leadership.is_ok_and(|leadership| leadership.shard().is_in_transaction(participant.clone(), writer.epoch))
        });
        if participants.is_empty() { Ok(()) } else { self.add_to_transaction(writer, participants).await }
    }

    async fn transaction(&self, id: &str) -> Result<Option<Transaction>> {
        Ok(self.ask(coordinator(&self.cluster, id)?, ListTransactions::Named(id.to_owned())).await?.pop())
    }
}

//! Transactions for outside clients. Each call answers once its messages have reached the participants, so a producer
//! can write as soon as it has enlisted, and reads its own commit.

use logmill_cluster::Lead;
use logmill_proto::admin::TransactionInfo;
use logmill_proto::stamps::time_of;
use logmill_proto::time::{END, Millis};
use logmill_proto::transactions::{Claim, Decision, Epoch, MAX_TIMEOUT, Participant, Writer};
use logmill_proto::{Denial, Result, ShardId};
use logmill_shard::commands::{Phase, Transaction, TransactionCommand};
use logmill_shard::{Command, Outcome};
use serde::{Deserialize, Serialize};

use crate::questions::Question;
use crate::{Service, check_id, outbox, unexpected};

/// The answer is the epoch that the id has afterwards.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Coordinate(String, TransactionCommand);

impl Question for Coordinate {
    type Answer = Epoch;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Epoch> {
        let Self(id, command) = self;
        let enlisted = match &command {
            TransactionCommand::Enlist { participants, .. } => {
                Some(participants.iter().map(|(_, shard)| *shard).collect())
            }
            _ => None,
        };
        let epoch = match service.propose_admitted(lead, Command::Transaction(id.clone(), command)).await? {
            Outcome::Epoch(epoch) => epoch,
            other => return Err(unexpected(other)),
        };
        let receivers = match enlisted {
            Some(receivers) => receivers,
            None => {
                let ended = lead.shard().transaction(&id).map_err(|error| lead.unreadable(error))?;
                ended.into_iter().flat_map(|ended| ended.participants.into_values()).collect()
            }
        };
        outbox::delivered(lead, receivers).await.map(|()| epoch)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ListTransactions {
    Named(String),
    Open,
    /// Without their participants.
    All,
}

impl Question for ListTransactions {
    type Answer = Vec<Transaction>;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Vec<Transaction>> {
        lead.confirm().await?;
        let shard = lead.shard().clone();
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
        service.cluster.env().blocking(list).await.map_err(|error| lead.unreadable(error))
    }
}

impl Service {
    pub async fn claim(&self, Claim { id, timeout, held }: Claim) -> Result<Epoch> {
        if !(1..=MAX_TIMEOUT).contains(&timeout) {
            return Err(Denial::TransactionTimeout.into());
        }
        self.ask_coordinator(&id, Coordinate(id.clone(), TransactionCommand::Claim { timeout, held })).await
    }

    fn home(&self, participant: &Participant) -> Result<ShardId> {
        match participant {
            Participant::Partition(id) => Ok(self.route(*id)?.1),
            Participant::Group(group) => check_id(group).map(|()| self.coordinator(group)),
        }
    }

    /// Opens a transaction unless the writer has one open, and lets it write to these.
    pub async fn enlist(&self, Writer { id, epoch }: &Writer, participants: Vec<Participant>) -> Result<()> {
        let place = |participant| self.home(&participant).map(|shard| (participant, shard));
        let participants = participants.into_iter().map(place).collect::<Result<Vec<_>>>()?;
        self.await_destinations(participants.iter().map(|(_, shard)| *shard).collect::<Vec<_>>()).await?;
        let enlist = TransactionCommand::Enlist { epoch: *epoch, participants };
        self.ask_coordinator(id, Coordinate(id.clone(), enlist)).await.map(drop)
    }

    /// Likewise, except for those that this node knows to be in the transaction.
    pub async fn enlist_missing(&self, writer: &Writer, mut participants: Vec<Participant>) -> Result<()> {
        participants.retain(|participant| {
            let lead = self.home(participant).and_then(|shard| self.cluster.lead(shard));
            !lead.is_ok_and(|lead| lead.shard().is_enlisted(participant.clone(), writer.epoch))
        });
        if participants.is_empty() { Ok(()) } else { self.enlist(writer, participants).await }
    }

    /// Returns the epoch to go on with. To repeat a decision is harmless.
    pub async fn decide(&self, Decision { writer, commit, renews_epoch }: Decision) -> Result<Epoch> {
        let decide = TransactionCommand::Decide { epoch: writer.epoch, commit, renews_epoch };
        self.ask_coordinator(&writer.id, Coordinate(writer.id.clone(), decide)).await
    }

    pub async fn transaction(&self, id: &str) -> Result<Option<Transaction>> {
        Ok(self.ask_coordinator(id, ListTransactions::Named(id.to_owned())).await?.pop())
    }

    /// Every id that these shards coordinate, without its participants.
    pub async fn transactions(&self, shards: Vec<ShardId>) -> Result<Vec<Transaction>> {
        self.ask_each(shards, ListTransactions::All).await
    }

    /// Oldest first.
    pub async fn open_transactions(&self) -> Result<Vec<TransactionInfo>> {
        let (open, known) = (self.ask_each(self.all_shards(), ListTransactions::Open).await?, self.cluster.catalog());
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

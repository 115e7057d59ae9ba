//! Transactions: atomic writes to any partitions, optionally together with a group's offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use logmill_types::admin::{self as wire, Empty};
use logmill_types::batch::{Sequence, sequence_after};
use logmill_types::groups::CommitScope;
use logmill_types::time::format_time;
use logmill_types::transactions::{EndTxn, InitProducerId, Writer};
use logmill_types::{Error, ErrorCode, ErrorKind, PartitionId, Result};
use logmill_wire::{Coordination, Reply, Request};
use serde::{Serialize, Serializer};

use crate::destination::Held;
use crate::link::Link;
use crate::stream::unexpected;
use crate::{Client, GroupConsumer, NewRecord};

/// Buffered records are sent once they reach this size.
const FLUSH_BYTES: usize = 2 << 20;

/// A producer that writes in transactions. A transaction begins with the first record after a commit or an abort.
///
/// ```no_run
/// use std::time::Duration;
///
/// use logmill_client::{Client, NewRecord};
///
/// # async fn example(client: Client) -> logmill_client::Result<()> {
/// let mut producer = client.transactional_producer("teller-1", Duration::from_secs(60)).await?;
/// producer.send("debits", NewRecord::new(b"30").key(b"account-1")).await?;
/// producer.send("credits", NewRecord::new(b"30").key(b"account-2")).await?;
/// producer.commit().await?;
/// # Ok(())
/// # }
/// ```
pub struct TransactionalProducer {
    link: Link,
    writer: Writer,
    held: Held,
    next_sequences: BTreeMap<PartitionId, i32>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Nothing has been sent.
    Idle,
    Open,
    /// Some writes may be missing, so the transaction can only be aborted.
    Broken,
    /// A commit was sent, and its outcome is not yet known.
    Committing,
}

/// An open transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TransactionInfo {
    /// Its producer's transactional id.
    pub id: String,
    /// When the transaction began, in milliseconds since 1970.
    #[serde(serialize_with = "as_rfc_3339")]
    pub started_at: i64,
    /// When the transaction will be aborted if it is still open.
    #[serde(serialize_with = "as_rfc_3339")]
    pub times_out_at: i64,
    /// The partitions that it writes to, each as `topic/partition`.
    pub partitions: Vec<String>,
    /// The groups whose offsets it commits.
    pub groups: Vec<String>,
}

fn as_rfc_3339<S: Serializer>(time: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    format_time(*time).serialize(serializer)
}

impl Client {
    /// Creates a producer with a transactional id. Any earlier producer with that id is fenced, and its open
    /// transaction aborted. A transaction that stays open for `timeout`, which can be up to a day, is aborted too.
    pub async fn transactional_producer(&self, id: &str, timeout: Duration) -> Result<TransactionalProducer> {
        let (link, timeout) = (Link::new(self.clone()), timeout.as_millis().try_into().unwrap_or(i64::MAX));
        let claim = InitProducerId { id: id.to_owned(), timeout, held: None };
        let writer = match link.coordinate(Coordination::InitProducerId(claim)).await? {
            Reply::Epoch(epoch) => Writer { id: id.to_owned(), epoch },
            other => return Err(unexpected(&other)),
        };
        let (held, next_sequences) = (Held::default(), BTreeMap::new());
        Ok(TransactionalProducer { link, writer, held, next_sequences, state: State::Idle })
    }

    /// The open transactions, oldest first.
    pub async fn transactions(&self) -> Result<Vec<TransactionInfo>> {
        let list =
            self.call(Empty {}, |mut admin, request| async move { admin.list_transactions(request).await }).await?;
        let describe = |wire::TransactionInfo { id, started_at, times_out_at, partitions, groups }| TransactionInfo {
            id,
            started_at,
            times_out_at,
            partitions,
            groups,
        };
        Ok(list.transactions.into_iter().map(describe).collect())
    }
}

impl TransactionalProducer {
    fn require_writable(&self) -> Result<()> {
        let refuse = |why, help| Err(Error::new(ErrorKind::Conflict, why).with_help(help));
        match self.state {
            State::Idle | State::Open => Ok(()),
            State::Broken => refuse("a write of this transaction has failed", "abort it"),
            State::Committing => refuse("the last commit may or may not have taken effect", "call `commit` again"),
        }
    }

    /// Adds a record to the transaction. If it is too large, or names a partition that the topic lacks, only that
    /// record is refused. After any other error the transaction can only be aborted.
    pub async fn send(&mut self, topic: &str, record: NewRecord<'_>) -> Result<()> {
        self.require_writable()?;
        self.held.push(&self.link.client, topic, &record, usize::MAX).await?;
        if self.held.bytes >= FLUSH_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Sends the buffered records. Consumers and jobs see them only after the commit.
    pub async fn flush(&mut self) -> Result<()> {
        self.require_writable()?;
        let (Writer { id, epoch }, link, mut sending) = (&self.writer, &self.link, Vec::new());
        for ((partition, shard), builders) in self.held.take() {
            let next = self.next_sequences.entry(partition).or_default();
            let requests = builders.into_iter().map(|builder| {
                let first = std::mem::replace(next, sequence_after(*next, builder.count()));
                let batch = builder.finish(Some(Sequence { producer: epoch.producer, epoch: epoch.number, first }));
                Request::AppendInTransaction { id: id.clone(), partition, batch: batch.transactional() }
            });
            let requests: Vec<_> = requests.collect();
            sending.push(async move {
                for request in requests {
                    link.ask(Some(shard), &request).await?;
                }
                Ok::<_, Error>(())
            });
        }
        if !sending.is_empty() {
            self.state = State::Broken;
            try_join_all(sending).await?;
            self.state = State::Open;
        }
        Ok(())
    }

    /// Commits the transaction, after which all its records can be read. After [`ErrorKind::UnknownOutcome`], call it
    /// again. After any other error, abort.
    pub async fn commit(&mut self) -> Result<()> {
        if self.state != State::Committing {
            self.flush().await?;
        }
        if self.state == State::Idle {
            return Ok(());
        }
        self.state = State::Committing;
        let decided = self.end_transaction(true).await;
        if decided.as_ref().is_err_and(|error| !error.is_retriable()) {
            self.state = State::Broken;
        }
        decided
    }

    /// Commits the transaction together with the offsets after everything that `consumer` has returned. If the consumer
    /// has lost partitions meanwhile, this aborts, rewinds the consumer, and fails with [`ErrorKind::Fenced`]. Both can
    /// then continue, unless this producer is itself fenced.
    pub async fn commit_with(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        if self.state == State::Committing {
            return self.commit().await;
        }
        let sending = async {
            self.flush().await?;
            let before = std::mem::replace(&mut self.state, State::Broken);
            let sends_offsets = consumer.has_moved();
            let scope = CommitScope::Transaction { writer: self.writer.clone(), adds_group: true };
            let suspended = consumer.send_offsets(scope).await?;
            self.state = if sends_offsets { State::Open } else { before };
            Ok::<_, Error>(suspended)
        };
        let committed = match sending.await {
            Ok(suspended) => self.commit().await.map(|()| consumer.note_committed(suspended)),
            Err(error) => Err(error),
        };
        if committed.is_err() {
            consumer.rewind();
        }
        if committed.is_err() && self.state != State::Committing {
            self.abort().await?;
        }
        committed
    }

    /// Aborts the transaction, so no consumer or job ever sees its records. It fails with [`ErrorKind::Fenced`] only if
    /// another producer has the id. If the records derive from a consumer's, call [`GroupConsumer::rewind`] too.
    pub async fn abort(&mut self) -> Result<()> {
        self.held.take();
        match self.state {
            State::Idle => return Ok(()),
            State::Open => self.state = State::Broken,
            State::Broken | State::Committing => {}
        }
        self.end_transaction(false).await.map_err(|error| match error.code() {
            Some(ErrorCode::NoTransaction) => Error::new(ErrorKind::Conflict, "the transaction has been committed")
                .with_help("call `commit` again to go on"),
            _ => error,
        })
    }

    async fn end_transaction(&mut self, commit: bool) -> Result<()> {
        let decision = EndTxn { writer: self.writer.clone(), commit, renews_epoch: true };
        match self.link.coordinate(Coordination::EndTxn(decision)).await? {
            Reply::Epoch(epoch) => (self.writer.epoch, self.state) = (epoch, State::Idle),
            other => return Err(unexpected(&other)),
        }
        self.next_sequences.clear();
        Ok(())
    }
}

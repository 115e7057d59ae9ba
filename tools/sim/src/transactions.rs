//! Runs transactional producers, and checks that each transaction is atomic.
//!
//! A transaction also commits its own number as an offset of the group that is named after its producer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use logmill_catalog::Topic;
use logmill_engine::Broker;
use logmill_service::RequestContext;
use logmill_types::batch::Sequence;
use logmill_types::groups::{Commit, CommitScope, GroupOffset, Membership};
use logmill_types::transactions::{EndTxn, InitProducerId, Participant, Writer};
use logmill_types::{ErrorKind, Result};
use tokio::time::sleep;

use crate::history::{History, Logs, Verdict, ensure};
use crate::world::World;

const TIMEOUT_MS: i64 = 2000;

#[derive(Clone, Debug, Hash)]
pub(crate) struct Transaction {
    id: &'static str,
    /// The positions of the transaction's writes in the history.
    writes: Vec<Range<usize>>,
    /// Whether the transaction committed. It is `None` while a commit has been requested but not answered.
    pub is_committed: Option<bool>,
}

impl World {
    /// Like `World::at_any_node`, for a client that may have been fenced or timed out.
    pub async fn unless_fenced<T>(
        &self,
        pause_ms: u64,
        work: impl AsyncFnOnce(&RequestContext) -> Result<T>,
    ) -> Verdict<Option<T>> {
        let excused = async |context: &RequestContext| match work(context).await {
            Err(error) if error.kind() == ErrorKind::Fenced => Ok(None),
            answer => answer.map(Some),
        };
        Ok(self.at_any_node(pause_ms, excused).await?.flatten())
    }

    pub async fn transact(&self, id: &'static str, topics: [&Topic; 2]) -> Verdict {
        while !self.is_ending.get() {
            let claim = InitProducerId { id: id.to_owned(), timeout: TIMEOUT_MS, held: None };
            let mut epoch = self.unless_fenced(300, async |context| context.init_producer_id(claim).await).await?;
            while let Some(current) = epoch.filter(|_| !self.is_ending.get()) {
                let (writer, number) =
                    (Writer { id: id.to_owned(), epoch: current }, self.history.borrow().transactions.len());
                let transaction = Transaction { id, writes: Vec::new(), is_committed: Some(false) };
                self.history.borrow_mut().transactions.push(transaction);
                let commit = self.fill(&writer, number, topics).await? && !self.random.one_in(3);
                if self.random.one_in(10) {
                    sleep(self.random.millis(0..2 * TIMEOUT_MS as u64)).await;
                }
                // The producer may abandon the transaction here, and leave it to time out.
                if self.is_ending.get() || self.random.one_in(20) {
                    break;
                }
                let note = |fate| self.history.borrow_mut().transactions[number].is_committed = fate;
                note((!commit).then_some(false));
                let decision = EndTxn { writer, commit, renews_epoch: true };
                epoch = self.unless_fenced(100, async |context| context.end_transaction(decision).await).await?;
                epoch.inspect(|_| note(Some(commit)));
            }
        }
        Ok(())
    }

    /// Writes a transaction's records, and returns whether all of them were stored.
    async fn fill(&self, writer: &Writer, number: usize, topics: [&Topic; 2]) -> Verdict<bool> {
        let mut sequences = BTreeMap::new();
        for _ in 0..self.random.within(1..4) {
            let partition = self.any_partition(topics[self.random.within(0..2) as usize]);
            let next = sequences.entry(partition).or_insert(0);
            let sequence = Sequence { producer: writer.epoch.producer, epoch: writer.epoch.number, first: *next };
            let sent = self.new_batch(number as u64, partition, Some(sequence));
            *next += sent.batch.offset_count() as i32;
            self.history.borrow_mut().transactions[number].writes.push(sent.writes.clone());
            // An error does not prove that an earlier attempt failed, so the outcome starts as unknown.
            self.note_answer(&sent, &Err(logmill_types::Error::new(ErrorKind::UnknownOutcome, "")));
            let write = async |context: &RequestContext| {
                context.cluster().fresh_catalog().await?;
                context.add_to_transaction(writer, vec![Participant::Partition(partition)]).await?;
                context.append(partition, sent.batch.transactional()).await
            };
            let Some(offset) = self.unless_fenced(100, write).await? else { return Ok(false) };
            self.note_answer(&sent, &Ok(offset));
        }
        let (by, scope) =
            (Membership::outsider(&writer.id), CommitScope::Transaction { writer: writer.clone(), adds_group: true });
        let commit = Commit { by, offsets: vec![(topics[0].partition(0), GroupOffset::at(number as u64))], scope };
        Ok(self.unless_fenced(100, async |context| context.commit_offsets(commit).await).await?.is_some())
    }
}

/// Checks that each transaction is atomic. `shown` has the values that `read_committed` consumers get.
pub(crate) fn check(history: &History, shown: &BTreeSet<&str>, logs: &Logs) -> Verdict {
    let mut last_committed = BTreeMap::new();
    for (number, Transaction { id, writes, is_committed }) in history.transactions.iter().enumerate() {
        let parts = writes.iter().flat_map(|places| &history.writes[places.clone()]);
        let seen: BTreeSet<_> = parts.map(|write| shown.contains(write.value.as_str())).chain(*is_committed).collect();
        ensure(seen.len() == 1, || {
            format!("transaction {number} is not whole, or not as it was answered: {is_committed:?}")
        })?;
        last_committed.extend(seen.contains(&true).then_some((*id, number as i64)));
    }
    let tellers = logs.offsets.iter().filter(|((group, _), _)| history.transactions.iter().any(|it| it.id == group));
    let offsets: BTreeMap<_, _> = tellers.map(|((group, _), offset)| (group.as_str(), *offset)).collect();
    ensure(offsets == last_committed, || {
        format!("transaction offsets are {offsets:?}, after commits of {last_committed:?}")
    })
}

impl History {
    pub(crate) fn is_in_transaction(&self, write: usize) -> bool {
        self.transactions.iter().flat_map(|transaction| &transaction.writes).any(|places| places.contains(&write))
    }
}

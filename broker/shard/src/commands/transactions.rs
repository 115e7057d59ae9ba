//! The transaction coordinator. Each decision is one log entry, and the outbox carries it to the participants.
//!
//! The outbox keeps its order, so the next transaction can begin before the last one's markers have arrived.

use std::collections::BTreeMap;

use logmill_log::StorageResult;
use logmill_types::time::Millis;
use logmill_types::transactions::{Epoch, Participant, Writer};
use logmill_types::{ErrorCode, ShardId};
use serde::{Deserialize, Serialize};

use super::{Apply, OutboxMessage, Outcome, Refusal, producers};
use crate::keys;
use crate::store::{Write, put};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TransactionCommand {
    InitProducerId {
        timeout: Millis,
        held: Option<Epoch>,
    },
    /// Opens a transaction unless one is open, and adds these participants to it.
    AddPartitionsToTxn {
        epoch: Epoch,
        participants: Vec<(Participant, ShardId)>,
    },
    EndTxn {
        epoch: Epoch,
        commit: bool,
        renews_epoch: bool,
    },
    /// Aborts the open transaction if it has timed out.
    Expire,
    /// Aborts a participant's orphaned transaction. It does nothing if the coordinator has one open there for this
    /// producer, in any epoch, because the marker could end that transaction instead.
    Disown {
        epoch: Epoch,
        participant: Participant,
        shard: ShardId,
    },
    /// Forgets the transactional id if it has no open transaction and has not been used since `idle_since`.
    Forget {
        idle_since: Millis,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Empty,
    Open { since: Millis },
    Decided { by: Epoch, commit: bool },
    TimedOut { epoch: Epoch },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    pub id: String,
    pub epoch: Epoch,
    /// The holder's previous epoch, kept in case the holder never received `epoch`.
    previous: Option<Epoch>,
    pub timeout: Millis,
    pub phase: Phase,
    /// The participants of the open transaction, or of the last one if none is open.
    pub participants: BTreeMap<Participant, ShardId>,
    pub last_active: Millis,
}

impl Transaction {
    pub fn deadline(&self) -> Option<Millis> {
        if let Phase::Open { since } = self.phase { Some(since.saturating_add(self.timeout)) } else { None }
    }

    fn check_holder(&self, epoch: Epoch) -> Result<(), ErrorCode> {
        match epoch {
            _ if epoch == self.epoch => Ok(()),
            _ if epoch.producer == self.epoch.producer || Some(epoch) == self.previous => {
                Err(ErrorCode::ProducerFenced)
            }
            _ => Err(ErrorCode::WrongProducer),
        }
    }
}

/// The outer error is this node's fault, and the inner one is the coordinator's refusal.
type Verdict = StorageResult<Result<(), ErrorCode>>;

impl Apply<'_> {
    pub(super) fn coordinate(&mut self, id: String, command: TransactionCommand) -> StorageResult<Outcome> {
        use TransactionCommand::*;
        let (key, now) = (keys::named(keys::TRANSACTIONS, &id), self.model.applied.time);
        let mut transaction = match (self.store.load::<Transaction>(&key)?, command) {
            (known, Disown { epoch, participant, shard }) => {
                let open = known.filter(|known| known.deadline().is_some() && known.epoch.producer == epoch.producer);
                if !open.is_some_and(|open| open.participants.contains_key(&participant)) {
                    self.post(shard, OutboxMessage::Marker { participant, epoch, commit: false })?;
                }
                return Ok(Outcome::Done);
            }
            (known, Forget { idle_since }) => {
                let is_idle = known.is_some_and(|known| known.deadline().is_none() && known.last_active < idle_since);
                self.writes.extend(is_idle.then_some(Write::Delete(key)));
                return Ok(Outcome::Done);
            }
            (None, InitProducerId { timeout, .. }) => {
                let (epoch, participants) = (self.first_epoch(), BTreeMap::new());
                Transaction { id, epoch, previous: None, timeout, phase: Phase::Empty, participants, last_active: now }
            }
            (None, _) => return Ok(ErrorCode::WrongProducer.into()),
            (Some(mut known), command) => {
                let changed = match command {
                    InitProducerId { timeout, held } => self.init_producer_id(&mut known, timeout, held)?,
                    AddPartitionsToTxn { epoch, participants } => {
                        self.add_to_transaction(&mut known, epoch, participants)?
                    }
                    EndTxn { epoch, commit, renews_epoch } => {
                        self.end_transaction(&mut known, epoch, commit, renews_epoch)?
                    }
                    _ => self.expire(&mut known).map(Ok)?,
                };
                if let Err(code) = changed {
                    return Ok(code.into());
                }
                known
            }
        };
        transaction.last_active = now;
        self.note_deadline(&transaction);
        self.writes.push(put(key, &transaction));
        Ok(Outcome::Epoch(transaction.epoch))
    }

    pub(super) fn holds_commits(&self) -> StorageResult<bool> {
        Ok(self.store.load::<Millis>(keys::COMMITS_HELD_UNTIL)?.is_some_and(|until| until > self.model.applied.time))
    }

    pub(super) fn hold_commits(&mut self, time: Option<Millis>) -> StorageResult<Outcome> {
        let (key, has_lapsed) = (keys::COMMITS_HELD_UNTIL.to_vec(), time.is_none() && !self.holds_commits()?);
        self.writes.push(match time {
            Some(time) => put(key, &(self.model.applied.time + time)),
            None => Write::Delete(key),
        });
        Ok(if has_lapsed { Outcome::Refused(Refusal::CommitsHeld) } else { Outcome::Done })
    }

    fn note_deadline(&mut self, transaction: &Transaction) {
        let (id, key) = (&transaction.id, keys::named(keys::DEADLINES, &transaction.id));
        match transaction.deadline().map(|deadline| (transaction.epoch, deadline)) {
            Some(open) => {
                self.writes.push(put(key, &(id, open)));
                self.model.deadlines.insert(id.clone(), open);
            }
            None => self.writes.extend(self.model.deadlines.remove(id).map(|_| Write::Delete(key))),
        }
    }

    fn first_epoch(&self) -> Epoch {
        Epoch { producer: producers::new_id(self.shard, self.position), number: 0 }
    }

    fn init_producer_id(&mut self, known: &mut Transaction, timeout: Millis, held: Option<Epoch>) -> Verdict {
        match held {
            Some(_) if held == known.previous => return Ok(Ok(())),
            Some(held) if held != known.epoch => return Ok(Err(ErrorCode::ProducerFenced)),
            _ => self.end(known, false, true)?,
        }
        (known.previous, known.timeout, known.phase) = (held, timeout, Phase::Empty);
        Ok(Ok(()))
    }

    fn add_to_transaction(
        &mut self,
        known: &mut Transaction,
        epoch: Epoch,
        participants: Vec<(Participant, ShardId)>,
    ) -> Verdict {
        if let Err(code) = known.check_holder(epoch) {
            return Ok(Err(code));
        }
        if known.deadline().is_none() {
            known.phase = Phase::Open { since: self.model.applied.time };
            known.participants.clear();
        }
        let deadline = known.deadline().unwrap_or_default();
        for (participant, shard) in participants {
            if known.participants.insert(participant.clone(), shard).is_none() {
                let writer = Writer { id: known.id.clone(), epoch };
                self.post(shard, OutboxMessage::Begin { participant, writer, deadline })?;
            }
        }
        Ok(Ok(()))
    }

    fn end_transaction(&mut self, known: &mut Transaction, epoch: Epoch, commit: bool, renews_epoch: bool) -> Verdict {
        match (known.phase, known.check_holder(epoch)) {
            (Phase::Decided { by, commit: decided }, _) if by == epoch => {
                return Ok(if decided == commit { Ok(()) } else { Err(ErrorCode::NoTransaction) });
            }
            (Phase::TimedOut { epoch: late }, _) if late == epoch && renews_epoch && !commit => return Ok(Ok(())),
            (_, Err(code)) => return Ok(Err(code)),
            _ if commit && known.deadline().is_none() => return Ok(Err(ErrorCode::NoTransaction)),
            _ => self.end(known, commit, renews_epoch)?,
        }
        known.phase = Phase::Decided { by: epoch, commit };
        Ok(Ok(()))
    }

    fn expire(&mut self, known: &mut Transaction) -> StorageResult<()> {
        if known.deadline().is_some_and(|deadline| deadline <= self.model.applied.time) {
            let epoch = known.epoch;
            self.end(known, false, true)?;
            known.phase = Phase::TimedOut { epoch };
        }
        Ok(())
    }

    /// Sends the markers of the open transaction, if there is one.
    fn end(&mut self, known: &mut Transaction, commit: bool, renews_epoch: bool) -> StorageResult<()> {
        let epoch = Epoch { number: known.epoch.number + i16::from(renews_epoch), ..known.epoch };
        for (participant, shard) in known.participants.iter().filter(|_| known.deadline().is_some()) {
            self.post(*shard, OutboxMessage::Marker { participant: participant.clone(), epoch, commit })?;
        }
        if renews_epoch {
            known.previous = Some(known.epoch);
            // `i16::MAX` is reserved for markers, so that every epoch that a producer holds can be fenced.
            known.epoch = if epoch.number == i16::MAX { self.first_epoch() } else { epoch };
        }
        Ok(())
    }
}

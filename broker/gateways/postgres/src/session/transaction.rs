//! The state of a session's transaction.
//!
//! Outside BEGIN, the statements of one simple query, or those up to a Sync, form an implicit transaction.

use logmill_engine::connection::StatementKind;
use logmill_types::units::excerpt;
use pgwire::messages::response::TransactionStatus;

use super::Session;
use super::statement::{Action, Statement};
use crate::failure::{Failure, Outcome, state};
use crate::settings::Snapshot;
use crate::syntax::Command;

/// Drivers that set a savepoint before each statement may never release one.
const MAX_SAVEPOINTS: usize = 10_000;
const MAX_SAVEPOINT_NAME_BYTES: usize = 255;

const COMMITTED_EARLY: &str = "Earlier statements of this transaction were already committed, and are not rolled back.";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Implicit,
    Explicit,
    /// A statement after BEGIN has failed, so only a rollback can follow.
    Failed,
}

struct Savepoint {
    name: String,
    writes: usize,
    settings: Snapshot,
    portals_made: u64,
    had_committed_early: bool,
}

#[derive(Default)]
pub(super) struct Transaction {
    phase: Phase,
    savepoints: Vec<Savepoint>,
    /// How many transactions have ended.
    pub number: u64,
    /// How many portals the session has made, and how many it had made when this transaction began.
    pub portals_made: u64,
    portals_before: u64,
    /// Whether a simple query with several statements is running.
    pub is_script: bool,
}

impl Transaction {
    pub fn status(&self) -> TransactionStatus {
        match self.phase {
            Phase::Implicit => TransactionStatus::Idle,
            Phase::Explicit => TransactionStatus::Transaction,
            Phase::Failed => TransactionStatus::Error,
        }
    }

    /// Whether the transaction is known to have several statements.
    pub fn is_block(&self) -> bool {
        self.phase != Phase::Implicit || self.is_script
    }

    /// Fails if the statement cannot run now. `None` stands for any statement that is not the gateway's own.
    pub fn admit(&self, command: Option<&Command>) -> Outcome {
        if self.phase != Phase::Failed
            || matches!(command, Some(Command::End { .. } | Command::RollbackTo(_) | Command::Empty))
        {
            return Ok(());
        }
        Err(Failure::new(state::IN_FAILED_SQL_TRANSACTION, "an earlier statement of this transaction has failed")
            .with_hint("run ROLLBACK"))
    }

    /// Returns the error for an interrupt. A statement that takes effect at once may already have done so.
    pub fn interrupted(&self, kind: StatementKind, interrupt: Failure) -> Failure {
        let is_immediate = match kind {
            StatementKind::Update | StatementKind::Delete | StatementKind::Truncate => self.phase == Phase::Implicit,
            kind => matches!(kind, StatementKind::Definition(_)),
        };
        if !is_immediate || interrupt.is_fatal {
            return interrupt;
        }
        Failure { state: state::STATEMENT_COMPLETION_UNKNOWN, ..interrupt }
            .with_detail("The statement, and the writes before it, may have taken effect all the same.")
    }

    fn require_explicit(&self, what: &str) -> Outcome {
        if self.phase != Phase::Implicit {
            return Ok(());
        }
        Err(Failure::new(state::NO_ACTIVE_SQL_TRANSACTION, format!("{what} needs a transaction"))
            .with_hint("run BEGIN first"))
    }

    fn find(&self, name: &str) -> Outcome<usize> {
        self.savepoints.iter().rposition(|savepoint| savepoint.name == name).ok_or_else(|| {
            let problem = format!("savepoint \"{}\" does not exist", excerpt(name));
            Failure::new(state::INVALID_SAVEPOINT_SPECIFICATION, problem)
        })
    }
}

impl Session {
    pub(super) fn require_writable(&self) -> Outcome {
        if !self.settings.is_read_only() {
            return Ok(());
        }
        Err(Failure::new(state::READ_ONLY_SQL_TRANSACTION, "a read-only transaction cannot change anything")
            .with_hint("use a transaction that is READ WRITE"))
    }

    /// Whether this is an UPDATE, DELETE or TRUNCATE outside BEGIN, which is stored at once unless more follows it.
    pub(super) fn is_implicit_change(&self, statement: &Statement) -> bool {
        let Action::Engine(plan) = &statement.action else { return false };
        self.transaction.phase == Phase::Implicit
            && matches!(plan.prepared.kind, StatementKind::Update | StatementKind::Delete | StatementKind::Truncate)
    }

    pub(super) fn begin(&mut self) {
        if self.transaction.phase == Phase::Implicit {
            self.sql.begin();
            self.transaction.phase = Phase::Explicit;
        } else {
            self.warn(state::ACTIVE_SQL_TRANSACTION, "a transaction is already open");
        }
    }

    /// Carries out COMMIT or ROLLBACK, and returns its tag.
    pub(super) async fn end(&mut self, commits: bool, chains: bool) -> Outcome<&'static str> {
        if chains {
            self.transaction.require_explicit("AND CHAIN")?;
        } else if self.transaction.phase == Phase::Implicit {
            self.warn(state::NO_ACTIVE_SQL_TRANSACTION, "no transaction is open");
        }
        let (commits, was_read_only) =
            (commits && self.transaction.phase != Phase::Failed, self.settings.is_read_only());
        if commits {
            self.commit().await?;
        } else {
            if self.sql.has_committed_early() {
                self.warn(state::WARNING, COMMITTED_EARLY);
            }
            self.roll_back();
        }
        if chains {
            self.settings.set("transaction_read_only", Some(if was_read_only { "on" } else { "off" }), true)?;
            self.begin();
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    pub(super) async fn commit_implicit(&mut self) -> Outcome {
        if self.transaction.phase == Phase::Implicit { self.commit().await } else { Ok(()) }
    }

    /// Nothing interrupts a commit, since the client could then not be told its outcome.
    async fn commit(&mut self) -> Outcome {
        // If the commit fails, the transaction is over all the same.
        self.transaction.phase = Phase::Implicit;
        self.portals.retain(|_, portal| portal.is_held);
        let had_committed_early = self.sql.has_committed_early();
        if let Err(error) = self.sql.commit().await {
            self.roll_back();
            return Err(if had_committed_early {
                Failure::from(error).with_detail(COMMITTED_EARLY)
            } else {
                error.into()
            });
        }
        self.start_anew(true);
        Ok(())
    }

    fn roll_back(&mut self) {
        let before = self.transaction.portals_before;
        self.portals.retain(|_, portal| portal.is_held && portal.serial <= before);
        self.sql.rollback();
        self.start_anew(false);
    }

    fn start_anew(&mut self, has_committed: bool) {
        self.settings.end_transaction(has_committed);
        let transaction = &mut self.transaction;
        (transaction.phase, transaction.savepoints) = (Phase::Implicit, Vec::new());
        (transaction.number, transaction.portals_before) = (transaction.number + 1, transaction.portals_made);
    }

    /// Fails the transaction after an error. Returns the error, with a word on what cannot be undone.
    pub(super) fn fail(&mut self, failure: Failure) -> Failure {
        let failure = if self.sql.has_committed_early() { failure.with_detail(COMMITTED_EARLY) } else { failure };
        match self.transaction.phase {
            Phase::Implicit => self.roll_back(),
            Phase::Explicit | Phase::Failed => self.transaction.phase = Phase::Failed,
        }
        failure
    }

    pub(super) fn savepoint(&mut self, name: &str) -> Outcome {
        self.transaction.require_explicit("SAVEPOINT")?;
        if self.transaction.savepoints.len() >= MAX_SAVEPOINTS || name.len() > MAX_SAVEPOINT_NAME_BYTES {
            let limits = format!("{MAX_SAVEPOINTS} savepoints, with names of up to {MAX_SAVEPOINT_NAME_BYTES} bytes");
            return Err(Failure::too_large(format!("a transaction can have {limits}"))
                .with_hint("RELEASE those that are no longer needed"));
        }
        self.transaction.savepoints.push(Savepoint {
            name: name.to_owned(),
            writes: self.sql.savepoint(),
            settings: self.settings.snapshot(),
            portals_made: self.transaction.portals_made,
            had_committed_early: self.sql.has_committed_early(),
        });
        Ok(())
    }

    pub(super) fn release(&mut self, name: &str) -> Outcome {
        self.transaction.require_explicit("RELEASE")?;
        let at = self.transaction.find(name)?;
        self.transaction.savepoints.truncate(at);
        Ok(())
    }

    pub(super) fn roll_back_to(&mut self, name: &str) -> Outcome {
        self.transaction.require_explicit("ROLLBACK TO")?;
        let at = self.transaction.find(name)?;
        self.transaction.savepoints.truncate(at + 1);
        let savepoint = &self.transaction.savepoints[at];
        self.portals.retain(|_, portal| portal.serial <= savepoint.portals_made);
        self.settings.restore(savepoint.settings.clone());
        self.sql.rollback_to(savepoint.writes);
        if self.sql.has_committed_early() && !savepoint.had_committed_early {
            self.warn(state::WARNING, COMMITTED_EARLY);
        }
        self.transaction.phase = Phase::Explicit;
        Ok(())
    }
}

//! Carries out the statements that concern only the session, and return no rows.

use super::Session;
use crate::failure::{Failure, Outcome, state};
use crate::syntax::{Assignment, Command};

impl Session {
    /// Returns the statement's tag.
    pub(super) async fn command(&mut self, command: &Command) -> Outcome<String> {
        let tag = match command {
            Command::Begin { tag, modes } => {
                // A mode that is refused must not leave a transaction open.
                self.assign(modes, true)?;
                self.begin();
                tag
            }
            Command::End { commits, chains } => self.end(*commits, *chains).await?,
            Command::Savepoint(name) => self.savepoint(name).map(|()| "SAVEPOINT")?,
            Command::Release(name) => self.release(name).map(|()| "RELEASE")?,
            Command::RollbackTo(name) => self.roll_back_to(name).map(|()| "ROLLBACK")?,
            Command::Set { tag, assignments, is_local } => {
                if *is_local && !self.transaction.is_block() {
                    self.warn(
                        state::NO_ACTIVE_SQL_TRANSACTION,
                        "the setting ends with its transaction, and none is open",
                    );
                }
                self.assign(assignments, *is_local)?;
                tag
            }
            Command::ResetAll => {
                self.settings.reset_all();
                "RESET"
            }
            Command::DiscardAll if self.transaction.is_block() => {
                return Err(Failure::new(state::ACTIVE_SQL_TRANSACTION, "DISCARD ALL cannot run in a transaction"));
            }
            Command::DiscardAll => {
                self.portals.retain(|_, _| false);
                self.statements.retain(|name, _| name.is_empty());
                self.settings.reset_all();
                "DISCARD ALL"
            }
            Command::Nothing(tag) => tag,
            Command::Deallocate(Some(name)) => self.statements.take(name).map(|_| "DEALLOCATE")?,
            Command::Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL"
            }
            Command::Close(Some(name)) => self.portals.take(name).map(|_| "CLOSE CURSOR")?,
            Command::Close(None) => {
                self.portals.retain(|_, _| false);
                "CLOSE CURSOR ALL"
            }
            Command::CopyIn { table, columns, options } => return self.copy_in(table, columns, options).await,
            Command::Empty | Command::Show(_) | Command::ShowAll | Command::Fetch { .. } => {
                return Err(Failure::new(state::INTERNAL_ERROR, "a statement with a result was run as one without"));
            }
        };
        Ok(tag.to_owned())
    }

    fn assign(&mut self, assignments: &[Assignment], is_local: bool) -> Outcome {
        assignments.iter().try_for_each(|(name, value)| self.settings.set(name, value.as_deref(), is_local))
    }
}

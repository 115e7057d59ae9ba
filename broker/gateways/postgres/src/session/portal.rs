//! Runs a portal, which is a statement with its parameters. A cursor is a portal too.

use std::sync::Arc;

use logmill_engine::connection::{SqlValue, StatementKind, TextValue};

use super::Session;
use super::rows::{Rows, Sink};
use super::statement::{Action, Plan, Statement};
use crate::failure::{Failure, Outcome, state};
use crate::syntax::{Command, Cursor};
use crate::types::Column;

pub(super) struct Portal {
    pub statement: Arc<Statement>,
    /// The format codes of the result's columns.
    pub formats: Vec<i16>,
    /// Its place among the session's portals in order of creation, by which a rollback finds the newer ones.
    pub serial: u64,
    /// Whether it outlives a commit.
    pub is_held: bool,
    state: State,
}

enum State {
    Bound(Vec<TextValue>),
    Started(Rows),
    /// A FETCH that was suspended after this many rows.
    Fetching(u64),
    Done,
}

pub(super) enum Progress {
    /// The statement has ended, with this tag.
    Complete(String),
    Suspended,
    Empty,
}

fn cannot_run() -> Failure {
    Failure::new(state::OBJECT_NOT_IN_PREREQUISITE_STATE, "the portal has no rows to return").with_hint("bind it again")
}

impl Session {
    pub(super) fn new_portal(
        &mut self,
        statement: Arc<Statement>,
        values: Vec<TextValue>,
        formats: Vec<i16>,
    ) -> Portal {
        self.transaction.portals_made += 1;
        Portal {
            statement,
            formats,
            serial: self.transaction.portals_made,
            is_held: false,
            state: State::Bound(values),
        }
    }

    /// Returns the cursor whose rows the statement returns, if it is a FETCH.
    fn fetched_by(&self, statement: &Statement) -> Option<&Portal> {
        let Command::Fetch { cursor, is_move: false, .. } = statement.command()? else { return None };
        self.portals.find(cursor)
    }

    pub(super) fn columns_of(&self, statement: &Statement) -> Option<Arc<[Column]>> {
        self.fetched_by(statement).map_or(statement, |cursor| &cursor.statement).columns.clone()
    }

    /// Returns the formats for a simple query. They are text, unless it fetches from a binary cursor.
    pub(super) fn default_formats(&self, statement: &Statement) -> Vec<i16> {
        self.fetched_by(statement).map(|cursor| cursor.formats.clone()).unwrap_or_default()
    }

    /// Runs the portal until it ends, or has returned `limit` rows.
    pub(super) async fn run(&mut self, portal: &mut Portal, limit: Option<u64>) -> Outcome<Progress> {
        let statement = portal.statement.clone();
        let tag = match (&statement.action, std::mem::replace(&mut portal.state, State::Done)) {
            (Action::Command(Command::Empty), _) => return Ok(Progress::Empty),
            (Action::Command(Command::Fetch { cursor, count, is_move }), State::Bound(_)) => {
                return Box::pin(self.fetch(portal, cursor, (*count, *is_move), 0, limit)).await;
            }
            (Action::Command(Command::Fetch { cursor, count, is_move }), State::Fetching(done)) => {
                return Box::pin(self.fetch(portal, cursor, (*count, *is_move), done, limit)).await;
            }
            (_, state) if statement.columns.is_some() => {
                portal.state = state;
                let (count, has_ended) = self.advance(portal, Some(&portal.formats.clone()), limit).await?;
                match &statement.action {
                    _ if !has_ended => return Ok(Progress::Suspended),
                    Action::Command(_) => "SHOW".to_owned(),
                    _ => format!("SELECT {count}"),
                }
            }
            (Action::Engine(plan), State::Bound(values)) => self.change(plan, values).await?,
            (Action::Command(command), State::Bound(_)) => Box::pin(self.command(command)).await?,
            (Action::Declare(cursor, query), State::Bound(values)) => {
                Box::pin(self.declare(cursor, query, values)).await?
            }
            (Action::CopyOut(query, options), State::Bound(values)) => {
                Box::pin(self.copy_out(query, values, options)).await?
            }
            _ => return Err(cannot_run()),
        };
        Ok(Progress::Complete(tag))
    }

    /// Starts a statement that returns rows. `formats` are those that the rows will be sent in.
    pub(super) async fn start(&mut self, query: &Statement, values: Vec<TextValue>, formats: &[i16]) -> Outcome<Rows> {
        let text = |text: &str| SqlValue::Text(text.to_owned());
        Ok(match &query.action {
            Action::Engine(plan) => return self.start_plan(plan, values).await,
            Action::Catalog(catalog) => Rows::of(Box::pin(self.query_catalog(catalog, &values, formats)).await?),
            Action::Command(Command::Show(name)) => Rows::of(vec![vec![text(self.settings.get(name))]]),
            Action::Command(Command::ShowAll) => {
                Rows::of(self.settings.all().map(|(name, value)| vec![text(name), text(value), text("")]).collect())
            }
            _ => return Err(cannot_run()),
        })
    }

    async fn start_plan(&mut self, plan: &Plan, mut values: Vec<TextValue>) -> Outcome<Rows> {
        let kind = plan.prepared.kind;
        if !matches!(kind, StatementKind::Query | StatementKind::Subscribe | StatementKind::Wait) {
            self.require_writable()?;
        }
        let prepared = self.plan_for(plan, &values).await?;
        // A client may declare more parameters than the statement uses.
        values.truncate(prepared.parameters.len());
        let watch = self.watch(kind);
        let started = self.interrupts.call(watch, &mut self.socket, self.sql.execute(&prepared, values)).await;
        Ok(Rows::new(started.map_err(|interrupt| self.transaction.interrupted(kind, interrupt))??, kind))
    }

    /// Runs a statement of the engine that returns no rows, and returns its tag.
    async fn change(&mut self, plan: &Plan, values: Vec<TextValue>) -> Outcome<String> {
        let mut rows = self.start_plan(plan, values).await?;
        self.send_rows(&mut rows, &[], Sink::Discard, None).await?;
        Ok(match plan.prepared.kind {
            StatementKind::Insert => format!("INSERT 0 {}", rows.affected),
            StatementKind::Update => format!("UPDATE {}", rows.affected),
            StatementKind::Delete => format!("DELETE {}", rows.affected),
            StatementKind::Truncate => "TRUNCATE TABLE".to_owned(),
            StatementKind::Wait => "WAIT".to_owned(),
            StatementKind::Definition(name) => name.to_owned(),
            StatementKind::Query | StatementKind::Subscribe => "SELECT 0".to_owned(),
        })
    }

    /// Sends the portal's next rows, or skips them if there are no `formats`. Returns their number, and whether they
    /// were the last.
    async fn advance(
        &mut self,
        portal: &mut Portal,
        formats: Option<&[i16]>,
        limit: Option<u64>,
    ) -> Outcome<(u64, bool)> {
        let columns = portal.statement.columns.as_deref().ok_or_else(cannot_run)?;
        if let State::Bound(values) = &mut portal.state {
            let values = std::mem::take(values);
            portal.state = State::Started(self.start(&portal.statement, values, formats.unwrap_or_default()).await?);
        }
        let State::Started(rows) = &mut portal.state else { return Err(cannot_run()) };
        self.send_rows(rows, columns, formats.map_or(Sink::Discard, Sink::Rows), limit).await
    }

    async fn declare(&mut self, cursor: &Cursor, query: &Arc<Statement>, values: Vec<TextValue>) -> Outcome<String> {
        if !cursor.is_held && !self.transaction.is_block() {
            return Err(Failure::new(state::NO_ACTIVE_SQL_TRANSACTION, "a cursor ends with its transaction")
                .with_hint("run BEGIN first, or declare it WITH HOLD"));
        }
        let formats = vec![cursor.is_binary.into()];
        let bytes = query.bytes + values.iter().flatten().map(String::len).sum::<usize>();
        let state = State::Started(self.start(query, values, &formats).await?);
        let portal = Portal { is_held: cursor.is_held, state, ..self.new_portal(query.clone(), Vec::new(), formats) };
        self.portals.insert(cursor.name.clone(), portal, bytes)?;
        Ok("DECLARE CURSOR".to_owned())
    }

    /// Runs FETCH or MOVE for `count` rows, of which `done` were returned before the portal was suspended.
    async fn fetch(
        &mut self,
        portal: &mut Portal,
        name: &str,
        (count, is_move): (u64, bool),
        done: u64,
        limit: Option<u64>,
    ) -> Outcome<Progress> {
        let (mut cursor, limit) = (self.portals.take(name)?, limit.filter(|_| !is_move));
        let wanted = (count - done).min(limit.unwrap_or(u64::MAX));
        let formats = (!is_move).then_some(&portal.formats[..]);
        let (sent, _) = self.advance(&mut cursor.item, formats, Some(wanted)).await?;
        self.portals.put_back(name.to_owned(), cursor);
        if Some(sent) == limit {
            portal.state = State::Fetching(done + sent);
            return Ok(Progress::Suspended);
        }
        Ok(Progress::Complete(format!("{} {sent}", if is_move { "MOVE" } else { "FETCH" })))
    }
}

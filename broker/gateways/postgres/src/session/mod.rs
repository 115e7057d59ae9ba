//! A session after its login: the loop over the client's messages, and the simple query protocol.

mod catalog;
mod commands;
mod copy;
mod extended;
mod named;
mod portal;
mod rows;
mod statement;
mod transaction;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use logmill_engine::connection::{SqlConnection, StatementKind};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use tokio::time::Instant;

use self::named::Named;
use self::portal::{Portal, Progress};
use self::statement::Statement;
use self::transaction::Transaction;
use crate::Gateway;
use crate::failure::{Failure, Outcome, state};
use crate::interrupts::{Interrupts, Timeout, Watch};
use crate::messages::{Frame, without_nul};
use crate::settings::Settings;
use crate::socket::{MAX_MESSAGE_BYTES, Socket};

pub(crate) struct Session {
    socket: Socket,
    interrupts: Interrupts,
    sql: Box<dyn SqlConnection>,
    settings: Settings,
    transaction: Transaction,
    statements: Named<Arc<Statement>>,
    /// The portals of the extended protocol and the cursors of DECLARE, which share their names.
    portals: Named<Portal>,
    query_timeout: Duration,
    /// When the current statement or message began. Timeouts count from then.
    began: Instant,
    /// Whether a message of the extended protocol has failed, so that all are ignored until the next Sync.
    awaits_sync: bool,
}

impl Session {
    pub fn new(gateway: &Gateway, socket: Socket, sql: Box<dyn SqlConnection>, settings: Settings) -> Self {
        Self {
            socket,
            interrupts: Interrupts::new(gateway.keys.clone(), &gateway.leaving),
            sql,
            settings,
            transaction: Transaction::default(),
            statements: Named::new(&named::STATEMENTS, gateway.prepared.clone()),
            portals: Named::new(&named::PORTALS, gateway.prepared.clone()),
            query_timeout: gateway.query_timeout,
            began: Instant::now(),
            awaits_sync: false,
        }
    }

    /// Serves the session to its end. Writes that have not been committed by then are dropped.
    pub async fn serve(mut self) -> Result<(), String> {
        // After a panic the engine's state is in doubt, so the session ends.
        let failure = match AssertUnwindSafe(self.converse()).catch_unwind().await {
            Ok(Ok(())) => Failure::disconnected(),
            Ok(Err(failure)) => failure,
            Err(_) => Failure::new(state::INTERNAL_ERROR, "the request panicked: see the node's log"),
        };
        let Self { socket, sql, portals, .. } = self;
        drop((portals, sql));
        socket.close(failure).await
    }

    async fn converse(&mut self) -> Outcome {
        self.report_settings();
        self.socket.send(BackendKeyData::new(self.interrupts.process_id, SecretKey::I32(self.interrupts.key)));
        self.ready().await?;
        loop {
            let frame = self.next_message().await?;
            let tag = frame.tag();
            if tag == b'X' {
                return Ok(());
            }
            let ends_request = tag == b'S' || !self.awaits_sync && matches!(tag, b'Q' | b'F');
            if let Err(failure) = self.handle(frame).await {
                let failure = self.fail(failure);
                if failure.is_fatal {
                    return Err(failure);
                }
                self.socket.send_failure(&failure);
                self.awaits_sync = !ends_request;
                // A client that has sent Flush waits for this error, and its Flush will be ignored.
                if self.awaits_sync {
                    self.socket.flush().await?;
                }
            }
            if ends_request {
                self.ready().await?;
            } else if self.socket.is_full() {
                self.socket.flush().await?;
            }
        }
    }

    async fn next_message(&mut self) -> Outcome<Frame> {
        if self.socket.has_input() {
            return self.socket.read(MAX_MESSAGE_BYTES).await;
        }
        let frame = tokio::select! {
            biased;
            failure = self.interrupts.leaving() => Err(failure),
            frame = self.socket.read(MAX_MESSAGE_BYTES) => frame,
        };
        self.interrupts.reset();
        frame
    }

    async fn handle(&mut self, frame: Frame) -> Outcome {
        self.began = Instant::now();
        match frame.tag() {
            b'S' => {
                self.awaits_sync = false;
                self.commit_implicit().await
            }
            // A client goes on sending the data of a COPY that has failed.
            b'd' | b'c' | b'f' => Ok(()),
            b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' | b'F' if self.awaits_sync => Ok(()),
            // The less frequent messages are boxed, which keeps the state of an idle session small.
            b'Q' => Box::pin(self.query(frame.decode()?)).await,
            b'P' => Box::pin(self.parse(frame.decode()?)).await,
            b'B' => self.bind(frame.decode()?),
            b'D' => self.describe(frame.decode()?),
            b'E' => self.execute(frame.decode()?).await,
            b'C' => frame.decode().map(|close| self.close(close)),
            b'H' => self.socket.flush().await,
            b'F' => {
                Err(Failure::unsupported("the protocol's function calls are not supported").with_hint("use SELECT"))
            }
            other => Err(Failure::protocol(format!("there is no message of type {other}")).fatal()),
        }
    }

    async fn query(&mut self, query: Query) -> Outcome {
        self.statements.remove("");
        self.portals.remove("");
        let texts = statement::split(&query.query)?;
        if texts.is_empty() {
            self.socket.send(EmptyQueryResponse::new());
            return self.commit_implicit().await;
        }
        for (at, text) in texts.iter().enumerate() {
            (self.began, self.transaction.is_script) = (Instant::now(), texts.len() > 1);
            let statement = Arc::new(self.prepare(text, &[]).await?);
            if !statement.parameters.is_empty() {
                return Err(Failure::new(state::UNDEFINED_PARAMETER, "the statement has parameters, and no values")
                    .with_hint("pass them through the driver, or write the values in the statement"));
            }
            let formats = self.default_formats(&statement);
            if let Some(columns) = self.columns_of(&statement) {
                self.socket.send(rows::description(&columns, &formats));
            }
            let mut portal = self.new_portal(statement, Vec::new(), formats);
            if at + 1 < texts.len() && self.is_implicit_change(&portal.statement) {
                self.sql.expect_more();
            }
            let progress = self.run(&mut portal, None).await?;
            // As in PostgreSQL, the last statement is reported as complete only once the commit has succeeded.
            if at + 1 == texts.len() {
                self.commit_implicit().await?;
            }
            self.report(progress);
            if self.socket.is_full() {
                self.socket.flush().await?;
            }
        }
        Ok(())
    }

    fn report(&mut self, progress: Progress) {
        match progress {
            Progress::Complete(tag) => self.socket.send(CommandComplete::new(tag)),
            Progress::Suspended => self.socket.send(PortalSuspended::new()),
            Progress::Empty => self.socket.send(EmptyQueryResponse::new()),
        }
    }

    fn report_settings(&mut self) {
        for (name, value) in self.settings.take_changes() {
            self.socket.send(ParameterStatus::new(name.to_owned(), without_nul(value)));
        }
    }

    async fn ready(&mut self) -> Outcome {
        self.transaction.is_script = false;
        self.report_settings();
        self.socket.send(ReadyForQuery::new(self.transaction.status()));
        self.socket.flush().await?;
        self.socket.shrink();
        Ok(())
    }

    fn notice(&mut self, message: String) {
        if !["warning", "error"].contains(&self.settings.get("client_min_messages")) {
            self.socket.send_notice("NOTICE", &Failure::new(state::SUCCESSFUL_COMPLETION, message));
        }
    }

    fn warn(&mut self, state: &'static str, message: &str) {
        if self.settings.get("client_min_messages") != "error" {
            self.socket.send_notice("WARNING", &Failure::new(state, message));
        }
    }

    /// Returns the interrupts that apply to the current statement, which is of this kind.
    fn watch(&self, kind: StatementKind) -> Watch {
        let is_endless = matches!(kind, StatementKind::Subscribe | StatementKind::Wait);
        let is_limited = !is_endless && !matches!(kind, StatementKind::Definition(_));
        let timeouts = [
            self.settings.statement_timeout().map(Timeout::Session),
            is_limited.then_some(Timeout::Node(self.query_timeout)),
        ];
        let timeout = timeouts.into_iter().flatten().min_by_key(|timeout| timeout.duration());
        Watch {
            deadline: timeout.and_then(|timeout| Some((self.began.checked_add(timeout.duration())?, timeout))),
            needs_client: is_endless || kind == StatementKind::Query,
            is_endless,
        }
    }
}

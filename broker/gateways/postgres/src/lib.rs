//! The gateway for PostgreSQL's wire protocol.
//!
//! It translates messages into calls of a [`SqlConnection`], and answers the statements that concern only the session,
//! such as SET and FETCH. It opens no sockets, and reaches the node only through [`Backend`].

mod copy;
mod failure;
mod interrupts;
mod messages;
mod opening;
mod session;
mod settings;
mod socket;
mod startup;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use logmill_engine::connection::SqlConnection;
use logmill_types::Result;
use logmill_types::memory::{Account, MemoryPool};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::interrupts::CancelKeys;
pub use self::opening::{Opening, Packet, read_opening};
use self::socket::Socket;

/// The name of the only database.
pub const DATABASE: &str = "logmill";

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What one connection needs from the node.
#[async_trait]
pub trait Backend: Send {
    /// Logs in as `user` without a password, and returns false if one is needed. An error refuses the connection.
    async fn log_in(&mut self, user: &str) -> Result<bool>;

    /// Takes the client's first message of SCRAM-SHA-256, and returns the challenge.
    async fn begin_scram(&mut self, user: &str, message: &str) -> Result<String>;

    /// Takes the client's proof, logs in, and returns the server's proof.
    async fn end_scram(&mut self, message: &str) -> Result<String>;

    /// Opens the session of the user who has logged in.
    fn connect(&mut self) -> Box<dyn SqlConnection>;
}

/// What all of a node's sessions share.
#[derive(Clone)]
pub struct Gateway {
    query_timeout: Duration,
    keys: Arc<CancelKeys>,
    /// The account for large messages.
    messages: Account,
    /// The account for named statements, portals and cursors.
    prepared: Account,
    /// This is cancelled once the node begins to shut down.
    leaving: CancellationToken,
    sessions: TaskTracker,
}

impl Gateway {
    pub fn new(pool: &MemoryPool, query_timeout: Duration) -> Self {
        Self {
            query_timeout,
            keys: Arc::default(),
            messages: pool.account("postgres_messages", pool.capacity() / 16),
            prepared: pool.account("postgres_statements", pool.capacity() / 4),
            leaving: CancellationToken::new(),
            sessions: TaskTracker::new(),
        }
    }

    /// Ends each session once it is idle, or only waits for changes. The future resolves when all have ended.
    pub fn end_sessions(&self) -> impl Future<Output = ()> {
        self.leaving.cancel();
        self.sessions.close();
        self.sessions.wait()
    }

    /// Serves a connection that began with `packet`, and returns the reason if the gateway had to close it.
    pub fn converse(
        &self,
        stream: Box<dyn Stream>,
        packet: Packet,
        mut backend: Box<dyn Backend>,
    ) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let mut socket = Socket::new(stream, self.messages.clone());
            let settings = match startup::start(self, &mut socket, packet, &mut *backend).await {
                Ok(Some(settings)) => settings,
                Ok(None) => return Ok(()),
                Err(failure) => return socket.close(failure).await,
            };
            let _counted = self.sessions.token();
            session::Session::new(self, socket, backend.connect(), settings).serve().await
        })
    }
}

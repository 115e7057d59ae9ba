//! `Client`, the entry point from which producers, consumers and admin calls are made.

use std::sync::Arc;
use std::time::Duration;

use logmill_types::Result;

use crate::Security;
use crate::retry::RetryPolicy;
use crate::servers::Servers;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A handle to a cluster. Clones are cheap, and share one admin connection.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) servers: Arc<Servers>,
    pub(crate) author: Arc<str>,
    timeout: Duration,
}

impl Client {
    /// Creates a client without connecting. `servers` is a comma-separated list of `HOST:PORT` for any of the nodes.
    pub fn new(servers: &str) -> Result<Self> {
        Ok(Self { servers: Arc::new(Servers::new(servers)?), author: user_name().into(), timeout: DEFAULT_TIMEOUT })
    }

    /// Makes the client use TLS, verify the nodes' certificates, and log in.
    pub fn with_security(self, security: Security) -> Self {
        Self { servers: Arc::new(self.servers.with_security(security)), ..self }
    }

    /// Sets how long a call may make no progress before it fails. The default is 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the name under which a job's history shows this client's changes.
    /// The default is `LOGMILL_AUTHOR`, or else `USER` or `LOGNAME`. With a login, the user's name is shown instead.
    pub fn with_author(self, author: &str) -> Self {
        Self { author: author.into(), ..self }
    }

    /// Returns a client like this one that does not share its admin connection.
    pub(crate) fn with_own_connection(&self) -> Self {
        Self { servers: Arc::new(self.servers.unconnected()), ..self.clone() }
    }

    pub(crate) fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy::new(self.timeout)
    }
}

fn user_name() -> String {
    ["LOGMILL_AUTHOR", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or_default()
}

//! The handle from which everything else is made.

use std::sync::Arc;
use std::time::Duration;

use logmill_proto::Result;

use crate::patience::Patience;
use crate::servers::Servers;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A way to a cluster. Clones are cheap, and share their connection for administration.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) servers: Arc<Servers>,
    timeout: Duration,
}

impl Client {
    /// `servers` is `HOST:PORT` for any of the cluster's nodes, with commas between. Nothing is sent yet.
    pub fn new(servers: &str) -> Result<Self> {
        Ok(Self { servers: Arc::new(Servers::new(servers)?), timeout: DEFAULT_TIMEOUT })
    }

    /// Sets how long a call may make no progress before it fails. The default is 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience::new(self.timeout)
    }
}

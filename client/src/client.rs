//! The handle from which everything else is made.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use logmill_proto::units::excerpt;
use logmill_proto::{Error, Result};
use parking_lot::Mutex;
use tonic::transport::Channel;

use crate::patience::Patience;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A way to a cluster. Clones are cheap, and share their connection for administration.
#[derive(Clone)]
pub struct Client {
    pub(crate) servers: Arc<Servers>,
    timeout: Duration,
}

pub(crate) struct Servers {
    addresses: Vec<String>,
    turn: AtomicUsize,
    pub channel: Mutex<Option<Channel>>,
}

impl Servers {
    /// Each new connection goes to the next node, so one that is down is passed over.
    pub fn next_address(&self) -> &str {
        &self.addresses[self.turn.fetch_add(1, Ordering::Relaxed) % self.addresses.len()]
    }
}

impl Client {
    /// `servers` is `HOST:PORT` for any of the cluster's nodes, with commas between. Nothing is sent yet.
    pub fn new(servers: &str) -> Result<Self> {
        let check = |address: &str| {
            let (host, port) = address.rsplit_once(':').unwrap_or_default();
            let is_host = !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-:[]".contains(&b));
            if is_host && port.parse::<u16>().is_ok() {
                return Ok(address.to_owned());
            }
            Err(Error::invalid(format!("`{}` is not a server's address", excerpt(address)))
                .with_help("write HOST:PORT, such as 127.0.0.1:7450"))
        };
        let addresses = servers.split(',').map(str::trim).map(check).collect::<Result<_>>()?;
        let servers = Servers { addresses, turn: AtomicUsize::new(0), channel: Mutex::new(None) };
        Ok(Self { servers: Arc::new(servers), timeout: DEFAULT_TIMEOUT })
    }

    /// Sets how long a call may make no progress before it fails. The default is 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience::new(self.timeout)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("servers", &self.servers.addresses).field("timeout", &self.timeout).finish()
    }
}

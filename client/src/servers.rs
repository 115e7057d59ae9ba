//! The nodes that a client can try: the bootstrap addresses, and the nodes discovered through them.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use logmill_types::admin::Empty;
use logmill_types::limits::MAX_NODES;
use logmill_types::routes::check_address;
use logmill_types::{Error, ErrorKind, Result};
use logmill_wire::grpc::admin_client::AdminClient;
use logmill_wire::grpc::from_status;
use logmill_wire::tls;
use parking_lot::Mutex;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};

use crate::security::{Security, Signer};

pub(crate) type Admin = AdminClient<InterceptedService<Channel, Signer>>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// If there is another node to try, a node that hangs or is cut off is abandoned after three times this interval.
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// Room for a list of every partition that a cluster may have, or for one huge row.
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(crate) struct Servers {
    given: Vec<String>,
    pub security: Option<Arc<Security>>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    learned: Vec<String>,
    turn: usize,
    channel: Option<Channel>,
}

impl Servers {
    pub fn new(list: &str) -> Result<Self> {
        let given = list.split(',').map(str::trim).map(check_address).collect::<Result<_>>()?;
        Ok(Self { given, security: None, state: Mutex::default() })
    }

    pub fn with_security(&self, security: Security) -> Self {
        Self { given: self.given.clone(), security: Some(Arc::new(security)), state: Mutex::default() }
    }

    /// Returns the same nodes without the connection. The node that was tried last is tried first.
    pub fn unconnected(&self) -> Self {
        let known = self.state.lock();
        let state = State { learned: known.learned.clone(), turn: known.turn.saturating_sub(1), channel: None };
        Self { given: self.given.clone(), security: self.security.clone(), state: Mutex::new(state) }
    }

    fn over(&self, channel: Channel) -> Admin {
        let admin = AdminClient::with_interceptor(channel, Signer::new(self.security.as_deref()));
        admin.max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn count(&self) -> usize {
        self.given.len() + self.state.lock().learned.len()
    }

    /// Returns the next address in round-robin order, so that a node that is down is skipped on the next try.
    pub fn next_address(&self) -> String {
        let mut state = self.state.lock();
        let at = state.turn % (self.given.len() + state.learned.len());
        state.turn = at + 1;
        self.given.get(at).unwrap_or_else(|| &state.learned[at - self.given.len()]).clone()
    }

    /// Records the addresses of all cluster nodes. A lone node's address is ignored, since it may not know its own.
    pub fn learn<'a>(&self, all: impl ExactSizeIterator<Item = &'a String>) {
        let is_alone = all.len() == 1;
        let others = all.filter(|address| !is_alone && !self.given.contains(address));
        let learned: Vec<_> = others.filter_map(|address| check_address(address).ok()).take(MAX_NODES).collect();
        let mut state = self.state.lock();
        if self.given.len() + state.learned.len() == 1 && !learned.is_empty() {
            // The current channel was opened without keep-alive pings, so reconnect.
            state.channel = None;
        }
        state.learned = learned;
    }

    /// Returns an admin client, connecting if needed. An error means that the caller's request was not sent.
    pub async fn admin(&self) -> Result<Admin> {
        let known = self.state.lock().channel.clone();
        let channel = match known {
            Some(channel) => channel,
            None => {
                let address = self.next_address();
                let mut channel = self.connect(&address).await?;
                if self.count() == 1 {
                    // Discover the other nodes, so that the client can fail over when this one stops.
                    match self.over(channel.clone()).get_cluster(Empty {}).await.map_err(from_status) {
                        Ok(info) => self.learn(info.get_ref().nodes.iter().map(|node| &node.address)),
                        Err(error) if error.kind() == ErrorKind::Unauthenticated => return Err(error),
                        // The caller's own request will report the problem.
                        Err(_) => {}
                    }
                    if self.count() > 1 {
                        channel = self.connect(&address).await?;
                    }
                }
                self.state.lock().channel.insert(channel).clone()
            }
        };
        Ok(self.over(channel))
    }

    async fn connect(&self, address: &str) -> Result<Channel> {
        let connecting = async {
            let mut endpoint = Endpoint::new(format!("http://{address}"))?.connect_timeout(CONNECT_TIMEOUT);
            if self.count() > 1 {
                endpoint = endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(2 * PING_INTERVAL);
            }
            let Some(security) = self.security.clone() else { return endpoint.connect().await };
            let address = address.to_owned();
            endpoint.connect_with_connector(tower::service_fn(move |_| security.clone().connect(address.clone()))).await
        };
        connecting.await.map_err(|error| {
            if let Some(refusal) = tls::refusal(&error) {
                return refusal.context(address);
            }
            let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last().unwrap_or(&error);
            Error::unavailable(format!("cannot reach {address}: {cause}"))
                .with_help("start a node with `logmill serve`, or name one with --server or LOGMILL_SERVER")
        })
    }

    pub fn forget_connection(&self) {
        self.state.lock().channel = None;
    }
}

//! Opens the ports for Kafka's and PostgreSQL's clients, and chooses the address that the node advertises for each.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use logmill_types::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};

/// The accept backlog is large because all clients connect at once after a failover.
const BACKLOG: u32 = 4096;

/// What sets one of these ports apart.
pub struct Port {
    /// Who connects to it, for messages.
    pub clients: &'static str,
    pub usual: u16,
    /// The flag that chooses its address.
    pub flag: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum Listen {
    Off,
    /// Tries the usual port on loopback, then any free port, then gives up. This default never stops a node starting.
    Usual,
    At(SocketAddr),
}

impl Listen {
    /// Returns the address, if the user has chosen one.
    pub fn chosen(self) -> Option<SocketAddr> {
        if let Self::At(address) = self { Some(address) } else { None }
    }

    pub fn bind(self, port: &Port) -> Result<Option<(TcpListener, SocketAddr)>> {
        let Port { clients, usual, flag } = *port;
        let open = |address: SocketAddr| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit this. Without it, an idle one whose client has vanished would stay open for ever.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            listener.local_addr().map(|address| (listener, address))
        };
        match self {
            Self::Off => Ok(None),
            Self::At(address) => open(address).map(Some).map_err(|cause: io::Error| {
                Error::invalid(format!("cannot listen for {clients} on {address}: {cause}"))
                    .with_help(format!("stop what uses the port, or choose another address with {flag}"))
            }),
            Self::Usual => {
                let opened = [usual, 0].into_iter().find_map(|port| open((Ipv4Addr::LOCALHOST, port).into()).ok());
                if opened.as_ref().is_none_or(|(_, address)| address.port() != usual) {
                    tracing::warn!("{clients} cannot have 127.0.0.1:{usual}. {flag} chooses an address");
                }
                Ok(opened)
            }
        }
    }
}

/// Returns the address to advertise. A listener on all interfaces is advertised with the node's own host.
pub fn advertised(listening_at: SocketAddr, node_address: &str) -> String {
    match node_address.rsplit_once(':').filter(|_| listening_at.ip().is_unspecified()) {
        Some((host, _)) => format!("{host}:{}", listening_at.port()),
        None => listening_at.to_string(),
    }
}
